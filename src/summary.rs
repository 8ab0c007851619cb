//! `summary`: the `cache` metrics for each last-level cache, with the time that was spent there.

use std::collections::HashMap;
use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

use crate::event::Resolver;
use crate::machine::process::busy_times;
use crate::machine::{CacheLabel, CacheLevel, CpuSet, Grouping, GroupingError, Machine};
use crate::report::stat::{Period, Place, Row, StatReport};
use crate::report::summary::{SummaryReport, SummaryRow, TimeBasis};
use crate::stat::metrics::{LiveSource, MetricOptions, Selector, pack};
use crate::stat::{self, Observer, Plan, Reading, Reporter, Request, Schedule, StatError, Target, View};
use crate::table::{CACHE_GROUP, Tables};

/// A cache with less than this share of the time, and of its own CPUs' time, counts as idle.
const IDLE_SHARE: f64 = 0.005;

pub struct SummaryRequest {
    pub target: Target,
    pub cgroup: Option<String>,
    pub command: Vec<OsString>,
    pub timeout: Option<Duration>,
    pub cache_label: CacheLabel,
}

struct Collector<'a> {
    machine: &'a Machine,
    view: View,
    reporter: Option<Reporter>,
    report: Option<StatReport>,
    notes: Vec<String>,
    /// Each CPU's busy time: at the start, and in the end during the run.
    busy: HashMap<u32, u64>,
}

impl Observer for Collector<'_> {
    type Error = StatError;

    fn begin(&mut self, plan: &Plan) -> Result<(), StatError> {
        let reporter = self.reporter.insert(Reporter::on_machine(plan, self.machine, self.view.clone())?);
        self.notes.extend_from_slice(reporter.notes());
        self.busy = busy_times();
        Ok(())
    }

    fn reading(&mut self, plan: &Plan, reading: &Reading) -> Result<(), StatError> {
        let before = std::mem::take(&mut self.busy);
        self.busy = busy_times()
            .into_iter()
            .filter_map(|(cpu, now)| Some((cpu, now.saturating_sub(*before.get(&cpu)?))))
            .collect();
        self.report = self
            .reporter
            .as_mut()
            .map(|reporter| reporter.take(plan, reading))
            .transpose()?
            .and_then(|mut reports| reports.pop());
        Ok(())
    }

    fn note(&mut self, text: String) {
        self.notes.push(text);
    }

    fn progress(&mut self, _: &str) {}
}

fn time_basis(request: &SummaryRequest, machine: &Machine) -> Result<TimeBasis, StatError> {
    if request.cgroup.is_some() || !matches!(request.target, Target::Cpus(_)) {
        return Ok(TimeBasis::Running);
    }
    // A CPU's clock runs while it idles too. Some containers rewrite /proc/stat to hide CPUs.
    let listed = busy_times();
    let complete = machine.online()?.iter().all(|cpu| listed.contains_key(&cpu));
    Ok(if complete || machine.core_pmus().is_empty() { TimeBasis::Busy } else { TimeBasis::Cycles })
}

fn stat_request(
    request: &SummaryRequest,
    basis: TimeBasis,
    machine: &Machine,
    tables: &Tables,
) -> Result<Request, StatError> {
    let resolver = Resolver::new(machine, tables, None);
    let time = match basis {
        TimeBasis::Cycles => "cycles",
        _ if matches!(request.target, Target::Cpus(_)) => "cpu-clock",
        _ => "task-clock",
    };
    let groups = resolver.resolve_list(&format!("{time},cpu-migrations,page-faults"))?;
    let (mut source, options) =
        (LiveSource::new(&resolver, &request.target, request.cgroup.is_some()), MetricOptions::default());
    let bound =
        Selector { tables, source: &mut source, options, only_core_pmu: None }.select(&[CACHE_GROUP.to_owned()])?;
    let mut counted = Request::new(
        request.target.clone(),
        request.command.clone(),
        groups,
        pack(bound, &source, options, &resolver)?,
        machine,
    );
    for event in counted.groups.iter_mut().flat_map(|group| &mut group.events) {
        event.cgroup.clone_from(&request.cgroup);
    }
    Ok(counted)
}

