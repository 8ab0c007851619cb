//! Reads a perf.data file of counts back into the plan and the readings that its run had.
//!
//! The file has perf's own records, so that perf can read it too. Those say too little to repeat a report: they lack
//! the metrics, the cgroups and the reasons for refusals. So percache adds a private block of JSON with the whole plan
//! (`saved`). For a file that perf wrote, or whose private block is damaged, `foreign` infers a plan from the records.
//!
//! A *round* is perf's name for one reading: a STAT record for each counter, and then a STAT_ROUND record.
//! `collect::counters::Recorder` writes the files.

mod config;
mod foreign;
mod recorded_metrics;
mod replay;
mod saved;

pub use self::config::{NUMBERING_VERSION, RunSettings};
pub use self::replay::{Replay, ReplayError, recorded_machine};
pub use self::saved::{Presentation, RoundTrailer, Saved, SavedMachine};
