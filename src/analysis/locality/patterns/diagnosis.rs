//! Names the pattern of each cluster.
//!
//! The code says how the address moves, and that decides which questions the samples must answer:
//!
//! | The address | Is a finding if | Pattern |
//! |---|---|---|
//! | Steps by a fixed amount | It skips bytes that an outer loop comes back for | `strided` |
//! | | It never uses most bytes of the lines that it loads | `cold-bytes` |
//! | | It uses them | `streaming` |
//! | Comes from the last load | The addresses are in no order | `pointer-chase` |
//! | Moves in any other way | They are in no order, and the fields are too far apart | `scattered-fields` |
//! | | They are in no order, and the elements lie across lines | `straddle` |
//! | | They are in no order | `random-access` |
//!
//! Where the samples show an order that the code does not, as in a list that was allocated in the order of its walk,
//! the loop is judged as a scan. Every one of these needs data that is too large for L2, or else the loads are merely
//! hot. The exception is `set-conflict`, whose lines would fit if they were not all in a few sets.

use super::Context;
use super::clusters::{Cluster, Sighting, most_common};
use super::order::Order;
use super::survey::Role;
use super::visit::Visit;
use super::working_set::{Footprint, estimate, overflows};
use crate::accesses::AccessKind;
use crate::analysis::greatest_common_divisor;
use crate::disasm::walk::{Motion, Restart, Scan};
use crate::perfdata::Sampler;
use crate::report::locality::{Caches, Pattern, WorkingSet};
use crate::sorting::{OrderBy, SortedMap};

/// A cluster with fewer addresses gets no pattern.
pub const FEWEST_ADDRESSES: usize = 12;
/// Lines are in conflict only if they use no more than this part of the sets.
const CROWDED_SETS: u64 = 4;

/// Lines that compete for a few sets of L1.
#[derive(Clone, Copy, Debug)]
pub struct Conflict {
    pub lines: u64,
    pub sets: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub pattern: Option<Pattern>,
    /// `None` if no address is known.
    pub working_set: Option<WorkingSet>,
    /// The part of the cluster's weight that waits for data too large for L2, from 0 to 1.
    pub beyond_l2: f64,
    /// What a visit touches of one element.
    pub visit: Visit,
    pub element_bytes: Option<u64>,
    /// The bytes that the cache loads for a visit.
    pub loaded: u64,
    pub stride: Option<i64>,
    pub conflict: Option<Conflict>,
    /// How many addresses it rests on.
    pub addresses: usize,
}

/// The evidence on one cluster.
struct Case<'a> {
    context: Context<'a>,
    caches: Caches,
    cluster: &'a Cluster<'a>,
    /// Those of the same program.
    all: &'a [Cluster<'a>],
    sightings: Vec<Sighting<'a>>,
    order: Order,
    visit: Visit,
}

pub fn diagnose<'a>(context: Context<'a>, clusters: Vec<Cluster<'a>>) -> Vec<(Cluster<'a>, Diagnosis)> {
    let diagnosis = |cluster| {
        let (caches, sightings) = (context.caches, without_standstills(context, Cluster::sightings(cluster)));
        let (order, visit) = (Order::of(&sightings, caches.line_size), Visit::of(cluster));
        Case { context, caches, cluster, all: &clusters, sightings, order, visit }.diagnosis()
    };
    let diagnoses: Vec<Diagnosis> = clusters.iter().map(diagnosis).collect();
    clusters.into_iter().zip(diagnoses).collect()
}

/// On a busy machine, ptrace can stop a thread again before it has run any further. Such repeats would make the working
/// set look small and hide the order of the addresses. A loop that really keeps to one address is left as it is.
fn without_standstills<'a>(context: Context, sightings: Vec<Sighting<'a>>) -> Vec<Sighting<'a>> {
    if context.symbolizer.recording.setting.sampler != Sampler::Ptrace {
        return sightings;
    }
    let mut last: SortedMap<u32, u64> = SortedMap::default();
    let mut moved = sightings.clone();
    moved.retain(|sighting| last.insert(sighting.kept.tid, sighting.address) != Some(sighting.address));
    if moved.len() >= FEWEST_ADDRESSES { moved } else { sightings }
}

