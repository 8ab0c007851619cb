//! Watches through /proc for the work of a run that the samples miss.
//!
//! Two kinds of work leave no sample, and a gate must not take their silence for a pass.
//!
//! A *hidden* process has run a program that is setuid, has file capabilities or may not be read. The kernel then takes
//! its events away, and reports that as the exit of the process. So a process that is still there after its exit is
//! hidden, and the CPU time of its threads and children is read from /proc for as long as they live.
//!
//! A *leftover* process outlives the command. The recording goes on for a moment to see whether it ends, sleeps, or is
//! still busy. Waiting for it to end would hang on every daemon that a script starts.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::machine::activity::Activity;
use crate::machine::process;
use crate::perfdata::emit::Emitter;
use crate::perfdata::sideband::{Comm, Task};
use crate::perfdata::supplement::Fact;
use crate::sorting::{SortedMap, SortedSet};
use crate::sys::monotonic_time;

/// How long leftover processes are watched, and how much CPU time in it makes one busy.
const LEFTOVER_WATCH: Duration = Duration::from_millis(100);
const BUSY_NS: u64 = 20_000_000;
/// An exit can be seen before its fork, which leaves a dead process among the running ones. It must be dropped before
/// its ID is used again.
const PRUNE_EVERY: Duration = Duration::from_secs(2);
/// Keeps the watching of a process with very many threads to a twentieth of the time.
const REST_PER_LOOKING_TIME: u32 = 20;

/// A process that is alive although the kernel has reported its exit, with everything that it has started since.
struct Hidden {
    /// `None` until it is found to be alive.
    name: Option<String>,
    /// The time of its exit record.
    since: u64,
    processes: SortedSet<u32>,
    /// By thread: when it was first and last seen, and its CPU time then.
    threads: SortedMap<u32, (u64, u64, u64)>,
}

impl Hidden {
    fn new(pid: u32, since: u64) -> Self {
        Self { name: None, since, processes: [pid].into(), threads: SortedMap::new() }
    }

    fn look(&mut self, root: u32) {
        let (now, mut due) = (monotonic_time(), Vec::from_iter(std::mem::take(&mut self.processes)));
        while let Some(pid) = due.pop() {
            let threads = process::live_threads_of(pid);
            if threads.is_empty() || !self.processes.insert(pid) {
                continue;
            }
            if pid == root {
                self.name = process::thread(pid).map(|thread| thread.name).or(self.name.take());
            }
            for tid in threads {
                let cpu_ns = Activity::of(pid, tid).run_time().or_else(|| Some(process::thread_time(tid)?.total()));
                let (_, last_seen, known_ns) = self.threads.entry(tid).or_insert((now, now, 0));
                (*last_seen, *known_ns) = (now, cpu_ns.unwrap_or(*known_ns));
                due.extend(process::children_of(pid, tid));
            }
        }
    }

    /// The kernel did not announce the new program, so this does.
    fn write(&self, pid: u32, time: u64, out: &mut Emitter) {
        let Some(name) = self.name.clone() else { return };
        Emitter { out: out.out, time, ..*out }.comm(&Comm { pid, tid: pid, name, is_exec: true });
        for (&tid, &(start, end, cpu_ns)) in &self.threads {
            Fact::ThreadTime { pid, time, tid, start, end, cpu_ns }.write(out);
        }
        Fact::Hidden { pid, time }.write(out);
    }
}

#[derive(Default)]
pub struct Watcher {
    /// The processes that have started and not ended, each with the time of its last `exec`.
    running: HashMap<u32, u64>,
    /// By the process that the kernel hid.
    hidden: SortedMap<u32, Hidden>,
    look_again_at: Option<Instant>,
    pruned_at: Option<Instant>,
    /// When the command ended, and the CPU time of each leftover process then.
    leftovers: Option<(Instant, HashMap<u32, u64>)>,
}

impl Watcher {
    /// Treats a process as hidden until a record shows its `exec`. This is for those that the kernel would hide without
    /// any record: the command itself, and children that cannot be attached to.
    pub fn assume_hidden(&mut self, pid: u32) {
        self.hidden.insert(pid, Hidden::new(pid, 0));
    }

