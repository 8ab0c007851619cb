//! `--format html`: each report as one self-contained file, which runs no scripts and makes no requests.
//!
//! Each command's page has a file here. `page` has the frame that they share, and the remaining files are drawings,
//! which are inline SVG. Without scripts, a drawing cannot adapt to the screen, so `svg::responsive` lays it out for
//! both a wide and a narrow one, and the style sheet shows one of them.

mod boxes;
pub mod c2c;
mod cache_line;
pub mod compare;
mod declaration;
mod figures;
mod forest;
mod gate;
mod heat_map;
mod latency;
mod load_curve;
mod machine;
pub mod mem;
mod neighbours;
mod occupancy;
pub mod page;
pub mod place;
mod scale;
mod sharing_cost;
pub mod stat;
pub mod summary;
pub mod svg;
pub mod topology;
