//! Judges the samples of one cache line.

use std::ops::{AddAssign, Range};
use std::rc::Rc;

use foldhash::HashMap;

use super::schedule::Schedule;
use super::trail::{Touch, Trail};

/// A partner's touches must lie within this many of its mean gaps, and within this time.
const WINDOW_IN_GAPS: f64 = 3.0;
const LONGEST_WINDOW_NS: u64 = 100_000_000;
/// Bytes are truly shared if one in this many of the partner's conflicting samples conflicts on them.
const SAMPLES_PER_CONFLICT: usize = 10;
/// A sample is compared with this many of the line's latest writers, and as many of its latest users.
const MOST_PARTNERS: usize = 8;
/// With fewer touches than this, their first and last say little of when a thread used the line.
const FEWEST_FOR_SPAN: usize = 8;
/// How many of a partner's timer samples on each side are "near".
const NEAR: u32 = 2;

/// How often something happened, beside how often it would by chance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Odds {
    pub seen: u64,
    pub expected: f64,
}

impl Odds {
    fn add(&mut self, seen: usize, expected: f64) {
        *self += Self { seen: seen as u64, expected };
    }

    /// It happened a few times, and at least a quarter as often as by chance.
    pub fn is_seen(self) -> bool {
        self.seen >= 3 && self.seen as f64 >= self.expected / 4.0
    }

    /// It was expected often enough to tell, and under a quarter of that happened.
    pub fn is_avoided(self) -> bool {
        self.expected >= 8.0 && (self.seen as f64) < self.expected / 4.0
    }
}

impl AddAssign for Odds {
    fn add_assign(&mut self, other: Self) {
        self.seen += other.seen;
        self.expected += other.expected;
    }
}

/// What the blamed samples of a line, or of several, add up to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub false_samples: u64,
    pub true_samples: u64,
    /// Contended samples whose bytes a partner was ever seen to conflict with.
    pub overlapped_samples: u64,
    /// A partner's touches in its samples nearest to a blamed one.
    pub near: Odds,
    /// Touches in both of the partner's samples around a blamed one.
    pub straddling: Odds,
    /// Partners that were ever seen to conflict with a blamed sample's bytes.
    pub overlapping: Odds,
}

impl Tally {
    pub fn contended(&self) -> u64 {
        self.false_samples + self.true_samples
    }

    /// Threads that only hand lines to each other are seldom seen on one together.
    pub fn shows_meetings(&self) -> bool {
        self.near.is_seen() && !self.straddling.is_avoided()
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.false_samples += other.false_samples;
        self.true_samples += other.true_samples;
        self.overlapped_samples += other.overlapped_samples;
        self.near += other.near;
        self.straddling += other.straddling;
        self.overlapping += other.overlapping;
    }
}

#[derive(Debug, Default)]
pub struct Judged {
    pub tally: Tally,
    /// The positions of the contended samples' blamed touches, among the line's.
    pub contended: Vec<u32>,
    /// Those that had a contended sample, or caused one. Sorted.
    pub threads: Vec<u32>,
}

/// How one thread uses the line.
#[derive(Default)]
struct Usage {
    /// The ordinals of its samples that touch the line, and of those that write it.
    touching: Vec<u32>,
    writing: Vec<u32>,
    /// The ordinals of its samples that use these bytes in this way.
    spans: Vec<(Span, Vec<u32>)>,
    byte_counts: [usize; 2],
    /// The bytes that many of its samples write.
    usual_writes: Rc<[Range<u16>]>,
    takes_part: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Span {
    bytes: Range<u16>,
    writes: bool,
}

impl Span {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes) && self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

impl Usage {
    fn conflicting(&self, span: &Span) -> impl Iterator<Item = &[u32]> {
        self.spans.iter().filter(|(own, _)| own.conflicts_with(span)).map(|(_, ordinals)| &ordinals[..])
    }

    fn conflicts(&self, span: &Span) -> usize {
        self.conflicting(span).map(<[u32]>::len).sum()
    }

    /// Whether many of its samples at `ordinals` conflict with the bytes, and some do so around the one at `next`.
    /// Goroutines and stolen tasks take their bytes from thread to thread, which over a whole run looks like sharing.
    fn shares(&self, span: &Span, ordinals: &[u32], next: u32) -> bool {
        let conflicts = self.conflicts(span);
        if conflicts == 0 || conflicts * SAMPLES_PER_CONFLICT < ordinals.len() {
            return false;
        }
        let (middle, reach) = (ordinals.partition_point(|&ordinal| ordinal < next), ordinals.len() / conflicts + 1);
        let around = ordinals[middle.saturating_sub(reach)]..=ordinals[(middle + reach).min(ordinals.len()) - 1];
        self.conflicting(span).any(|own| {
            own.get(own.partition_point(|ordinal| ordinal < around.start())).is_some_and(|first| around.contains(first))
        })
    }

