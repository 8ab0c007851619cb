//! Finds the groups that a driver accepts although it can never put them on the counters.
//!
//! On Sandy Bridge, Ivy Bridge and Haswell, counting one of the retired-load events corrupts the counters of the
//! core's other thread. While such an event is in use, Linux gives each thread two of its four general counters.
//! It still checks a new group against all four, so a group that needs three or four opens and then never runs.

use perf_event_open_sys::bindings::{self as abi, PERF_TYPE_HARDWARE};

use super::{Encoding, Event};
use crate::machine::{CpuId, Machine, policy};

const HALVING_MODELS: [u32; 8] = [0x2a, 0x2d, 0x3a, 0x3e, 0x3c, 0x3f, 0x45, 0x46];
const COUNTERS_WHEN_HALVED: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum FixedCounter {
    Instructions,
    Cycles,
    ReferenceCycles,
}

impl FixedCounter {
    fn that_takes(encoding: &Encoding) -> Option<Self> {
        match (encoding.type_id, u32::try_from(encoding.config[0]).ok()?) {
            (PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS) | (abi::PERF_TYPE_RAW, 0xc0) => {
                Some(Self::Instructions)
            }
            (PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES) | (abi::PERF_TYPE_RAW, 0x3c) => Some(Self::Cycles),
            (PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_REF_CPU_CYCLES) | (abi::PERF_TYPE_RAW, 0x300) => {
                Some(Self::ReferenceCycles)
            }
            _ => None,
        }
    }
}

fn corrupts_other_thread(event: &Event) -> bool {
    event.encoding.type_id == abi::PERF_TYPE_RAW && matches!(event.encoding.config[0] & 0xff, 0xd0..=0xd3)
}

fn halves_its_counters(machine: &Machine) -> bool {
    matches!(machine.cpu_id(None), Some(CpuId::X86 { vendor, family: 6, model, .. })
        if vendor == "GenuineIntel" && HALVING_MODELS.contains(&model))
        && machine.smt_is_on().unwrap_or(false)
}

/// The position of the first member that would keep the whole group off the counters.
///
/// Any program's events can cause the halving, so a weak group, which loses little by falling apart, is always held
/// to two counters. Another group is held to them only if it causes the halving itself.
pub fn first_without_a_counter(members: &[&Event], weak: bool, machine: &Machine) -> Option<usize> {
    let may_be_halved = weak || members.iter().any(|event| corrupts_other_thread(event));
    if members.len() <= COUNTERS_WHEN_HALVED || !may_be_halved || !halves_its_counters(machine) {
        return None;
    }
    let mut taken: Vec<FixedCounter> =
        policy::nmi_watchdog_is_on().then_some(FixedCounter::Cycles).into_iter().collect();
    let needs_general_counter = |(_, event): &(usize, &&Event)| {
        let fixed = FixedCounter::that_takes(&event.encoding).filter(|counter| !taken.contains(counter));
        taken.extend(fixed);
        event.pmu.is_core() && fixed.is_none()
    };
    members.iter().enumerate().filter(needs_general_counter).nth(COUNTERS_WHEN_HALVED).map(|(position, _)| position)
}
