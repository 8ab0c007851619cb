//! Turns readings into reports.
//!
//! With intervals, each reading gives a report of the change since the one before. The last reading of a run is added
//! to a running mean, which is reported once all the runs of `-r` are in. A report depends only on the plan, the
//! readings, the topology and the view, so a replayed run prints what the live one did.

use std::rc::Rc;

use super::layout::{Aggregate, RowLayout};
use super::metric_layout::MetricAggregate;
use super::sum::{Deltas, Mean, RunMean};
use super::{Plan, Reading, View};
use crate::machine::process::CpuTime;
use crate::machine::{Grouping, GroupingError, Topology};
use crate::metric::{Input, NoValue};
use crate::report::metric::MetricValue;
use crate::report::stat::{Missing, Period, Row, StatReport, Timing};

/// The sums of one interval, or their means over the whole runs so far.
#[derive(Default)]
struct RunMeans {
    /// One for each of the layout's rows, followed by one for each of its hybrid totals.
    rows: Vec<RunMean>,
    terms: Vec<RunMean>,
    counting_time: Mean,
}

pub struct Reporter {
    plan: Plan,
    topology: Rc<Topology>,
    view: View,
    layout: RowLayout,
    earlier: Option<Reading>,
    whole_runs: RunMeans,
    run_times: Vec<u64>,
    command_time: Option<CpuTime>,
}

impl Reporter {
    pub fn new(plan: &Plan, topology: Rc<Topology>, view: View) -> Result<Self, GroupingError> {
        let layout = RowLayout::new(plan, &topology, &view)?;
        Ok(Self {
            plan: plan.clone(),
            topology,
            view,
            layout,
            earlier: None,
            whole_runs: RunMeans::default(),
            run_times: Vec::new(),
            command_time: None,
        })
    }

    pub fn notes(&self) -> &[String] {
        &self.layout.notes
    }

    /// Takes in the next reading, and returns the reports that it completes.
    pub fn take(&mut self, plan: &Plan, reading: &Reading) -> Result<Vec<StatReport>, GroupingError> {
        // A command's threads are only known once they have ended.
        if (self.view.grouping == Grouping::Thread && reading.last) || plan.threads.len() != self.plan.threads.len() {
            (self.layout, self.plan) = (RowLayout::new(plan, &self.topology, &self.view)?, plan.clone());
        }
        let mut reports = Vec::new();
        if self.view.intervals {
            let mut means = RunMeans::default();
            means.add(&Deltas::new(plan, reading, self.earlier.as_ref(), &self.view), &self.layout);
            reports.push(self.report(&means, Period::Interval { end: reading.time }));
            match &mut self.earlier {
                Some(earlier) if !reading.last => {
                    earlier.counts.clone_from(&reading.counts);
                    (earlier.time, earlier.counting_time) = (reading.time, reading.counting_time);
                }
                earlier => *earlier = (!reading.last).then(|| reading.clone()),
            }
        }
        if reading.last && (!self.view.intervals || self.view.summary) {
            self.whole_runs.add(&Deltas::new(plan, reading, None, &self.view), &self.layout);
            self.run_times.push(reading.time);
            self.command_time = reading.command_time;
            if self.run_times.len() >= self.view.runs as usize {
                reports.extend(self.finish());
            }
        }
        Ok(reports)
    }

    /// Reports on the runs that no report has covered yet, as when a signal cuts `-r` short.
    pub fn finish(&mut self) -> Option<StatReport> {
        // The intervals of a run that was cut short still have a sum.
        if let Some(reading) = self.earlier.take().filter(|_| self.view.summary) {
            self.whole_runs.add(&Deltas::new(&self.plan, &reading, None, &self.view), &self.layout);
            self.run_times.push(reading.time);
        }
        let (runs, means) = (std::mem::take(&mut self.run_times), std::mem::take(&mut self.whole_runs));
        let mut elapsed = Mean::default();
        runs.iter().for_each(|&time| elapsed.add(time as f64));
        let repeated = self.view.runs > 1;
        let timing = Timing {
            elapsed: elapsed.mean.round() as u64,
            spread: repeated.then(|| (elapsed.standard_error().round() as u64, elapsed.noise())),
            command: self.command_time.filter(|_| !repeated),
            runs,
        };
        (elapsed.samples > 0).then(|| self.report(&means, Period::Whole(timing)))
    }

