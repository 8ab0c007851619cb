//! From the names after `-M` to bound formulas, and to the groups of events that feed them.

mod live;
mod names;
mod packing;
mod select;

pub use self::live::{LiveSource, MAX_INSTANCES, count_instances};
pub use self::packing::{Packed, pack};
pub use self::select::{MetricError, MetricOptions, Selector, Source};
