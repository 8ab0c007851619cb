//! Switches and reads the open counters of one run.
//!
//! A task that is counted on each CPU apart also has a task-clock on each CPU. The clock's running time replaces the
//! enabled time of the counters beside it, which would include the task's time on other CPUs.

use std::io;

use foldhash::HashMap;

use crate::analysis::counts::{Count, CounterSite, Plan, Reading};
use crate::note::Note;
use crate::sorting::OrderBy;
use crate::sys::{Affinity, Counter};

/// Above this many inherited counters, starting a thread takes milliseconds.
const COSTLY_COUNTERS: usize = 500;
const MICROSECONDS_PER_COPIED_COUNTER: usize = 4;

/// The counters of one group on one CPU and thread.
pub struct OpenGroup {
    pub site: CounterSite,
    /// The site's position in each member's counts.
    pub index: usize,
    /// Each comes with its event's position in the plan. The first is the group's leader.
    pub counters: Vec<(usize, Counter)>,
    pub read_together: bool,
}

struct Clock {
    counter: Counter,
    running: u64,
}

pub struct Counters {
    /// Sorted by CPU, so that the counters of one CPU are switched and read at nearly the same time.
    groups: Vec<OpenGroup>,
    clocks: HashMap<(Option<u32>, Option<usize>), Clock>,
    /// Whether to visit each CPU rather than interrupt it once for every counter.
    pub visit_cpus: bool,
    pub reading: Reading,
}

#[inline(always)]
fn read_single(counter: &Counter, scratch: &mut Vec<u8>) -> io::Result<Option<Count>> {
    let mut words = counter.read(3, scratch)?;
    Ok((|| Some(Count { value: words.next()?, enabled: words.next()?, running: words.next()? }))())
}

/// Returns a warning if each new thread of the target has to copy so many counters that it starts noticeably later.
pub fn inheritance_note(copied: usize) -> Option<Note> {
    (copied > COSTLY_COUNTERS)
        .then(|| {
            format!(
                "Whenever the target starts a thread or a process, the kernel copies {copied} counters, which takes \
                 an estimated {:.1} ms. Counting with -a or -G avoids this cost.",
                (copied * MICROSECONDS_PER_COPIED_COUNTER) as f64 / 1000.0
            )
        })
        .map(Note::from)
}

impl OpenGroup {
    /// Passes each member's count to `store`. A pinned counter that lost its place on the PMU gives no data, so its
    /// last count stays.
    fn read(&self, scratch: &mut Vec<u8>, mut store: impl FnMut(usize, Count)) -> io::Result<()> {
        let mut unread = &self.counters[..];
        // When its CPU goes offline a group falls apart, and each member then answers for itself.
        while let [(event, counter), rest @ ..] = unread {
            if !self.read_together {
                read_single(counter, scratch)?.into_iter().for_each(|count| store(*event, count));
                unread = rest;
                continue;
            }
            let mut words = counter.read(3 + self.counters.len(), scratch)?;
            let (Some(members @ 1..), Some(enabled), Some(running)) = (words.next(), words.next(), words.next()) else {
                break;
            };
            unread.iter().zip(words).for_each(|((event, _), value)| store(*event, Count { value, enabled, running }));
            unread = unread.get(members as usize..).unwrap_or_default();
        }
        Ok(())
    }
}

impl Counters {
    pub fn new(plan: &Plan, mut groups: Vec<OpenGroup>, clocks: Vec<(CounterSite, Counter)>) -> Self {
        groups.order_by_key(|group| group.site.cpu);
        let clocks = clocks
            .into_iter()
            .map(|(site, counter)| ((site.cpu, site.thread), Clock { counter, running: 0 }))
            .collect();
        Self { groups, clocks, visit_cpus: false, reading: Reading::zero(plan) }
    }

    /// Lists each counter that is bound to a CPU, with that CPU and its event's position. A clock has no event.
    pub fn on_cpus(&self) -> impl Iterator<Item = (u32, Option<usize>, &Counter)> {
        let events = self
            .groups
            .iter()
            .flat_map(|group| group.counters.iter().map(|(event, counter)| (group.site.cpu, Some(*event), counter)));
        let clocks = self.clocks.iter().map(|((cpu, _), clock)| (*cpu, None, &clock.counter));
        events.chain(clocks).filter_map(|(cpu, event, counter)| Some((cpu?, event, counter)))
    }

    /// How many counters each new thread of the target has to copy.
    pub fn copied_per_thread(&self) -> usize {
        let first = self.groups.iter().filter_map(|group| group.site.thread).min();
        let groups = self.groups.iter().filter(|group| first.is_some() && group.site.thread == first);
        groups.map(|group| group.counters.len()).sum::<usize>()
            + self.clocks.keys().filter(|(_, thread)| *thread == first).count()
    }

    fn for_each_group(
        groups: &[OpenGroup],
        visit_cpus: bool,
        mut act: impl FnMut(&OpenGroup) -> io::Result<()>,
    ) -> io::Result<()> {
        let affinity = visit_cpus.then(Affinity::save).transpose()?;
        for on_one_cpu in groups.chunk_by(|left, right| left.site.cpu == right.site.cpu) {
            if let Some((affinity, cpu)) = affinity.as_ref().zip(on_one_cpu[0].site.cpu) {
                affinity.move_to(cpu);
            }
            on_one_cpu.iter().try_for_each(&mut act)?;
        }
        Ok(())
    }

    /// The clocks are switched on last, switched off first and read first. A clock is therefore never ahead of a
    /// counter that was not multiplexed, and such a count is never scaled.
    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let switch_clocks = || self.clocks.values().try_for_each(|clock| clock.counter.set_enabled(enabled));
        let switch_groups =
            || Self::for_each_group(&self.groups, self.visit_cpus, |group| group.counters[0].1.set_enabled(enabled));
        if enabled {
            switch_groups().and_then(|()| switch_clocks())
        } else {
            switch_clocks().and_then(|()| switch_groups())
        }
    }

    pub fn read(&mut self) -> io::Result<()> {
        let mut scratch = Vec::new();
        for clock in self.clocks.values_mut() {
            clock.running = read_single(&clock.counter, &mut scratch)?.map_or(clock.running, |count| count.running);
        }
        Self::for_each_group(&self.groups, self.visit_cpus, |group| {
            let CounterSite { cpu, thread } = group.site;
            let clock = cpu.and(thread).and_then(|_| self.clocks.get(&(cpu, thread)));
            group.read(&mut scratch, |event, count| {
                let enabled = clock.map_or(count.enabled, |clock| clock.running.max(count.running));
                self.reading.counts[event][group.index] = Count { enabled, ..count };
            })
        })
    }

    /// The share of the target's time that it spent on CPUs where nothing was opened.
    pub fn share_elsewhere(&self) -> f64 {
        let total = |anywhere: bool| {
            let clocks = self.clocks.iter().filter(|((cpu, _), _)| cpu.is_none() == anywhere);
            clocks.map(|(_, clock)| clock.running).sum::<u64>()
        };
        total(true).saturating_sub(total(false)) as f64 / total(true).max(1) as f64
    }
}
