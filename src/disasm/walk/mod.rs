//! Says how an instruction's address moves from one execution to the next, and what else is touched along with it.
//!
//! Samples are far apart in time, and only the first access to a cache line waits. So they cannot show the stride of an
//! inner loop, nor which fields a loop uses together. The code shows both:
//!
//! 1. `graph` finds the function's loops.
//! 2. `values` writes every address as a sum of symbols.
//! 3. `steps` finds what a turn of a loop adds to such a sum, and `chains` finds the pointers that are chased.
//! 4. `walker` puts those together into a [`Walk`] for each access.
//!
//! A *visit* is all that the code touches through one pointer in one turn of the loop. Two accesses belong to the same
//! visit if their addresses differ only by a constant.
//!
//! Recordings store these types as JSON in place of the code, so the names of their fields are a file format. A new
//! field needs a default.

mod chains;
mod graph;
mod reload;
mod steps;
#[cfg(test)]
mod tests;
mod values;
mod walker;

use serde::{Deserialize, Serialize};

pub use self::reload::Lead;
pub use self::walker::Walker;

/// What is known of one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Walks {
    /// For an instruction that touches memory other than a stack slot.
    pub access: Option<Walk>,
    /// For a call, each argument that changes from one call to the next, by its register's DWARF number.
    pub arguments: Vec<(u8, Walk)>,
}

/// How one address moves. Places in the code are distances in bytes from the instruction that was asked about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Walk {
    pub motion: Motion,
    /// The innermost loop in which the address moves.
    pub within: Option<LoopPlace>,
    /// The first instruction of the visit. It is the same for all its accesses.
    pub first: i32,
    /// The distance of this address from the first byte of the visit.
    pub offset: i64,
    /// The constant part of the address, such as the offset of a field from the pointer that leads to it.
    pub from_base: i64,
    /// All that the visit touches, in order.
    pub spans: Vec<Span>,
    /// The code prefetches from the same array.
    pub is_prefetched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoopPlace {
    pub header: i32,
    /// The last instruction that leads back to the header.
    pub latch: i32,
    /// The loop's instructions lie from `start` up to `end`.
    pub start: i32,
    pub end: i32,
}

/// Some adjacent bytes of a visit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub offset: i64,
    pub size: u32,
    pub writes: bool,
    /// The next address of a chase is loaded from here.
    pub is_link: bool,
    /// A branch decides whether the visit touches it.
    pub is_conditional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Motion {
    /// Nothing in this function moves it.
    Fixed,
    /// It depends on the function's arguments, so the caller decides how it moves.
    Passed {
        /// The arguments that are added to it, each with its factor.
        factors: Vec<(u8, i64)>,
        /// One bit for each argument that it depends on in any other way.
        through: u32,
        /// It is a pointer that was loaded through those.
        is_loaded: bool,
    },
    /// Each turn of the loop adds the same amount.
    Scan(Scan),
    /// Each turn takes the next row from a table of pointers, and an outer loop moves along the rows by `across` bytes.
    Rows { across: i64, turns: Option<u64> },
    /// It is loaded through an earlier value of itself.
    Chase {
        /// The chain starts at a computed place in an array, as the overflow chain of a hash table does.
        starts_in_table: bool,
    },
    /// It is a pointer that each turn loads from somewhere else.
    Loaded,
    /// It is computed in some other way, as from a hash or from an index in another array.
    Irregular,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    /// In bytes for each turn. `None` if it is known only when the program runs.
    pub step: Option<i64>,
    /// If the step is not known, the number of elements that one turn of an unrolled loop visits.
    pub copies: u32,
    /// The most turns that the loop makes before it starts again.
    pub turns: Option<u64>,
    pub restart: Restart,
}

/// Where a scan starts when an outer loop runs it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    /// No outer loop of this function moves its start by a known amount.
    Unknown,
    /// So many bytes further on.
    Shifted(i64),
    Irregular,
}
