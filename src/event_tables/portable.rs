//! The project's own metrics, which mean the same on every CPU. They are in tables/cache.

use super::entry::{Descriptions, Entry};
use crate::machine::CpuId;

pub const CACHE_GROUP: &str = "cache";

const COMMON: &str = include_str!("../../tables/cache/common.json");

fn vendor_file(cpu: &CpuId) -> &'static str {
    match cpu {
        CpuId::X86 { vendor, .. } if vendor == "GenuineIntel" => include_str!("../../tables/cache/intel.json"),
        CpuId::X86 { .. } => include_str!("../../tables/cache/amd.json"),
        CpuId::Arm64(_) => include_str!("../../tables/cache/arm.json"),
        CpuId::Power(_) => include_str!("../../tables/cache/power.json"),
    }
}

/// Returns the metrics as table lines. The vendor's definitions come first, because the first that fits is used.
pub fn lines(cpu: Option<&CpuId>) -> Vec<String> {
    const SOUND: &str = "the files in tables/cache are checked by a test";
    let files = cpu.map(vendor_file).into_iter().chain([COMMON]);
    let entries = files.flat_map(|text| serde_json::from_str::<Vec<serde_json::Value>>(text).expect(SOUND));
    entries
        .filter_map(|json| {
            Entry::from_json(&json).and_then(|entry| entry.metric_line(Descriptions::Keep)).expect(SOUND)
        })
        .collect()
}
