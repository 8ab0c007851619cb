//! The first pass of `c2c`: the totals, and the lines that moved between cores.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::classes::Classes;
use crate::access::{Locator, Place, ProcessId, Recording, Sample};
use crate::perfdata::PerfDataError;
use crate::report::c2c::Counter::*;
use crate::report::c2c::{Counters, Metric, PEER_HITS};

/// Kept for every line that has any, so it is small.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moves {
    /// Each sample once, where perf's counters may count it twice.
    pub samples: u64,
    pub metric: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadSums {
    pub samples: u64,
    pub transfers: u64,
}

#[derive(Default)]
pub struct Census {
    pub all: Counters,
    pub moved: HashMap<Place, Moves>,
    pub threads: BTreeMap<(ProcessId, u32), ThreadSums>,
}

struct Part {
    classes: Classes,
    unmapped: u64,
    moved: HashMap<Place, Moves>,
    threads: HashMap<(ProcessId, u32), ThreadSums>,
    /// Samples come in runs of one thread, so only each run is looked up.
    run: ((ProcessId, u32), ThreadSums),
}

impl ThreadSums {
    fn add(&mut self, more: Self) {
        *self = Self { samples: self.samples + more.samples, transfers: self.transfers + more.transfers };
    }
}

impl Part {
    #[inline(never)]
    fn start_run(&mut self, thread: (ProcessId, u32)) {
        let (ended, sums) = std::mem::replace(&mut self.run, (thread, ThreadSums::default()));
        if sums.samples > 0 {
            self.threads.entry(ended).or_default().add(sums);
        }
    }
}

/// Samples without an address make one line, whatever their process.
#[inline(always)]
pub fn place_of(sample: &Sample, locator: &mut Locator) -> Place {
    if sample.address == 0 { Place::new(ProcessId::default(), None, 0) } else { locator.place(sample, sample.address) }
}

impl Census {
    pub fn take(recording: &Recording, line_size: u64, metric: Metric) -> Result<Self, PerfDataError> {
        let start = || {
            let (moved, threads, run) = Default::default();
            Part { classes: Classes::new(metric), unmapped: 0, moved, threads, run }
        };
        let parts = recording.fold(
            start,
            #[inline(always)]
            |part, sample, locator| {
                let process = locator.process(sample);
                if part.run.0 != (process, sample.tid) {
                    part.start_run((process, sample.tid));
                }
                let class = part.classes.of(sample);
                class.samples += 1;
                part.run.1.add(ThreadSums { samples: 1, transfers: class.is_transfer.into() });
                if !class.is_placed {
                    return;
                }
                let (code, data) = (locator.code(sample, sample.ip), locator.data(sample, sample.address));
                part.unmapped += u64::from(code.is_none() || data.is_none());
                if class.is_transfer {
                    let moves =
                        part.moved.entry(Place::new(process, data, sample.address).line(line_size)).or_default();
                    moves.samples += 1;
                    moves.metric += class.metric;
                }
            },
        )?;
        let mut census = Self::default();
        for mut part in parts {
            part.start_run(Default::default());
            part.classes.add_to(&mut census.all);
            census.all.0[Unmapped as usize] += part.unmapped;
            for (thread, more) in part.threads {
                census.threads.entry(thread).or_default().add(more);
            }
            if census.moved.is_empty() {
                census.moved = part.moved;
                continue;
            }
            for (line, more) in part.moved {
                let moves = census.moved.entry(line).or_default();
                *moves = Moves { samples: moves.samples + more.samples, metric: moves.metric + more.metric };
            }
        }
        Ok(census)
    }

    /// A peer hit does not say that the line had been written to.
    pub fn has_peer_hits(&self) -> bool {
        self.all.sum(PEER_HITS) > 0
    }
}
