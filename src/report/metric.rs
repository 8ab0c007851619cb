//! The values of metrics, and the table that they make on their own.

use std::rc::Rc;

use serde::Serialize;

use super::stat::Place;
use crate::metric::AggregationMode;
use crate::sorting::SortedMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricSource {
    Core,
    Uncore,
    Resctrl,
}

/// What the values of one metric have in common.
#[derive(Clone, Debug, Default)]
pub struct MetricInfo {
    pub name: String,
    /// `None` if its table gives no `ScaleUnit`.
    pub unit: Option<String>,
    /// The kind of core that it is for.
    pub core_pmu: Option<String>,
    pub cgroup: Option<String>,
    pub instance: Option<(AggregationMode, u32)>,
    pub source: Option<MetricSource>,
    /// What kind of traffic it counts. Values of different bases are not comparable.
    pub basis: Option<String>,
    /// Whether it is of the `cache` group.
    pub portable: bool,
    /// For a default metric that is shown without its events.
    pub heading: Option<String>,
}

impl MetricInfo {
    /// Returns the heading, followed by the kind of core if there is one.
    pub fn full_heading(&self) -> String {
        self.heading.clone().unwrap_or_default() + &self.kind_of_core()
    }

    /// As in ` (cpu_atom)`, or empty.
    pub fn kind_of_core(&self) -> String {
        self.core_pmu.as_ref().map(|pmu| format!(" ({pmu})")).unwrap_or_default()
    }

    /// Returns the unit and the name, as they appear in perf's CSV and JSON.
    pub fn title(&self) -> String {
        self.unit.as_ref().map_or_else(|| self.name.clone(), |unit| format!("{unit}  {}", self.name))
    }
}

#[derive(Clone, Debug)]
pub struct MetricValue {
    pub info: Rc<MetricInfo>,
    pub place: Rc<Place>,
    /// The value in the metric's unit, or the reason why there is none.
    pub value: Result<f64, String>,
    /// Whether it is past its threshold.
    pub alarming: Option<bool>,
    /// The lowest coverage among its events: the share of the time for which that event was counted.
    pub coverage: f64,
    /// The counters and running time of its first event.
    pub counters: u32,
    pub running: u64,
    /// The position of the row that it stands beside.
    pub row: Option<usize>,
}

impl MetricValue {
    pub fn threshold_word(&self) -> Option<&'static str> {
        self.alarming.map(|alarming| if alarming { "bad" } else { "good" })
    }
}

/// A line for each place and cgroup, and a column for each metric.
pub struct MetricTable<'a> {
    pub columns: Vec<&'a MetricInfo>,
    /// Each has at least one value.
    pub lines: Vec<Vec<Option<&'a MetricValue>>>,
}

impl<'a> MetricTable<'a> {
    pub fn new(values: &'a [MetricValue]) -> Self {
        let key = |info: &'a MetricInfo| (&info.name, &info.core_pmu, info.portable);
        let (mut columns, mut positions) = (Vec::new(), SortedMap::default());
        for value in values {
            positions.entry(key(&value.info)).or_insert_with(|| {
                columns.push(&*value.info);
                columns.len() - 1
            });
        }
        let line = |together: &'a [MetricValue]| {
            let mut cells = vec![None; columns.len()];
            together.iter().for_each(|value| cells[positions[&key(&value.info)]] = Some(value));
            cells
        };
        let places = values.chunk_by(|left, right| left.place == right.place && left.info.cgroup == right.info.cgroup);
        // A metric that this machine lacks has a place of its own, which is not worth a line.
        let has_events = |together: &&[MetricValue]| {
            together.len() == values.len() || together.iter().any(|value| value.counters > 0 || value.value.is_ok())
        };
        Self { lines: places.filter(has_events).map(line).collect(), columns }
    }

    pub fn first_of(line: &[Option<&'a MetricValue>]) -> Option<&'a MetricValue> {
        line.iter().flatten().next().copied()
    }
}

/// Where the portable and estimated figures come from, and why any figure is absent.
pub fn remarks(values: &[MetricValue]) -> Vec<String> {
    const MAX_NAMES: usize = 6;
    let mut by_remark: Vec<(String, Vec<&str>)> = Vec::new();
    let has_value = |name: &str| values.iter().any(|value| value.info.name == name && value.value.is_ok());
    let mut seen = crate::sorting::SortedSet::default();
    for MetricValue { info, value, .. } in
        values.iter().filter(|value| seen.insert((&value.info.name, value.value.as_ref().err())))
    {
        let remark = match (value, &info.basis, info.source) {
            (Err(reason), ..) if !has_value(&info.name) => format!("no value, because {reason}"),
            (Ok(_), Some(basis), Some(MetricSource::Uncore)) => format!("from uncore PMUs; {basis}."),
            (Ok(_), Some(basis), Some(MetricSource::Resctrl)) => format!("from resctrl; {basis}."),
            (Ok(_), Some(basis), _) => format!("from core events; {basis}."),
            _ => continue,
        };
        match by_remark.iter_mut().find(|(known, _)| *known == remark) {
            Some((_, names)) => names.push(&info.name),
            None => by_remark.push((remark, vec![&info.name])),
        }
    }
    let line = |(remark, names): (String, Vec<&str>)| match names.len().checked_sub(MAX_NAMES + 1) {
        Some(more @ 1..) => format!("{} and {} more: {remark}", names[..MAX_NAMES].join(", "), more + 1),
        _ => format!("{}: {remark}", names.join(", ")),
    };
    by_remark.into_iter().map(line).collect()
}
