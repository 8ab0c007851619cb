//! A run saved as perf.data, and read back into the same plan and readings that it had live.

mod config;
mod foreign;
mod recorded_metrics;
mod recorder;
mod replay;
mod saved;

pub use self::recorded_metrics::RecordedSource;
pub use self::recorder::{Recorder, common_features};
pub use self::replay::{Replay, ReplayError, recorded_machine};
pub use self::saved::Presentation;
