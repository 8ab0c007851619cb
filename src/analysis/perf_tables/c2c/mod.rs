//! The statistics and the two tables of `perf c2c report`.
//!
//! 1. `line_counts` makes a first pass, for the totals and the lines that moved between cores.
//! 2. `rows` makes a second pass, and sums the samples of the lines that will be shown.
//! 3. `tables` ranks and names those lines and rows, and `call_graph` adds their callers.
//!
//! Both passes use `classes` to turn a sample's data source into perf's counters. perf makes one pass, but needs
//! several hundred bytes of memory for each sample, although nearly all lines are never shown.

mod call_graph;
mod classes;
mod line_counts;
mod rows;
mod tables;

pub use self::call_graph::CallGraphRequest;
pub use self::tables::{TableRequest, tables};
