//! Adds up what the windows show of each line, within a fixed amount of memory.
//!
//! A line has two parts. Its counts are small, and decide whether it is reported. Its list of accesses is larger, and is needed
//! only if the line is reported. When a run has too many lines, the least contended lose their lists first, and only
//! then their counts, so that an array of many thin lines still adds up to a finding.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::cost::Times;
use super::line::{Comparison, Conflicts, Contention, Context, writes};
use super::uses::{LineUse, Stake, Thread, by_sample, main_use};
use crate::accesses::Origin;
use crate::analysis::contention::chance::{Coincidences, Tally};
use crate::analysis::contention::contended::Touch;
use crate::analysis::contention::groups::ByteUse;
use crate::program::Location;
use crate::recording::{ProcessId, ResolvedAddress};
use crate::sorting::{OrderBy, SortedSet};

/// docs/internals/limits.md states both.
const MAX_LINES: usize = 1 << 16;
const MAX_LISTED_ACCESSES: usize = 1 << 16;
/// An access that was never waited for, and is on the path of fewer than one in this many of its thread's samples on
/// the line, is not shown. It may come from a path that was guessed wrongly.
const SAMPLES_PER_SIGHTING: u64 = 100;

/// One memory operand of one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Operand {
    process: ProcessId,
    instruction: u64,
    size: Option<u16>,
    writes: bool,
}

/// One thread's accesses to the same bytes through one operand.
pub struct AccessTotals {
    key: (u16, Thread, Operand),
    pub touch: Touch,
    /// Of the contended samples in which it was the main use of the line.
    pub times: Times,
    /// In any sample, contended or not.
    sightings: u64,
    /// By how many sightings the callers in `touch` are ahead of all others.
    callers_lead: u64,
    overlaps: Coincidences,
    /// The first byte that is written in the same samples.
    companion: Option<u16>,
}

impl AccessTotals {
    pub fn byte_use(&self, line_size: u64) -> ByteUse {
        ByteUse {
            sightings: self.sightings,
            conflicts: self.times.samples(),
            overlaps: Some(self.overlaps),
            companion: self.companion.map(u64::from),
            ..self.touch.byte_use(1, line_size)
        }
    }
}

pub struct LineTotals {
    pub place: ResolvedAddress,
    pub conflicts: Conflicts,
    /// The part of `conflicts.times` of each thread ID. Sorted.
    pub times: Vec<(u32, Times)>,
    /// The operands that samples had a stake in. Sorted.
    pub blamed_operands: Vec<Operand>,
    /// Those that had a contended sample, or caused one. Sorted.
    contenders: Vec<Thread>,
    /// How many samples of each thread use the line, since its accesses have been listed. Sorted.
    samples: Vec<(Thread, u64)>,
    /// Sorted by their keys.
    accesses: Vec<AccessTotals>,
}

/// The position of a key in a sorted list, to which `new` is added if the key is not there.
fn find_or_insert<T, Key: Ord>(list: &mut Vec<T>, key: &Key, key_of: fn(&T) -> Key, new: impl FnOnce() -> T) -> usize {
    list.binary_search_by(|item| key_of(item).cmp(key)).unwrap_or_else(|position| {
        list.insert(position, new());
        position
    })
}

fn insert_once<T: Copy + Ord>(list: &mut Vec<T>, item: T) {
    find_or_insert(list, &item, |item| *item, || item);
}

impl LineTotals {
    pub fn processes(&self) -> SortedSet<ProcessId> {
        self.contenders.iter().map(|thread| thread.process).collect()
    }

    /// How many distinct offsets of the line were sampled.
    pub fn offset_count(&self) -> usize {
        self.accesses.chunk_by(|first, second| first.key.0 == second.key.0).count()
    }

