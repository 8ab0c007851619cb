//! Finds the mapping that holds a sample's code or data, and the memory that its address refers to.
//!
//! A virtual address does not identify memory. Comparing bare addresses would miss two processes that map the same
//! shared bytes at different addresses, and would take a forked child's private copy for its parent's data. A
//! [`ResolvedAddress`] therefore holds the owner of the memory, and the position within it.
//!
//! Searching a process's history for every sample would be slow. Each search therefore also returns the addresses and
//! times for which its result holds, and a [`Locator`] caches the results.

use std::hash::{Hash, Hasher};
use std::hint::select_unpredictable;
use std::ops::Range;

use super::slot;
use super::space::{Mapping, Validity};
use super::tasks::{ProcessId, Tasks};
use crate::perfdata::sample::Sample;

/// The memory that an address refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    Kernel,
    Process(ProcessId),
    /// Shared memory, identified by the `shared_memory` number of its mappings.
    Shared(u32),
}

/// Identifies a byte, or a cache line by its first byte, in the same way for every process that can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResolvedAddress {
    /// An [`Owner`] packed into one word, because this type is the key of the largest tables.
    owner: u64,
    /// A virtual address or, for shared memory, the offset in that memory.
    pub position: u64,
}

impl Hash for ResolvedAddress {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.folded());
    }
}

impl ResolvedAddress {
    const SHARED: u64 = 1 << 63;
    const KERNEL: u64 = u64::MAX;

    #[inline(always)]
    pub fn new(process: ProcessId, mapping: Option<&Mapping>, address: u64) -> Self {
        match mapping.and_then(|mapping| Some((mapping.shared_memory?, mapping.file_offset(address)))) {
            Some((memory, position)) => Self { owner: Self::SHARED | u64::from(memory), position },
            None => {
                let own = u64::from(process.pid) << 31 | u64::from(process.generation);
                Self { owner: select_unpredictable(is_kernel_address(address), Self::KERNEL, own), position: address }
            }
        }
    }

    /// Returns another position in the same memory.
    pub fn at(self, position: u64) -> Self {
        Self { position, ..self }
    }

    /// Returns the start of the cache line that holds this byte. `line_size` must be a power of two.
    #[inline(always)]
    pub fn line(self, line_size: u64) -> Self {
        Self { position: self.position & !(line_size - 1), ..self }
    }

    /// Reduces it to one word, for a cheap hash.
    #[inline(always)]
    pub fn folded(self) -> u64 {
        self.position ^ self.owner.rotate_left(17)
    }

    pub fn owner(self) -> Owner {
        match self.owner {
            Self::KERNEL => Owner::Kernel,
            shared @ Self::SHARED.. => Owner::Shared(shared as u32),
            id => Owner::Process(ProcessId { pid: (id >> 31) as u32, generation: id as u32 & (u32::MAX >> 1) }),
        }
    }
}

#[inline(always)]
pub fn is_kernel_address(address: u64) -> bool {
    address >> 63 == 1
}

#[derive(Clone)]
struct CachedMapping<'a> {
    pid: u32,
    validity: Validity,
    mapping: Option<&'a Mapping>,
}

impl<'a> CachedMapping<'a> {
    #[inline(never)]
    fn search(tasks: &'a Tasks, pid: u32, address: u64, time: u64) -> Self {
        let (process, times) = tasks.process(pid, time);
        let mut validity = Validity { times, ..Validity::ALWAYS };
        let mapping = tasks.find(process, address, time, &mut validity);
        Self { pid, validity, mapping }
    }
}

/// Looks up mappings, and caches recent results. Each worker thread of a pass has its own.
pub struct Locator<'a> {
    pub tasks: &'a Tasks,
    /// Each entry has a process, and the times at which its process ID meant that process.
    processes: Box<[(ProcessId, Range<u64>); 256]>,
    shared_span: Range<u64>,
    /// One cache for code addresses, and one for data addresses.
    answers: Box<[[CachedMapping<'a>; 256]; 2]>,
}

impl<'a> Locator<'a> {
    pub fn new(tasks: &'a Tasks) -> Self {
        let validity = Validity { addresses: 0..0, times: 0..0 };
        let none = CachedMapping { pid: 0, validity, mapping: None };
        let answers = Box::new(std::array::from_fn(|_| std::array::from_fn(|_| none.clone())));
        let processes = Box::new(std::array::from_fn(|_| (ProcessId::default(), 0..0)));
        Self { tasks, processes, shared_span: tasks.shared_span(), answers }
    }

    #[inline(always)]
    pub fn process(&mut self, sample: &Sample) -> ProcessId {
        let known = &mut self.processes[sample.pid as usize % 256];
        if known.0.pid != sample.pid || !known.1.contains(&sample.time) {
            *known = self.tasks.process(sample.pid, sample.time);
        }
        known.0
    }

    #[inline(always)]
    fn find(&mut self, kind: usize, sample: &Sample, address: u64) -> Option<&'a Mapping> {
        let answer = &mut self.answers[kind][slot(address >> 16 ^ u64::from(sample.pid))];
        let Validity { addresses, times } = &answer.validity;
        if !(answer.pid == sample.pid && addresses.contains(&address) && times.contains(&sample.time)) {
            *answer = CachedMapping::search(self.tasks, sample.pid, address, sample.time);
        }
        answer.mapping
    }

    /// Returns the mapping that held a code address in the sample's process, at the time of the sample.
    #[inline(always)]
    pub fn code(&mut self, sample: &Sample, address: u64) -> Option<&'a Mapping> {
        self.find(0, sample, address)
    }

    #[inline(always)]
    pub fn data(&mut self, sample: &Sample, address: u64) -> Option<&'a Mapping> {
        self.find(1, sample, address)
    }

    /// Like [`Self::data`], but only for a mapping of shared memory. Most addresses need no search for that.
    #[inline(always)]
    pub fn shared(&mut self, sample: &Sample, address: u64) -> Option<&'a Mapping> {
        if address.wrapping_sub(self.shared_span.start) >= self.shared_span.end.wrapping_sub(self.shared_span.start) {
            return None;
        }
        self.data(sample, address).filter(|mapping| mapping.shared_memory.is_some())
    }

    #[inline(always)]
    pub fn resolve(&mut self, sample: &Sample, address: u64) -> ResolvedAddress {
        ResolvedAddress::new(self.process(sample), self.shared(sample, address), address)
    }
}
