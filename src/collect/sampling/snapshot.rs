//! Records for what exists before sampling starts, which the kernel never reports: tasks, mappings and itself.

use std::path::PathBuf;

use foldhash::HashMap;

use crate::machine::maps::{self, Region};
use crate::machine::{Machine, kernel, process};
use crate::perfdata::emit::{Emitter, NO_PROCESS};
use crate::perfdata::sideband::{Comm, FORK, MappedFile, Mmap, Task};
use crate::symbols::Binary;

const KERNEL: &str = "[kernel.kallsyms]";
/// perf takes what follows the name for the symbol that is at the start.
const KERNEL_MAPPING: &str = "[kernel.kallsyms]_text";

/// The name under which perf looks for the build ID of one of the kernel's mappings.
pub fn kernel_binary_name(mapping: PathBuf) -> PathBuf {
    if mapping.as_os_str() == KERNEL_MAPPING { KERNEL.into() } else { mapping }
}

/// Writes the mappings of the kernel and its modules. Returns false if the kernel hides its address.
pub fn put_kernel(machine: &Machine, out: &mut Emitter) -> bool {
    let Some(start) = kernel::text_start() else { return false };
    let modules = kernel::modules();
    let mut put = |path: String, start: u64, end: u64, offset, build_id| {
        let file = MappedFile { path: path.into(), build_id, ..MappedFile::default() };
        out.mmap(&Mmap {
            pid: NO_PROCESS,
            start,
            length: end - start,
            offset,
            is_executable: true,
            file,
            ..Mmap::default()
        });
    };
    // Up to the first module, which takes in the kernel's variables too.
    let end = modules.iter().map(|(_, span)| span.start).filter(|&other| other > start).min().unwrap_or(u64::MAX);
    put(KERNEL_MAPPING.to_owned(), start, end, start, machine.kernel_build_id(None));
    for (name, span) in modules {
        put(format!("[{name}]"), span.start, span.end, 0, machine.kernel_build_id(Some(&name)));
    }
    true
}

/// Writes the records that name a process's threads and tie them to it.
pub fn put_threads(pid: u32, out: &mut Emitter) {
    for thread in process::threads_of(pid) {
        if thread.id != pid {
            out.task(FORK, Task { pid, parent_pid: pid, tid: thread.id, parent_tid: pid, time: out.time });
        }
        out.comm(&Comm { pid, tid: thread.id, name: thread.name, is_exec: false });
    }
}

type DeviceAndInode = ((u32, u32), u64);

/// Turns lines of /proc into records. It reads each binary's build ID once.
pub struct Mapper {
    /// The build ID of each file that has been read. `None` if the recording is to hold no IDs.
    build_ids: Option<HashMap<DeviceAndInode, Option<Vec<u8>>>>,
}

impl Mapper {
    pub fn new(with_build_ids: bool) -> Self {
        Self { build_ids: with_build_ids.then(HashMap::default) }
    }

    /// `all` is everything that the process has mapped. Those of its regions that pass `is_new` are written.
    pub fn put(&mut self, (pid, tid): (u32, u32), all: &[Region], is_new: impl Fn(&Region) -> bool, out: &mut Emitter) {
        // Only a file that is run can be a binary, and its other mappings have its ID too.
        for region in all.iter().filter(|region| region.is_executable() && region.inode != 0) {
            let read = || Binary::build_id_of(&maps::file_of(tid, &region.path));
            self.build_ids.as_mut().map(|known| known.entry((region.device, region.inode)).or_insert_with(read));
        }
        for region in all.iter().filter(|region| is_new(region)) {
            let Region { start, end, access, offset, device, inode, ref path } = *region;
            let is_anonymous = path.as_os_str().is_empty();
            let file = MappedFile {
                path: if is_anonymous { "//anon".into() } else { path.clone() },
                device,
                inode,
                build_id: self.build_ids.as_ref().and_then(|known| known.get(&(device, inode))?.clone()),
                checksum: None,
            };
            out.mmap(&Mmap {
                pid,
                tid: pid,
                start,
                length: end - start,
                // The kernel reports the address as the offset of anonymous memory.
                offset: if inode == 0 { start } else { offset },
                is_writable: access[1] == b'w',
                is_executable: region.is_executable(),
                is_shared: access[3] == b's',
                file,
            });
        }
    }

    /// Writes a process's threads and mappings. Returns false if this user may not read the mappings.
    pub fn put_process(&mut self, pid: u32, out: &mut Emitter) -> bool {
        put_threads(pid, out);
        // A first thread that has ended shows no mappings, while the others do.
        let live = process::threads_of(pid).into_iter().map(|thread| thread.id).find(|&tid| process::is_running(tid));
        match live.map(|tid| (tid, maps::regions(tid))) {
            Some((tid, Ok(regions))) => self.put((pid, tid), &regions, |_| true, out),
            Some((_, Err(error))) => return error.kind() != std::io::ErrorKind::PermissionDenied,
            None => {}
        }
        true
    }
}
