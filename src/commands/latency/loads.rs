//! Times a pointer chase at each size.
//!
//! Interruptions and other programs only ever add time. So each size is timed in many short batches, of which a fast
//! one counts, and the smaller sizes are visited several times, some time apart.

use std::time::{Duration, Instant};

use crate::report::latency::LoadTime;
use crate::sys::Chase;

const SMALLEST: u64 = 4 << 10;
const LOADS_IN_BATCH: u64 = 1 << 14;
const TIME_FOR_BATCHES: Duration = Duration::from_millis(10);
/// Filling the caches takes two laps of the ring. A ring that needs longer than this for them fits in none.
const TIME_FOR_WARMING: Duration = Duration::from_millis(120);
/// The ring grows by at most this many bytes between two looks at the clock.
const GROWTH: u64 = 4 << 20;
const MOST_PASSES: u64 = 4;

/// Lists the sizes up to `most`: each power of two, and one and a half times it.
pub fn sizes(most: u64) -> impl Iterator<Item = u64> {
    (0..40)
        .flat_map(|power| [2, 3].map(|halves| halves * (SMALLEST << power) / 2))
        .take_while(move |&size| size <= most)
}

/// Returns the nanoseconds of a load in the ring as it is now.
pub fn load_time(chase: &mut Chase) -> f64 {
    let (start, mut warmed) = (Instant::now(), 0);
    while warmed < 2 * chase.lines() && start.elapsed() < TIME_FOR_WARMING {
        chase.follow(LOADS_IN_BATCH);
        warmed += LOADS_IN_BATCH;
    }
    let (start, mut best) = (Instant::now(), chase.follow(LOADS_IN_BATCH));
    while start.elapsed() < TIME_FOR_BATCHES {
        best = best.min(chase.follow(LOADS_IN_BATCH));
    }
    // A coarse clock may not have moved.
    best.max(0.01)
}

/// Times the sizes up to `most`, as far as `time` allows. `progress` is given the share that is done.
pub fn curve(chase: &mut Chase, most: u64, time: Duration, progress: &dyn Fn(f64)) -> Vec<LoadTime> {
    let (start, mut curve) = (Instant::now(), Vec::<LoadTime>::new());
    // Only the first pass goes far beyond the last cache, where the sizes are slow to set up and the times are steady.
    let ends = (0..MOST_PASSES).map(|pass| if pass == 0 { most } else { most / 4 });
    let steps: Vec<(usize, u64)> = ends.flat_map(|end| sizes(end).enumerate()).collect();
    for (done, &(at, bytes)) in steps.iter().enumerate() {
        progress((done as f64 / steps.len() as f64).max(start.elapsed().div_duration_f64(time)).min(1.0));
        if at == 0 {
            chase.reset();
        }
        while chase.bytes() < bytes && start.elapsed() < time {
            chase.grow_to(bytes.min(chase.bytes() + GROWTH));
        }
        if start.elapsed() >= time {
            break;
        }
        let ns = load_time(chase);
        match curve.get_mut(at) {
            Some(known) => known.ns = known.ns.min(ns),
            None => curve.push(LoadTime { bytes, ns }),
        }
    }
    curve
}