    pub fn note_fork(&mut self, Task { pid, tid, .. }: Task) {
        if pid == tid {
            self.running.entry(pid).or_default();
        }
    }

    /// Records from different CPUs come in no order, so an `exec` and an exit are compared by their times.
    pub fn note_exec(&mut self, pid: u32, time: u64) {
        self.running.insert(pid, time);
        if self.hidden.get(&pid).is_some_and(|hidden| hidden.since <= time) {
            self.hidden.remove(&pid);
        }
    }

    pub fn note_exit(&mut self, Task { pid, tid, .. }: Task, time: u64) {
        if pid != tid || self.running.get(&pid).is_some_and(|&exec_time| exec_time > time) {
            return;
        }
        if process::is_alive(pid) {
            self.hidden.insert(pid, Hidden::new(pid, time));
        }
        // Only the first thread may have ended.
        if process::live_threads_of(pid).is_empty() {
            self.running.remove(&pid);
        }
    }

    /// Looks at the hidden processes, and writes what is known of those that have ended. `now` is a time in the
    /// recording's clock that no record so far is later than.
    pub fn look(&mut self, now: u64, out: &mut Emitter) {
        let start = Instant::now();
        if self.pruned_at.is_none_or(|pruned| start >= pruned + PRUNE_EVERY) {
            self.running.retain(|&pid, _| !process::live_threads_of(pid).is_empty());
            self.pruned_at = Some(start);
        }
        if self.hidden.is_empty() || self.look_again_at.is_some_and(|due| start < due) {
            return;
        }
        self.hidden.retain(|&pid, hidden| {
            hidden.look(pid);
            if hidden.processes.is_empty() {
                hidden.write(pid, now, out);
            }
            !hidden.processes.is_empty()
        });
        self.look_again_at = Some(start + start.elapsed() * REST_PER_LOOKING_TIME);
    }

    /// Each process that is alive, with the one whose program it counts for.
    fn alive(&self) -> impl Iterator<Item = (u32, u32)> {
        let hidden = self.hidden.iter().flat_map(|(&root, tree)| tree.processes.iter().map(move |&pid| (pid, root)));
        let all = self.running.keys().map(|&pid| (pid, pid)).chain(hidden);
        all.filter(|&(pid, _)| !process::live_threads_of(pid).is_empty())
    }

    /// Ask it again and again once the command has ended. The recording should go on for as long as it says yes.
    pub fn awaits_leftovers(&mut self) -> bool {
        let alive: Vec<u32> = self.alive().map(|(pid, _)| pid).collect();
        let cpu_times = || alive.iter().map(|&pid| (pid, cpu_ns(pid))).collect();
        let (since, _) = self.leftovers.get_or_insert_with(|| (Instant::now(), cpu_times()));
        !alive.is_empty() && since.elapsed() < LEFTOVER_WATCH
    }

    pub fn finish(&self, now: u64, out: &mut Emitter) {
        self.hidden.iter().for_each(|(&pid, hidden)| hidden.write(pid, now, out));
        let Some((_, earlier_ns)) = &self.leftovers else { return };
        // On a crowded machine, a busy process may have waited for a CPU all this while.
        let wants_cpu = |pid| {
            let mut places = process::live_threads_of(pid).into_iter().filter_map(|tid| Activity::of(pid, tid).place());
            places.any(|place| place.is_runnable)
        };
        let is_busy = |pid| cpu_ns(pid) >= earlier_ns.get(&pid).unwrap_or(&0) + BUSY_NS || wants_cpu(pid);
        let busy: SortedSet<u32> = self.alive().filter(|&(pid, _)| is_busy(pid)).map(|(_, program)| program).collect();
        busy.into_iter().for_each(|pid| Fact::StillBusy { pid, time: now }.write(out));
    }
}

/// With the time of the children that it has waited for.
fn cpu_ns(pid: u32) -> u64 {
    process::process_time(pid).map_or(0, |time| time.total())
}
