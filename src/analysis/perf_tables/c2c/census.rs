//! The first pass of perf's tables: the totals, and the lines that moved between cores.

use foldhash::HashMap;

use super::classes::Classes;
use crate::perfdata::PerfDataError;
use crate::recording::{Locator, Place, ProcessId, Recording, Sample};
use crate::report::c2c::Counter::*;
use crate::report::c2c::{Counters, Metric};

/// Kept for every line that has any, so it is small.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moves {
    pub metric: u64,
}

#[derive(Default)]
pub struct Census {
    pub all: Counters,
    pub moved: HashMap<Place, Moves>,
}

struct Part {
    classes: Classes,
    unmapped: u64,
    moved: HashMap<Place, Moves>,
}

/// Samples without an address make one line, whatever their process.
#[inline(always)]
pub fn place_of(sample: &Sample, locator: &mut Locator) -> Place {
    if sample.address == 0 { Place::new(ProcessId::default(), None, 0) } else { locator.place(sample, sample.address) }
}

impl Census {
    pub fn take(recording: &Recording, line_size: u64, metric: Metric) -> Result<Self, PerfDataError> {
        let start = || Part { classes: Classes::new(metric), unmapped: 0, moved: HashMap::default() };
        let parts = recording.fold(
            start,
            #[inline(always)]
            |part, sample, locator| {
                let process = locator.process(sample);
                let class = part.classes.of(sample);
                class.samples += 1;
                if !class.is_placed {
                    return;
                }
                let (code, data) = (locator.code(sample, sample.ip), locator.data(sample, sample.address));
                part.unmapped += u64::from(code.is_none() || data.is_none());
                if class.is_transfer {
                    let line = Place::new(process, data, sample.address).line(line_size);
                    part.moved.entry(line).or_default().metric += class.metric;
                }
            },
        )?;
        let mut census = Self::default();
        for part in parts {
            part.classes.add_to(&mut census.all);
            census.all.0[Unmapped as usize] += part.unmapped;
            if census.moved.is_empty() {
                census.moved = part.moved;
                continue;
            }
            for (line, more) in part.moved {
                census.moved.entry(line).or_default().metric += more.metric;
            }
        }
        Ok(census)
    }
}