    /// Yields the accesses of the threads that contended. One that was only seen on the path has no samples.
    pub fn main_accesses(&self) -> impl Iterator<Item = &AccessTotals> {
        self.accesses.iter().filter(|AccessTotals { key: (_, thread, _), touch, sightings, .. }| {
            let own = self.samples.iter().find(|(known, _)| known == thread).map_or(0, |(_, samples)| *samples);
            self.contenders.contains(thread) && (touch.samples > 0 || sightings * SAMPLES_PER_SIGHTING >= own)
        })
    }

    /// `stake` is that of the sample's main use, or `None` if the sample is not contended.
    fn add_sample(&mut self, context: &Context, uses: &[LineUse], comparisons: &[Comparison], stake: Stake) {
        let sample = context.sample(&uses[0]);
        let thread = context.threads.all[context.thread_number(&uses[0]) as usize];
        let position = find_or_insert(&mut self.samples, &thread, |(thread, _)| *thread, || (thread, 0));
        self.samples[position].1 += 1;
        let (main, mut times) = (main_use(uses).0, Times::default());
        let once = Tally { samples: 1, weight: sample.period.max(1) };
        let is_imminent = |used: &LineUse| used.access(context.window.timeline).origin == Origin::Imminent;
        let is_nearing = comparisons[main].is_contended && uses.iter().any(is_imminent);
        match stake {
            Stake::None if is_nearing => times.nearing = once,
            Stake::None => {}
            Stake::Storing => times.storing = once,
            Stake::Spinning => times.spinning = once,
            Stake::Awaited | Stake::Stalled if writes(uses) => times.writing = once,
            Stake::Awaited | Stake::Stalled => times.reading = once,
        }
        let is_blamed = uses[main].access(context.window.timeline).origin == Origin::Blamed;
        let is_charged = stake > Stake::Storing || stake == Stake::Storing && is_blamed;
        if is_charged {
            self.conflicts.charged += once;
            self.conflicts.ever_overlapped += u64::from(comparisons[main].ever_overlapped);
        }
        if stake != Stake::None || is_nearing {
            self.conflicts.times += times;
            let position = find_or_insert(&mut self.times, &thread.tid, |own| own.0, || (thread.tid, Times::default()));
            self.times[position].1 += times;
        }
        let companion = uses.iter().filter(|used| used.writes).map(|used| used.bytes.start).min();
        for (number, (used, comparison)) in uses.iter().zip(comparisons).enumerate() {
            let (access, process) = (used.access(context.window.timeline), thread.process);
            let operand = Operand { process, instruction: access.instruction, size: access.size, writes: used.writes };
            let key = (used.bytes.start, thread, operand);
            let first_sighting = || {
                let touch = Touch {
                    data: Location { process, address: used.address, time: sample.time },
                    size: access.size.map(u64::from),
                    writes: used.writes,
                    is_atomic: access.is_atomic,
                    is_on_stack: access.is_on_stack,
                    tid: thread.tid,
                    ip: access.instruction,
                    callers: sample.callers,
                    cpus: Vec::new(),
                    samples: 0,
                };
                AccessTotals {
                    key,
                    touch,
                    times: Times::default(),
                    sightings: 0,
                    callers_lead: 0,
                    overlaps: Coincidences::default(),
                    companion,
                }
            };
            let position = find_or_insert(&mut self.accesses, &key, |access| access.key, first_sighting);
            let totals = &mut self.accesses[position];
            totals.sightings += 1;
            // A majority vote picks the usual callers. The first sample's may be those of a program's warm-up.
            if totals.callers_lead == 0 {
                totals.touch.callers = sample.callers;
            }
            let agrees = totals.touch.callers == sample.callers;
            totals.callers_lead = if agrees { totals.callers_lead + 1 } else { totals.callers_lead - 1 };
            totals.overlaps += comparison.overlaps;
            totals.companion = totals.companion.into_iter().chain(companion).min();
            insert_once(&mut totals.touch.cpus, sample.cpu.unwrap_or(0));
            if number == main {
                totals.times += times;
                totals.touch.samples += u64::from(is_charged);
            }
            if number == main && used.stake != Stake::None {
                insert_once(&mut self.blamed_operands, operand);
            }
        }
    }
}

