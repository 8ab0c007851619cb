//! The processes and threads of a recording, with their names and mappings over time.
//!
//! The records that change a process are sorted by time and applied once. Nothing is overwritten: each `fork` or `exec`
//! adds a generation to its process ID, and each new name adds a state to its thread. Any time can then be looked up by
//! binary search, so samples can be read in any order.
//!
//! A forked child gets no copy of its parent's mappings. It keeps a link to the parent instead, and a lookup that fails
//! in the child goes on in the parent as it was at the time of the fork.

mod builds;
mod jvm;
mod sharing;

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use self::builds::Builds;
use super::space::{AddressSpace, FileId, Mapping, Validity};
use crate::perfdata::sideband::{BuildId, Comm, MappedFile, Mmap, Task};
use crate::perfdata::supplement::Fact;
use crate::sorting::OrderBy;

/// A forked process sees the mappings of this many ancestors that did not call `exec`.
const MAX_FORK_DEPTH: usize = 256;

/// Identifies one address space. `fork` and `exec` each start a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId {
    pub pid: u32,
    /// How many earlier address spaces had the same pid.
    pub generation: u32,
}

/// A record that changes a process or a thread.
pub(super) enum Change {
    Map(Box<Mmap>),
    MapKernel(Box<Mmap>),
    Name(Comm),
    /// `copies_mappings` is false if the recorder made the record up, to describe a task that was already running.
    Fork {
        task: Task,
        copies_mappings: bool,
    },
    Exit(Task),
}

#[derive(Debug, Default)]
struct Process {
    start: u64,
    /// When its mappings went away, in the children that inherited them too. `None` if the recording does not show it.
    end: Option<u64>,
    parent: Option<ProcessId>,
    space: AddressSpace,
}

#[derive(Debug)]
struct ThreadState {
    since: u64,
    pid: u32,
    name: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Tasks {
    files: Vec<MappedFile>,
    /// The paths that were mapped as code.
    programs: HashSet<PathBuf>,
    kernel: AddressSpace,
    processes: HashMap<u32, Vec<Process>>,
    threads: HashMap<u32, Vec<ThreadState>>,
    names: Vec<String>,
}

/// Gives equal values the same number.
struct Interner<T>(HashMap<T, u32>);

impl<T: Eq + std::hash::Hash> Interner<T> {
    fn number(&mut self, value: T, on_first: impl FnOnce(&T)) -> u32 {
        let next = self.0.len() as u32;
        match self.0.entry(value) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                on_first(new.key());
                *new.insert(next)
            }
        }
    }
}

/// Returns the position of the entry that is current at `time`, and the range of times in which it is current. The
/// first entry also covers all earlier times.
fn current<T>(entries: &[T], time: u64, since: impl Fn(&T) -> u64) -> (usize, Range<u64>) {
    let position = entries.partition_point(|entry| since(entry) <= time).saturating_sub(1);
    let start = if position == 0 { 0 } else { since(&entries[position]) };
    (position, start..entries.get(position + 1).map_or(u64::MAX, since))
}

impl Tasks {
    pub(super) fn new(mut changes: Vec<(u64, Change)>, build_ids: Vec<BuildId>, facts: &[Fact]) -> Self {
        let builds = Builds::new(facts);
        changes.order_by_number(|(time, _)| *time);
        let build_ids: HashMap<_, _> = build_ids.into_iter().map(|entry| (entry.path, entry.id)).collect();
        let mut tasks = Self::default();
        let mut files = Vec::new();
        let mut names = Vec::new();
        let mut file_numbers = Interner(HashMap::default());
        let mut memories = Interner(HashMap::default());
        let mut name_numbers = Interner(HashMap::default());
        let mut mapping =
            |time, Mmap { start, length, offset, is_writable, is_executable, is_shared, mut file, .. }| {
                // Shared memory is identified by its inode, since two paths may lead to one file. The path is needed
                // only for inode 0, which a System V segment may have.
                let name = (file.inode == 0).then(|| file.path.clone());
                let shared_memory = is_shared.then(|| memories.number((file.device, file.inode, name), |_| ()));
                let listed_as = if file.path.as_os_str().as_bytes().starts_with(KERNEL_NAME.as_bytes()) {
                    Path::new(KERNEL_NAME)
                } else {
                    &file.path
                };
                if file.build_id.is_none() {
                    let listed = || (build_ids.get(listed_as).cloned(), None);
                    (file.build_id, file.checksum) = builds.of(&file, time).unwrap_or_else(listed);
                }
                let has_file = file.is_on_disk();
                let file = FileId(file_numbers.number(file, |file| files.push(file.clone())));
                let end = start.saturating_add(length);
                Mapping { start, end, offset, time, file, shared_memory, is_writable, is_executable, has_file }
            };
        for (time, change) in changes {
            match change {
                Change::MapKernel(mmap) => tasks.kernel.mappings.push(mapping(0, *mmap)),
                Change::Map(mmap) => {
                    let lives = tasks.processes.entry(mmap.pid).or_insert_with(|| vec![Process::default()]);
                    if let Some(life) = lives.last_mut() {
                        life.space.mappings.push(mapping(time, *mmap));
                    }
                }
                Change::Name(Comm { pid, tid, name, is_exec }) => {
                    let name = Some(name_numbers.number(name, |name| names.push(name.clone())));
                    tasks.threads.entry(tid).or_default().push(ThreadState { since: time, pid, name });
                    if is_exec {
                        let lives = tasks.processes.entry(pid).or_default();
                        lives.last_mut().into_iter().for_each(|life| _ = life.end.get_or_insert(time));
                        lives.push(Process { start: time, ..Process::default() });
                    }
                }
                Change::Fork { task, copies_mappings } => tasks.fork(time, task, copies_mappings),
                Change::Exit(task) => tasks.exit(time, task),
            }
        }
        tasks.extend_ends_to_children();
        for space in tasks.processes.values_mut().flatten().map(|life| &mut life.space).chain([&mut tasks.kernel]) {
            let code = space.mappings.iter().filter(|mapping| mapping.is_executable && mapping.has_file);
            tasks.programs.extend(code.map(|mapping| files[mapping.file.0 as usize].path.clone()));
            *space = AddressSpace::new(std::mem::take(&mut space.mappings));
        }
        Self { files, names, ..tasks }
    }

