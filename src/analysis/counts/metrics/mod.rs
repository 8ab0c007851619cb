//! Finds the metrics that the names after `-M` stand for, and binds their formulas to events.

mod names;
mod select;

pub use self::select::{Bound, MetricError, MetricOptions, Selector, Source};

/// More chips or cores than any POWER machine has.
pub const MAX_INSTANCES: u32 = 4096;
