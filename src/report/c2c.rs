//! The statistics and the two tables of `perf c2c report`.
//!
//! In perf's terms, a *HITM* is a load that found its line modified in another core's cache. A *peer hit* is a load
//! that another core's cache answered, on hardware that does not say whether the line was modified.

use std::ops::{AddAssign, Index};

use super::percent;
use crate::machine::CpuSet;

/// perf's counters, with perf's definitions. One sample can raise several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Records,
    Locked,
    BlockedByData,
    BlockedByAddress,
    Unparsable,
    Unmapped,
    Loads,
    LoadsWithoutAddress,
    UncachedLoads,
    IoLoads,
    LoadMisses,
    FillBufferHits,
    L1Hits,
    L2Hits,
    LlcHits,
    LocalHitms,
    RemoteHitms,
    LocalPeerHits,
    RemotePeerHits,
    RemoteHits,
    LocalDram,
    RemoteDram,
    SharedState,
    ExclusiveState,
    Stores,
    StoresWithoutAddress,
    UncachedStores,
    StoreL1Hits,
    StoreL1Misses,
    /// Stores for which the hardware gives no level, as Arm SPE does for all.
    StoresWithoutLevel,
}

use Counter::*;

/// Sums that perf shows as one figure.
pub const HITMS: &[Counter] = &[LocalHitms, RemoteHitms];
pub const PEER_HITS: &[Counter] = &[LocalPeerHits, RemotePeerHits];
pub const ALL_LLC_HITS: &[Counter] = &[LlcHits, LocalHitms];
pub const LLC_MISSES: &[Counter] = &[LocalDram, RemoteDram, RemoteHits, RemoteHitms];
pub const PLACED_LOADS: &[Counter] = PLACED_RECORDS.split_at(9).0;
pub const PLACED_RECORDS: &[Counter] = &[
    FillBufferHits,
    L1Hits,
    L2Hits,
    LlcHits,
    LocalHitms,
    LocalDram,
    RemoteDram,
    RemoteHits,
    RemoteHitms,
    StoreL1Hits,
    StoreL1Misses,
    StoresWithoutLevel,
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters(pub [u64; StoresWithoutLevel as usize + 1]);

impl Counters {
    pub fn raise(&mut self, counter: Counter, condition: bool) {
        self.0[counter as usize] += u64::from(condition);
    }

    pub fn sum(&self, counters: &[Counter]) -> u64 {
        counters.iter().map(|&counter| self[counter]).sum()
    }

    pub fn times(self, factor: u64) -> Self {
        Self(self.0.map(|count| count * factor))
    }

    pub fn percent_of(&self, whole: &Self, counters: &[Counter]) -> f64 {
        percent(self.sum(counters), whole.sum(counters))
    }

    pub fn percent_of_llc_misses(&self, counter: Counter) -> f64 {
        ratio(self[counter], self.sum(LLC_MISSES)) * 100.0
    }
}

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl AddAssign<&Self> for Counters {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }
}

/// What lines are ranked by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    AllHitms,
    LocalHitms,
    RemoteHitms,
    PeerHits,
}

impl Metric {
    pub fn counters(self) -> &'static [Counter] {
        match self {
            Self::AllHitms => HITMS,
            Self::LocalHitms => &[LocalHitms],
            Self::RemoteHitms => &[RemoteHitms],
            Self::PeerHits => PEER_HITS,
        }
    }

    /// Returns the remote and the local counter: those of peer hits, or else those of HITMs.
    pub fn pair(self) -> [Counter; 2] {
        if self == Self::PeerHits { [RemotePeerHits, LocalPeerHits] } else { [RemoteHitms, LocalHitms] }
    }

    pub fn percent_of(self, line: &Counters, all: &Counters) -> f64 {
        100.0 * ratio(line.sum(self.counters()), all.sum(self.counters()))
    }
}

/// What tells the rows of a line apart, besides their offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Offset,
    Pid,
    Tid,
    Instruction,
    Object,
}

impl Key {
    pub const NAMES: [(&str, Self); 5] = [
        ("offset", Self::Offset),
        ("pid", Self::Pid),
        ("tid", Self::Tid),
        ("iaddr", Self::Instruction),
        ("dso", Self::Object),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

#[derive(Clone, Debug)]
pub struct C2cTables {
    pub all: Counters,
    /// The counters of the lines that have a HITM or a peer hit.
    pub shared: Counters,
    pub shared_lines: u64,
    pub events: Vec<String>,
    pub metric: Metric,
    pub keys: Vec<Key>,
    pub is_double: bool,
    /// The NUMA nodes of the recorded machine.
    pub node_ids: Vec<u32>,
    pub lines: Vec<Line>,
    pub notes: Vec<String>,
}

/// Where the data of a line or a row lies.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub nodes: CpuSet,
    pub physical_lines: usize,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub address: u64,
    pub memory: Memory,
    pub counters: Counters,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub struct Row {
    /// A row is not printed if it has no stores and its ranking metric is 0. It still affects the columns' widths.
    pub is_shown: bool,
    pub offset: u64,
    pub memory: Memory,
    pub counters: Counters,
    pub pid: u32,
    pub tid: u32,
    pub thread_name: String,
    pub ip: u64,
    /// The mean latencies of remote, local and other loads.
    pub mean_latencies: [f64; 3],
    pub cpu_count: usize,
    pub nodes: Vec<NodeShare>,
    pub code: std::rc::Rc<Code>,
    pub callers: Vec<CallGraph>,
}

#[derive(Clone, Debug, Default)]
pub struct Code {
    /// perf's letter for the CPU mode.
    pub mode: char,
    pub symbol: Option<String>,
    /// The offset in the mapped file, if the code is in one.
    pub offset: u64,
    pub object: Option<String>,
    pub source: String,
}

/// What the CPUs of one node did in a row.
#[derive(Clone, Debug)]
pub struct NodeShare {
    pub node: u32,
    pub cpus: CpuSet,
    /// The node's share of the row's ranking metric, or `None` if the row has none of it.
    pub metric_percent: Option<f64>,
    pub store_percent: Option<f64>,
}

/// Call chains, merged where they start alike.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallGraph {
    /// The functions that all chains through here pass next. Empty for the chains that end at the parent.
    pub functions: Vec<String>,
    /// The weight of the chains through here, formatted as the user asked.
    pub value: String,
    /// Heaviest first.
    pub branches: Vec<CallGraph>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallGraphShape {
    #[default]
    Tree,
    /// A list of whole chains, a function a line.
    Flat,
    /// A list of whole chains, each on one line.
    Folded,
    Hidden,
}
