//! Counts the samples that were taken while a program's threads ran in parallel.
//!
//! Most hardware recordings have no context switches to say so. Time is therefore cut into slices of 10 ms, and a slice
//! is *parallel* if it has samples from two threads on different CPUs.
//!
//! Blocks of samples are read roughly in the order of time, so an old slice gets no more samples. Each process keeps
//! only its latest [`MAX_SLICES`] slices. An older one is added to a sum if it was parallel, and is then forgotten.
//! That loses one thing: two processes that share memory count as running beside each other only in the slices that
//! both have kept. The count can thus be too low, but never too high.
//!
//! Making the slices longer would bound the memory too. But threads that merely take turns would then seem parallel,
//! and a gate would pass a program whose threads it had never seen together.

use crate::recording::ProcessId;
use crate::sorting::SortedMap;

/// The length of a slice, in nanoseconds.
pub const SLICE_NS: u64 = 10_000_000;
/// How many slices each process keeps: some 80 seconds in which it ran.
const MAX_SLICES: usize = 8192;

/// One thread on one CPU, during one slice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadSlice {
    pub process: ProcessId,
    /// The time, divided by [`SLICE_NS`].
    pub slice: u64,
    pub tid: u32,
    pub cpu: Option<u32>,
}

/// The samples of one slice. One thread and one CPU are enough to notice a second of each.
#[derive(Clone, Copy)]
struct Slice {
    samples: u64,
    tid: u32,
    cpu: Option<u32>,
    has_two_threads: bool,
    /// Also set if the recording does not say on which CPU a sample was taken.
    has_two_cpus: bool,
}

impl Slice {
    fn merge(&mut self, other: Self) {
        self.samples += other.samples;
        self.has_two_threads |= other.has_two_threads || other.tid != self.tid;
        self.has_two_cpus |= other.has_two_cpus || other.cpu != self.cpu;
    }

    /// If there are two threads and two CPUs, some pair of samples differs in both.
    fn parallel_samples(self) -> u64 {
        if self.has_two_threads && self.has_two_cpus { self.samples } else { 0 }
    }
}

#[derive(Default)]
struct History {
    latest: SortedMap<u64, Slice>,
    /// The samples of the parallel slices that are no longer kept.
    earlier_parallel_samples: u64,
}

impl History {
    fn add(&mut self, number: u64, slice: Slice) {
        self.latest.entry(number).and_modify(|known| known.merge(slice)).or_insert(slice);
    }
}

#[derive(Default)]
pub struct Slices(SortedMap<ProcessId, History>);

impl Slices {
    pub fn add(&mut self, ThreadSlice { process, slice, tid, cpu }: ThreadSlice, samples: u64) {
        let history = self.0.entry(process).or_default();
        history.add(slice, Slice { samples, tid, cpu, has_two_threads: false, has_two_cpus: cpu.is_none() });
        if history.latest.len() > MAX_SLICES
            && let Some((_, oldest)) = history.latest.pop_first()
        {
            history.earlier_parallel_samples += oldest.parallel_samples();
        }
    }

    /// Treats the threads of all of `processes` as those of one program.
    pub fn parallel_samples(&self, processes: &[ProcessId]) -> u64 {
        let mut all = History::default();
        for history in processes.iter().filter_map(|process| self.0.get(process)) {
            all.earlier_parallel_samples += history.earlier_parallel_samples;
            for (&number, &slice) in &history.latest {
                all.add(number, slice);
            }
        }
        all.earlier_parallel_samples + all.latest.into_values().map(Slice::parallel_samples).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_few_slices_and_still_counts_its_parallel_start() {
        let process = ProcessId::default();
        let mut slices = Slices::default();
        slices.add(ThreadSlice { process, slice: 0, tid: 1, cpu: Some(1) }, 7);
        // From here on, the threads take turns.
        for slice in 0..3 * MAX_SLICES as u64 {
            let tid = slice as u32 % 2;
            slices.add(ThreadSlice { process, slice, tid, cpu: Some(tid) }, 1);
        }
        assert_eq!(slices.0[&process].latest.len(), MAX_SLICES);
        assert_eq!(slices.parallel_samples(&[process]), 8);
    }
}
