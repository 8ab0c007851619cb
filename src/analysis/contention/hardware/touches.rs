//! The second pass over hardware samples: gathers who touched which bytes of the lines that moved most, and judges
//! them.
//!
//! The survey's counts select at most [`MAX_LINES`] candidates. Every sample on those lines is then summed by thread,
//! instruction and address. A sample has no size, so that comes from decoding its instruction.
//!
//! Some CPUs never say that another core answered a load. There, a busy line that two threads use and whose loads keep
//! missing L1 is taken to be moving, and a note says that the findings are inferred.

use std::cmp::Reverse;
use std::ops::Add;

use foldhash::{HashMap, HashSet};

use super::programs::judge_programs;
use super::supplier::Supplier;
use super::survey::{SampleTotals, SamplingPolicy, Survey};
use super::verdict::{Judged, LEAST_SAMPLES};
use crate::accesses::{Access, AccessKind, Callers, Stream};
use crate::analysis::contention::chance::{self, Tally};
use crate::analysis::contention::contended::{Analysis, Contended, Touch, is_in_library, rank};
use crate::analysis::contention::groups::ByteUse;
use crate::analysis::contention::locks::LockWaits;
use crate::perfdata::{PerfDataError, Sampler};
use crate::program::{Location, Program, Symbolizer};
use crate::recording::{DataSource, ProcessId, ResolvedAddress};
use crate::report::findings::{Cost, CostBasis, Transfers, Verdict};
use crate::report::percent;
use crate::sorting::{OrderBy, SortedMap, SortedSet};

/// A line is a candidate if it has at least this many transfers, and one in [`LEAST_SHARE`] of its owner's. The owner
/// is its process, its shared memory or the kernel.
const LEAST_TRANSFERS: u64 = 3;
const LEAST_SHARE: u64 = 400;
/// The most candidates, for all owners together.
const MAX_LINES: usize = 1000;
/// Where the hardware names no supplier, a line has moved if one in this many of its samples is a load that missed L1.
const LEAST_MISS_SHARE: u64 = 10;
/// A program's stores are too rare to show every writer if it has this many loads for each.
const LOADS_PER_RARE_STORE: u64 = 100;
/// A line without a writer is listed only if it has one in this many of its program's samples.
const BUSY_SHARE: u64 = 200;

const WRITER_IS_HIDDEN: &str = "its loads keep coming from other cores, but too few stores were sampled to show which \
     thread writes to it. Record with `percache c2c record` and without --ldlat, since SPE's latency filter drops \
     stores too";
const RELEASE_IS_HIDDEN: &str = "its atomic word may be a lock that guards the other bytes, but too few stores were \
     sampled to tell. Record with `percache c2c record` and without --ldlat, since SPE's latency filter drops stores too";
const FINDINGS_ARE_INFERRED: &str = "This CPU does not say which loads were served by another core's cache. The \
     findings are inferred instead: each is a busy cache line that several threads use, that one of them writes, and \
     whose loads keep missing L1.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct TouchKey {
    resolved: ResolvedAddress,
    tid: u32,
    ip: u64,
    process: ProcessId,
    address: u64,
    is_store: bool,
    is_locked: bool,
    callers: Callers,
}

/// Sums over loads that may have come from another core.
#[derive(Clone, Copy, Debug, Default)]
struct Loads {
    count: u64,
    /// How many came from another NUMA node.
    remote: u64,
    /// How many have a latency, and the sum of those.
    timed: u64,
    cycles: u64,
}

impl Add for Loads {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            count: self.count + more.count,
            remote: self.remote + more.remote,
            timed: self.timed + more.timed,
            cycles: self.cycles.saturating_add(more.cycles),
        }
    }
}

#[derive(Clone, Debug, Default)]
struct TouchSums {
    first_time: Option<u64>,
    samples: u64,
    weight: u64,
    from_writers: Loads,
    from_peers: Loads,
    own_complex: Loads,
    unnamed: Loads,
    cpus: HashSet<u32>,
}

impl TouchSums {
    fn merge(&mut self, other: Self) {
        self.first_time = self.first_time.into_iter().chain(other.first_time).min();
        self.samples += other.samples;
        self.weight += other.weight;
        self.from_writers = self.from_writers + other.from_writers;
        self.from_peers = self.from_peers + other.from_peers;
        self.own_complex = self.own_complex + other.own_complex;
        self.unnamed = self.unnamed + other.unnamed;
        self.cpus.extend(other.cpus);
    }
}

