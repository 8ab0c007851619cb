//! The first pass over hardware samples: which lines moved between cores, and when and where each thread was sampled.
//!
//! Every sample goes through this loop, so it does little. A sample is added to running totals, which are stored only
//! when the thread, the CPU or the slice of time changes. Only a load that may have moved its line is counted by line.
//! Neither table grows without bound as the run gets longer: see [`MovedLines`] and [`Slices`].

use std::ops::AddAssign;
use std::sync::{Mutex, PoisonError};

use foldhash::{HashMap, HashSet};

use super::slices::{SLICE_NS, Slices, ThreadSlice};
use super::supplier::Supplier;
use crate::accesses::{AccessKind, Stream};
use crate::analysis::moved_lines::MovedLines;
use crate::perfdata::{PerfDataError, Sampler};
use crate::recording::{Blindness, DataSource, ProcessId, Recording, ResolvedAddress, Sample, is_kernel_address};
use crate::sorting::{SortedMap, SortedSet};

/// A worker hands its thread slices over once it has this many. That is seldom enough for the lock to be cheap, and
/// soon enough for [`Slices`] to still hold those slices.
const MAX_PENDING_SLICES: usize = 512;

/// How the recording's events chose their samples.
#[derive(Clone, Copy, Debug)]
pub struct SamplingPolicy {
    pub sampler: Sampler,
    /// Whether SPE's latency filter was on. It drops nearly all stores, since a store does not wait for its line.
    pub drops_quick_stores: bool,
    /// The CPU time between two samples of a thread, in nanoseconds. `None` if the events have a period instead of a
    /// frequency.
    pub interval: Option<u64>,
}

impl SamplingPolicy {
    pub fn of(recording: &Recording) -> Self {
        const SPE_LEAST_LATENCY: u64 = 0xffff;
        let tracer = recording.trace_event().and_then(|event| recording.attrs.get(event as usize));
        let by_frequency = recording.attrs.iter().filter(|attr| attr.sampling.is_some_and(|it| it.has_frequency()));
        let hertz = by_frequency.map(|attr| attr.sample_period).max();
        Self {
            sampler: recording.setting.sampler,
            drops_quick_stores: tracer.is_some_and(|attr| attr.encoding.config[2] & SPE_LEAST_LATENCY != 0),
            interval: hertz.and_then(|hertz| 1_000_000_000u64.checked_div(hertz)),
        }
    }

