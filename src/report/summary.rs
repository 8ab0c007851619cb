//! The rows of `summary`.

use std::rc::Rc;

use serde::Serialize;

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
    pub notes: Vec<String>,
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
    pub fn all_metrics(&self) -> Vec<MetricValue> {
        self.rows.iter().flat_map(|row| &row.metrics).chain(&self.wider).cloned().collect()
    }
}
