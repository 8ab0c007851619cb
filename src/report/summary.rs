//! The rows of `summary`.

use std::rc::Rc;

use serde::Serialize;

use super::findings::MINOR_PERCENT;
use super::metric::MetricValue;
use super::neighbours::NeighbourReport;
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
    /// The caches that have no row because nothing ran there.
    pub idle: Vec<Rc<Place>>,
    pub idle_cpus: CpuSet,
    /// The metrics that are measured for more than one cache, such as a socket's, and those that are not available.
    pub wider: Vec<MetricValue>,
    /// Only under `--neighbours`.
    pub neighbours: Option<NeighbourReport>,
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
            ("mem", "To see where the time at loads and stores goes")
        }
    }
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

impl SummaryReport {
    /// The nanoseconds of CPU time that a command, a process or a cgroup used. `None` if any row lacks its time.
    pub fn cpu_time(&self) -> Option<u64> {
        let is_known = self.time_basis == TimeBasis::Running && !self.rows.is_empty();
        self.rows.iter().map(|row| row.time).sum::<Option<u64>>().filter(|_| is_known)
    }

    pub fn all_metrics(&self) -> Vec<MetricValue> {
        self.rows.iter().flat_map(|row| &row.metrics).chain(&self.wider).cloned().collect()
    }
}
