//! Knows which code each running process has mapped, and reads it for the recorder.
//!
//! Code comes from the captured binary where there is one. A JIT compiler's code and the vDSO have no file, so a piece
//! around the sample is read out of the process's memory, which works only while the process lives. A JVM says
//! where each of its compiled methods starts and ends, so the hot ones are read whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::capture::Captured;
use super::jvms::SharedFollower;
use crate::accesses::Decoding;
use crate::accesses::recover::{CodeBytes, CodePosition, Module, ProcessCode};
use crate::jvm::CodePiece;
use crate::machine::maps;
use crate::perfdata::sideband::{CodeCopy, Mmap, Task};
use crate::symbols::FileOffset;

/// How much is read on each side of a block: enough to find where instructions start, and to follow a loop.
const MARGIN_BYTES: u64 = 256;

#[derive(Clone)]
struct Region {
    end: u64,
    /// The address at which the start of the file would be.
    file_base: u64,
    /// When it was mapped.
    time: u64,
    has_file: bool,
    captured: Option<Arc<Captured>>,
}

#[derive(Default)]
struct Process {
    /// By their starts. None overlaps another. A forked child, and a sample that is yet to be converted, share the
    /// map until the process maps more code.
    regions: Arc<BTreeMap<u64, Region>>,
    threads: HashSet<u32>,
}

/// It must be told of the processes' changes in the order of their times.
#[derive(Default)]
pub struct LiveCode {
    processes: HashMap<u32, Process>,
}

impl LiveCode {
    pub fn note_mapping(&mut self, mmap: &Mmap, time: u64, captured: Option<Arc<Captured>>) {
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.length));
        let regions = Arc::make_mut(&mut self.processes.entry(mmap.pid).or_default().regions);
        while let Some((&old_start, old)) = regions.range(..end).next_back().filter(|(_, old)| old.end > start) {
            let old = old.clone();
            regions.remove(&old_start);
            if old_start < start {
                regions.insert(old_start, Region { end: start, ..old.clone() });
            }
            if old.end > end {
                regions.insert(end, old);
            }
        }
        let (file_base, has_file) = (start.wrapping_sub(mmap.offset), mmap.file.is_on_disk());
        regions.insert(start, Region { end, file_base, time, has_file, captured });
    }

    pub fn note_fork(&mut self, Task { pid, parent_pid, tid, .. }: Task) {
        if pid != parent_pid {
            let regions = self.processes.get(&parent_pid).map(|parent| parent.regions.clone()).unwrap_or_default();
            self.processes.insert(pid, Process { regions, threads: HashSet::default() });
        }
        self.processes.entry(pid).or_default().threads.extend([pid].into_iter().filter(|_| pid == tid).chain([tid]));
    }

    pub fn note_exec(&mut self, pid: u32) {
        self.processes.insert(pid, Process { regions: Arc::default(), threads: HashSet::from_iter([pid]) });
    }

    /// A process is forgotten when its first thread and all others that are known have ended.
    pub fn note_exit(&mut self, Task { pid, tid, .. }: Task) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.threads.remove(&tid);
        if process.threads.is_empty() {
            self.processes.remove(&pid);
        }
    }

    /// A thread that was running before the recording began is announced by its name alone.
    pub fn note_thread(&mut self, pid: u32, tid: u32) {
        self.processes.entry(pid).or_default().threads.insert(tid);
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn of(&self, pid: u32, tid: u32) -> ThreadCode {
        ThreadCode {
            pid,
            tid,
            regions: self.processes.get(&pid).map(|process| process.regions.clone()),
            copy: None,
            jvm: None,
        }
    }
}

/// The code that one thread could run at one moment.
pub struct ThreadCode {
    pub pid: u32,
    tid: u32,
    regions: Option<Arc<BTreeMap<u64, Region>>>,
    /// What was first read out of the process's memory, if anything was.
    pub copy: Option<CodeCopy>,
    pub jvm: Option<SharedFollower>,
}

impl ThreadCode {
    /// Whether the code at an address can be read only from the process's memory.
    pub fn needs_process(&self, address: u64) -> bool {
        self.region(address).is_some_and(|(_, region)| region.captured.is_none())
    }

