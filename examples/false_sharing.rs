//! Two threads each count in a field of their own, and slow each other down: both fields are on one cache line.
//!
//! `examples/demo` runs it under percache. Built with `--cfg padded`, each field has a line to itself.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[cfg_attr(padded, repr(align(64)))]
struct Counter(AtomicU64);

#[repr(C, align(64))]
struct Counters {
    hits: Counter,
    misses: Counter,
}

static COUNTERS: Counters = Counters { hits: Counter(AtomicU64::new(0)), misses: Counter(AtomicU64::new(0)) };

fn count_hit() {
    COUNTERS.hits.0.fetch_add(1, Relaxed);
}

fn count_miss() {
    COUNTERS.misses.0.fetch_add(1, Relaxed);
}

fn repeat_for_a_second(work: impl Fn()) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(1) {
        (0..100_000).for_each(|_| work());
    }
}

/// The user time of this process, in hundredths of a second.
fn cpu_time() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/stat").ok()?;
    status.rsplit_once(") ")?.1.split(' ').nth(11)?.parse().ok()
}

fn total() -> u64 {
    COUNTERS.hits.0.load(Relaxed) + COUNTERS.misses.0.load(Relaxed)
}

fn main() {
    // Some kernels leave both threads on one CPU at first, where they take turns and do not contend. Such a second
    // uses little more than a second of CPU time, and is tried again.
    let mut counted = 0;
    for _ in 0..5 {
        let (total_before, time_before) = (total(), cpu_time());
        std::thread::scope(|threads| {
            threads.spawn(|| repeat_for_a_second(count_hit));
            threads.spawn(|| repeat_for_a_second(count_miss));
        });
        counted = total() - total_before;
        if cpu_time().zip(time_before).is_none_or(|(now, before)| now - before > 125) {
            break;
        }
    }
    println!("Counted {} million in a second.", counted / 1_000_000);
}
