//! Picks the lines and arrays to report, and gives each its verdict and its cost.
//!
//! A line is reported if it has enough contended samples, a large enough share of its program's time, and threads that
//! meet on it. Whether it is worth a fix is then a matter of its cost.
//!
//! An array spreads its contention over many lines, none of which may be reported alone. So the lines that the same
//! instructions wait for are grouped, and the thin or alike ones in a group are added up to one finding, a *shared
//! array*. That takes eight lines, or one that `sweeps` has folded an array onto. A few falsely shared lines are added
//! up too if each is minor and their sum is not, since a gate would otherwise let them pass.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::cost::{self, Party, Times};
use super::line::Conflicts;
use super::sweeps::{Arrays, FEWEST_LINES};
use super::totals::{LineTotals, Operand};
use crate::analysis::contention::contended::{Contended, Touch};
use crate::analysis::contention::groups::{ByteUse, Ownership};
use crate::analysis::contention::locks::LockWaits;
use crate::analysis::contention::sets::Sets;
use crate::analysis::contention::verdict::Sharing;
use crate::program::Location;
use crate::recording::ProcessId;
use crate::report::findings::{ByteGroup, Evidence, Interleaving, MINOR_PERCENT, Verdict};
use crate::report::percent;
use crate::sorting::{SortedMap, SortedSet};

/// A finding has at least this many contended samples.
const FEWEST_SAMPLES: u64 = 10;
/// A line needs this many to show that its whole array is mixed.
const FEWEST_SAMPLES_IF_MIXED: u64 = 100;
/// A finding also has one part in this many of its program's time.
const LEAST_SHARE: u64 = 200;
/// False sharing on a single line needs less, since it costs little while two virtual CPUs share a core.
const LEAST_SHARE_IF_FALSE: u64 = 1000;
/// Contended lines that are at most this many apart are neighbours in one array.
const ARRAY_STRIDE_IN_LINES: u64 = 4;
/// A line with this many times the mean of its array's samples is a finding of its own.
const STANDS_OUT: u64 = 8;

/// What the judgement of a line needs to know about the whole run.
pub struct Judge<'a> {
    pub line_size: u64,
    pub arrays: &'a Arrays,
    /// Gives the CPU time of some processes.
    pub program_ns: &'a dyn Fn(&SortedSet<ProcessId>) -> u64,
    pub is_in_library: &'a dyn Fn(Location) -> bool,
}

