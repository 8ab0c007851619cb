//! The sorted tables and the raw dump of `perf mem report`.

mod aggregate;
mod catalog;
mod index;
mod labels;
mod layout;
mod order;
mod raw;
mod tables;
mod wording;

pub use self::layout::{Layout, LayoutRequest};
pub use self::raw::RawSamples;
pub use self::tables::{TableRequest, tables};
