//! Says where an access found its data, in words that are the same for every sampler.
//!
//! The kernel encodes a level twice, as old flags and as a newer number, and CPUs differ in how they combine those with
//! the snoop and remote bits. The first rule that matches decides, so the order of the rules matters. perf's tables do
//! not use this file, because they must keep perf's wording.

use perf_event_open_sys::bindings::*;

use crate::perfdata::Sampler;
use crate::recording::DataSource;

/// The levels of the memory hierarchy, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MemoryLevel {
    L0,
    L1,
    FillBuffer,
    L2,
    L2Buffer,
    L3,
    /// On AMD, the line was modified in the L3 or in any core that shares it.
    L3Modified,
    L4,
    Cache,
    OtherCore,
    OtherCoreModified,
    MemorySideCache,
    Ram,
    RemoteCache,
    RemoteCacheModified,
    RemoteRam,
    Remote,
    Cxl,
    Persistent,
    Uncached,
    Io,
    BeyondL1,
    BeyondL2,
    BeyondL3,
    Unknown,
}

/// Converts the level flags, which are all that older kernels give, to one of the `PERF_MEM_LVLNUM_*` constants.
fn flagged_level(source: DataSource) -> u32 {
    let flags = [
        (PERF_MEM_LVL_L1, PERF_MEM_LVLNUM_L1),
        (PERF_MEM_LVL_LFB, PERF_MEM_LVLNUM_LFB),
        (PERF_MEM_LVL_L2, PERF_MEM_LVLNUM_L2),
        (PERF_MEM_LVL_L3, PERF_MEM_LVLNUM_L3),
        (PERF_MEM_LVL_LOC_RAM | PERF_MEM_LVL_REM_RAM1 | PERF_MEM_LVL_REM_RAM2, PERF_MEM_LVLNUM_RAM),
        (PERF_MEM_LVL_REM_CCE1 | PERF_MEM_LVL_REM_CCE2, PERF_MEM_LVLNUM_ANY_CACHE),
        (PERF_MEM_LVL_IO, PERF_MEM_LVLNUM_IO),
        (PERF_MEM_LVL_UNC, PERF_MEM_LVLNUM_UNC),
    ];
    flags.into_iter().find(|(flag, _)| source.level(*flag)).map_or(PERF_MEM_LVLNUM_NA, |(_, number)| number)
}

