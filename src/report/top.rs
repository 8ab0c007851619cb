//! One screen of `top`: the rows of `summary` for the latest interval, with their recent past.

use super::metric::MetricValue;
use super::summary::{SummaryRow, TimeBasis};
use crate::machine::Grouping;

/// A number that each row has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    /// The share of the row's own CPUs that its time took up.
    Busy,
    /// The row's share of the time of all rows.
    Share,
    /// Of the `cache` group.
    Metric(&'static str),
    /// In a second, as are faults.
    Migrations,
    Faults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    /// Largest first. `None` is the order of the machine.
    pub by: Option<Figure>,
    pub is_reversed: bool,
}

pub struct TopReport {
    pub subject: String,
    pub grouping: Grouping,
    /// Of the latest interval, in nanoseconds. It is 0 before the first has ended.
    pub elapsed: u64,
    pub time_basis: TimeBasis,
    pub order: Order,
    /// What the rows' `history` is of.
    pub charted: Figure,
    /// A round number that nothing in any history exceeds.
    pub ceiling: f64,
    pub rows: Vec<TopRow>,
    /// The metrics that are wider than a row, and those that cannot be had at all.
    pub wider: Vec<MetricValue>,
    /// What limits the counts.
    pub notes: Vec<String>,
    /// How they are divided into rows.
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
            Figure::Metric(name) => self.metric(name)?.value.as_ref().ok().copied(),
            Figure::Migrations => self.migrations_per_second,
            Figure::Faults => self.faults_per_second,
        }
    }
}
