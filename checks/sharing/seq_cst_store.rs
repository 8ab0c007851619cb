// Each thread publishes its progress with a sequentially consistent store, in neighbouring elements of a vector.
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[cfg_attr(padded, repr(align(128)))]
#[derive(Default)]
struct Progress(AtomicU64);

fn main() {
    let progress: Vec<Progress> = (0..2).map(|_| Progress::default()).collect();
    std::thread::scope(|scope| {
        for own in &progress {
            scope.spawn(move || (0..15_000_000).for_each(|step| own.0.store(step, SeqCst)));
        }
    });
}
