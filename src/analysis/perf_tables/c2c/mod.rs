//! The statistics and the two tables of `perf c2c report`.

mod call_graph;
mod classes;
mod line_counts;
mod rows;
mod tables;

pub use self::call_graph::CallGraphRequest;
pub use self::tables::{TableRequest, tables};
