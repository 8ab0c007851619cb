//! Runs a request: starts the workload, waits for whatever comes next, and hands over each reading.
//!
//! A command is forked and held before its `exec`. The counters are opened on the held child, and the kernel enables
//! them at the `exec`, so they miss none of the command's work and count none of percache's.
//!
//! One thread then waits for the earliest of several things: a signal, the end of the target, a `--control` command, or
//! the deadline of the delay, the next interval or the timeout. Intervals are timed from the start of the run and not
//! from the previous reading, so they do not drift.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::drops::{self, ExecWatch};
use super::exits::Exits;
use super::open::Opener;
use super::planner::{Planned, plan_run};
use super::schedule::Schedule;
use super::session::Session;
use super::set::inheritance_note;
use super::{Request, StatError};
use crate::analysis::counts::{Dropped, Plan, PlannedEvent, PmuRole, Reading, misses_most};
use crate::collect::workload::{Control, ExitWatch, GRACE, Start, Target, cannot, exec_error, exit_status, killed};
use crate::event_tables::Tables;
use crate::machine::{Machine, policy};
use crate::note::{Note, NoteKind};
use crate::sorting::SortedSet;
use crate::sys::{self, Child, Exit, OpenOptions, Signals};

/// How often to look at what has no descriptor to wait on.
const POLL: Duration = Duration::from_millis(10);

/// Takes what a run produces. An error from it ends the run, and the workload.
pub trait Observer {
    type Error: From<StatError>;

    /// The counters are open, and the workload has not started.
    fn begin(&mut self, plan: &Plan) -> Result<(), Self::Error>;
    /// The workload of the first run has started.
    fn started(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
    fn reading(&mut self, plan: &Plan, reading: &Reading) -> Result<(), Self::Error>;
    /// Receives something that the user should know when reading the counts.
    fn note(&mut self, note: Note);
    /// Receives a message about what is happening now, such as "Events enabled".
    fn progress(&mut self, text: &str);
}

struct Runner<'a, O> {
    machine: &'a Machine,
    tables: &'a Tables<'a>,
    request: &'a Request,
    schedule: &'a Schedule,
    observer: &'a mut O,
    signals: &'a Signals,
    control: Option<Control>,
    /// The signal that asked percache to stop.
    stopped_by: Option<i32>,
    /// The worst loss of counters that the observer has been told of.
    noted_drop: Option<Dropped>,
}

/// The state of one run. With `-r`, each run gets a new one.
struct RunState<'a> {
    session: Session<'a>,
    child: Option<Child>,
    exit: Option<Exit>,
    exits: Option<Exits>,
    execs: Option<ExecWatch>,
    watch: Option<ExitWatch>,
    enable_at: Option<Instant>,
    /// When to stop waiting for a workload that was sent a signal.
    give_up_at: Option<Instant>,
    /// The number of the next interval, which ends that many intervals after the start.
    tick: u32,
    intervals_shown: u32,
}

/// Returns the status to exit with: the workload's, or that of the last run that failed.
pub fn run<O: Observer>(
    machine: &Machine,
    tables: &Tables,
    request: &Request,
    schedule: &Schedule,
    observer: &mut O,
) -> Result<u8, O::Error> {
    let signals = Signals::take_over().map_err(cannot("set up signal handling")).map_err(StatError::from)?;
    let ended = run_with(&signals, machine, tables, request, schedule, observer);
    signals.give_back();
    Ok(ended?.status)
}

pub struct Ended {
    pub status: u8,
    /// The signal that asked percache to stop.
    pub stopped_by: Option<i32>,
}

/// Like [`run`]. A caller with several requests holds the signals itself, and lends them to each.
pub fn run_with<O: Observer>(
    signals: &Signals,
    machine: &Machine,
    tables: &Tables,
    request: &Request,
    schedule: &Schedule,
    observer: &mut O,
) -> Result<Ended, O::Error> {
    let mut planned = plan_run(machine, request)?;
    let control = schedule.control.as_ref().map(Control::open).transpose().map_err(StatError::from)?;
    let mut runner =
        Runner { machine, tables, request, schedule, observer, signals, control, stopped_by: None, noted_drop: None };
    let mut status = 0;
    for number in 0..schedule.runs.unwrap_or(u32::MAX) {
        runner.hook("--pre", schedule.pre.as_ref())?;
        if let Some(signal) = runner.stopped_by {
            return Ok(Ended { status: killed(signal), stopped_by: Some(signal) });
        }
        if schedule.sync {
            sys::sync_filesystems();
        }
        let latest = runner.run_once(&mut planned, number == 0)?;
        if latest != 0 || schedule.as_perf {
            status = latest;
        }
        match runner.hook("--post", schedule.post.as_ref()) {
            Err(error @ StatError::Hook { .. }) => runner.fail_unless_as_perf(error)?,
            result => result?,
        }
        runner.pass_on_signals(None);
        if runner.stopped_by.is_some() {
            break;
        }
    }
    Ok(Ended { status, stopped_by: runner.stopped_by })
}

