//! The tracer's main loop.
//!
//! A traced thread stops not only when it is asked to, but at every signal, new thread and `exec`, and stays stopped
//! until the tracer answers. So answering stops comes first, and rounds and writes happen in between.

use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::rounds::Rounds;
use super::spaces::Spaces;
use super::stopped::Stopped;
use crate::collect::sampling::file::{SampleFile, Stage, WRITE_EVERY};
use crate::collect::sampling::workload::{UNTIL_INTERRUPTED, Workload};
use crate::collect::sampling::{Request, SamplingError, registers, snapshot};
use crate::collect::workload::{Start, Target, cannot, exec_error};
use crate::machine::policy::{Capability, Policy};
use crate::machine::{maps, process};
use crate::perfdata::emit::RegisterSample;
use crate::perfdata::sample::Origin;
use crate::perfdata::sideband::{Comm, EXIT, FORK, Task};
use crate::perfdata::supplement::Fact;
use crate::sorting::SortedSet;
use crate::sys::ptrace::{self, Stop};
use crate::sys::{self, Child, ExecReport, monotonic_time};

/// A program that does nothing but start threads must not keep the tracer from its signals and its file.
const MAX_STOPS_AT_ONCE: usize = 256;
/// However many threads there are, looking at them takes at most a fifth of the time.
const PAUSE_PER_LOOKING_TIME: u64 = 4;
/// So that a short run can be judged, the first rounds that stop threads come sooner, unless a rate was asked for.
const EAGER_ROUNDS: u64 = 200;
const EAGERNESS: u64 = 6;

const FIRST_WRITE_AFTER: Duration = Duration::from_millis(20);
/// A forked child that runs another program after less CPU time than this is not worth listing, in nanoseconds.
const NEGLIGIBLE_NS: u64 = 5_000_000;

/// The first writes come sooner. The samples are converted then, and generated code can be read only while its
/// program lives. A JVM asks for a `pace` of its own, but each write reads /proc, so it gets only a third of that.
fn write_pause(sampled: Duration, pace: Option<Duration>) -> Duration {
    pace.map_or(sampled.clamp(FIRST_WRITE_AFTER, WRITE_EVERY), |pace| 3 * pace)
}

pub enum Message {
    Note(String),
    Progress(&'static str),
}

pub struct Tracer<'a> {
    request: &'a Request,
    workload: &'a mut Workload,
    file: &'a mut SampleFile,
    messages: Sender<Message>,
    /// Until it is known whether the command could be run.
    exec: Option<ExecReport>,
    /// In nanoseconds.
    period: u64,
    rounds: Rounds,
    spaces: Spaces,
    /// The time of the latest round, and how many of its threads have yet to stop.
    round: (u64, usize),
    /// The mean time from the latest round to the next.
    spacing: u64,
}

impl<'a> Tracer<'a> {
    pub fn new(
        request: &'a Request,
        workload: &'a mut Workload,
        file: &'a mut SampleFile,
        period: u64,
        messages: Sender<Message>,
    ) -> Self {
        Self {
            request,
            workload,
            file,
            messages,
            exec: None,
            period,
            rounds: Rounds::new(),
            spaces: Spaces::new(request.build_ids),
            round: (0, 0),
            spacing: period,
        }
    }

    fn note(&self, text: String) {
        let _ = self.messages.send(Message::Note(text));
    }

    pub fn run(mut self, seized: &[u32]) -> Result<(), SamplingError> {
        if !self.request.for_sharing {
            Fact::SamplesLoneThreads.write(&mut self.file.emitter(0));
        }
        for pid in self.workload.running_processes() {
            snapshot::put_threads(pid, &mut self.file.emitter(0));
        }
        for &id in seized {
            let (owner, name) = (process::status_number(id, "Tgid"), process::thread(id));
            owner.zip(name).into_iter().for_each(|(owner, thread)| self.rounds.add(id, owner, thread.name));
        }
        self.exec = self.workload.release_at_once();
        if self.workload.child.is_none() {
            let _ = self.messages.send(Message::Progress(UNTIL_INTERRUPTED));
        }
        let ran = self.until_over();
        // A thread that was left in the middle of a stop could see an EINTR.
        let deadline = monotonic_time() + WRITE_EVERY.as_nanos() as u64;
        while self.rounds.threads.values().any(|thread| thread.asked.is_some()) && monotonic_time() < deadline {
            std::thread::sleep(Duration::from_nanos(self.period / 4).min(WRITE_EVERY));
            self.answer_stops();
        }
        ran?;
        self.publish_once_started()?;
        self.end_file_round()?;
        for id in Vec::from_iter(self.rounds.threads.keys().copied()) {
            self.retire(id, 0);
        }
        self.file.end(Stage::Recording)
    }

    /// Gives the file its name when the command has started, and fails if that could not be run.
    fn publish_once_started(&mut self) -> Result<(), SamplingError> {
        let has_ended = self.workload.ended.is_some();
        match self.exec.take_if(|report| has_ended || report.has_arrived()).and_then(ExecReport::failure) {
            Some(error) => Err(exec_error(&self.request.command)(error).into()),
            None if self.exec.is_none() && !self.file.is_published() => self.file.publish(),
            None => Ok(()),
        }
    }