/// Chooses the lines that the second pass looks at.
fn candidates(survey: &Survey) -> HashSet<ResolvedAddress> {
    let totals = survey.moved.totals_by_owner();
    let is_busy =
        |line: &ResolvedAddress, transfers: u64| transfers >= LEAST_TRANSFERS.max(totals[&line.owner()] / LEAST_SHARE);
    let mut lines: Vec<_> = survey
        .moved
        .loads()
        .iter()
        .filter(|(line, loads)| is_busy(line, **loads))
        .map(|(line, loads)| (Reverse(*loads), *line))
        .collect();
    lines.order();
    lines.into_iter().take(MAX_LINES).map(|(_, line)| line).collect()
}

/// Sums the samples on `lines`. The result is sorted by address, so the touches of one line are adjacent.
fn gather(
    stream: Stream,
    lines: &HashSet<ResolvedAddress>,
    policy: SamplingPolicy,
    line_size: u64,
) -> Result<Vec<(TouchKey, TouchSums)>, PerfDataError> {
    let parts = stream.fold_measured(HashMap::<TouchKey, TouchSums>::default, |touches, sampled, locator| {
        let access = sampled.main_access().filter(|access| access.kind != AccessKind::Unknown);
        let Some(&Access { instruction: ip, address: Some(address), kind, is_atomic: is_locked, .. }) = access else {
            return;
        };
        let sample = sampled.sample;
        let source = DataSource(sampled.sample.source);
        let resolved = locator.resolve(sample, address);
        if !lines.contains(&resolved.line(line_size)) {
            return;
        }
        let tid = sample.tid;
        let process = locator.process(sample);
        let is_store = kind.writes();
        let callers = sampled.callers();
        let sums =
            touches.entry(TouchKey { resolved, tid, ip, process, address, is_store, is_locked, callers }).or_default();
        sums.first_time = Some(sums.first_time.map_or(sample.time, |time| time.min(sample.time)));
        sums.samples += 1;
        sums.weight += policy.weight_of(sample);
        sums.cpus.extend(sample.cpu);
        let loads = match Supplier::of(source, policy.sampler) {
            Supplier::NoOtherCore => return,
            Supplier::Unnamed => &mut sums.unnamed,
            Supplier::Writer => &mut sums.from_writers,
            Supplier::Peer => &mut sums.from_peers,
            Supplier::OwnComplex => &mut sums.own_complex,
        };
        let remote = source.is_from_other_node().into();
        let timed = (sample.weight > 0).into();
        *loads = *loads + Loads { count: 1, remote, timed, cycles: sample.weight };
    })?;
    let mut touches = SortedMap::<TouchKey, TouchSums>::new();
    parts.into_iter().flatten().for_each(|(key, sums)| touches.entry(key).or_default().merge(sums));
    Ok(touches.into_iter().collect())
}

/// Builds a touch from its samples and its decoded instruction. The instruction gives the size, and shows whether a
/// sampled load is the first half of a read-modify-write.
fn touch(key: &TouchKey, sums: &TouchSums, symbolizer: &Symbolizer) -> Touch {
    let data = Location { process: key.process, address: key.address, time: sums.first_time.unwrap_or(0) };
    let operation = symbolizer.operand(Location { address: key.ip, ..data }).ok();
    // If the instruction cannot have made this kind of access, the sample has skidded past the real one, so ignore it.
    let operation = operation.filter(|operation| if key.is_store { operation.writes } else { operation.reads });
    let mut cpus: Vec<u32> = sums.cpus.iter().copied().collect();
    cpus.sort_unstable();
    Touch {
        data,
        size: operation.map(|operation| operation.size.into()),
        writes: key.is_store || key.is_locked || operation.is_some_and(|operation| operation.writes),
        is_atomic: key.is_locked || operation.is_some_and(|operation| operation.is_atomic),
        is_on_stack: operation.is_some_and(|operation| operation.is_on_stack),
        tid: key.tid,
        ip: key.ip,
        callers: key.callers,
        cpus,
        samples: sums.samples,
    }
}

/// One line, with its touches and what they add up to.
struct CandidateLine<'a> {
    sampled: &'a [(TouchKey, TouchSums)],
    total: TouchSums,
    /// The totals of the processes that touched the line.
    program: SampleTotals,
    /// Whether it was sampled in two threads, and not only on one CPU.
    has_two_users: bool,
}

