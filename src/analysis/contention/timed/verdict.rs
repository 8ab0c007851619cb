//! Picks the lines to report, and gives each its verdict.
//!
//! A line is reported if it has enough contended samples, a large enough share of its program's time, and threads that
//! meet on it. The majority of its samples decides between false and true sharing.
//!
//! An array whose elements are dealt out to the threads in turns spreads its contention over many lines, none of which
//! would be reported alone. So the lines that the same instructions wait for are grouped, and the thin or alike ones in
//! a group are added up. Eight or more of them make one finding, a *shared array*.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::line::Conflicts;
use super::totals::{LineTotals, Operand};
use crate::analysis::contention::sets::Sets;
use crate::recording::ProcessId;
use crate::report::findings::Verdict;

/// A finding has at least this many contended samples.
const FEWEST_SAMPLES: u64 = 10;
/// It also has one part in this many of its program's time.
const LEAST_SHARE: u64 = 200;
/// False sharing that no sample contradicts needs less, since it costs little while two virtual CPUs share a core.
const LEAST_SHARE_IF_CLEAR: u64 = 1000;
const FEWEST_LINES_IN_ARRAY: usize = 8;
/// Contended lines that are at most this many apart are neighbours in one array.
const ARRAY_STRIDE_IN_LINES: u64 = 4;
/// A line with this many times the mean of its array's samples is a finding of its own.
const STANDS_OUT: u64 = 8;

pub struct Finding {
    pub verdict: Verdict,
    /// Of all its lines.
    pub conflicts: Conflicts,
    /// How many lines have contended samples. It is more than one for a shared array.
    pub line_count: usize,
    /// The line that the report shows.
    pub worst: LineTotals,
}

/// `lines` are in the order of their places, and `program_ns` gives the CPU time of some processes.
/// The findings are worst first.
pub fn findings(
    lines: Vec<LineTotals>,
    line_size: u64,
    program_ns: impl Fn(&BTreeSet<ProcessId>) -> u64,
) -> Vec<Finding> {
    let is_heavy = |conflicts: &Conflicts, line: &LineTotals, one_part_in: u64| {
        // A store's wait shows up at later instructions, so a line that is written half of the time needs no share.
        let has_share_of = |whole: u64| {
            conflicts.nanoseconds.saturating_mul(one_part_in) >= whole || line.writing_ns.saturating_mul(2) >= whole
        };
        conflicts.samples() >= FEWEST_SAMPLES && has_share_of(program_ns(&line.processes()))
    };
    let is_reported_alone = |line: &LineTotals| {
        let one_part_in = if line.conflicts.same_bytes == 0 { LEAST_SHARE_IF_CLEAR } else { LEAST_SHARE };
        is_heavy(&line.conflicts, line, one_part_in) && line.conflicts.show_meetings()
    };
    let mut findings = Vec::new();
    for group in grouped_by_instruction(lines) {
        let is_in_row = array_members(&group, line_size);
        let (mut pooled, mut alone) = (Vec::new(), Vec::new());
        for (line, is_in_row) in group.into_iter().zip(is_in_row) {
            if !is_in_row && is_heavy(&line.conflicts, &line, LEAST_SHARE) {
                alone.push(line);
            } else {
                pooled.push(line);
            }
        }
        let mut conflicts = Conflicts::default();
        pooled.iter().for_each(|line| conflicts += line.conflicts);
        pooled.retain(|line| line.conflicts.samples() > 0);
        // The lines of an array differ in samples only by chance, so the one with most offsets sampled represents it.
        pooled.sort_by_cached_key(|line| Reverse((line.offset_count(), line.conflicts.samples())));
        let line_count = pooled.len();
        if line_count < FEWEST_LINES_IN_ARRAY {
            alone.append(&mut pooled);
        } else if conflicts.show_meetings() && is_heavy(&conflicts, &pooled[0], LEAST_SHARE) {
            let worst = pooled.swap_remove(0);
            findings.push(Finding { verdict: array_verdict(&conflicts), conflicts, line_count, worst });
        }
        findings.extend(alone.into_iter().filter(is_reported_alone).map(|line| {
            let conflicts = line.conflicts;
            let is_false = conflicts.other_bytes > conflicts.same_bytes;
            let verdict = if is_false { Verdict::FalseSharing } else { Verdict::TrueSharing };
            Finding { verdict, conflicts, line_count: 1, worst: line }
        }));
    }
    findings.sort_by_key(|finding| (Reverse(finding.conflicts.nanoseconds), finding.worst.place));
    findings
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

/// Two lines of one owner are in one group if an instruction waited for both, or if other lines link them that way.
fn grouped_by_instruction(lines: Vec<LineTotals>) -> impl Iterator<Item = Vec<LineTotals>> {
    let (mut sets, mut first_line_of) = (Sets::new(lines.len()), HashMap::<Operand, u32>::default());
    for (number, line) in (0..).zip(&lines) {
        for &operand in &line.blamed_operands {
            sets.join(*first_line_of.entry(operand).or_insert(number), number);
        }
    }
    let mut groups: BTreeMap<_, Vec<LineTotals>> = BTreeMap::new();
    for (number, line) in (0..).zip(lines) {
        groups.entry((sets.find(number), line.place.owner())).or_default().push(line);
    }
    groups.into_values()
}

/// For each line, whether it is one of a row of contended neighbours, and much like the others.
fn array_members(lines: &[LineTotals], line_size: u64) -> Vec<bool> {
    let samples = |line: &LineTotals| line.conflicts.samples();
    let rows =
        lines.chunk_by(|line, next| next.place.position - line.place.position <= ARRAY_STRIDE_IN_LINES * line_size);
    rows.flat_map(|row| {
        let (count, sum) = (row.iter().filter(|line| samples(line) > 0).count(), row.iter().map(samples).sum::<u64>());
        row.iter().map(move |line| {
            count >= FEWEST_LINES_IN_ARRAY && samples(line) * (count as u64 - 1) <= STANDS_OUT * (sum - samples(line))
        })
    })
    .collect()
}
