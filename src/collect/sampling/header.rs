//! What a recording says about its machine and its events, before the first sample.

use super::memory_events::{midr_of, spe_event_filter};
use super::plan::{Plan, Planned, Role, least_spe_interval};
use super::{Request, SamplingError};
use crate::collect::features::common_features;
use crate::collect::workload::Target;
use crate::machine::{CpuId, CpuSet, Machine, Node, Parts, Topology, policy};
use crate::perfdata::emit::{self, SpeCpu};
use crate::perfdata::features::{self, Features};
use crate::perfdata::records::Update;
use crate::perfdata::{Attr, Described, Preamble, Provenance, Sampler};
use crate::sorting::SortedMap;

/// The events that the file lists, with their positions in the plan.
pub fn listed(plan: &Plan) -> impl Iterator<Item = (usize, &Planned)> {
    plan.events.iter().enumerate().filter(|(_, event)| event.role != Role::SlowTimer)
}

/// The name of the architecture, as `uname -m` prints it.
fn architecture(machine: &Machine, sampler: Sampler) -> &'static str {
    // Registers are those of the program's own architecture, whatever PERF_CPUID says.
    let cpu = machine.cpu_id(None).filter(|_| !matches!(sampler, Sampler::Timer | Sampler::Ptrace));
    match (cpu, std::env::consts::ARCH) {
        (Some(CpuId::X86 { .. }), _) => "x86_64",
        (Some(CpuId::Arm64(_)), _) => "aarch64",
        (Some(CpuId::Power(_)), _) | (None, "powerpc64") => "ppc64le",
        (None, own) => own,
    }
}

fn samples_every_thread(request: &Request, online: &CpuSet) -> bool {
    let is_everywhere = |cpus: &Option<CpuSet>| cpus.as_ref().is_none_or(|cpus| cpus == online);
    match &request.target {
        Target::Cpus(cpus) => is_everywhere(cpus),
        Target::Threads(_) => false,
        _ => request.inherit && is_everywhere(&request.only_cpus),
    }
}

/// perf's c2c needs nodes, and on a kernel without NUMA everything is in one.
fn with_a_node(mut topology: Topology) -> Topology {
    if topology.nodes.is_empty() {
        topology.nodes.push(Node { id: 0, cpus: topology.cpus.iter().map(|cpu| cpu.number).collect() });
        topology.cpus.iter_mut().for_each(|cpu| cpu.node = Some(0));
    }
    topology
}

fn add_memory(machine: &Machine, nodes: &[Node], out: &mut Features) {
    let Some(block_bytes) = machine.memory_block_bytes() else { return };
    let blocks: Vec<_> = match nodes {
        [] => vec![(0, machine.memory_blocks(None))],
        _ => nodes.iter().map(|node| (node.id, machine.memory_blocks(Some(node.id)))).collect(),
    };
    out.set_memory_nodes(block_bytes, &blocks);
}

/// `attrs` are those of the [`listed`] events.
pub fn preamble(
    machine: &Machine,
    request: &Request,
    plan: &Plan,
    attrs: Vec<Attr>,
) -> Result<Preamble, SamplingError> {
    let (found, events) = (machine.topology(Parts::ALL)?, listed(plan).map(|(_, event)| event).collect::<Vec<_>>());
    let described = Described {
        sampler: plan.sampler,
        fallback: plan.fallback.clone(),
        arch: architecture(machine, plan.sampler).to_owned(),
        cpu_id: machine.cpu_id(None).map(|id| id.to_string()),
        model: machine.model_name().map(str::to_owned),
        topology: with_a_node((*found).clone()),
        events: events.iter().map(|event| event.name.clone()).collect(),
        kernel_release: policy::kernel_release(),
        kernel_build_id: machine.kernel_build_id(None),
        provenance: Provenance::here_and_now(),
        samples_every_thread: Some(samples_every_thread(request, machine.online()?)),
        has_end_mark: true,
    };
    let named: Vec<_> =
        attrs.iter().zip(&events).map(|(attr, event)| (attr, event.name.as_str(), event.pmu.name.as_str())).collect();
    let mut out = common_features(machine, &described.topology, &named);
    out.set_string(features::ARCH, &described.arch);
    out.set_command_line(&request.command_line);
    found.data_caches().find_map(|cache| cache.geometry.line_size).inspect(|&bytes| out.set_line_size(bytes));
    request.compression.inspect(|&level| out.set_compression(level));
    if !found.core_kinds.is_empty() {
        out.set_core_kinds(&found.core_kinds);
    }
    add_memory(machine, &found.nodes, &mut out);
    let pmus: SortedMap<_, _> =
        events.iter().map(|event| &event.pmu).chain(machine.core_pmus()).map(|pmu| (&pmu.name, pmu)).collect();
    out.set_capabilities(pmus.into_iter().map(|(name, pmu)| (name.clone(), pmu.capabilities())).collect());
    let (mut groups, mut leader) = (Vec::new(), 0);
    for group in events.chunk_by(|_, next| next.is_member) {
        groups.extend((group.len() > 1).then_some((leader, group.len())));
        leader += group.len();
    }
    if !groups.is_empty() {
        out.set_groups(&groups);
    }
    Ok(Preamble { attrs, private: described.to_bytes(), features: out })
}

/// perf takes the names of a pipe's events from records of their own.
pub fn put_event_names(plan: &Plan, attrs: &[Attr], out: &mut Vec<u8>) {
    for ((_, event), attr) in listed(plan).zip(attrs) {
        attr.ids.first().inspect(|&&id| Update::Name(event.name.clone()).write(id, out));
    }
}

/// Writes the record that describes an SPE trace, if the plan has one.
pub fn put_trace_info(machine: &Machine, plan: &Plan, out: &mut Vec<u8>) -> Result<(), SamplingError> {
    let tracers: Vec<&Planned> = plan.events.iter().filter(|event| event.role == Role::Trace).collect();
    let Some(first) = tracers.first() else { return Ok(()) };
    let describe = |number| {
        let pmu = tracers.iter().find(|event| event.cpus.contains(number)).map(|event| &event.pmu);
        SpeCpu {
            number,
            midr: midr_of(machine, number),
            pmu_type: pmu.map(|pmu| pmu.type_id),
            least_interval: pmu.and_then(|pmu| least_spe_interval(pmu)).unwrap_or(0),
            event_filter: pmu.map_or(0, |pmu| spe_event_filter(pmu)),
        }
    };
    emit::spe_info(out, first.pmu.type_id, &machine.online()?.iter().map(describe).collect::<Vec<_>>());
    Ok(())
}
