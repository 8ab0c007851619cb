//! Finds the contended samples of one cache line within one window.
//!
//! Each sample on the line is compared with its *partners*: the line's latest writers and, if the sample itself writes,
//! its latest readers too. A partner contends if it was running on another CPU at that instant and used the line both
//! shortly before and shortly after. Its nearest use also shows whether it was on the same bytes at that time.
//!
//! Threads that hand a line to each other also pass that test now and then. To tell them apart, the file counts how
//! often a partner was on the line in its samples nearest to the waiting one, and how often chance would put it there.
//! Threads that really contend meet about as often as chance predicts. Threads that take turns meet far less.
//!
//! A partner's samples are addressed by their *ordinal*, which is their position among that thread's own samples.
//! Distances in ordinals ignore the time that the partner spent asleep.

use std::ops::{AddAssign, Range};

use foldhash::HashMap;

use super::cost::Times;
use super::schedule::{Presence, Schedule};
use super::uses::{LineUse, Stake, Threads, by_sample, main_use};
use crate::accesses::timeline::TimedSample;
use crate::accesses::window::{MARGIN_NS, Window};
use crate::analysis::contention::chance::{Coincidences, Tally};

/// A partner must use the line within this many of its mean gaps between uses, and within [`MARGIN_NS`].
const REACH_IN_GAPS: f64 = 3.0;
/// A sample is compared with this many of the line's latest writers, and as many of its latest users.
const MOST_PARTNERS: usize = 8;
/// With fewer uses than this, the first and the last say little of when a thread used the line.
const FEWEST_FOR_SPAN: usize = 8;
/// How many of a partner's timer samples on each side count as near.
const NEAR: u32 = 2;

/// The sums over the samples with a stake in a line. Those of several windows, or of several lines, can be added.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conflicts {
    /// Of the contended samples.
    pub times: Times,
    /// Those of them that were interrupted at the line, or at a fence that waited for it. The sampling rate can change
    /// during a run, so shares go by their time.
    pub charged: Tally,
    /// The charged samples whose bytes a partner was seen to conflict with at any time.
    pub ever_overlapped: u64,
    /// A partner uses the line in one of its samples nearest to the waiting one.
    near: Coincidences,
    /// A partner uses the line in both of its samples around the waiting one.
    straddling: Coincidences,
    /// A partner was seen to conflict with the waiting sample's bytes at any time.
    pub overlapping: Coincidences,
}

impl Conflicts {
    /// Whether the threads are on the line together, and do not just hand it to each other.
    pub fn show_meetings(&self) -> bool {
        self.near.are_present() && !self.straddling.are_avoided()
    }
}

impl AddAssign for Conflicts {
    fn add_assign(&mut self, other: Self) {
        self.times += other.times;
        self.charged += other.charged;
        self.ever_overlapped += other.ever_overlapped;
        self.near += other.near;
        self.straddling += other.straddling;
        self.overlapping += other.overlapping;
    }
}

/// What the partners of its sample say about one use of a line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    pub is_contended: bool,
    /// Whether a partner was seen to conflict with its bytes at any time. It is set only for a sample's main use.
    pub ever_overlapped: bool,
    /// The share of the partners whose nearest use conflicts with its bytes. That is expected as often as its own
    /// thread's previous use is on them.
    pub overlaps: Coincidences,
}

/// What one window shows of one line.
#[derive(Debug, Default)]
pub struct Contention {
    /// Only the coincidences are filled in, since a sample's time may belong to another line.
    pub conflicts: Conflicts,
    /// One for each use of the line.
    pub comparisons: Vec<Comparison>,
    /// The numbers of the threads that had a contended sample, or caused one.
    pub threads: Vec<u32>,
}

/// Some bytes of the line, and whether they are written.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Span {
    bytes: Range<u16>,
    writes: bool,
}

impl Span {
    /// A load counts as a write if its sample also stores to those bytes, since `count++` may be one instruction or two.
    fn of(access: &LineUse, sample: &[LineUse]) -> Self {
        let writes = sample.iter().any(|other| other.writes && other.bytes == access.bytes);
        Self { bytes: access.bytes.clone(), writes }
    }