impl Case<'_> {
    fn diagnosis(&self) -> Diagnosis {
        let anchor = self.cluster.anchor();
        let mut found = match (anchor.motion(), self.measured_step()) {
            (Some(&Motion::Scan(scan)), step) => self.scan(scan, step),
            (Some(&Motion::Rows { turns, .. }), _) => self.across(None, turns),
            // An index that wraps round hides a short step from the analysis of the code.
            (Some(Motion::Irregular | Motion::Fixed) | None, Some(step)) if step.unsigned_abs() <= 1024 => {
                self.scan(Scan { step: None, copies: 1, turns: None, restart: Restart::Unknown }, Some(step))
            }
            _ if self.order.is_ordered => self.in_order(),
            _ => self.out_of_order(),
        };
        if self.cluster.is_crowded && found.pattern != Some(Pattern::Strided) {
            let lines = self.sightings.iter().map(|sighting| sighting.kept.rivals.into()).max().unwrap_or(0);
            (found.pattern, found.conflict) = (Some(Pattern::SetConflict), Some(Conflict { lines, sets: 1 }));
        }
        // A page fault has an address too, but says nothing about the caches.
        let is_access = anchor.samples[0].kind != AccessKind::Unknown;
        found.pattern = found.pattern.filter(|_| is_access && self.sightings.len() >= FEWEST_ADDRESSES);
        Diagnosis { addresses: self.sightings.len(), ..found }
    }

    fn starts(&self) -> impl Iterator<Item = u64> {
        self.sightings.iter().map(|sighting| sighting.start)
    }

    /// The step that most samples saw from one turn to the next.
    fn measured_step(&self) -> Option<i64> {
        let steps = || self.sightings.iter().filter_map(|sighting| sighting.kept.step);
        let (step, count) = most_common(steps())?;
        (count >= 4 && count * 2 > steps().count() && count * 16 >= self.sightings.len()).then_some(step.into())
    }

    fn type_size(&self) -> Option<u64> {
        self.cluster.element.as_ref().and_then(|(element, _)| element.layout.size).filter(|&size| size > 0)
    }

    /// The size of an element from its type, or else from the distances between the sampled visits.
    fn element_bytes(&self) -> Option<u64> {
        let first = self.sightings.first()?.start;
        let spacing = self.starts().fold(0, |spacing, start| greatest_common_divisor(spacing, start.abs_diff(first)));
        let is_sure = self.sightings.len() >= FEWEST_ADDRESSES && spacing > 0;
        let by_type = self.type_size().filter(|&size| size >= self.visit.extent());
        by_type.or(Some(spacing).filter(|&spacing| is_sure && spacing >= self.visit.extent()))
    }

    /// Estimates the working set, and which part of the weight waits for more than L2 holds.
    fn measured(&self, footprint: Footprint) -> Diagnosis {
        let Caches { l1_bytes, l2_bytes, .. } = self.caches;
        let working_set = estimate(self.starts(), footprint, self.caches);
        let is_large = |set: WorkingSet| overflows(set.bytes, l2_bytes);
        // Each core has its own L2, so what counts is the data of one thread.
        let thread = most_common(self.sightings.iter().map(|sighting| sighting.kept.tid));
        let thread = thread.filter(|&(_, count)| count >= FEWEST_ADDRESSES && count < self.sightings.len());
        let is_large_for_one = thread.is_none_or(|(tid, _)| {
            let own = self.sightings.iter().filter(|sighting| sighting.kept.tid == tid);
            estimate(own.map(|sighting| sighting.start), footprint, self.caches).is_some_and(is_large)
        });
        // A loop that works on one block after another, each for a while, needs only the block in its cache.
        let dwells = !self.order.is_monotonic && self.order.reach.is_some_and(|reach| reach <= l2_bytes);
        // A few objects that lie far apart look like much memory, until there are samples enough for them to repeat.
        let is_proven = |set: WorkingSet| set.at_least > l1_bytes.min((self.sightings.len() as u64).pow(2) * 4);
        let is_beyond = working_set.is_some_and(|set| is_large(set) && is_proven(set)) && is_large_for_one && !dwells;
        let beyond_l2 = if is_beyond { self.cold_share(footprint.is_swept) } else { 0.0 };
        Diagnosis { working_set, beyond_l2, visit: self.visit.clone(), ..Diagnosis::default() }
    }

    /// Leaves out the samples that hardware saw in L2 or nearer, and those on lines so hot that they must stay there.
    fn cold_share(&self, is_swept: bool) -> f64 {
        let Caches { line_size, l2_bytes, .. } = self.caches;
        let mut counts: SortedMap<u64, u64> = SortedMap::default();
        self.starts().filter(|_| !is_swept).for_each(|start| *counts.entry(start / line_size).or_default() += 1);
        let hot_from = 4 + 4 * self.sightings.len() as u64 * line_size / l2_bytes;
        let is_cold = |it: &&Sighting| !it.kept.was_near && counts.get(&(it.start / line_size)) < Some(&hot_from);
        let weight = |sighting: &Sighting| f64::from(sighting.kept.weight.max(1));
        self.sightings.iter().filter(is_cold).map(weight).sum::<f64>() / self.sightings.iter().map(weight).sum::<f64>()
    }

    /// The bytes that are loaded for each element of a scan. Neighbours share a line if they lie close together.
    fn loaded_in_scan(&self, visit: &Visit, period: u64) -> u64 {
        let line_size = self.caches.line_size;
        let phase = self.sightings.first().map_or(0, |sighting| sighting.start % line_size);
        let starts = (0..line_size).map(|element| phase.wrapping_add(element.wrapping_mul(period)));
        period.min((visit.mean_lines(starts, line_size) * line_size as f64).round() as u64)
    }

    fn footprint(&self, element: u64, loaded: u64, is_swept: bool) -> Footprint {
        match self.caches.line_size {
            line_size if element <= line_size => Footprint::dense(line_size, is_swept),
            line_size => Footprint { spacing: element, loaded: loaded.clamp(line_size, element), is_swept },
        }
    }

    /// `measured` is the step that the samples saw.
    fn scan(&self, scan: Scan, measured: Option<i64>) -> Diagnosis {
        let Some(step) = scan.step.or(measured.map(|step| step / i64::from(scan.copies.max(1)))).filter(|&it| it != 0)
        else {
            let unknown = self.measured(Footprint::dense(self.caches.line_size, false));
            return match scan.restart {
                _ if self.order.is_monotonic && !matches!(scan.restart, Restart::Shifted(_)) => self.in_order(),
                Restart::Irregular => unknown,
                _ => self.across(None, scan.turns),
            };
        };
        let period = self.visit.period(step.unsigned_abs(), self.type_size());
        let copies = if scan.step.is_some() { step.unsigned_abs() / period } else { scan.copies.into() };
        let (stride, visit) = (period.cast_signed().wrapping_mul(step.signum()), self.visit.folded(period));
        let turns = scan.turns.map(|turns| turns.saturating_mul(copies));
        if self.comes_back(scan.restart, period, visit.used()) {
            return Diagnosis { visit, ..self.across(Some(stride), turns) };
        }
        let is_short = turns.is_some_and(|turns| turns.saturating_mul(period) <= 4096);
        if scan.restart == Restart::Irregular && !self.order.is_ordered && is_short {
            return self.out_of_order();
        }
        let mut found = self.along(period, self.with_other_uses(visit, period));
        found.stride = Some(stride);
        let lines = found.working_set.map_or(0, |set| set.bytes / self.caches.line_size);
        let is_long = found.working_set.is_some_and(|set| set.bytes > 32 * self.caches.l2_bytes);
        if let Some(conflict) = self.conflict(lines, self.sets_at(period)).filter(|_| !self.order.is_single_pass) {
            (found.pattern, found.conflict) = (Some(Pattern::SetConflict), Some(conflict));
        } else if scan.restart == Restart::Irregular && !self.order.is_ordered && is_long {
            // These are runs of unknown length from random places. If they are short, the waits are for their starts.
            found.pattern = found.pattern.filter(|&pattern| pattern != Pattern::Streaming);
        }
        found
    }

    /// Whether the bytes that a scan skips are used by its later runs.
    fn comes_back(&self, restart: Restart, period: u64, used: u64) -> bool {
        let is_struct = self.cluster.element.as_ref().is_some_and(|(element, _)| element.is_struct());
        if used * 2 > period || used > self.caches.line_size {
            return false;
        } else if let Restart::Shifted(shift) = restart
            && shift.unsigned_abs() < period
        {
            return true;
        } else if is_struct && self.type_size() == Some(period) {
            return false;
        }
        let mut phases: Vec<u64> = self.starts().map(|start| start % period).collect();
        let commonest = most_common(phases.iter().copied()).map_or(0, |(_, count)| count);
        phases.order();
        phases.dedup();
        commonest * 5 < self.sightings.len() * 3 && phases.len() as u64 * used >= (period / 2).min(8 * used)
    }

    /// Adds the bytes of each element at which other code of the same loop, or a function that it calls, was sampled.
    fn with_other_uses(&self, mut visit: Visit, period: u64) -> Visit {
        let anchor = self.cluster.anchor();
        let Some((lowest, highest)) = self.starts().min().zip(self.starts().max()) else { return visit };
        let own = self.sightings.iter().filter(|sighting| sighting.kept.code.address == anchor.code.address);
        let Some((phase, count)) = most_common(own.clone().map(|it| it.start % period)) else { return visit };
        if count * 10 < own.count() * 9 || visit.used() == period || self.sightings.len() < FEWEST_ADDRESSES {
            return visit;
        }
        let is_in_loop = |address| anchor.within.is_some_and(|within| (within.start..=within.end).contains(&address));
        let others = self.all.iter().flat_map(|cluster| &cluster.sites);
        let called = others.filter(|site| is_in_loop(site.code.address) || site.callers.into_iter().any(is_in_loop));
        for site in called.chain(&self.cluster.sites).filter(|site| site.visit != anchor.visit) {
            let own = site.samples.iter().filter(|kept| kept.code.process == self.sightings[0].kept.code.process);
            let inside = own.filter_map(|kept| kept.address).filter(|address| (lowest..=highest).contains(address));
            let offsets: Vec<u64> = inside.map(|address| (address % period + period - phase) % period).collect();
            if offsets.len() * 100 >= self.sightings.len() {
                offsets.into_iter().for_each(|offset| visit.add(site, offset.cast_signed()));
            }
        }
        visit.folded(period)
    }

    /// Judges a loop that goes through its elements in order.
    fn along(&self, period: u64, visit: Visit) -> Diagnosis {
        let loaded = self.loaded_in_scan(&visit, period);
        let found = self.measured(self.footprint(period, loaded, true));
        // Filling new memory is slow because its pages must be mapped, which no layout changes.
        let is_filling = self.order.is_single_pass && self.sightings.iter().all(|it| it.kept.kind == AccessKind::Store);
        let pattern = if visit.used() * 2 < loaded { Pattern::ColdBytes } else { Pattern::Streaming };
        let waits = found.beyond_l2 > 0.0 && self.holds_up_its_loop();
        Diagnosis {
            pattern: (waits && !is_filling).then_some(pattern),
            beyond_l2: if waits { found.beyond_l2 } else { 0.0 },
            visit,
            element_bytes: Some(period),
            loaded,
            ..found
        }
    }

    /// Hardware prefetches for a scan, so one that computes enough never waits, and its loads get only the samples that
    /// any instruction gets.
    fn holds_up_its_loop(&self) -> bool {
        let anchor = self.cluster.anchor();
        let Some(within) = anchor.within.filter(|it| (it.start..it.end).contains(&anchor.code.address)) else {
            return true;
        };
        if self.sightings.len() < FEWEST_ADDRESSES {
            return true;
        }
        let own = self.context.run.kept.iter().filter(|kept| kept.code.process == anchor.code.process);
        let (mut computing, mut waiting) = (0, 0);
        for kept in own.filter(|kept| (within.start..within.end).contains(&kept.code.address)) {
            *(if kept.role == Role::Computed { &mut computing } else { &mut waiting }) += u64::from(kept.weight);
        }
        waiting * 4 >= computing
    }

    /// Judges an inner loop that goes across the rows of a matrix.
    fn across(&self, stride: Option<i64>, turns: Option<u64>) -> Diagnosis {
        let Caches { line_size, l1_bytes, l2_bytes, .. } = self.caches;
        let mut found = self.measured(Footprint::dense(line_size, true));
        let (period, bytes) = (stride.map(i64::unsigned_abs), found.working_set.map_or(0, |set| set.bytes));
        // The next run of the inner loop needs the same lines again, so they are what the cache must hold.
        let rows = turns.into_iter().chain(period.map(|period| bytes.div_ceil(period.max(1)))).min();
        let lines = rows.map(|rows| rows.saturating_mul(period.map_or(line_size, |it| it.min(line_size))) / line_size);
        let conflict = lines.zip(period).and_then(|(lines, period)| self.conflict(lines, self.sets_at(period)));
        let is_reused = lines.is_some_and(|lines| lines <= l1_bytes / line_size / 2);
        // One run of the inner loop may take just as long as the sampling period, which would look like dwelling.
        let is_large = overflows(bytes, l2_bytes) && !self.sightings.iter().all(|sighting| sighting.kept.was_near);
        found.beyond_l2 = if is_large && !is_reused { self.cold_share(true) } else { 0.0 };
        found.pattern = match conflict {
            _ if found.beyond_l2 > 0.0 => Some(Pattern::Strided),
            Some(_) => Some(Pattern::SetConflict),
            None => None,
        };
        let loaded = period.map_or(line_size, |period| self.loaded_in_scan(&self.visit.folded(period), period));
        Diagnosis { stride, conflict, loaded, element_bytes: self.type_size(), ..found }
    }

    /// Judges a loop whose order shows only in the samples.
    fn in_order(&self) -> Diagnosis {
        let Some(element) = self.element_bytes() else {
            return self.measured(Footprint::dense(self.caches.line_size, true));
        };
        let mut found = self.along(element, self.with_other_uses(self.visit.folded(element), element));
        // The spacing is less sure than a step in the code, and a list's nodes need room for their links.
        let is_wasteful = found.visit.used() * 4 < found.loaded && self.cluster.anchor().walk.is_some();
        found.pattern = found.pattern.filter(|&pattern| pattern == Pattern::Streaming || is_wasteful);
        found
    }

    fn out_of_order(&self) -> Diagnosis {
        let (line_size, anchor) = (self.caches.line_size, self.cluster.anchor());
        let (lines, element_bytes) = (self.visit.mean_lines(self.starts(), line_size), self.element_bytes());
        let loaded = (lines * line_size as f64).round() as u64;
        let found = self.measured(self.footprint(element_bytes.unwrap_or(0), loaded, false));
        let is_in_library = || self.context.symbolizer.is_library_code(anchor.code);
        let conflict = self.conflict_in_samples(found.working_set);
        let pattern = match anchor.motion() {
            _ if conflict.is_some() => Some(Pattern::SetConflict),
            // Most of the time goes to lines that are in the cache.
            _ if found.beyond_l2 < 0.1 => None,
            // A hash table's chains are short, and the wait is for the bucket at their start.
            Some(Motion::Chase { starts_in_table: true }) if is_in_library() => Some(Pattern::RandomAccess),
            Some(Motion::Chase { .. }) => Some(Pattern::PointerChase),
            _ => self.layout_fault(lines, element_bytes).or_else(|| {
                let is_prefetched = anchor.walk.as_ref().is_some_and(|walk| walk.is_prefetched);
                (!is_prefetched).then_some(Pattern::RandomAccess)
            }),
        };
        Diagnosis { pattern, conflict, element_bytes, loaded, ..found }
    }

    /// Whether a visit, which touches `lines` lines on average, could do with fewer.
    fn layout_fault(&self, lines: f64, element_bytes: Option<u64>) -> Option<Pattern> {
        /// Saving less than this many lines in a visit is not worth a change of layout.
        const LEAST_SAVING: f64 = 0.4;
        let (line_size, used) = (self.caches.line_size, self.visit.used());
        let if_packed = used.div_ceil(line_size);
        let if_aligned = match self.cluster.start_in_element() {
            Some(start) => self.visit.lines_at(start, line_size),
            None => (0..line_size).map(|start| self.visit.lines_at(start, line_size)).min()?,
        };
        // Aligning a large element would make it larger still, so closing its gaps is the better way.
        let is_odd = element_bytes.is_some_and(|size| size > line_size && !size.is_multiple_of(line_size));
        if lines < if_packed as f64 + LEAST_SAVING {
            None
        } else if if_aligned > if_packed || is_odd && used * 2 <= self.visit.extent() {
            Some(Pattern::ScatteredFields)
        } else {
            Some(Pattern::Straddle).filter(|_| !is_odd || lines >= if_packed as f64 + 2.0 * LEAST_SAVING)
        }
    }

    fn l1_sets(&self) -> u64 {
        (self.caches.l1_bytes / self.caches.l1_ways / self.caches.line_size).max(1)
    }

    /// How many sets of L1 a stride falls in.
    fn sets_at(&self, stride: u64) -> u64 {
        let way_bytes = self.l1_sets() * self.caches.line_size;
        self.l1_sets().min(way_bytes / greatest_common_divisor(way_bytes, stride))
    }

    /// Whether some lines would fit in L1 or L2, but not in the part of it that they can use. The sets of L2 depend on
    /// physical addresses, but lines that share a set of L1 are confined to the same part of L2.
    fn conflict(&self, lines: u64, sets: u64) -> Option<Conflict> {
        let Caches { line_size, l1_bytes, l2_bytes, .. } = self.caches;
        let overflows_its_part =
            |bytes: u64| (bytes / line_size * sets / self.l1_sets() + 1..=bytes / line_size).contains(&lines);
        let is_crowded = sets * CROWDED_SETS <= self.l1_sets();
        (is_crowded && (overflows_its_part(l1_bytes) || overflows_its_part(l2_bytes)))
            .then_some(Conflict { lines, sets })
    }

    /// Looks for a conflict among one thread's lines, which must be in use at the same time.
    fn conflict_in_samples(&self, working_set: Option<WorkingSet>) -> Option<Conflict> {
        const FEWEST_SAMPLES: usize = 32;
        let line_size = self.caches.line_size;
        working_set.filter(|set| set.is_precise() && self.order.line_changes >= 0.7)?;
        let (thread, count) = most_common(self.sightings.iter().map(|sighting| sighting.kept.tid))?;
        let own = || self.sightings.iter().filter(|it| it.kept.tid == thread).map(|sighting| sighting.address);
        let mut by_set: SortedMap<u64, usize> = SortedMap::default();
        own().for_each(|address| *by_set.entry(address / line_size % self.l1_sets()).or_default() += 1);
        // The busy sets are those that have at least twice their even share.
        by_set.retain(|_, own| *own as u64 * self.l1_sets() >= 2 * count as u64);
        if count < FEWEST_SAMPLES || by_set.values().sum::<usize>() * 10 < count * 9 {
            return None;
        }
        let crowded = own().filter(|address| by_set.contains_key(&(address / line_size % self.l1_sets())));
        let set = estimate(crowded, Footprint::dense(line_size, false), self.caches)?;
        self.conflict(set.bytes / line_size, by_set.len() as u64)
    }
}
