//! The plan for a machine with no PMU: `cpu-clock`, with the registers of the code that it interrupts.

use std::time::Duration;

use perf_event_open_sys::bindings as abi;

use super::plan::{self, Plan, Planned, Role};
use super::{Rate, Request, SamplingError, registers};
use crate::event::Encoding;
use crate::machine::{CpuSet, Machine};
use crate::perfdata::{Sampler, Sampling, flag};

pub const SECOND: u64 = 1_000_000_000;
/// A short run needs a high rate to be judged at all. A long one has samples enough, and should cost little.
pub const FAST_FOR: Duration = Duration::from_secs(4);
/// In nanoseconds. It divides no common tick, so it does not keep step with periodic work.
const SLOW_PERIOD: u64 = 1_499_000;
/// The shortest period that the kernel allows.
const LEAST_PERIOD: u64 = 10_000;

pub fn event(machine: &Machine, period: u64, sampling: Sampling, cpus: CpuSet) -> Planned {
    Planned {
        name: "cpu-clock:u".to_owned(),
        pmu: machine.kernel_pmu("software"),
        encoding: Encoding::new(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK.into()).user_only(),
        period,
        sampling,
        cpus,
        role: Role::Samples,
        is_member: false,
        least_precision: 0,
    }
}

/// `fallback` says why the hardware is not used, if it was the first choice.
pub fn plan(machine: &Machine, request: &Request, fallback: Option<String>) -> Result<Plan, SamplingError> {
    registers::check_request(request)?;
    let mut notes = Vec::new();
    let period = match (plan::frequency(request, &mut notes)?, request.rate) {
        (None, Some(Rate::Period(period))) => period,
        (hertz, _) => SECOND / hertz.unwrap_or(1),
    };
    let (cpus, clock) = (plan::cpus(machine, request, &mut notes)?, request.clock.unwrap_or(libc::CLOCK_MONOTONIC));
    let sampling = Sampling {
        user_registers: registers::MASK.unwrap_or(0),
        user_stack_bytes: registers::STACK_BYTES,
        ..plan::sampling(request, registers::PARTS, Some(clock))
    };
    let fast = event(machine, period.max(LEAST_PERIOD), sampling, cpus.clone());
    // A change of period would not reach the threads that have inherited the event, but switching it on or off does.
    // So the lower rate is a second event, which starts switched off.
    let slow = (request.rate.is_none() && period < SLOW_PERIOD).then(|| Planned {
        period: SLOW_PERIOD,
        sampling: Sampling { flags: fast.sampling.flags & !flag::ENABLE_ON_EXEC, ..fast.sampling },
        role: Role::SlowTimer,
        ..fast.clone()
    });
    let mut plan = Plan { sampler: Sampler::Timer, fallback, events: [fast].into_iter().chain(slow).collect(), notes };
    plan.add_tracking(machine, request, &cpus, true)?;
    Ok(plan)
}