    fn fork(&mut self, time: u64, task: Task, copies_mappings: bool) {
        let name = self.threads.get(&task.parent_tid).and_then(|states| states.last()?.name);
        self.threads.entry(task.tid).or_default().push(ThreadState { since: time, pid: task.pid, name });
        if task.pid == task.tid && task.pid != task.parent_pid && copies_mappings {
            let parent = Some(self.process(task.parent_pid, time).0);
            self.processes.entry(task.pid).or_default().push(Process { start: time, parent, ..Process::default() });
        }
    }

    /// A process ends with its first thread, or with the last of those that outlive that one.
    fn exit(&mut self, time: u64, task: Task) {
        let life = self.processes.get_mut(&task.pid).and_then(|lives| lives.last_mut());
        if let Some(life) = life.filter(|life| task.pid == task.tid || life.end.is_some()) {
            life.end = Some(time);
        }
    }

    fn extend_ends_to_children(&mut self) {
        let mut children = Vec::from_iter(self.lives().filter_map(|(id, life)| Some((life.start, id, life.parent?))));
        children.sort_unstable();
        for (_, child, parent) in children.into_iter().rev() {
            let child_end = self.life(child).and_then(|life| life.end);
            let lives = self.processes.get_mut(&parent.pid);
            if let Some(life) = lives.and_then(|lives| lives.get_mut(parent.generation as usize)) {
                life.end = life.end.zip(child_end).map(|(own, child)| own.max(child));
            }
        }
    }

    fn life(&self, process: ProcessId) -> Option<&Process> {
        self.processes.get(&process.pid)?.get(process.generation as usize)
    }

    pub fn file(&self, id: FileId) -> &MappedFile {
        &self.files[id.0 as usize]
    }

    /// A [`FileId`] is a position in this list.
    pub fn files(&self) -> &[MappedFile] {
        &self.files
    }

    /// Whether a file is a program or a library, as far as the mappings tell.
    pub fn is_program(&self, file: &MappedFile) -> bool {
        self.programs.contains(&file.path)
    }

    /// Returns the address space that a pid had at `time`, and the range of times in which it had it.
    #[inline(never)]
    pub fn process(&self, pid: u32, time: u64) -> (ProcessId, Range<u64>) {
        let lives = self.processes.get(&pid).map_or(&[][..], Vec::as_slice);
        let (generation, times) = current(lives, time, |life| life.start);
        (ProcessId { pid, generation: generation as u32 }, times)
    }

    fn thread(&self, tid: u32, time: u64) -> Option<&ThreadState> {
        let states = self.threads.get(&tid)?;
        states.get(current(states, time, |state| state.since).0)
    }

    /// When a thread was created, or 0 if the recording does not show it. If its ID was reused, this is the first use.
    pub fn thread_start(&self, tid: u32) -> u64 {
        self.threads.get(&tid).and_then(|states| states.first()).map_or(0, |state| state.since)
    }

    /// Returns the process that a thread belonged to, and the times for which that answer holds.
    pub fn pid_of(&self, tid: u32, time: u64) -> (Option<u32>, Range<u64>) {
        let states = self.threads.get(&tid).map_or(&[][..], Vec::as_slice);
        let (position, times) = current(states, time, |state| state.since);
        (states.get(position).map(|state| state.pid), times)
    }

