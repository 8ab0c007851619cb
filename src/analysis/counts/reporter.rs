//! Turns readings into reports. They depend only on the plan, the topology and the view.

use std::rc::Rc;

use super::layout::{Layout, Slot};
use super::metric_layout::MetricSlot;
use super::sum::{Mean, Span, Tally};
use super::{Plan, Reading, View};
use crate::machine::process::CpuTime;
use crate::machine::{Grouping, GroupingError, Topology};
use crate::metric::{Input, NoValue};
use crate::report::metric::MetricValue;
use crate::report::stat::{Missing, Period, Row, StatReport, Timing};

/// The sums of one period, over the runs so far.
#[derive(Default)]
struct Tallies {
    /// For the layout's rows, then its hybrid totals.
    rows: Vec<Tally>,
    terms: Vec<Tally>,
    counting_time: Mean,
}

pub struct Reporter {
    plan: Plan,
    topology: Rc<Topology>,
    view: View,
    layout: Layout,
    earlier: Option<Reading>,
    whole_runs: Tallies,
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
            whole_runs: Tallies::default(),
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
        if (self.view.grouping == Grouping::Thread && reading.last) || plan.threads.len() != self.plan.threads.len() {
            (self.layout, self.plan) = (Layout::new(plan, &self.topology, &self.view)?, plan.clone());
        }
        let mut reports = Vec::new();
        if self.view.intervals {
            let mut tallies = Tallies::default();
            tallies.add(&Span::new(plan, reading, self.earlier.as_ref(), &self.view), &self.layout);
            reports.push(self.report(&tallies, Period::Interval { end: reading.time }));
            match &mut self.earlier {
                Some(earlier) if !reading.last => {
                    earlier.counts.clone_from(&reading.counts);
                    (earlier.time, earlier.counting_time) = (reading.time, reading.counting_time);
                }
                earlier => *earlier = (!reading.last).then(|| reading.clone()),
            }
        }
        if reading.last && (!self.view.intervals || self.view.summary) {
            self.whole_runs.add(&Span::new(plan, reading, None, &self.view), &self.layout);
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
        // The intervals of a run that was cut short still have a sum.
        if let Some(reading) = self.earlier.take().filter(|_| self.view.summary) {
            self.whole_runs.add(&Span::new(&self.plan, &reading, None, &self.view), &self.layout);
            self.run_times.push(reading.time);
        }
        let (runs, tallies) = (std::mem::take(&mut self.run_times), std::mem::take(&mut self.whole_runs));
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

    fn report(&self, tallies: &Tallies, period: Period) -> StatReport {
        let (plan, layout) = (&self.plan, &self.layout);
        let averaged = matches!(&period, Period::Whole(timing) if timing.spread.is_some());
        let (mut rows, mut totals, mut positions) = (Vec::with_capacity(layout.rows.len()), Vec::new(), Vec::new());
        for (index, slot) in layout.rows.iter().chain(&layout.hybrid_totals).enumerate() {
            let (tally, (place, series)) = (&tallies.rows[index], layout.labels[index].clone());
            let raw = tally.mean_raw();
            let noise = averaged.then(|| tally.noise());
            let row = Row {
                place,
                series,
                count: tally.count(),
                counters: slot.counters,
                unscaled: raw.value,
                enabled: raw.enabled,
                running: raw.running,
                noise,
            };
            let shown = self.is_shown(slot, &row);
            positions.push(shown.then_some(rows.len()));
            if shown {
                if index < layout.rows.len() { rows.push(row) } else { totals.push(row) }
            }
        }
        let metrics = layout
            .metrics
            .slots
            .iter()
            .filter_map(|slot| self.metric(slot, tallies, slot.row.and_then(|row| positions[row])));
        StatReport {
            subject: plan.subject.clone(),
            grouping: self.view.grouping,
            follows_intervals: self.view.intervals,
            has_cgroups: plan.events.iter().any(|event| event.cgroup.is_some()),
            rows,
            totals,
            metrics: metrics.collect(),
            period,
        }
    }

    fn is_shown(&self, slot: &Slot, row: &Row) -> bool {
        let event = &self.plan.events[slot.event];
        match row.count {
            _ if event.hidden => false,
            Err(Missing::NotSupported) => self.view.show_optional || !event.optional,
            Ok(0) | Err(_) => !self.view.hide_zero && !self.plan.all_threads,
            Ok(_) => true,
        }
    }

    /// `None` for one that is not worth showing.
    fn metric(&self, slot: &MetricSlot, tallies: &Tallies, row: Option<usize>) -> Option<MetricValue> {
        let (metric, terms) = (&self.plan.metrics[slot.metric], &self.layout.metrics.terms);
        let read = |input| match input {
            Input::Seconds => Ok(tallies.counting_time.mean / 1e9),
            Input::Count(origin) | Input::Boxes(origin) | Input::Counters(origin) => {
                match (slot.terms.get(&origin), input) {
                    // This place has no cores of the kind that the term is for.
                    (None, _) if metric.portable && !slot.terms.is_empty() => Ok(0.0),
                    (None, _) => Err(NoValue::Uncounted(origin)),
                    (Some(&term), Input::Boxes(_)) => Ok(terms[term].boxes() as f64),
                    (Some(&term), Input::Counters(_)) => Ok(terms[term].counters.into()),
                    (Some(&term), _) => {
                        tallies.terms[term].count().map(|count| count as f64).map_err(|_| NoValue::Uncounted(origin))
                    }
                }
            }
        };
        let own_terms = || metric.formula.terms().filter_map(|origin| slot.terms.get(&origin).copied());
        let refused = own_terms().find(|&term| terms[term].cells.is_empty());
        let unplaced = slot.terms.is_empty() && metric.formula.terms().next().is_some();
        let is_idle = || own_terms().all(|term| tallies.terms[term].count().unwrap_or(0) == 0);
        if row.is_none()
            && (metric.optional && (refused.is_some() || unplaced || slot.row.is_some())
                || self.plan.all_threads && is_idle())
        {
            return None;
        }
        let why_uncounted = |term: usize| {
            let (event, missing) =
                (&self.plan.events[terms[term].event], tallies.terms[term].count().err().unwrap_or(Missing::NoCounter));
            match missing {
                Missing::NoCounter => {
                    format!("{} never got a counter. Count fewer events, or run for longer.", event.name)
                }
                Missing::Withheld => {
                    format!("{} never rose above 0, as happens when a hypervisor withholds an event.", event.name)
                }
                _ => missing.reason(event.refusal.as_deref()).to_owned(),
            }
        };
        let value = match (&metric.lack, metric.formula.evaluate(read)) {
            (Some(lack), _) => Err(lack.clone()),
            (None, Ok(value)) => Ok(value * metric.scale),
            (None, Err(NoValue::Undefined)) => Err("what it divides by was 0.".to_owned()),
            (None, Err(NoValue::Uncounted(origin))) => Err(refused
                .or(slot.terms.get(&origin).copied())
                .map_or("its events are not counted in one place.".to_owned(), why_uncounted)),
        };
        let first = own_terms().next();
        Some(MetricValue {
            info: slot.info.clone(),
            place: slot.place.clone(),
            alarming: metric
                .threshold
                .as_ref()
                .filter(|_| value.is_ok())
                .and_then(|threshold| threshold.evaluate(read).ok())
                .map(|past| past != 0.0),
            value,
            coverage: own_terms().map(|term| tallies.terms[term].mean_raw().coverage()).fold(1.0, f64::min),
            counters: first.map_or(0, |term| terms[term].counters),
            running: first.map_or(0, |term| tallies.terms[term].mean_raw().running),
            row,
        })
    }
}

impl Tallies {
    fn add(&mut self, span: &Span, layout: &Layout) {
        self.rows.resize(layout.labels.len(), Tally::default());
        self.terms.resize(layout.metrics.terms.len(), Tally::default());
        let rows = layout.rows.iter().map(|slot| (slot, span.sum_of_row(slot)));
        let totals = layout.hybrid_totals.iter().map(|slot| (slot, span.sum_across_kinds(slot)));
        let terms = layout.metrics.terms.iter().map(|slot| (slot, span.sum(slot)));
        for ((slot, sum), tally) in rows.chain(totals).chain(terms).zip(self.rows.iter_mut().chain(&mut self.terms)) {
            tally.add(sum, span.why_missing(slot, sum));
        }
        self.counting_time.add(span.counting_time() as f64);
    }
}
