//! The rows of `summary`.

use std::rc::Rc;

use serde::Serialize;

use super::findings::MINOR_PERCENT;
use super::metric::MetricValue;
use super::neighbours::NeighbourReport;
use super::occupancy::OccupancyReport;
use super::stat::Place;
use crate::machine::CpuSet;

/// What a row's time is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TimeBasis {
    /// Nanoseconds that the target ran there.
    Running,
    /// Nanoseconds that its CPUs were not idle, to the nearest scheduler tick.
    Busy,
    /// Core cycles, which are used where busy time is not available.
    Cycles,
}

pub struct SummaryReport {
    pub subject: String,
    pub elapsed: u64,
    pub time_basis: TimeBasis,
    pub rows: Vec<SummaryRow>,
    /// All places together, the idle ones too. Its ratios are of the summed counts.
    pub total: Option<SummaryRow>,
    pub worst: Option<Worst>,
    /// The caches that have no row because nothing ran there.
    pub idle: Vec<Rc<Place>>,
    pub idle_cpus: CpuSet,
    /// The metrics that are measured for more than one cache, such as a socket's, and those that are not available.
    pub wider: Vec<MetricValue>,
    /// Only under `--neighbours`.
    pub neighbours: Option<NeighbourReport>,
    /// For the whole machine and under `--neighbours`, where resctrl is mounted.
    pub occupancy: Option<Rc<OccupancyReport>>,
    /// Only where the timer sampled the run.
    pub waits: Option<Waits>,
    pub notes: Vec<String>,
}

/// Estimates from timer samples, each as a percentage of the CPU time in user space, or the reason for having none.
pub struct Waits {
    /// The time at loads and stores whose data is too large for L2.
    pub beyond_l2: Result<f64, String>,
    /// An upper estimate of the time that is lost to cache lines that move between threads.
    pub contention: Result<f64, String>,
}

impl Waits {
    /// The command of percache that looks into the larger of the two, and what it will show.
    pub fn next_step(&self) -> (&'static str, &'static str) {
        let [memory, contention] = [&self.beyond_l2, &self.contention].map(|share| *share.as_ref().unwrap_or(&0.0));
        if contention >= MINOR_PERCENT.max(memory) {
            ("c2c", "To see which fields the threads fight over")
        } else if memory >= MINOR_PERCENT {
            ("mem", "To see which data misses the cache, and why")
        } else {
            ("mem", "To see which loads and stores take the time")
        }
    }
}

/// The figure that rows are ranked by where they have no misses.
pub const TIME_SHARE: &str = "time_share";

/// The row with the highest figure, and how it stands against the rest.
pub struct Worst {
    pub place: Rc<Place>,
    /// The name of a metric, or [`TIME_SHARE`].
    pub figure: &'static str,
    pub value: f64,
    /// How many other rows took part, and the median of their values.
    pub others: usize,
    pub median: f64,
    /// `value` over `median`. `None` if that is 0.
    pub ratio: Option<f64>,
}

pub struct SummaryRow {
    pub place: Rc<Place>,
    pub cpus: CpuSet,
    pub time: Option<u64>,
    /// Its share of the time of all rows, from 0 to 1.
    pub share: Option<f64>,
    pub migrations: Option<u64>,
    pub faults: Option<u64>,
    pub metrics: Vec<MetricValue>,
}

impl SummaryRow {
    pub fn value_of(&self, metric: &str) -> Option<f64> {
        self.metrics.iter().find(|known| known.info.name == metric)?.value.as_ref().ok().copied()
    }
}

impl SummaryReport {
    /// The nanoseconds of CPU time that a command, a process or a cgroup used. `None` if any row lacks its time.
    pub fn cpu_time(&self) -> Option<u64> {
        let is_known = self.time_basis == TimeBasis::Running && !self.rows.is_empty();
        self.rows.iter().map(|row| row.time).sum::<Option<u64>>().filter(|_| is_known)
    }

    /// The total, unless it would only repeat the one row.
    pub fn shown_total(&self) -> Option<&SummaryRow> {
        self.total.as_ref().filter(|_| self.rows.len() > 1)
    }

    /// The figures of resctrl, if they say more than the rows do.
    pub fn shown_groups(&self) -> Option<&OccupancyReport> {
        let says_more = |it: &&OccupancyReport| !it.caches.is_empty() && (it.has_groups() || self.neighbours.is_some());
        self.occupancy.as_deref().filter(says_more)
    }

    pub fn all_metrics(&self) -> Vec<MetricValue> {
        self.rows.iter().flat_map(|row| &row.metrics).chain(&self.wider).cloned().collect()
    }
}