    fn end_file_round(&mut self) -> Result<(), SamplingError> {
        self.spaces.refresh(self.file, true);
        if let Some(pid) = self.spaces.hidden {
            self.note(format!(
                "The mappings of process {pid} cannot be read, so nothing can be found in it. It has made itself undumpable, \
                 or is privileged. {}",
                Policy::read().way_to_gain(Capability::Ptrace)
            ));
        }
        self.rounds.read_cpu_times();
        self.file.end(Stage::CompleteRound)
    }

    fn is_over(&self) -> bool {
        let threads = &self.rounds.threads;
        match &self.request.target {
            _ if self.workload.child.is_some() => self.workload.ended.is_some(),
            Target::Threads(ids) => !ids.iter().any(|id| threads.contains_key(id)),
            _ => !threads.values().any(|thread| self.workload.processes.contains(&thread.process)),
        }
    }

    fn until_over(&mut self) -> Result<(), SamplingError> {
        let delay = if let Start::After(delay) = self.request.start { delay.as_nanos() as u64 } else { 0 };
        let start = monotonic_time() + delay;
        let (mut round_at, mut write_at) = (start, 0);
        // The signals are read first: a stop that comes after that ends the next wait.
        loop {
            let is_stopped = self.workload.is_stopped();
            self.publish_once_started()?;
            let has_more = self.answer_stops();
            if (is_stopped || self.is_over())
                && !(self.workload.may_have_leftovers(self.request) && self.file.awaits_leftovers())
            {
                return Ok(());
            }
            let now = monotonic_time();
            let has_work = self.rounds.threads.len() > 1 || !self.request.for_sharing;
            if now >= write_at && (self.round.1 == 0 || now >= round_at) {
                // A thread that stops after this is too late for its round.
                self.round = (0, 0);
                self.end_file_round()?;
                let pause = write_pause(Duration::from_nanos(now.saturating_sub(start)), self.file.pace());
                write_at = now + pause.as_nanos() as u64;
            } else if now >= round_at && has_work {
                self.start_round();
                round_at = now + self.rounds.pause(self.spacing).max(PAUSE_PER_LOOKING_TIME * (monotonic_time() - now));
            } else if !has_more {
                if self.round.1 == 0 {
                    self.spaces.refresh(self.file, false);
                    self.file.inspect();
                    self.file.take_converted(false)?;
                    self.rounds.move_if_due();
                }
                let until = if !has_work {
                    write_at
                } else if self.round.1 > 0 {
                    round_at
                } else {
                    round_at.min(write_at)
                };
                let timeout = Duration::from_nanos(until.saturating_sub(monotonic_time()));
                sys::wait_for_input(&[self.workload.signal_queue()], Some(timeout))
                    .map_err(cannot("wait for the threads"))?;
            }
        }
    }

    fn start_round(&mut self) {
        let runners = self.rounds.runners(self.request.for_sharing);
        let busy: SortedSet<u32> = runners.iter().map(|runner| runner.cpu).collect();
        self.round = (monotonic_time(), 0);
        let is_eager = self.request.rate.is_none() && busy.len() > 1 && self.rounds.parallel_rounds < EAGER_ROUNDS;
        self.spacing = if is_eager { self.period / EAGERNESS } else { self.period };
        // A thread that runs alone shares nothing, so a search for contention spares it the harm that a stop can do.
        if busy.len() < if self.request.for_sharing { 2 } else { 1 } {
            // Whether threads that wait for one CPU share memory shows only in their mappings.
            let crowded = runners.iter().filter(|_| runners.len() > 1);
            crowded.for_each(|runner| self.spaces.note_running(runner.process, runner.id));
            return;
        }
        let asked: Vec<_> = runners.into_iter().filter(|runner| ptrace::interrupt(runner.id).is_ok()).collect();
        for runner in asked {
            let Some(thread) = self.rounds.threads.get_mut(&runner.id) else { continue };
            (thread.asked, self.round.1) = (Some((self.round.0, runner.cpu)), self.round.1 + 1);
            if let Some(name) = runner.new_name {
                thread.name.clone_from(&name);
                self.file.emitter(self.round.0 - 1).comm(&Comm {
                    pid: thread.process,
                    tid: runner.id,
                    name,
                    is_exec: false,
                });
            }
        }
        self.rounds.note_busy(busy);
    }

