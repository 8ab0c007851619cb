//! How the program ends on an error: the message and the status.

use std::io::Write;

use super::flags::UsageError;
use super::output::ReaderLeft;
use crate::analysis::counts::metrics::MetricError;
use crate::collect::counters::StatError;
use crate::collect::sampling::SamplingError;
use crate::collect::workload::WorkloadError;
use crate::event::EventError;
use crate::machine::cgroup::CgroupError;
use crate::machine::{GroupingError, NoSysfs};
use crate::render::text::wrapped;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;
pub const FAILED_GATE: u8 = 3;
pub const CANNOT_JUDGE: u8 = 4;

fn of_event(error: &anyhow::Error) -> Option<&EventError> {
    match error.downcast_ref() {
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
        error.downcast_ref(),
        Some(
            StatError::Sysfs(_)
                | StatError::Grouping(GroupingError::NoCaches)
                | StatError::Cgroup(CgroupError::NotMounted)
                | StatError::NothingToCount(_)
                | StatError::CannotRankCgroups(_)
                | StatError::NeverScheduled(_)
                | StatError::TooFewDescriptors(_)
        )
    );
    let stops_sampling = matches!(
        error.downcast_ref(),
        Some(
            SamplingError::Workload(WorkloadError::Sysfs(_) | WorkloadError::NoUsableCpu(_))
                | SamplingError::Cgroup(CgroupError::NotMounted)
                | SamplingError::TooFewDescriptors(_)
                | SamplingError::NoMemoryPmu { .. }
                | SamplingError::Refused { .. }
                | SamplingError::TimerRefused { .. }
        )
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
    // This error's own advice already points to `doctor`.
    let names_doctor = matches!(of_event(error), Some(EventError::MissingPmu { driver_is_loaded: true, .. }));
    if doctor_explains(error) && !names_doctor {
        message += "\n`percache doctor` shows what works here.";
    }
    let _ = std::io::stderr().write_all(wrapped(&message, "percache: ", "  ").as_bytes());
    if is_usage(error) { USAGE } else { FAILURE }
}
