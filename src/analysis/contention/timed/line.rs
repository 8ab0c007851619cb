//! Counts the contended samples of one cache line within one window.
//!
//! Each sample that waited for the line is compared with its *partners*: the line's latest writers and, if the sample
//! itself writes, its latest readers too. A partner contends if it was running on another CPU at that instant and used
//! the line both shortly before and shortly after. The conflict is over the *same bytes* if a good part of the
//! partner's accesses overlap those of the sample, and over *other bytes* if not. The second is false sharing.
//!
//! Threads that hand a line to each other also pass that test now and then. To tell them apart, the file counts how
//! often a partner was on the line in its samples nearest to the waiting one, and how often chance would put it there.
//! Threads that really contend meet about as often as chance predicts. Threads that take turns meet far less.
//!
//! A partner's samples are addressed by their *ordinal*, which is their position among that thread's own samples.
//! Distances in ordinals ignore the time that the partner spent asleep.

use std::ops::{AddAssign, Range};
use std::rc::Rc;

use foldhash::HashMap;

use super::schedule::{Presence, Schedule};
use super::uses::{LineUse, Threads, by_sample};
use crate::accesses::timeline::TimedSample;
use crate::accesses::window::{MARGIN_NS, Window};

/// A partner must use the line within this many of its mean gaps between uses, and within [`MARGIN_NS`].
const REACH_IN_GAPS: f64 = 3.0;
/// Bytes are truly shared if one in this many of the partner's conflicting samples conflicts on them.
const SAMPLES_PER_CONFLICT: usize = 10;
/// A sample is compared with this many of the line's latest writers, and as many of its latest users.
const MOST_PARTNERS: usize = 8;
/// With fewer uses than this, the first and the last say little of when a thread used the line.
const FEWEST_FOR_SPAN: usize = 8;
/// How many of a partner's timer samples on each side count as near.
const NEAR: u32 = 2;

/// How often something was observed, and how often chance would have it happen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coincidences {
    observed: u64,
    expected: f64,
}

impl Coincidences {
    fn add(&mut self, observed: usize, expected: f64) {
        *self += Self { observed: observed as u64, expected };
    }

    /// It happened a few times, and at least a quarter as often as by chance.
    pub fn are_present(self) -> bool {
        self.observed >= 3 && self.observed as f64 >= self.expected / 4.0
    }

    /// It was expected often enough to tell, and under a quarter of that happened.
    pub fn are_avoided(self) -> bool {
        self.expected >= 8.0 && (self.observed as f64) < self.expected / 4.0
    }
}

impl AddAssign for Coincidences {
    fn add_assign(&mut self, other: Self) {
        self.observed += other.observed;
        self.expected += other.expected;
    }
}

/// The sums over the samples that waited for a line. Those of several windows, or of several lines, can be added.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conflicts {
    /// Contended samples, by whether their partners used other bytes or the same ones.
    pub other_bytes: u64,
    pub same_bytes: u64,
    /// The time that all of those stand for. The sampling rate can change during a run, so shares go by this.
    pub nanoseconds: u64,
    /// Contended samples whose bytes a partner was seen to conflict with at any time.
    pub ever_overlapped: u64,
    /// A partner uses the line in one of its samples nearest to the waiting one.
    near: Coincidences,
    /// A partner uses the line in both of its samples around the waiting one.
    straddling: Coincidences,
    /// A partner was seen to conflict with the waiting sample's bytes at any time.
    pub overlapping: Coincidences,
}

impl Conflicts {
    pub fn samples(&self) -> u64 {
        self.other_bytes + self.same_bytes
    }

    /// Whether the threads are on the line together, and do not just hand it to each other.
    pub fn show_meetings(&self) -> bool {
        self.near.are_present() && !self.straddling.are_avoided()
    }
}

impl AddAssign for Conflicts {
    fn add_assign(&mut self, other: Self) {
        self.other_bytes += other.other_bytes;
        self.same_bytes += other.same_bytes;
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.ever_overlapped += other.ever_overlapped;
        self.near += other.near;
        self.straddling += other.straddling;
        self.overlapping += other.overlapping;
    }
}

/// What one window shows of one line.
#[derive(Debug, Default)]
pub struct Contention {
    pub conflicts: Conflicts,
    /// The positions of the contended samples in the window, in order.
    pub samples: Vec<u32>,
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

    fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes) && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

