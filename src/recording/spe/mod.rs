//! Arm's Statistical Profiling Extension, whose samples arrive as packets in an AUX buffer.

mod info;
mod packets;
mod shape;
mod source;
#[cfg(test)]
mod tests;

pub use info::SpeInfo;
pub use packets::records;
pub use source::Core;

/// One sampled operation. What its record did not hold is 0 or `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpeRecord {
    pub pc: u64,
    /// It ran above EL0.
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
    pub events: u64,
    /// Where a load found its data, in the core's own code.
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
    pub fn is_memory(&self) -> bool {
        matches!(self.operation, Operation::Load | Operation::Store | Operation::Vector)
    }
}
