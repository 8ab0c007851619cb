//! What the browser of `c2c` shows of one contended line, beyond its finding.

use crate::machine::CpuSet;

pub struct LineDetail {
    /// Busiest first, as are the chains and the quotations.
    pub threads: Vec<LineThread>,
    pub chains: Vec<CallChain>,
    /// Those of the chains that are too many to name.
    pub other_chain_samples: u64,
    pub chain_origin: ChainOrigin,
    pub quotations: Vec<Quotation>,
    /// The places in the source that are too many to quote.
    pub other_places: usize,
}

pub struct LineThread {
    pub tid: u32,
    pub pid: u32,
    pub name: Option<String>,
    pub cpus: CpuSet,
    pub samples: u64,
    /// Of those, the ones that wrote to the line.
    pub writes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainOrigin {
    /// Each sample has its own.
    Recorded,
    /// One timer sample's recorded chain stands for all that a thread made at that instruction.
    FirstRecorded,
    /// The same, with the nearest callers unwound from its stack.
    Unwound,
    /// Only the functions that the instruction is inlined into are known.
    None,
}

pub struct CallChain {
    pub samples: u64,
    /// In the line, ascending.
    pub offsets: Vec<u64>,
    /// Innermost first.
    pub calls: Vec<Call>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    /// Or else its file and offset, or its address.
    pub function: String,
    /// `file:line`.
    pub source: Option<String>,
    /// Into the next.
    pub is_inlined: bool,
}

pub struct Quotation {
    pub function: Option<String>,
    pub path: String,
    pub line: u32,
    /// Numbered lines, or what completes a sentence that starts with the path.
    pub text: Result<Vec<(u32, String)>, String>,
    /// The file was changed after it was compiled.
    pub is_newer: bool,
}
