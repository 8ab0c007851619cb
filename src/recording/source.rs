//! Decodes the data source of a sample: the bit field in which the kernel says what an access did and where its data
//! came from.

use perf_event_open_sys::bindings as abi;

/// The kernel's `perf_mem_data_src`. Methods that take `bits` expect `PERF_MEM_*` flags, and return whether any of them
/// is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DataSource(pub u64);

impl DataSource {
    #[inline(always)]
    pub fn field(self, shift: u32, width: u32) -> u32 {
        (self.0 >> shift) as u32 & ((1 << width) - 1)
    }

    pub fn operation(self, bits: u32) -> bool {
        self.field(abi::PERF_MEM_OP_SHIFT, 5) & bits != 0
    }

    pub fn level(self, bits: u32) -> bool {
        self.field(abi::PERF_MEM_LVL_SHIFT, 14) & bits != 0
    }

    pub fn snoop(self, bits: u32) -> bool {
        self.field(abi::PERF_MEM_SNOOP_SHIFT, 5) & bits != 0
    }

    pub fn extended_snoop(self, bits: u32) -> bool {
        self.field(abi::PERF_MEM_SNOOPX_SHIFT, 2) & bits != 0
    }

    pub fn blocked(self, bits: u32) -> bool {
        self.field(abi::PERF_MEM_BLK_SHIFT, 3) & bits != 0
    }

    /// Returns one of the `PERF_MEM_LVLNUM_*` constants, or 0.
    pub fn level_number(self) -> u32 {
        self.field(abi::PERF_MEM_LVLNUM_SHIFT, 4)
    }

    pub fn is_remote(self) -> bool {
        self.field(abi::PERF_MEM_REMOTE_SHIFT, 1) == 1
    }

    /// Returns one of the `PERF_MEM_HOPS_*` constants, or 0.
    pub fn hops(self) -> u32 {
        self.field(abi::PERF_MEM_HOPS_SHIFT, 3)
    }

    /// Whether the level has a number. Older kernels give only flags.
    pub fn has_level_number(self) -> bool {
        !matches!(self.level_number(), 0 | abi::PERF_MEM_LVLNUM_NA)
    }

    /// Whether the data came from another NUMA node. AMD and POWER also set the remote bit for another core of the same
    /// node, but then report zero hops.
    pub fn is_from_other_node(self) -> bool {
        const REMOTE_FLAGS: u32 = abi::PERF_MEM_LVL_REM_RAM1
            | abi::PERF_MEM_LVL_REM_RAM2
            | abi::PERF_MEM_LVL_REM_CCE1
            | abi::PERF_MEM_LVL_REM_CCE2;
        self.hops() != abi::PERF_MEM_HOPS_0
            && (self.is_remote() || !self.has_level_number() && self.level(REMOTE_FLAGS))
    }

    /// Whether the data came from the core's own complex, which is the group of cores that share an L3. This applies to
    /// IBS only, which reports that L3 and the caches of those cores with one code.
    pub fn is_in_own_complex(self) -> bool {
        self.level(abi::PERF_MEM_LVL_L3) && self.level(abi::PERF_MEM_LVL_HIT) && !self.is_remote()
    }

    /// Whether the sample reports the result of a snoop of other cores' caches. "No snoop was needed" counts as a
    /// result.
    pub fn names_snoop(self) -> bool {
        self.snoop(!abi::PERF_MEM_SNOOP_NA) || self.extended_snoop(abi::PERF_MEM_SNOOPX_FWD | abi::PERF_MEM_SNOOPX_PEER)
    }

    pub fn is_locked(self) -> bool {
        self.field(abi::PERF_MEM_LOCK_SHIFT, 2) & abi::PERF_MEM_LOCK_LOCKED != 0
    }

    pub fn is_load(self) -> bool {
        self.operation(abi::PERF_MEM_OP_LOAD)
    }

    pub fn is_store(self) -> bool {
        self.operation(abi::PERF_MEM_OP_STORE)
    }
}
