//! `mem report`: where loads and stores found their data.

mod annotate;
mod catalog;
mod filter;
mod index;
mod labels;
mod layout;
mod levels;
mod namer;
mod order;
mod overview;
mod raw;
mod sites;
mod tables;
mod tally;
mod wording;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::annotate::{Annotated, Annotator};
pub use self::filter::{Filter, Operation};
pub use self::layout::{Layout, LayoutRequest};
pub use self::namer::Namer;
pub use self::overview::overview;
pub use self::raw::RawSamples;
pub use self::tables::{TableRequest, tables};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
