//! Reads a recording of samples: its records, its processes, and their address spaces over time.
//!
//! A sample holds only numbers: a process ID, a time and some addresses. What they mean depends on the `mmap`, `fork`
//! and `exec` records that came before it. The file is not in the order of time, because each CPU has its own buffer.
//! So a recording is read in two stages:
//!
//! 1. [`Recording::open`] walks the file once. `index` notes where the blocks of samples lie and collects every other
//!    record. From those, `tasks` and `space` build the history of each process, which can be asked about any time.
//! 2. Each later pass, such as [`Recording::fold`], reads the blocks on several threads, in no particular order, and
//!    keeps no sample. A [`Locator`] finds each sample's mappings in that history.
//!
//! Arm's SPE writes a trace of packets instead of sample records. `spe` decodes it and `trace` makes samples of it, so
//! a pass sees no difference.

mod blindness;
mod copies;
mod index;
mod line_filter;
mod locator;
mod reader;
mod selection;
mod setting;
mod source;
mod space;
pub mod spe;
mod tasks;
mod trace;

pub use self::blindness::Blindness;
pub use self::index::Switch;
pub use self::line_filter::LineFilter;
pub use self::locator::{Locator, Owner, ResolvedAddress, is_kernel_address};
pub use self::reader::{Progress, Recording, TimedRecord, worker_count};
pub use self::selection::Selection;
pub use self::source::DataSource;
pub use self::space::{FileId, Mapping};
pub use self::tasks::{KERNEL_NAME, ProcessId, Tasks};
pub use crate::perfdata::sample::{Mode, Sample};

/// Hashes a key to one of the 256 entries of a small direct-mapped cache.
#[inline(always)]
pub fn slot(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
}
