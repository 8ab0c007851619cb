// The counts of the two ends of a queue, declared alternately in a struct with a lifetime.
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[repr(align(32))]
struct Ends<'a> {
    name: &'a u8,
    pushed: AtomicU64,
    popped: AtomicU64,
    full: AtomicU64,
}

#[inline(never)]
fn push(ends: &Ends) {
    ends.pushed.fetch_add(1, Relaxed);
    ends.full.fetch_add(1, Relaxed);
}

#[inline(never)]
fn pop(ends: &Ends) {
    ends.popped.fetch_add(1, Relaxed);
}

fn main() {
    let ends = Box::new(Ends { name: &7, pushed: 0.into(), popped: 0.into(), full: 0.into() });
    std::thread::scope(|scope| {
        scope.spawn(|| (0..12_000_000).for_each(|_| push(black_box(&ends))));
        (0..24_000_000).for_each(|_| pop(black_box(&ends)));
    });
    black_box(ends.name);
}
