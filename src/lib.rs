//! percache shows what the caches of a Linux machine are doing, and finds false sharing.
//!
//! Most of it is the `percache` command. The library does three things:
//!
//! - [`caches`] reads which CPUs share which cache.
//! - [`count_per_cache`] counts events in a piece of your own code, for each cache.
//! - [`read_counts`] and [`read_contended_lines`] read a perf.data file.
//!
//! It prints nothing, and installs no signal handler.
//!
//! The default feature `cli` adds the program. A crate that only calls the library can turn it off, and then builds
//! none of the crates that parse flags, draw terminal views and pages, or write Parquet.
#![warn(missing_docs)]
// Much of the crate is reached only from the program. The build that has the program finds what is really unused.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod accesses;
mod analysis;
mod api;
#[cfg(feature = "cli")]
mod cli;
mod collect;
#[cfg(feature = "cli")]
mod commands;
mod disasm;
mod draft;
mod event;
mod event_tables;
mod field_path;
#[cfg(all(feature = "cli", any(fuzzing, test)))]
pub mod fuzz;
mod jvm;
mod machine;
mod metric;
mod note;
mod perfdata;
mod program;
mod recording;
#[cfg(feature = "cli")]
mod render;
mod report;
mod sorting;
mod symbols;
mod sys;

pub use api::{
    Cache, CacheKind, ContendedLine, Count, Error, ErrorKind, Level, LineAccess, Verdict, caches, count_per_cache,
    read_contended_lines, read_counts,
};
#[cfg(feature = "cli")]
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
