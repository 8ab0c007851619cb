//! The first pass of perf's tables: the totals, and the lines that moved between cores.

use foldhash::HashMap;

use super::classes::Classes;
use crate::perfdata::PerfDataError;
use crate::recording::{Locator, ProcessId, Recording, ResolvedAddress, Sample};
use crate::report::c2c::Counter::*;
use crate::report::c2c::{Counters, Metric};

/// Kept for every line that has any, so it is small.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moves {
    pub metric: u64,
}

#[derive(Default)]
pub struct LineCounts {
    pub all: Counters,
    pub moved: HashMap<ResolvedAddress, Moves>,
}

struct PartialCounts {
    classes: Classes,
    unmapped: u64,
    moved: HashMap<ResolvedAddress, Moves>,
}

/// Samples without an address make one line, whatever their process.
#[inline(always)]
pub fn resolve_address(sample: &Sample, locator: &mut Locator) -> ResolvedAddress {
    if sample.address == 0 {
        ResolvedAddress::new(ProcessId::default(), None, 0)
    } else {
        locator.resolve(sample, sample.address)
    }
}

impl LineCounts {
    pub fn take(recording: &Recording, line_size: u64, metric: Metric) -> Result<Self, PerfDataError> {
        let start = || PartialCounts { classes: Classes::new(metric), unmapped: 0, moved: HashMap::default() };
        let parts = recording.fold(
            start,
            #[inline(always)]
            |part, sample, locator| {
                let process = locator.process(sample);
                let class = part.classes.of(sample);
                class.samples += 1;
                if !class.is_addressed {
                    return;
                }
                let (code, data) = (locator.code(sample, sample.ip), locator.data(sample, sample.address));
                part.unmapped += u64::from(code.is_none() || data.is_none());
                if class.is_transfer {
                    let line = ResolvedAddress::new(process, data, sample.address).line(line_size);
                    part.moved.entry(line).or_default().metric += class.metric;
                }
            },
        )?;
        let mut line_counts = Self::default();
        for part in parts {
            part.classes.add_to(&mut line_counts.all);
            line_counts.all.0[Unmapped as usize] += part.unmapped;
            if line_counts.moved.is_empty() {
                line_counts.moved = part.moved;
                continue;
            }
            for (line, more) in part.moved {
                line_counts.moved.entry(line).or_default().metric += more.metric;
            }
        }
        Ok(line_counts)
    }
}
