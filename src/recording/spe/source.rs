//! Says where an SPE operation found its data, as the same `perf_mem_data_src` that perf derives.
//!
//! A load's data source packet holds a code whose meaning depends on the kind of core, so there is a table for each
//! known family. For an unknown core or code, the cache level is inferred from the access and miss bits of the events
//! packet.

use super::{Operation, SpeRecord};

// Values of the fields of `perf_mem_data_src`, already shifted into position.
const OP_NA: u64 = 1;
const LOAD: u64 = 1 << 1;
const STORE: u64 = 1 << 2;
const HIT: u64 = 0x2 << 5;
const MISS: u64 = 0x4 << 5;
const SNOOP: u64 = 0x1f << 19;
const SNOOP_NA: u64 = 0x1 << 19;
const NO_SNOOP: u64 = 0x2 << 19;
const SNOOP_HIT: u64 = 0x4 << 19;
const HITM: u64 = 0x10 << 19;
const TLB_HIT: u64 = 0x22 << 26;
const TLB_MISS: u64 = 0x24 << 26;
const REMOTE: u64 = 1 << 37;
const PEER: u64 = 0x2 << 38;

/// Encodes a cache level twice, as the kernel does: as a flag in `mem_lvl` and as a number in `mem_lvl_num`.
const fn level(flag: u64, number: u64) -> u64 {
    flag << 5 | number << 33
}

const NO_LEVEL: u64 = level(0x1, 0xf);
const L1: u64 = level(0x8, 1);
const FILL_BUFFER: u64 = level(0x10, 0xc);
const L2: u64 = level(0x20, 2);
const L3: u64 = level(0x40, 3);
const LOCAL_RAM: u64 = level(0x80, 0xd);
const REMOTE_RAM: u64 = level(0x100, 0xd) | REMOTE;
const OTHER_CLUSTER: u64 = level(0x400, 3);
const OTHER_SOCKET: u64 = level(0x800, 0xb) | REMOTE;
const IO: u64 = level(0x1000, 0xa);

// Bits of the events packet.
const TLB_ACCESS: u64 = 1 << 4;
const TLB_WALK: u64 = 1 << 5;
const REMOTE_ACCESS: u64 = 1 << 10;
const MODIFIED: u64 = 1 << 21;
const RECENTLY_FETCHED: u64 = 1 << 22;
const SNOOPED: u64 = 1 << 23;
/// Each cache, nearest first, with its access bit. Its miss bit is the next one up.
const CACHES: [(u64, u32); 3] = [(L1, 2), (L2, 19), (L3, 8)];

/// The meaning of each data source code.
type SourceCodes = &'static [(u16, u64)];

const ARM: SourceCodes = &[
    (0, L1 | HIT | NO_SNOOP),
    (8, L2 | HIT | NO_SNOOP),
    (9, L2 | HIT | PEER),
    (10, L3 | HIT | PEER),
    (11, L3 | HIT | SNOOP_HIT),
    (12, L3 | HIT | PEER),
    (13, NO_LEVEL | REMOTE | PEER),
    (14, LOCAL_RAM | HIT | NO_SNOOP),
];

const AMPERE: SourceCodes = &[
    (0, L2 | HIT | PEER),
    (3, L3 | HIT | SNOOP_HIT),
    (5, NO_LEVEL | REMOTE | PEER),
    (7, LOCAL_RAM | HIT | NO_SNOOP),
    (8, L1 | HIT | NO_SNOOP),
    (9, L2 | HIT | NO_SNOOP),
];

const HISILICON: SourceCodes = &[
    (0, L2 | HIT | PEER),
    (1, L2 | HIT | PEER | HITM),
    (2, L3 | HIT | SNOOP_HIT),
    (3, L3 | HIT | HITM),
    (4, OTHER_CLUSTER | HIT | PEER),
    (5, OTHER_CLUSTER | HIT | PEER | HITM),
    (6, OTHER_SOCKET | PEER),
    (7, OTHER_SOCKET | PEER | HITM),
    (8, LOCAL_RAM | HIT | NO_SNOOP),
    (9, REMOTE_RAM | HIT),
    (13, IO | HIT | NO_SNOOP),
    (16, L2 | HIT | NO_SNOOP),
    (17, L2 | HIT | HITM),
    (18, L1 | HIT | NO_SNOOP),
];

