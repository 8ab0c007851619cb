//! What a recording says about the machine and the sampler that made it.
//!
//! percache's own recordings describe both in their private block. For a recording made by perf, the same facts are
//! pieced together from its feature sections and event attributes.

use std::ops::Range;

use perf_event_open_sys::bindings::{PERF_SAMPLE_DATA_SRC, PERF_TYPE_RAW};

use super::index::is_timer;
use crate::disasm::Arch;
use crate::machine::{CpuId, Topology};
use crate::perfdata::features::{self, Features};
use crate::perfdata::{Attr, Described, Provenance, Sampler};

#[derive(Clone, Debug)]
pub struct Setting {
    pub sampler: Sampler,
    /// Why the timer was used in place of a hardware sampler, if it was.
    pub fallback: Option<String>,
    /// `None` for an architecture whose code percache cannot decode.
    pub arch: Option<Arch>,
    pub cpu: Option<CpuId>,
    /// Empty if the recording has none.
    pub topology: Topology,
    pub line_size: u64,
    pub kernel_release: Option<String>,
    pub kernel_build_id: Option<Vec<u8>>,
    pub model: Option<String>,
    pub provenance: Provenance,
    /// Whether the recorder's flags covered every thread of the sampled processes. `None` if the recording does not say.
    pub samples_every_thread: Option<bool>,
    memory_nodes: Vec<(Range<u64>, u32)>,
}

impl Setting {
    pub(super) fn new(described: Option<Described>, features: &Features, attrs: &[Attr], has_spe: bool) -> Self {
        let described = described.unwrap_or_else(|| {
            let arch = features.string(features::ARCH).unwrap_or_default();
            let nodes = || Topology { nodes: features.nodes().unwrap_or_default(), ..Topology::default() };
            Described {
                sampler: if has_spe { Sampler::Spe } else { sampler_of(attrs, features, &arch) },
                arch,
                cpu_id: features.cpu_id().map(|cpu| cpu.to_string()),
                topology: features.topology().unwrap_or_else(nodes),
                kernel_release: features.string(features::OS_RELEASE),
                model: features.string(features::CPU_NAME),
                provenance: Provenance::of_foreign(features),
                ..Described::default()
            }
        });
        let Described {
            sampler,
            fallback,
            arch,
            cpu_id,
            topology,
            kernel_release,
            kernel_build_id,
            model,
            provenance,
            samples_every_thread,
            ..
        } = described;
        let usual = if arch.starts_with("ppc") { 128 } else { 64 };
        let stated = topology.data_caches().find_map(|cache| cache.geometry.line_size).or(features.line_size());
        Self {
            sampler,
            fallback,
            arch: Arch::from_name(&arch).or(has_spe.then_some(Arch::Arm64)),
            cpu: cpu_id.as_deref().and_then(CpuId::parse),
            line_size: stated.filter(|size| matches!(size, 32 | 64 | 128 | 256)).unwrap_or(usual).into(),
            topology,
            kernel_release,
            kernel_build_id,
            model,
            provenance,
            samples_every_thread,
            memory_nodes: features.memory_nodes().unwrap_or_default(),
        }
    }

    pub fn node_of_memory(&self, physical: u64) -> Option<u32> {
        let after = self.memory_nodes.partition_point(|(range, _)| range.start <= physical);
        self.memory_nodes[..after].last().filter(|(range, _)| range.contains(&physical)).map(|(_, node)| *node)
    }

    pub fn node_of_cpu(&self, cpu: u32) -> Option<u32> {
        self.topology.nodes.iter().find(|node| node.cpus.contains(cpu)).map(|node| node.id)
    }
}

/// Infers the sampler of a recording that perf made, from its events.
fn sampler_of(attrs: &[Attr], features: &Features, arch: &str) -> Sampler {
    let pmus = features.pmus().unwrap_or_default();
    let of_event = |attr: &Attr| {
        let pmu = pmus.get(&attr.encoding.type_id).map_or("", String::as_str);
        let is_core = attr.encoding.type_id == PERF_TYPE_RAW || pmu.starts_with("cpu");
        match attr.sampling.is_some_and(|sampling| sampling.has(PERF_SAMPLE_DATA_SRC)) {
            true if pmu == "ibs_op" => Some(Sampler::Ibs),
            true if is_core && arch.starts_with("ppc") => Some(Sampler::Power),
            true if is_core && attr.encoding.precise > 0 => Some(Sampler::Pebs),
            _ => None,
        }
    };
    attrs.iter().find_map(of_event).or(attrs.iter().any(is_timer).then_some(Sampler::Timer)).unwrap_or_default()
}
