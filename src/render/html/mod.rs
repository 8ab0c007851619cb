//! `--format html`: each report as one file, without scripts or requests.

mod boxes;
pub mod c2c;
mod cache_line;
pub mod compare;
mod figures;
mod forest;
mod heat_map;
mod latency;
mod machine;
pub mod mem;
mod neighbours;
pub mod page;
mod scale;
pub mod stat;
pub mod summary;
pub mod svg;
pub mod topology;