    fn region(&self, address: u64) -> Option<(u64, &Region)> {
        let (&start, region) = self.regions.as_ref()?.range(..=address).next_back()?;
        (address < region.end).then_some((start, region))
    }
}

impl ProcessCode for ThreadCode {
    fn position(&mut self, address: u64) -> Option<CodePosition> {
        let (_, region) = self.region(address)?;
        Some(match &region.captured {
            Some(captured) => {
                CodePosition { module: Module::File(captured.number), offset: address.wrapping_sub(region.file_base) }
            }
            None => {
                // A compiler that makes its code writable to change it maps it anew afterwards. A JVM does not, but
                // numbers its methods. The numbers are counted from the top, so that none is also a time.
                let number = self.jvm.as_ref().and_then(|jvm| jvm.lock().version_of_code(address));
                let version = number.map_or(region.time, |number| u64::MAX - number);
                CodePosition { module: Module::Generated { pid: self.pid, version }, offset: address }
            }
        })
    }

    fn read(&mut self, address: u64) -> Result<CodeBytes, Decoding> {
        let (region_start, region) = self.region(address).ok_or(Decoding::Undecodable)?;
        if let Some(captured) = &region.captured {
            let binary = captured.binary().ok_or(Decoding::FileMissing)?;
            let in_file = binary.segments().address_of(FileOffset(address.wrapping_sub(region.file_base)));
            let (at, (start, bytes)) =
                in_file.and_then(|at| Some((at, binary.function_at(at)?))).ok_or(Decoding::Undecodable)?;
            let start = address.wrapping_sub(at.0.wrapping_sub(start.0));
            return Ok(CodeBytes { start, bytes: bytes.to_vec(), is_whole_function: true });
        }
        if let Some(CodePiece { start, bytes, is_whole }) =
            self.jvm.as_ref().and_then(|it| it.lock().code_around(address))
        {
            return Ok(CodeBytes { start, bytes, is_whole_function: is_whole });
        }
        let block = CodeCopy::block_of(address);
        let start = block.saturating_sub(MARGIN_BYTES).max(region_start);
        let end = block.saturating_add(CodeCopy::BLOCK_BYTES + MARGIN_BYTES).min(region.end);
        let lack = if region.has_file { Decoding::FileMissing } else { Decoding::Undecodable };
        let bytes = maps::read_memory(self.tid, start..end).or_else(|_| maps::read_memory(self.pid, start..end));
        let bytes = bytes.map_err(|_| lack)?;
        self.copy.get_or_insert_with(|| CodeCopy { start, bytes: bytes.clone() });
        Ok(CodeBytes { start, bytes, is_whole_function: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_replaces_what_it_covers_and_a_child_keeps_what_it_inherited() {
        let mut code = LiveCode::default();
        let map = |code: &mut LiveCode, start, length, time| {
            code.note_mapping(&Mmap { pid: 1, start, length, ..Mmap::default() }, time, None);
        };
        code.note_exec(1);
        map(&mut code, 0x1000, 0x3000, 10);
        code.note_fork(Task { pid: 2, parent_pid: 1, tid: 2, parent_tid: 1, time: 15 });
        map(&mut code, 0x2000, 0x1000, 20);
        let mapped_at = |code: &LiveCode, pid| {
            [0xfff, 0x1000, 0x2000, 0x3000, 0x4000].map(|at| code.of(pid, pid).region(at).map_or(0, |(_, it)| it.time))
        };
        assert_eq!([1, 2].map(|pid| mapped_at(&code, pid)), [[0, 10, 20, 10, 0], [0, 10, 10, 10, 0]]);

        code.note_fork(Task { pid: 2, parent_pid: 2, tid: 3, parent_tid: 2, time: 30 });
        code.note_exit(Task { pid: 2, parent_pid: 1, tid: 2, parent_tid: 1, time: 40 });
        assert_eq!(mapped_at(&code, 2)[1], 10, "a thread is left");
        code.note_exit(Task { pid: 2, parent_pid: 1, tid: 3, parent_tid: 1, time: 50 });
        assert_eq!(mapped_at(&code, 2), [0; 5]);
    }
}
