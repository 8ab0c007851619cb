//! How the program ends on an error: the message and the status.

use std::io::Write;

use super::flags::UsageError;
use super::output::ReaderLeft;
use crate::collect::sampling::SamplingError;
use crate::event::EventError;
use crate::machine::cgroup::CgroupError;
use crate::machine::{GroupingError, NoSysfs};
use crate::render::text::wrapped;
use crate::stat::StatError;
use crate::stat::metrics::MetricError;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;
pub const FAILED_GATE: u8 = 3;
pub const CANNOT_JUDGE: u8 = 4;

fn of_run(error: &anyhow::Error) -> Option<&StatError> {
    match error.downcast_ref() {
        Some(SamplingError::Run(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}

fn of_event(error: &anyhow::Error) -> Option<&EventError> {
    match of_run(error) {
        Some(StatError::Event(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}

fn is_usage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(MetricError::Unknown { .. }))
        || error.is::<UsageError>()
        || of_event(error).is_some_and(EventError::is_usage)
}

/// Whether the machine lacks or denies something that `doctor` checks.
fn doctor_explains(error: &anyhow::Error) -> bool {
    let stops_run = matches!(
        of_run(error),
        Some(
            StatError::Sysfs(_)
                | StatError::Grouping(GroupingError::NoCaches)
                | StatError::Cgroup(CgroupError::NotMounted)
                | StatError::NothingToCount(_)
                | StatError::CannotRankCgroups(_)
                | StatError::NeverScheduled(_)
                | StatError::TooFewDescriptors { .. }
        )
    );
    let stops_sampling = matches!(
        error.downcast_ref(),
        Some(SamplingError::NoMemoryPmu { .. } | SamplingError::Refused { .. } | SamplingError::TimerRefused { .. })
    );
    stops_run
        || stops_sampling
        || of_event(error).is_some_and(|error| !error.is_usage())
        || error.is::<NoSysfs>()
        || matches!(error.downcast_ref(), Some(GroupingError::NoCaches))
        || matches!(error.downcast_ref(), Some(CgroupError::NotMounted))
}

/// Gives the status to exit with.
pub fn report(error: &anyhow::Error) -> u8 {
    if let Some(error) = error.downcast_ref::<clap::Error>() {
        let _ = error.print();
        return if error.use_stderr() { USAGE } else { 0 };
    }
    // A reader that has seen enough, such as `head`, is no failure.
    if error.is::<ReaderLeft>() {
        return 0;
    }
    let mut message = error.to_string();
    if doctor_explains(error) && !message.contains("percache doctor") {
        message += "\n`percache doctor` shows what works here.";
    }
    let _ = std::io::stderr().write_all(wrapped(&message, "percache: ", "  ").as_bytes());
    if is_usage(error) { USAGE } else { FAILURE }
}
