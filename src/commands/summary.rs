//! `summary`: the `cache` metrics for each last-level cache, with the time that was spent there.

use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::unheard::Unheard;
use super::waits;
use crate::analysis::counts::metrics::{MetricOptions, Selector};
use crate::analysis::counts::{Plan, Reading, Reporter, View};
use crate::collect::counters::metrics::{LiveSource, pack};
use crate::collect::counters::{self, Observer, Request, Schedule, StatError, WatchExecs, live_reporter};
use crate::collect::sampling::{self, Alongside, Choice, Outcome, SamplingError};
use crate::collect::workload::Target;
use crate::commands::neighbours::{NeighbourRequest, Neighbours};
use crate::commands::occupancy::{self, OccupancyWatch};
use crate::commands::worst_cache::worst;
use crate::event::Resolver;
use crate::event_tables::{CACHE_GROUP, Tables};
use crate::machine::cgroup::{Cgroup, Hierarchy};
use crate::machine::process::busy_times;
use crate::machine::{CacheLabel, CacheLevel, CpuSet, Grouping, GroupingError, Machine, Scope};
use crate::note::{Note, NoteKind};
use crate::report::metric::{MetricSource, MetricValue};
use crate::report::neighbours::NeighbourReport;
use crate::report::occupancy::OccupancyReport;
use crate::report::stat::{Period, Place, Row, StatReport};
use crate::report::summary::{SummaryReport, SummaryRow, TimeBasis};
use crate::sorting::SortedMap;

/// A cache with less than this share of the time, and of its own CPUs' time, counts as idle.
const IDLE_SHARE: f64 = 0.005;
/// How often `--neighbours` looks for new cgroups.
const SURVEY_INTERVAL: Duration = Duration::from_millis(250);

pub const NO_CACHES: &str = "The kernel describes no caches, so there is a row for each socket.";

pub struct SummaryRequest {
    pub target: Target,
    pub cgroup: Option<String>,
    pub command: Vec<OsString>,
    pub timeout: Option<Duration>,
    pub cache_label: CacheLabel,
    /// Send the command's standard output to standard error.
    pub diverts_output: bool,
    /// Also rank the cgroups on each cache.
    pub neighbours: bool,
}

impl SummaryRequest {
    pub fn view(&self) -> View {
        View { cache_label: self.cache_label, ..View::of_totals(Grouping::Global) }
    }

    /// Whether every task is counted. Only then do the figures of resctrl belong in the rows.
    pub fn is_whole_machine(&self) -> bool {
        self.target == Target::Cpus(None) && self.cgroup.is_none()
    }

    pub fn cgroup_subject(&self) -> Option<String> {
        self.cgroup.as_ref().map(|cgroup| format!("cgroup '{cgroup}'"))
    }
}

/// What is known about a period of time besides its counts.
pub struct Span {
    pub basis: TimeBasis,
    pub elapsed: u64,
    /// Each CPU's busy time in it.
    pub busy: HashMap<u32, u64>,
}

pub fn busy_between(before: &HashMap<u32, u64>, now: &HashMap<u32, u64>) -> HashMap<u32, u64> {
    now.iter().filter_map(|(cpu, now)| Some((*cpu, now.saturating_sub(*before.get(cpu)?)))).collect()
}

pub fn totals_note(too_few_descriptors: &StatError) -> String {
    format!("These are totals, because a row for each cache takes {too_few_descriptors}")
}

struct Collector<'a> {
    machine: &'a Machine,
    tables: &'a Tables<'a>,
    request: &'a SummaryRequest,
    view: View,
    reporter: Option<Reporter>,
    report: Option<StatReport>,
    neighbours: Option<Neighbours<'a>>,
    ranking: Option<NeighbourReport>,
    is_sampled: bool,
    sampler: Option<Result<Alongside, SamplingError>>,
    samples: Option<Result<Outcome, SamplingError>>,
    /// The same counts as `report`, without a division into places.
    total: Option<StatReport>,
    resctrl: Option<OccupancyWatch>,
    occupancy: Option<Rc<OccupancyReport>>,
    notes: Vec<Note>,
    /// Each CPU's busy time. It holds the total at the start until the run ends, and then the time during the run.
    busy: HashMap<u32, u64>,
}

