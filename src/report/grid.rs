//! Rearranges a `stat` report for drawing: a column for each event or metric, with a figure for each place.
//!
//! A [`Grid`] holds one report in that form. A [`Timeline`] follows some of its columns through a run's intervals.

use std::rc::Rc;

use foldhash::HashMap;

use super::metric::MetricValue;
use super::stat::{Period, Place, Row, StatReport};
use crate::machine::Scope;

/// An event or a metric.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Measure {
    pub name: String,
    /// What tells it from others of its name, such as ` (cpu_atom) in /web`.
    pub variant: String,
    pub unit: String,
    pub is_metric: bool,
}

impl Measure {
    pub fn title(&self) -> String {
        format!("{}{}", self.name, self.variant)
    }
}

#[derive(Clone, Debug)]
pub struct Figure {
    /// The value, or the reason why there is none.
    pub value: Result<f64, String>,
    /// The value, where it is a plain count.
    pub count: Option<u64>,
    /// The share of the time for which it was counted. Below 1, the value is an estimate.
    pub coverage: f64,
    /// For repeated runs, the standard error as a percentage of the mean.
    pub noise: Option<f64>,
    pub is_alarming: bool,
}

impl Figure {
    pub fn exact(value: Result<f64, String>) -> Self {
        // A damaged recording can have any scale.
        let value = value.and_then(|value| Some(value).filter(|it| it.is_finite()).ok_or("it is not a number.".into()));
        Self { value, count: None, coverage: 1.0, noise: None, is_alarming: false }
    }

    pub fn of_metric(metric: &MetricValue) -> Self {
        let is_alarming = metric.alarming == Some(true);
        Self { coverage: metric.coverage, is_alarming, ..Self::exact(metric.value.clone()) }
    }

    fn of_row(row: &Row) -> Self {
        let value = row.value().map_err(|missing| missing.reason(row.series.refusal.as_deref()).to_owned());
        let count = row.count.ok().filter(|_| row.series.scale == 1.0);
        Self { count, coverage: row.coverage(), noise: row.noise, ..Self::exact(value) }
    }
}

/// Identifies a [`Place`] without its details. These sort in the same order as a report's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PlaceId {
    Scope(Scope),
    Thread(u32),
}

impl PlaceId {
    pub fn of(place: &Place) -> Self {
        match place {
            Place::Scope { scope, .. } => Self::Scope(*scope),
            Place::Thread(thread) => Self::Thread(thread.id),
        }
    }
}

/// The figures of one measure.
pub struct Column {
    pub measure: Measure,
    pub figures: Vec<(Rc<Place>, Figure)>,
    positions: HashMap<PlaceId, usize>,
}

impl Column {
    pub fn at(&self, place: &Place) -> Option<&Figure> {
        self.positions.get(&PlaceId::of(place)).map(|&position| &self.figures[position].1)
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.figures.iter().filter_map(|(_, figure)| figure.value.as_ref().ok().copied())
    }

    pub fn has_value(&self) -> bool {
        self.values().next().is_some()
    }
}

#[derive(Default)]
pub struct Grid {
    pub columns: Vec<Column>,
    /// An event that is named twice has two columns.
    positions: HashMap<Measure, Vec<usize>>,
}

impl Grid {
    /// Builds the grid, with the metrics' columns before those of the counts.
    pub fn of(report: &StatReport, with_counts: bool) -> Self {
        let within = |cgroup: &Option<String>| cgroup.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        let mut grid = Self::default();
        for metric in &report.metrics {
            let info = &metric.info;
            let instance = info.instance.map(|(mode, number)| format!(" ({} {number})", mode.noun()));
            let variant = info.kind_of_core() + &instance.unwrap_or_default() + &within(&info.cgroup);
            let unit = info.unit.clone().unwrap_or_default();
            let measure = Measure { name: info.name.clone(), variant, unit, is_metric: true };
            grid.put(measure, &metric.place, Figure::of_metric(metric));
        }
        let rows = report.rows.iter().map(|row| (row, ""));
        let totals = report.totals.iter().map(|row| (row, " (all kinds of core)"));
        for (row, kind) in rows.chain(totals).filter(|_| with_counts) {
            let (series, variant) = (&row.series, kind.to_owned() + &within(&row.series.cgroup));
            let measure = Measure { name: series.name.clone(), variant, unit: series.unit.clone(), is_metric: false };
            grid.put(measure, &row.place, Figure::of_row(row));
        }
        grid
    }

