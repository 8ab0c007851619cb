//! Tells the zeros that a hypervisor made from those that were measured.
//!
//! A hypervisor may let a guest program any event and then count only some. The rest open, get a counter, and read 0,
//! so nothing but the counts can give them away. An event is taken as withheld if the machine may be virtual, the event
//! has read 0 on all of its counters since the run began, the target did work that it could have seen, and one of
//! these holds:
//!
//! - All code causes the event, as with branches and loads. That also proves that the hypervisor filters events.
//! - It counts misses. A true 0 is then possible, but it cannot be told from a false one, and it would pass for the
//!   best possible result.
//! - It is 0 on many a healthy machine, and another event of the run has shown that zeros are not to be trusted here.

use foldhash::{HashMap, HashSet};
use perf_event_open_sys::bindings::{self as abi, PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE};

use super::plan::{Plan, PlannedEvent, PmuRole};
use super::reading::{Count, Reading};
use crate::event::Encoding;

/// Once any event reaches this count, the target has done enough work for a 0 in another to be suspect.
const TELLING_COUNT: u64 = 100_000;
/// An event that has counted for this many nanoseconds has also seen enough work.
const TELLING_TIME: u64 = 1_000_000;

/// The vendors' names for the loads and stores of the L1 data cache.
const ACCESSES: &str = "all_data_cache_accesses all_dc_accesses l1d_cache l1d_cache_rd ls_dispatch.all \
    mem_inst_retired.all_loads mem_uops_retired.all_loads pm_ld_ref_l1";
/// The other events that the `cache` metrics use. They count misses.
const MISSES: &str = "demand_fills.all demand_fills.beyond_l2 demand_fills.beyond_l3 demand_fills.other_cache \
    l1d_cache_refill l1d_cache_refill_rd l2_cache_accesses_from_dc_misses l2_cache_misses_from_dc_misses l2d_cache \
    l2d_cache_rd l2d_cache_refill l2d_cache_refill_rd l3d_cache l3d_cache_refill ll_cache_miss_rd ll_cache_rd \
    ls_dmnd_fills_from_sys.all mem_load_l2_miss_retired.l3_miss mem_load_l3_hit_retired.xsnp_fwd \
    mem_load_l3_hit_retired.xsnp_hitm mem_load_retired.l1_miss mem_load_retired.l2_miss mem_load_retired.l3_miss \
    mem_load_uops_l3_hit_retired.xsnp_hitm mem_load_uops_retired.hitm mem_load_uops_retired.l1_miss \
    mem_load_uops_retired.l2_miss mem_load_uops_retired.l3_hit mem_load_uops_retired.l3_miss \
    mem_load_uops_retired_misc.l3_miss ocr.demand_data_rd.l3_hit.snoop_hitm offcore_requests.l3_miss_demand_data_rd \
    offcore_requests_outstanding.l3_miss_demand_data_rd";
/// The events of the `cache` metrics that never happen on a machine with one socket.
const REMOTE_HITS: &str = "mem_load_l3_miss_retired.remote_hitm mem_load_uops_l3_miss_retired.remote_hitm";

/// Sorts events by how suspect a count of 0 is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EventClass {
    Unavoidable,
    Misses,
    RemoteHits,
    Other,
}

