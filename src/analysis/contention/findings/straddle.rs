//! Makes one finding of two neighbouring cache lines that one small object straddles.
//!
//! Lines are judged one at a time. But a mutex or a struct that lies across the border of two lines is one problem
//! with one fix, and its cost is that of both lines together. The joined finding starts at the lower line, so the
//! offsets of the upper line's bytes count on from the end of the lower.

use std::ops::Range;

use crate::analysis::contention::contended::Contended;
use crate::report::findings::{Finding, Transfers};
use crate::sorting::OrderBy;

/// A finding, with the line behind it.
pub struct NamedLine {
    pub finding: Finding,
    pub line: Contended,
    /// The bytes of the line's fields and small objects, counted from the start of the line.
    pub extents: Vec<Range<i64>>,
    /// It already covers two lines.
    pub is_joined: bool,
}

/// Joins each line to at most one neighbour. Both the lines that are given and those returned have the worst first.
pub fn join(lines: Vec<NamedLine>, line_size: u64) -> Vec<NamedLine> {
    let mut joined: Vec<NamedLine> = Vec::new();
    for line in lines {
        match joined.iter_mut().find(|worse| share_an_object(worse, &line, line_size)) {
            Some(worse) => worse.absorb(line, line_size),
            None => joined.push(line),
        }
    }
    // A joined finding costs more than it did, so it may now come before others.
    for mut position in 1..joined.len() {
        let passes =
            |lines: &[NamedLine], at: usize| lines[at].finding.cost.percent > lines[at - 1].finding.cost.percent;
        while position > 0 && joined[position].is_joined && passes(&joined, position) {
            joined.swap(position - 1, position);
            position -= 1;
        }
    }
    joined
}

fn share_an_object(one: &NamedLine, other: &NamedLine, line_size: u64) -> bool {
    let (lower, upper) = if one.finding.address < other.finding.address { (one, other) } else { (other, one) };
    let is_single = |line: &NamedLine| line.finding.line_count == 1 && !line.is_joined;
    let from_lower = |extent: &Range<i64>| {
        extent.start.wrapping_add_unsigned(line_size)..extent.end.wrapping_add_unsigned(line_size)
    };
    upper.finding.address - lower.finding.address == line_size
        && is_single(lower)
        && is_single(upper)
        && (lower.finding.verdict, &lower.finding.pids) == (upper.finding.verdict, &upper.finding.pids)
        && upper.extents.iter().any(|extent| lower.extents.contains(&from_lower(extent)))
}

impl NamedLine {
    /// Takes in the finding of a neighbouring line that costs less. The heading and the fix remain this one's.
    fn absorb(&mut self, Self { finding: mut other, line, .. }: Self, line_size: u64) {
        self.is_joined = true;
        self.line.touches.extend(line.touches);
        let own = &mut self.finding;
        let upper = if own.address < other.address { &mut other } else { &mut *own };
        upper.accesses.iter_mut().for_each(|access| access.offset += line_size);
        for range in upper.groups.iter_mut().flat_map(|group| &mut group.ranges) {
            *range = range.start + line_size..range.end + line_size;
        }
        append_in_order(&mut own.accesses, other.accesses, own.address < other.address);
        append_in_order(&mut own.groups, other.groups, own.address < other.address);
        own.address = own.address.min(other.address);
        own.mixed |= other.mixed;
        own.samples += other.samples;

        let sum = |one: f64, other: f64| (one + other).min(100.0);
        own.percent = sum(own.percent, other.percent);
        own.cost.percent = sum(own.cost.percent, other.cost.percent);
        own.cost.low = sum(own.cost.low, other.cost.low);
        own.cost.high = sum(own.cost.high, other.cost.high);
        own.cost.waiting = own.cost.waiting.zip(other.cost.waiting).map(|(one, other)| sum(one, other));
        own.minor = own.cost.is_minor();

        own.evidence.other_bytes += other.evidence.other_bytes;
        own.evidence.same_bytes += other.evidence.same_bytes;
        own.evidence.undecided += other.evidence.undecided;
        own.transfers = own.transfers.zip(other.transfers).map(|(one, other)| together(one, other));
        unite(&mut own.cpus, other.cpus);
        for (own, other) in [(&mut own.l3_caches, other.l3_caches), (&mut own.nodes, other.nodes)] {
            other.into_iter().for_each(|other| unite(own.get_or_insert_default(), other));
        }
    }
}

fn append_in_order<T>(own: &mut Vec<T>, mut other: Vec<T>, is_own_first: bool) {
    if !is_own_first {
        std::mem::swap(own, &mut other);
    }
    own.append(&mut other);
}

fn unite(own: &mut Vec<u32>, other: Vec<u32>) {
    own.extend(other);
    own.order();
    own.dedup();
}

fn together(one: Transfers, other: Transfers) -> Transfers {
    let timed = || [one, other].into_iter().filter_map(|part| Some((part.count, part.mean_latency?)));
    let cycles = timed().fold(0u64, |sum, (count, mean)| sum.saturating_add(count.saturating_mul(mean)));
    let mean_latency = cycles.checked_div(timed().map(|(count, _)| count).sum());
    Transfers { count: one.count + other.count, remote: one.remote + other.remote, mean_latency }
}
