//! perf's words for the parts of a data source.

use perf_event_open_sys::bindings as abi;

use crate::recording::DataSource;

const NOT_AVAILABLE: &str = "N/A";

const LEVEL_FLAGS: [&str; 11] = [
    "L1",
    "LFB/MAB",
    "L2",
    "L3",
    "Local RAM",
    "Remote RAM (1 hop)",
    "Remote RAM (2 hops)",
    "Remote Cache (1 hop)",
    "Remote Cache (2 hops)",
    "I/O",
    "Uncached",
];

/// The name of each level number, starting with number 1.
const LEVEL_NUMBERS: [&str; 14] = [
    "L1",
    "L2",
    "L3",
    "L4",
    "L2 MHB",
    "Memory-side Cache",
    "Unknown level 7",
    "Uncached",
    "CXL",
    "I/O",
    "Any cache",
    "LFB/MAB",
    "RAM",
    "PMEM",
];

const HOPS: [&str; 5] = ["", "core, same node ", "node, same socket ", "socket, same board ", "board "];

/// The fields of a data source that perf groups and orders by.
#[derive(Clone, Copy)]
pub struct SourceFields {
    pub operation: u32,
    pub level: u32,
    pub snoop: u32,
    pub lock: u32,
    pub tlb: u32,
    pub blocked: u32,
    source: DataSource,
}

/// Joins the names of the bits that are set with "or". Returns `None` if none is set.
fn alternatives(bits: u32, names: &[&str]) -> Option<String> {
    let set: Vec<&str> = (0..).zip(names).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, name)| *name).collect();
    (!set.is_empty()).then(|| set.join(" or "))
}

impl SourceFields {
    pub fn of(source: DataSource) -> Self {
        Self {
            operation: source.field(abi::PERF_MEM_OP_SHIFT, 5),
            level: source.field(abi::PERF_MEM_LVL_SHIFT, 14),
            snoop: source.field(abi::PERF_MEM_SNOOP_SHIFT, 5),
            lock: source.field(abi::PERF_MEM_LOCK_SHIFT, 2),
            tlb: source.field(abi::PERF_MEM_TLB_SHIFT, 7),
            blocked: source.field(abi::PERF_MEM_BLK_SHIFT, 3),
            source,
        }
    }

    pub fn level_text(self) -> String {
        let outcomes = [(abi::PERF_MEM_LVL_HIT, "hit"), (abi::PERF_MEM_LVL_MISS, "miss")];
        let outcome = outcomes.into_iter().find(|(bit, _)| self.level & bit != 0).map_or("", |(_, word)| word);
        let numbered = LEVEL_NUMBERS.get((self.source.level_number() as usize).wrapping_sub(1)).map(|name| {
            let remote = if self.source.is_remote() { "Remote " } else { "" };
            [remote, HOPS.get(self.source.hops() as usize).unwrap_or(&""), name].concat()
        });
        let place = numbered.or_else(|| alternatives(self.level >> 3, &LEVEL_FLAGS));
        place.map_or(NOT_AVAILABLE.to_owned(), |place| format!("{place} {outcome}"))
    }

    pub fn snoop_text(self) -> String {
        let bits = self.snoop | self.source.field(abi::PERF_MEM_SNOOPX_SHIFT, 2) << 5;
        alternatives(bits, &[NOT_AVAILABLE, "None", "Hit", "Miss", "HitM", "Fwd", "Peer"])
            .unwrap_or(NOT_AVAILABLE.to_owned())
    }

    pub fn tlb_text(self) -> String {
        let places = alternatives(self.tlb >> 3 << 1 | self.tlb & 1, &[NOT_AVAILABLE, "L1", "L2", "Walker", "Fault"]);
        let word = |bit, word| if self.tlb & bit == 0 { "" } else { word };
        let outcomes = [word(abi::PERF_MEM_TLB_HIT, " hit"), word(abi::PERF_MEM_TLB_MISS, " miss")];
        places.unwrap_or(NOT_AVAILABLE.to_owned()) + &outcomes.concat()
    }

    pub fn lock_text(self) -> &'static str {
        ["No", NOT_AVAILABLE, "Yes", NOT_AVAILABLE][self.lock as usize]
    }

    pub fn blocked_text(self) -> &'static str {
        match self.blocked {
            abi::PERF_MEM_BLK_DATA => " Data",
            abi::PERF_MEM_BLK_ADDR => " Addr",
            both if both == abi::PERF_MEM_BLK_DATA | abi::PERF_MEM_BLK_ADDR => " Data Addr",
            _ => " N/A",
        }
    }
}

/// A way to split the overhead of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Operation,
    Cache,
    Memory,
    Snoop,
    Tlb,
}

impl Aspect {
    pub fn title(self) -> &'static str {
        ["Mem Op", "Cache", "Memory", "Snoop", "D-TLB"][self as usize]
    }

    /// Returns the titles of the parts. The last part takes every sample that fits no other.
    pub fn parts(self) -> &'static [&'static str] {
        match self {
            Self::Operation => &["Load", "Store", "Ld+St", "Pfetch", "Exec", "Other"],
            Self::Cache => &["L1", "L2", "L3", "L4", "L1-buf", "L2-buf", "Other"],
            Self::Memory => &["RAM", "MSC", "Uncach", "CXL", "IO", "PMEM", "Other"],
            Self::Snoop => &["Hit", "HitM", "Miss", "Other"],
            Self::Tlb => &["L1-Hit", "L2-Hit", "L?-Hit", "Miss", "Other"],
        }
    }

    /// Returns the index in [`Self::parts`] of the part that a data source belongs to.
    pub fn part_of(self, source: DataSource) -> usize {
        use abi::*;
        let parts = SourceFields::of(source);
        let level = source.level_number();
        let among = |value: u32, exact: &[u32], flags: &[u32]| {
            let flagged = || flags.iter().position(|flag| value & flag != 0).unwrap_or(flags.len());
            exact.iter().position(|&known| known == value).unwrap_or_else(|| exact.len() + flagged())
        };
        match self {
            Self::Operation => among(
                parts.operation,
                &[PERF_MEM_OP_LOAD, PERF_MEM_OP_STORE, PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE],
                &[PERF_MEM_OP_PFETCH, PERF_MEM_OP_EXEC],
            ),
            Self::Cache => among(level, &[1, 2, 3, 4, PERF_MEM_LVLNUM_LFB, PERF_MEM_LVLNUM_L2_MHB], &[]),
            Self::Memory => {
                let devices = [PERF_MEM_LVLNUM_CXL, PERF_MEM_LVLNUM_IO, PERF_MEM_LVLNUM_PMEM];
                let memories = [PERF_MEM_LVLNUM_RAM, PERF_MEM_LVLNUM_MSC, PERF_MEM_LVLNUM_UNC];
                among(level, [memories, devices].as_flattened(), &[])
            }
            Self::Snoop => among(parts.snoop, &[PERF_MEM_SNOOP_HIT, PERF_MEM_SNOOP_HITM, PERF_MEM_SNOOP_MISS], &[]),
            Self::Tlb => {
                let hits = [PERF_MEM_TLB_L1, PERF_MEM_TLB_L2, PERF_MEM_TLB_L1 | PERF_MEM_TLB_L2];
                among(parts.tlb, &hits.map(|level| level | PERF_MEM_TLB_HIT), &[PERF_MEM_TLB_MISS])
            }
        }
    }
}
