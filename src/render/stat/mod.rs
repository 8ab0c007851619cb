//! The four formats of `stat`.

mod csv;
mod json;
mod metric_columns;
mod perf_json;
mod table;

use std::io::{self, Write};

pub use self::csv::Csv;
pub use self::json::{metric_json, place_json};
pub use self::metric_columns::{Column, write_columns};
pub use self::table::Table;
use crate::report::metric::MetricValue;
use crate::report::stat::{Missing, Row, StatReport};

pub enum StatFormat {
    Text(Table),
    /// `-x`
    Csv(Csv),
    /// `-j`
    PerfJson {
        metric_only: bool,
    },
    /// `--format json`
    Json,
}

impl StatFormat {
    /// Only percache's own JSON has a place for `notes`.
    pub fn write(&mut self, out: &mut dyn Write, report: &StatReport, notes: &[String]) -> io::Result<()> {
        match self {
            Self::Text(table) => table.write(out, report),
            Self::Csv(csv) => csv.write(out, report),
            Self::PerfJson { metric_only: true } => perf_json::write_metrics(out, report),
            Self::PerfJson { metric_only: false } => perf_json::write(out, report),
            Self::Json => json::write(out, report, notes),
        }
    }
}

fn placeholder(missing: Missing) -> &'static str {
    if missing == Missing::NotSupported { "<not supported>" } else { "<not counted>" }
}

/// A count has decimals only where its scale does.
fn count_text(row: &Row) -> Result<String, &'static str> {
    match (row.count.map_err(placeholder)?, row.series.scale) {
        (count, 1.0) => Ok(itoa::Buffer::new().format(count).to_owned()),
        (_, scale) => Ok(format!("{:.*}", if scale.fract() == 0.0 { 0 } else { 2 }, row.value().map_err(placeholder)?)),
    }
}

/// With perf's decimals. The portable metrics get more, since ratios from 0 to 1 are among them.
fn metric_text(metric: &MetricValue) -> Option<String> {
    let decimals = match metric.info.unit {
        Some(_) => 1,
        None if metric.info.portable => 4,
        None => 2,
    };
    metric.value.as_ref().ok().map(|value| format!("{value:.decimals$}"))
}

/// Whether rows say how many counters they sum.
fn shows_counters(report: &StatReport) -> bool {
    report.grouping.splits_cpus() && report.grouping != crate::machine::Grouping::Cpu
}

fn shows_place(report: &StatReport) -> bool {
    report.grouping != crate::machine::Grouping::Global
}
