//! `compare`: measures or reads two sides, and works out what changed between them.
//!
//! There are three ways in. `commands` runs two commands, and `recordings` reads two recordings of counts. Both gather
//! `figures`, which `counts` compares by means of `statistics` and checks against the `limits` of a gate. `findings`
//! compares the contended lines in two recordings of samples.
//!
//! `place` and `c2c --measure` are experiments of the same kind, and share the `runner` and the `statistics`.
//!
//! A gate has three outcomes: it passes, fails, or cannot judge. Noise and missing counts give the third, so that a
//! gate never passes what it could not see.

pub mod census;
mod commands;
mod counts;
mod figures;
mod findings;
mod growth;
mod limits;
mod machines;
mod patterns;
mod per_cache;
mod ranks;
mod recordings;
pub mod runner;
mod runs;
mod shell;
pub mod statistics;

pub use self::commands::{Benchmark, compare_commands};
pub use self::counts::{Criteria, paired_changes};
pub use self::figures::Figures;
pub use self::findings::{Sampled, compare_findings};
pub use self::limits::Limit;
pub use self::patterns::Loops;
pub use self::recordings::{Counted, compare_counts};
pub use self::shell::is_on_path;
pub use self::statistics::mean_ratio;
use crate::collect::counters::StatError;
use crate::collect::workload::WorkloadError;

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error(transparent)]
    Stat(#[from] StatError),
    #[error(transparent)]
    Workload(#[from] WorkloadError),
    #[error("'{command}' failed with status {status} in {run}, so nothing is compared\n{advice}")]
    CommandFailed { command: String, status: u8, run: String, advice: String },
    #[error("stopped before both commands had been measured")]
    Stopped { status: u8 },
    #[error("the recordings have no event in common\n{0}")]
    NothingInCommon(String),
    #[error("{flag} names {name}, which was not counted\n{advice}")]
    UnknownFigure { flag: &'static str, name: String, advice: String },
    #[error("{flag} names {name}, which was not counted\n{reason}")]
    Uncounted { flag: &'static str, name: String, reason: String },
}
