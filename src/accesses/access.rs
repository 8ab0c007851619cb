//! One memory access, and the sample that showed it.

use crate::perfdata::supplement::MAX_CALLERS_PER_SAMPLE;
use crate::recording::{DataSource, Sample};

/// How many callers of an access are kept. They are enough to get from the code of a lock to the user's own.
const CALLERS: usize = MAX_CALLERS_PER_SAMPLE;

/// Return addresses, innermost first, filled up with 0.
pub type Callers = [u64; CALLERS];

/// One memory operand of one instruction. Its thread, time and CPU are those of its [`Sampled`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The instruction's address in the running program.
    pub instruction: u64,
    /// `None` if the hardware gave none, or if a register that it depends on was overwritten before the sample.
    pub address: Option<u64>,
    /// In bytes. Hardware does not report it.
    pub size: Option<u16>,
    pub kind: AccessKind,
    pub is_atomic: bool,
    /// Its address counts from the stack pointer. Other accesses may be to a stack as well.
    pub is_on_stack: bool,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum AccessKind {
    Load,
    Store,
    /// A load and a store in one instruction.
    Update,
    /// The event does not say, as `page-faults` does not.
    Unknown,
}

impl AccessKind {
    #[inline(always)]
    pub fn new(reads: bool, writes: bool) -> Self {
        match (reads, writes) {
            (true, false) => Self::Load,
            (false, true) => Self::Store,
            (true, true) => Self::Update,
            (false, false) => Self::Unknown,
        }
    }

    #[inline(always)]
    pub fn reads(self) -> bool {
        matches!(self, Self::Load | Self::Update)
    }

    #[inline(always)]
    pub fn writes(self) -> bool {
        matches!(self, Self::Store | Self::Update)
    }
}

/// How an access came to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The hardware sampled it.
    Measured,
    /// The thread was waiting for it when it was interrupted, so it stands for the sample's period.
    Blamed,
    /// The thread was in a spin loop that repeats this load, so the sample's period is time spent waiting for another
    /// thread. It takes the place of a blamed access.
    Polled,
    /// A plain store that the thread may have been waiting for, since the sample is at the next fence or atomic
    /// instruction. Whether it stands for the sample's period depends on which lines are contended.
    Awaited,
    /// It ran within the last few instructions before the interrupt, and stands for no time.
    Recent,
    /// A plain store that will run within the next few dozen instructions. It stands for no time.
    Imminent,
    /// It lies further along the thread's path, and stands for no time.
    OnPath,
    /// Like `OnPath`, but it comes after a loop of unknown length. A stream has it only if other samples confirm it.
    Guessed,
}

/// Whether the code at a timer's or ptrace's sample could be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoding {
    Decoded,
    /// The code is in no known function, does not decode, or is not for a supported architecture.
    Undecodable,
    /// The file that holds the code could not be opened, or is another build.
    FileMissing,
}

impl Access {
    /// The access of a hardware sample. `None` for a sampled operation that does not touch memory.
    #[inline(always)]
    pub(super) fn measured(sample: &Sample) -> Option<Self> {
        let (source, address) = (DataSource(sample.source), Some(sample.address).filter(|&address| address != 0));
        let kind = AccessKind::new(source.is_load(), source.is_store());
        (kind != AccessKind::Unknown || address.is_some()).then_some(Self {
            instruction: sample.ip,
            address,
            size: None,
            kind,
            is_atomic: source.is_locked() | sample.is_atomic_in_trace,
            is_on_stack: false,
            origin: Origin::Measured,
        })
    }
}

/// A sample with its accesses.
pub struct Sampled<'a> {
    /// The thread, time, CPU and period. For hardware it also has what was measured: the data source, the latency
    /// and the physical address.
    pub sample: &'a Sample<'a>,
    /// The measured, blamed or polled one comes first, if there is one.
    pub accesses: &'a [Access],
    /// For the timer and ptrace: whether the code was decoded, and the callers that were unwound from the stack.
    pub(super) recovered: Option<(Decoding, Callers)>,
}

impl Sampled<'_> {
    /// The access that the sample stands for: the one that was measured, or that the thread was waiting for.
    #[inline(always)]
    pub fn main_access(&self) -> Option<&Access> {
        self.accesses
            .first()
            .filter(|access| matches!(access.origin, Origin::Measured | Origin::Blamed | Origin::Polled))
    }

    /// Whether it is known what the sampled operation did. If so, a sample without a main access touched no memory.
    pub fn is_understood(&self) -> bool {
        self.recovered.is_none_or(|(decoding, _)| decoding == Decoding::Decoded)
    }

    /// A hardware sample has callers only if it was recorded with call chains.
    pub fn callers(&self) -> Callers {
        self.recovered.map(|(_, callers)| callers).unwrap_or_else(|| {
            let mut frames = self.sample.frames().skip(1);
            std::array::from_fn(|_| frames.next().unwrap_or(0))
        })
    }
}
