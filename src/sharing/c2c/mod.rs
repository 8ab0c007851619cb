//! `c2c` from hardware samples: perf's tables, and the verdict on each contended line.

mod call_graph;
mod census;
mod classes;
mod programs;
mod rows;
mod supplier;
mod survey;
mod tables;
mod touches;
mod verdict;

pub use self::call_graph::CallGraphRequest;
pub use self::tables::{TableRequest, tables};
pub use self::touches::analyse;
