//! The rows of `stat`. Times are in nanoseconds.

use std::fmt;
use std::rc::Rc;

use foldhash::HashMap;

use super::metric::{MetricValue, remarks};
use crate::machine::process::{CpuTime, Thread};
use crate::machine::{CpuSet, Grouping, Scope};

/// The `subject` of a run on all CPUs. Recordings store this text, so it must not change.
pub const SYSTEM_WIDE: &str = "'system wide'";
/// The start of the `subject` of a run that attaches to existing processes or threads.
pub const OF_PROCESSES: &str = "process id";
pub const OF_THREADS: &str = "thread id";

#[derive(Clone, Debug)]
pub struct StatReport {
    pub subject: String,
    pub grouping: Grouping,
    pub period: Period,
    /// Whether the run is shown in intervals, so that a whole period is their summary.
    pub follows_intervals: bool,
    pub has_cgroups: bool,
    pub rows: Vec<Row>,
    /// On a hybrid CPU, each typed event summed over the kinds of core.
    pub totals: Vec<Row>,
    /// By cgroup and place.
    pub metrics: Vec<MetricValue>,
}

/// One line of a layout in which metrics stand beside rows.
#[derive(Clone, Copy)]
pub enum Line<'a> {
    Row(&'a Row, Option<&'a MetricValue>),
    /// A metric without a row, or one more for the row above.
    Metric(&'a MetricValue),
    /// Comes before a run of default metrics, of which this is the first.
    Heading(&'a MetricValue),
}

impl StatReport {
    /// See [`remarks`]. An event that is not supported has a note of its own.
    pub fn remarks(&self) -> Vec<String> {
        let unexplained =
            |metric: &&MetricValue| metric.row.is_none_or(|row| self.rows[row].count != Err(Missing::NotSupported));
        remarks(&self.metrics.iter().filter(unexplained).cloned().collect::<Vec<_>>())
    }

    pub fn lines(&self) -> Vec<Line<'_>> {
        let mut beside: Vec<Vec<&MetricValue>> = vec![Vec::new(); self.rows.len() + 1];
        let mut below = beside.clone();
        let by_place = self.grouping.splits_cpus()
            && self.grouping != Grouping::Cpu
            && self.metrics.iter().any(|metric| metric.row.is_none());
        let rows = self.rows.iter().enumerate().filter(|_| by_place);
        let last_row: HashMap<_, _> =
            rows.map(|(position, row)| ((Rc::as_ptr(&row.place), &row.series.cgroup), position)).collect();
        for metric in &self.metrics {
            match metric.row {
                Some(row) => beside[row].push(metric),
                None => below
                    [*last_row.get(&(Rc::as_ptr(&metric.place), &metric.info.cgroup)).unwrap_or(&self.rows.len())]
                .push(metric),
            }
        }
        let mut lines = Vec::with_capacity(self.rows.len());
        for (position, (beside, below)) in beside.iter().zip(&below).enumerate() {
            lines.extend(self.rows.get(position).map(|row| Line::Row(row, beside.first().copied())));
            lines.extend(beside.iter().skip(1).map(|metric| Line::Metric(metric)));
            for run in below.chunk_by(|left, right| {
                (&left.info.heading, &left.info.core_pmu, &left.place)
                    == (&right.info.heading, &right.info.core_pmu, &right.place)
            }) {
                lines.extend(
                    run[0].info.heading.as_ref().filter(|heading| !heading.is_empty()).map(|_| Line::Heading(run[0])),
                );
                lines.extend(run.iter().map(|metric| Line::Metric(metric)));
            }
        }
        lines
    }
}

#[derive(Clone, Debug)]
pub enum Period {
    Interval { end: u64 },
    Whole(Timing),
}

#[derive(Clone, Debug)]
pub struct Timing {
    /// The wall time. For repeated runs, it is the mean of `runs`.
    pub elapsed: u64,
    /// For repeated runs, the standard error of `elapsed`, both in nanoseconds and as a percentage.
    pub spread: Option<(u64, f64)>,
    pub runs: Vec<u64>,
    pub command: Option<CpuTime>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// `cpus` is empty where the topology was not needed.
    Scope {
        scope: Scope,
        cpus: CpuSet,
    },
    Thread(Thread),
}

impl Place {
    pub fn scope(&self) -> Option<Scope> {
        if let Self::Scope { scope, .. } = self { Some(*scope) } else { None }
    }

    pub fn grouping(&self) -> Grouping {
        match self {
            Self::Scope { scope, .. } => scope.grouping(),
            Self::Thread(_) => Grouping::Thread,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scope { scope, .. } => scope.fmt(formatter),
            Self::Thread(thread) => write!(formatter, "{}-{}", thread.name, thread.id),
        }
    }
}

/// What the rows of one event have in common.
#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    /// `None` for a sum over kinds of core.
    pub pmu: Option<String>,
    pub unit: String,
    /// Turns a count into `unit`.
    pub scale: f64,
    pub cgroup: Option<String>,
    /// What a generic event counts on this CPU.
    pub meaning: Option<String>,
    pub refusal: Option<String>,
}

/// Why a row has no count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    NotSupported,
    NoCounter,
    OtherKindOfCore,
    SwitchedOff,
    Offline,
    Idle,
    /// It only ever read 0, which is how a hypervisor answers for an event that it does not count.
    Withheld,
    /// The kernel dropped the command's counters.
    Dropped,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub place: Rc<Place>,
    pub series: Rc<Series>,
    /// Scaled for multiplexing.
    pub count: Result<u64, Missing>,
    pub counters: u32,
    pub unscaled: u64,
    pub enabled: u64,
    pub running: u64,
    /// For repeated runs, the standard error as a percentage of the mean.
    pub noise: Option<f64>,
}

pub fn coverage(running: u64, enabled: u64) -> f64 {
    if running >= enabled { 1.0 } else { running as f64 / enabled as f64 }
}

impl Row {
    /// In the series' unit.
    pub fn value(&self) -> Result<f64, Missing> {
        self.count.map(|count| count as f64 * self.series.scale)
    }

    /// The share of its time that was really counted, from 0 to 1. Below 1, the count is an estimate.
    pub fn coverage(&self) -> f64 {
        coverage(self.running, self.enabled)
    }

    /// The coverage in whole percent, rounded down as in perf's machine formats.
    pub fn whole_percent_running(&self) -> u64 {
        if self.running >= self.enabled {
            100
        } else {
            (100 * u128::from(self.running) / u128::from(self.enabled)) as u64
        }
    }

    pub fn why_missing(&self) -> Option<&str> {
        self.count.err().map(|missing| missing.reason(self.series.refusal.as_deref()))
    }
}

impl Missing {
    pub fn reason(self, refusal: Option<&str>) -> &str {
        match self {
            Self::NotSupported => refusal.unwrap_or("the kernel refused it."),
            Self::NoCounter => "it never got a counter. Count fewer events, or run for longer.",
            Self::OtherKindOfCore => "the target did not run on that kind of core while it had a counter.",
            Self::SwitchedOff => "counting was switched off.",
            Self::Offline => "its CPU was offline.",
            Self::Withheld => {
                "it never rose above 0. That happens when a hypervisor withholds an event from its \
                 guests."
            }
            Self::Idle => "the target did not run.",
            Self::Dropped => "the kernel dropped the command's counters.",
        }
    }
}
