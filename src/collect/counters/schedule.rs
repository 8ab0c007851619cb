//! When a run counts and reads, and what surrounds its command.

use std::ffi::OsString;
use std::time::Duration;

use super::drops::WatchExecs;
use crate::collect::workload::{ControlSpec, Launch, Start};

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// `None` repeats until interrupted.
    pub runs: Option<u32>,
    pub start: Start,
    pub interval: Option<Duration>,
    pub interval_count: Option<u32>,
    pub timeout: Option<Duration>,
    pub control: Option<ControlSpec>,
    pub pre: Option<OsString>,
    pub post: Option<OsString>,
    pub sync: bool,
    pub visit_cpus: bool,
    /// Standard output carries a recording, so commands must keep off it.
    pub divert_output: bool,
    pub launch: Launch,
    pub watch_execs: WatchExecs,
    /// End as perf does: with its choice of status, and without an error if the run counted nothing. Programs probe
    /// perf with runs that cannot count, and read the answer from the `<not counted>` rows.
    pub as_perf: bool,
}