impl Judge<'_> {
    /// `lines` are in the order of their places.
    pub fn findings(&self, lines: Vec<LineTotals>) -> Vec<Contended> {
        let locks = &mut LockWaits::default();
        for line in lines.iter().filter(|line| line.conflicts.times.samples() > 0) {
            locks.add_line(&Vec::from_iter(line.main_accesses().map(|access| &access.touch)));
        }
        grouped_by_instruction(lines).flat_map(|group| self.findings_in(&group, locks)).collect()
    }

    fn findings_in(&self, group: &[LineTotals], locks: &LockWaits) -> Vec<Contended> {
        let (mut pooled, mut alone) = (Vec::new(), Vec::new());
        for (line, is_in_row) in group.iter().zip(array_members(group, self.line_size)) {
            let is_thin = !self.is_heavy(&line.conflicts, line, LEAST_SHARE);
            if is_in_row || is_thin || self.is_folded(line) { pooled.push(line) } else { alone.push(line) }
        }
        let contended = pooled.iter().filter(|line| line.conflicts.times.samples() > 0);
        let mut findings = Vec::new();
        if contended.clone().count() >= FEWEST_LINES || contended.clone().any(|line| self.is_folded(line)) {
            findings.extend(self.array(&pooled, locks));
        } else {
            alone.append(&mut pooled);
        }
        let (minor, others): (Vec<_>, Vec<_>) = (alone.into_iter())
            .filter_map(|line| Some((line, self.single(line, locks)?)))
            .partition(|(_, found)| found.verdict == Verdict::FalseSharing && found.is_minor());
        let (minor_lines, mut minor): (Vec<&LineTotals>, Vec<Contended>) = minor.into_iter().unzip();
        if minor.iter().map(|found| found.cost.percent).sum::<f64>() >= MINOR_PERCENT
            && let Some(sum) = self.array(&minor_lines, locks)
        {
            minor = vec![Contended { verdict: Verdict::FalseSharing, reason: None, ..sum }];
        }
        findings.into_iter().chain(others.into_iter().map(|(_, found)| found)).chain(minor).collect()
    }

    fn is_folded(&self, line: &LineTotals) -> bool {
        self.arrays.folded_onto(line.place).is_some()
    }

    fn is_heavy(&self, conflicts: &Conflicts, line: &LineTotals, one_part_in: u64) -> bool {
        conflicts.times.samples() >= FEWEST_SAMPLES
            && conflicts.times.nanoseconds().saturating_mul(one_part_in) >= (self.program_ns)(&line.processes())
    }

    fn single(&self, line: &LineTotals, locks: &LockWaits) -> Option<Contended> {
        let conflicts = &line.conflicts;
        let is_candidate = self.is_heavy(conflicts, line, LEAST_SHARE_IF_FALSE) && conflicts.show_meetings();
        let found = is_candidate.then(|| self.judged(line, locks)).flatten()?;
        let is_only_false = found.evidence.same_bytes == 0 && found.verdict == Verdict::FalseSharing;
        (is_only_false || self.is_heavy(conflicts, line, LEAST_SHARE)).then_some(found)
    }

    /// Judges a line by itself. Returns `None` if its list of accesses was dropped.
    fn judged(&self, line: &LineTotals, locks: &LockWaits) -> Option<Contended> {
        let accesses = Some(Vec::from_iter(line.main_accesses())).filter(|accesses| !accesses.is_empty())?;
        let touches: Vec<Touch> = accesses.iter().map(|access| access.touch.clone()).collect();
        let uses = accesses.iter().map(|access| access.byte_use(self.line_size));
        let uses = Vec::from_iter(uses.map(|used| ByteUse { lock_waits: locks.of(used.tid), ..used }));
        let sharing = Sharing::of(&uses, &|position| (self.is_in_library)(touches[position].code()));
        let mut times = Vec::new();
        for (number, group) in sharing.groups.iter().enumerate() {
            let party =
                |tid| if group.ownership == Ownership::Moving { Party::Task(number) } else { Party::Thread(tid) };
            times.extend(group.uses.iter().map(|&position| (party(uses[position].tid), accesses[position].times)));
        }
        let (program_ns, charged) = ((self.program_ns)(&line.processes()), line.conflicts.charged);
        Some(Contended {
            verdict: sharing.verdict(),
            reason: None,
            mixed: sharing.is_mixed(),
            cost: cost::estimate(&times, program_ns),
            groups: sharing.byte_groups(),
            interleaving: None,
            evidence: sharing.evidence(charged.samples),
            samples: charged.samples,
            percent: percent(charged.weight, program_ns),
            line_count: 1,
            transfers: None,
            touches,
        })
    }

    fn array(&self, lines: &[&LineTotals], locks: &LockWaits) -> Option<Contended> {
        let mut conflicts = Conflicts::default();
        lines.iter().for_each(|line| conflicts += line.conflicts);
        let contended = || lines.iter().copied().filter(|line| line.conflicts.times.samples() > 0);
        // The lines of an array differ in samples only by chance, so the one with most offsets sampled represents it.
        let rank = |line: &&LineTotals| (self.is_folded(line), line.offset_count(), line.conflicts.times.samples());
        let shown = contended().min_by_key(|line| Reverse(rank(line)))?;
        let is_reported = conflicts.show_meetings() && self.is_heavy(&conflicts, shown, LEAST_SHARE);
        let line = is_reported.then(|| self.judged(shown, locks)).flatten()?;

        let (program_ns, samples) = ((self.program_ns)(&shown.processes()), conflicts.charged.samples);
        let by_thread = lines.iter().flat_map(|line| &line.times).map(|&(tid, times)| (Party::Thread(tid), times));
        let by_thread: Vec<(Party, Times)> = by_thread.collect();
        let folded = SortedSet::from_iter(
            contended().filter_map(|line| self.arrays.folded_onto(line.place)).map(|it| (it.start, it.end)),
        );
        let folded_lines: u64 = folded.iter().map(|(start, end)| (end - start).div_ceil(self.line_size)).sum();
        let same_bytes = conflicts.ever_overlapped;
        // The sums of an array cannot show both kinds of sharing at once, but one well-sampled line of it can.
        let mixed = line.mixed && shown.conflicts.times.samples() >= FEWEST_SAMPLES_IF_MIXED;
        let (verdict, evidence) = match self.is_folded(shown) {
            true => (line.verdict, Evidence { other_bytes: samples, ..Evidence::default() }),
            false if mixed => (line.verdict, line.evidence),
            false => {
                (array_verdict(&conflicts), Evidence { other_bytes: samples - same_bytes, same_bytes, undecided: 0 })
            }
        };
        Some(Contended {
            verdict,
            reason: (verdict == Verdict::Unknown)
                .then(|| "its cache lines have too few samples to tell which thread uses which bytes".to_owned()),
            mixed,
            cost: cost::estimate(&by_thread, program_ns),
            interleaving: interleaving(&line.groups).filter(|_| verdict == Verdict::FalseSharing),
            evidence,
            samples,
            percent: percent(conflicts.charged.weight, program_ns),
            line_count: contended().count().max(folded_lines as usize),
            ..line
        })
    }
}