    fn find_usual_writes(&self) -> Rc<[Range<u16>]> {
        let is_usual = |(span, ordinals): &&(Span, Vec<u32>)| {
            span.writes && ordinals.len() * SAMPLES_PER_CONFLICT >= self.touching.len()
        };
        self.spans.iter().filter(is_usual).map(|(span, _)| span.bytes.clone()).collect()
    }

    /// How many bytes it writes, and how many it touches.
    fn count_bytes(&self) -> [usize; 2] {
        [true, false].map(|only_writes| {
            let mut covered = [false; 512];
            for (span, _) in self.spans.iter().filter(|(span, _)| span.writes || !only_writes) {
                covered[span.bytes.start.into()..span.bytes.end.into()].fill(true);
            }
            covered.iter().filter(|&&is_covered| is_covered).count()
        })
    }
}

/// The latest few threads to do something.
#[derive(Default)]
struct Latest(Vec<u32>);

impl Latest {
    fn note(&mut self, thread: u32) {
        self.0.retain(|&other| other != thread);
        self.0.truncate(MOST_PARTNERS - 1);
        self.0.insert(0, thread);
    }
}

pub struct Judge<'a> {
    pub trail: &'a Trail,
    pub schedule: &'a Schedule,
    /// At most 512.
    pub line_size: u64,
}

