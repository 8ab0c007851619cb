//! Works out when each thread was running its own code, and on which CPU.
//!
//! Two threads can contend only while both run. Seeing both on a line within a millisecond is not enough: threads that
//! wake each other in turns look just like that, and never wait for one another's cache. So each thread's samples and
//! context switches are joined into *running intervals*, and a sample is compared only with the threads whose interval
//! covers its instant.
//!
//! An interval starts at a switch onto a CPU or at a sample, and goes on to the thread's next sample or its switch off
//! that CPU. It ends early at a long gap between samples, because the thread is then in the kernel, or the host has
//! paused its virtual CPU. Trusting the switch records alone would count both of those as running.

use foldhash::HashMap;

use super::uses::Threads;
use crate::accesses::timeline::{TimedSample, Timeline};
use crate::recording::Switch;
use crate::sorting::OrderBy;

/// A thread that has a CPU and no sample for longer than this is not running its own code.
const LONGEST_GAP_IN_PERIODS: u64 = 3;

/// What shows that a thread was running between two of its samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The recording has context switches, and none lies between them.
    Switches,
    /// They are on one CPU, and about one period apart.
    Spacing,
    /// Nothing does. ptrace stops all running threads at once, and the samples of such a round share one time.
    Rounds,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug)]
struct RunningInterval {
    start: u64,
    end: u64,
    cpu: u32,
}

/// Threads go by their numbers in [`Threads`], and samples by their positions in the window.
pub struct Schedule {
    pub presence: Presence,
    /// By thread, then by time.
    intervals: Vec<Vec<RunningInterval>>,
    /// By thread: the times of its samples.
    times: Vec<Vec<u64>>,
    /// By sample: how many samples its thread had before it.
    ordinals: Vec<u32>,
}

impl Schedule {
    pub fn new(timeline: &Timeline, threads: &Threads, presence: Presence) -> Self {
        let mut samples: Vec<Vec<&TimedSample>> = vec![Vec::new(); threads.all.len()];
        let mut ordinals = Vec::with_capacity(timeline.sample_count());
        for (index, &thread) in threads.of_sample.iter().enumerate() {
            let own = &mut samples[thread as usize];
            ordinals.push(own.len() as u32);
            own.push(timeline.sample(index));
        }
        let mut switches: HashMap<u32, Vec<&Switch>> = HashMap::default();
        timeline.switches.iter().for_each(|switch| switches.entry(switch.tid).or_default().push(switch));
        switches.values_mut().for_each(|own| own.order_by_number(|switch| switch.time));
        let intervals = threads.all.iter().zip(&samples).map(|(thread, samples)| {
            running_intervals(samples, switches.get(&thread.tid).map_or(&[], Vec::as_slice), presence)
        });
        Self {
            presence,
            intervals: intervals.collect(),
            times: samples.iter().map(|own| own.iter().map(|sample| sample.time).collect()).collect(),
            ordinals,
        }
    }

    /// Whether the thread was on another CPU than the sample's, at the instant of the sample.
    pub fn runs_beside(&self, thread: u32, sample: &TimedSample) -> bool {
        let intervals = &self.intervals[thread as usize];
        let started = &intervals[..intervals.partition_point(|interval| interval.start <= sample.time)];
        started.last().is_some_and(|interval| interval.is_beside(sample))
    }

    pub fn ordinal(&self, sample: u32) -> u32 {
        self.ordinals[sample as usize]
    }

    pub fn sample_times(&self, thread: u32) -> &[u64] {
        &self.times[thread as usize]
    }

    /// For each sample, whether another thread of the same program was on another CPU at that instant.
    /// `programs` gives the program of each thread.
    pub fn parallel_samples<Program: Copy + Eq + std::hash::Hash>(
        &self,
        timeline: &Timeline,
        threads: &Threads,
        programs: &[Program],
    ) -> Vec<bool> {
        let mut all: Vec<(Program, RunningInterval)> = (programs.iter().zip(&self.intervals))
            .flat_map(|(&program, intervals)| intervals.iter().map(move |&interval| (program, interval)))
            .collect();
        all.order_by_number(|(_, interval)| interval.start);
        let mut upcoming = all.into_iter().peekable();
        // Of a program's intervals that have begun, two are enough to answer: the one that ends last, and the one
        // that ends last on any other CPU.
        let mut latest: HashMap<Program, [Option<RunningInterval>; 2]> = HashMap::default();
        let is_parallel = |(index, &thread): (usize, &u32)| {
            let sample = timeline.sample(index);
            while let Some((program, interval)) = upcoming.next_if(|(_, interval)| interval.start <= sample.time) {
                let [first, second] = latest.entry(program).or_default();
                let (later, earlier) = match *first {
                    Some(first) if first.end > interval.end => (first, Some(interval)),
                    first => (interval, first),
                };
                let elsewhere = [earlier, *second].into_iter().flatten().filter(|other| other.cpu != later.cpu);
                (*first, *second) = (Some(later), elsewhere.max_by_key(|other| other.end));
            }
            let mut known = latest.get(&programs[thread as usize]).into_iter().flatten().flatten();
            known.any(|interval| interval.is_beside(sample))
        };
        threads.of_sample.iter().enumerate().map(is_parallel).collect()
    }
}

impl RunningInterval {
    /// For an interval that has begun by the time of the sample.
    fn is_beside(&self, sample: &TimedSample) -> bool {
        self.end >= sample.time && self.cpu != sample.cpu.unwrap_or(0)
    }
}

/// A thread's first switch in and its last switch out have no record, and other records may be lost. An interval
/// therefore reaches only as far as a sample or a switch shows it.
fn running_intervals(samples: &[&TimedSample], switches: &[&Switch], presence: Presence) -> Vec<RunningInterval> {
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else { return Vec::new() };
    // Only the switches around its samples count, since another thread may have had the same ID before or after.
    let from = switches.partition_point(|switch| switch.time <= first.time).saturating_sub(1);
    let to = switches.len().min(switches.partition_point(|switch| switch.time < last.time) + 1);
    let mut switches = switches[from.min(to)..to].iter().peekable();
    let mut samples = samples.iter().peekable();
    let (mut intervals, mut is_running, mut period) = (Vec::<RunningInterval>::new(), false, first.period);
    loop {
        let next_sample = samples.peek().map_or(u64::MAX, |sample| sample.time);
        let (time, cpu, ran_before, runs_after) = if let Some(switch) = switches.next_if(|it| it.time < next_sample) {
            (switch.time, switch.cpu, switch.is_out, !switch.is_out)
        } else if let Some(sample) = samples.next() {
            period = sample.period;
            (sample.time, sample.cpu.unwrap_or(0), true, true)
        } else {
            return intervals;
        };
        let is_short = |gap: u64| match presence {
            Presence::Switches => gap <= period.saturating_mul(LONGEST_GAP_IN_PERIODS),
            Presence::Spacing => gap <= period.saturating_add(period / 4),
            Presence::Rounds => false,
        };
        match intervals.last_mut() {
            Some(open) if is_running && ran_before && open.cpu == cpu && is_short(time.saturating_sub(open.end)) => {
                open.end = time;
            }
            _ => intervals.push(RunningInterval { start: time, end: time, cpu }),
        }
        is_running = runs_after;
    }
}
