//! Counts a piece of this program's own code.

use super::metrics::{LiveSource, pack};
use super::{Meter, Request, StatError, live_reporter};
use crate::analysis::counts::View;
use crate::analysis::counts::metrics::{MetricOptions, Selector};
use crate::collect::workload::Target;
use crate::event::Resolver;
use crate::event_tables::Tables;
use crate::machine::{Grouping, Machine};
use crate::report::stat::StatReport;
use crate::sys;

pub struct Region<'a> {
    pub events: &'a str,
    pub metrics: &'a [String],
    pub grouping: Grouping,
}

impl Region<'_> {
    /// Counts the calling thread, and those that `work` starts. `work` does not run if nothing can be counted.
    pub fn count<T>(
        &self,
        machine: &Machine,
        tables: &Tables,
        work: impl FnOnce() -> T,
    ) -> Result<(T, StatReport), StatError> {
        let (resolver, target) = (Resolver::new(machine, tables, None), Target::Threads(vec![sys::thread_id()]));
        let (mut source, options) = (LiveSource::new(&resolver, &target, false), MetricOptions::default());
        let mut selector = Selector { tables, source: &mut source, options, only_core_pmu: None };
        let bound = if self.metrics.is_empty() { Vec::new() } else { selector.select(self.metrics)? };
        let (groups, packed) = (resolver.resolve_list(self.events)?, pack(bound, &source, options, &resolver)?);
        let request =
            Request { grouping: self.grouping, ..Request::new(target.clone(), Vec::new(), groups, packed, machine) };
        let mut meter = Meter::open(machine, tables, &request)?;
        let mut reporter = live_reporter(&meter.plan, machine, View::of_totals(self.grouping))?;
        meter.set_enabled(true)?;
        let result = work();
        meter.set_enabled(false)?;
        let reading = meter.read_last()?.clone();
        let report = reporter.take(&meter.plan, &reading)?.pop().expect("the last reading completes a report");
        Ok((result, report))
    }
}
