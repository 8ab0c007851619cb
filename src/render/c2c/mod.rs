//! `c2c`: findings as text and JSON, and perf's layout.

mod call_graph;
pub mod cost;
pub mod findings;
pub mod line_map;
pub mod sharing_cost;
pub mod statistics;
pub mod tables;
