//! Says where loads and stores found their data: by cache level, by function and by data object.
//!
//! `overview` is the default view of `mem report`. In one pass, it gives each sample a level (`levels`) and a function
//! and an object (`sites`), and counts it in a histogram of latencies. `annotate` describes single samples in the same
//! terms, for `export`.
//!
//! Symbolizing is far slower than reading a sample, so both look each instruction up once and cache the result. perf's
//! tables for `mem` share `filter`, `symbolizer` and `numbering` with this folder.

mod annotate;
pub(super) mod filter;
mod levels;
pub(super) mod numbering;
mod overview;
mod sites;
pub(super) mod symbolizer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::annotate::{Annotated, Annotator};
pub use self::filter::{Filter, Operation};
pub use self::overview::overview;
pub use self::symbolizer::SampleSymbolizer;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
