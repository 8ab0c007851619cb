//! The statistics and the two tables of `perf c2c report`.

mod call_graph;
mod census;
mod classes;
mod rows;
mod tables;

pub use self::call_graph::CallGraphRequest;
pub use self::tables::{TableRequest, tables};