    /// Returns a number for the thread's name at `time`. Equal names have equal numbers, and [`Self::name`] gives the
    /// text.
    pub fn name_number(&self, tid: u32, time: u64) -> Option<u32> {
        self.thread(tid, time)?.name
    }

    pub fn name(&self, number: u32) -> &str {
        &self.names[number as usize]
    }

    pub fn thread_name(&self, tid: u32, time: u64) -> Option<&str> {
        self.name_number(tid, time).map(|number| self.name(number))
    }

    /// The last name that a thread had in an address space. Threads often name themselves once they run.
    pub fn name_within(&self, tid: u32, process: ProcessId) -> Option<&str> {
        let next = self.processes.get(&process.pid).and_then(|lives| lives.get(process.generation as usize + 1));
        self.thread_name(tid, next.map_or(u64::MAX, |life| life.start.saturating_sub(1)))
    }

    pub fn program_name(&self, process: ProcessId) -> Option<&str> {
        self.name_within(process.pid, process)
    }

    /// The file of the program that a process runs, which is the first code that `exec` maps.
    pub fn executable(&self, process: ProcessId) -> Option<&MappedFile> {
        let (oldest, _) = self.ancestry(process, u64::MAX).last()?;
        let first = oldest.mappings.iter().find(|mapping| mapping.is_executable && mapping.has_file)?;
        Some(self.file(first.file))
    }

    /// The files that a process or its ancestors mapped as code. A file comes once for each of its mappings.
    pub fn code_files(&self, process: ProcessId) -> impl Iterator<Item = &MappedFile> {
        let spaces = self.ancestry(process, u64::MAX);
        let mappings = spaces.flat_map(|(space, time)| space.mappings.iter().filter(move |it| it.time <= time));
        mappings.filter(|mapping| mapping.is_executable && mapping.has_file).map(|mapping| self.file(mapping.file))
    }

    /// Yields the address space of a process, and then those of its ancestors. Each comes with the time at which to
    /// search it, which for an ancestor is the time of the fork.
    fn ancestry(&self, process: ProcessId, time: u64) -> impl Iterator<Item = (&AddressSpace, u64)> {
        let parent = move |&(child, _): &(&Process, u64)| Some((self.life(child.parent?)?, child.start));
        std::iter::successors(self.life(process).map(|life| (life, time)), parent)
            .take(MAX_FORK_DEPTH)
            .map(|(life, time)| (&life.space, time))
    }

    #[inline(never)]
    pub(super) fn find(
        &self,
        process: ProcessId,
        address: u64,
        time: u64,
        validity: &mut Validity,
    ) -> Option<&Mapping> {
        let mut spaces = self.ancestry(process, time);
        let own = spaces.next().and_then(|(space, _)| space.find(address, time, validity));
        own.or_else(|| {
            // What was inherited does not change with the time of the sample.
            let times = validity.times.clone();
            let mut others = spaces.chain([(&self.kernel, u64::MAX)]);
            let found = others.find_map(|(space, time)| space.find(address, time, validity));
            validity.times = times;
            found
        })
    }

    /// Finds the mapping of an address in the process or, failing that, in the kernel. A pass over many samples should
    /// use a `Locator`, which caches the results.
    pub fn mapping(&self, process: ProcessId, address: u64, time: u64) -> Option<&Mapping> {
        self.find(process, address, time, &mut Validity::ALWAYS.clone())
    }

    /// Returns the nearest mapping of code at or below an address. The address may lie in that binary's `.bss`, which
    /// is mapped without a file.
    pub fn code_below(&self, process: ProcessId, address: u64, time: u64) -> Option<&Mapping> {
        let mapped = self
            .ancestry(process, time)
            .flat_map(|(space, time)| space.mappings.iter().take_while(move |mapping| mapping.time <= time));
        mapped
            .filter(|mapping| mapping.is_executable && mapping.has_file && mapping.start <= address)
            .max_by_key(|mapping| (mapping.start, mapping.time))
    }

    fn lives(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.processes.iter().flat_map(|(&pid, lives)| {
            (0..).zip(lives).map(move |(generation, life)| (ProcessId { pid, generation }, life))
        })
    }

    /// The processes that began with an `exec` during the recording.
    pub fn started_programs(&self) -> impl Iterator<Item = ProcessId> {
        self.lives().filter(|(_, life)| life.start > 0 && life.parent.is_none()).map(|(process, _)| process)
    }

    pub fn kernel_mappings(&self) -> &[Mapping] {
        &self.kernel.mappings
    }
}

/// The name of the kernel's own mapping starts with this. The rest names the symbol whose address the mapping gives as
/// its file offset.
pub const KERNEL_NAME: &str = "[kernel.kallsyms]";