/// How one thread uses the line. The lists hold ordinals, in order.
#[derive(Default)]
struct Usage {
    using: Vec<u32>,
    writing: Vec<u32>,
    by_span: Vec<(Span, Vec<u32>)>,
    written_byte_count: usize,
    used_byte_count: usize,
    /// The bytes that many of its samples write.
    usual_writes: Rc<[Range<u16>]>,
    contends: bool,
}

impl Usage {
    fn add(&mut self, ordinal: u32, sample: &[LineUse]) {
        self.using.push(ordinal);
        self.writing.extend(writes(sample).then_some(ordinal));
        for (position, access) in sample.iter().enumerate() {
            if sample[..position].iter().all(|earlier| earlier.bytes != access.bytes) {
                let span = Span::of(access, sample);
                match self.by_span.iter_mut().find(|(known, _)| *known == span) {
                    Some((_, ordinals)) => ordinals.push(ordinal),
                    None => self.by_span.push((span, vec![ordinal])),
                }
            }
        }
    }

    /// Call it after the last sample is added.
    fn sum_up(&mut self) {
        [self.written_byte_count, self.used_byte_count] = [true, false].map(|only_writes| {
            let mut covered = [false; 512];
            for (span, _) in self.by_span.iter().filter(|(span, _)| span.writes || !only_writes) {
                covered[span.bytes.start.into()..span.bytes.end.into()].fill(true);
            }
            covered.iter().filter(|&&is_covered| is_covered).count()
        });
        let is_usual = |(span, ordinals): &&(Span, Vec<u32>)| {
            span.writes && ordinals.len() * SAMPLES_PER_CONFLICT >= self.using.len()
        };
        self.usual_writes = self.by_span.iter().filter(is_usual).map(|(span, _)| span.bytes.clone()).collect();
    }

    fn conflicting(&self, span: &Span) -> impl Iterator<Item = &[u32]> {
        self.by_span.iter().filter(|(own, _)| own.conflicts_with(span)).map(|(_, ordinals)| &ordinals[..])
    }

    fn conflict_count(&self, span: &Span) -> usize {
        self.conflicting(span).map(<[u32]>::len).sum()
    }

    /// Whether many of its samples at `ordinals` conflict with the bytes, and some do so near the ordinal `next`.
    /// Goroutines and stolen tasks take their bytes from thread to thread, which over a whole run looks like sharing.
    fn shares(&self, span: &Span, ordinals: &[u32], next: u32) -> bool {
        let conflicts = self.conflict_count(span);
        if conflicts == 0 || conflicts * SAMPLES_PER_CONFLICT < ordinals.len() {
            return false;
        }
        let (middle, reach) = (ordinals.partition_point(|&ordinal| ordinal < next), ordinals.len() / conflicts + 1);
        let around = ordinals[middle.saturating_sub(reach)]..=ordinals[(middle + reach).min(ordinals.len()) - 1];
        self.conflicting(span).any(|own| {
            own.get(own.partition_point(|ordinal| ordinal < around.start())).is_some_and(|first| around.contains(first))
        })
    }
}