impl MemoryLevel {
    pub fn of(source: DataSource, sampler: Sampler) -> Self {
        let level = if source.has_level_number() { source.level_number() } else { flagged_level(source) };
        let is_neighbour = source.hops() == PERF_MEM_HOPS_0;
        let is_remote = source.is_from_other_node();
        let is_modified = source.snoop(PERF_MEM_SNOOP_HITM);
        // Sierra Forest reports a line from another socket's cache at the level of RAM. Only the snoop tells the two
        // apart.
        let is_from_cache = is_modified || source.extended_snoop(PERF_MEM_SNOOPX_FWD);
        // Before Skylake, a shared line from remote RAM has the level number of L3, and only its flag is right.
        let is_ram = level == PERF_MEM_LVLNUM_RAM || source.level(PERF_MEM_LVL_REM_RAM1 | PERF_MEM_LVL_REM_RAM2);
        let is_in_complex = sampler == Sampler::Ibs && source.is_in_own_complex();
        let has_missed = source.level(PERF_MEM_LVL_MISS) && !source.level(PERF_MEM_LVL_HIT);
        match level {
            PERF_MEM_LVLNUM_CXL => Self::Cxl,
            PERF_MEM_LVLNUM_PMEM => Self::Persistent,
            PERF_MEM_LVLNUM_UNC => Self::Uncached,
            PERF_MEM_LVLNUM_IO => Self::Io,
            _ if is_ram && !is_from_cache && is_remote => Self::RemoteRam,
            _ if is_ram && !is_from_cache => Self::Ram,
            _ if is_in_complex && is_modified => Self::L3Modified,
            _ if is_in_complex => Self::L3,
            _ if is_remote && is_modified => Self::RemoteCacheModified,
            _ if is_remote && (has_missed || level == PERF_MEM_LVLNUM_NA) => Self::Remote,
            _ if is_remote => Self::RemoteCache,
            _ if is_modified => Self::OtherCoreModified,
            _ if is_ram || is_neighbour || source.extended_snoop(PERF_MEM_SNOOPX_PEER) => Self::OtherCore,
            PERF_MEM_LVLNUM_L1 if has_missed => Self::BeyondL1,
            PERF_MEM_LVLNUM_L2 if has_missed => Self::BeyondL2,
            PERF_MEM_LVLNUM_L3 if has_missed => Self::BeyondL3,
            _ if has_missed => Self::Unknown,
            PERF_MEM_LVLNUM_L0 => Self::L0,
            PERF_MEM_LVLNUM_L1 => Self::L1,
            PERF_MEM_LVLNUM_LFB => Self::FillBuffer,
            PERF_MEM_LVLNUM_L2 => Self::L2,
            PERF_MEM_LVLNUM_L2_MHB => Self::L2Buffer,
            PERF_MEM_LVLNUM_L3 => Self::L3,
            PERF_MEM_LVLNUM_L4 => Self::L4,
            PERF_MEM_LVLNUM_ANY_CACHE => Self::Cache,
            PERF_MEM_LVLNUM_MSC => Self::MemorySideCache,
            _ => Self::Unknown,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::L0 => "L0",
            Self::L1 => "L1",
            Self::FillBuffer => "L1 fill buffer",
            Self::L2 => "L2",
            Self::L2Buffer => "L2 fill buffer",
            Self::L3 => "L3",
            Self::L3Modified => "L3, modified",
            Self::L4 => "L4",
            Self::Cache => "some cache",
            Self::OtherCore => "other core",
            Self::OtherCoreModified => "other core, HITM",
            Self::MemorySideCache => "memory-side cache",
            Self::Ram => "local RAM",
            Self::RemoteCache => "remote cache",
            Self::RemoteCacheModified => "remote cache, HITM",
            Self::RemoteRam => "remote RAM",
            Self::Remote => "remote node",
            Self::Cxl => "CXL memory",
            Self::Persistent => "persistent memory",
            Self::Uncached => "uncached",
            Self::Io => "I/O",
            Self::BeyondL1 => "beyond L1",
            Self::BeyondL2 => "beyond L2",
            Self::BeyondL3 => "beyond L3",
            Self::Unknown => "not reported",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(flags: u32, number: u32, rest: u64) -> MemoryLevel {
        MemoryLevel::of(DataSource(u64::from(flags) << 5 | u64::from(number) << 33 | rest), Sampler::Pebs)
    }

    #[test]
    fn each_sampler_has_its_own_way_to_say_remote() {
        let (hit, remote, hitm, peer, same_node) = (PERF_MEM_LVL_HIT, 1 << 37, 0x10 << 19, 2 << 38, 1 << 43);
        let (any_cache, near) = (PERF_MEM_LVLNUM_ANY_CACHE, hit | PERF_MEM_LVL_REM_CCE1);
        assert_eq!(level(hit | PERF_MEM_LVL_REM_RAM1, 0, 0), MemoryLevel::RemoteRam);
        assert_eq!(level(hit, PERF_MEM_LVLNUM_RAM, remote), MemoryLevel::RemoteRam);
        assert_eq!(level(hit, any_cache, remote | hitm), MemoryLevel::RemoteCacheModified);
        assert_eq!(level(near, any_cache, remote | same_node | hitm), MemoryLevel::OtherCoreModified);
        assert_eq!(level(near, PERF_MEM_LVLNUM_L3, peer), MemoryLevel::OtherCore);
        assert_eq!(level(PERF_MEM_LVL_NA, PERF_MEM_LVLNUM_NA, remote | peer), MemoryLevel::Remote);
    }

    #[test]
    fn a_miss_is_never_taken_for_its_level() {
        assert_eq!(level(PERF_MEM_LVL_MISS, PERF_MEM_LVLNUM_L3, 0), MemoryLevel::BeyondL3);
        assert_eq!(level(PERF_MEM_LVL_MISS | PERF_MEM_LVL_L1, PERF_MEM_LVLNUM_NA, 0), MemoryLevel::BeyondL1);
    }
}
