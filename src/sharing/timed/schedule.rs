//! When each thread was on a CPU.

use foldhash::HashMap;

use super::trail::{Tick, Trail};
use crate::access::Switch;

/// A thread that has a CPU and no sample for longer is in the kernel, or the host has paused its virtual CPU.
const LONGEST_SILENCE_IN_PERIODS: u64 = 3;

/// What says that a thread was running between its samples.
#[derive(Clone, Copy)]
pub enum Evidence<'a> {
    Switches(&'a [Switch]),
    /// Two samples on one CPU that are about a period apart.
    Spacing,
    /// Nothing: threads are parallel only within a round, whose samples share one time.
    Rounds,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug)]
struct Stint {
    start: u64,
    end: u64,
    cpu: u32,
}

pub struct Schedule {
    pub is_in_rounds: bool,
    /// By thread, then by time.
    stints: Vec<Vec<Stint>>,
    /// By thread: the times of its samples.
    times: Vec<Vec<u64>>,
    /// By tick: how many samples its thread had before.
    ordinals: Vec<u32>,
}

impl Schedule {
    pub fn new(trail: &Trail, evidence: Evidence) -> Self {
        let mut own_ticks: Vec<Vec<&Tick>> = vec![Vec::new(); trail.threads.values.len()];
        let mut ordinals = Vec::with_capacity(trail.ticks.len());
        for tick in &trail.ticks {
            let own = &mut own_ticks[tick.thread as usize];
            ordinals.push(own.len() as u32);
            own.push(tick);
        }
        let mut switches: HashMap<u32, Vec<&Switch>> = HashMap::default();
        if let Evidence::Switches(all) = evidence {
            all.iter().for_each(|switch| switches.entry(switch.tid).or_default().push(switch));
            switches.values_mut().for_each(|own| own.sort_by_key(|switch| switch.time));
        }
        let stints = trail
            .threads
            .values
            .iter()
            .zip(&own_ticks)
            .map(|(thread, ticks)| stints(ticks, switches.get(&thread.tid).map_or(&[], Vec::as_slice), evidence));
        Self {
            is_in_rounds: matches!(evidence, Evidence::Rounds),
            stints: stints.collect(),
            times: own_ticks.iter().map(|ticks| ticks.iter().map(|tick| tick.time).collect()).collect(),
            ordinals,
        }
    }

    /// Whether the thread was on another CPU at the instant of the sample.
    pub fn runs_beside(&self, thread: u32, tick: &Tick) -> bool {
        let stints = &self.stints[thread as usize];
        let started = &stints[..stints.partition_point(|stint| stint.start <= tick.time)];
        thread != tick.thread && started.last().is_some_and(|stint| stint.end >= tick.time && stint.cpu != tick.cpu)
    }

    pub fn ordinal(&self, tick: u32) -> u32 {
        self.ordinals[tick as usize]
    }

    pub fn samples_of(&self, thread: u32) -> &[u64] {
        &self.times[thread as usize]
    }

    /// For each tick, whether another thread of the same group was on another CPU. `groups` is by thread.
    pub fn parallel_ticks(&self, ticks: &[Tick], groups: &[u32]) -> Vec<bool> {
        let mut all: Vec<(u32, Stint)> = (groups.iter().zip(&self.stints))
            .flat_map(|(&group, stints)| stints.iter().map(move |&stint| (group, stint)))
            .collect();
        all.sort_unstable_by_key(|(_, stint)| stint.start);
        let mut waiting = all.into_iter().peekable();
        // By group, of the stints begun so far: the one that ends last, and the one that does so on another CPU.
        let mut latest: HashMap<u32, [Option<Stint>; 2]> = HashMap::default();
        let is_parallel = |tick: &Tick| {
            while let Some((group, stint)) = waiting.next_if(|(_, stint)| stint.start <= tick.time) {
                let [first, second] = latest.entry(group).or_default();
                let (later, earlier) = match *first {
                    Some(first) if first.end > stint.end => (first, Some(stint)),
                    first => (stint, first),
                };
                let elsewhere = [earlier, *second].into_iter().flatten().filter(|other| other.cpu != later.cpu);
                (*first, *second) = (Some(later), elsewhere.max_by_key(|other| other.end));
            }
            let known = latest.get(&groups[tick.thread as usize]).into_iter().flatten().flatten();
            known.into_iter().any(|stint| stint.cpu != tick.cpu && stint.end >= tick.time)
        };
        ticks.iter().map(is_parallel).collect()
    }
}

/// A thread's first switch in and its last switch out have no record, and others may be lost. So a stint reaches
/// only as far as a sample or a switch shows it.
fn stints(ticks: &[&Tick], switches: &[&Switch], evidence: Evidence) -> Vec<Stint> {
    let (Some(first), Some(last)) = (ticks.first(), ticks.last()) else { return Vec::new() };
    // The thread's id may be another's before and after.
    let from = switches.partition_point(|switch| switch.time <= first.time).saturating_sub(1);
    let to = switches.len().min(switches.partition_point(|switch| switch.time < last.time) + 1);
    let (mut switches, mut ticks) = (switches[from.min(to)..to].iter().peekable(), ticks.iter().peekable());
    let (mut stints, mut is_running, mut period) = (Vec::<Stint>::new(), false, first.period);
    loop {
        let next_sample = ticks.peek().map_or(u64::MAX, |tick| tick.time);
        let (time, cpu, continues, runs_on) = if let Some(switch) = switches.next_if(|switch| switch.time < next_sample)
        {
            (switch.time, switch.cpu, switch.is_out, !switch.is_out)
        } else if let Some(tick) = ticks.next() {
            period = tick.period;
            (tick.time, tick.cpu, true, true)
        } else {
            return stints;
        };
        let is_in_reach = |gap: u64| match evidence {
            Evidence::Switches(_) => gap <= u64::from(period) * LONGEST_SILENCE_IN_PERIODS,
            Evidence::Spacing => gap <= u64::from(period) * 5 / 4,
            Evidence::Rounds => false,
        };
        match stints.last_mut() {
            Some(open) if is_running && continues && open.cpu == cpu && is_in_reach(time - open.end) => open.end = time,
            _ => stints.push(Stint { start: time, end: time, cpu }),
        }
        is_running = runs_on;
    }
}
