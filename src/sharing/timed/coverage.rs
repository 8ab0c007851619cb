//! How much the samples show, so that finding nothing can be told from seeing nothing.

use std::collections::BTreeMap;

use super::schedule::Schedule;
use super::sets::Sets;
use super::trail::{Outcome, Trail};
use crate::access::{Owner, ProcessId};
use crate::report::findings::Coverage;

const FEWEST_PARALLEL_SAMPLES: u64 = 200;

#[derive(Debug, Default)]
pub struct Seen {
    pub samples: u64,
    pub threads: usize,
    addressed: u64,
    undecoded: u64,
    parallel: u64,
    /// Sums of periods, since the rate may change during a run.
    time: u64,
    parallel_time: u64,
}

impl Seen {
    /// Ask before the witnesses are thinned out.
    pub fn new(trail: &Trail, schedule: &Schedule, is_selected: impl Fn(ProcessId) -> bool) -> Self {
        let selected: Vec<bool> = trail.threads.values.iter().map(|thread| is_selected(thread.process)).collect();
        let mut seen = Self { threads: selected.iter().filter(|&&is_selected| is_selected).count(), ..Self::default() };
        let ticks = trail.ticks.iter().zip(schedule.parallel_ticks(&trail.ticks, &memory_groups(trail)));
        for (tick, is_parallel) in ticks.filter(|(tick, _)| selected[tick.thread as usize]) {
            let period = u64::from(tick.period.max(1));
            seen.samples += 1;
            seen.addressed += u64::from(tick.outcome == Outcome::Addressed);
            seen.undecoded += u64::from(tick.outcome == Outcome::Undecoded);
            seen.parallel += u64::from(is_parallel);
            seen.time += period;
            seen.parallel_time += u64::from(is_parallel) * period;
        }
        seen
    }

    pub fn coverage(&self) -> Coverage {
        Coverage {
            with_address: self.addressed,
            in_parallel: self.parallel,
            parallel_percent: 100.0 * self.parallel_time as f64 / self.time.max(1) as f64,
        }
    }

    /// A program that never has a second thread cannot contend, so it needs no samples to be judged.
    pub fn cannot_judge(&self, is_threaded: bool) -> Option<String> {
        let Self { samples, undecoded, parallel, .. } = *self;
        if undecoded * 2 > samples {
            Some(format!(
                "{undecoded} of {samples} samples are in code that could not be read or decoded, \
                 such as that of a missing file."
            ))
        } else if is_threaded && parallel < FEWEST_PARALLEL_SAMPLES {
            Some(format!(
                "Only {parallel} samples were taken while threads ran in parallel, and {FEWEST_PARALLEL_SAMPLES} \
                 are needed. Run for longer, with at least two idle CPUs."
            ))
        } else {
            None
        }
    }
}

/// By thread, a number that is the same for threads that can contend: those of one process, and of processes that
/// were seen to use the same shared memory.
fn memory_groups(trail: &Trail) -> Vec<u32> {
    let threads = &trail.threads.values;
    let mut groups = Sets::new(threads.len());
    for (next, pair) in (1..).zip(threads.windows(2)) {
        if pair[0].process == pair[1].process {
            groups.join(next - 1, next);
        }
    }
    let mut first_users = BTreeMap::new();
    for touch in &trail.touches {
        if let Owner::Shared(memory) = touch.place.owner() {
            let thread = trail.tick(touch).thread;
            groups.join(*first_users.entry(memory).or_insert(thread), thread);
        }
    }
    (0..threads.len() as u32).map(|thread| groups.find(thread)).collect()
}