    pub fn put(&mut self, measure: Measure, place: &Rc<Place>, figure: Figure) {
        let (known, id) = (self.positions.entry(measure.clone()).or_default(), PlaceId::of(place));
        let free = known.iter().copied().find(|&column| !self.columns[column].positions.contains_key(&id));
        let position = free.unwrap_or_else(|| {
            known.push(self.columns.len());
            self.columns.push(Column { measure, figures: Vec::new(), positions: HashMap::default() });
            self.columns.len() - 1
        });
        let column = &mut self.columns[position];
        column.positions.insert(id, column.figures.len());
        column.figures.push((place.clone(), figure));
    }

    fn column(&self, measure: &Measure) -> Option<&Column> {
        self.positions.get(measure).map(|known| &self.columns[known[0]])
    }
}

/// Whether `typed` names an event or metric, with or without its PMU and modifiers, in any letter case.
pub fn is_named(name: &str, typed: &str) -> bool {
    let plain = name.rsplit_once(':').map_or(name, |(event, _)| event);
    let names = [Some(name), Some(plain), name.split('/').nth(1), plain.split('/').nth(1), name.split(" [").next()];
    names.into_iter().flatten().any(|name| name.eq_ignore_ascii_case(typed.trim()))
}

/// A figure in one step of a timeline. It is `None` where the step has no row for it.
pub type Cell = Option<Result<f64, Rc<str>>>;

/// Some columns of a grid, step by step.
#[derive(Default)]
pub struct Timeline {
    /// When each step ends, in nanoseconds.
    pub ends: Vec<u64>,
    /// How many intervals a step spans. The last may span fewer.
    pub intervals_per_step: u64,
    pub intervals: u64,
    /// Indexed by column, then by place (in the order of [`Column::figures`]), then by step.
    pub cells: Vec<Vec<Vec<Cell>>>,
    pub has_estimates: bool,
    reasons: Vec<Rc<str>>,
}

impl Timeline {
    pub fn new(columns: &[&Column], intervals: u64, intervals_per_step: u64) -> Self {
        let cells = columns.iter().map(|column| vec![Vec::new(); column.figures.len()]).collect();
        Self { cells, intervals, intervals_per_step, ..Self::default() }
    }

    /// Adds an interval's report as the next step. `columns` must be the same as were given to [`Self::new`].
    pub fn add_step(&mut self, columns: &[&Column], report: &StatReport) {
        let Period::Interval { end } = report.period else { return };
        let step = Grid::of(report, true);
        self.ends.push(end.max(self.ends.last().copied().unwrap_or(0)));
        for (column, rows) in columns.iter().zip(&mut self.cells) {
            let now = step.column(&column.measure);
            for ((place, _), row) in column.figures.iter().zip(rows) {
                let figure = now.and_then(|now| now.at(place));
                self.has_estimates |= figure.is_some_and(|figure| figure.value.is_ok() && figure.coverage < 1.0);
                row.push(figure.map(|figure| match &figure.value {
                    Ok(value) => Ok(*value),
                    Err(why) => Err(interned(&mut self.reasons, why)),
                }));
            }
        }
    }
}

fn interned(known: &mut Vec<Rc<str>>, text: &str) -> Rc<str> {
    known.iter().find(|own| ***own == *text).cloned().unwrap_or_else(|| {
        known.push(text.into());
        known[known.len() - 1].clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_goes_by_its_name_without_pmu_or_modifiers() {
        let names = ["cycles", "cycles:u", "cpu_atom/cycles/", "cpu_core/cycles/u", "cycles [cpu_core]"];
        assert!(names.iter().all(|name| is_named(name, " Cycles") && is_named(name, name) && !is_named(name, "cycle")));
    }
}
