//! The rows of `stat`. Times are in nanoseconds.

use std::fmt;
use std::rc::Rc;

use crate::machine::process::{CpuTime, Thread};
use crate::machine::{CpuSet, Grouping, Scope};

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
}

#[derive(Clone, Debug)]
pub enum Period {
    Interval { end: u64 },
    Whole(Timing),
}

#[derive(Clone, Debug)]
pub struct Timing {
    /// The mean of `runs`.
    pub elapsed: u64,
    /// Of repeated runs: the standard error of `elapsed`, and that as a percentage.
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
    /// Of repeated runs: the standard error as a percentage of the mean.
    pub noise: Option<f64>,
}

impl Row {
    /// In the series' unit.
    pub fn value(&self) -> Result<f64, Missing> {
        self.count.map(|count| count as f64 * self.series.scale)
    }

    /// The share of its time that was really counted, from 0 to 1. Below 1, the count is an estimate.
    pub fn coverage(&self) -> f64 {
        if self.running >= self.enabled { 1.0 } else { self.running as f64 / self.enabled as f64 }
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
        Some(match self.count.err()? {
            Missing::NotSupported => self.series.refusal.as_deref().unwrap_or("the kernel refused it."),
            Missing::NoCounter => "it never got a counter. Count fewer events, or run for longer.",
            Missing::OtherKindOfCore => "the target did not run on that kind of core while it had a counter.",
            Missing::SwitchedOff => "counting was switched off.",
            Missing::Offline => "its CPU was offline.",
            Missing::Idle => "the target did not run.",
        })
    }
}
