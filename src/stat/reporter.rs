//! Turns readings into reports. It never looks at the machine that it runs on.

use std::rc::Rc;

use super::layout::{Layout, Slot};
use super::plan::PmuRole;
use super::reading::Count;
use super::sum::{Mean, Span, Sum};
use super::{Plan, Reading, View};
use crate::machine::process::CpuTime;
use crate::machine::{Grouping, GroupingError, Topology};
use crate::report::stat::{Missing, Period, Row, StatReport, Timing};

/// One row over the runs so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// Of the runs in which it has a value.
    counts: Mean,
    last: Sum,
    raw: Count,
    missing: Option<Missing>,
}

pub struct Reporter {
    plan: Plan,
    topology: Rc<Topology>,
    view: View,
    layout: Layout,
    earlier: Option<Reading>,
    /// For the layout's slots, then its hybrid totals.
    tallies: Vec<Tally>,
    run_times: Vec<u64>,
    command_time: Option<CpuTime>,
}

impl Reporter {
    pub fn new(plan: &Plan, topology: Rc<Topology>, view: View) -> Result<Self, GroupingError> {
        let layout = Layout::new(plan, &topology, &view)?;
        Ok(Self {
            plan: plan.clone(),
            topology,
            view,
            layout,
            earlier: None,
            tallies: Vec::new(),
            run_times: Vec::new(),
            command_time: None,
        })
    }

    pub fn notes(&self) -> &[String] {
        &self.layout.notes
    }

    /// The reports that this reading completes.
    pub fn take(&mut self, plan: &Plan, reading: &Reading) -> Result<Vec<StatReport>, GroupingError> {
        // A command's threads are only known once they have ended.
        if self.view.grouping == Grouping::Thread && plan.threads != self.plan.threads {
            (self.layout, self.plan) = (Layout::new(plan, &self.topology, &self.view)?, plan.clone());
        }
        let mut reports = Vec::new();
        let whole_run = Span { plan, reading, earlier: None, scale: self.view.scale };
        if self.view.intervals {
            let mut tallies = Vec::new();
            self.tally(Span { earlier: self.earlier.as_ref(), ..whole_run }, &mut tallies);
            reports.push(self.report(&tallies, Period::Interval { end: reading.time }));
            match &mut self.earlier {
                Some(earlier) if !reading.last => {
                    earlier.counts.clone_from(&reading.counts);
                    earlier.counting_time = reading.counting_time;
                }
                earlier => *earlier = (!reading.last).then(|| reading.clone()),
            }
        }
        if reading.last && (!self.view.intervals || self.view.summary) {
            let mut tallies = std::mem::take(&mut self.tallies);
            self.tally(whole_run, &mut tallies);
            self.tallies = tallies;
            self.run_times.push(reading.time);
            self.command_time = reading.command_time;
            if self.run_times.len() >= self.view.runs as usize {
                reports.extend(self.finish());
            }
        }
        Ok(reports)
    }

    /// The report on runs that have not had one, as when a signal cuts `-r` short.
    pub fn finish(&mut self) -> Option<StatReport> {
        let (runs, tallies) = (std::mem::take(&mut self.run_times), std::mem::take(&mut self.tallies));
        let mut elapsed = Mean::default();
        runs.iter().for_each(|&time| elapsed.add(time as f64));
        let repeated = self.view.runs > 1;
        let timing = Timing {
            elapsed: elapsed.mean.round() as u64,
            spread: repeated.then(|| (elapsed.standard_error().round() as u64, elapsed.noise())),
            command: self.command_time.filter(|_| !repeated),
            runs,
        };
        (elapsed.samples > 0).then(|| self.report(&tallies, Period::Whole(timing)))
    }

    fn tally(&self, span: Span, tallies: &mut Vec<Tally>) {
        let rows = self.layout.slots.iter().map(|slot| (slot, span.sum(slot)));
        let totals = self.layout.hybrid_totals.iter().map(|slot| (slot, span.sum_across_kinds(slot)));
        tallies.resize(self.layout.slots.len() + self.layout.hybrid_totals.len(), Tally::default());
        for ((slot, sum), tally) in rows.chain(totals).zip(tallies) {
            (tally.last, tally.raw, tally.missing) = (sum, tally.raw.plus(sum.raw), self.why_missing(&span, slot, sum));
            if tally.missing.is_none() {
                tally.counts.add(sum.count as f64);
            }
        }
    }

    fn why_missing(&self, span: &Span, slot: &Slot, sum: Sum) -> Option<Missing> {
        let event = &span.plan.events[slot.event];
        match sum.raw {
            _ if slot.series.refusal.is_some() => Some(Missing::NotSupported),
            Count { running: 1.., .. } => None,
            Count { enabled: 1.., .. } if event.role == PmuRole::HybridCore && event.cpus.is_none() => {
                Some(Missing::OtherKindOfCore)
            }
            Count { enabled: 1.., .. } => Some(Missing::NoCounter),
            _ if span.counting_time() == 0 => Some(Missing::SwitchedOff),
            _ if span.plan.follows_visits(event) && self.view.grouping != Grouping::Thread => None,
            _ if span.plan.threads.is_empty() => Some(Missing::Offline),
            _ => Some(Missing::Idle),
        }
    }

    fn report(&self, tallies: &[Tally], period: Period) -> StatReport {
        let plan = &self.plan;
        let runs = match &period {
            Period::Whole(timing) => timing.runs.len() as u64,
            Period::Interval { .. } => 1,
        };
        let averaged = matches!(&period, Period::Whole(timing) if timing.spread.is_some());
        let row = |(slot, tally): (&Slot, &Tally)| Row {
            place: slot.place.clone(),
            series: slot.series.clone(),
            count: match tally.missing {
                Some(missing) if tally.counts.samples == 0 => Err(missing),
                _ if runs == 1 => Ok(tally.last.count),
                _ => Ok(tally.counts.mean as u64),
            },
            counters: slot.counters,
            unscaled: tally.raw.value / runs,
            enabled: tally.raw.enabled / runs,
            running: tally.raw.running / runs,
            noise: averaged.then(|| tally.counts.noise()),
        };
        let is_shown = |(slot, row): &(&Slot, Row)| match row.count {
            Err(Missing::NotSupported) => self.view.show_optional || !plan.events[slot.event].optional,
            Ok(0) | Err(_) => !self.view.hide_zero && !plan.all_threads,
            Ok(_) => true,
        };
        let (of_rows, of_totals) = tallies.split_at(self.layout.slots.len());
        let rows = self.layout.slots.iter().zip(of_rows).map(|pair| (pair.0, row(pair)));
        StatReport {
            subject: plan.subject.clone(),
            grouping: self.view.grouping,
            follows_intervals: self.view.intervals,
            has_cgroups: plan.events.iter().any(|event| event.cgroup.is_some()),
            rows: rows.filter(is_shown).map(|(_, row)| row).collect(),
            totals: self.layout.hybrid_totals.iter().zip(of_totals).map(row).collect(),
            period,
        }
    }
}
