//! percache's own JSON: one document for each report.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Number;

use crate::machine::{CpuSet, Scope};
use crate::render::json_document;
use crate::report::metric::{MetricSource, MetricValue};
use crate::report::stat::{Missing, Period, Place, Row, StatReport};
use crate::sorting::SortedMap;

#[derive(Serialize)]
struct Document<'a> {
    target: &'a str,
    grouping: &'static str,
    interval: Option<f64>,
    elapsed: Option<f64>,
    elapsed_error: Option<f64>,
    runs: Option<Vec<f64>>,
    user: Option<f64>,
    system: Option<f64>,
    rows: Vec<RowJson<'a>>,
    totals: Vec<RowJson<'a>>,
    metrics: Vec<PlacedMetric<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
pub struct PlaceJson<'a> {
    scope: String,
    scope_kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpus: Option<&'a CpuSet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache: Option<CacheJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
}

#[derive(Serialize)]
struct CacheJson {
    level: u8,
    id: u32,
    id_reported: bool,
    first_cpu: u32,
}

#[derive(Serialize)]
struct RowJson<'a> {
    #[serde(flatten)]
    place: PlaceJson<'a>,
    event: &'a str,
    pmu: Option<&'a str>,
    cgroup: Option<&'a str>,
    value: Option<Number>,
    unit: &'a str,
    status: &'static str,
    reason: Option<&'a str>,
    meaning: Option<&'a str>,
    counters: u32,
    raw: Option<u64>,
    enabled: u64,
    running: u64,
    coverage: Option<f64>,
    noise: Option<f64>,
}

#[derive(Serialize)]
struct PlacedMetric<'a> {
    #[serde(flatten)]
    place: PlaceJson<'a>,
    #[serde(flatten)]
    metric: MetricJson<'a>,
}

#[derive(Serialize)]
pub struct MetricJson<'a> {
    name: &'a str,
    value: Option<f64>,
    unit: &'a str,
    reason: Option<&'a str>,
    pmu: Option<&'a str>,
    cgroup: Option<&'a str>,
    /// Its `chip` or `core`.
    #[serde(flatten)]
    instance: SortedMap<&'static str, u32>,
    source: Option<MetricSource>,
    basis: Option<&'a str>,
    threshold: Option<&'static str>,
    coverage: Option<f64>,
}

pub fn metric_json(metric: &MetricValue) -> MetricJson<'_> {
    let info = &metric.info;
    MetricJson {
        name: &info.name,
        value: metric.value.as_ref().ok().copied(),
        unit: info.unit.as_deref().unwrap_or(""),
        reason: metric.value.as_ref().err().map(String::as_str),
        pmu: info.core_pmu.as_deref(),
        cgroup: info.cgroup.as_deref(),
        instance: info.instance.map(|(mode, number)| (mode.noun(), number)).into_iter().collect(),
        source: info.source,
        basis: info.basis.as_deref(),
        threshold: metric.threshold_word(),
        coverage: metric.value.is_ok().then_some(metric.coverage),
    }
}

pub fn place_json(place: &Place) -> PlaceJson<'_> {
    let plain =
        PlaceJson { scope: place.to_string(), scope_kind: place.grouping().noun(), cpus: None, cache: None, tid: None };
    match place {
        Place::Thread(thread) => PlaceJson { tid: Some(thread.id), ..plain },
        Place::Scope { scope: Scope::Machine | Scope::Cpu(_), .. } => plain,
        Place::Scope { scope: Scope::Cache { level, first_cpu, id, .. }, cpus } => {
            let cache =
                CacheJson { level: *level, id: id.unwrap_or(0), id_reported: id.is_some(), first_cpu: *first_cpu };
            PlaceJson { cpus: Some(cpus), cache: Some(cache), ..plain }
        }
        Place::Scope { cpus, .. } => PlaceJson { cpus: Some(cpus), ..plain },
    }
}

fn row_json(row: &Row) -> RowJson<'_> {
    let (series, supported) = (&row.series, row.count != Err(Missing::NotSupported));
    RowJson {
        place: place_json(&row.place),
        event: &series.name,
        pmu: series.pmu.as_deref(),
        cgroup: series.cgroup.as_deref(),
        value: if series.scale == 1.0 {
            row.count.ok().map(Number::from)
        } else {
            row.value().ok().and_then(Number::from_f64)
        },
        unit: &series.unit,
        status: match row.count {
            Ok(_) if row.coverage() < 1.0 => "estimated",
            Ok(_) => "counted",
            Err(Missing::NotSupported) => "not supported",
            Err(_) => "not counted",
        },
        reason: row.why_missing(),
        meaning: series.meaning.as_deref().filter(|_| supported),
        counters: row.counters,
        raw: row.count.is_ok().then_some(row.unscaled),
        enabled: row.enabled,
        running: row.running,
        coverage: (row.count.is_ok() || row.enabled > 0).then(|| row.coverage()),
        noise: row.noise.filter(|_| row.count.is_ok()),
    }
}

pub fn write(out: &mut dyn Write, report: &StatReport, notes: &[String]) -> io::Result<()> {
    let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
    let (interval, timing) = match &report.period {
        Period::Interval { end } => (Some(seconds(*end)), None),
        Period::Whole(timing) => (None, Some(timing)),
    };
    let command = timing.and_then(|timing| timing.command);
    let document = Document {
        target: &report.subject,
        grouping: report.grouping.noun(),
        interval,
        elapsed: timing.map(|timing| seconds(timing.elapsed)),
        elapsed_error: timing.and_then(|timing| timing.spread).map(|(error, _)| seconds(error)),
        runs: timing.map(|timing| timing.runs.iter().copied().map(seconds).collect()),
        user: command.map(|time| seconds(time.user)),
        system: command.map(|time| seconds(time.system)),
        rows: report.rows.iter().map(row_json).collect(),
        totals: report.totals.iter().map(row_json).collect(),
        metrics: report
            .metrics
            .iter()
            .map(|metric| PlacedMetric { place: place_json(&metric.place), metric: metric_json(metric) })
            .collect(),
        notes,
    };
    json_document(out, &document)
}
