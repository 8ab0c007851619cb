//! Decides when to stop threads, and which.
//!
//! Only threads that are running are stopped, because stopping a sleeping thread restarts its timeout. /proc says which
//! those are. To keep that cheap with thousands of threads, a thread whose run time has not grown for some rounds is
//! looked at only now and then.

use super::company::Company;
use crate::machine::activity::Activity;
use crate::sorting::{SortedMap, SortedSet};
use crate::sys::{self, Affinity};

/// A thread counts as recently running for this many rounds. The kernel updates a running thread's run time only at
/// its tick, which may be 10 ms away.
const LATELY: u64 = 12;
/// A thread that has not run lately is looked at only in every so many rounds.
const SLEEPER_ROUNDS: u64 = 32;
const ROUNDS_ON_ONE_CPU: u64 = 8;
const SPARE_DESCRIPTORS: u64 = 32;

pub struct Thread {
    pub process: u32,
    pub name: String,
    /// Set while it has been interrupted and has not stopped yet: the time of that round, and the thread's CPU.
    pub asked: Option<(u64, u32)>,
    activity: Activity,
    holds_descriptors: bool,
    run_time: Option<u64>,
    /// The last round in which it was found to have run.
    ran_in: u64,
    /// When the tracer met it, or it began its present program.
    pub since: u64,
    /// Its run time then, and the greatest that has been read since.
    first_run_time: u64,
    latest_run_time: Option<u64>,
}

impl Thread {
    /// Its CPU time up to the latest look at it. `None` on a kernel that does not keep run times.
    pub fn cpu_ns(&self) -> Option<u64> {
        self.latest_run_time.max(self.run_time).map(|latest| latest.saturating_sub(self.first_run_time))
    }
}

/// A thread that is running, or would be if it had a CPU.
pub struct Runner {
    pub id: u32,
    pub process: u32,
    pub cpu: u32,
    pub new_name: Option<String>,
}

pub struct Rounds {
    pub threads: SortedMap<u32, Thread>,
    company: Company,
    number: u64,
    /// How many more threads may keep their files open.
    room: u64,
    affinity: Option<Affinity>,
    allowed_cpus: Vec<u32>,
    /// How many rounds have stopped threads.
    pub parallel_rounds: u64,
    /// Set when the tracer should move to another CPU: the CPUs that were busy in the last round.
    due_to_move: Option<SortedSet<u32>>,
}

impl Rounds {
    pub fn new() -> Self {
        sys::raise_descriptor_limit();
        let affinity = Affinity::save().ok();
        Self {
            threads: SortedMap::default(),
            company: Company::default(),
            number: 0,
            room: sys::descriptor_limit().saturating_sub(SPARE_DESCRIPTORS) / 2,
            allowed_cpus: affinity.iter().flat_map(Affinity::cpus).collect(),
            affinity,
            parallel_rounds: 0,
            due_to_move: None,
        }
    }

    pub fn add(&mut self, id: u32, process: u32, name: String) {
        self.remove(id);
        self.company.add_thread(process);
        let (activity, ran_in) = (Activity::of(process, id), self.number);
        let latest_run_time = activity.run_time();
        let thread = Thread {
            process,
            name,
            asked: None,
            activity,
            holds_descriptors: false,
            run_time: None,
            ran_in,
            since: sys::monotonic_time(),
            first_run_time: latest_run_time.unwrap_or(0),
            latest_run_time,
        };
        self.threads.insert(id, thread);
    }

    /// Rounds look only at threads that have company, so this brings the CPU times of the others up to date.
    pub fn read_cpu_times(&mut self) {
        for thread in self.threads.values_mut() {
            thread.latest_run_time = thread.activity.run_time().max(thread.latest_run_time);
        }
    }

    pub fn remove(&mut self, id: u32) -> Option<Thread> {
        let thread = self.threads.remove(&id)?;
        self.room += u64::from(thread.holds_descriptors);
        self.company.remove_thread(thread.process);
        Some(thread)
    }

    /// The time until the next round. It varies by a quarter of the period either way, so that the rounds do not fall
    /// in step with anything periodic in the program.
    pub fn pause(&self, period: u64) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let scrambled = (self.number.wrapping_mul(GOLDEN_RATIO) >> 32).wrapping_pow(2) >> 22 & 1023;
        period * 3 / 4 + period * scrambled / 2048
    }

    /// Starts a round. A sleeper is never among the runners: a stop would start its timeout again, for ever.
    /// With `needs_company`, nor is a thread that shares its memory with no other.
    pub fn runners(&mut self, needs_company: bool) -> Vec<Runner> {
        self.number += 1;
        let (number, mut runners) = (self.number, Vec::new());
        for (&id, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.asked.is_none()) {
            if number - thread.ran_in > LATELY && !(number + u64::from(id)).is_multiple_of(SLEEPER_ROUNDS) {
                continue;
            }
            if !thread.holds_descriptors && self.room > 0 {
                thread.activity.keep_open();
                (thread.holds_descriptors, self.room) = (true, self.room - 1);
            }
            let earlier = std::mem::replace(&mut thread.run_time, thread.activity.run_time());
            if thread.run_time.is_some() && thread.run_time == earlier {
                continue;
            }
            let Some(place) = thread.activity.place() else { continue };
            if thread.run_time.is_some() || place.is_runnable {
                thread.ran_in = number;
            }
            if place.is_runnable {
                runners.push(Runner {
                    id,
                    process: thread.process,
                    cpu: place.cpu,
                    new_name: (place.name != thread.name).then_some(place.name),
                });
            }
        }
        if needs_company {
            let loners = self.company.loners(&runners.iter().map(|runner| (runner.process, runner.id)).collect());
            runners.retain(|runner| !loners.contains(&runner.process));
        }
        runners
    }

    pub fn note_busy(&mut self, cpus: SortedSet<u32>) {
        self.parallel_rounds += 1;
        if self.parallel_rounds.is_multiple_of(ROUNDS_ON_ONE_CPU) {
            self.due_to_move = Some(cpus);
        }
    }

    /// Moves the tracer to another CPU from time to time. When no CPU is spare, the tracer displaces one thread, and only
    /// that thread is caught in its stall: the others have run alone since. Moving gives every thread its turn.
    pub fn move_if_due(&mut self) {
        let Some((affinity, busy)) = self.affinity.as_ref().zip(self.due_to_move.take()) else { return };
        if self.allowed_cpus.iter().all(|cpu| busy.contains(cpu)) {
            let turn = (self.parallel_rounds / ROUNDS_ON_ONE_CPU) as usize;
            affinity.move_to(self.allowed_cpus[turn % self.allowed_cpus.len()]);
        } else {
            affinity.restore();
        }
    }
}