    fn overlaps(&self, bytes: &Range<u16>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }

    fn conflicts_with(&self, bytes: &Range<u16>, writes: bool) -> bool {
        (self.writes || writes) && self.overlaps(bytes)
    }
}

/// Some of one thread's samples on the line, in order.
#[derive(Default)]
struct Visits<'a> {
    ordinals: Vec<u32>,
    uses: Vec<&'a [LineUse]>,
}

impl<'a> Visits<'a> {
    /// The usual distance between two of them, in ordinals.
    fn mean_gap(&self) -> f64 {
        let span = self.ordinals.last().zip(self.ordinals.first()).map_or(0, |(last, first)| last - first);
        f64::from(span).max(1.0) / self.ordinals.len().saturating_sub(1).max(1) as f64
    }

    /// Returns the one that is nearest to `time`. The thread's samples are at `times`.
    fn nearest(&self, times: &[u64], time: u64) -> Option<&'a [LineUse]> {
        let next = self.ordinals.partition_point(|&ordinal| times[ordinal as usize] < time);
        let around = next.saturating_sub(1)..self.ordinals.len().min(next + 1);
        around.min_by_key(|&visit| times[self.ordinals[visit] as usize].abs_diff(time)).map(|visit| self.uses[visit])
    }
}

/// How one thread uses the line.
#[derive(Default)]
struct Usage<'a> {
    using: Visits<'a>,
    writing: Visits<'a>,
    spans: Vec<Span>,
    written_byte_count: usize,
    used_byte_count: usize,
    /// Its latest sample that has been compared with its partners.
    previous: &'a [LineUse],
    contends: bool,
}

impl<'a> Usage<'a> {
    fn add(&mut self, ordinal: u32, sample: &'a [LineUse]) {
        for visits in [&mut self.using].into_iter().chain(writes(sample).then_some(&mut self.writing)) {
            visits.ordinals.push(ordinal);
            visits.uses.push(sample);
        }
        for span in sample.iter().map(|access| Span { bytes: access.bytes.clone(), writes: access.writes }) {
            if !self.spans.contains(&span) {
                self.spans.push(span);
            }
        }
    }

    /// Call it after the last sample is added.
    fn sum_up(&mut self) {
        [self.written_byte_count, self.used_byte_count] = [true, false].map(|only_writes| {
            let mut covered = [false; 512];
            for span in self.spans.iter().filter(|span| span.writes || !only_writes) {
                covered[span.bytes.start.into()..span.bytes.end.into()].fill(true);
            }
            covered.iter().filter(|&&is_covered| is_covered).count()
        });
    }

    /// Returns its samples that could conflict with a write, or with a read.
    fn rivals_of(&self, writes: bool) -> &Visits<'a> {
        if writes { &self.using } else { &self.writing }
    }
}

pub fn writes(uses: &[LineUse]) -> bool {
    uses.iter().any(|access| access.writes)
}

/// Whether a use only checks that a pointer is valid, and has no need of the wider field that it lands on. Go loads the
/// first byte of a struct in that way, before it writes to another field.
fn probes(used: &LineUse, sample: &[LineUse], field: &LineUse) -> bool {
    !used.writes && used.bytes.len() == 1 && field.bytes.len() > 1 && writes(sample)
}

/// The latest few threads to do something, the very latest first.
#[derive(Default)]
struct RecentThreads(Vec<u32>);

impl RecentThreads {
    fn note(&mut self, thread: u32) {
        if self.0.first() != Some(&thread) {
            self.0.retain(|&other| other != thread);
            self.0.truncate(MOST_PARTNERS - 1);
            self.0.insert(0, thread);
        }
    }
}

/// What is known about a window, whatever the line.
pub struct Context<'a> {
    pub window: &'a Window<'a>,
    pub threads: &'a Threads,
    pub schedule: &'a Schedule,
    pub line_size: u64,
}