impl Judge<'_> {
    /// `touches` are those of one line, by tick.
    pub fn line(&self, touches: &[Touch]) -> Judged {
        let thread = |touch: &Touch| self.trail.tick(touch).thread;
        let mut judged = Judged::default();
        if touches.iter().all(|touch| thread(touch) == thread(&touches[0])) || !self.writes(touches) {
            return judged;
        }
        let samples = || touches.chunk_by(|first, second| first.tick == second.tick);
        let mut usages = self.usages(samples());
        let (mut writers, mut users, mut noted) = (Latest::default(), Latest::default(), samples().peekable());
        let (mut partners, mut position) = (Vec::new(), 0);
        for sample in samples() {
            // All of a round is noted before any of it is judged.
            let time = self.trail.tick(&sample[0]).time;
            while let Some(earlier) = noted.next_if(|other| self.trail.tick(&other[0]).time <= time) {
                users.note(thread(&earlier[0]));
                if self.writes(earlier) {
                    writers.note(thread(&earlier[0]));
                }
            }
            if let Some(blamed) = sample.iter().position(Touch::is_blamed) {
                partners.clone_from(&writers.0);
                if self.writes(sample) {
                    partners.extend(users.0.iter().filter(|user| !writers.0.contains(user)));
                }
                if self.judge_sample(sample, &sample[blamed], &partners, &mut usages, &mut judged.tally) {
                    judged.contended.push((position + blamed) as u32);
                }
            }
            position += sample.len();
        }
        judged.threads = usages.into_iter().filter(|(_, usage)| usage.takes_part).map(|(thread, _)| thread).collect();
        judged.threads.sort_unstable();
        judged
    }

    /// `touches` are those of one line, by tick.
    pub fn writing_samples(&self, touches: &[Touch]) -> u64 {
        touches.chunk_by(|first, second| first.tick == second.tick).filter(|sample| self.writes(sample)).count() as u64
    }

    fn writes(&self, touches: &[Touch]) -> bool {
        touches.iter().any(|touch| self.trail.site(touch).writes)
    }

    fn bytes(&self, touch: &Touch) -> Range<u16> {
        let start = touch.place.position % self.line_size;
        start as u16..self.line_size.min(start + u64::from(self.trail.site(touch).size)) as u16
    }

    /// A load counts as a write if the same sample stores to those bytes: `count++` may be either one or two.
    fn span(&self, sample: &[Touch], touch: &Touch) -> Span {
        let bytes = self.bytes(touch);
        Span { writes: sample.iter().any(|other| self.trail.site(other).writes && self.bytes(other) == bytes), bytes }
    }

    fn usages<'t>(&self, samples: impl Iterator<Item = &'t [Touch]>) -> HashMap<u32, Usage> {
        let mut usages: HashMap<u32, Usage> = HashMap::default();
        for sample in samples {
            let usage = usages.entry(self.trail.tick(&sample[0]).thread).or_default();
            let ordinal = self.schedule.ordinal(sample[0].tick);
            usage.touching.push(ordinal);
            usage.writing.extend(self.writes(sample).then_some(ordinal));
            for (position, touch) in sample.iter().enumerate() {
                if sample[..position].iter().all(|earlier| self.bytes(earlier) != self.bytes(touch)) {
                    let span = self.span(sample, touch);
                    match usage.spans.iter_mut().find(|(known, _)| *known == span) {
                        Some((_, ordinals)) => ordinals.push(ordinal),
                        None => usage.spans.push((span, vec![ordinal])),
                    }
                }
            }
        }
        for usage in usages.values_mut() {
            (usage.byte_counts, usage.usual_writes) = (usage.count_bytes(), usage.find_usual_writes());
        }
        usages
    }

    /// Returns whether the sample is contended.
    fn judge_sample(
        &self,
        sample: &[Touch],
        blamed: &Touch,
        partners: &[u32],
        usages: &mut HashMap<u32, Usage>,
        tally: &mut Tally,
    ) -> bool {
        let (tick, span, writes) = (self.trail.tick(blamed), self.span(sample, blamed), self.writes(sample));
        let (mut contending, mut on_same_bytes, mut is_overlapped) = (0, 0, false);
        // A read, such as that of a mutex's kind, may only take the miss that the thread's next write would.
        let next_writes =
            usages.get(&tick.thread).filter(|_| !writes).map(|own| own.usual_writes.clone()).unwrap_or_default();
        for &partner in partners.iter().filter(|&&partner| self.schedule.runs_beside(partner, tick)) {
            let Some(usage) = usages.get_mut(&partner) else { continue };
            let ordinals = if writes { &usage.touching } else { &usage.writing };
            let conflicts = usage.conflicts(&span);
            let chance = usage.byte_counts[usize::from(span.writes)] as f64 / self.line_size as f64;
            tally.overlapping.add(conflicts.min(1), chance);
            let times = self.schedule.samples_of(partner);
            let next = times.partition_point(|&sampled| sampled < tick.time) as u32;
            if self.surrounds(ordinals, times, (tick.time, next), tally) {
                // Around bytes that both write, such as a lock's word, the line moves whatever else is on it.
                let written =
                    sample.iter().filter(|touch| self.trail.site(touch).writes).map(|touch| self.bytes(touch));
                let mut written = written.chain(next_writes.iter().cloned());
                let both_write = written.any(|bytes| usage.shares(&Span { bytes, writes: false }, ordinals, next));
                contending += 1;
                on_same_bytes += usize::from(both_write || usage.shares(&span, ordinals, next));
                is_overlapped |= conflicts > 0;
                usage.takes_part = true;
            }
        }
        tally.overlapped_samples += u64::from(is_overlapped);
        if contending > 0 {
            *if on_same_bytes * 2 >= contending { &mut tally.true_samples } else { &mut tally.false_samples } += 1;
            usages.entry(tick.thread).or_default().takes_part = true;
        }
        contending > 0
    }

    /// Whether a partner, whose samples at `times` touch the line at `ordinals`, uses it on both sides of `time`.
    /// `next` is its first sample from then on.
    fn surrounds(&self, ordinals: &[u32], times: &[u64], (time, next): (u64, u32), tally: &mut Tally) -> bool {
        let (Some(&first), Some(&last)) = (ordinals.first(), ordinals.last()) else { return false };
        // The partner's samples on each side. In a round, both are the one of that round.
        let previous = if self.schedule.is_in_rounds { next } else { next.saturating_sub(1) };
        let touches_in = |from: u32, to: u32| {
            ordinals.partition_point(|&ordinal| ordinal <= to) - ordinals.partition_point(|&ordinal| ordinal < from)
        };
        let mean_gap = f64::from(last - first).max(1.0) / (ordinals.len() - 1).max(1) as f64;
        let chance = match ordinals.len() {
            ..FEWEST_FOR_SPAN => Some(ordinals.len() as f64 / times.len() as f64),
            _ => (first..=last).contains(&next).then(|| 1.0 / mean_gap),
        };
        match chance {
            None => {}
            Some(chance) if self.schedule.is_in_rounds => tally.near.add(touches_in(next, next), chance),
            Some(chance) => {
                tally.near.add(touches_in(next.saturating_sub(NEAR), next + NEAR - 1), f64::from(2 * NEAR) * chance);
                tally.straddling.add(touches_in(previous, next) / 2, chance * chance);
            }
        }
        let is_close = |ordinal: &&u32, to: u32| {
            f64::from(ordinal.abs_diff(to) + 1) <= WINDOW_IN_GAPS * mean_gap
                && times[**ordinal as usize].abs_diff(time) <= LONGEST_WINDOW_NS
        };
        let before = ordinals[..ordinals.partition_point(|&ordinal| ordinal <= previous)].last();
        let after = ordinals.get(ordinals.partition_point(|&ordinal| ordinal < next));
        before.filter(|before| is_close(before, previous)).and(after.filter(|after| is_close(after, next))).is_some()
    }
}
