//! percache shows what the caches of a Linux machine are doing, and finds false sharing.
//!
//! Most of it is the `percache` command. The library does three things:
//!
//! - [`caches`] reads which CPUs share which cache.
//! - [`count_per_cache`] counts events in a piece of your own code, for each cache.
//! - [`read_counts`] and [`read_contended_lines`] read a perf.data file.
//!
//! It prints nothing, and installs no signal handler.
#![warn(missing_docs)]

mod accesses;
mod analysis;
mod api;
mod cli;
mod collect;
mod commands;
mod disasm;
mod draft;
mod event;
mod event_tables;
mod field_path;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod machine;
mod metric;
mod note;
mod perfdata;
mod program;
mod recording;
mod render;
mod report;
mod symbols;
mod sys;

pub use api::{
    Cache, CacheKind, ContendedLine, Count, Error, Level, LineAccess, Verdict, caches, count_per_cache,
    read_contended_lines, read_counts,
};
#[doc(hidden)]
pub use cli::run_command_line;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct ManualPage;

/// Property tests try the same cases on every run, and leave no files behind.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 512, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}