impl Observer for Collector<'_> {
    type Error = StatError;

    fn begin(&mut self, plan: &Plan) -> Result<(), StatError> {
        let reporter = self.reporter.insert(live_reporter(plan, self.machine, self.view.clone())?);
        self.notes.extend(reporter.notes().iter().cloned().map(Note::from));
        if self.request.neighbours {
            let SummaryRequest { target, cgroup, cache_label, .. } = self.request;
            let (grouping, cgroup) = (self.view.grouping, cgroup.as_deref());
            let request =
                NeighbourRequest { cpus: None, grouping, cache_label: *cache_label, level: None, target, cgroup };
            self.neighbours = Some(Neighbours::start(self.machine, self.tables, request)?);
        }
        if self.is_sampled {
            let target = self.request.target.clone();
            let command = (target == Target::Command).then(|| plan.threads[0].id);
            let request = sampling::Request::for_sharing(Choice::Timer, self.request.command.clone());
            self.sampler =
                Some(Alongside::start(sampling::Request { target, for_sharing: false, ..request }, command, Unheard));
        }
        if self.request.neighbours || self.request.is_whole_machine() {
            self.resctrl = OccupancyWatch::start(self.machine, self.request.cache_label, None);
        }
        self.busy = busy_times();
        Ok(())
    }

    fn reading(&mut self, plan: &Plan, reading: &Reading) -> Result<(), StatError> {
        if !reading.last {
            return self.neighbours.as_mut().map_or(Ok(()), Neighbours::follow_changes);
        }
        self.busy = busy_between(&self.busy, &busy_times());
        self.samples = self.sampler.take().map(|sampler| sampler?.finish());
        self.occupancy = self.resctrl.as_mut().map(OccupancyWatch::report);
        self.total = live_reporter(plan, self.machine, self.request.view())?.take(plan, reading)?.pop();
        self.ranking = self.neighbours.take().map(|mut neighbours| neighbours.take_report()).transpose()?;
        self.report = self
            .reporter
            .as_mut()
            .map(|reporter| reporter.take(plan, reading))
            .transpose()?
            .and_then(|mut reports| reports.pop());
        Ok(())
    }

    fn note(&mut self, note: Note) {
        self.notes.push(note);
    }

    fn progress(&mut self, _: &str) {}
}

pub fn time_basis(request: &SummaryRequest, machine: &Machine) -> Result<TimeBasis, StatError> {
    // The idle task is in the machine's root cgroup.
    let is_root = |name| Cgroup::tidy_name(name) == "/" && Hierarchy::find().is_ok_and(|all| all.is_whole());
    if request.cgroup.as_deref().is_some_and(|name| !is_root(name)) || !matches!(request.target, Target::Cpus(_)) {
        return Ok(TimeBasis::Running);
    }
    // A CPU's clock runs while it idles too. Some containers rewrite /proc/stat to hide CPUs.
    let listed = busy_times();
    let complete = machine.online()?.iter().all(|cpu| listed.contains_key(&cpu));
    Ok(if complete || machine.core_pmus().is_empty() { TimeBasis::Busy } else { TimeBasis::Cycles })
}

pub fn stat_request(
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
    counted.follows_children = true;
    for event in counted.groups.iter_mut().flat_map(|group| &mut group.events) {
        event.cgroup.clone_from(&request.cgroup);
    }
    Ok(counted)
}

/// Runs the measurement, and returns the report and the status to exit with. With `is_sampled`, the timer also samples
/// the command or the processes.
pub fn summarize<'a>(
    machine: &'a Machine,
    tables: &'a Tables<'a>,
    request: &'a SummaryRequest,
    is_sampled: bool,
) -> Result<(Option<SummaryReport>, u8), StatError> {
    let basis = time_basis(request, machine)?;
    let mut counted = stat_request(request, basis, machine, tables)?;
    let interval = request.neighbours.then_some(SURVEY_INTERVAL);
    let schedule = Schedule {
        runs: Some(1),
        timeout: request.timeout,
        divert_output: request.diverts_output,
        interval,
        // Watching costs a counter on each CPU, which is little beside those that the rows need.
        watch_execs: WatchExecs::Always,
        ..Schedule::default()
    };
    let mut collector = Collector {
        machine,
        tables,
        request,
        view: request.view(),
        reporter: None,
        report: None,
        neighbours: None,
        ranking: None,
        is_sampled,
        sampler: None,
        samples: None,
        total: None,
        resctrl: None,
        occupancy: None,
        notes: Vec::new(),
        busy: HashMap::default(),
    };
    counted.grouping = Grouping::Cache(CacheLevel::Last);
    // If the grouping fails, try again with a coarser one. That is safe, since the command has not started yet.
    let status = loop {
        collector.view.grouping = counted.grouping;
        let (grouping, why) = match counters::run(machine, tables, &counted, &schedule, &mut collector) {
            Err(StatError::Grouping(GroupingError::NoCaches)) if counted.grouping != Grouping::Socket => {
                (Grouping::Socket, NO_CACHES.to_owned())
            }
            Err(error @ StatError::TooFewDescriptors { .. }) if counted.grouping != Grouping::Global => {
                (Grouping::Global, totals_note(&error))
            }
            outcome => break outcome?,
        };
        (counted.grouping, collector.notes) = (grouping, vec![why.into()]);
    };
    let Collector { report: Some(report), total, ranking, occupancy, samples, notes, busy, .. } = collector else {
        return Ok((None, status));
    };
    let elapsed = if let Period::Whole(timing) = &report.period { timing.elapsed } else { 0 };
    let span = Span { basis, elapsed, busy };
    let mut summary = every_row(&report, &span, machine, notes);
    summary.total = total.and_then(|total| every_row(&total, &span, machine, Vec::new()).rows.pop());
    if let Some(occupancy) = occupancy.as_ref().filter(|_| request.is_whole_machine()) {
        occupancy::add_to_rows(occupancy, &mut summary);
    }
    summary.occupancy = occupancy;
    if basis == TimeBasis::Busy && summary.rows.iter().all(|row| row.share.is_none()) {
        summary.notes.push("The run was too short or too idle to show where the CPUs were busy.".to_owned());
    }
    fold_idle_rows(&mut summary);
    summary.waits = samples.map(waits::of);
    summary.worst = worst(&summary.rows);
    summary.subject = request.cgroup_subject().unwrap_or(summary.subject);
    summary.neighbours = ranking.map(|mut ranking| {
        ranking.places.retain(|listed| !summary.idle.contains(&listed.place));
        summary.notes.append(&mut ranking.notes);
        ranking
    });
    Ok((Some(summary), status))
}

