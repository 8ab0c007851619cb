//! Safe wrappers for the Linux calls that the standard library lacks: counters and their ring buffers, child processes,
//! signals, ptrace and the terminal.
//!
//! All of the program's `unsafe` code is here, and each block says why it is sound. Every call goes through libc rather
//! than straight to the kernel, so that tests can preload a library which stands in for the kernel.
#![allow(unsafe_code)]

mod chase;
mod child;
mod counter;
mod files;
mod mapped;
mod process;
pub mod ptrace;
mod ring;
mod signals;
pub mod terminal;

use std::io;

pub use self::chase::Chase;
pub use self::child::{Child, ExecReport, Exit, adopt_orphans, has_children};
pub use self::counter::{Counter, OpenOptions, Owner};
pub use self::files::{
    effective_user, inherited_output, is_open_elsewhere, survive_file_size_limit, without_interruption,
};
pub use self::mapped::SharedBytes;
pub use self::process::{
    Affinity, adopt_descriptor, descriptor_limit, has_file_capabilities, lengthen_backlog, local_time, monotonic_time,
    mount_private_tracefs, raise_descriptor_limit, sync_filesystems, thread_id, tsc_frequency,
};
pub use self::ring::{Ring, page_bytes};
pub use self::signals::{
    Interest, Readiness, Signals, die_of, exit_notifier, wait_for, wait_for_input, wait_for_readiness,
};

/// Turns the -1 of a failed call into its error.
fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The words for an error, without its number.
pub fn describe_error(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}