impl Context<'_> {
    pub fn sample(&self, access: &LineUse) -> &TimedSample {
        self.window.timeline.sample(access.sample as usize)
    }

    pub fn thread_number(&self, access: &LineUse) -> u32 {
        self.threads.of_sample[access.sample as usize]
    }

    /// Whether an access belongs to this window, and is not just context from one of its neighbours.
    pub fn is_own(&self, access: &LineUse) -> bool {
        self.window.own.contains(&(access.sample as usize))
    }

    /// `uses` are those of one line, in order. `None` if no sample with a stake in the line had a running partner.
    pub fn contention_on(&self, uses: &[LineUse]) -> Option<Contention> {
        let first_thread = self.thread_number(&uses[0]);
        if !writes(uses) || uses.iter().all(|access| self.thread_number(access) == first_thread) {
            return None;
        }
        let mut usages: HashMap<u32, Usage> = HashMap::default();
        for sample in by_sample(uses) {
            let usage = usages.entry(self.thread_number(&sample[0])).or_default();
            usage.add(self.schedule.ordinal(sample[0].sample), sample);
        }
        usages.values_mut().for_each(Usage::sum_up);

        let mut found = Contention { comparisons: vec![Comparison::default(); uses.len()], ..Contention::default() };
        let (mut writers, mut users) = (RecentThreads::default(), RecentThreads::default());
        let (mut unnoted, mut partners, mut end) = (by_sample(uses).peekable(), Vec::new(), 0);
        for sample in by_sample(uses) {
            end += sample.len();
            if !self.is_own(&sample[0]) {
                continue;
            }
            // ptrace's samples of one round share a time, and each must see all of the others.
            let time = self.sample(&sample[0]).time;
            while let Some(earlier) = unnoted.next_if(|other| self.sample(&other[0]).time <= time) {
                users.note(self.thread_number(&earlier[0]));
                if writes(earlier) {
                    writers.note(self.thread_number(&earlier[0]));
                }
            }
            let (thread, waiting) = (self.thread_number(&sample[0]), self.sample(&sample[0]));
            partners.clone_from(&writers.0);
            if writes(sample) {
                partners.extend(users.0.iter().filter(|user| !writers.0.contains(user)));
            }
            partners.retain(|&partner| partner != thread && self.schedule.runs_beside(partner, waiting));
            let comparisons = &mut found.comparisons[end - sample.len()..end];
            let (position, main) = main_use(sample);
            // A witness stands for no time, so it says nothing of whether threads meet while they wait.
            let sums = if main.stake == Stake::None { &mut Conflicts::default() } else { &mut found.conflicts };
            comparisons[position].ever_overlapped = self.keep_contending(&mut partners, sample, &usages, sums);
            let previous = std::mem::replace(&mut usages.entry(thread).or_default().previous, sample);
            if !partners.is_empty() {
                self.compare_bytes(sample, previous, &partners, &usages, comparisons);
                let contenders = partners.iter().chain([&thread]).filter(|_| main.stake != Stake::None);
                contenders.for_each(|&contender| usages.entry(contender).or_default().contends = true);
            }
        }
        found.threads = usages.into_iter().filter(|(_, usage)| usage.contends).map(|(thread, _)| thread).collect();
        (found.conflicts.near.expected > 0.0 || !found.threads.is_empty()).then_some(found)
    }

    /// Keeps those of a sample's running partners that contend with it, and adds its coincidences to `sums`. Returns
    /// whether one of those that are kept was ever seen to conflict with the bytes of the sample's main use.
    fn keep_contending(
        &self,
        partners: &mut Vec<u32>,
        sample: &[LineUse],
        usages: &HashMap<u32, Usage>,
        sums: &mut Conflicts,
    ) -> bool {
        let (time, span, mut is_overlapped) =
            (self.sample(&sample[0]).time, Span::of(main_use(sample).1, sample), false);
        partners.retain(|partner| {
            let (usage, times) = (&usages[partner], self.schedule.sample_times(*partner));
            let overlaps = usage.spans.iter().any(|own| span.conflicts_with(&own.bytes, own.writes));
            let exposed_bytes = if span.writes { usage.used_byte_count } else { usage.written_byte_count };
            sums.overlapping +=
                Coincidences { observed: overlaps.into(), expected: exposed_bytes as f64 / self.line_size as f64 };
            let contends = self.surrounds(usage.rivals_of(writes(sample)), times, time, sums);
            is_overlapped |= contends && overlaps;
            contends
        });
        is_overlapped
    }

    /// Compares each use of a contended sample with what its partners were doing. Each partner weighs as much as it
    /// uses the line, so that a thread which seldom reads everything does not make the line truly shared.
    fn compare_bytes(
        &self,
        sample: &[LineUse],
        previous: &[LineUse],
        partners: &[u32],
        usages: &HashMap<u32, Usage>,
        comparisons: &mut [Comparison],
    ) {
        let time = self.sample(&sample[0]).time;
        for (used, comparison) in sample.iter().zip(comparisons) {
            let (span, mut on_same_bytes, mut all) = (Span::of(used, sample), 0.0, 0.0);
            for partner in partners {
                let visits = usages[partner].rivals_of(span.writes);
                let Some(nearest) = visits.nearest(self.schedule.sample_times(*partner), time) else { continue };
                let weight = 1.0 / visits.mean_gap();
                all += weight;
                let is_probed = |other: &LineUse| probes(used, sample, other) || probes(other, nearest, used);
                if nearest.iter().any(|other| span.conflicts_with(&other.bytes, other.writes) && !is_probed(other)) {
                    on_same_bytes += weight;
                }
            }
            comparison.is_contended = true;
            if all > 0.0 {
                let is_again = previous.iter().any(|own| span.overlaps(&own.bytes));
                comparison.overlaps = Coincidences { observed: on_same_bytes / all, expected: is_again.into() };
            }
        }
    }

    /// Whether a partner, whose samples are at `times`, visits the line on both sides of `time`. This also counts the
    /// coincidences.
    fn surrounds(&self, visits: &Visits, times: &[u64], time: u64, sums: &mut Conflicts) -> bool {
        let (ordinals, next) = (&visits.ordinals, times.partition_point(|&sampled| sampled < time) as u32);
        let (Some(&first), Some(&last)) = (ordinals.first(), ordinals.last()) else { return false };
        let is_in_rounds = self.schedule.presence == Presence::Rounds;
        // The partner's sample on each side. In a round, the sample of that round is both.
        let previous = if is_in_rounds { next } else { next.saturating_sub(1) };
        let uses_in = |from: u32, to: u32| {
            ordinals.partition_point(|&ordinal| ordinal <= to) - ordinals.partition_point(|&ordinal| ordinal < from)
        };
        let mean_gap = visits.mean_gap();
        let chance_per_sample = match ordinals.len() {
            ..FEWEST_FOR_SPAN => Some(ordinals.len() as f64 / times.len() as f64),
            _ => (first..=last).contains(&next).then(|| 1.0 / mean_gap),
        };
        let seen = |observed: usize, expected| Coincidences { observed: observed as f64, expected };
        match chance_per_sample {
            None => {}
            Some(chance) if is_in_rounds => sums.near += seen(uses_in(next, next), chance),
            Some(chance) => {
                sums.near += seen(uses_in(next.saturating_sub(NEAR), next + NEAR - 1), f64::from(2 * NEAR) * chance);
                sums.straddling += seen(uses_in(previous, next) / 2, chance * chance);
            }
        }
        let is_close = |ordinal: &&u32, to: u32| {
            f64::from(ordinal.abs_diff(to) + 1) <= REACH_IN_GAPS * mean_gap
                && times[**ordinal as usize].abs_diff(time) <= MARGIN_NS
        };
        let before = ordinals[..ordinals.partition_point(|&ordinal| ordinal <= previous)].last();
        let after = ordinals.get(ordinals.partition_point(|&ordinal| ordinal < next));
        before.is_some_and(|before| is_close(&before, previous)) && after.is_some_and(|after| is_close(&after, next))
    }
}
