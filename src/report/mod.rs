//! What each command has to say, before it has a format.

pub mod c2c;
pub mod compare;
pub mod doctor;
pub mod findings;
pub mod grid;
pub mod line;
pub mod list;
pub mod mem;
pub mod metric;
pub mod neighbours;
pub mod self_test;
pub mod serve;
pub mod stat;
pub mod summary;
pub mod top;
pub mod topology;

/// The version of every `--format json` document. Keys are only ever added within one.
pub const JSON_SCHEMA: u32 = 1;
