//! `top`: counts what `summary` counts, and updates it live.
//!
//! The counters are opened on each CPU, and the latest raw readings are kept. When the user changes the grouping or the
//! order, those readings are replayed, so the sparklines show the past of the new rows at once.

mod groupings;

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use self::groupings::Groupings;
use crate::analysis::counts::{Count, Reading, Reporter, View};
use crate::collect::counters::{Meter, Request, StatError};
use crate::collect::workload::ExitWatch;
use crate::commands::neighbours::{NeighbourRequest, Neighbours};
use crate::commands::occupancy::{self, OccupancyWatch};
use crate::commands::summary::{self, Span, SummaryRequest};
use crate::event_tables::Tables;
use crate::machine::cgroup::Hierarchy;
use crate::machine::process::busy_times;
use crate::machine::{CacheLevel, Grouping, Machine, Parts, Scope, Scopes, Topology};
use crate::note::Note;
use crate::report::occupancy::OccupancyReport;
use crate::report::summary::{SummaryReport, SummaryRow, TimeBasis};
use crate::report::top::{Figure, Order, TopReport, TopRow};
use crate::sorting::OrderBy;
use crate::sys;

const MOST_INTERVALS: usize = 60;
/// The memory limit for the readings. A process with many threads on many CPUs gets a shorter history.
const MOST_BYTES: usize = 64 << 20;

struct Snapshot {
    reading: Reading,
    /// Each CPU's busy time so far.
    busy: HashMap<u32, u64>,
    /// The figures of resctrl for the interval that ends here.
    occupancy: Option<Rc<OccupancyReport>>,
}

pub struct Monitor<'a> {
    machine: &'a Machine,
    tables: &'a Tables<'a>,
    request: &'a SummaryRequest,
    meter: Meter<'a>,
    watch: Option<ExitWatch>,
    resctrl: Option<OccupancyWatch>,
    topology: Rc<Topology>,
    groupings: Groupings,
    /// Oldest first. Each interval lies between two of them.
    snapshots: VecDeque<Snapshot>,
    reporter: Option<Reporter>,
    /// The charted figure, by interval and by row in the machine's order.
    history: VecDeque<Vec<Option<f64>>>,
    notes: Vec<Note>,
    report: TopReport,
}

impl<'a> Monitor<'a> {
    /// Without a grouping, the rows are the last-level caches.
    pub fn start(
        machine: &'a Machine,
        tables: &'a Tables<'a>,
        request: &'a SummaryRequest,
        wanted: Option<Grouping>,
    ) -> Result<Self, StatError> {
        let topology = machine.topology(Parts::ALL)?;
        wanted.map(|wanted| Scopes::new(&topology, wanted, request.cache_label)).transpose()?;
        let time_basis = summary::time_basis(request, machine)?;
        let counted = summary::stat_request(request, time_basis, machine, tables)?;
        let mut counted = Request { grouping: Grouping::Cpu, for_any_grouping: true, ..counted };
        let (mut groupings, mut notes, watch) = (Groupings::of(&topology), Vec::new(), ExitWatch::of(&request.target));
        let mut grouping = wanted.filter(|&wanted| wanted != Grouping::Cache(CacheLevel::Last));
        grouping = grouping.or(groupings.last_level());
        notes.extend(grouping.is_none().then(|| summary::NO_CACHES.to_owned().into()));
        sys::raise_descriptor_limit();
        let meter = match Meter::start(machine, tables, &counted) {
            Err(error @ StatError::TooFewDescriptors { .. }) if wanted.is_none() => {
                (counted.grouping, grouping) = (Grouping::Global, Some(Grouping::Global));
                (groupings, notes) = (Groupings::totals_only(), vec![summary::totals_note(&error).into()]);
                Meter::start(machine, tables, &counted)
            }
            meter => meter,
        }?;
        notes.extend_from_slice(&meter.notes);
        let charted = if time_basis == TimeBasis::Cycles { Figure::Share } else { Figure::Busy };
        let report = TopReport {
            subject: request.cgroup_subject().unwrap_or_else(|| meter.plan.subject.clone()),
            grouping: grouping.unwrap_or(Grouping::Socket),
            elapsed: 0,
            time_basis,
            order: Order { by: Some(charted), is_reversed: false },
            charted,
            ceiling: 1.0,
            rows: Vec::new(),
            wider: Vec::new(),
            occupancy: None,
            notes: Vec::new(),
            remarks: Vec::new(),
        };
        let (snapshots, history) = Default::default();
        let mut monitor = Self {
            machine,
            tables,
            request,
            meter,
            watch,
            resctrl: OccupancyWatch::start(machine, request.cache_label, None),
            topology,
            groupings,
            snapshots,
            reporter: None,
            history,
            notes,
            report,
        };
        monitor.read()?;
        monitor.replay()?;
        Ok(monitor)
    }

