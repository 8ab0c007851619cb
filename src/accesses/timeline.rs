//! Timer or ptrace samples in memory, with their accesses and the context switches around them.

use std::ops::Range;

use foldhash::HashMap;

use super::{Access, Callers, Decoding, Sampled};
use crate::perfdata::sample::NO_SOURCE;
use crate::recording::{Mode, Sample, Switch, is_kernel_address};

/// A timer's or ptrace's sample, without the registers that it once had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedSample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    /// A position in the recording's list of events.
    pub event: u32,
    /// The time that it stands for, in nanoseconds.
    pub period: u64,
    pub ip: u64,
    pub decoding: Decoding,
    pub callers: Callers,
}

impl TimedSample {
    pub fn new(sample: &Sample, decoding: Decoding, callers: Callers) -> Self {
        let Sample { time, pid, tid, cpu, event, period, ip, .. } = *sample;
        Self { time, pid, tid, cpu, event, period, ip, decoding, callers }
    }

    /// In the form that the samples of every sampler have.
    #[inline(always)]
    pub fn to_sample(self) -> Sample<'static> {
        let Self { time, pid, tid, cpu, event, period, ip, .. } = self;
        let mode = if is_kernel_address(ip) { Mode::Kernel } else { Mode::User };
        Sample { time, pid, tid, cpu, event, period, ip, mode, source: NO_SOURCE, ..Sample::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// Each with its part of `accesses`.
    pub(super) samples: Vec<(TimedSample, Range<u32>)>,
    pub(super) accesses: Vec<Access>,
    pub switches: Vec<Switch>,
}

impl Timeline {
    #[inline(always)]
    pub fn push(&mut self, sample: TimedSample, accesses: &[Access]) {
        let start = self.accesses.len() as u32;
        self.accesses.extend_from_slice(accesses);
        self.samples.push((sample, start..self.accesses.len() as u32));
    }

    /// Empties it, and keeps its memory for reuse.
    pub(super) fn clear(&mut self) {
        self.samples.clear();
        self.accesses.clear();
        self.switches.clear();
    }

    pub fn access_count(&self) -> usize {
        self.accesses.len()
    }

    pub fn sample_count(&self) -> usize {
        self.samples.len()
    }

    #[inline(always)]
    pub fn sample(&self, index: usize) -> &TimedSample {
        &self.samples[index].0
    }

    #[inline(always)]
    pub fn accesses_of(&self, index: usize) -> &[Access] {
        let Range { start, end } = self.samples[index].1;
        &self.accesses[start as usize..end as usize]
    }

    pub fn set_callers(&mut self, index: usize, callers: Callers) {
        self.samples[index].0.callers = callers;
    }

    /// Adds some of the samples of another timeline.
    pub(super) fn extend_from(&mut self, other: &Self, samples: Range<usize>) {
        samples.for_each(|index| self.push(*other.sample(index), other.accesses_of(index)));
    }

    /// How many samples come before a time. They must be sorted.
    pub(super) fn count_before(&self, time: u64) -> usize {
        self.samples.partition_point(|(sample, _)| sample.time < time)
    }

    pub(super) fn visit<T>(&self, index: usize, visit: impl FnOnce(&Sampled) -> T) -> T {
        let timed = self.sample(index);
        let recovered = Some((timed.decoding, timed.callers));
        visit(&Sampled { sample: &timed.to_sample(), accesses: self.accesses_of(index), recovered })
    }
}

/// Drops the context switches that no verdict can depend on.
///
/// Switches serve to tell which other threads were on a CPU at the instant of a sample. A stay on a CPU during which
/// no thread was sampled therefore says nothing, and both of its switches can go. Two threads that wake each other
/// make a thousand switches for each sample, and this leaves at most two for each sample and CPU.
///
/// It must be given the switches and the samples in the order of their times.
#[derive(Default)]
pub struct SwitchFilter {
    /// By CPU, the thread that came onto it since the last sample.
    arrivals: HashMap<u32, Switch>,
}

impl SwitchFilter {
    #[inline(always)]
    pub fn note_switch(&mut self, switch: Switch, mut keep: impl FnMut(Switch)) {
        if !switch.is_out {
            self.arrivals.insert(switch.cpu, switch);
        } else if self.arrivals.remove(&switch.cpu).is_none_or(|arrival| arrival.tid != switch.tid) {
            keep(switch);
        }
    }

    #[inline(always)]
    pub fn note_sample(&mut self, keep: impl FnMut(Switch)) {
        if !self.arrivals.is_empty() {
            self.arrivals.drain().map(|(_, arrival)| arrival).for_each(keep);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stay_during_which_some_thread_was_sampled_is_kept() {
        let (mut filter, mut kept) = (SwitchFilter::default(), Vec::new());
        for time in 0..1000 {
            let switch = Switch { cpu: 0, time, pid: 1, tid: 1 + time as u32 / 2 % 2, is_out: time % 2 == 1 };
            filter.note_switch(switch, |switch| kept.push(switch.time));
            if time == 500 || time == 701 {
                filter.note_sample(|switch| kept.push(switch.time));
            }
        }
        assert_eq!(kept, [500, 501]);
    }
}
