//! Finds the events of this machine that metrics need, and puts them into groups.

mod live;
mod packing;

pub use self::live::{LiveSource, count_instances};
pub use self::packing::{Packed, pack};
