//! Counts the time, instructions and cache misses of one cgroup, or of whole CPUs, in each place.

use std::rc::Rc;

use super::ledger::Work;
use crate::analysis::counts::metrics::{MetricOptions, Selector};
use crate::analysis::counts::{Reporter, View};
use crate::collect::counters::metrics::{LiveSource, Packed, pack};
use crate::collect::counters::{Meter, Request, StatError, live_reporter};
use crate::collect::workload::Target;
use crate::event::Resolver;
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::report::stat::{Period, Place, Row};

/// The events and the grouping that are used for every cgroup.
pub struct CounterSetup<'a> {
    machine: &'a Machine,
    tables: &'a Tables<'a>,
    request: Request,
    view: View,
    /// The level whose misses are counted, or why none are.
    pub miss_level: Result<u8, String>,
}

pub struct CgroupCounters<'a> {
    meter: Meter<'a>,
    reporter: Reporter,
}

/// What the counters measured between their last two readings.
pub struct Measurement {
    /// The time of the last reading, in nanoseconds since the counters were opened.
    pub end: u64,
    pub places: Vec<(Rc<Place>, Work)>,
    pub is_estimate: bool,
}

/// Chooses the events that count the misses of `level`. If this CPU has none, it falls back to the L2's misses, which
/// are the accesses that reach the caches beyond it.
fn miss_events(resolver: &Resolver, target: &Target, level: u8) -> Result<Result<(u8, Packed), String>, StatError> {
    let mut why = String::new();
    for level in (level.min(2)..=level.min(3)).rev() {
        let name = ["cache_l1d_misses", "cache_l2_misses", "cache_l3_misses"][usize::from(level.max(1)) - 1];
        let (mut source, options) = (LiveSource::new(resolver, target, true), MetricOptions::default());
        let bound =
            Selector { tables: resolver.tables, source: &mut source, options, only_core_pmu: None }.portable(name)?;
        match bound.first().map(|bound| bound.metric.lack.clone()) {
            Some(None) => return Ok(Ok((level, pack(bound, &source, options, resolver)?))),
            lack => {
                why = lack
                    .flatten()
                    .unwrap_or_else(|| "no event table says which event counts misses on this CPU.".to_owned())
            }
        }
    }
    Ok(Err(why))
}

impl<'a> CounterSetup<'a> {
    /// Chooses the events, and opens them on the CPUs as a whole. That shows whether the kernel allows them. If it does
    /// not, only time is counted.
    pub fn open(
        machine: &'a Machine,
        tables: &'a Tables<'a>,
        target: Target,
        view: View,
        level: u8,
    ) -> Result<(Self, CgroupCounters<'a>), StatError> {
        let resolver = Resolver::new(machine, tables, None);
        let request = |events, packed| -> Result<Request, StatError> {
            let request = Request::new(target.clone(), Vec::new(), resolver.resolve_list(events)?, packed, machine);
            Ok(Request { grouping: view.grouping, ..request })
        };
        let setup = |request, miss_level| Self { machine, tables, request, view: view.clone(), miss_level };
        let why = match miss_events(&resolver, &target, level)? {
            Ok((level, packed)) => {
                let mut setup = setup(request("cpu-clock,instructions", packed)?, Ok(level));
                let whole = setup.open_for(None)?;
                match whole.meter.plan.events.iter().find_map(|event| event.refusal.clone()) {
                    Some(refusal) => refusal,
                    None => return Ok((setup, whole)),
                }
            }
            Err(why) => why,
        };
        let mut setup = setup(request("cpu-clock", Packed::default())?, Err(why));
        let whole = setup.open_for(None)?;
        Ok((setup, whole))
    }

    pub fn open_for(&mut self, cgroup: Option<&str>) -> Result<CgroupCounters<'a>, StatError> {
        for event in self.request.groups.iter_mut().flat_map(|group| &mut group.events) {
            event.cgroup = cgroup.map(str::to_owned);
        }
        let meter = Meter::start(self.machine, self.tables, &self.request)?;
        // A 0 for one cgroup does not show that a hypervisor withholds the event. The ledger decides that from all of
        // them.
        let view = View { keeps_zeros: true, ..self.view.clone() };
        Ok(CgroupCounters { reporter: live_reporter(&meter.plan, self.machine, view)?, meter })
    }
}

impl CgroupCounters<'_> {
    pub fn descriptors(&self) -> usize {
        self.meter.plan.events.iter().map(|event| self.meter.plan.sites(event).len()).sum()
    }

    /// Reads the counters without computing anything, so that all cgroups can be read close together in time.
    pub fn read(&mut self) -> Result<(), StatError> {
        self.meter.read().map(drop)
    }

    pub fn measurement(&mut self) -> Result<Measurement, StatError> {
        let report = self.reporter.take(&self.meter.plan, self.meter.latest())?.swap_remove(0);
        let count = |row: Option<&Row>| row?.count.ok().map(|count| count as f64);
        // The time comes first in each place, and the instructions second.
        let work = |rows: &[Row]| {
            let misses = report.metrics.iter().find(|metric| metric.place == rows[0].place);
            let work = Work {
                seconds: count(rows.first()).map(|time| time / 1e9),
                instructions: count(rows.get(1)),
                misses: misses.and_then(|metric| metric.value.as_ref().ok().copied()),
            };
            (rows[0].place.clone(), work)
        };
        Ok(Measurement {
            end: if let Period::Interval { end } = report.period { end } else { 0 },
            places: report.rows.chunk_by(|left, right| left.place == right.place).map(work).collect(),
            is_estimate: report.metrics.iter().any(|metric| metric.value.is_ok() && metric.coverage < 1.0),
        })
    }
}
