//! The arithmetic of a row: the sum of its counters, and the mean of that sum over repeated runs.
//!
//! Each counter is scaled for multiplexing before it is added. The counters of one row may have run for different
//! shares of the time, so scaling their sum would weigh them wrongly. A row with no count gets a reason in its place,
//! which [`Deltas::why_missing`] works out from the enabled and running times.

use foldhash::HashSet;

use super::core_kinds::ReferenceEvents;
use super::layout::Aggregate;
use super::locate::RowScope;
use super::plan::PmuRole;
use super::reading::{Count, Dropped};
use super::withheld::withheld_events;
use super::{Plan, Reading, View};
use crate::machine::{Grouping, Scope};
use crate::report::stat::Missing;
use crate::sorting::SortedMap;

/// The change in each counter between two readings. Without `earlier`, it is the change since the start.
pub struct Deltas<'a> {
    pub plan: &'a Plan,
    pub reading: &'a Reading,
    pub earlier: Option<&'a Reading>,
    pub view: &'a View,
    withheld: HashSet<usize>,
    references: ReferenceEvents<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    /// The sum after each counter has been scaled for multiplexing, unless the view turns scaling off.
    pub count: u64,
    pub raw: Count,
}

impl<'a> Deltas<'a> {
    pub fn new(plan: &'a Plan, reading: &'a Reading, earlier: Option<&'a Reading>, view: &'a View) -> Self {
        let withheld =
            if view.as_perf || view.keeps_zeros { HashSet::default() } else { withheld_events(plan, reading) };
        let references =
            if view.as_perf || view.scales_as_perf { ReferenceEvents::default() } else { ReferenceEvents::of(plan) };
        Self { plan, reading, earlier, view, withheld, references }
    }

    pub fn counting_time(&self) -> u64 {
        self.reading.counting_time.saturating_sub(self.earlier.map_or(0, |earlier| earlier.counting_time))
    }

    #[inline(always)]
    fn count(&self, (event, site): (usize, usize)) -> Count {
        let now = self.reading.counts[event][site];
        let change = self.earlier.map_or(now, |earlier| now.since(earlier.counts[event][site]));
        if self.plan.events[event].snapshot { Count { value: now.value, ..change } } else { change }
    }

    fn add_up(&self, counts: impl Iterator<Item = Count>) -> Sum {
        counts.fold(Sum::default(), |sum, count| Sum {
            count: sum.count.saturating_add(if self.view.scale { count.scaled() } else { count.value }),
            raw: sum.raw.plus(count),
        })
    }

    /// Sums a term of a metric. The vendors' formulas expect a count on one kind of core to be scaled to the whole run.
    pub fn sum(&self, aggregate: &Aggregate) -> Sum {
        self.add_up(aggregate.sites.iter().map(|&site| self.count(site)))
    }

    /// Sums a row. A count on one kind of core is scaled only over the time that the target spent on that kind.
    pub fn sum_of_row(&self, aggregate: &Aggregate) -> Sum {
        if self.references.is_empty() {
            return self.sum(aggregate);
        }
        let on_own_kind = |&(event, site): &(usize, usize)| {
            let count_of = |other| self.count((other, site));
            self.references.on_own_kind(&self.plan.events[event], count_of(event), count_of)
        };
        let sum = self.add_up(aggregate.sites.iter().map(on_own_kind));
        // A row that never ran keeps its uncorrected times, because `why_missing` finds the reason in them.
        if sum.raw.running == 0 { self.sum(aggregate) } else { sum }
    }

    /// Whether rows are scaled to the task's whole run, because its time on each kind of core is unknown.
    pub fn scales_to_whole_run(&self) -> bool {
        self.references.are_lacking(self.plan)
    }

    /// Returns the sum and the missing reason of one counter, as if it had a row to itself.
    pub fn alone(&self, event: usize, site: usize) -> (Sum, Option<Missing>) {
        let aggregate =
            Aggregate { sites: vec![(event, site)], ..Aggregate::new(RowScope::Scope(Scope::Machine), event) };
        let sum = self.sum_of_row(&aggregate);
        (sum, self.why_missing(&aggregate, sum))
    }

    /// Like [`Self::sum`], for one event on several kinds of core. A counter that follows a task
    /// waits while the task is on another kind, which is not multiplexing and must not be scaled.
    pub fn sum_across_kinds(&self, aggregate: &Aggregate) -> Sum {
        if self.plan.events[aggregate.event].cpus.is_some() {
            return self.sum(aggregate);
        }
        let mut of_thread: SortedMap<usize, Count> = SortedMap::new();
        for &site in &aggregate.sites {
            let (count, total) = (self.count(site), of_thread.entry(site.1).or_default());
            *total = Count { enabled: total.enabled.max(count.enabled), ..total.plus(count) };
        }
        self.add_up(of_thread.into_values())
    }

