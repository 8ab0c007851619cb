//! The running totals and metrics of one cgroup or target.
//!
//! Prometheus expects a counter never to fall, but the kernel's counters start again at 0 whenever they are reopened.
//! So each reading's change is added to totals that are kept here. Metrics are not totals: they are worked out over the
//! window since they were last computed.

use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::meter::Meter;
use super::places::PlaceLabels;
use crate::analysis::counts::{Plan, Reporter, RowLayout, View, withheld_events};
use crate::collect::counters::{Session, StatError};
use crate::machine::{Scope, Topology};
use crate::report::metric::MetricValue;
use crate::report::serve::{EventTotal, Figures, Gauge, Labels, MetricGauge};
use crate::report::stat::{Missing, Place};
use crate::sorting::{SortedMap, SortedSet};

/// Metrics are computed over at least this long, so that a second scraper cannot leave the first a tiny window.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);

/// Positions in a reading: the event, then its site.
type Sites = Vec<(usize, usize)>;

struct Counting<'a> {
    plan: Plan,
    session: Session<'a>,
    meters: Vec<Vec<Meter>>,
    /// For each series, its position in [`Figures::events`] and the counters that add to it.
    totals: Vec<(usize, Sites)>,
    /// In the order of [`Figures::levels`], each with its scale.
    levels: Vec<(f64, Sites)>,
    /// How many of [`Figures::missing_events`] could not be opened. Those that are withheld follow them.
    refused: usize,
    reporter: Reporter,
    /// The counting time at which the window began.
    window_start: u64,
    window_due: Instant,
}

#[derive(Default)]
pub struct RunningTotals<'a> {
    pub figures: Figures,
    cgroup: Option<String>,
    positions: HashMap<Labels, usize>,
    counting: Option<Counting<'a>>,
}

/// Prometheus takes an empty label for an absent one.
fn labels<const N: usize>(pairs: [(&'static str, Option<&str>); N]) -> Labels {
    let given = pairs.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)));
    given.map(|(name, value)| (name, value.to_owned())).collect()
}

fn with_reason(mut labels: Labels, reason: &str) -> Labels {
    labels.push(("reason", reason.replace('\n', " ")));
    labels
}

impl<'a> RunningTotals<'a> {
    pub fn new(cgroup: Option<String>) -> Self {
        Self { cgroup, ..Self::default() }
    }

    pub fn is_counting(&self) -> bool {
        self.counting.is_some()
    }

    /// Whether any event has, or has had, a series.
    pub fn has_events(&self) -> bool {
        !self.figures.events.is_empty() || !self.figures.levels.is_empty()
    }

