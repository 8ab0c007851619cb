//! Adds up what the windows show of each line, within a fixed amount of memory.
//!
//! A line has two parts. Its counts are small, and decide its verdict. Its list of accesses is larger, and is needed
//! only if the line is reported. When a run has too many lines, the least contended lose their lists first, and only
//! then their counts, so that an array of many thin lines still adds up to a finding.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::line::{Conflicts, Contention, Context, writes};
use super::uses::{LineUse, Thread, by_sample};
use crate::analysis::contention::contended::Touch;
use crate::program::Location;
use crate::recording::{ProcessId, ResolvedAddress};

/// docs/limits.md states both.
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
struct AccessTotals {
    key: (u16, Thread, Operand),
    touch: Touch,
    /// In any sample, contended or not.
    sightings: u64,
}

pub struct LineTotals {
    pub place: ResolvedAddress,
    pub conflicts: Conflicts,
    /// The time of the samples that write to the line anywhere on their path.
    pub writing_ns: u64,
    /// The operands that samples waited for. Sorted.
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
    pub fn processes(&self) -> BTreeSet<ProcessId> {
        self.contenders.iter().map(|thread| thread.process).collect()
    }

    /// How many distinct offsets of the line were sampled.
    pub fn offset_count(&self) -> usize {
        self.accesses.chunk_by(|first, second| first.key.0 == second.key.0).count()
    }

    /// Gives one `Touch` for each thread, instruction and address, for the threads that contended. An access that was
    /// only seen on the path has no samples.
    pub fn into_touches(self) -> Vec<Touch> {
        let is_shown = |AccessTotals { key: (_, thread, _), touch, sightings }: &AccessTotals| {
            let own = self.samples.iter().find(|(known, _)| known == thread).map_or(0, |(_, samples)| *samples);
            self.contenders.contains(thread) && (touch.samples > 0 || sightings * SAMPLES_PER_SIGHTING >= own)
        };
        self.accesses.into_iter().filter(is_shown).map(|access| access.touch).collect()
    }

    fn add_sample(&mut self, context: &Context, uses: &[LineUse], is_contended: bool) {
        let sample = context.sample(&uses[0]);
        let thread = context.threads.all[context.thread_number(&uses[0]) as usize];
        let position = find_or_insert(&mut self.samples, &thread, |(thread, _)| *thread, || (thread, 0));
        self.samples[position].1 += 1;
        if writes(uses) {
            self.writing_ns = self.writing_ns.saturating_add(sample.period.max(1));
        }
        for used in uses {
            let (access, process) = (used.access(context.window.timeline), thread.process);
            let operand = Operand { process, instruction: access.instruction, size: access.size, writes: used.writes };
            let key = (used.bytes.start, thread, operand);
            let first_sighting = || {
                let touch = Touch {
                    data: Location { process, address: access.address.unwrap_or(0), time: sample.time },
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
                AccessTotals { key, touch, sightings: 0 }
            };
            let position = find_or_insert(&mut self.accesses, &key, |access| access.key, first_sighting);
            let totals = &mut self.accesses[position];
            totals.sightings += 1;
            totals.touch.samples += u64::from(used.is_blamed && is_contended);
            insert_once(&mut totals.touch.cpus, sample.cpu.unwrap_or(0));
            if used.is_blamed {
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
    /// `uses` are those of one line in one window, and `found` is what they showed.
    pub fn add(&mut self, context: &Context, uses: &[LineUse], found: Contention) {
        let place = uses[0].line;
        let line = self.lines.entry(place).or_insert_with(|| LineTotals {
            place,
            conflicts: Conflicts::default(),
            writing_ns: 0,
            blamed_operands: Vec::new(),
            contenders: Vec::new(),
            samples: Vec::new(),
            accesses: Vec::new(),
        });
        line.conflicts += found.conflicts;
        for &thread in &found.threads {
            insert_once(&mut line.contenders, context.threads.all[thread as usize]);
        }
        let mut contended = found.samples.into_iter().peekable();
        for sample in by_sample(uses).filter(|sample| context.is_own(&sample[0])) {
            line.add_sample(context, sample, contended.next_if_eq(&sample[0].sample).is_some());
        }
    }

    /// Keeps the most contended lines, so that the next window can be added within the limits.
    pub fn make_room(&mut self) {
        let listed: usize = self.lines.values().map(|line| line.accesses.len()).sum();
        if self.lines.len() <= MAX_LINES && listed <= MAX_LISTED_ACCESSES {
            return;
        }
        let mut ranking: Vec<_> =
            self.lines.values().map(|line| (Reverse(line.conflicts.nanoseconds), line.place)).collect();
        ranking.sort_unstable();
        let mut listed = 0;
        for (rank, (_, place)) in ranking.into_iter().enumerate() {
            if rank >= MAX_LINES {
                let samples = self.lines.remove(&place).map_or(0, |line| line.conflicts.samples());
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
                "The threads shared more than {MAX_LINES} lines, so only the most contended were kept. \
                 The {lines} that were dropped had {samples} contended samples."
            )
        })
    }

    /// In the order of their places.
    pub fn into_lines(self) -> Vec<LineTotals> {
        let mut lines: Vec<LineTotals> = self.lines.into_values().collect();
        lines.sort_unstable_by_key(|line| line.place);
        lines
    }
}