    /// Returns how much a sample adds to the share of its line and of its program.
    ///
    /// That is normally 1. But without a latency filter, SPE picks operations whatever they cost, and a contended line
    /// is a far larger part of the time than of the operations. Its samples are then weighted by their latency.
    #[inline]
    pub fn weight_of(self, sample: &Sample) -> u64 {
        if self.sampler == Sampler::Spe && !self.drops_quick_stores { sample.weight.max(1) } else { 1 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SampleTotals {
    pub samples: u64,
    pub weight: u64,
    /// The sum of the latencies, in cycles. A sample that has none counts as one cycle.
    pub cycles: u64,
    pub loads: u64,
    /// Counts only stores to user space, since the kernel's stores say nothing about how well the program's are
    /// sampled.
    pub stores: u64,
    /// The loads that another core certainly answered.
    pub transfers: u64,
    pub first_time: u64,
    pub last_time: u64,
}

impl Default for SampleTotals {
    fn default() -> Self {
        Self { samples: 0, weight: 0, cycles: 0, loads: 0, stores: 0, transfers: 0, first_time: u64::MAX, last_time: 0 }
    }
}

impl AddAssign for SampleTotals {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.samples += more.samples;
        self.weight += more.weight;
        self.cycles = self.cycles.wrapping_add(more.cycles);
        self.loads += more.loads;
        self.stores += more.stores;
        self.transfers += more.transfers;
        self.first_time = self.first_time.min(more.first_time);
        self.last_time = self.last_time.max(more.last_time);
    }
}

/// The totals of each thread, and when it ran. All workers add to the same one.
#[derive(Default)]
struct ThreadTotals {
    threads: SortedMap<(ProcessId, u32), SampleTotals>,
    slices: Slices,
}

/// What one worker thread has found.
#[derive(Default)]
struct PartialSurvey {
    moved: MovedLines,
    /// The thread slices that have not been added to the shared [`ThreadTotals`] yet.
    pending: HashMap<ThreadSlice, SampleTotals>,
    /// Consecutive samples mostly belong to one thread slice. They are summed here, which saves a lookup for each.
    run: (ThreadSlice, SampleTotals),
    /// Each shared memory, with a process that was sampled in it and whether that process may write to it.
    shared_memories: HashSet<(u32, ProcessId, bool)>,
    names_snoops: bool,
    has_peer_hits: bool,
    has_stores: bool,
}

impl PartialSurvey {
    #[inline(never)]
    fn start_run(&mut self, thread_slice: ThreadSlice, shared: &Mutex<ThreadTotals>) {
        let (ended, sums) = std::mem::replace(&mut self.run, (thread_slice, SampleTotals::default()));
        if sums.samples > 0 {
            *self.pending.entry(ended).or_default() += sums;
        }
        if self.pending.len() >= MAX_PENDING_SLICES {
            self.hand_over(shared);
        }
    }

    #[cold]
    fn hand_over(&mut self, shared: &Mutex<ThreadTotals>) {
        let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
        for (thread_slice, sums) in self.pending.drain() {
            *shared.threads.entry((thread_slice.process, thread_slice.tid)).or_default() += sums;
            shared.slices.add(thread_slice, sums.samples);
        }
    }
}

pub struct Survey {
    pub policy: SamplingPolicy,
    /// Why the samples cannot say that another core answered a load.
    pub blindness: Option<Blindness>,
    /// Counts the loads that another core answered, or may have answered.
    pub moved: MovedLines,
    pub slices: Slices,
    /// Keyed by process and thread ID.
    pub threads: SortedMap<(ProcessId, u32), SampleTotals>,
    pub processes: SortedMap<ProcessId, SampleTotals>,
    /// Each shared memory that some sampled process may write to, with each process that was sampled in it.
    pub shared_memories: SortedSet<(u32, ProcessId)>,
    pub has_peer_hits: bool,
    pub has_stores: bool,
}

impl Survey {
    pub fn take(stream: Stream, line_size: u64) -> Result<Self, PerfDataError> {
        let recording = stream.recording;
        let policy = SamplingPolicy::of(recording);
        let cpu = recording.setting.cpu.as_ref();
        let of_ibs = cpu.filter(|_| policy.sampler == Sampler::Ibs).and_then(Blindness::of_ibs);
        let survey = Self::pass(stream, line_size, policy, of_ibs)?;
        // Only the samples show whether an SPE unit reports snoops. If it does not, the pass is repeated to count the
        // loads that missed L1 instead.
        match survey.blindness {
            Some(Blindness::SpeCore) => Self::pass(stream, line_size, policy, survey.blindness),
            _ => Ok(survey),
        }
    }

    /// Makes one pass. If `blindness` is given, every load with an unnamed supplier is counted as one that may have
    /// moved its line.
    fn pass(
        stream: Stream,
        line_size: u64,
        policy: SamplingPolicy,
        blindness: Option<Blindness>,
    ) -> Result<Self, PerfDataError> {
        let shared = Mutex::new(ThreadTotals::default());
        let mut parts = stream.fold_measured(
            PartialSurvey::default,
            #[inline(always)]
            |part, sampled, locator| {
                let sample = sampled.sample;
                let access = sampled.main_access();
                let (kind, address) =
                    access.map_or((AccessKind::Unknown, None), |access| (access.kind, access.address));
                let process = locator.process(sample);
                let source = DataSource(sample.source);
                let thread_slice =
                    ThreadSlice { process, slice: sample.time / SLICE_NS, tid: sample.tid, cpu: sample.cpu };
                if part.run.0 != thread_slice {
                    part.start_run(thread_slice, &shared);
                }
                let supplier = Supplier::of(source, policy.sampler);
                part.run.1 += SampleTotals {
                    samples: 1,
                    weight: policy.weight_of(sample),
                    cycles: sample.weight.max(1),
                    loads: kind.reads().into(),
                    stores: (kind.writes() && !address.is_some_and(is_kernel_address)).into(),
                    transfers: (address.is_some() && matches!(supplier, Supplier::Writer | Supplier::Peer)).into(),
                    first_time: sample.time,
                    last_time: sample.time,
                };
                part.names_snoops |= kind.reads() && source.names_snoop();
                part.has_peer_hits |= supplier == Supplier::Peer;
                part.has_stores |= kind.writes();
                let Some(address) = address else { return };
                let mapping = locator.shared(sample, address);
                if let Some((memory, is_writable)) = mapping.and_then(|it| Some((it.shared_memory?, it.is_writable))) {
                    part.shared_memories.insert((memory, process, is_writable));
                }
                if supplier != Supplier::NoOtherCore && (supplier != Supplier::Unnamed || blindness.is_some()) {
                    part.moved.add(ResolvedAddress::new(process, mapping, address).line(line_size), 1);
                }
            },
        )?;
        for part in &mut parts {
            part.start_run(ThreadSlice::default(), &shared);
            part.hand_over(&shared);
        }
        let ThreadTotals { threads, slices } = shared.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut processes = SortedMap::<ProcessId, SampleTotals>::new();
        for (&(process, _), &sums) in &threads {
            *processes.entry(process).or_default() += sums;
        }
        let is_blind_spe = policy.sampler == Sampler::Spe && !parts.iter().any(|part| part.names_snoops);
        let uses = || parts.iter().flat_map(|part| &part.shared_memories);
        let written: HashSet<u32> =
            uses().filter_map(|&(memory, _, is_writable)| is_writable.then_some(memory)).collect();
        Ok(Self {
            policy,
            blindness: blindness.or(is_blind_spe.then_some(Blindness::SpeCore)),
            slices,
            threads,
            processes,
            shared_memories: uses().filter(|it| written.contains(&it.0)).map(|it| (it.0, it.1)).collect(),
            has_peer_hits: parts.iter().any(|part| part.has_peer_hits),
            has_stores: parts.iter().any(|part| part.has_stores),
            moved: MovedLines::merge(parts.into_iter().map(|part| part.moved)),
        })
    }

    pub fn sum_of(&self, processes: impl IntoIterator<Item = ProcessId>) -> SampleTotals {
        let mut total = SampleTotals::default();
        processes.into_iter().filter_map(|process| self.processes.get(&process)).for_each(|sums| total += *sums);
        total
    }

    pub fn threads_of(&self, process: ProcessId) -> impl Iterator<Item = (u32, SampleTotals)> {
        self.threads
            .iter_from(&(process, 0))
            .take_while(move |((owner, _), _)| *owner == process)
            .map(|(&(_, tid), &sums)| (tid, sums))
    }
}
