//! Folds and ranks accesses for `mem` and `c2c`.

mod blind_spots;
pub mod c2c;
mod contended;
mod findings;
pub mod gate;
mod health;
mod inspect;
mod keep;
pub mod mem;
mod programs;
mod sets;
mod timed;

pub use self::findings::{findings, source_line};
pub use self::health::{recording_notes, require_memory_samples};
pub use self::inspect::Inspector;
pub use self::keep::keep_names;
