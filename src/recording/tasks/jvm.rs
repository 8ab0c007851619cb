//! Recognises the JVMs among the processes, and their own threads among the program's.

use super::{ProcessId, Tasks};
use crate::perfdata::jvm::{LIBRARY, is_compiler_thread};
use crate::perfdata::sideband::MappedFile;

/// How HotSpot's names for its collectors and housekeeping threads start.
const SERVICE_THREADS: &str = "GC Thread,G1 ,ZWorker,ZDriver,ZDirector,ZStat,XWorker,XDriver,XDirector,XStat,\
    RuntimeWorker,Shenandoah,VM Thread,VM Periodic,ArchiveWorker,Service Thread,Sweeper thread,Monitor Deflati";
/// The thread that HotSpot creates last as it starts, with its name cut as the kernel cuts it.
const LAST_STARTED_THREAD: &str = "Notification Th";

fn is_library(file: &MappedFile) -> bool {
    file.path.ends_with(LIBRARY)
}

impl Tasks {
    fn is_jvm(&self, process: ProcessId) -> bool {
        let life = self.processes.get(&process.pid).and_then(|lives| lives.get(process.generation as usize));
        life.is_some_and(|life| life.space.mappings.iter().any(|mapping| is_library(self.file(mapping.file))))
    }

    pub fn jvms(&self) -> Vec<ProcessId> {
        if !self.files.iter().any(is_library) {
            return Vec::new();
        }
        self.lives().map(|(process, _)| process).filter(|&process| self.is_jvm(process)).collect()
    }

    /// Whether a thread is one that a JVM runs for itself, and that never runs the program's code.
    pub fn is_jvm_service(&self, process: ProcessId, tid: u32) -> bool {
        let is_service =
            |name: &str| is_compiler_thread(name) || SERVICE_THREADS.split(',').any(|start| name.starts_with(start));
        self.name_within(tid, process).is_some_and(is_service) && self.is_jvm(process)
    }

    /// When a JVM had finished starting. It is 0 for one that started before the recording did.
    pub fn jvm_ready_time(&self, process: ProcessId) -> u64 {
        let named = self.threads.keys().filter(|&&tid| self.name_within(tid, process) == Some(LAST_STARTED_THREAD));
        let starts = named.map(|&tid| (tid, self.thread_start(tid)));
        let own = starts
            .filter(|&(tid, start)| self.pid_of(tid, start).0.is_some_and(|pid| self.process(pid, start).0 == process));
        own.map(|(_, start)| start).min().unwrap_or(0)
    }
}
