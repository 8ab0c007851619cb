//! Folds and ranks accesses for `mem` and `c2c`.

mod health;

pub use self::health::{recording_notes, require_memory_samples};
