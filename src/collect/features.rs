//! The feature sections of a perf.data file that describe the machine and the events, for counts and samples alike.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_TRACEPOINT};

use crate::analysis::counts::recording::NUMBERING_VERSION;
use crate::machine::{Machine, Topology, policy};
use crate::perfdata::Attr;
use crate::perfdata::features::{self, Features};
use crate::sorting::{SortedMap, SortedSet};

/// Each event comes with its name and that of its PMU.
pub fn common_features(machine: &Machine, topology: &Topology, events: &[(&Attr, &str, &str)]) -> Features {
    let mut out = Features::default();
    out.set_string(features::VERSION, &format!("{NUMBERING_VERSION}-percache-{}", env!("CARGO_PKG_VERSION")));
    policy::kernel_release().inspect(|release| out.set_string(features::OS_RELEASE, release));
    machine.model_name().inspect(|model| out.set_string(features::CPU_NAME, model));
    machine.cpu_id(None).inspect(|cpu| out.set_cpu_id(cpu));
    out.set_topology(topology);
    if !events.is_empty() {
        out.set_event_names(&events.iter().map(|&(attr, name, _)| (attr, name)).collect::<Vec<_>>());
        let pmus = events.iter().map(|&(attr, _, pmu)| (attr.encoding.type_id, pmu));
        let pmus: SortedMap<u32, &str> =
            pmus.filter(|(type_id, _)| !matches!(*type_id, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE)).collect();
        let cores = machine.core_pmus().iter().map(|pmu| (pmu.type_id, pmu.name.as_str()));
        let pmus: Vec<_> = pmus.into_iter().chain(cores).collect::<SortedSet<_>>().into_iter().collect();
        (!pmus.is_empty()).then(|| out.set_pmus(&pmus));
    }
    let tracepoints: SortedSet<u64> = events
        .iter()
        .filter(|(attr, ..)| attr.encoding.type_id == PERF_TYPE_TRACEPOINT)
        .map(|(attr, ..)| attr.encoding.config[0])
        .collect();
    if let Some(tracefs) = (!tracepoints.is_empty()).then(|| machine.tracefs().ok()).flatten() {
        let [page, event] = tracefs.headers();
        out.set_tracing_data([&page, &event], &tracefs.formats(&tracepoints));
    }
    out
}