impl<'a, O: Observer> Runner<'a, O> {
    /// Handles an error that perf does not treat as one. When standing in for perf, it becomes a note.
    fn fail_unless_as_perf(&mut self, error: StatError) -> Result<(), StatError> {
        if !self.schedule.as_perf {
            return Err(error);
        }
        self.observer.note(error.to_string().into());
        Ok(())
    }

    fn hook(&mut self, option: &'static str, script: Option<&OsString>) -> Result<(), StatError> {
        let Some(script) = script else { return Ok(()) };
        let command = ["/bin/sh".into(), "-c".into(), script.clone()];
        let mut child =
            Child::hold(&command, self.signals, self.schedule.divert_output).map_err(exec_error(&command))?;
        child.release().map_err(exec_error(&command))?;
        let status = self.wait_for(&mut child)?.status;
        if status.success() || self.stopped_by.is_some() {
            Ok(())
        } else {
            Err(StatError::Hook { option, command: script.to_string_lossy().into_owned(), status })
        }
    }

    /// Waits for a child that is no longer measured, and passes signals on to it.
    fn wait_for(&mut self, child: &mut Child) -> Result<Exit, StatError> {
        loop {
            self.pass_on_signals(Some(child));
            if let Some(exit) = child.try_wait().map_err(cannot("wait for the command"))? {
                return Ok(exit);
            }
            sys::wait_for_input(&[self.signals.as_fd()], None).map_err(cannot("wait for the command"))?;
        }
    }

    /// Forwards pending signals to the child, except those from the terminal, which it has had already. Says whether
    /// any was sent.
    fn pass_on_signals(&mut self, child: Option<&Child>) -> bool {
        let mut sent = false;
        while let Some(signal) = self.signals.next_stop() {
            self.stopped_by = Some(signal.number);
            if let Some(child) = child.filter(|_| !signal.from_terminal) {
                child.signal(signal.number);
                sent = true;
            }
        }
        sent
    }

    fn run_once(&mut self, planned: &mut Planned, first: bool) -> Result<u8, O::Error> {
        let mut state = self.prepare(planned, first)?;
        self.start(&mut state, &planned.plan)?;
        let announced = if first { self.observer.started() } else { Ok(()) };
        let measured = announced.and_then(|()| self.measure(&mut state, &mut planned.plan));
        // Counting ends with the last reading, whatever the workload does after it.
        let RunState { mut child, exit, give_up_at, session, .. } = state;
        drop(session);
        // perf does not pass on the status of a command that ends while it is printing intervals.
        let drops_status = self.schedule.as_perf && self.schedule.interval.is_some() && exit.is_some();
        let exit = match (exit, &mut child) {
            (None, Some(child)) if measured.is_err() => {
                child.signal(libc::SIGTERM);
                None
            }
            (None, Some(child)) if give_up_at.is_none() => Some(self.wait_for(child)?),
            (None, Some(child)) => {
                let text =
                    format!("The command (pid {}) outlived the signal to stop it, and is still running.", child.id());
                self.observer.note(Note { kind: NoteKind::Outlived, text });
                None
            }
            (exit, _) => exit,
        };
        measured?;
        Ok(if drops_status { 0 } else { exit_status(exit.map(|exit| exit.status), self.stopped_by, child.is_some()) })
    }

