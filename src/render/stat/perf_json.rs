//! perf's `-j` layout: an object on each line, in which counts are strings.

use std::io::{self, Write};

use super::{metric_text, placeholder, shows_counters, shows_place};
use crate::machine::Scope;
use crate::render::json_string;
use crate::render::text::seconds;
use crate::report::metric::{MetricTable, MetricValue};
use crate::report::stat::{Line, Period, Place, Row, StatReport};

/// Opens an object with the keys that say when and where, each followed by a comma.
fn start(out: &mut dyn Write, report: &StatReport, place: &Place, counters: u32) -> io::Result<()> {
    write!(out, "{{")?;
    if let Period::Interval { end } = report.period {
        write!(out, "\"interval\" : {}, ", seconds(end))?;
    }
    match place {
        _ if !shows_place(report) => {}
        Place::Scope { scope: Scope::Cpu(cpu), .. } => write!(out, "\"cpu\" : \"{cpu}\", ")?,
        place => write!(out, "\"{}\" : {}, ", place.grouping().noun(), json_string(&place.to_string()))?,
    }
    if shows_counters(report) { write!(out, "\"counters\" : {counters}, ") } else { Ok(()) }
}

fn cgroup(out: &mut dyn Write, report: &StatReport, name: &Option<String>) -> io::Result<()> {
    if report.has_cgroups {
        write!(out, "\"cgroup\" : {}, ", json_string(name.as_deref().unwrap_or("")))
    } else {
        Ok(())
    }
}

fn start_metric(out: &mut dyn Write, report: &StatReport, metric: &MetricValue) -> io::Result<()> {
    start(out, report, &metric.place, metric.counters)?;
    cgroup(out, report, &metric.info.cgroup)
}

fn row_keys(out: &mut dyn Write, report: &StatReport, row: &Row) -> io::Result<()> {
    let value = row.value().map_or_else(|missing| placeholder(missing).to_owned(), |value| format!("{value:.6}"));
    write!(
        out,
        "\"counter-value\" : \"{value}\", \"unit\" : {}, \"event\" : {}, ",
        json_string(&row.series.unit),
        json_string(&row.series.name)
    )?;
    cgroup(out, report, &row.series.cgroup)?;
    row.noise.map_or(Ok(()), |noise| write!(out, "\"variance\" : {noise:.2}, "))?;
    write!(out, "\"event-runtime\" : {}, \"pcnt-running\" : {}.00", row.running, row.whole_percent_running())
}

fn metric_keys(out: &mut dyn Write, metric: &MetricValue) -> io::Result<()> {
    let value = metric.value.as_ref().map_or("nan".to_owned(), |value| format!("{value:.6}"));
    write!(out, "\"metric-value\" : \"{value}\", \"metric-unit\" : {}", json_string(&metric.info.title()))?;
    metric.threshold_word().map_or(Ok(()), |word| write!(out, ", \"metric-threshold\" : \"{word}\""))
}

pub fn write(out: &mut dyn Write, report: &StatReport) -> io::Result<()> {
    for line in report.lines() {
        match line {
            Line::Row(row, metric) => {
                start(out, report, &row.place, row.counters)?;
                row_keys(out, report, row)?;
                metric.map_or(Ok(()), |metric| write!(out, ", ").and_then(|()| metric_keys(out, metric)))?;
            }
            Line::Metric(metric) => start_metric(out, report, metric).and_then(|()| metric_keys(out, metric))?,
            Line::Heading(metric) => {
                start_metric(out, report, metric)?;
                let (running, percent, heading) =
                    (metric.running, (100.0 * metric.coverage) as u8, json_string(&metric.info.full_heading()));
                write!(
                    out,
                    "\"event-runtime\" : {running}, \"pcnt-running\" : {percent}.00, \"metricgroup\" : {heading}"
                )?;
            }
        }
        writeln!(out, "}}")?;
    }
    Ok(())
}

/// `--metric-only`: a key for each metric.
pub fn write_metrics(out: &mut dyn Write, report: &StatReport) -> io::Result<()> {
    let table = MetricTable::new(&report.metrics);
    for (line, first) in table.lines.iter().filter_map(|line| Some((line, MetricTable::first_of(line)?))) {
        start_metric(out, report, first)?;
        let keys = line.iter().flatten().map(|metric| {
            // A key that comes twice would lose one of its values.
            let repeated = table.columns.iter().filter(|info| info.name == metric.info.name).count() > 1;
            let title = metric.info.title() + &if repeated { metric.info.kind_of_core() } else { String::new() };
            format!("{} : \"{}\"", json_string(&title), metric_text(metric).as_deref().unwrap_or("none"))
        });
        writeln!(out, "{}}}", keys.collect::<Vec<_>>().join(", "))?;
    }
    Ok(())
}