/// Builds a summary with a row for every place, including the idle ones.
pub fn every_row(report: &StatReport, span: &Span, machine: &Machine, notes: Vec<Note>) -> SummaryReport {
    let mut places: SortedMap<Option<Scope>, (Vec<&Row>, Vec<MetricValue>)> = SortedMap::new();
    report.rows.iter().for_each(|row| places.entry(row.place.scope()).or_default().0.push(row));
    // The time, migrations and faults come first in each place.
    places.retain(|_, (rows, _)| rows.len() >= 3 && rows[1].series.name.starts_with("cpu-migrations"));
    let mut wider = Vec::new();
    for metric in &report.metrics {
        places.get_mut(&metric.place.scope()).map_or(&mut wider, |(_, metrics)| metrics).push(metric.clone());
    }
    let row = |(rows, metrics): (Vec<&Row>, _)| {
        let (time, migrations, faults) = (rows[0], rows[1], rows[2]);
        let cpus = match &*time.place {
            Place::Scope { cpus, .. } if !cpus.is_empty() => cpus.clone(),
            _ => machine.online().cloned().unwrap_or_default(),
        };
        let busy = || cpus.iter().map(|cpu| span.busy.get(&cpu)).sum();
        // A migration happens in the kernel, so a counter that is confined to user space never sees one.
        let unseen = migrations.series.name.ends_with(":u") && migrations.count == Ok(0);
        SummaryRow {
            place: time.place.clone(),
            time: if span.basis == TimeBasis::Busy { busy() } else { time.count.ok() },
            share: None,
            migrations: migrations.count.ok().filter(|_| !unseen),
            faults: faults.count.ok(),
            metrics,
            cpus,
        }
    };
    let mut rows: Vec<SummaryRow> = places.into_values().map(row).collect();
    let total: u64 = rows.iter().filter_map(|row| row.time).sum();
    rows.iter_mut().for_each(|row| row.share = row.time.filter(|_| total > 0).map(|time| time as f64 / total as f64));

    let mut notes: Vec<String> = notes.into_iter().filter_map(|note| note.text_unless(NoteKind::UserOnly)).collect();
    let user_only = report.rows.iter().any(|row| row.series.name.ends_with(":u"));
    notes.extend(user_only.then(|| {
        "User space only: the kernel's work is not counted, so migrations cannot be seen. \
         To count it too: `sudo sysctl kernel.perf_event_paranoid=1`"
            .to_owned()
    }));
    SummaryReport {
        subject: report.subject.clone(),
        elapsed: span.elapsed,
        time_basis: span.basis,
        rows,
        total: None,
        worst: None,
        occupancy: None,
        idle: Vec::new(),
        idle_cpus: CpuSet::default(),
        wider,
        neighbours: None,
        waits: None,
        notes,
    }
}

fn fold_idle_rows(summary: &mut SummaryReport) {
    let (basis, elapsed) = (summary.time_basis, summary.elapsed);
    let is_of_resctrl = |metric: &MetricValue| metric.info.source == Some(MetricSource::Resctrl);
    let is_idle = |row: &mut SummaryRow| match basis {
        // An L3 holds data even while its CPUs are idle.
        _ if row.metrics.iter().any(is_of_resctrl) => false,
        TimeBasis::Running => row.share == Some(0.0),
        TimeBasis::Busy => row.share.zip(row.time).is_some_and(|(share, busy)| {
            share < IDLE_SHARE && (busy as f64) < IDLE_SHARE * 2.0 * (elapsed * row.cpus.len() as u64) as f64
        }),
        TimeBasis::Cycles => row.share.is_some_and(|share| share < IDLE_SHARE / 5.0),
    };
    let idle: Vec<SummaryRow> = summary.rows.extract_if(.., is_idle).collect();
    summary.idle_cpus = idle.iter().flat_map(|row| row.cpus.iter()).collect();
    summary.idle = idle.into_iter().map(|row| row.place).collect();
}
