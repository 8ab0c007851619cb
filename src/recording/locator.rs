//! Finds the mappings and the cache line of each sample, quickly.

use std::ops::Range;

use super::slot;
use super::space::{Mapping, Validity};
use super::tasks::{ProcessId, Tasks};
use crate::perfdata::sample::Sample;

/// Whose bytes an address means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    Kernel,
    Process(ProcessId),
    /// The `shared_memory` of a mapping.
    Shared(u32),
}

/// A byte, or the first byte of a line, as the same value for all who reach it: an address in the kernel or
/// in one address space, or an offset in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ResolvedAddress {
    /// An [`Owner`] in one word, since this is the key of the largest tables.
    owner: u64,
    pub position: u64,
}

impl ResolvedAddress {
    const SHARED: u64 = 1 << 63;
    const KERNEL: u64 = u64::MAX;

    #[inline]
    pub fn new(process: ProcessId, mapping: Option<&Mapping>, address: u64) -> Self {
        match mapping.and_then(|mapping| Some((mapping.shared_memory?, mapping.file_offset(address)))) {
            Some((memory, position)) => Self { owner: Self::SHARED | u64::from(memory), position },
            None if is_kernel_address(address) => Self { owner: Self::KERNEL, position: address },
            None => Self { owner: u64::from(process.pid) << 31 | u64::from(process.generation), position: address },
        }
    }

    /// `line_size` is a power of two.
    #[inline]
    pub fn line(self, line_size: u64) -> Self {
        Self { position: self.position & !(line_size - 1), ..self }
    }

    pub fn owner(self) -> Owner {
        match self.owner {
            Self::KERNEL => Owner::Kernel,
            shared @ Self::SHARED.. => Owner::Shared(shared as u32),
            id => Owner::Process(ProcessId { pid: (id >> 31) as u32, generation: id as u32 & (u32::MAX >> 1) }),
        }
    }
}

#[inline]
pub fn is_kernel_address(address: u64) -> bool {
    address >> 63 == 1
}

#[derive(Clone)]
struct CachedMapping<'a> {
    process: ProcessId,
    validity: Validity,
    mapping: Option<&'a Mapping>,
}

/// Remembers recent answers, so each thread of a fold has its own.
pub struct Locator<'a> {
    pub tasks: &'a Tasks,
    process: (ProcessId, Range<u64>),
    /// For code, then for data.
    answers: Box<[[CachedMapping<'a>; 256]; 2]>,
}

impl<'a> Locator<'a> {
    pub fn new(tasks: &'a Tasks) -> Self {
        let validity = Validity { addresses: 0..0, times: 0..0 };
        let none = CachedMapping { process: ProcessId::default(), validity, mapping: None };
        let answers = Box::new(std::array::from_fn(|_| std::array::from_fn(|_| none.clone())));
        Self { tasks, process: (ProcessId::default(), 0..0), answers }
    }

    #[inline(always)]
    pub fn process(&mut self, sample: &Sample) -> ProcessId {
        if self.process.0.pid != sample.pid || !self.process.1.contains(&sample.time) {
            self.process = self.tasks.process(sample.pid, sample.time);
        }
        self.process.0
    }

    #[inline(always)]
    fn find(&mut self, kind: usize, sample: &Sample, address: u64) -> Option<&'a Mapping> {
        let process = self.process(sample);
        let answer = &mut self.answers[kind][slot(address >> 16 ^ u64::from(sample.pid))];
        let Validity { addresses, times } = &answer.validity;
        if !(answer.process == process && addresses.contains(&address) && times.contains(&sample.time)) {
            (answer.process, answer.validity) = (process, Validity::ALWAYS);
            answer.mapping = self.tasks.find(process, address, sample.time, &mut answer.validity);
        }
        answer.mapping
    }

    /// The mapping of a code address in the sample's process, at its time.
    #[inline(always)]
    pub fn code(&mut self, sample: &Sample, address: u64) -> Option<&'a Mapping> {
        self.find(0, sample, address)
    }

    #[inline(always)]
    pub fn data(&mut self, sample: &Sample, address: u64) -> Option<&'a Mapping> {
        self.find(1, sample, address)
    }

    #[inline(always)]
    pub fn resolve(&mut self, sample: &Sample, address: u64) -> ResolvedAddress {
        let mapping = self.data(sample, address);
        ResolvedAddress::new(self.process.0, mapping, address)
    }
}
