//! Decides which running threads could be sharing a cache line with another thread.
//!
//! A stop can cut a system call short, so the tracer stops only the threads in which it could find something. Those are
//! the threads of a process that has several, and a lone thread whose process maps the same shared memory as another
//! running process, provided that one of the two may write to it. The last condition matters: the C library maps its
//! locale data into nearly every process, shared and read-only.

use crate::machine::maps;
use crate::sorting::SortedMap;
use crate::sys::monotonic_time;

/// In nanoseconds: how long a reading of a process's mappings is trusted, at the least.
const LEAST_REST: u64 = 10_000_000;
/// Keeps the readings of a process with very many mappings to a twentieth of the time.
const REST_PER_READING_TIME: u64 = 20;

/// The device and inode of a shared mapping. Anonymous and System V shared memory have them too.
type Object = ((u32, u32), u64);

#[derive(Default)]
struct Process {
    threads: usize,
    /// What it maps as shared, and whether it may write there.
    objects: SortedMap<Object, bool>,
    read_again_at: u64,
}

impl Process {
    fn read_objects_if_due(&mut self, thread: u32) {
        let start = monotonic_time();
        if start < self.read_again_at {
            return;
        }
        self.objects.clear();
        for region in maps::regions(thread).unwrap_or_default().iter().filter(|region| region.access[3] == b's') {
            *self.objects.entry((region.device, region.inode)).or_default() |= region.access[1] == b'w';
        }
        self.read_again_at = start + LEAST_REST.max(REST_PER_READING_TIME * (monotonic_time() - start));
    }
}

#[derive(Default)]
pub struct Company {
    processes: SortedMap<u32, Process>,
}

impl Company {
    pub fn add_thread(&mut self, process: u32) {
        self.processes.entry(process).or_default().threads += 1;
    }

    pub fn remove_thread(&mut self, process: u32) {
        let Some(known) = self.processes.get_mut(&process) else { return };
        known.threads -= 1;
        if known.threads == 0 {
            self.processes.remove(&process);
        }
    }

    /// Takes a running thread of each running process, by process. Gives the processes that must be left alone.
    pub fn loners(&mut self, running: &SortedMap<u32, u32>) -> Vec<u32> {
        let has_one_thread = |process: &u32| self.processes.get(process).is_some_and(|known| known.threads == 1);
        let mut loners: Vec<u32> = running.keys().copied().filter(has_one_thread).collect();
        if loners.is_empty() || running.len() == 1 {
            return loners;
        }
        // For each object, how many of the running processes map it, and whether any may write to it.
        let mut users = SortedMap::<Object, (usize, bool)>::default();
        for (process, &thread) in running {
            let Some(known) = self.processes.get_mut(process) else { continue };
            known.read_objects_if_due(thread);
            for (&object, &may_write) in &known.objects {
                let (count, is_written) = users.entry(object).or_default();
                (*count, *is_written) = (*count + 1, *is_written || may_write);
            }
        }
        let is_shared = |object: &Object| matches!(users[object], (2.., true));
        loners.retain(|process| !self.processes[process].objects.keys().any(is_shared));
        loners
    }
}