    /// Says why a sum is no measurement, or returns `None` if it is one.
    pub fn why_missing(&self, aggregate: &Aggregate, sum: Sum) -> Option<Missing> {
        let event = &self.plan.events[aggregate.event];
        match sum.raw {
            _ if aggregate.sites.is_empty() && event.lost_group => Some(Missing::NoCounter),
            _ if aggregate.sites.is_empty() => Some(Missing::NotSupported),
            _ if self.reading.dropped == Some(Dropped::Command) && event.encoding.tool().is_none() => {
                Some(Missing::Dropped)
            }
            Count { running: 1.., value: 0, .. }
                if aggregate.sites.iter().any(|(event, _)| self.withheld.contains(event)) =>
            {
                Some(Missing::Withheld)
            }
            Count { running: 1.., .. } => None,
            Count { enabled: 1.., .. } if event.role == PmuRole::HybridCore && event.cpus.is_none() => {
                Some(Missing::OtherKindOfCore)
            }
            Count { enabled: 1.., .. } => Some(Missing::NoCounter),
            _ if self.counting_time() == 0 => Some(Missing::SwitchedOff),
            _ if self.view.as_perf && event.cgroup.is_some() => Some(Missing::Idle),
            _ if self.plan.follows_visits(event) && self.view.grouping != Grouping::Thread => None,
            _ if self.plan.threads.is_empty() => Some(Missing::Offline),
            _ => Some(Missing::Idle),
        }
    }
}

/// The mean of one row or term over the runs so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunMean {
    runs: u64,
    /// Covers only the runs that gave a count.
    counts: Mean,
    last_count: u64,
    raw: Count,
    missing: Option<Missing>,
    /// The number of runs in which the event seemed withheld. A count in any other run shows that those were true
    /// zeros.
    silent_runs: u32,
}

impl RunMean {
    pub fn add(&mut self, sum: Sum, missing: Option<Missing>) {
        (self.runs, self.raw, self.missing) = (self.runs + 1, self.raw.plus(sum.raw), missing);
        self.silent_runs += u32::from(missing == Some(Missing::Withheld));
        if missing.is_none() {
            self.counts.add(sum.count as f64);
            self.last_count = sum.count;
        }
        if self.counts.samples > 0 {
            (0..std::mem::take(&mut self.silent_runs)).for_each(|_| self.counts.add(0.0));
        }
    }

    /// Returns the mean count. The count of a single run is returned as it is, since a float would round it above 2^53.
    pub fn count(&self) -> Result<u64, Missing> {
        match (self.counts.samples, self.missing) {
            (0, Some(missing)) => Err(missing),
            (1, _) => Ok(self.last_count),
            _ => Ok(self.counts.mean as u64),
        }
    }

    pub fn mean_raw(&self) -> Count {
        let runs = self.runs.max(1);
        Count { value: self.raw.value / runs, enabled: self.raw.enabled / runs, running: self.raw.running / runs }
    }

    pub fn noise(&self) -> f64 {
        self.counts.noise()
    }
}

/// The mean of some values and its standard error, by Welford's method.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mean {
    pub samples: u32,
    pub mean: f64,
    squares: f64,
}

impl Mean {
    pub fn add(&mut self, value: f64) {
        self.samples += 1;
        let distance = value - self.mean;
        self.mean += distance / f64::from(self.samples);
        self.squares += distance * (value - self.mean);
    }

    pub fn standard_error(&self) -> f64 {
        let samples = f64::from(self.samples);
        if self.samples < 2 { 0.0 } else { (self.squares / (samples - 1.0) / samples).sqrt() }
    }

    /// The standard error as a percentage of the mean.
    pub fn noise(&self) -> f64 {
        if self.mean == 0.0 { 0.0 } else { 100.0 * self.standard_error() / self.mean }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_counted_makes_the_silent_ones_zeros() {
        let mut mean = RunMean::default();
        mean.add(Sum::default(), Some(Missing::Withheld));
        assert_eq!(mean.count(), Err(Missing::Withheld));
        mean.add(Sum { count: 9, ..Sum::default() }, None);
        mean.add(Sum::default(), Some(Missing::Withheld));
        assert_eq!(mean.count(), Ok(3));
    }

    #[test]
    fn the_error_is_that_of_the_mean() {
        let mut mean = Mean::default();
        [8.0, 10.0, 12.0].into_iter().for_each(|value| mean.add(value));
        assert_eq!(mean.mean, 10.0);
        assert!((mean.noise() - 100.0 * (2.0 / 3f64.sqrt()) / 10.0).abs() < 1e-9);
    }
}
