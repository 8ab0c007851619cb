//! Recognises the JVMs among the processes, and their own threads among the program's.

use super::{ProcessId, Tasks};
use crate::perfdata::jvm::{is_compiler_thread, is_jvm_library};
use crate::perfdata::sideband::MappedFile;

/// The names of HotSpot's collectors and housekeeping threads, cut as the kernel cuts them, and without a worker's number.
/// They must match in full, because a program may well call its own threads `ArchiveWorker-1`.
const SERVICE_THREADS: &str = "GC Thread#,G1 Main Marker,G1 Conc#,G1 Refine#,G1 Service,ZWorker#,ZWorkerYoung#,\
    ZWorkerOld#,ZDriver,ZDriverMinor,ZDriverMajor,ZDirector,ZStat,XWorker#,XDriver,XDirector,XStat,RuntimeWorker#,\
    Shenandoah GC T,Shenandoah Cont,Shenandoah Regu,Shenandoah Unco,VM Thread,VM Periodic Tas,ArchiveWorkerTh,\
    Service Thread,Sweeper thread,Monitor Deflati";
/// The thread that HotSpot creates last as it starts, with its name cut as the kernel cuts it.
const LAST_STARTED_THREAD: &str = "Notification Th";

fn is_library(file: &MappedFile) -> bool {
    is_jvm_library(&file.path)
}

fn is_service(thread_name: &str) -> bool {
    let name = thread_name.find('#').map_or(thread_name, |at| &thread_name[..=at]);
    is_compiler_thread(name) || SERVICE_THREADS.split(',').any(|known| name == known)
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