    fn report(&self, means: &RunMeans, period: Period) -> StatReport {
        let (plan, layout) = (&self.plan, &self.layout);
        let averaged = matches!(&period, Period::Whole(timing) if timing.spread.is_some());
        let (mut rows, mut totals, mut positions) = (Vec::with_capacity(layout.rows.len()), Vec::new(), Vec::new());
        for (index, aggregate) in layout.rows.iter().chain(&layout.hybrid_totals).enumerate() {
            let (mean, (place, series)) = (&means.rows[index], layout.labels[index].clone());
            let raw = mean.mean_raw();
            let noise = averaged.then(|| mean.noise());
            let row = Row {
                place,
                series,
                count: mean.count(),
                counters: aggregate.counters,
                unscaled: raw.value,
                enabled: raw.enabled,
                running: raw.running,
                noise,
            };
            let shown = self.is_shown(aggregate, &row);
            positions.push(shown.then_some(rows.len()));
            if shown {
                if index < layout.rows.len() { rows.push(row) } else { totals.push(row) }
            }
        }
        let metrics = layout
            .metrics
            .aggregates
            .iter()
            .filter_map(|aggregate| self.metric(aggregate, means, aggregate.row.and_then(|row| positions[row])));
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

    fn is_shown(&self, aggregate: &Aggregate, row: &Row) -> bool {
        let event = &self.plan.events[aggregate.event];
        match row.count {
            _ if event.hidden => false,
            Err(Missing::NotSupported) => self.view.show_optional || !event.optional,
            Ok(0) | Err(_) => !self.view.hide_zero && !self.plan.all_threads,
            Ok(_) => true,
        }
    }

    /// Evaluates one metric in one scope. Returns `None` for a default metric that cannot be had, and for an idle
    /// thread among all those of the machine.
    fn metric(&self, aggregate: &MetricAggregate, means: &RunMeans, row: Option<usize>) -> Option<MetricValue> {
        let (metric, terms) = (&self.plan.metrics[aggregate.metric], &self.layout.metrics.terms);
        let read = |input| match input {
            Input::Seconds => Ok(means.counting_time.mean / 1e9),
            Input::Count(origin) | Input::Boxes(origin) | Input::Counters(origin) => {
                match (aggregate.terms.get(&origin), input) {
                    // This place has no cores of the kind that the term is for.
                    (None, _) if metric.portable && !aggregate.terms.is_empty() => Ok(0.0),
                    (None, _) => Err(NoValue::Uncounted(origin)),
                    (Some(&term), Input::Boxes(_)) => Ok(terms[term].boxes() as f64),
                    (Some(&term), Input::Counters(_)) => Ok(terms[term].counters.into()),
                    (Some(&term), _) => {
                        means.terms[term].count().map(|count| count as f64).map_err(|_| NoValue::Uncounted(origin))
                    }
                }
            }
        };
        let own_terms = || metric.formula.terms().filter_map(|origin| aggregate.terms.get(&origin).copied());
        let refused = own_terms().find(|&term| terms[term].sites.is_empty());
        let unplaced = aggregate.terms.is_empty() && metric.formula.terms().next().is_some();
        let is_idle = || own_terms().all(|term| means.terms[term].count().unwrap_or(0) == 0);
        if row.is_none()
            && (metric.optional && (refused.is_some() || unplaced || aggregate.row.is_some())
                || self.plan.all_threads && is_idle())
        {
            return None;
        }
        let why_uncounted = |term: usize| {
            let (event, missing) =
                (&self.plan.events[terms[term].event], means.terms[term].count().err().unwrap_or(Missing::NoCounter));
            match missing {
                Missing::NoCounter => {
                    format!("{} never got a counter. Count fewer events, or run for longer.", event.name)
                }
                Missing::Withheld => {
                    format!(
                        "{} never rose above 0. That happens when a hypervisor withholds an event from its guests.",
                        event.name
                    )
                }
                _ => missing.reason(event.refusal.as_deref()).to_owned(),
            }
        };
        let value = match (&metric.lack, metric.formula.evaluate(read)) {
            (Some(lack), _) => Err(lack.clone()),
            (None, Ok(value)) => Ok(value * metric.scale),
            (None, Err(NoValue::Undefined)) => Err("its formula divides by a count that was 0.".to_owned()),
            (None, Err(NoValue::Uncounted(origin))) => Err(refused.or(aggregate.terms.get(&origin).copied()).map_or(
                "its events are counted for different parts of the machine, so they cannot be combined.".to_owned(),
                why_uncounted,
            )),
        };
        let first = own_terms().next();
        Some(MetricValue {
            info: aggregate.info.clone(),
            place: aggregate.place.clone(),
            alarming: metric
                .threshold
                .as_ref()
                .filter(|_| value.is_ok())
                .and_then(|threshold| threshold.evaluate(read).ok())
                .map(|past| past != 0.0),
            value,
            coverage: own_terms().map(|term| means.terms[term].mean_raw().coverage()).fold(1.0, f64::min),
            counters: first.map_or(0, |term| terms[term].counters),
            running: first.map_or(0, |term| means.terms[term].mean_raw().running),
            row,
        })
    }
}

impl RunMeans {
    fn add(&mut self, deltas: &Deltas, layout: &RowLayout) {
        self.rows.resize(layout.labels.len(), RunMean::default());
        self.terms.resize(layout.metrics.terms.len(), RunMean::default());
        let rows = layout.rows.iter().map(|aggregate| (aggregate, deltas.sum_of_row(aggregate)));
        let totals = layout.hybrid_totals.iter().map(|aggregate| (aggregate, deltas.sum_across_kinds(aggregate)));
        let terms = layout.metrics.terms.iter().map(|aggregate| (aggregate, deltas.sum(aggregate)));
        for ((aggregate, sum), mean) in rows.chain(totals).chain(terms).zip(self.rows.iter_mut().chain(&mut self.terms))
        {
            mean.add(sum, deltas.why_missing(aggregate, sum));
        }
        self.counting_time.add(deltas.counting_time() as f64);
    }
}
