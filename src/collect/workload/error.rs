//! What can go wrong with any run, whether it counts or samples.

use std::ffi::OsString;
use std::io;

use crate::machine::NoSysfs;
use crate::sys::describe_error;

#[derive(Debug, thiserror::Error)]
pub enum WorkloadError {
    #[error(transparent)]
    Sysfs(#[from] NoSysfs),
    #[error("No supported events found.\n{0}")]
    NoUsableCpu(String),
    #[error("descriptor {0} is not open\nOpen it for percache, as in: percache stat --control fd:{0} ... {0}<>fifo")]
    ClosedControl(i32),
    #[error("there is no {kind} {id}\nCheck the number with `ps -eLf`.")]
    NoSuchTask { kind: &'static str, id: u32 },
    #[error("cannot run '{command}': {}\n{}", describe_error(.cause), if .cause.kind() == io::ErrorKind::NotFound { "Check its spelling, and PATH." } else { "Check that it is a program that you may run." })]
    Exec { command: String, cause: io::Error },
    #[error("cannot {action}: {}", describe_error(.cause))]
    System { action: String, cause: io::Error },
}

/// The run's events need more open files than the hard limit allows.
#[derive(Debug, thiserror::Error)]
#[error("too few file descriptors: these counters need about {needed}, and the hard limit on open files (ulimit -Hn) is {limit}\nRaise it, as with `sudo prlimit --nofile={} --pid $$`, or count fewer events, CPUs or threads.", .needed.next_power_of_two())]
pub struct TooFewDescriptors {
    pub needed: usize,
    pub limit: u64,
}

/// Returns a function for `map_err` that words a system error as "cannot ACTION: CAUSE".
pub fn cannot(action: impl Into<String>) -> impl FnOnce(io::Error) -> WorkloadError {
    |cause| WorkloadError::System { action: action.into(), cause }
}

/// Returns a function for `map_err` that words a failure to start this command.
pub fn exec_error(command: &[OsString]) -> impl FnOnce(io::Error) -> WorkloadError {
    |cause| WorkloadError::Exec { command: command[0].to_string_lossy().into_owned(), cause }
}
