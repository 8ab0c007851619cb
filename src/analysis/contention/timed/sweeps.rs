//! Finds arrays whose elements are dealt out to the threads in turns, and folds each onto its first lines.
//!
//! Such an array spreads its contention over so many lines that two threads are seldom sampled on the same one. But all
//! of its lines look alike, since each thread's bytes recur at a fixed stride. Taking every address modulo that stride
//! turns the array into one busy line, which is then judged like any other.
//!
//! A *sweep* is one thread's accesses to a range of memory, in a slice of some milliseconds. Its stride is the greatest
//! common divisor of the distances between the addresses of each instruction. That needs no knowledge of the loop, so it
//! works for unrolled, unoptimised and generated code, and for random indexes. Two sweeps interleave if
//!
//! - they are in the same part of the array for most of the slice, unlike threads that swap buffers;
//! - modulo the stride, neither uses a byte that the other writes, although chance would have them do so; and
//! - some of their lines were sampled in more than one thread.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::uses::{LineUse, Threads};
use crate::accesses::timeline::Timeline;
use crate::analysis::contention::chance::Coincidences;
use crate::analysis::greatest_common_divisor;
use crate::recording::ResolvedAddress;

/// Fewer lines than this are not an array.
pub const FEWEST_LINES: usize = 8;
/// A slice has this many parts, and each lasts for this many samples of a thread.
const PARTS: usize = 8;
const SAMPLES_PER_PART: u64 = 4;
/// A sweep is compared with this many of those that start after it, which bounds the work for many threads.
const MOST_NEIGHBOURS: usize = 16;
/// The longest stride, in bytes. It is also the largest size of a line.
const LONGEST_STRIDE: usize = 512;
/// Later arrays are not folded, so that a long run's memory is bounded.
const MAX_ARRAYS: usize = 1 << 16;

/// The least and the greatest of some positions.
#[derive(Clone, Copy)]
struct Extent {
    first: u64,
    last: u64,
}

impl Extent {
    const EMPTY: Self = Self { first: u64::MAX, last: 0 };

    fn cover(&mut self, other: Self) {
        *self = Self { first: self.first.min(other.first), last: self.last.max(other.last) };
    }

    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

struct Sweep {
    thread: u32,
    /// The first address that it was seen at.
    place: ResolvedAddress,
    whole: Extent,
    parts: [Extent; PARTS],
    stride: u64,
    /// The positions of its accesses in the slice.
    uses: Vec<usize>,
}

impl Sweep {
    fn new(thread: u32, place: ResolvedAddress) -> Self {
        Self { thread, place, whole: Extent::EMPTY, parts: [Extent::EMPTY; PARTS], stride: 0, uses: Vec::new() }
    }

    fn absorb(&mut self, other: Self) {
        self.whole.cover(other.whole);
        self.parts.iter_mut().zip(other.parts).for_each(|(own, other)| own.cover(other));
        self.stride = greatest_common_divisor(self.stride, other.stride);
        self.uses.extend(other.uses);
    }

    /// For each byte modulo `period`, whether the sweep uses it, and whether it writes to it.
    fn bytes(&self, uses: &[LineUse], period: u64) -> [[bool; LONGEST_STRIDE]; 2] {
        let [mut used, mut written] = [[false; LONGEST_STRIDE]; 2];
        for access in self.uses.iter().map(|&position| &uses[position]) {
            for byte in
                access.bytes.clone().map(|offset| ((access.line.position + u64::from(offset)) % period) as usize)
            {
                used[byte] = true;
                written[byte] |= access.writes;
            }
        }
        [used, written]
    }

    /// Returns the period in which the bytes of two sweeps alternate, if they do. It is a multiple of their strides.
    fn alternates_with(&self, other: &Self, uses: &[LineUse], line_size: u64) -> Option<u64> {
        let together = self.parts.iter().zip(&other.parts).filter(|(own, other)| own.overlaps(**other)).count();
        let stride = greatest_common_divisor(self.stride, other.stride);
        if self.thread == other.thread || together * 2 <= PARTS || !(1..=LONGEST_STRIDE as u64).contains(&stride) {
            return None;
        }
        let period = stride * (line_size / stride).max(1);
        let mut clashes = Coincidences::default();
        let [own, others] = [self, other].map(|sweep| sweep.bytes(uses, period));
        for (sweep, [used, _], [_, written]) in [(self, &own, &others), (other, &others, &own)] {
            if used.iter().zip(written).any(|(used, written)| used & written) {
                return None;
            }
            let written_share = written.iter().filter(|&&is_written| is_written).count() as f64 / period as f64;
            clashes.expected += sweep.uses.len() as f64 * written_share;
        }
        clashes.are_avoided().then_some(period)
    }
}

/// An array that has been folded.
#[derive(Clone, Copy)]
struct Array {
    period: u64,
    extent: Extent,
}

/// The folded arrays of a run, each by the start of the line that it is folded onto.
#[derive(Default)]
pub struct Arrays(BTreeMap<ResolvedAddress, Array>);

impl Arrays {
    /// Moves the accesses to interleaved arrays. `uses` are those of a window, in the order of their samples.
    pub fn fold(&mut self, uses: &mut [LineUse], timeline: &Timeline, threads: &Threads, line_size: u64) {
        let (shared_lines, mut folds, mut start) = (OnceCell::new(), Vec::new(), 0);
        while let Some(first) = uses.get(start).map(|access| timeline.sample(access.sample as usize)) {
            let part_ns = first.period.max(1).saturating_mul(SAMPLES_PER_PART);
            let part_of = |it: &LineUse| ((timeline.sample(it.sample as usize).time - first.time) / part_ns) as usize;
            let slice = &uses[start..][..uses[start..].partition_point(|access| part_of(access) < PARTS)];
            let sweeps = sweeps_in(slice, timeline, threads, line_size, &part_of);
            let is_shared = |sweep: &Sweep| {
                let shared_lines = shared_lines.get_or_init(|| lines_of_several_threads(uses, threads));
                let lines = HashSet::from_iter(sweep.uses.iter().map(|&position| slice[position].line));
                let observed = lines.iter().filter(|line| shared_lines.contains(line)).count() as f64;
                lines.len() >= FEWEST_LINES && Coincidences { observed, expected: 0.0 }.are_present()
            };
            let mut targets = vec![None; sweeps.len()];
            for (number, sweep) in sweeps.iter().enumerate() {
                for (later, other) in sweeps.iter().enumerate().skip(number + 1).take(MOST_NEIGHBOURS) {
                    if (targets[number].is_none() || targets[later].is_none())
                        && sweep.place.owner() == other.place.owner()
                        && let Some(period) = sweep.alternates_with(other, slice, line_size)
                        && is_shared(sweep)
                        && let Some(anchor) = self.anchor(sweep, other, period, line_size)
                    {
                        (targets[number], targets[later]) = (Some((anchor, period)), Some((anchor, period)));
                    }
                }
            }
            for (sweep, target) in sweeps.into_iter().zip(targets) {
                folds.extend(target.map(|target| (start, sweep.uses, target)));
            }
            start += slice.len();
        }
        for (start, positions, (anchor, period)) in folds {
            for position in positions {
                let access = &mut uses[start + position];
                let distance = access.position().wrapping_sub(anchor).cast_signed();
                access.move_to(anchor.wrapping_add_signed(distance.rem_euclid(period.cast_signed())), line_size);
            }
        }
    }

