//! Infers the plan of a recording that perf made.
//!
//! perf stores each event's encoding and name, but not what sort of PMU counted it or which events came from one typed
//! name. The sort of PMU is inferred from its name, and the CPUs from the counts of the first round. Events of one name
//! on different PMUs are taken for one typed event, and an uncore PMU's domain is inferred from the CPUs that read it.

use foldhash::HashMap;
use perf_event_open_sys::bindings::{PERF_PMU_TYPE_SHIFT, PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW};

use super::saved::SavedMachine;
use crate::analysis::counts::plan::{Plan, PlannedEvent, PmuRole};
use crate::event::{Encoding, Tool, driver_module};
use crate::machine::process::Thread;
use crate::machine::{CacheLabel, CpuSet, Grouping, Scopes, Topology, domain_of_mask, pmu_name};
use crate::perfdata::Reader;
use crate::perfdata::features::{self, Features};
use crate::perfdata::records::{CpuMap, Stat, ThreadMap, Update};
use crate::report::stat::{OF_THREADS, SYSTEM_WIDE};
use crate::sorting::SortedSet;

/// The records that come before the end of the first round.
#[derive(Default)]
pub struct Prelude {
    pub threads: Option<ThreadMap>,
    pub cpus: Option<CpuMap>,
    /// Each comes with the position of its event.
    pub updates: Vec<(usize, Update)>,
    /// Each comes with the position of its event, if its ID is known.
    pub stats: Vec<(Option<usize>, Stat)>,
}

pub fn machine(features: &Features) -> SavedMachine {
    let topology = features.topology().unwrap_or_default();
    let count =
        |grouping| Scopes::new(&topology, grouping, CacheLabel::FirstCpu).map_or(0, |scopes| scopes.members().len());
    let (cpus, cores) = (topology.cpus.len(), count(Grouping::Core));
    let constants = [
        (Tool::Cores, cores),
        (Tool::Dies, count(Grouping::Die)),
        (Tool::Packages, count(Grouping::Socket)),
        (Tool::CpusOnline, cpus),
        (Tool::Cpus, cpus + topology.offline.len()),
        (Tool::SmtOn, (cpus > cores).into()),
    ];
    SavedMachine {
        model: features.string(features::CPU_NAME),
        cpu_id: features.cpu_id().map(|id| id.to_string()),
        constants: constants
            .into_iter()
            .filter(|_| cpus > 0)
            .map(|(tool, value)| (tool.name().to_owned(), value as u64))
            .collect(),
        topology,
    }
}

fn pmu_of(encoding: &Encoding, pmus: &HashMap<u32, String>) -> (String, PmuRole) {
    let generic = matches!(encoding.type_id, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE);
    let extended = Some((encoding.config[0] >> PERF_PMU_TYPE_SHIFT) as u32).filter(|&type_id| generic && type_id != 0);
    let type_id = extended.unwrap_or(if generic { PERF_TYPE_RAW } else { encoding.type_id });
    match pmus.get(&type_id).cloned() {
        Some(name) if name.starts_with("cpu_") || extended.is_some() => (name, PmuRole::HybridCore),
        Some(name) if name == "cpu" || name.starts_with("armv") => (name, PmuRole::Core),
        Some(name) if driver_module(&name).is_some() => (name, PmuRole::Uncore),
        Some(name) => (name, PmuRole::Other),
        None if type_id == PERF_TYPE_RAW => ("cpu".to_owned(), PmuRole::Core),
        None if encoding.tool().is_some() => ("tool".to_owned(), PmuRole::Other),
        None => (type_id.to_string(), PmuRole::Other),
    }
}

fn subject(reader: &Reader, threads: &[Thread], cpus: &CpuSet, topology: &Topology) -> String {
    match threads {
        _ if reader.is_pipe => "'pipe'".to_owned(),
        [] if cpus.len() < topology.cpus.len() => format!("'CPU(s) {cpus}'"),
        [] => SYSTEM_WIDE.to_owned(),
        _ => {
            format!(
                "{OF_THREADS} '{}'",
                threads.iter().map(|thread| thread.id.to_string()).collect::<Vec<_>>().join(",")
            )
        }
    }
}

