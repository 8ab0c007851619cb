//! percache shows what the caches of a Linux machine are doing, and finds false sharing.
//!
//! The supported interface is the `percache` command; see the README. This crate has no public
//! items yet. docs/architecture.md gives the modules, and the order in which they depend on each other.

mod access;
mod cli;
mod code;
mod compare;
mod doctor;
mod event;
mod export;
mod machine;
mod metric;
mod neighbours;
mod perfdata;
mod render;
mod report;
mod sampling;
mod serve;
mod sharing;
mod stat;
mod summary;
mod symbols;
mod sys;
mod table;
mod top;

#[doc(hidden)]
pub use cli::run_command_line;

/// Property tests try the same cases on every run, and leave no files behind.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 512, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}