    fn prepare(&mut self, planned: &mut Planned, first: bool) -> Result<RunState<'a>, O::Error> {
        let Request { target, command, inherit, .. } = self.request;
        let hold = || self.schedule.launch.hold(command, self.signals, self.schedule.divert_output);
        let child = (!command.is_empty()).then(hold).transpose().map_err(StatError::from)?;
        let own = child.as_ref().filter(|_| *target == Target::Command).map(Child::id);
        if let Some(id) = own {
            planned.plan.threads[0].id = id;
        }
        let options = OpenOptions {
            inherit: *inherit,
            enable_on_exec: own.is_some() && self.schedule.start == Start::AtOnce,
            report_exits: self.request.follows_exits(),
            ..OpenOptions::default()
        };
        let watch = ExitWatch::of(target).filter(|_| child.is_none());
        let mut counters = Opener::new(self.machine, self.tables, planned, options, own.is_some()).open_all()?;
        counters.visit_cpus = self.schedule.visit_cpus;
        let exits = match own.filter(|_| options.report_exits) {
            Some(id) => Some(Exits::watch(&counters, id).map_err(|error| match error.raw_os_error() {
                Some(libc::EPERM) => StatError::TooLittleLockedMemory,
                _ => cannot("follow the command's threads")(error).into(),
            })?),
            None => None,
        };
        let has_counters = planned.plan.events.iter().any(|event| event.encoding.tool().is_none());
        // Where the kernel refuses the watch, a large loss still shows in the command's CPU time.
        let execs = own
            .filter(|_| has_counters)
            .and_then(|id| ExecWatch::open(id, &self.schedule.watch_execs.cpus(self.machine, command)?, *inherit).ok());
        let (notes, copied) = (std::mem::take(&mut planned.notes), counters.copied_per_thread());
        if first {
            notes.into_iter().for_each(|note| self.observer.note(note));
            inheritance_note(copied).filter(|_| *inherit).into_iter().for_each(|note| self.observer.note(note));
            self.observer.begin(&planned.plan)?;
        }
        let session = Session::new(self.machine, target, counters);
        Ok(RunState {
            session,
            child,
            exit: None,
            exits,
            execs,
            watch,
            enable_at: None,
            give_up_at: None,
            tick: 1,
            intervals_shown: 0,
        })
    }

    fn start(&mut self, state: &mut RunState, plan: &Plan) -> Result<(), StatError> {
        state.session.started = Instant::now();
        match self.schedule.start {
            Start::AtOnce if self.request.target == Target::Command => state.session.assume_enabled(),
            Start::AtOnce => state.session.set_enabled(true, plan)?,
            Start::After(delay) => state.enable_at = Some(state.session.started + delay),
            Start::OnCommand => {}
        }
        if self.schedule.start != Start::AtOnce {
            self.observer.progress("Events disabled");
        }
        Ok(state.child.as_mut().map_or(Ok(()), Child::release).map_err(exec_error(&self.request.command))?)
    }

    /// Takes readings until the run is over, and then takes the last one.
    fn measure(&mut self, state: &mut RunState, plan: &mut Plan) -> Result<(), O::Error> {
        while !self.is_over(state)? {
            let (started, timing) = (state.session.started, state.enable_at.is_none());
            let next_interval =
                self.schedule.interval.filter(|_| timing).map(|interval| started + interval * state.tick);
            let timeout =
                self.schedule.timeout.filter(|_| timing && state.give_up_at.is_none()).map(|timeout| started + timeout);
            let now = Instant::now();
            let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
            if is_due(state.enable_at) {
                // As in perf, times count from the end of the delay.
                (state.enable_at, state.session.started) = (None, now);
                self.switch(state, plan, true)?;
            } else if let Some(interval) = self.schedule.interval.filter(|_| is_due(next_interval)) {
                // Intervals that were missed, as under SIGSTOP, become one long one.
                state.tick = ((now - started).as_nanos() / interval.as_nanos()) as u32 + 1;
                state.intervals_shown += 1;
                if self.schedule.interval_count == Some(state.intervals_shown) {
                    break;
                }
                self.emit(state, plan, false)?;
            } else if is_due(timeout) {
                let Some(child) = &state.child else { break };
                child.signal(libc::SIGTERM);
                state.give_up_at = Some(now + GRACE);
            } else {
                let must_poll =
                    state.exits.is_some() || state.watch.as_ref().is_some_and(|watch| watch.descriptor().is_none());
                let deadlines =
                    [state.enable_at, next_interval, timeout, state.give_up_at, must_poll.then(|| now + POLL)];
                self.wait(state, plan, deadlines.into_iter().flatten().min().map(|deadline| deadline - now))?;
            }
        }
        self.emit(state, plan, true)
    }

    fn is_over(&mut self, state: &mut RunState) -> Result<bool, StatError> {
        if self.pass_on_signals(state.child.as_ref()) {
            state.give_up_at.get_or_insert(Instant::now() + GRACE);
        }
        let Some(child) = &mut state.child else {
            return Ok(self.stopped_by.is_some() || state.watch.as_mut().is_some_and(ExitWatch::all_ended));
        };
        state.exit = child.try_wait().map_err(cannot("wait for the command"))?;
        state.session.command_time = state.exit.map(|exit| exit.time);
        Ok(state.exit.is_some() || state.give_up_at.is_some_and(|deadline| deadline <= Instant::now()))
    }

    fn wait(&mut self, state: &mut RunState, plan: &mut Plan, timeout: Option<Duration>) -> Result<(), O::Error> {
        let control = self.control.as_ref().and_then(Control::descriptor);
        let others = [Some(self.signals.as_fd()), state.watch.as_ref().and_then(ExitWatch::descriptor)];
        let rings = state.execs.iter().flat_map(ExecWatch::descriptors);
        let descriptors: Vec<_> = control.into_iter().chain(others.into_iter().flatten()).chain(rings).collect();
        let ready = sys::wait_for_input(&descriptors, timeout).map_err(cannot("wait for the run to end"));
        let commanded = ready.map_err(StatError::from)?[0] && control.is_some();
        state.exits.iter_mut().for_each(Exits::collect);
        state.execs.iter_mut().for_each(ExecWatch::collect);
        for command in self.control.as_mut().filter(|_| commanded).map(Control::receive).unwrap_or_default() {
            match command.as_str() {
                "enable" | "disable" => self.switch(state, plan, command == "enable")?,
                "ping" => {}
                _ => {
                    self.observer.progress(&format!("Unknown control command '{command}': use enable, disable or ping"))
                }
            }
            self.control.iter_mut().for_each(Control::acknowledge);
            if self.schedule.interval.is_some() && matches!(command.as_str(), "enable" | "disable") {
                self.emit(state, plan, false)?;
            }
        }
        Ok(())
    }

    fn switch(&mut self, state: &mut RunState, plan: &Plan, enabled: bool) -> Result<(), StatError> {
        state.session.set_enabled(enabled, plan)?;
        self.observer.progress(if enabled { "Events enabled" } else { "Events disabled" });
        Ok(())
    }

    /// What the latest reading lacks because the kernel dropped counters. `elsewhere` is the share of the time
    /// that was spent on CPUs without counters.
    fn find_drop(&mut self, state: &mut RunState, plan: &Plan, elsewhere: f64) -> Option<Dropped> {
        state.execs.iter_mut().for_each(ExecWatch::collect);
        let counts_all =
            self.request.inherit && self.schedule.start == Start::AtOnce && self.control.is_none() && elsewhere <= 0.01;
        let dropped = match counts_all && misses_most(plan, &state.session.counters.reading) {
            true => Dropped::Command,
            false => state.execs.as_ref()?.dropped()?,
        };
        if self.noted_drop < Some(dropped) {
            self.noted_drop = Some(dropped);
            self.observer.note(drops::note(dropped, state.execs.as_ref()).into());
        }
        Some(dropped)
    }

    fn emit(&mut self, state: &mut RunState, plan: &mut Plan, last: bool) -> Result<(), O::Error> {
        // Collect the exit records before reading. A thread that ends after the read has counts that the totals lack,
        // so they must not be subtracted.
        state.exits.iter_mut().for_each(Exits::collect);
        let reading = state.session.read(plan, last)?;
        let unreported = state.exits.take().map_or(0, |exits| exits.split(plan, reading));
        if unreported > 0 {
            self.observer.note(
                format!(
                    "{unreported} threads were not seen to end, so their counts are included in the first thread's \
                     rows."
                )
                .into(),
            );
        }
        let offline = state.session.newly_offline(plan);
        if !offline.is_empty() {
            self.observer.note(
                format!("CPU {offline} went offline during the run. Its counts cover only the time before that.")
                    .into(),
            );
        }
        let elsewhere = if last { state.session.counters.share_elsewhere() } else { 0.0 };
        if elsewhere > 0.01 {
            self.observer.note(
                format!("The target spent {:.0}% of its time on CPUs that were not counted.", 100.0 * elsewhere).into(),
            );
        }
        let dropped = self.find_drop(state, plan, elsewhere);
        let was_interrupted = state.give_up_at.is_some() || self.stopped_by.is_some();
        let reading = &mut state.session.counters.reading;
        reading.exit_status = state.exit.map(|exit| exit_status(Some(exit.status), None, true));
        reading.stopped = last && state.child.is_some() && (state.exit.is_none() || was_interrupted);
        reading.dropped = dropped;
        self.observer.reading(plan, reading)?;
        let counted = match last {
            true if state.enable_at.is_some() && reading.counting_time == 0 => Err(StatError::EndedDuringDelay),
            true => require_a_counter(plan, reading),
            false => Ok(()),
        };
        Ok(counted.or_else(|error| self.fail_unless_as_perf(error))?)
    }
}

fn require_a_counter(plan: &Plan, reading: &Reading) -> Result<(), StatError> {
    let counted = plan.events.iter().zip(&reading.counts).filter(|(event, _)| event.encoding.tool().is_none());
    let counts = counted.flat_map(|(_, counts)| counts);
    // A task that stays on one kind of core has nothing to count on another.
    let follows_task = |event: &&PlannedEvent| event.role == PmuRole::HybridCore && event.cpus.is_none();
    let kinds: SortedSet<&str> = plan.events.iter().filter(follows_task).map(|event| event.pmu.as_str()).collect();
    if kinds.len() != 1
        && counts.clone().all(|count| count.running == 0)
        && counts.clone().any(|count| count.enabled > 0)
    {
        return Err(StatError::NeverScheduled(match policy::nmi_watchdog_is_on() {
            true => {
                "The NMI watchdog holds one counter. Make groups smaller, or free it:\nsudo sysctl kernel.nmi_watchdog=0"
            }
            false => "Another program holds the counters, or a group needs too many. Make groups smaller.",
        }));
    }
    Ok(())
}
