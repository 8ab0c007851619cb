//! Decides when a recording ends: with its command, with the tasks that it is attached to, or on a signal.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::{Observer, Request};
use crate::collect::workload::{
    ExitWatch, GRACE, Target, WorkloadError, cannot, exec_error, exit_status, find_threads,
};
use crate::machine::descendants::Descendants;
use crate::machine::process;
use crate::sorting::SortedSet;
use crate::sys::{self, Child, ExecReport, Signals};

pub const UNTIL_INTERRUPTED: &str = "Sampling. Ctrl-C ends it.";

/// The pipes to another thread, which runs the workload and takes the signals.
pub struct Owner {
    /// The owner closes its end to stop the recording.
    pub ended: PipeReader,
    /// This is closed to tell the owner that the workload may start.
    pub ready: Option<PipeWriter>,
}

/// Where a request to stop comes from.
enum Stops {
    Signals(Signals),
    Owner(Owner),
}

pub struct Workload {
    stops: Stops,
    pub child: Option<Child>,
    /// The threads to sample. Empty for whole CPUs.
    pub threads: Vec<u32>,
    /// The processes of those threads, if they were running before the recording.
    pub processes: SortedSet<u32>,
    /// The processes that those had started before percache attached. Their threads are sampled too.
    pub descendants: SortedSet<u32>,
    /// The descendants that this user may not sample.
    pub hidden_descendants: SortedSet<u32>,
    watch: Option<ExitWatch>,
    is_released: bool,
    pub ended: Option<ExitStatus>,
    /// The signal that asked percache to stop.
    stopped_by: Option<i32>,
    /// When to stop waiting for a command that has a time limit, or that was sent a signal.
    give_up_at: Option<Instant>,
}

/// The threads that the target has now, with those of the processes that it has already started.
fn running_threads(request: &Request) -> Result<(Vec<u32>, Descendants), WorkloadError> {
    let descendants = match &request.target {
        Target::Processes(ids) if request.inherit => Descendants::of(ids),
        _ => Descendants::default(),
    };
    let own = find_threads(&request.target, &request.command)?;
    let threads = own.iter().map(|thread| thread.id).chain(descendants.threads().map(|thread| thread.id)).collect();
    Ok((threads, descendants))
}

impl Workload {
    /// Finds the threads to sample and forks the command, which waits until it is released.
    pub fn hold(request: &Request, observer: &mut dyn Observer) -> Result<Self, WorkloadError> {
        let (threads, descendants) = running_threads(request)?;
        descendants.note_on_hidden().into_iter().for_each(|note| observer.note(note.into()));
        let signals = Signals::take_over().map_err(cannot("set up signal handling"))?;
        let hold = || request.launch.hold(&request.command, &signals, request.diverts_output);
        let child = (!request.command.is_empty()).then(hold).transpose()?;
        let threads = if request.target == Target::Command { child.iter().map(Child::id).collect() } else { threads };
        Ok(Self {
            watch: ExitWatch::of(&request.target).filter(|_| child.is_none()),
            child,
            give_up_at: request.launch.time_limit.map(|limit| Instant::now() + limit),
            ..Self::new(request, threads, descendants, Stops::Signals(signals))
        })
    }

    /// Follows a workload that `owner` runs. `command` is the process of a command that waits for its `exec`.
    pub fn attach(request: &Request, command: Option<u32>, owner: Owner) -> Result<Self, WorkloadError> {
        let (threads, descendants) = running_threads(request)?;
        Ok(Self::new(request, command.map_or(threads, |id| vec![id]), descendants, Stops::Owner(owner)))
    }

    fn new(request: &Request, threads: Vec<u32>, descendants: Descendants, stops: Stops) -> Self {
        let processes = match &request.target {
            Target::Processes(ids) | Target::Threads(ids) => {
                ids.iter().filter_map(|&id| process::status_number(id, "Tgid")).collect()
            }
            _ => SortedSet::new(),
        };
        Self {
            stops,
            child: None,
            threads,
            processes,
            descendants: descendants.visible,
            hidden_descendants: descendants.hidden,
            watch: None,
            is_released: false,
            ended: None,
            stopped_by: None,
            give_up_at: None,
        }
    }

    /// The sampled processes that were there before the recording, and that the kernel will therefore not describe.
    pub fn running_processes(&self) -> Vec<u32> {
        self.processes.union(&self.descendants).into_iter().collect()
    }

    /// Lets the command start without waiting for its `exec`, since a tracer must be free to answer its stops.
    pub fn release_at_once(&mut self) -> Option<ExecReport> {
        self.is_released = true;
        self.child.as_mut()?.release_at_once()
    }

    pub fn release(&mut self, request: &Request) -> Result<(), WorkloadError> {
        self.child.as_mut().map_or(Ok(()), Child::release).map_err(exec_error(&request.command))?;
        self.is_released = true;
        if let Stops::Owner(owner) = &mut self.stops {
            owner.ready = None;
        }
        Ok(())
    }

    pub fn signal_queue(&self) -> BorrowedFd<'_> {
        match &self.stops {
            Stops::Signals(signals) => signals.as_fd(),
            Stops::Owner(owner) => owner.ended.as_fd(),
        }
    }

    /// Each becomes ready when [`Self::is_over`] may have news.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.signal_queue()].into_iter().chain(self.watch.as_ref().and_then(ExitWatch::descriptor))
    }

    /// Passes signals on to the command, and returns whether the recording should stop. Unlike [`Self::is_over`], it
    /// does not check whether the command has ended.
    pub fn is_stopped(&mut self) -> bool {
        let Stops::Signals(signals) = &self.stops else {
            return sys::wait_for_input(&[self.signal_queue()], Some(Duration::ZERO)).is_ok_and(|closed| closed[0]);
        };
        while let Some(signal) = signals.next_stop() {
            self.stopped_by = Some(signal.number);
            if let Some(child) = self.child.as_ref().filter(|_| !signal.from_terminal && self.ended.is_none()) {
                child.signal(signal.number);
                self.give_up_at = self.give_up_at.into_iter().chain([Instant::now() + GRACE]).min();
            }
        }
        match self.child {
            Some(_) => self.ended.is_some() || self.give_up_at.is_some_and(|deadline| deadline <= Instant::now()),
            None => self.stopped_by.is_some(),
        }
    }

    pub fn is_over(&mut self) -> Result<bool, WorkloadError> {
        let is_stopped = self.is_stopped();
        if let Some(child) = self.child.as_mut().filter(|_| self.ended.is_none()) {
            self.ended = child.try_wait().map_err(cannot("wait for the command"))?.map(|exit| exit.status);
        }
        Ok(is_stopped || self.ended.is_some() || self.watch.as_mut().is_some_and(ExitWatch::all_ended))
    }

    /// Whether the command has ended of its own accord, so that processes which it started may outlive it.
    pub fn may_have_leftovers(&self, request: &Request) -> bool {
        request.target == Target::Command && self.ended.is_some() && self.stopped_by.is_none()
    }

    /// Returns the status to exit with. If the recording has failed, the command is sent SIGTERM.
    pub fn finish(self, has_failed: bool, observer: &mut dyn Observer) -> u8 {
        match self.child.as_ref().filter(|_| self.is_released && self.ended.is_none()) {
            Some(child) if has_failed => child.signal(libc::SIGTERM),
            Some(child) => observer.note(
                format!("The command (pid {}) outlived the signal to stop it, and is still running.", child.id())
                    .into(),
            ),
            None => {}
        }
        if let Stops::Signals(signals) = self.stops {
            signals.give_back();
        }
        exit_status(self.ended, self.stopped_by, self.child.is_some())
    }
}
