//! The exit status that a run passes on from its command.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// How long a workload gets to end after percache passes a signal on to it.
pub const GRACE: Duration = Duration::from_secs(2);

/// Returns the status that a shell reports for a process that this signal killed.
pub fn killed(signal: i32) -> u8 {
    128 + signal as u8
}

/// The status to exit with, after a run that a signal may have stopped.
pub fn exit_status(ended: Option<ExitStatus>, stopped_by: Option<i32>, has_command: bool) -> u8 {
    match (ended, stopped_by) {
        (Some(status), _) => status.signal().map_or(status.code().unwrap_or(0) as u8, killed),
        // Ctrl-C is the usual way to end a run that has no command.
        (None, Some(libc::SIGINT) | None) if !has_command => 0,
        (None, signal) => killed(signal.unwrap_or(libc::SIGTERM)),
    }
}
