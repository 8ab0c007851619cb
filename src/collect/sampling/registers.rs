//! What the timer and ptrace have in common: samples of a thread's registers, from which addresses are worked out.

use std::mem;

use perf_event_open_sys::bindings as abi;

use super::error::usage;
use super::{Kinds, Need, Privilege, Request, SamplingError};

/// In perf's numbering: on x86-64 the 16 general registers, IP and flags; on arm64 all 33.
pub const MASK: Option<u64> = if cfg!(target_arch = "x86_64") {
    Some(0xff_03ff)
} else if cfg!(target_arch = "aarch64") {
    Some((1 << 33) - 1)
} else {
    None
};

/// Enough to reach the caller of a lock, or of an atomic that was not inlined.
pub const STACK_BYTES: u32 = 256;

pub const PARTS: u32 =
    abi::PERF_SAMPLE_CPU | abi::PERF_SAMPLE_PERIOD | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER;

/// Takes out the flags that only tune a memory-sampling PMU, and gives their names.
pub fn take_tuning_flags(request: &mut Request) -> Vec<&'static str> {
    let parts = request.parts;
    request.parts &= !abi::PERF_SAMPLE_DATA_PAGE_SIZE;
    let flags = [
        (mem::replace(&mut request.kinds, Kinds::BOTH) != Kinds::BOTH, "--type"),
        (request.least_latency.take().is_some(), "--ldlat"),
        (mem::take(&mut request.weights), "--weight"),
        (mem::replace(&mut request.physical, Need::No) == Need::Yes, "--phys-data"),
        (request.parts != parts, "--data-page-size"),
    ];
    flags.into_iter().filter_map(|(is_given, flag)| is_given.then_some(flag)).collect()
}

/// The first flag that asks for samples that only a PMU can give.
pub fn hardware_flag(request: &Request) -> Option<&'static str> {
    let flags = [
        (!request.events.is_empty(), "-e"),
        (request.privilege == Privilege::Kernel, "--all-kernel"),
        (request.call_graph.is_some_and(|graph| !graph.user), "--kernel-callchains"),
    ];
    flags.into_iter().find_map(|(is_given, flag)| is_given.then_some(flag))
}

pub fn check_request(request: &Request) -> Result<(), SamplingError> {
    match hardware_flag(request).or(take_tuning_flags(&mut request.clone()).pop()) {
        _ if MASK.is_none() => {
            usage("the timer and ptrace samplers decode only x86-64 and arm64\nUse --sampler hardware.")
        }
        Some(flag) => usage(format!(
            "{flag} needs a PMU that samples memory, but the chosen --sampler does not use one\nDrop one of the \
                 two flags."
        )),
        None => Ok(()),
    }
}
