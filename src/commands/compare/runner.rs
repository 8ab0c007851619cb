//! Runs a command once and gathers its figures. `compare`, `place` and `c2c --measure` all repeat their commands
//! through a [`Runner`].

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use super::CompareError;
use super::census::{self, Census};
use super::counts::Criteria;
use super::figures::{Figures, totals_view};
use crate::analysis::counts::metrics::{MetricOptions, Selector};
use crate::analysis::counts::{Plan, Reading};
use crate::collect::counters::metrics::{LiveSource, Packed, pack};
use crate::collect::counters::{self, Observer, Request, Schedule, StatError, live_reporter};
use crate::collect::workload::{Launch, ProcessTree, Target, WorkloadError, cannot, killed};
use crate::event::{Resolver, regroup};
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::note::{Note, NoteKind};
use crate::report::compare::Per;
use crate::sys::Signals;

const QUOTED_BYTES: u64 = 2000;
const QUOTED_LINES: usize = 5;
/// How long the processes that a command leaves behind get to finish by themselves.
const PATIENCE: Duration = Duration::from_millis(500);

/// Makes a request for these lists of events and these metrics. Its command is still to be filled in.
pub fn counting_request(
    machine: &Machine,
    tables: &Tables,
    target: Target,
    events: &[String],
    metrics: &[String],
) -> Result<Request, StatError> {
    let resolver = Resolver::new(machine, tables, None);
    let mut groups = Vec::new();
    for list in events {
        groups.extend(resolver.resolve_list(list)?);
    }
    let mut packed = Packed::default();
    if !metrics.is_empty() {
        let mut source = LiveSource::new(&resolver, &target, false);
        let options = MetricOptions { no_threshold: true, ..MetricOptions::default() };
        let bound = Selector { tables, source: &mut source, options, only_core_pmu: None }.select(metrics)?;
        packed = pack(bound, &source, options, &resolver)?;
    }
    Ok(Request::new(target, Vec::new(), regroup(groups, &resolver), packed, machine))
}

/// Returns streams that give a command no input and drop its output. With `keeps_errors`, its standard error goes to a
/// temporary file, for [`last_errors`].
pub fn quiet_streams(keeps_errors: bool) -> Result<[File; 3], WorkloadError> {
    let null = || File::options().read(true).write(true).open("/dev/null").map_err(cannot("open /dev/null"));
    let kept = keeps_errors.then(tempfile::tempfile).and_then(Result::ok);
    Ok([null()?, null()?, kept.map_or_else(null, Ok)?])
}

/// Returns streams that give a command no input, and send all that it prints to percache's standard error.
pub fn shown_streams() -> Result<[File; 3], WorkloadError> {
    let own = || std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned().map(File::from);
    let [input, ..] = quiet_streams(false)?;
    Ok([input, own().map_err(cannot("show the output"))?, own().map_err(cannot("show the output"))?])
}

/// Returns the last lines of a command's standard error, if [`quiet_streams`] has kept any.
pub fn last_errors(streams: Option<&Arc<[File; 3]>>) -> Option<String> {
    let file = &streams?[2];
    let length = file.metadata().ok()?.len();
    let mut bytes = vec![0; length.min(QUOTED_BYTES) as usize];
    file.read_exact_at(&mut bytes, length.saturating_sub(QUOTED_BYTES)).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<String> = text.trim().lines().map(|line| format!("| {line}")).collect();
    (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n"))
}

/// How one run went.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub status: u8,
    /// The status to exit with, if a signal has asked percache to stop.
    pub interrupted: Option<u8>,
    /// Whether it was cut short, by its time limit or by such a signal.
    pub was_stopped: bool,
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Whether the kernel dropped the counters of some program.
    pub lost_counters: bool,
    /// Whether processes were still running after it, and had to be ended.
    pub left_processes: bool,
    /// It is empty unless one was asked for.
    pub census: Census,
}

/// Holds the signals from its first run to its last, so that none is lost between two runs.
pub struct Runner<'a> {
    machine: &'a Machine,
    tables: &'a Tables<'a>,
    signals: Signals,
    pub request: Request,
    pub per: Per,
    notes: Vec<String>,
}

/// Collects the counts of one run.
struct Collector<'a> {
    machine: &'a Machine,
    /// The limits to check against the plan before the command starts.
    criteria: Option<&'a Criteria>,
    /// The processes to take a census of.
    tree: Option<&'a ProcessTree>,
    per: Per,
    figures: &'a mut Figures,
    run: Run,
    notes: &'a mut Vec<String>,
}

