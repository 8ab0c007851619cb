//! The first pass of perf's tables: the totals, and the lines that moved between cores.

use super::classes::Classes;
use crate::analysis::moved_lines::MovedLines;
use crate::perfdata::PerfDataError;
use crate::recording::{Locator, ProcessId, Recording, ResolvedAddress, Sample};
use crate::report::c2c::Counter::*;
use crate::report::c2c::{Counters, Metric};

pub struct LineCounts {
    /// The counters of every sample in the recording.
    pub all: Counters,
    /// The lines with a HITM or a peer hit, which perf calls shared. Only the loads of the chosen metric are counted,
    /// so a line's count can be 0.
    pub moved: MovedLines,
}

struct PartialCounts {
    classes: Classes,
    unmapped: u64,
    moved: MovedLines,
}

/// Resolves a sample's data address. All samples without an address share one line, whatever their process.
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
        let start = || PartialCounts { classes: Classes::new(metric), unmapped: 0, moved: MovedLines::default() };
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
                let code = locator.code(sample, sample.ip);
                let data = locator.data(sample, sample.address);
                part.unmapped += u64::from(code.is_none() || data.is_none());
                if class.is_transfer {
                    let line = ResolvedAddress::new(process, data, sample.address).line(line_size);
                    part.moved.add(line, class.metric);
                }
            },
        )?;
        let mut all = Counters::default();
        for part in &parts {
            part.classes.add_to(&mut all);
            all.0[Unmapped as usize] += part.unmapped;
        }
        Ok(Self { all, moved: MovedLines::merge(parts.into_iter().map(|part| part.moved)) })
    }
}
