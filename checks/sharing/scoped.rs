//! False sharing between two fields of a value on the main thread's stack.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
#[cfg_attr(padded, repr(align(128)))]
struct Counter(AtomicU64);

#[derive(Default)]
#[repr(C, align(128))]
struct Traffic {
    sent: Counter,
    received: Counter,
}

fn main() {
    let traffic = Traffic::default();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20_000_000).for_each(|_| _ = traffic.sent.0.fetch_add(1, Relaxed)));
        scope.spawn(|| (0..20_000_000).for_each(|_| _ = traffic.received.0.fetch_add(1, Relaxed)));
    });
}