pub fn plan(reader: &Reader, prelude: &Prelude, topology: &Topology) -> Plan {
    let threads: Vec<Thread> = prelude
        .threads
        .iter()
        .flat_map(|map| &map.0)
        .map(|(id, name)| Thread { id: *id, name: name.clone() })
        .collect();
    let all_cpus = prelude.cpus.clone().unwrap_or_default().0;
    let (names, pmus) = (reader.features.event_names().unwrap_or_default(), reader.features.pmus().unwrap_or_default());
    // The CPUs on which an event really has counts are a better guide than those that perf lists for it.
    let mut counted: Vec<Option<SortedSet<u32>>> = vec![None; reader.attrs.len()];
    for (event, stat) in prelude.stats.iter().filter_map(|(event, stat)| Some(((*event)?, stat))) {
        counted[event].get_or_insert_default().extend(stat.cpu.filter(|&cpu| all_cpus.contains(cpu)));
    }
    let event = |(index, (attr, counted)): (usize, (&crate::perfdata::Attr, Option<SortedSet<u32>>))| {
        let (pmu, role) = pmu_of(&attr.encoding, &pmus);
        PlannedEvent {
            name: names
                .get(index)
                .filter(|_| names.len() == reader.attrs.len())
                .cloned()
                .unwrap_or_else(|| attr.encoding.name()),
            named_by_user: false,
            pmu,
            role,
            encoding: attr.encoding,
            scale: 1.0,
            unit: String::new(),
            origin: index,
            cgroup: None,
            refusal: counted.is_none().then(|| "perf could not count it.".to_owned()),
            cpus: counted.map(CpuSet::from_iter).filter(|cpus| !cpus.is_empty()),
            domain: None,
            per_core: false,
            snapshot: attr.encoding.tool().is_some_and(|tool| !tool.is_time()),
            optional: false,
            hidden: false,
            meaning: None,
            lost_group: false,
            per_package: false,
        }
    };
    let mut events: Vec<PlannedEvent> = reader.attrs.iter().zip(counted).enumerate().map(event).collect();
    for (index, update) in &prelude.updates {
        match update {
            Update::Unit(unit) => events[*index].unit.clone_from(unit),
            Update::Scale(scale) => events[*index].scale = *scale,
            Update::Name(name) => events[*index].name.clone_from(name),
            Update::Cpus(_) => {}
        }
    }
    join_boxes(&mut events, topology);
    let mut plan = Plan {
        subject: subject(reader, &threads, &all_cpus, topology),
        separate_threads: !threads.is_empty(),
        threads,
        events,
        ..Plan::default()
    };
    // A refused event gets a row on every CPU that the others have, unless that would make too many.
    if plan.events.len() * all_cpus.len() <= super::replay::MAX_COUNTERS && !all_cpus.is_empty() {
        plan.events
            .iter_mut()
            .filter(|event| event.refusal.is_some())
            .for_each(|event| event.cpus = Some(all_cpus.clone()));
    }
    plan
}

/// Gives one origin to events that have the same name on different PMUs, and finds the domain of each uncore event.
fn join_boxes(events: &mut [PlannedEvent], topology: &Topology) {
    let mut typed: HashMap<String, Vec<(usize, SortedSet<String>)>> = HashMap::default();
    let mut masks: HashMap<String, SortedSet<u32>> = HashMap::default();
    for event in events.iter_mut() {
        let kin = typed.entry(event.name.clone()).or_default();
        match kin.last_mut().filter(|(_, pmus)| !pmus.contains(&event.pmu)) {
            Some((origin, pmus)) => {
                event.origin = *origin;
                pmus.insert(event.pmu.clone());
            }
            None => kin.push((event.origin, [event.pmu.clone()].into())),
        }
        if event.role == PmuRole::Uncore && !topology.cpus.is_empty() {
            masks.entry(pmu_name::family(&event.pmu)).or_default().extend(event.cpus.iter().flat_map(CpuSet::iter));
        }
    }
    let domains: HashMap<_, _> = masks
        .into_iter()
        .map(|(family, mask)| (family, domain_of_mask(topology, &mask.into_iter().collect())))
        .collect();
    events
        .iter_mut()
        .filter(|event| event.role == PmuRole::Uncore)
        .for_each(|event| event.domain = domains.get(&pmu_name::family(&event.pmu)).copied());
}