    /// Handles the threads that have stopped, and resumes them. Returns whether more may be waiting.
    fn answer_stops(&mut self) -> bool {
        for _ in 0..MAX_STOPS_AT_ONCE {
            let Some((id, stop)) = ptrace::next_stop() else { return false };
            // Any stop answers an interrupt.
            let asked = self.rounds.threads.get_mut(&id).and_then(|thread| thread.asked.take());
            let cpu = asked.filter(|(time, _)| *time == self.round.0).map(|(_, cpu)| cpu);
            match stop {
                Stop::Ended(status) => self.ended(id, status),
                Stop::Started(other) if self.rounds.threads.contains_key(&other) || !process::is_running(other) => {}
                Stop::Started(other) => self.meet(other),
                Stop::Exec(earlier) => self.replaced(id, earlier),
                Stop::Group => self.meet(id),
                Stop::Trap | Stop::Signal(_) => self.interrupted(id, cpu),
            }
            ptrace::resume(id, stop);
            self.round.1 -= usize::from(cpu.is_some());
        }
        true
    }

    /// Starts following a thread, unless it is known. A new thread's first stop may come before its parent reports it.
    fn meet(&mut self, id: u32) {
        if self.rounds.threads.contains_key(&id) {
            return;
        }
        let Some((pid, thread)) = process::status_number(id, "Tgid").zip(process::thread(id)) else { return };
        let (time, parent) =
            (monotonic_time(), if pid == id { process::status_number(id, "PPid").unwrap_or(0) } else { pid });
        let mut out = self.file.emitter(time);
        out.task(FORK, Task { pid, parent_pid: parent, tid: id, parent_tid: parent, time });
        out.comm(&Comm { pid, tid: id, name: thread.name.clone(), is_exec: false });
        if pid == id {
            self.spaces.begin(pid, time);
        }
        self.rounds.add(id, pid, thread.name);
    }

    /// Stops following a thread, and gives its process. The samples leave out the time in which a thread runs alone, so
    /// its CPU time is written down, if it is at least `least_ns`.
    fn retire(&mut self, tid: u32, least_ns: u64) -> Option<u32> {
        let thread = self.rounds.remove(tid)?;
        if let Some(cpu_ns) = thread.cpu_ns().filter(|&cpu_ns| cpu_ns >= least_ns) {
            let (pid, start, end) = (thread.process, thread.since, monotonic_time());
            Fact::ThreadTime { pid, time: start, tid, start, end, cpu_ns }.write(&mut self.file.emitter(0));
        }
        Some(thread.process)
    }

    fn ended(&mut self, id: u32, status: std::process::ExitStatus) {
        if self.workload.child.as_ref().map(Child::id) == Some(id) {
            self.workload.ended = Some(status);
        }
        if let Some(pid) = self.retire(id, 0) {
            let time = monotonic_time();
            self.file.emitter(time).task(EXIT, Task { pid, parent_pid: pid, tid: id, parent_tid: id, time });
        }
        self.spaces.end(id);
    }

    /// A thread that runs a new program takes its process's ID, and its own is never heard of again.
    fn replaced(&mut self, pid: u32, earlier: u32) {
        let (time, name) = (monotonic_time(), process::thread(pid).map(|thread| thread.name).unwrap_or_default());
        self.retire(earlier, NEGLIGIBLE_NS);
        self.retire(pid, NEGLIGIBLE_NS);
        self.file.emitter(time).comm(&Comm { pid, tid: pid, name: name.clone(), is_exec: true });
        self.spaces.begin(pid, time);
        let is_denied = |(bit, key, owner): (u32, &str, u32), mode: u32| {
            mode & bit != 0 && process::effective_id(pid, key) != Some(owner)
        };
        if let Ok(file) = maps::program_of(pid).metadata()
            && [(libc::S_ISUID, "Uid", file.uid()), (libc::S_ISGID, "Gid", file.gid())]
                .into_iter()
                .any(|kind| is_denied(kind, file.mode()))
        {
            self.note(format!(
                "'{name}' is a setuid or setgid program, and under ptrace it runs without that privilege."
            ));
        }
        self.rounds.add(pid, pid, name);
    }

    /// Takes a stopped thread's sample, if the present round asked for one. `cpu` is then the CPU that it ran on.
    fn interrupted(&mut self, id: u32, cpu: Option<u32>) {
        self.meet(id);
        let Some(mut stopped) = Stopped::read(id) else { return };
        stopped.restart_interrupted_call();
        let Some(thread) = self.rounds.threads.get(&id).filter(|_| cpu.is_some() && !stopped.is_in_system_call())
        else {
            return;
        };
        let ((ip, stack_pointer), mut stack) = (stopped.ip_and_stack(), [0; registers::STACK_BYTES as usize]);
        let sample = RegisterSample {
            origin: Origin { pid: thread.process, tid: id, time: self.round.0, cpu },
            ip,
            period: self.spacing,
            registers: &stopped.sampled(),
            stack: ptrace::read_memory(id, stack_pointer, &mut stack),
        };
        sample.write(&mut self.file.pending);
        self.spaces.note_sample((thread.process, id), (ip, stack_pointer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_run_is_written_several_times_before_the_usual_pace_sets_in() {
        let times = std::iter::successors(Some(Duration::ZERO), |&time| Some(time + write_pause(time, None)));
        let milliseconds: Vec<_> = times.take(8).map(|time| time.as_millis()).collect();
        assert_eq!(milliseconds, [0, 20, 40, 80, 160, 320, 520, 720]);
    }
}