impl EventClass {
    fn of(event: &PlannedEvent) -> Self {
        let config = event.encoding.config[0] as u32;
        let (cache, operation, result) = (config & 0xff, config >> 8 & 0xff, config >> 16);
        // A term such as `cmask=4` makes another event of a known name.
        let is_in = |names: &str| {
            !event.name.contains('=')
                && event.name.split(['/', ':']).any(|word| names.split(' ').any(|name| name.eq_ignore_ascii_case(word)))
        };
        match (event.encoding.type_id, config) {
            (
                PERF_TYPE_HARDWARE,
                abi::PERF_COUNT_HW_CPU_CYCLES
                | abi::PERF_COUNT_HW_REF_CPU_CYCLES
                | abi::PERF_COUNT_HW_INSTRUCTIONS
                | abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
            ) => Self::Unavoidable,
            (
                PERF_TYPE_HARDWARE,
                abi::PERF_COUNT_HW_CACHE_REFERENCES
                | abi::PERF_COUNT_HW_CACHE_MISSES
                | abi::PERF_COUNT_HW_BRANCH_MISSES,
            ) => Self::Misses,
            (PERF_TYPE_HW_CACHE, _) if operation == abi::PERF_COUNT_HW_CACHE_OP_READ => match cache {
                abi::PERF_COUNT_HW_CACHE_L1D if result == abi::PERF_COUNT_HW_CACHE_RESULT_ACCESS => Self::Unavoidable,
                abi::PERF_COUNT_HW_CACHE_L1D | abi::PERF_COUNT_HW_CACHE_LL => Self::Misses,
                _ => Self::Other,
            },
            _ if is_in(ACCESSES) => Self::Unavoidable,
            _ if is_in(MISSES) => Self::Misses,
            _ if is_in(REMOTE_HITS) => Self::RemoteHits,
            _ => Self::Other,
        }
    }
}

/// Returns a key that is equal for events that see the same work: the same PMU and the same privilege levels.
fn audience(event: &PlannedEvent) -> (&str, [bool; 4]) {
    let Encoding { exclude_user, exclude_kernel, exclude_host, exclude_guest, .. } = event.encoding;
    (&event.pmu, [exclude_user, exclude_kernel, exclude_host, exclude_guest])
}

/// Returns the positions in the plan of the events that seem withheld, up to this reading.
pub fn withheld_events(plan: &Plan, reading: &Reading) -> HashSet<usize> {
    if !plan.may_be_virtual {
        return HashSet::default();
    }
    let on_cores = || {
        plan.events.iter().enumerate().filter(|(_, event)| matches!(event.role, PmuRole::Core | PmuRole::HybridCore))
    };
    // Several groups or cgroups may each have a copy of one event, and a count in any of them clears it.
    let (mut totals, mut busy) = (HashMap::<_, Count>::default(), HashSet::default());
    for (index, event) in on_cores() {
        let total = totals.entry((&event.pmu, event.encoding)).or_default();
        *total = reading.counts[index].iter().copied().fold(*total, Count::plus);
        busy.extend((total.value >= TELLING_COUNT).then(|| audience(event)));
    }
    let is_silent = |event: &PlannedEvent| {
        let (Count { value, running, .. }, encoding) = (totals[&(&event.pmu, event.encoding)], event.encoding);
        // A task's counter runs only while the task does, whereas a CPU may spend all of its time outside user space.
        let time_is_work =
            !encoding.exclude_user && !encoding.exclude_host && (!encoding.exclude_kernel || !plan.threads.is_empty());
        value == 0 && running > 0 && (busy.contains(&audience(event)) || time_is_work && running >= TELLING_TIME)
    };
    let silent: Vec<(usize, EventClass)> =
        on_cores().filter(|(_, event)| is_silent(event)).map(|(index, event)| (index, EventClass::of(event))).collect();
    let any = |wanted| silent.iter().any(|&(_, class)| class == wanted);
    let (filters_events, hides_misses) = (any(EventClass::Unavoidable), any(EventClass::Misses));
    let is_withheld =
        |class| filters_events || hides_misses && matches!(class, EventClass::Misses | EventClass::RemoteHits);
    silent.into_iter().filter(|&(_, class)| is_withheld(class)).map(|(index, _)| index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event_tables::own_description;

    #[test]
    fn every_listed_event_is_one_that_the_cache_group_uses() {
        let names = [ACCESSES, MISSES, REMOTE_HITS].into_iter().flat_map(|names| names.split(' '));
        let unknown: Vec<_> =
            names.filter(|name| !name.starts_with("demand_fills.") && own_description(name).is_none()).collect();
        assert_eq!(unknown, [""; 0]);
    }
}