pub fn writes(uses: &[LineUse]) -> bool {
    uses.iter().any(|access| access.writes)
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

    /// `uses` are those of one line, in order. `None` if no sample that waited for the line had a running partner.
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

        let (mut found, mut partners) = (Contention::default(), Vec::new());
        let (mut writers, mut users) = (RecentThreads::default(), RecentThreads::default());
        let mut unnoted = by_sample(uses).peekable();
        for sample in by_sample(uses).filter(|sample| self.is_own(&sample[0])) {
            // ptrace's samples of one round share a time, and each must see all of the others.
            let time = self.sample(&sample[0]).time;
            while let Some(earlier) = unnoted.next_if(|other| self.sample(&other[0]).time <= time) {
                users.note(self.thread_number(&earlier[0]));
                if writes(earlier) {
                    writers.note(self.thread_number(&earlier[0]));
                }
            }
            let Some(blamed) = sample.iter().find(|access| access.is_blamed) else { continue };
            partners.clone_from(&writers.0);
            if writes(sample) {
                partners.extend(users.0.iter().filter(|user| !writers.0.contains(user)));
            }
            if self.is_contended(sample, blamed, &partners, &mut usages, &mut found.conflicts) {
                found.samples.push(blamed.sample);
            }
        }
        found.threads = usages.into_iter().filter(|(_, usage)| usage.contends).map(|(thread, _)| thread).collect();
        (found.conflicts.near.expected > 0.0 || found.conflicts.samples() > 0).then_some(found)
    }

    /// Compares one sample with its partners, and adds the result to `sums`.
    fn is_contended(
        &self,
        sample: &[LineUse],
        blamed: &LineUse,
        partners: &[u32],
        usages: &mut HashMap<u32, Usage>,
        sums: &mut Conflicts,
    ) -> bool {
        let (waiting, thread) = (self.sample(blamed), self.thread_number(blamed));
        let (span, sample_writes) = (Span::of(blamed, sample), writes(sample));
        // A read may only take the miss that the thread's next write would take, as a mutex reads its kind just before
        // it writes its word. So a sample that only reads stands for the bytes that its thread usually writes.
        let next_writes = usages.get(&thread).filter(|_| !sample_writes).map(|own| own.usual_writes.clone());
        let (mut contending, mut on_same_bytes, mut is_overlapped) = (0, 0, false);
        let is_running = |&&partner: &&u32| partner != thread && self.schedule.runs_beside(partner, waiting);
        for &partner in partners.iter().filter(is_running) {
            let Some(usage) = usages.get_mut(&partner) else { continue };
            let ordinals = if sample_writes { &usage.using } else { &usage.writing };
            let overlaps = usage.conflict_count(&span) > 0;
            let exposed_bytes = if span.writes { usage.used_byte_count } else { usage.written_byte_count };
            sums.overlapping.add(overlaps.into(), exposed_bytes as f64 / self.line_size as f64);
            let times = self.schedule.sample_times(partner);
            let next = times.partition_point(|&sampled| sampled < waiting.time) as u32;
            if self.surrounds(ordinals, times, (waiting.time, next), sums) {
                // If both threads write some bytes, such as a lock's word, the line moves whatever else is on it.
                let written = sample.iter().filter(|access| access.writes).map(|access| access.bytes.clone());
                let mut written = written.chain(next_writes.iter().flat_map(|spans| spans.iter().cloned()));
                let both_write = written.any(|bytes| usage.shares(&Span { bytes, writes: false }, ordinals, next));
                contending += 1;
                on_same_bytes += usize::from(both_write || usage.shares(&span, ordinals, next));
                is_overlapped |= overlaps;
                usage.contends = true;
            }
        }
        if contending == 0 {
            return false;
        }
        if on_same_bytes * 2 >= contending {
            sums.same_bytes += 1;
        } else {
            sums.other_bytes += 1;
        }
        sums.nanoseconds = sums.nanoseconds.saturating_add(waiting.period.max(1));
        sums.ever_overlapped += u64::from(is_overlapped);
        usages.entry(thread).or_default().contends = true;
        true
    }

    /// Whether a partner uses the line on both sides of `time`. Its samples are at `times`, those at `ordinals` use the
    /// line, and `next` is the ordinal of its first sample from `time` on. This also counts the coincidences.
    fn surrounds(&self, ordinals: &[u32], times: &[u64], (time, next): (u64, u32), sums: &mut Conflicts) -> bool {
        let (Some(&first), Some(&last)) = (ordinals.first(), ordinals.last()) else { return false };
        let is_in_rounds = self.schedule.presence == Presence::Rounds;
        // The partner's sample on each side. In a round, the sample of that round is both.
        let previous = if is_in_rounds { next } else { next.saturating_sub(1) };
        let uses_in = |from: u32, to: u32| {
            ordinals.partition_point(|&ordinal| ordinal <= to) - ordinals.partition_point(|&ordinal| ordinal < from)
        };
        let mean_gap = f64::from(last - first).max(1.0) / (ordinals.len() - 1).max(1) as f64;
        let chance_per_sample = match ordinals.len() {
            ..FEWEST_FOR_SPAN => Some(ordinals.len() as f64 / times.len() as f64),
            _ => (first..=last).contains(&next).then(|| 1.0 / mean_gap),
        };
        match chance_per_sample {
            None => {}
            Some(chance) if is_in_rounds => sums.near.add(uses_in(next, next), chance),
            Some(chance) => {
                sums.near.add(uses_in(next.saturating_sub(NEAR), next + NEAR - 1), f64::from(2 * NEAR) * chance);
                sums.straddling.add(uses_in(previous, next) / 2, chance * chance);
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
