//! `topology --measure`: times the caches, to check the topology that the kernel gives.
//!
//! `loads` times a pointer chase at each size, and `levels` finds the caches in that curve. `hand_off` times a cache
//! line between pairs of CPUs. `contradictions` compares both with the topology. Every step ends at a deadline and not
//! after a count of loads, so the whole takes under ten seconds on any machine.

mod contradictions;
mod hand_off;
mod levels;
mod loads;

use std::time::Duration;

pub use self::levels::SLOWEST_CACHE_NS;
pub use self::loads::load_time;
use crate::collect::workload::{WorkloadError, cannot};
use crate::machine::{Cache, CpuSet, Machine, Parts, Topology, memory};
use crate::report::latency::Latencies;
use crate::sys::{Affinity, Chase};

/// Besides this, the hand-offs take at most 2.6 s on a machine with every distance.
const TIME_FOR_LOADS: Duration = Duration::from_secs(5);
/// The largest size is this many times that of the largest cache, within the bounds below.
const OVERFLOW: u64 = 4;
const LARGEST_SIZE: [u64; 2] = [128 << 20, 1 << 30];
/// The share of the progress bar that each pass of the hand-offs gets.
const SHARE_OF_PASS: f64 = 0.05;

/// Returns the data caches of a CPU, nearest first, and the size of their lines.
pub fn caches_of(topology: &Topology, cpu: u32) -> (Vec<&Cache>, usize) {
    let caches: Vec<&Cache> = topology.data_caches().filter(|cache| cache.cpus.contains(cpu)).collect();
    let line_size = caches.first().and_then(|cache| cache.geometry.line_size).map_or(64, |size| size as usize);
    (caches, line_size)
}

/// This thread must be pinned to `measured.cpu`.
fn add_loads(measured: &mut Latencies, topology: &Topology, progress: &dyn Fn(f64)) -> Result<(), WorkloadError> {
    let (caches, line_size) = caches_of(topology, measured.cpu);
    let largest_cache = caches.iter().filter_map(|cache| cache.geometry.size).max();
    let wanted = largest_cache.unwrap_or(0).saturating_mul(OVERFLOW).clamp(LARGEST_SIZE[0], LARGEST_SIZE[1]);
    let most = memory::available().map_or(wanted, |bytes| wanted.min(bytes / 2));
    let mut chase = Chase::with_room_for(most, line_size).map_err(cannot("get memory to time the loads in"))?;
    measured.latency = loads::curve(&mut chase, most, TIME_FOR_LOADS, progress);
    let advertised: Vec<_> = caches.iter().map(|cache| (cache.level, cache.geometry.size)).collect();
    measured.caches = levels::caches_in(&measured.latency, &advertised);

    let (reached, ns) = measured.latency.last().map_or((0, 0.0), |point| (point.bytes, point.ns));
    measured.huge_pages = memory::in_huge_pages().is_some_and(|bytes| bytes > reached / 10 * 9);
    let is_beyond_caches = reached >= largest_cache.map_or(LARGEST_SIZE[0], |size| 2 * size) || ns > SLOWEST_CACHE_NS;
    measured.memory_ns = is_beyond_caches.then_some(ns);
    if loads::sizes(wanted).last() != Some(reached) {
        let lack = if loads::sizes(most).last() == Some(reached) { "memory" } else { "time" };
        measured.notes.push(format!("The largest size that was timed is {} MiB, for lack of {lack}.", reached >> 20));
    }
    Ok(())
}

/// `progress` is given the share that is done.
pub fn measure(machine: &Machine, progress: &dyn Fn(f64)) -> Result<Latencies, WorkloadError> {
    let (topology, online) = (machine.topology(Parts::ALL)?, machine.online()?);
    // Dropping `affinity` unpins this thread.
    let affinity = Affinity::save().map_err(cannot("find the CPUs that percache may use"))?;
    let allowed: CpuSet = affinity.cpus().filter(|&cpu| online.contains(cpu)).collect();
    let (cpu, hand_off) = (allowed.first().unwrap_or(0), hand_off::pairs(&topology, &allowed));
    let mut measured = Latencies { cpu, hand_off, ..Latencies::default() };

    progress(0.0);
    measured.hand_off.iter_mut().for_each(|pair| hand_off::add_pass(pair, &affinity));
    affinity.move_to(cpu);
    add_loads(&mut measured, &topology, &|share| progress(SHARE_OF_PASS + (1.0 - 2.0 * SHARE_OF_PASS) * share))?;
    measured.hand_off.iter_mut().for_each(|pair| hand_off::add_pass(pair, &affinity));

    measured.contradictions = contradictions::find(&measured);
    let cause = match machine.is_virtual() {
        true => {
            "This is a virtual machine. Its hypervisor decides what topology it sees, and other guests use the same caches."
        }
        false => "Other programs disturb these times, so repeat them on an idle machine.",
    };
    let notes = [
        (!measured.contradictions.is_empty(), cause),
        (allowed.len() < 2, "Only one CPU may be used here, so no hand-off of a cache line between CPUs was timed."),
        (
            measured.hand_off.iter().any(|pair| pair.ns.is_none()),
            "A hand-off shows no time if its two CPUs were too busy to run the test together.",
        ),
        (
            topology.core_kinds.len() > 1,
            "To time the caches of another kind of core, start percache there with taskset.",
        ),
    ];
    measured.notes.extend(notes.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()));
    Ok(measured)
}
