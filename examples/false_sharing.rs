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

fn main() {
    std::thread::scope(|threads| {
        threads.spawn(|| repeat_for_a_second(count_hit));
        threads.spawn(|| repeat_for_a_second(count_miss));
    });
    let total = COUNTERS.hits.0.load(Relaxed) + COUNTERS.misses.0.load(Relaxed);
    println!("Counted {} million in a second.", total / 1_000_000);
}
