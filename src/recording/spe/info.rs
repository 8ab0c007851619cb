//! Reads the AUXTRACE_INFO record of an SPE recording, which says what kind of core each CPU is. A core is identified
//! by its MIDR, the Main ID Register.

use super::Core;
use crate::sorting::SortedMap;

const AUXTRACE_ARM_SPE: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpeInfo {
    /// The `type` of the events that write the trace.
    pub pmu_type: u32,
    /// Empty if the record has version 1, which does not describe the CPUs.
    cpus: SortedMap<u32, Cpu>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cpu {
    midr: u64,
    /// The event bits that the CPU can filter by, and therefore reports.
    events: u64,
}

impl SpeInfo {
    /// Reads the bytes after the record's header. Returns `None` unless the trace is SPE.
    pub fn read(body: &[u8]) -> Option<Self> {
        let (kind, words) = body.split_first_chunk::<8>()?;
        if kind[..4] != AUXTRACE_ARM_SPE.to_ne_bytes() {
            return None;
        }
        let words: Vec<u64> = words.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
        let (pmu_type, cpus) = match words[..] {
            [pmu_type, _per_cpu_buffers] => (pmu_type, None),
            [_version, header_words, pmu_type, count, ..] => (pmu_type, read_cpus(&words, header_words, count)),
            _ => return None,
        };
        Some(Self { pmu_type: pmu_type as u32, cpus: cpus.unwrap_or_default() })
    }

    /// Returns the MIDR of a CPU. For a stream that follows a thread, pass `u32::MAX`: it has a MIDR only if all CPUs
    /// have the same one. Version 1 of the record has no MIDR; the CPUID feature holds it instead.
    pub fn midr(&self, cpu: u32) -> Option<u64> {
        self.cpu(cpu).map(|cpu| cpu.midr)
    }

    /// Returns the kind of core that wrote the stream of `cpu`. `cpuid` is the recording's CPUID feature.
    pub fn core(&self, cpu: u32, cpuid: Option<&str>) -> Core {
        let from_feature = || {
            let digits = cpuid.filter(|_| self.cpus.is_empty())?.trim().trim_start_matches("0x");
            u64::from_str_radix(digits, 16).ok()
        };
        Core::new(self.midr(cpu).or_else(from_feature).unwrap_or(0), self.cpu(cpu).map_or(0, |cpu| cpu.events))
    }

    fn cpu(&self, cpu: u32) -> Option<&Cpu> {
        if cpu != u32::MAX {
            return self.cpus.get(&cpu);
        }
        self.cpus.values().next().filter(|first| self.cpus.values().all(|other| other.midr == first.midr))
    }
}

fn read_cpus(words: &[u64], header_words: u64, count: u64) -> Option<SortedMap<u32, Cpu>> {
    let blocks = words.get(usize::try_from(header_words).ok()?..)?;
    // Each CPU has a block of words: magic, CPU, parameter count, MIDR, PMU type, least interval, events. Older
    // versions of perf write fewer of them.
    let each = blocks.len().checked_div(usize::try_from(count).ok()?).filter(|&each| each >= 4)?;
    let cpu = |block: &[u64]| (block[1] as u32, Cpu { midr: block[3], events: block.get(6).copied().unwrap_or(0) });
    Some(blocks.chunks_exact(each).map(cpu).collect())
}