fn add_run(figures: &mut Figures, machine: &Machine, plan: &Plan, run: &Reading, per: Per) -> Result<(), StatError> {
    for report in live_reporter(plan, machine, totals_view())?.take(plan, run)? {
        figures.add_wall_time(run.time);
        figures.add(&report, plan, per, run.counting_time);
    }
    if let Some(caches) = &mut figures.per_cache {
        for report in live_reporter(plan, machine, caches.view())?.take(plan, run)? {
            caches.add(&report, plan, per, run.counting_time);
        }
    }
    Ok(())
}

impl Observer for Collector<'_> {
    type Error = CompareError;

    fn begin(&mut self, plan: &Plan) -> Result<(), CompareError> {
        if self.tree.is_some() {
            self.run.census = Census::of_held(plan.threads[0].id);
        }
        let Some(criteria) = self.criteria else { return Ok(()) };
        let mut planned = Figures::new();
        add_run(&mut planned, self.machine, plan, &Reading { last: true, ..Reading::zero(plan) }, Per::Run)?;
        criteria.check(&planned)
    }

    fn reading(&mut self, plan: &Plan, reading: &Reading) -> Result<(), CompareError> {
        if !reading.last {
            self.tree.inspect(|tree| self.run.census.look(tree, plan.threads[0].id));
            return Ok(());
        }
        self.run.lost_counters = reading.dropped.is_some();
        self.run.was_stopped = reading.stopped;
        self.run.seconds = reading.time as f64 / 1e9;
        self.run.cpu_seconds = reading.command_time.unwrap_or_default().total() as f64 / 1e9;
        Ok(add_run(self.figures, self.machine, plan, reading, self.per)?)
    }

    fn note(&mut self, note: Note) {
        // The rows say why an event was not counted, and a process tree ends a command that outlives its signal.
        let is_handled = note.kind == NoteKind::Refusal || note.kind == NoteKind::Outlived && self.tree.is_some();
        if !is_handled && !self.notes.contains(&note.text) {
            self.notes.push(note.text);
        }
    }

    fn progress(&mut self, _: &str) {}
}

impl<'a> Runner<'a> {
    pub fn new(machine: &'a Machine, tables: &'a Tables<'a>, request: Request) -> Result<Self, WorkloadError> {
        let signals = Signals::take_over().map_err(cannot("set up signal handling"))?;
        Ok(Self { machine, tables, signals, request, per: Per::Run, notes: Vec::new() })
    }

    /// Runs the command once, and adds its counts to `figures`. It does not start if `criteria` has a limit on
    /// something that cannot be counted.
    pub fn run(
        &mut self,
        schedule: &Schedule,
        criteria: Option<&Criteria>,
        figures: &mut Figures,
    ) -> Result<Run, CompareError> {
        self.run_within(None, schedule, criteria, figures)
    }

    fn run_within(
        &mut self,
        tree: Option<&ProcessTree>,
        schedule: &Schedule,
        criteria: Option<&Criteria>,
        figures: &mut Figures,
    ) -> Result<Run, CompareError> {
        let Self { machine, tables, signals, request, per, notes } = self;
        let mut collector = Collector { machine, criteria, tree, per: *per, figures, run: Run::default(), notes };
        let ended = counters::run_with(signals, machine, tables, request, schedule, &mut collector)?;
        Ok(Run { status: ended.status, interrupted: ended.stopped_by.map(killed), ..collector.run })
    }

    /// Like [`Self::run`], but no process of the command outlives the call. One that did would disturb the later runs,
    /// and stay pinned after percache has ended.
    pub fn run_alone(
        &mut self,
        launch: Launch,
        takes_census: bool,
        figures: &mut Figures,
    ) -> Result<Run, CompareError> {
        let (timeout, interval) = (launch.time_limit, takes_census.then_some(census::INTERVAL));
        let schedule = Schedule { runs: Some(1), timeout, interval, launch, ..Schedule::default() };
        let tree = ProcessTree::follow();
        let run = self.run_within(Some(&tree), &schedule, None, figures);
        let has_ended = run.as_ref().is_ok_and(|run| !run.was_stopped);
        let leftovers = tree.end(if has_ended { PATIENCE } else { Duration::ZERO });
        let cpu_seconds = leftovers.time.total() as f64 / 1e9;
        run.map(|run| Run { cpu_seconds: run.cpu_seconds + cpu_seconds, left_processes: leftovers.were_ended, ..run })
    }

    /// Gives the signals back, and returns the notes of all the runs.
    pub fn finish(self) -> Vec<String> {
        self.signals.give_back();
        self.notes
    }
}