/// Also returns the status to exit with.
pub fn summarize(
    machine: &Machine,
    tables: &Tables,
    request: &SummaryRequest,
) -> Result<(Option<SummaryReport>, u8), StatError> {
    let basis = time_basis(request, machine)?;
    let mut counted = stat_request(request, basis, machine, tables)?;
    let schedule = Schedule { runs: Some(1), timeout: request.timeout, ..Schedule::default() };
    let view = View { cache_label: request.cache_label, scale: true, hybrid_merge: true, runs: 1, ..View::default() };
    let mut collector =
        Collector { machine, view, reporter: None, report: None, notes: Vec::new(), busy: HashMap::new() };
    counted.grouping = Grouping::Cache(CacheLevel::Last);
    // Both of these failures come before the command starts.
    let status = loop {
        collector.view.grouping = counted.grouping;
        let (grouping, why) = match stat::run(machine, tables, &counted, &schedule, &mut collector) {
            Err(StatError::Grouping(GroupingError::NoCaches)) if counted.grouping != Grouping::Socket => {
                (Grouping::Socket, "The kernel describes no caches, so there is a row for each socket.".to_owned())
            }
            Err(error @ StatError::TooFewDescriptors { .. }) if counted.grouping != Grouping::Global => {
                (Grouping::Global, format!("These are totals, because a row for each cache takes {error}"))
            }
            outcome => break outcome?,
        };
        (counted.grouping, collector.notes) = (grouping, vec![why]);
    };
    let mut summary = collector.report.take().map(|report| build(&report, basis, collector));
    if let Some((summary, cgroup)) = summary.as_mut().zip(request.cgroup.as_ref()) {
        summary.subject = format!("cgroup '{cgroup}'");
    }
    Ok((summary, status))
}

fn build(report: &StatReport, basis: TimeBasis, collector: Collector) -> SummaryReport {
    let elapsed = if let Period::Whole(timing) = &report.period { timing.elapsed } else { 0 };
    // The time, migrations and faults come first in each place.
    let places = report.rows.chunk_by(|left, right| left.place == right.place);
    let own_rows = places.filter_map(|rows| {
        rows.first_chunk().filter(|[_, second, _]| second.series.name.starts_with("cpu-migrations"))
    });
    let metrics_at =
        |place: &Rc<Place>| report.metrics.iter().filter(|metric| metric.place == *place).cloned().collect();
    let row = |[time, migrations, faults]: &[Row; 3]| {
        let cpus = match &*time.place {
            Place::Scope { cpus, .. } if !cpus.is_empty() => cpus.clone(),
            _ => collector.machine.online().cloned().unwrap_or_default(),
        };
        let busy = || cpus.iter().map(|cpu| collector.busy.get(&cpu)).sum();
        // The kernel counts a migration as its own doing, so a count of user space never sees one.
        let unseen = migrations.series.name.ends_with(":u") && migrations.count == Ok(0);
        SummaryRow {
            place: time.place.clone(),
            time: if basis == TimeBasis::Busy { busy() } else { time.count.ok() },
            share: None,
            migrations: migrations.count.ok().filter(|_| !unseen),
            faults: faults.count.ok(),
            metrics: metrics_at(&time.place),
            cpus,
        }
    };
    let mut rows: Vec<SummaryRow> = own_rows.map(row).collect();
    let total: u64 = rows.iter().filter_map(|row| row.time).sum();
    rows.iter_mut().for_each(|row| row.share = row.time.filter(|_| total > 0).map(|time| time as f64 / total as f64));
    let places: Vec<Rc<Place>> = rows.iter().map(|row| row.place.clone()).collect();

    let is_idle = |row: &SummaryRow| match basis {
        TimeBasis::Running => row.share == Some(0.0),
        TimeBasis::Busy => row.share.zip(row.time).is_some_and(|(share, busy)| {
            share < IDLE_SHARE && (busy as f64) < IDLE_SHARE * 2.0 * (elapsed * row.cpus.len() as u64) as f64
        }),
        TimeBasis::Cycles => row.share.is_some_and(|share| share < IDLE_SHARE / 5.0),
    };
    let (idle, rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_idle);
    let mut notes = collector.notes;
    notes.retain(|note| !note.starts_with("Events marked :u"));
    let user_only = report.rows.iter().any(|row| row.series.name.ends_with(":u"));
    notes.extend(user_only.then(|| "User space only, where migrations cannot be seen. For the kernel's share too: `sudo sysctl kernel.perf_event_paranoid=1`".to_owned()));
    notes.extend(
        (total == 0 && basis == TimeBasis::Busy)
            .then(|| "The run was too short or too idle to show where the CPUs were busy.".to_owned()),
    );
    SummaryReport {
        subject: report.subject.clone(),
        elapsed,
        time_basis: basis,
        idle_cpus: idle.iter().flat_map(|row| row.cpus.iter()).collect::<CpuSet>(),
        idle: idle.into_iter().map(|row| row.place).collect(),
        rows,
        wider: report.metrics.iter().filter(|metric| !places.contains(&metric.place)).cloned().collect(),
        notes,
    }
}
