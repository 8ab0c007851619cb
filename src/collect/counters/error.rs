//! Why a run could not start or go on.

use std::io;

use crate::analysis::counts::metrics::MetricError;
use crate::collect::workload::{TooFewDescriptors, WorkloadError};
use crate::event::EventError;
use crate::machine::cgroup::CgroupError;
use crate::machine::{GroupingError, NoSysfs};
use crate::sys::describe_error;

#[derive(Debug, thiserror::Error)]
pub enum StatError {
    #[error(transparent)]
    Workload(WorkloadError),
    #[error(transparent)]
    Sysfs(#[from] NoSysfs),
    #[error(transparent)]
    Grouping(#[from] GroupingError),
    #[error(transparent)]
    Cgroup(#[from] CgroupError),
    #[error(transparent)]
    Event(#[from] EventError),
    #[error(transparent)]
    Metric(#[from] MetricError),
    #[error("No supported events found.\n{0}")]
    NothingToCount(String),
    #[error("the cgroups cannot be ranked, because that needs counters on whole CPUs\n{0}")]
    CannotRankCgroups(String),
    #[error("nothing was counted: no event ever got a counter\n{0}")]
    NeverScheduled(&'static str),
    #[error("nothing was counted: the run ended before the delay did\nGive -D a shorter delay.")]
    EndedDuringDelay,
    #[error(
        "the group {{{group}}} is too large for the counters of the {pmu} PMU: only its first {fitting} events fit together\nSplit it, or make it weak with {{...}}:W so that its events can take turns."
    )]
    GroupTooLarge { group: String, pmu: String, fitting: usize },
    #[error(
        "the events of the group {{{0}}} are in different cgroups\nGive a group one cgroup, or count it in each with --for-each-cgroup."
    )]
    GroupAcrossCgroups(String),
    #[error(transparent)]
    TooFewDescriptors(#[from] TooFewDescriptors),
    #[error("the kernel refused the filter '{filter}' for {event}: {}\nIts fields are in the tracepoint's `format` file, under /sys/kernel/tracing/events.", describe_error(.cause))]
    Filter { event: String, filter: String, cause: io::Error },
    #[error(
        "cannot follow the command's threads: each event needs a buffer of locked memory on each CPU, and this user's \
         limit is too low\nCount fewer events, or allow more with `ulimit -l` or `sudo sysctl \
         kernel.perf_event_mlock_kb=N`."
    )]
    TooLittleLockedMemory,
    #[error("the {option} command '{command}' failed ({status})")]
    Hook { option: &'static str, command: String, status: std::process::ExitStatus },
}

/// A failure that counting can also have by itself keeps one variant, so that callers match it once.
impl From<WorkloadError> for StatError {
    fn from(error: WorkloadError) -> Self {
        match error {
            WorkloadError::Sysfs(error) => Self::Sysfs(error),
            WorkloadError::NoUsableCpu(reason) => Self::NothingToCount(reason),
            other => Self::Workload(other),
        }
    }
}
