//! Times how long a written cache line takes to get from one CPU to another.
//!
//! Two pinned threads pass a flag back and forth by compare-and-swap, and the round trip is halved. The time depends on
//! the line's address, which decides the slice of the cache that keeps track of it. So several lines on different pages
//! are timed, and the median counts. All pairs of a large machine would take minutes, so one pair stands for each
//! distance.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::machine::{CpuSet, Topology};
use crate::report::latency::{Distance, HandOff};
use crate::sorting::{OrderBy, SortedMap};
use crate::sys::Affinity;

const LINES: usize = 7;
const TIME_FOR_LINE: Duration = Duration::from_millis(12);
/// On a busy machine the two threads may take a while to run together. They get this long for all lines.
const PATIENCE: Duration = Duration::from_millis(200);
const TRIPS_IN_BATCH: u32 = 200;
/// Only this many CPUs are tried as the first of a pair. They are enough to have every kind of core.
const MOST_ORIGINS: usize = 64;

const PING: u32 = 0;
const PONG: u32 = 1;
const STOP: u32 = 2;

#[derive(Default)]
#[repr(align(4096))]
struct Page(AtomicU32);

/// Returns the first pair of allowed CPUs at each distance, nearest first, without their times.
pub fn pairs(topology: &Topology, allowed: &CpuSet) -> Vec<HandOff> {
    let (cores, mut found) = (topology.cores(), SortedMap::new());
    for from in allowed.iter().take(MOST_ORIGINS).filter_map(|cpu| topology.cpu(cpu)) {
        let core = cores.iter().find(|core| core.contains(from.number));
        let [l2, l3] = [2, 3].map(|level| {
            topology
                .data_caches()
                .find(|cache| cache.level == level && cache.cpus.contains(from.number))
                .map(|it| &it.cpus)
        });
        for to in allowed.iter().filter(|&cpu| cpu > from.number).filter_map(|cpu| topology.cpu(cpu)) {
            let shares = |cpus: Option<&CpuSet>| cpus.is_some_and(|cpus| cpus.contains(to.number));
            let distance = match () {
                _ if shares(core) => Distance::SameCore,
                _ if shares(l2) => Distance::SameL2,
                _ if shares(l3) => Distance::SameL3,
                _ if from.socket != to.socket => Distance::OtherSocket,
                _ if from.node == to.node => Distance::SameNode,
                _ => Distance::SameSocket,
            };
            found.entry(distance).or_insert((from.number, to.number));
        }
    }
    found
        .into_iter()
        .map(|(distance, (from, to))| HandOff { from, to, distance, ns: None, passes: Vec::new() })
        .collect()
}

/// Returns the nanoseconds of a hand-off in one batch, or `None` if the deadline comes first.
fn batch(flag: &AtomicU32, deadline: Instant) -> Option<f64> {
    let (start, mut trips, mut misses) = (Instant::now(), 0, 0_u32);
    while trips < TRIPS_IN_BATCH {
        if flag.compare_exchange(PONG, PING, Relaxed, Relaxed).is_ok() {
            (trips, misses) = (trips + 1, 0);
        } else if misses < 10_000 {
            misses += 1;
        } else if Instant::now() >= deadline {
            return None;
        }
    }
    Some(start.elapsed().as_nanos() as f64 / f64::from(2 * TRIPS_IN_BATCH))
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.order_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// This thread must be pinned already.
fn time_line(flag: &AtomicU32, other_cpu: u32, give_up_at: Instant) -> Option<f64> {
    let answer = || {
        let affinity = Affinity::save();
        affinity.iter().for_each(|affinity| affinity.move_to(other_cpu));
        while flag.compare_exchange(PING, PONG, Relaxed, Relaxed) != Err(STOP) {}
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, answer).ok()?;
        // The first batch waits for the other thread to start, so it does not count.
        let mut times = Vec::new();
        if batch(flag, give_up_at).is_some() {
            let deadline = Instant::now() + TIME_FOR_LINE;
            while Instant::now() < deadline {
                times.extend(batch(flag, deadline));
            }
        }
        flag.store(STOP, Relaxed);
        median(times)
    })
}

/// Times a pair once more. It leaves this thread pinned.
pub fn add_pass(pair: &mut HandOff, affinity: &Affinity) {
    affinity.move_to(pair.from);
    let (pages, give_up_at) = (Vec::from_iter((0..LINES).map(|_| Page::default())), Instant::now() + PATIENCE);
    let in_time = pages.iter().take_while(|_| Instant::now() < give_up_at);
    pair.passes.extend(median(in_time.filter_map(|page| time_line(&page.0, pair.to, give_up_at)).collect()));
    pair.ns = (!pair.passes.is_empty()).then(|| pair.passes.iter().sum::<f64>() / pair.passes.len() as f64);
}
