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

#[derive(Default)]
struct Part {
    classes: Classes,
    unmapped: u64,
    moved: HashMap<Place, Moves>,
    threads: HashMap<(ProcessId, u32), ThreadSums>,
}

/// Samples without an address make one line, whatever their process.
#[inline]
pub fn place_of(sample: &Sample, locator: &mut Locator) -> Place {
    if sample.address == 0 { Place::new(ProcessId::default(), None, 0) } else { locator.place(sample, sample.address) }
}

impl Census {
    pub fn take(recording: &Recording, line_size: u64, metric: Metric) -> Result<Self, PerfDataError> {
        let parts = recording.fold(Part::default, |part, sample, locator| {
            let (class, process) = (part.classes.of(sample.source, sample.address != 0), locator.process(sample));
            class.samples += 1;
            let thread = part.threads.entry((process, sample.tid)).or_default();
            thread.samples += 1;
            thread.transfers += u64::from(class.is_transfer);
            if sample.address == 0 || class.counters[Unparsable] > 0 {
                return;
            }
            let (code, data) = (locator.code(sample, sample.ip), locator.data(sample, sample.address));
            part.unmapped += u64::from(code.is_none() || data.is_none());
            if class.is_transfer {
                let moves = part.moved.entry(Place::new(process, data, sample.address).line(line_size)).or_default();
                moves.samples += 1;
                moves.metric += class.counters.sum(metric.counters());
            }
        })?;
        let mut census = Self::default();
        for part in parts {
            part.classes.add_to(&mut census.all);
            census.all.0[Unmapped as usize] += part.unmapped;
            for (thread, more) in part.threads {
                let sums = census.threads.entry(thread).or_default();
                sums.samples += more.samples;
                sums.transfers += more.transfers;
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
