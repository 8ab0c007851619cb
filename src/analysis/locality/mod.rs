//! Says where loads and stores found their data: by cache level, by function and by object.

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
