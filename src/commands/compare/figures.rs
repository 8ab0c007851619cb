//! The totals of `stat`'s reports, gathered into one list of values for each event and metric.

use foldhash::{HashMap, HashSet};

use super::per_cache::PerCache;
use super::statistics::Observation;
use crate::analysis::counts::{Plan, View};
use crate::event::{Modifiers, Tool, generic};
use crate::machine::CacheLevel;
use crate::report::compare::{FigureKind, Per, SECONDS, WALL_TIME};
use crate::report::metric::MetricValue;
use crate::report::stat::{Missing, Row, StatReport};

/// The view whose reports [`Figures::add`] takes.
pub fn totals_view() -> View {
    View { hybrid_merge: true, scale: true, show_optional: true, runs: 1, ..View::default() }
}

/// Splits a name from its modifiers, and normalizes it, so that aliases such as `cycles` and `cpu-cycles` are equal.
pub fn canonical(name: &str) -> (String, &str) {
    let has_modifiers = |&(_, letters): &(&str, &str)| Modifiers::parse(letters).is_some();
    let name = name.trim();
    let after_terms = || name.rfind('/').map(|slash| name.split_at(slash + 1));
    let (stem, modifiers) = name.rsplit_once(':').or_else(after_terms).filter(has_modifiers).unwrap_or((name, ""));
    let stem = stem.to_lowercase().replace(['_', ' '], "-");
    let mut known = generic::HARDWARE.iter().chain(&generic::SOFTWARE).map(|event| event.names);
    match stem.as_str() {
        "wall" | "time" | "elapsed" | "duration-time" => (WALL_TIME.to_owned(), ""),
        _ => (known.find(|names| names.contains(&stem.as_str())).map_or(stem, |names| names[0].to_owned()), modifiers),
    }
}

/// What makes a figure of one side the same as one of the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: FigureKind,
    stem: String,
    modifiers: String,
    /// Its cgroup, kind of core or chip, as in ` in web`.
    place: String,
}

#[derive(Clone, Debug)]
pub struct Figure {
    pub key: Key,
    pub name: String,
    pub unit: String,
    /// What kind of traffic a metric counts.
    pub basis: Option<String>,
    pub lower_is_better: bool,
    /// The value of a single count, in `unit`. It is 0 for figures that are not counts.
    pub step: f64,
    pub estimated: bool,
    /// A default event or metric, which is not worth a row without a value.
    pub optional: bool,
    /// No run could give it a value.
    pub refused: bool,
    /// For each run or batch.
    pub values: Vec<Option<Observation>>,
    /// The runs, with their weights, whose 0 may have come from a hypervisor. A count in any other run shows that they
    /// were true zeros.
    silent_runs: Vec<(usize, f64)>,
    /// Why a value is missing.
    pub reason: Option<String>,
}

impl Figure {
    fn new(kind: FigureKind, name: &str, place: String, unit: &str) -> Self {
        let (stem, modifiers) = canonical(name);
        Self {
            name: format!("{name}{place}"),
            key: Key { kind, stem, modifiers: modifiers.to_owned(), place },
            unit: unit.to_owned(),
            basis: None,
            lower_is_better: true,
            step: 0.0,
            estimated: false,
            optional: false,
            refused: false,
            values: Vec::new(),
            silent_runs: Vec::new(),
            reason: None,
        }
    }

    /// Whether `name` refers to this figure. With `loosely`, a name without modifiers matches any modifiers, since
    /// percache may have added `:u`.
    pub fn answers_to(&self, name: &str, loosely: bool) -> bool {
        let (stem, modifiers) = canonical(name);
        self.name.eq_ignore_ascii_case(name.trim())
            || self.key.stem == stem && (self.key.modifiers == modifiers || loosely && modifiers.is_empty())
    }

    fn accept_silent_runs(&mut self) {
        if self.silent_runs.is_empty() || !self.is_counted() {
            return;
        }
        for (run, weight) in self.silent_runs.drain(..) {
            self.values.resize(self.values.len().max(run + 1), None);
            self.values[run].get_or_insert(Observation { value: 0.0, weight });
        }
    }

    pub fn is_counted(&self) -> bool {
        self.values.iter().any(Option::is_some)
    }
}

fn in_cgroup(cgroup: Option<&String>) -> String {
    cgroup.map(|name| format!(" in {name}")).unwrap_or_default()
}

/// Makes a figure from a row. If `seconds` is given, the count is divided by it to give a rate.
fn of_row(row: &Row, plan: &Plan, seconds: Option<f64>) -> (Figure, Result<f64, String>) {
    let series = &row.series;
    let mut figure = Figure::new(FigureKind::Event, &series.name, in_cgroup(series.cgroup.as_ref()), &series.unit);
    figure.step = series.scale;
    // Some of perf's recordings give these no unit.
    if matches!(figure.key.stem.as_str(), "task-clock" | "cpu-clock" | "user-time" | "system-time") {
        (figure.unit, figure.step) = (SECONDS.to_owned(), 1e-9);
    }
    if let Some(seconds) = seconds.filter(|_| Tool::named(&series.name).is_none_or(Tool::is_time)) {
        (figure.unit, figure.step) = (figure.unit + "/s", figure.step / seconds);
    }
    let is_unseen = matches!(figure.key.stem.as_str(), "context-switches" | "cpu-migrations" | "cgroup-switches")
        && figure.key.modifiers.contains('u')
        && !figure.key.modifiers.contains('k')
        && row.count.unwrap_or(0) == 0;
    figure.refused = is_unseen || row.count == Err(Missing::NotSupported);
    figure.optional = figure.refused && plan.events.iter().any(|event| event.optional && event.name == series.name);
    figure.estimated = row.count.is_ok() && row.coverage() < 1.0;
    let value = match row.count {
        _ if is_unseen => Err("it happens in the kernel, and only user space was counted.".to_owned()),
        Ok(count) => Ok(count as f64 * figure.step),
        Err(missing) => Err(missing.reason(series.refusal.as_deref()).to_owned()),
    };
    (figure, value)
}

