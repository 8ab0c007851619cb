//! The first pass of perf's tables: the totals, and the lines that moved between cores.

use super::classes::Classes;
use crate::analysis::moved_lines::MovedLines;
use crate::perfdata::PerfDataError;
use crate::recording::{Locator, ProcessId, Recording, ResolvedAddress, Sample, Selection};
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
    /// The latest samples. Those that `transfers` chooses have not been added to `moved` yet.
    latest: [Access; Selection::CAPACITY],
    latest_count: u32,
    transfers: Selection,
    moved: MovedLines,
}

#[derive(Clone, Copy, Default)]
struct Access {
    pid: u32,
    time: u64,
    address: u64,
    metric: u64,
}

impl PartialCounts {
    #[inline(never)]
    fn add_transfers(&mut self, line_size: u64, locator: &mut Locator) {
        for position in &mut self.transfers {
            let Access { pid, time, address, metric } = self.latest[position as usize];
            let resolved = locator.resolve(&Sample { pid, time, ..Sample::default() }, address);
            self.moved.add(resolved.line(line_size), metric);
        }
        self.latest_count = 0;
    }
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
        let start = || PartialCounts {
            classes: Classes::new(metric),
            unmapped: 0,
            latest: [Access::default(); _],
            latest_count: 0,
            transfers: Selection::default(),
            moved: MovedLines::default(),
        };
        let mut parts = recording.fold(
            start,
            #[inline(always)]
            |part, sample, locator| {
                let &Sample { pid, time, address, .. } = sample;
                let class = part.classes.of(sample);
                class.samples += 1;
                let is_unmapped = locator.code(sample, sample.ip).is_none() | locator.data(sample, address).is_none();
                part.unmapped += u64::from(class.is_addressed & is_unmapped);
                part.latest[part.latest_count as usize] = Access { pid, time, address, metric: class.metric };
                part.transfers.add_if(class.is_transfer, part.latest_count);
                part.latest_count += 1;
                if part.latest_count as usize == Selection::CAPACITY {
                    part.add_transfers(line_size, locator);
                }
            },
        )?;
        let mut locator = Locator::new(&recording.tasks);
        let mut all = Counters::default();
        for part in &mut parts {
            part.add_transfers(line_size, &mut locator);
            part.classes.add_to(&mut all);
            all.0[Unmapped as usize] += part.unmapped;
        }
        Ok(Self { all, moved: MovedLines::merge(parts.into_iter().map(|part| part.moved)) })
    }
}
