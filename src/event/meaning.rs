//! What a generic cache event really counts, which differs by vendor.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE};

use super::Encoding;
use super::generic::{CACHE_MISS, L1_DATA_CACHE, LAST_LEVEL_CACHE};
use crate::event_tables::Tables;
use crate::machine::{CpuId, Machine};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Vendor {
    Zen,
    Intel,
    Arm,
    Power,
}

fn vendor(machine: &Machine) -> Option<Vendor> {
    match machine.cpu_id(None)? {
        CpuId::X86 { vendor, .. } if vendor == "GenuineIntel" => Some(Vendor::Intel),
        CpuId::X86 { vendor, family, .. } => {
            (matches!(vendor.as_str(), "AuthenticAMD" | "HygonGenuine") && family >= 0x17).then_some(Vendor::Zen)
        }
        CpuId::Arm64(_) => Some(Vendor::Arm),
        CpuId::Power(_) => Some(Vendor::Power),
    }
}

#[derive(Clone, Copy)]
enum Ambiguous {
    References,
    Misses,
    L1LoadMisses,
    LastLevelLoads,
    LastLevelLoadMisses,
}

fn ambiguous(encoding: &Encoding) -> Option<Ambiguous> {
    match (encoding.type_id, encoding.config[0] & 0xffff_ffff) {
        (PERF_TYPE_HARDWARE, 2) => Some(Ambiguous::References),
        (PERF_TYPE_HARDWARE, 3) => Some(Ambiguous::Misses),
        (PERF_TYPE_HW_CACHE, LAST_LEVEL_CACHE) => Some(Ambiguous::LastLevelLoads),
        (PERF_TYPE_HW_CACHE, config) if config == LAST_LEVEL_CACHE | CACHE_MISS => Some(Ambiguous::LastLevelLoadMisses),
        (PERF_TYPE_HW_CACHE, config) if config == L1_DATA_CACHE | CACHE_MISS => Some(Ambiguous::L1LoadMisses),
        _ => None,
    }
}

/// Returns what a generic cache event counts on this CPU, as words that complete the sentence "NAME counts ...".
pub fn real_meaning(encoding: &Encoding, machine: &Machine) -> Option<&'static str> {
    use Ambiguous::{L1LoadMisses, LastLevelLoadMisses, LastLevelLoads, Misses, References};
    Some(match (ambiguous(encoding)?, vendor(machine)?) {
        (References, Vendor::Zen) => "L2 accesses on this CPU",
        (Misses, Vendor::Zen) => "L2 misses on this CPU, not trips to memory",
        (L1LoadMisses, Vendor::Zen) => "L1d misses of stores and prefetches too on this CPU",
        (LastLevelLoads | LastLevelLoadMisses, Vendor::Zen) => return None,
        (References, Vendor::Intel) => "last-level (L3) accesses on this CPU",
        (Misses, Vendor::Intel) => "last-level (L3) misses on this CPU",
        (L1LoadMisses, Vendor::Intel) => "L1d fills or demand reads of the L2 on this CPU, not loads",
        (LastLevelLoads, Vendor::Intel) => "demand reads that reach the L3 on this CPU",
        (LastLevelLoadMisses, Vendor::Intel) => "demand reads that miss the L3 on this CPU",
        (References, Vendor::Arm) => "L1d accesses on this CPU",
        (Misses, Vendor::Arm) => "L1d refills on this CPU, not trips to memory",
        (L1LoadMisses, Vendor::Arm) => "L1d refills for stores too on this CPU",
        (LastLevelLoads | LastLevelLoadMisses, Vendor::Arm) => {
            "at the level that firmware calls the last, which may be the L2"
        }
        (References, Vendor::Power) => "L1d loads on this CPU",
        (Misses, Vendor::Power) => "L1d load misses on this CPU, not trips to memory",
        (L1LoadMisses, Vendor::Power) => return None,
        (LastLevelLoads, Vendor::Power) => "L3 hits only on this CPU, so misses can outnumber it",
        (LastLevelLoadMisses, Vendor::Power) => "loads served from beyond the core's own L3 on this CPU",
    })
}

/// What to count in place of a generic event that this CPU lacks.
pub fn replacement(encoding: &Encoding, machine: &Machine, tables: &Tables) -> Option<String> {
    let last_level = encoding.type_id == PERF_TYPE_HW_CACHE && encoding.config[0] & 0xff == LAST_LEVEL_CACHE;
    let l1_misses = matches!(ambiguous(encoding), Some(Ambiguous::L1LoadMisses));
    let first_known = |names: &[&'static str]| names.iter().copied().find(|name| !tables.events_named(name).is_empty());
    match vendor(machine)? {
        Vendor::Zen if last_level => {
            let whole_cache = first_known(&["l3_misses", "l3_lookup_state.l3_miss"])?;
            let from_memory = [
                "ls_dmnd_fills_from_sys.dram_io_near",
                "ls_dmnd_fills_from_sys.mem_io_local",
                "ls_refills_from_sys.ls_mabresp_lcl_dram",
            ];
            let for_a_task = match first_known(&from_memory) {
                Some(fills) => {
                    format!("{fills} (L3 misses that local memory served; its other masks give the other sources)")
                }
                None => {
                    "l2_cache_misses_from_dc_misses (reads that reach the L3; this model has no ls_dmnd_fills_from_sys)"
                        .to_owned()
                }
            };
            Some(format!("Count the core event {for_a_task}. Or, with -a, count {whole_cache} for each whole L3."))
        }
        Vendor::Intel if l1_misses => {
            first_known(&["mem_load_uops_retired.l1_miss"]).map(|name| format!("Count {name}."))
        }
        _ => None,
    }
}