#[derive(Default)]
pub struct Totals {
    lines: HashMap<ResolvedAddress, LineTotals>,
    /// How many lines were dropped, and how many contended samples they had.
    dropped: (u64, u64),
}

impl Totals {
    /// Adds the lines of one window, each with its uses and what they showed.
    ///
    /// A sample's time goes to one line at most: to that of its blamed access if that is contended, and otherwise to
    /// the first contended one that it may have been waiting for.
    pub fn add(&mut self, context: &Context, lines: Vec<(&[LineUse], Contention)>) {
        let mut is_spent = vec![false; context.window.timeline.sample_count()];
        for (used, comparison) in lines.iter().flat_map(|(uses, found)| uses.iter().zip(&found.comparisons)) {
            is_spent[used.sample as usize] |= comparison.is_contended && used.stake > Stake::Awaited;
        }
        for (uses, found) in lines {
            self.add_line(context, uses, found, &mut is_spent);
        }
    }

    fn add_line(&mut self, context: &Context, uses: &[LineUse], found: Contention, is_spent: &mut [bool]) {
        let place = uses[0].line;
        let line = self.lines.entry(place).or_insert_with(|| LineTotals {
            place,
            conflicts: Conflicts::default(),
            times: Vec::new(),
            blamed_operands: Vec::new(),
            contenders: Vec::new(),
            samples: Vec::new(),
            accesses: Vec::new(),
        });
        line.conflicts += found.conflicts;
        for &thread in &found.threads {
            insert_once(&mut line.contenders, context.threads.all[thread as usize]);
        }
        let mut later = &found.comparisons[..];
        for sample in by_sample(uses) {
            let comparisons;
            (comparisons, later) = later.split_at(sample.len());
            let stake = match main_use(sample).1.stake {
                _ if !context.is_own(&sample[0]) => continue,
                _ if !comparisons[0].is_contended => Stake::None,
                Stake::Awaited if std::mem::replace(&mut is_spent[sample[0].sample as usize], true) => Stake::Storing,
                stake => stake,
            };
            line.add_sample(context, sample, comparisons, stake);
        }
    }

    /// Keeps the most contended lines, so that the next window can be added within the limits.
    pub fn make_room(&mut self) {
        let listed: usize = self.lines.values().map(|line| line.accesses.len()).sum();
        if self.lines.len() <= MAX_LINES && listed <= MAX_LISTED_ACCESSES {
            return;
        }
        let mut ranking: Vec<_> =
            self.lines.values().map(|line| (Reverse(line.conflicts.times.nanoseconds()), line.place)).collect();
        ranking.order();
        let mut listed = 0;
        for (rank, (_, place)) in ranking.into_iter().enumerate() {
            if rank >= MAX_LINES {
                let samples = self.lines.remove(&place).map_or(0, |line| line.conflicts.charged.samples);
                self.dropped = (self.dropped.0 + 1, self.dropped.1 + samples);
            } else if let Some(line) = self.lines.get_mut(&place) {
                if listed > MAX_LISTED_ACCESSES {
                    (line.accesses, line.samples) = (Vec::new(), Vec::new());
                }
                listed += line.accesses.len();
            }
        }
    }

    pub fn note_on_dropped_lines(&self) -> Option<String> {
        let (lines, samples) = self.dropped;
        (lines > 0).then(|| {
            format!(
                "The threads shared more than {MAX_LINES} cache lines, so only the most contended were kept. The \
                 {lines} that were dropped had {samples} contended samples."
            )
        })
    }

    /// In the order of their places.
    pub fn into_lines(self) -> Vec<LineTotals> {
        let mut lines: Vec<LineTotals> = self.lines.into_values().collect();
        lines.order_by_key(|line| line.place);
        lines
    }
}