    /// Returns the position onto which two sweeps are folded. That stays the same for an array that is already known.
    fn anchor(&mut self, one: &Sweep, other: &Sweep, period: u64, line_size: u64) -> Option<u64> {
        let mut extent = one.whole;
        extent.cover(other.whole);
        let at = |position| one.place.at(position);
        let mut before_end = self.0.range_mut(at(0)..=at(extent.last)).rev().take(MOST_NEIGHBOURS);
        if let Some((anchor, known)) = before_end.find(|(_, it)| it.period == period && it.extent.overlaps(extent)) {
            known.extent.cover(extent);
            return Some(anchor.position);
        }
        let anchor = one.whole.first.max(other.whole.first).checked_next_multiple_of(line_size)?;
        (self.0.len() < MAX_ARRAYS).then(|| {
            self.0.insert(at(anchor), Array { period, extent });
            anchor
        })
    }

    /// If an array was folded onto a line, returns the positions that the array covers.
    pub fn folded_onto(&self, line: ResolvedAddress) -> Option<Range<u64>> {
        let (anchor, Array { period, extent }) = self.0.range(..=line).next_back()?;
        let is_reached = anchor.owner() == line.owner() && line.position - anchor.position < *period;
        is_reached.then(|| extent.first..extent.last.saturating_add(1))
    }
}

/// Returns the sweeps of one slice, in the order of their starts.
fn sweeps_in(
    slice: &[LineUse],
    timeline: &Timeline,
    threads: &Threads,
    line_size: u64,
    part_of: &dyn Fn(&LineUse) -> usize,
) -> Vec<Sweep> {
    let mut by_instruction = HashMap::<_, Sweep>::default();
    for (number, used) in slice.iter().enumerate().filter(|(_, used)| !used.access(timeline).is_on_stack) {
        let (thread, position) = (threads.of_sample[used.sample as usize], used.position());
        // The line's owner, with the instruction in place of a position, makes a key that is quick to hash.
        let key = (used.line.at(used.access(timeline).instruction), u64::from(thread) << 1 | u64::from(used.writes));
        let sweep = by_instruction.entry(key).or_insert_with(|| Sweep::new(thread, used.line.at(position)));
        sweep.whole.cover(Extent { first: position, last: position });
        sweep.parts[part_of(used)].cover(Extent { first: position, last: position });
        sweep.stride = greatest_common_divisor(position.abs_diff(sweep.place.position), sweep.stride);
        sweep.uses.push(number);
    }
    by_instruction.retain(|_, sweep| sweep.whole.last - sweep.whole.first >= (FEWEST_LINES as u64 - 1) * line_size);
    let by_start = by_instruction.into_values().map(|it| ((it.place.owner(), it.whole.first, it.uses[0]), it));
    // A thread's instructions that cover the same memory are one sweep.
    let (mut sweeps, mut latest) = (Vec::<Sweep>::new(), HashMap::<_, usize>::default());
    for sweep in BTreeMap::from_iter(by_start).into_values() {
        let key = (sweep.thread, sweep.place.owner());
        match latest.get(&key).map(|&number| &mut sweeps[number]).filter(|it| it.whole.overlaps(sweep.whole)) {
            Some(earlier) => earlier.absorb(sweep),
            None => {
                latest.insert(key, sweeps.len());
                sweeps.push(sweep);
            }
        }
    }
    sweeps
}

fn lines_of_several_threads(uses: &[LineUse], threads: &Threads) -> HashSet<ResolvedAddress> {
    let mut first_user = HashMap::default();
    let is_later_user = |access: &&LineUse| {
        let thread = threads.of_sample[access.sample as usize];
        *first_user.entry(access.line).or_insert(thread) != thread
    };
    uses.iter().filter(is_later_user).map(|access| access.line).collect()
}
