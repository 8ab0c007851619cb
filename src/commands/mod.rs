//! The logic of the commands that are more than a report on one recording or one run.
//!
//! Each takes a request that `cli` has made from the flags, uses `collect` and `analysis`, and returns plain data from
//! `report`. None of them parses a flag or prints.

pub mod compare;
pub mod doctor;
pub mod export;
pub mod latency;
pub mod list;
pub mod neighbours;
mod occupancy;
pub mod place;
pub mod self_test;
pub mod serve;
pub mod sharing_cost;
pub mod stat;
pub mod summary;
pub mod top;
mod unheard;
pub mod usage;
mod waits;
mod worst_cache;
