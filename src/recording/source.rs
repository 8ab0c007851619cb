//! The kernel's word for what an access did and where its data came from.

use perf_event_open_sys::bindings as abi;

/// A `perf_mem_data_src`. The tests take the kernel's `PERF_MEM_*` bits, and pass if any is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DataSource(pub u64);

impl DataSource {
    #[inline]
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

    /// One of `PERF_MEM_LVLNUM_*`, or 0.
    pub fn level_number(self) -> u32 {
        self.field(abi::PERF_MEM_LVLNUM_SHIFT, 4)
    }

    pub fn is_remote(self) -> bool {
        self.field(abi::PERF_MEM_REMOTE_SHIFT, 1) == 1
    }

    /// One of `PERF_MEM_HOPS_*`, or 0.
    pub fn hops(self) -> u32 {
        self.field(abi::PERF_MEM_HOPS_SHIFT, 3)
    }

    /// Whether the level has a number. Older kernels give only flags.
    pub fn has_level_number(self) -> bool {
        !matches!(self.level_number(), 0 | abi::PERF_MEM_LVLNUM_NA)
    }

    /// AMD and POWER call a core of the same node remote too, but count no hop to it.
    pub fn is_from_other_node(self) -> bool {
        const REMOTE_FLAGS: u32 = abi::PERF_MEM_LVL_REM_RAM1
            | abi::PERF_MEM_LVL_REM_RAM2
            | abi::PERF_MEM_LVL_REM_CCE1
            | abi::PERF_MEM_LVL_REM_CCE2;
        self.hops() != abi::PERF_MEM_HOPS_0
            && (self.is_remote() || !self.has_level_number() && self.level(REMOTE_FLAGS))
    }

    /// For IBS only. It has one code for the L3 of the core's own complex and for the caches of the other cores in it.
    pub fn is_in_own_complex(self) -> bool {
        self.level(abi::PERF_MEM_LVL_L3) && self.level(abi::PERF_MEM_LVL_HIT) && !self.is_remote()
    }

    /// Whether the sample says anything of the other cores' caches, if only that they were not asked.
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