const CORTEX_A: [u64; 5] = [0xd4b, 0xd4d, 0xd81, 0xd87, 0xd89];
const CORTEX_X: [u64; 5] = [0xd44, 0xd4c, 0xd4e, 0xd82, 0xd85];
const NEOVERSE: [u64; 5] = [0xd0c, 0xd40, 0xd49, 0xd4f, 0xd84];

/// Describes how to interpret the records of one kind of core. The default stands for an unknown core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Core {
    sources: Option<SourceCodes>,
    reports_snoops: bool,
}

impl Core {
    /// `events` are the bits of the events packet that the core implements.
    pub fn new(midr: u64, events: u64) -> Self {
        let implementer = midr >> 24 & 0xff;
        let architecture = midr >> 16 & 0xf;
        let part = midr >> 4 & 0xfff;
        let sources = match (implementer, part) {
            _ if architecture != 0xf => None,
            (0x41, _) if [CORTEX_A, CORTEX_X, NEOVERSE].as_flattened().contains(&part) => Some(ARM),
            // NVIDIA Olympus, AmpereOne and HIP12.
            (0x4e, 0x010) => Some(ARM),
            (0xc0, 0xac4) => Some(AMPERE),
            (0x48, 0xd06) => Some(HISILICON),
            _ => None,
        };
        Self { sources, reports_snoops: events & SNOOPED != 0 }
    }

    /// Whether its records can say that another core's cache answered a load.
    pub fn names_other_cores(self) -> bool {
        self.sources.is_some() || self.reports_snoops
    }
}

/// A MIDR alone does not say whether the core reports snoops, so this assumes that it does not.
impl From<u64> for Core {
    fn from(midr: u64) -> Self {
        Self::new(midr, 0)
    }
}

impl SpeRecord {
    /// Returns the record's `perf_mem_data_src`, or 0 if it is not a memory operation.
    #[inline(always)]
    pub fn data_source(&self, core: impl Into<Core>) -> u64 {
        let core = core.into();
        let operation = match self.operation {
            Operation::Load => LOAD,
            Operation::Store => STORE,
            Operation::Vector => OP_NA,
            Operation::Branch | Operation::Other => return 0,
        };
        let mut bits = operation | self.coded_level(core).or_else(|| self.level_by_events()).unwrap_or(NO_LEVEL);
        if bits & SNOOP == 0 {
            bits |= match (self.has(SNOOPED), self.has(MODIFIED)) {
                (true, true) => HITM,
                (true, false) => SNOOP_HIT,
                _ if core.reports_snoops => NO_SNOOP,
                _ => SNOOP_NA,
            };
        }
        if self.has(REMOTE_ACCESS) {
            bits |= REMOTE;
        }
        if self.has(TLB_WALK | TLB_ACCESS) {
            bits |= if self.has(TLB_WALK) { TLB_MISS } else { TLB_HIT };
        }
        bits
    }

    fn has(&self, events: u64) -> bool {
        self.events & events != 0
    }

    fn coded_level(&self, core: Core) -> Option<u64> {
        let sources = core.sources?;
        if self.operation == Operation::Store {
            return Some(NO_LEVEL | SNOOP_NA);
        }
        // perf takes a missing packet for code 0, and the figures must agree with its own.
        let code = self.source.unwrap_or(0);
        sources.iter().find(|(known, _)| *known == code).map(|&(_, bits)| bits)
    }

    fn level_by_events(&self) -> Option<u64> {
        let hit = |(level, bit): (u64, u32)| (self.events >> bit & 3 == 1).then_some(level | HIT);
        let miss = |(level, bit): (u64, u32)| self.has(2 << bit).then_some(level | MISS);
        let [nearest, outer @ ..] = CACHES;
        let mut farthest_first = CACHES.into_iter().rev();
        match self.operation {
            Operation::Load => hit(nearest)
                .or(self.has(RECENTLY_FETCHED).then_some(FILL_BUFFER | HIT))
                .or_else(|| outer.into_iter().find_map(hit))
                .or_else(|| farthest_first.find_map(miss)),
            Operation::Store => farthest_first.find_map(|cache| miss(cache).or(hit(cache))),
            _ => None,
        }
    }
}
