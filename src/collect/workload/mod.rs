//! What counting and sampling share: the [`Target`] that is measured, and when measuring starts and ends.
//!
//! The target is a command that percache starts, some running processes or threads, or whole CPUs. Measuring starts at
//! once, after a delay, or when another program says so through [`Control`]. It ends with the command if there is one,
//! and otherwise when an [`ExitWatch`] sees the target end or the user interrupts it. [`exit_status`] then gives the
//! status that percache passes on.
//!
//! A command that is repeated as an experiment also has a [`Launch`], which pins it and silences it, and a
//! [`ProcessTree`], which ends whatever it leaves running.
//!
//! Nothing here opens a perf event. Counting and sampling each keep their own loop, because one waits for deadlines and
//! the other for full buffers.

mod control;
mod error;
mod launch;
mod status;
mod target;
mod tree;
mod watch;

pub use self::control::{Control, ControlSpec, Start};
pub use self::error::{TooFewDescriptors, WorkloadError, cannot, exec_error};
pub use self::launch::Launch;
pub use self::status::{GRACE, exit_status, killed};
pub use self::target::{Target, cpus_open_to_target, find_program, find_threads, usable_cpus};
pub use self::tree::ProcessTree;
pub use self::watch::ExitWatch;
