//! What the browser of `c2c` shows of one contended line, beyond its finding.

use crate::machine::CpuSet;

pub struct LineDetail {
    /// Busiest first, as are the chains and the quotations.
    pub threads: Vec<LineThread>,
    pub chains: Vec<CallChain>,
    /// The samples of the call chains that are not listed, because there are too many.
    pub other_chain_samples: u64,
    pub chain_origin: ChainOrigin,
    pub quotations: Vec<Quotation>,
    /// How many further places in the source are not quoted.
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
    /// For timer samples, one recorded chain stands for all of a thread's samples at an instruction.
    FirstRecorded,
    /// Like `FirstRecorded`, but only the nearest callers are known, which were unwound from the sample's stack.
    Unwound,
    /// Only the functions that the instruction is inlined into are known.
    None,
}

pub struct CallChain {
    pub samples: u64,
    /// The offsets in the cache line that were accessed, in ascending order.
    pub offsets: Vec<u64>,
    /// Innermost first.
    pub calls: Vec<Call>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    /// The function's name. Without one, this is its file and offset, or its address.
    pub function: String,
    /// `file:line`.
    pub source: Option<String>,
    /// Whether it was inlined into the next call in the chain.
    pub is_inlined: bool,
}

pub struct Quotation {
    pub function: Option<String>,
    pub path: String,
    pub line: u32,
    /// The numbered lines, or why they cannot be quoted. The reason completes a sentence that starts with the path.
    pub text: Result<Vec<(u32, String)>, String>,
    /// The file was changed after it was compiled.
    pub is_newer: bool,
}