/// With few samples on each line, two threads are seldom seen on the same bytes even if they share them all. So an
/// array's sharing is false only if that happens far less often than by chance.
fn array_verdict(conflicts: &Conflicts) -> Verdict {
    if conflicts.overlapping.are_avoided() {
        Verdict::FalseSharing
    } else if conflicts.overlapping.are_present() {
        Verdict::TrueSharing
    } else {
        Verdict::Unknown
    }
}

/// Reads the pattern of an array from one of its lines. A *turn* is a run of bytes in one group, and the pattern is
/// regular if all whole turns are equally long and each group comes back after the same number of them.
fn interleaving(groups: &[ByteGroup]) -> Option<Interleaving> {
    let starts =
        groups.iter().enumerate().flat_map(|(owner, group)| group.ranges.iter().map(move |it| (it.start, owner)));
    let mut turns = Vec::from_iter(SortedMap::from_iter(starts));
    turns.dedup_by_key(|(_, owner)| *owner);
    // The first turn may have begun in the line before.
    let [_, (second, _), (third, _), ..] = turns[..] else { return None };
    let element_size = third - second;
    let is_even = turns[1..].windows(2).all(|pair| pair[1].0 - pair[0].0 == element_size);
    let repeats =
        turns.len() > groups.len() && turns.iter().zip(&turns[groups.len()..]).all(|(one, next)| one.1 == next.1);
    (is_even && repeats).then_some(Interleaving { element_size, stride: element_size * groups.len() as u64 })
}

/// Two lines of one owner are in one group if an instruction waited for both, or if other lines link them that way.
fn grouped_by_instruction(lines: Vec<LineTotals>) -> impl Iterator<Item = Vec<LineTotals>> {
    let (mut sets, mut first_line_of) = (Sets::new(lines.len()), HashMap::<Operand, u32>::default());
    for (number, line) in (0..).zip(&lines) {
        for &operand in &line.blamed_operands {
            sets.join(*first_line_of.entry(operand).or_insert(number), number);
        }
    }
    let mut groups: SortedMap<_, Vec<LineTotals>> = SortedMap::new();
    for (number, line) in (0..).zip(lines) {
        groups.entry((sets.find(number), line.place.owner())).or_default().push(line);
    }
    groups.into_values()
}

/// For each line, whether it is one of a row of contended neighbours, and much like the others.
fn array_members(lines: &[LineTotals], line_size: u64) -> Vec<bool> {
    let samples = |line: &LineTotals| line.conflicts.times.samples();
    let rows =
        lines.chunk_by(|line, next| next.place.position - line.place.position <= ARRAY_STRIDE_IN_LINES * line_size);
    rows.flat_map(|row| {
        let (count, sum) = (row.iter().filter(|line| samples(line) > 0).count(), row.iter().map(samples).sum::<u64>());
        row.iter().map(move |line| {
            count >= FEWEST_LINES && samples(line) * (count as u64 - 1) <= STANDS_OUT * (sum - samples(line))
        })
    })
    .collect()
}