    /// Carries on from the totals so far with newly opened counters. Returns the notes on their layout.
    pub fn resume(
        &mut self,
        (plan, session): (Plan, Session<'a>),
        topology: Rc<Topology>,
        view: &View,
        places: &mut PlaceLabels,
    ) -> Result<Vec<String>, StatError> {
        let layout = RowLayout::new(&plan, &topology, view)?;
        let reporter = Reporter::new(&plan, topology, View { intervals: true, ..view.clone() })?;
        let (mut rows, mut missing) = (SortedMap::<Labels, (usize, Sites)>::new(), SortedSet::new());
        for (aggregate, (place, series)) in layout.rows.into_iter().zip(&layout.labels) {
            let event = &plan.events[aggregate.event];
            let mut labels = labels([
                ("event", Some(&event.name)),
                ("pmu", series.pmu.as_deref()),
                ("unit", Some(&event.unit)),
                ("cgroup", self.cgroup.as_deref().filter(|_| event.cgroup.is_some())),
            ]);
            if aggregate.sites.is_empty() {
                missing.extend(event.refusal.as_deref().map(|reason| with_reason(labels, reason)));
                continue;
            }
            let everywhere = Place::Scope { scope: Scope::Machine, cpus: Default::default() };
            labels.extend(places.labels(if event.encoding.tool().is_some() { &everywhere } else { place }));
            // Metrics may count one event in several groups. Only one copy is exported, or sums over the series would
            // be doubled.
            let row = rows.entry(labels).or_default();
            if aggregate.sites.len() > row.1.len() {
                *row = (aggregate.event, aggregate.sites);
            }
        }
        let window_due = Instant::now() + if self.has_events() { SHORTEST_WINDOW } else { Duration::ZERO };
        (self.figures.levels, self.figures.missing_events) = (Vec::new(), missing.into_iter().collect());
        let (mut totals, mut levels) = (Vec::new(), Vec::new());
        for (labels, (event, sites)) in rows {
            let event = &plan.events[event];
            if event.snapshot {
                self.figures.levels.push(Gauge { labels, value: f64::NAN });
                levels.push((event.scale, sites));
            } else {
                totals.push((self.position_of(labels, event.scale, event.encoding.tool().is_none()), sites));
            }
        }
        let meters =
            session.counters.reading.counts.iter().map(|counts| vec![Meter::default(); counts.len()]).collect();
        let refused = self.figures.missing_events.len();
        self.counting =
            Some(Counting { plan, session, meters, totals, levels, refused, reporter, window_start: 0, window_due });
        Ok(layout.notes)
    }

    fn position_of(&mut self, labels: Labels, scale: f64, is_timed: bool) -> usize {
        match self.positions.entry(labels) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let events = &mut self.figures.events;
                events.push(EventTotal { labels: new.key().clone(), scale, is_timed, ..EventTotal::default() });
                *new.insert(events.len() - 1)
            }
        }
    }

    /// Adds what the counters hold, and closes them.
    pub fn pause(&mut self) {
        // Counters that cannot be read have nothing to add.
        let _ = self.read_events();
        self.counting = None;
    }

    /// Stops counting, and reports the events as missing. The totals are kept, but levels and metrics are dropped.
    pub fn give_up<'n>(&mut self, events: impl Iterator<Item = &'n str>, reason: &str) {
        let missing = |event| with_reason(labels([("event", Some(event)), ("cgroup", self.cgroup.as_deref())]), reason);
        let missing_events = events.collect::<SortedSet<_>>().into_iter().map(missing).collect();
        self.figures =
            Figures { events: std::mem::take(&mut self.figures.events), missing_events, ..Figures::default() };
        self.counting = None;
    }

    pub fn read(&mut self, places: &mut PlaceLabels) -> Result<(), StatError> {
        self.read_events()?;
        let is_due =
            |counting: &&mut Counting| !counting.plan.metrics.is_empty() && counting.window_due <= Instant::now();
        let Some(counting) = self.counting.as_mut().filter(is_due) else { return Ok(()) };
        let reading = &counting.session.counters.reading;
        let values = counting.reporter.take(&counting.plan, reading)?.pop().map(|report| report.metrics);
        let seconds = reading.counting_time.saturating_sub(counting.window_start) as f64 / 1e9;
        (counting.window_start, counting.window_due) = (reading.counting_time, Instant::now() + SHORTEST_WINDOW);
        self.figures.window = Some(Gauge { labels: labels([("cgroup", self.cgroup.as_deref())]), value: seconds });
        self.set_metrics(&values.unwrap_or_default(), places);
        Ok(())
    }

    fn read_events(&mut self) -> Result<(), StatError> {
        let Some(Counting { plan, session, meters, totals, levels, refused, .. }) = &mut self.counting else {
            return Ok(());
        };
        let reading = session.read(plan, false)?;
        let (counts, withheld) = (reading.counts.iter().flatten(), withheld_events(plan, reading));
        self.figures.missing_events.truncate(*refused);
        meters.iter_mut().flatten().zip(counts).for_each(|(meter, &count)| meter.take(count));
        for (position, sites) in totals {
            let total = &mut self.figures.events[*position];
            for meter in sites.iter().map(|&(event, site)| &meters[event][site]) {
                total.counted += meter.change.value as f64;
                total.missed += meter.missed;
                total.enabled += meter.change.enabled as f64;
                total.running += meter.change.running as f64;
            }
            total.is_withheld = total.counted == 0.0 && sites.iter().any(|(event, _)| withheld.contains(event));
            if total.is_withheld {
                self.figures.missing_events.push(with_reason(total.labels.clone(), Missing::Withheld.reason(None)));
            }
        }
        for ((scale, sites), level) in levels.iter().zip(&mut self.figures.levels) {
            level.value = scale * sites.iter().map(|&(event, site)| meters[event][site].last.value as f64).sum::<f64>();
        }
        Ok(())
    }

    fn set_metrics(&mut self, values: &[MetricValue], places: &mut PlaceLabels) {
        let (mut known, mut missing, mut located) = (SortedMap::new(), SortedSet::new(), HashMap::default());
        for MetricValue { info, place, value, coverage, .. } in values {
            let part = info.instance.map(|(mode, number)| format!("{} {number}", mode.noun()));
            let mut labels = labels([
                ("metric", Some(&info.name)),
                ("pmu", info.core_pmu.as_deref()),
                ("unit", info.unit.as_deref().map(str::trim)),
                ("basis", info.basis.as_deref()),
                ("part", part.as_deref()),
                ("cgroup", self.cgroup.as_deref()),
            ]);
            match value {
                Ok(value) => {
                    labels.extend_from_slice(located.entry(Rc::as_ptr(place)).or_insert_with(|| places.labels(place)));
                    known.entry(labels).or_insert((*value, *coverage));
                }
                Err(reason) => _ = missing.insert(with_reason(labels, reason)),
            }
        }
        let gauge = |(labels, (value, coverage))| MetricGauge { labels, value, coverage };
        self.figures.metrics = known.into_iter().map(gauge).collect();
        self.figures.missing_metrics = missing.into_iter().collect();
    }
}
