//! Why a run could not start or go on.

use std::ffi::OsString;
use std::io;

use crate::event::EventError;
use crate::machine::cgroup::CgroupError;
use crate::machine::{GroupingError, NoSysfs};
use crate::sys::describe_error;

#[derive(Debug, thiserror::Error)]
pub enum StatError {
    #[error(transparent)]
    Sysfs(#[from] NoSysfs),
    #[error(transparent)]
    Grouping(#[from] GroupingError),
    #[error(transparent)]
    Cgroup(#[from] CgroupError),
    #[error(transparent)]
    Event(#[from] EventError),
    #[error(transparent)]
    Metric(#[from] super::metrics::MetricError),
    #[error("No supported events found.\n{0}")]
    NothingToCount(String),
    #[error("the cgroups cannot be ranked, which takes counters on whole CPUs\n{0}")]
    CannotRankCgroups(String),
    #[error("nothing was counted: no event ever got a counter\n{0}")]
    NeverScheduled(&'static str),
    #[error("nothing was counted: the run ended before the delay did\nGive -D a shorter one.")]
    EndedDuringDelay,
    #[error("descriptor {0} is not open\nOpen it for percache, as in: percache stat --control fd:{0} ... {0}<>fifo")]
    ClosedControl(i32),
    #[error("there is no {kind} {id}\nCheck the number with `ps -eLf`.")]
    NoSuchTask { kind: &'static str, id: u32 },
    #[error(
        "the group {{{group}}} is too large for the counters of the {pmu} PMU: only its first {fitting} events fit together\nSplit it, or make it weak with {{...}}:W so that its events can take turns."
    )]
    GroupTooLarge { group: String, pmu: String, fitting: usize },
    #[error(
        "the events of the group {{{0}}} are in different cgroups\nGive a group one cgroup, or count it in each with --for-each-cgroup."
    )]
    GroupAcrossCgroups(String),
    #[error("too few file descriptors: these counters need about {needed}, and the hard limit on open files (ulimit -Hn) is {limit}\nRaise it, as with `sudo prlimit --nofile={} --pid $$`, or count fewer events, CPUs or threads.", .needed.next_power_of_two())]
    TooFewDescriptors { needed: usize, limit: u64 },
    #[error("the kernel refused the filter '{filter}' for {event}: {}\nIts fields are in the tracepoint's `format` file, under /sys/kernel/tracing/events.", describe_error(.cause))]
    Filter { event: String, filter: String, cause: io::Error },
    #[error("cannot run '{command}': {}\n{}", describe_error(.cause), if .cause.kind() == io::ErrorKind::NotFound { "Check its spelling, and PATH." } else { "Check that it is a program that you may run." })]
    Exec { command: String, cause: io::Error },
    #[error(
        "cannot follow the command's threads: each event takes a locked buffer on each CPU, and this user may lock too little\nCount fewer events, or allow more with `ulimit -l` or `sudo sysctl kernel.perf_event_mlock_kb=N`."
    )]
    TooLittleLockedMemory,
    #[error("the {option} command '{command}' failed ({status})")]
    Hook { option: &'static str, command: String, status: std::process::ExitStatus },
    #[error("cannot {action}: {}", describe_error(.cause))]
    System { action: String, cause: io::Error },
}

/// For `map_err`: completes "cannot ...".
pub fn cannot(action: impl Into<String>) -> impl FnOnce(io::Error) -> StatError {
    |cause| StatError::System { action: action.into(), cause }
}

pub fn exec_error(command: &[OsString]) -> impl FnOnce(io::Error) -> StatError {
    |cause| StatError::Exec { command: command[0].to_string_lossy().into_owned(), cause }
}
