//! The tables of `perf c2c report` and `perf mem report`, with perf's definitions, so that figures can be compared.
//!
//! These read the raw samples, and not the stream of accesses. perf's counters depend on bits of the data source that
//! an access does not carry, and its tables include samples that touch no memory.

pub mod c2c;
pub mod mem;
