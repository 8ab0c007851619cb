//! What counting and sampling share: the [`Target`] that is measured, and when measuring starts and ends.

mod control;
mod error;
mod status;
mod target;
mod watch;

pub use self::control::{Control, ControlSpec, Start};
pub use self::error::{TooFewDescriptors, WorkloadError, cannot, exec_error};
pub use self::status::{GRACE, exit_status, killed};
pub use self::target::{Target, cpus_open_to_target, find_program, find_threads, usable_cpus};
pub use self::watch::Watch;
