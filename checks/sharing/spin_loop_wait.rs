// The same wait in Rust, with a count of spins that the waiter keeps for itself.
use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicU64, Ordering::*};

#[repr(C, align(128))]
struct Job {
    checksum: AtomicU64,
    finished: AtomicU64,
}

static JOB: Job = Job { checksum: AtomicU64::new(0), finished: AtomicU64::new(0) };

fn main() {
    let follower = std::thread::spawn(|| {
        let mut spins = 0u64;
        for step in 1..=20_000 {
            while JOB.finished.load(Acquire) < step {
                spins += 1;
                spin_loop();
            }
        }
        spins
    });
    let mut state = 1u64;
    for step in 1..=20_000 {
        state = (0..12_000).fold(state, |state, _| state.wrapping_mul(6364136223846793005).wrapping_add(state >> 29));
        JOB.checksum.fetch_add(state, Relaxed);
        JOB.finished.store(step, Release);
    }
    black_box(follower.join().unwrap());
}