fn of_metric(metric: &MetricValue, plan: &Plan) -> (Figure, Result<f64, String>) {
    let info = &metric.info;
    let instance = info.instance.map(|(mode, number)| format!(" ({} {number})", mode.noun())).unwrap_or_default();
    let place = info.kind_of_core() + &instance + &in_cgroup(info.cgroup.as_ref());
    let planned = || plan.metrics.iter().filter(|planned| planned.name == info.name);
    let figure = Figure {
        optional: planned().all(|planned| planned.optional),
        basis: info.basis.clone(),
        lower_is_better: info.portable && !info.name.ends_with("bandwidth"),
        estimated: metric.value.is_ok() && metric.coverage < 1.0,
        refused: metric.value.is_err() && planned().all(|planned| planned.lack.is_some()),
        ..Figure::new(FigureKind::Metric, &info.name, place, info.unit.as_deref().unwrap_or_default())
    };
    (figure, metric.value.clone())
}

/// The figures of one side, in the order of its first report.
#[derive(Clone, Debug)]
pub struct Figures {
    pub all: Vec<Figure>,
    positions: HashMap<Key, usize>,
    /// How many runs or batches were added.
    pub reports: usize,
    /// The same for each cache, if that was asked for.
    pub per_cache: Option<PerCache>,
}

impl Figures {
    /// The wall time of each run.
    pub fn wall_times(&self) -> Vec<f64> {
        let wall_time = self.all.iter().filter(|figure| figure.key.stem == WALL_TIME);
        wall_time.flat_map(|figure| figure.values.iter().flatten()).map(|run| run.value).collect()
    }

    pub fn new() -> Self {
        let wall_time = Figure::new(FigureKind::Time, WALL_TIME, String::new(), SECONDS);
        Self {
            positions: HashMap::from_iter([(wall_time.key.clone(), 0)]),
            all: vec![wall_time],
            reports: 0,
            per_cache: None,
        }
    }

    /// With a level, the figures of each cache of that level are gathered too.
    pub fn with_caches(level: Option<CacheLevel>) -> Self {
        Self { per_cache: level.map(PerCache::new), ..Self::new() }
    }

    pub fn get(&self, key: &Key) -> Option<&Figure> {
        self.positions.get(key).map(|&position| &self.all[position])
    }

    /// Drops all but the first `runs` runs.
    pub fn keep_first(&mut self, runs: usize) {
        self.all.iter_mut().for_each(|figure| figure.values.truncate(runs));
        self.per_cache.iter_mut().flat_map(|it| it.places.values_mut()).for_each(|own| own.keep_first(runs));
    }

    pub fn add_wall_time(&mut self, nanoseconds: u64) {
        self.all[0].values.push(Some(Observation { value: nanoseconds as f64 / 1e9, weight: 1.0 }));
    }

    /// Adds one run or batch, which counted for `nanoseconds`.
    pub fn add(&mut self, report: &StatReport, plan: &Plan, per: Per, nanoseconds: u64) {
        let seconds = (per == Per::Second).then_some(nanoseconds as f64 / 1e9);
        // On a hybrid CPU, use the total over the kinds of core. Unlike each kind's row, it does not mistake time on
        // another kind for multiplexing.
        let total = |row: &Row| {
            let is_same =
                |total: &&Row| (&total.series.name, &total.series.cgroup) == (&row.series.name, &row.series.cgroup);
            let row = report.totals.iter().find(is_same).unwrap_or(row);
            (of_row(row, plan, seconds), row.count == Err(Missing::Withheld))
        };
        let events = report.rows.iter().map(total).filter(|((figure, _), _)| figure.key.stem != WALL_TIME);
        let mut seen = HashSet::default();
        let metrics = report.metrics.iter().map(|metric| (of_metric(metric, plan), false));
        for ((figure, value), is_silent) in events.chain(metrics) {
            let value =
                value.and_then(|value| if value.is_finite() { Ok(value) } else { Err("no time passed.".into()) });
            let position = *self.positions.entry(figure.key.clone()).or_insert(self.all.len());
            if position == self.all.len() {
                self.all.push(figure.clone());
            }
            let known = &mut self.all[position];
            known.silent_runs.extend(is_silent.then_some((self.reports, seconds.unwrap_or(1.0))));
            match value {
                // An event that several metrics need is counted for each. The first count stands.
                Ok(value) if seen.insert(position) => {
                    known.values.resize(self.reports, None);
                    known.values.push(Some(Observation { value, weight: seconds.unwrap_or(1.0) }));
                    (known.estimated, known.refused) = (known.estimated || figure.estimated, false);
                }
                Ok(_) => {}
                Err(reason) => known.reason = Some(reason),
            }
        }
        self.all.iter_mut().for_each(Figure::accept_silent_runs);
        self.reports += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_event_agree_and_modifiers_are_kept_apart() {
        assert_eq!(canonical(" Cycles:u"), ("cpu-cycles".to_owned(), "u"));
        assert_eq!(canonical("PAGE_FAULTS"), canonical("faults"));
        assert_eq!(canonical("cpu/event=0x3c/u"), ("cpu/event=0x3c/".to_owned(), "u"));
        assert_eq!(canonical("sched:sched_switch"), ("sched:sched-switch".to_owned(), ""));
        assert_eq!(canonical("wall time"), canonical("duration_time"));
    }
}
