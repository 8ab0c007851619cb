//! Looks at a running command's threads now and then, to learn how many it has and whether they stay pinned.
//!
//! Both decide whether two runs on different CPUs did the same work. Many runtimes start a thread for each CPU that
//! they may use, and any program can undo its pinning.

use std::time::{Duration, Instant};

use crate::collect::workload::ProcessTree;
use crate::machine::CpuSet;
use crate::machine::process::{allowed_cpus, thread_time};

/// How often the threads are looked at, if that is cheap.
pub const INTERVAL: Duration = Duration::from_millis(15);
/// After each look, there is a pause of this many times its length, so that looking takes little from the command.
const PAUSE: u32 = 20;
/// A thread is busy if the busiest one has used at most this many times its CPU time.
const BUSY_FACTOR: u64 = 8;

#[derive(Clone, Debug, Default)]
pub struct Census {
    /// The most threads that were alive at one time, in all of the command's processes.
    pub threads: usize,
    /// The most busy ones.
    pub busy_threads: usize,
    /// Whether some thread was allowed a CPU that the command had not been given.
    pub left_its_cpus: bool,
    given: Option<CpuSet>,
    next_look: Option<Instant>,
}

impl Census {
    /// The command must not have been released yet.
    pub fn of_held(command: u32) -> Self {
        Self { given: allowed_cpus(command), ..Self::default() }
    }

    /// Returns a warning if a run had several busy threads, and yet used no more time than one CPU could give. Its
    /// threads then hardly met, which is how every program behaves on a busy machine.
    pub fn note_on_taking_turns(&self, seconds: f64, cpu_seconds: f64) -> Option<String> {
        (self.busy_threads > 1 && cpu_seconds < 1.1 * seconds).then(|| {
            "The command's threads hardly ran at the same time. If other programs were using the CPUs, that hides the \
             cost of sharing, so repeat this on an idle machine."
                .to_owned()
        })
    }

    pub fn look(&mut self, tree: &ProcessTree, command: u32) {
        let start = Instant::now();
        if self.next_look.is_some_and(|due| start < due) {
            return;
        }
        let threads = tree.threads(command);
        let times: Vec<u64> = threads.iter().filter_map(|&thread| Some(thread_time(thread)?.total())).collect();
        let most = times.iter().copied().max().unwrap_or(0);
        let busy = times.iter().filter(|&&time| time > 0 && time * BUSY_FACTOR >= most).count();
        (self.threads, self.busy_threads) = (self.threads.max(threads.len()), self.busy_threads.max(busy));
        if let Some(given) = &self.given {
            let mut allowed = threads.iter().filter_map(|&thread| allowed_cpus(thread));
            self.left_its_cpus |= allowed.any(|cpus| !cpus.difference(given).is_empty());
        }
        self.next_look = Some(Instant::now() + PAUSE * start.elapsed());
    }
}
