//! The statuses with which perf fails, which percache takes over when it is linked as `perf`.
//!
//! Programs tell failures apart by them. toplev, for example, takes percache's usual status 2 to mean that `perf` is
//! Ubuntu's wrapper script and that no perf is installed for this kernel.

use std::env;

use clap::error::ErrorKind;

use super::{command_position, is_linked};
use crate::analysis::counts::metrics::MetricError;
use crate::cli::commands;
use crate::cli::flags::UsageError;
use crate::cli::output::ReaderLeft;
use crate::cli::stat::action::{self, Action};
use crate::collect::counters::StatError;
use crate::collect::workload::WorkloadError;
use crate::event::EventError;
use crate::machine::GroupingError;
use crate::machine::cgroup::CgroupError;

/// A flag, or its value, could not be parsed. The events of `-e` and the cgroups of `-G` are such values.
const BAD_FLAG: u8 = 129;
/// The flags of `stat` ask for something that cannot be done.
const INVALID_REQUEST: u8 = libc::EINVAL as u8;
/// A recording could not be made or read.
const BAD_RECORDING: u8 = 255;
/// What a shell reports for a program that wrote to a closed pipe.
const CLOSED_PIPE: u8 = 128 + libc::SIGPIPE as u8;

/// perf's status for this error, or `None` where percache's own applies.
pub fn failure_status(error: &anyhow::Error) -> Option<u8> {
    if !is_linked() {
        return None;
    }
    let mut words: Vec<_> = env::args_os().collect();
    words.drain(1..command_position(&words));
    let action = action::take(&mut words, commands::for_parsing);
    let command = words.get(1)?.to_str().filter(|name| ["stat", "list", "mem", "c2c"].contains(name))?;
    let counts = command == "stat" && action != Some(Action::Report);
    if let Some(error) = error.downcast_ref::<clap::Error>() {
        let conflicts = matches!(error.kind(), ErrorKind::ArgumentConflict | ErrorKind::MissingRequiredArgument);
        return error.use_stderr().then_some(if counts && conflicts { INVALID_REQUEST } else { BAD_FLAG });
    }
    match error {
        _ if error.is::<ReaderLeft>() => Some(CLOSED_PIPE),
        _ if counts => of_counting(error),
        _ if error.is::<UsageError>() => Some(BAD_FLAG),
        _ => (command != "list").then_some(BAD_RECORDING),
    }
}

fn of_counting(error: &anyhow::Error) -> Option<u8> {
    match error.downcast_ref() {
        Some(StatError::Event(_) | StatError::Cgroup(_)) => Some(BAD_FLAG),
        Some(StatError::Workload(WorkloadError::NoSuchTask { .. }) | StatError::Grouping(_)) => Some(INVALID_REQUEST),
        _ if error.is::<EventError>() => Some(BAD_FLAG),
        _ if error.is::<UsageError>() || error.is::<CgroupError>() || error.is::<GroupingError>() => {
            Some(INVALID_REQUEST)
        }
        // For a metric that does not exist, both programs exit with 2.
        _ => matches!(error.downcast_ref(), Some(MetricError::NoneAvailable(_))).then_some(INVALID_REQUEST),
    }
}
