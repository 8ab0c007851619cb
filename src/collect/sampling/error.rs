//! Why a recording could not start or go on.

use std::io;

use crate::collect::workload::{TooFewDescriptors, WorkloadError};
use crate::draft;
use crate::event::EventError;
use crate::machine::NoSysfs;
use crate::machine::cgroup::CgroupError;
use crate::perfdata::Destination;
use crate::sys::describe_error;

#[derive(Debug, thiserror::Error)]
pub enum SamplingError {
    /// What can go wrong with any run: its command, its target, its descriptors.
    #[error(transparent)]
    Workload(#[from] WorkloadError),
    #[error(transparent)]
    Cgroup(#[from] CgroupError),
    #[error(transparent)]
    TooFewDescriptors(#[from] TooFewDescriptors),
    #[error(transparent)]
    Event(EventError),
    /// The flags ask for what cannot be had.
    #[error("{0}")]
    Usage(String),
    #[error(
        "cannot sample loads and stores here\n{advice}\n`percache mem` and `percache c2c` still work, with --sampler \
         timer."
    )]
    NoMemoryPmu { advice: String },
    #[error("cannot sample {event}: {reason}")]
    Refused { event: String, reason: String },
    #[error(
        "cannot sample by timer: {reason}\nIf that cannot be changed, `--sampler ptrace` still finds false sharing. \
         It stops the program's threads, which can cut their system calls short and so change what the program does."
    )]
    TimerRefused { reason: String },
    #[error(
        "cannot map a buffer of {kib} KiB for each CPU: {}\nChoose a smaller one with -m, or allow more locked memory with `ulimit -l` or \
         `sudo sysctl kernel.perf_event_mlock_kb=N`.", describe_error(.cause)
    )]
    Buffer { kib: usize, cause: io::Error },
    #[error("cannot write the recording to {destination}: {}\n{}", describe_error(.cause), write_advice(.destination, .cause, *.has_records))]
    Write { destination: Destination, cause: io::Error, has_records: bool },
}

fn write_advice(destination: &Destination, cause: &io::Error, has_records: bool) -> &'static str {
    match destination {
        Destination::Temporary => "Make room there, or name another folder in TMPDIR.",
        _ if has_records => {
            "What was written is kept, and can be read. Make room there, compress with -z, or choose another file with -o."
        }
        _ => draft::advice(cause),
    }
}

impl From<NoSysfs> for SamplingError {
    fn from(error: NoSysfs) -> Self {
        Self::Workload(error.into())
    }
}

impl From<EventError> for SamplingError {
    fn from(error: EventError) -> Self {
        Self::Event(match error {
            EventError::RefusedTerm { event, term, .. } => EventError::RefusedTerm {
                event,
                term,
                advice: "Drop it. Flags such as -F, -g and -i set up every event.",
            },
            other => other,
        })
    }
}

pub fn usage<T>(message: impl Into<String>) -> Result<T, SamplingError> {
    Err(SamplingError::Usage(message.into()))
}
