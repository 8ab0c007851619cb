//! Turns what was collected into reports. Nothing here needs the recorded machine, or asks its kernel for anything.
//!
//! | Folder | Answers |
//! |---|---|
//! | `advice` | How is a new layout written in the program's language? |
//! | `contention` | Which cache lines do threads fight over, and what should change? |
//! | `counts` | How often did each event happen, and in which cache, core or thread? |
//! | `gate` | Which findings fail a build, and which does the baseline accept? |
//! | `locality` | Where do loads and stores get their data? |
//! | `perf_tables` | What would `perf c2c report` and `perf mem report` print? |

pub mod advice;
pub mod contention;
pub mod counts;
mod declared;
pub mod gate;
mod health;
pub mod locality;
mod missing_names;
mod moved_lines;
pub mod perf_tables;
mod region;
mod source;

pub use self::health::{NoMemorySamples, recording_notes, require_accesses, require_memory_samples};
use self::missing_names::debug_info_advice;
use self::region::region_of;
use self::source::SourceSite;
pub use self::source::source_line;

fn greatest_common_divisor(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}