impl<'a> CandidateLine<'a> {
    fn new(sampled: &'a [(TouchKey, TouchSums)], survey: &Survey) -> Self {
        let mut total = TouchSums::default();
        sampled.iter().for_each(|(_, sums)| total.merge(sums.clone()));
        let has_two_users = total.cpus.len() != 1 && sampled.iter().any(|(key, _)| key.tid != sampled[0].0.tid);
        let processes: SortedSet<_> = sampled.iter().map(|(key, _)| key.process).collect();
        Self { sampled, total, program: survey.sum_of(processes), has_two_users }
    }

    /// Returns the loads among `sums` that the hardware saw come from another core. On AMD, a modified line in the
    /// core's own complex counts only if another core used the line.
    fn transfers(&self, sums: &TouchSums) -> Loads {
        let own_complex = if self.has_two_users { sums.own_complex } else { Loads::default() };
        sums.from_writers + sums.from_peers + own_complex
    }

    /// Whether its loads miss L1 so often, with no supplier named, that other cores must be taking the line away.
    /// Left to itself, a line that is used this much would stay in the cache.
    fn keeps_missing(&self) -> bool {
        let TouchSums { samples, unnamed, .. } = self.total;
        self.has_two_users && samples >= LEAST_SAMPLES && unnamed.count * LEAST_MISS_SHARE >= samples
    }

    fn has_rare_stores(&self) -> bool {
        self.program.stores * LOADS_PER_RARE_STORE < self.program.loads
    }

    /// Whether a line with peer hits and no sampled writer may have one all the same, and is busy enough to matter.
    fn may_hide_its_writer(&self, survey: &Survey) -> bool {
        let samples = self.total.samples;
        let peer_hits = self.total.from_peers.count;
        let is_suspect = if self.has_rare_stores() {
            samples * BUSY_SHARE >= self.program.samples
        } else {
            survey.policy.drops_quick_stores && peer_hits * BUSY_SHARE >= 2 * self.program.samples
        };
        self.has_two_users && samples >= LEAST_SAMPLES && peer_hits > 0 && is_suspect
    }

    /// Hardware samples do not measure CPU time, so the cost is the share of the program's sampled latency that went to
    /// the loads which moved the line. If none is known with its latency, it is the line's share of the samples.
    fn cost(&self, moves: Loads) -> Cost {
        let (basis, tally, whole) = match moves.timed {
            0 => (
                CostBasis::Samples,
                Tally { samples: self.total.samples, weight: self.total.weight },
                self.program.weight,
            ),
            samples => (CostBasis::Latency, Tally { samples, weight: moves.cycles }, self.program.cycles),
        };
        chance::cost(basis, whole, |deviations| tally.shifted(deviations))
    }

    /// Judges the line. Returns `None` if it is only read, or never left its core.
    fn contended(
        &self,
        survey: &Survey,
        symbolizer: &Symbolizer,
        line_size: u64,
        locks: &LockWaits,
    ) -> Option<Contended> {
        let transfers = self.transfers(&self.total);
        let is_inferred = survey.blindness.is_some() && self.keeps_missing();
        if transfers.count < LEAST_TRANSFERS && !is_inferred {
            return None;
        }
        let touches: Vec<Touch> = self.sampled.iter().map(|(key, sums)| touch(key, sums, symbolizer)).collect();
        let moves = |sums: &TouchSums| self.transfers(sums) + if is_inferred { sums.unnamed } else { Loads::default() };
        // POWER does not mark atomic accesses, so only an instruction that was decoded shows one.
        let hides_locks = symbolizer.recording.setting.sampler == Sampler::Power;
        let uses_with = |size| {
            let uses = touches.iter().zip(self.sampled);
            uses.map(|(touch, (_, sums))| ByteUse {
                conflicts: moves(sums).count,
                lock_waits: locks.of(touch.tid),
                may_be_atomic: hides_locks && touch.size.is_none(),
                ..touch.byte_use(size, line_size)
            })
            .collect()
        };
        let mut judged = Judged::of(uses_with, &|position| is_in_library(symbolizer, touches[position].code()));
        // A line that the hardware saw modified in another core has a writer, even if no write was sampled.
        let was_dirty = transfers.count > self.total.from_peers.count;
        if !judged.has_writer() && !was_dirty {
            judged.doubt = Some(self.may_hide_its_writer(survey).then_some(WRITER_IS_HIDDEN)?);
        }
        // A lock with its data looks like an atomic counter beside unrelated data. Only the plain store that releases
        // the lock tells them apart.
        let groups = judged.sharing.byte_groups();
        let has_atomic_word = touches.iter().any(|touch| touch.is_atomic) && groups.iter().any(|it| it.is_truly_shared);
        let rest_is_read = groups.iter().all(|group| group.is_truly_shared || group.writers.is_empty());
        if judged.verdict() == Verdict::FalseSharing && has_atomic_word && rest_is_read && self.has_rare_stores() {
            judged.doubt = Some(RELEASE_IS_HIDDEN);
        }
        let Loads { count, remote, timed, cycles } = transfers;
        let mean_latency = cycles.saturating_add(timed / 2).checked_div(timed);
        Some(Contended {
            verdict: judged.verdict(),
            reason: judged.doubt.map(str::to_owned),
            mixed: judged.doubt.is_none() && judged.sharing.is_mixed(),
            cost: self.cost(transfers),
            groups,
            interleaving: None,
            evidence: judged.evidence,
            samples: self.total.samples,
            percent: percent(self.total.weight, self.program.weight),
            line_count: 1,
            transfers: (count > 0).then_some(Transfers { count, remote, mean_latency }),
            touches,
        })
    }
}

