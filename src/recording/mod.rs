//! Reads a recording of samples: its records, its processes, and their address spaces over time.
//!
//! A first pass notes where the samples are and builds the address spaces, versioned by time. Each
//! later pass folds the blocks of samples in parallel, in no order and without keeping any.

mod blindness;
mod copies;
mod index;
mod locator;
mod recording;
mod setting;
mod source;
mod space;
pub mod spe;
mod tasks;
mod trace;

pub use self::blindness::Blindness;
pub use self::index::Switch;
pub use self::locator::{Locator, Owner, ResolvedAddress, is_kernel_address};
pub use self::recording::{Progress, Recording, TimedRecord, worker_count};
pub use self::source::DataSource;
pub use self::space::{FileId, Mapping};
pub use self::tasks::{KERNEL_NAME, ProcessId, Tasks};
pub use crate::perfdata::sample::{Mode, Sample};

/// Spreads keys over the 256 entries of a small cache.
#[inline(always)]
pub fn slot(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
}
