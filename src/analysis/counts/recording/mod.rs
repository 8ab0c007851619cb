//! A run saved as perf.data, and read back into the same plan and readings that it had live.

mod config;
mod foreign;
mod recorded_metrics;
mod replay;
mod saved;

pub use self::config::{Config, NUMBERING_VERSION};
pub use self::replay::{Replay, ReplayError, recorded_machine};
pub use self::saved::{Presentation, RoundTrailer, Saved, SavedMachine};
