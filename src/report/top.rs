//! One screen of `top`: the rows of `summary` for the latest interval, with their recent past.

use std::rc::Rc;

use super::metric::MetricValue;
use super::occupancy::OccupancyReport;
use super::summary::{SummaryRow, TimeBasis};
use crate::machine::Grouping;

/// A number that each row has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    /// The share of the row's own CPUs that its time took up.
    Busy,
    /// The row's share of the time of all rows.
    Share,
    /// The metric of the `cache` group with this name.
    Metric(&'static str),
    /// Migrations per second. Faults are also per second.
    Migrations,
    Faults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    /// The figure to sort by, largest first. With `None`, rows are in the order of the topology.
    pub by: Option<Figure>,
    pub is_reversed: bool,
}

pub struct TopReport {
    pub subject: String,
    pub grouping: Grouping,
    /// The length of the latest interval, in nanoseconds. It is 0 until the first has ended.
    pub elapsed: u64,
    pub time_basis: TimeBasis,
    pub order: Order,
    /// The figure that each row's `history` holds.
    pub charted: Figure,
    /// A round number that nothing in any history exceeds.
    pub ceiling: f64,
    pub rows: Vec<TopRow>,
    /// The metrics that are measured for more than one row, such as a socket's, and those that are not available.
    pub wider: Vec<MetricValue>,
    /// The latest figures of resctrl, where it is mounted. They are of all tasks, whatever is being watched.
    pub occupancy: Option<Rc<OccupancyReport>>,
    /// What limits the counts.
    pub notes: Vec<String>,
    /// Remarks on how the counts are divided into rows.
    pub remarks: Vec<String>,
}

pub struct TopRow {
    pub summary: SummaryRow,
    pub busy: Option<f64>,
    pub migrations_per_second: Option<f64>,
    pub faults_per_second: Option<f64>,
    /// Oldest first.
    pub history: Vec<Option<f64>>,
}

impl TopRow {
    pub fn metric(&self, name: &str) -> Option<&MetricValue> {
        self.summary.metrics.iter().find(|metric| metric.info.name == name)
    }

    pub fn value(&self, figure: Figure) -> Option<f64> {
        match figure {
            Figure::Busy => self.busy,
            Figure::Share => self.summary.share,
            Figure::Metric(name) => self.summary.value_of(name),
            Figure::Migrations => self.migrations_per_second,
            Figure::Faults => self.faults_per_second,
        }
    }
}
