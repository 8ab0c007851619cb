//! The sorted tables and the raw dump of `perf mem report`.
//!
//! perf's default keys include the data address and the latency, so a table can have nearly as many rows as the
//! recording has samples. A row is therefore kept small, and holds no text:
//!
//! 1. `layout` turns `--sort` and `--fields` into columns and a sort order.
//! 2. `aggregate` sums the samples into rows, which it finds through `index`.
//! 3. What many rows have in common, such as an instruction and a data source, is a *context*. `catalog` stores each
//!    context once, with the texts that `labels` and `wording` give it, and a row holds only its number.
//! 4. `order` sorts the rows, and `tables` makes each cell when it is printed.
//!
//! `raw` serves `-D`, which prints every sample in the order of time.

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