    pub fn report(&self) -> &TopReport {
        &self.report
    }

    /// Whether the processes have ended, or the cgroup was removed.
    pub fn target_is_gone(&mut self) -> bool {
        let is_removed = |name: &String| Hierarchy::find().is_ok_and(|hierarchy| hierarchy.path_of(name).is_err());
        self.watch.as_mut().is_some_and(ExitWatch::all_ended) || self.request.cgroup.as_ref().is_some_and(is_removed)
    }

    fn read(&mut self) -> Result<(), StatError> {
        let reading = self.meter.read()?.clone();
        let bytes = reading.counts.iter().map(Vec::len).sum::<usize>() * size_of::<Count>();
        if self.snapshots.len() > (MOST_BYTES / bytes.max(1)).clamp(1, MOST_INTERVALS) {
            self.snapshots.pop_front();
            self.history.pop_front();
        }
        let busy = if self.report.time_basis == TimeBasis::Busy { busy_times() } else { HashMap::default() };
        let occupancy = self.resctrl.as_mut().filter(|_| !self.snapshots.is_empty()).map(OccupancyWatch::report);
        self.snapshots.push_back(Snapshot { reading, busy, occupancy });
        let offline = self.meter.newly_offline();
        if !offline.is_empty() {
            self.notes.push(format!("CPU {offline} went offline, and is no longer counted. Start top again.").into());
        }
        Ok(())
    }

    /// Ends an interval.
    pub fn tick(&mut self) -> Result<(), StatError> {
        self.read()?;
        self.add_interval(self.snapshots.len() - 1)?;
        self.arrange();
        Ok(())
    }

    pub fn next_grouping(&mut self) -> Result<(), StatError> {
        self.report.grouping = self.groupings.after(self.report.grouping);
        self.replay()
    }

    pub fn next_level(&mut self) -> Result<(), StatError> {
        self.report.grouping = self.groupings.level_after(self.report.grouping);
        self.replay()
    }

    /// Changes the order. The sparklines then show the figure that the rows are sorted by.
    pub fn sort(&mut self, order: Order) -> Result<(), StatError> {
        self.report.order = order;
        self.replay()
    }

