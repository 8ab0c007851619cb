//! Decodes the trace of Arm's Statistical Profiling Extension (SPE).
//!
//! The CPU writes one record for each sampled operation into an AUX buffer, and the recorder copies those bytes
//! unchanged. A record is a series of packets, such as the PC, the data address and the latency.
//!
//! - `info` reads which kind of core wrote each stream.
//! - `packets` splits a stream into records, and `shape` extracts their values.
//! - `source` turns a record's core-specific codes into the data source that the kernel gives for other samplers.

mod info;
mod packets;
mod shape;
mod source;
#[cfg(test)]
mod tests;

pub use info::SpeInfo;
pub use packets::{Records, records};
pub use source::Core;

/// One sampled operation. A field is 0 or `None` if the record had no packet for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpeRecord {
    pub pc: u64,
    /// Whether the operation ran at an exception level above EL0.
    pub is_kernel: bool,
    /// The thread id, if the kernel keeps it in CONTEXTIDR.
    pub context: Option<u32>,
    /// In ticks of the generic timer, which TIME_CONV relates to the time of other records.
    pub timestamp: Option<u64>,
    pub address: u64,
    pub physical: u64,
    /// Cycles from dispatch to completion.
    pub latency: u16,
    /// Cycles from dispatch to issue.
    pub issue_latency: u16,
    pub operation: Operation,
    /// Whether a load or a store is atomic, or one half of an exclusive pair.
    pub is_atomic: bool,
    /// The bits of the events packet, such as "missed L1".
    pub events: u64,
    /// Where a load found its data. Each kind of core has its own codes.
    pub source: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    Load,
    Store,
    /// SVE, SME or Advanced SIMD work that is neither a load nor a store.
    Vector,
    Branch,
    #[default]
    Other,
}

impl SpeRecord {
    /// Whether perf makes a `memory` sample of it. That includes vector arithmetic.
    #[inline(always)]
    pub fn is_memory(&self) -> bool {
        matches!(self.operation, Operation::Load | Operation::Store | Operation::Vector)
    }
}
