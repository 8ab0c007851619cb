//! Finds the events of this machine that metrics need, and puts them into groups.
//!
//! `analysis::counts::metrics` binds the formulas. [`LiveSource`] gives it a term for each event that a formula names,
//! and [`pack`] then turns those terms into groups that can be opened.

mod live;
mod packing;

pub use self::live::{LiveSource, count_instances};
pub use self::packing::{Packed, pack};