    /// Starts counting each cgroup on a row's CPUs.
    pub fn neighbours(&self, row: &SummaryRow) -> Result<Neighbours<'a>, StatError> {
        let SummaryRequest { target, cgroup, cache_label, .. } = self.request;
        let request = NeighbourRequest {
            cpus: Some(row.cpus.clone()),
            grouping: Grouping::Global,
            cache_label: *cache_label,
            level: if let Some(Scope::Cache { level, .. }) = row.place.scope() { Some(level) } else { None },
            target,
            cgroup: cgroup.as_deref(),
        };
        Neighbours::start(self.machine, self.tables, request)
    }

    fn replay(&mut self) -> Result<(), StatError> {
        let TopReport { grouping, order, time_basis, .. } = self.report;
        let view = View { grouping, intervals: true, ..self.request.view() };
        let reporter = self.reporter.insert(Reporter::new(&self.meter.plan, self.topology.clone(), view)?);
        reporter.take(&self.meter.plan, &self.snapshots[0].reading)?;
        self.report.remarks = reporter.notes().to_vec();
        let usual = if time_basis == TimeBasis::Cycles { Figure::Share } else { Figure::Busy };
        self.report.charted = order.by.unwrap_or(usual);
        self.history.clear();
        (1..self.snapshots.len()).try_for_each(|end| self.add_interval(end))?;
        self.arrange();
        Ok(())
    }

    /// Computes the rows of the interval that ends at `self.snapshots[end]`, and adds them to the history.
    fn add_interval(&mut self, end: usize) -> Result<(), StatError> {
        let (Some(reporter), before, now) = (&mut self.reporter, &self.snapshots[end - 1], &self.snapshots[end]) else {
            return Ok(());
        };
        let (basis, elapsed) = (self.report.time_basis, now.reading.time.saturating_sub(before.reading.time).max(1));
        let span = Span { basis, elapsed, busy: summary::busy_between(&before.busy, &now.busy) };
        let counts = reporter.take(&self.meter.plan, &now.reading)?.swap_remove(0);
        let mut summary = summary::every_row(&counts, &span, self.machine, self.notes.clone());
        if let Some(occupancy) = now.occupancy.as_ref().filter(|_| self.request.is_whole_machine()) {
            occupancy::add_to_rows(occupancy, &mut summary);
        }
        self.report.occupancy.clone_from(&now.occupancy);
        let SummaryReport { rows, wider, notes, .. } = summary;
        let per_second = |count: Option<u64>| count.map(|count| count as f64 * 1e9 / elapsed as f64);
        let row = |summary: SummaryRow| TopRow {
            // Busy time is counted in scheduler ticks, so it can exceed the length of a short interval.
            busy: (summary.time.filter(|_| basis != TimeBasis::Cycles))
                .map(|time| (time as f64 / elapsed as f64 / summary.cpus.len().max(1) as f64).min(1.0)),
            migrations_per_second: per_second(summary.migrations),
            faults_per_second: per_second(summary.faults),
            history: Vec::new(),
            summary,
        };
        let report = &mut self.report;
        (report.rows, report.wider) = (rows.into_iter().map(row).collect(), wider);
        (report.elapsed, report.notes) = (elapsed, notes);
        self.history.push_back(report.rows.iter().map(|row| row.value(report.charted)).collect());
        Ok(())
    }

    /// Fills in each row's history and the chart's ceiling, and sorts the rows.
    fn arrange(&mut self) {
        let TopReport { rows, order, ceiling, .. } = &mut self.report;
        for (position, row) in rows.iter_mut().enumerate() {
            row.history = self.history.iter().map(|interval| interval.get(position).copied().flatten()).collect();
        }
        *ceiling = round_ceiling(self.history.iter().flatten().flatten().fold(0.0, |peak, value| value.max(peak)));
        let Order { by, is_reversed } = *order;
        let key = |row: &TopRow| by.and_then(|figure| row.value(figure));
        match by {
            None if is_reversed => rows.reverse(),
            // Rows without the figure come last either way.
            _ => rows.order_by(|left, right| match (key(left), key(right)) {
                (Some(left), Some(right)) if is_reversed => left.total_cmp(&right),
                (Some(left), Some(right)) => right.total_cmp(&left),
                (left, right) => right.is_some().cmp(&left.is_some()),
            }),
        }
    }
}

/// The least of 0.1, 0.2, 0.5, 1, 2 and so on that `peak` does not exceed.
fn round_ceiling(peak: f64) -> f64 {
    let mut steps = (0..20).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power) / 10.0));
    steps.find(|&step| step >= peak).unwrap_or(peak)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ceiling_is_round_and_does_not_magnify_an_idle_machine() {
        assert_eq!([0.0, 0.11, 1.0, 21.4, 501.0].map(round_ceiling), [0.1, 0.2, 1.0, 50.0, 1000.0]);
    }
}