pub fn analyse(
    symbolizer: &Symbolizer,
    line_size: u64,
    is_selected: impl Fn(ProcessId) -> bool,
) -> Result<Analysis, PerfDataError> {
    let recording = symbolizer.recording;
    let stream = Stream::new(symbolizer.recording, symbolizer);
    let survey = Survey::take(stream, line_size)?;
    let touches = gather(stream, &candidates(&survey), survey.policy, line_size)?;
    let by_line = touches.chunk_by(|left, right| left.0.resolved.line(line_size) == right.0.resolved.line(line_size));
    let by_line = by_line.filter(|line| line.iter().any(|(key, _)| is_selected(key.process)));
    let mut candidates: Vec<CandidateLine> = by_line.map(|sampled| CandidateLine::new(sampled, &survey)).collect();
    candidates.order_by_key(|line| Reverse((line.transfers(&line.total).count, line.total.unnamed.count)));
    let judge = |line: &CandidateLine, locks: &LockWaits| line.contended(&survey, symbolizer, line_size, locks);
    let mut locks = LockWaits::default();
    let judged = Vec::from_iter(candidates.iter().filter_map(|line| Some((line, judge(line, &locks)?))));
    judged.iter().for_each(|(_, found)| locks.add_line(&Vec::from_iter(&found.touches)));
    // A lock elsewhere can only join other bytes to a truly shared group, so few lines need a second look.
    let may_change = |found: &Contended| {
        !locks.is_empty() && found.groups.len() > 1 && found.groups.iter().any(|group| group.is_truly_shared)
    };
    let with_locks = |(line, found)| if may_change(&found) { judge(line, &locks) } else { Some(found) };
    let mut lines: Vec<Contended> = judged.into_iter().filter_map(with_locks).collect();
    rank(&mut lines);

    let selected = survey.sum_of(survey.processes.keys().copied().filter(|&process| is_selected(process)));
    let with_two_users = candidates.iter().filter(|line| line.has_two_users).flat_map(|line| line.sampled);
    let in_complex = with_two_users.filter(|(key, _)| is_selected(key.process)).map(|(_, sums)| sums.own_complex.count);
    let transfers = selected.transfers + in_complex.sum::<u64>();
    let threads = survey.threads.keys().filter(|&&(process, _)| is_selected(process)).map(|&(_, tid)| tid);
    let inferred = (survey.blindness.is_some() && !lines.is_empty()).then(|| FINDINGS_ARE_INFERRED.to_owned());
    let (programs, cannot_judge) = judge_programs(recording, &survey, &lines, &is_selected);
    Ok(Analysis {
        samples: selected.samples,
        threads: threads.collect::<SortedSet<_>>().len(),
        transfers: (transfers > 0 || survey.blindness.is_none()).then_some(transfers),
        cannot_judge,
        programs,
        notes: inferred.into_iter().chain(survey.moved.note_on_dropped_lines()).collect(),
        lines,
        ..Analysis::default()
    })
}
