//! The processes and threads of a recording, with their names and mappings over time.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::space::{AddressSpace, FileId, Mapping, Validity};
use crate::perfdata::sideband::{BuildId, Comm, MappedFile, Mmap, Task};
use crate::perfdata::supplement::Fact;

/// A forked process sees the mappings of this many ancestors that did not call `exec`.
const MAX_FORK_DEPTH: usize = 256;

/// One address space. `fork` and `exec` each start another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId {
    pub pid: u32,
    /// How many had this pid before.
    pub generation: u32,
}

pub(super) enum Change {
    Map(Box<Mmap>),
    MapKernel(Box<Mmap>),
    Name(Comm),
    /// Without a copy of the parent's mappings if the recorder made it up for a running task.
    Fork {
        task: Task,
        copies_mappings: bool,
    },
}

#[derive(Debug, Default)]
struct Process {
    start: u64,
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

/// A build ID, or else a checksum.
type Build = (Option<Vec<u8>>, Option<u32>);

/// By path and inode, the builds that the recorder found in a file, each with the time from which it was there.
struct Builds<'a>(HashMap<(&'a [u8], u64), Vec<(u64, Build)>>);

impl<'a> Builds<'a> {
    fn new(facts: &'a [Fact]) -> Self {
        let mut builds = Self(HashMap::default());
        for fact in facts {
            if let Fact::Build { path, inode, since, build_id, checksum } = fact {
                builds.0.entry((path, *inode)).or_default().push((*since, (build_id.clone(), *checksum)));
            }
        }
        builds.0.values_mut().for_each(|of_file| of_file.sort_by_key(|(since, _)| *since));
        builds
    }

    fn of(&self, file: &MappedFile, time: u64) -> Option<Build> {
        let builds = self.0.get(&(file.path.as_os_str().as_bytes(), file.inode))?;
        Some(builds[current(builds, time, |(since, _)| *since).0].1.clone())
    }
}

/// The position of the entry that is current at `time`, and for how long it is. The first also covers
/// what is earlier.
fn current<T>(entries: &[T], time: u64, since: impl Fn(&T) -> u64) -> (usize, Range<u64>) {
    let position = entries.partition_point(|entry| since(entry) <= time).saturating_sub(1);
    let start = if position == 0 { 0 } else { since(&entries[position]) };
    (position, start..entries.get(position + 1).map_or(u64::MAX, since))
}

impl Tasks {
    pub(super) fn new(mut changes: Vec<(u64, Change)>, build_ids: Vec<BuildId>, facts: &[Fact]) -> Self {
        let builds = Builds::new(facts);
        changes.sort_by_key(|(time, _)| *time);
        let build_ids: HashMap<_, _> = build_ids.into_iter().map(|entry| (entry.path, entry.id)).collect();
        let (mut tasks, mut files, mut names) = (Self::default(), Vec::new(), Vec::new());
        let (mut file_numbers, mut memories) = (Interner(HashMap::default()), Interner(HashMap::default()));
        let mut name_numbers = Interner(HashMap::default());
        let mut mapping =
            |time, Mmap { start, length, offset, is_writable, is_executable, is_shared, mut file, .. }| {
                // Another name may lead to the same file, and a System V segment may have inode 0.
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
                        tasks.processes.entry(pid).or_default().push(Process { start: time, ..Process::default() });
                    }
                }
                Change::Fork { task, copies_mappings } => tasks.fork(time, task, copies_mappings),
            }
        }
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

    /// With the times at which the pid has that address space.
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

    pub fn pid_of(&self, tid: u32, time: u64) -> Option<u32> {
        self.thread(tid, time).map(|state| state.pid)
    }

    /// The same number for the same name. [`Self::name`] gives the text.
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

    /// The space of a process, then those that it was forked from, each with the last time that counts in it.
    fn ancestry(&self, process: ProcessId, time: u64) -> impl Iterator<Item = (&AddressSpace, u64)> {
        let life = |id: ProcessId| self.processes.get(&id.pid)?.get(id.generation as usize);
        let parent = move |&(child, _): &(&Process, u64)| Some((life(child.parent?)?, child.start));
        std::iter::successors(life(process).map(|life| (life, time)), parent)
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

    /// In the process or, failing that, in the kernel. A fold has a quicker way: `Locator`.
    pub fn mapping(&self, process: ProcessId, address: u64, time: u64) -> Option<&Mapping> {
        self.find(process, address, time, &mut Validity::ALWAYS.clone())
    }

    /// The nearest code at or below an address. Its file may own the address, as `.bss` that no file backs.
    pub fn code_below(&self, process: ProcessId, address: u64, time: u64) -> Option<&Mapping> {
        let mapped = self
            .ancestry(process, time)
            .flat_map(|(space, time)| space.mappings.iter().take_while(move |mapping| mapping.time <= time));
        mapped
            .filter(|mapping| mapping.is_executable && mapping.has_file && mapping.start <= address)
            .max_by_key(|mapping| (mapping.start, mapping.time))
    }

    /// Those that had a second thread, or shared writable memory with another process. Some come several times.
    pub fn concurrent_processes(&self) -> impl Iterator<Item = ProcessId> {
        let states = self.threads.iter().flat_map(|(&tid, states)| states.iter().filter(move |state| state.pid != tid));
        let with_threads = states.map(|state| self.process(state.pid, state.since).0);
        with_threads.chain(self.memory_sharers().into_iter().flatten())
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

    /// Pairs of processes that map the same shared memory, where some process may write to it. Two that share memory
    /// are in one pair, or are linked by a chain of pairs.
    pub fn memory_sharers(&self) -> Vec<[ProcessId; 2]> {
        let mappings = || self.lives().flat_map(|(id, life)| life.space.mappings.iter().map(move |it| (id, it)));
        let writers: HashMap<u32, ProcessId> = mappings()
            .filter_map(|(process, mapping)| Some((mapping.shared_memory.filter(|_| mapping.is_writable)?, process)))
            .collect();
        let (mut pairs, mut shares_since) = (Vec::new(), HashMap::default());
        for (process, mapping) in mappings() {
            if let Some(&writer) = mapping.shared_memory.and_then(|memory| writers.get(&memory)) {
                pairs.extend((writer != process).then_some([writer, process]));
                shares_since.entry(process).or_insert(mapping.time);
            }
        }
        // A forked child inherits its parent's mappings without a record of its own.
        let mut by_start: Vec<_> = self.lives().collect();
        by_start.sort_unstable_by_key(|(_, life)| life.start);
        for (child, life) in by_start {
            let has_shared = |parent: &ProcessId| shares_since.get(parent).is_some_and(|&time| time <= life.start);
            if let Some(parent) = life.parent.filter(has_shared) {
                pairs.push([parent, child]);
                shares_since.insert(child, life.start);
            }
        }
        pairs
    }

    pub fn kernel_mappings(&self) -> &[Mapping] {
        &self.kernel.mappings
    }
}

/// The kernel's own mapping has this name, followed by that of the symbol at its file offset.
pub const KERNEL_NAME: &str = "[kernel.kallsyms]";
