//! Sorts, sorted maps and sorted sets that add little code to the program.
//!
//! The standard library compiles a new sort for every comparison, and a new B-tree for every type of key and value. Each
//! takes 4 to 15 KB, and this program has about two hundred of them, nearly all for a handful of elements.

mod chunks;
mod map;
mod order;
mod set;

pub use self::map::SortedMap;
pub use self::order::{OrderBy, rearrange};
pub use self::set::SortedSet;
