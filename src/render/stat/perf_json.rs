//! perf's `-j` layout: an object on each line, in which counts are strings.

use std::io::{self, Write};

use super::{placeholder, shows_counters, shows_place};
use crate::machine::Scope;
use crate::render::json_string;
use crate::render::text::seconds;
use crate::report::stat::{Period, Place, StatReport};

pub fn write(out: &mut dyn Write, report: &StatReport) -> io::Result<()> {
    for row in &report.rows {
        write!(out, "{{")?;
        if let Period::Interval { end } = report.period {
            write!(out, "\"interval\" : {}, ", seconds(end))?;
        }
        match &*row.place {
            _ if !shows_place(report) => {}
            Place::Scope { scope: Scope::Cpu(cpu), .. } => write!(out, "\"cpu\" : \"{cpu}\", ")?,
            place => write!(out, "\"{}\" : {}, ", place.grouping().noun(), json_string(&place.to_string()))?,
        }
        if shows_counters(report) {
            write!(out, "\"counters\" : {}, ", row.counters)?;
        }
        let value = row.value().map_or_else(|missing| placeholder(missing).to_owned(), |value| format!("{value:.6}"));
        write!(
            out,
            "\"counter-value\" : \"{value}\", \"unit\" : {}, \"event\" : {}",
            json_string(&row.series.unit),
            json_string(&row.series.name)
        )?;
        if report.has_cgroups {
            write!(out, ", \"cgroup\" : {}", json_string(row.series.cgroup.as_deref().unwrap_or("")))?;
        }
        if let Some(noise) = row.noise {
            write!(out, ", \"variance\" : {noise:.2}")?;
        }
        writeln!(
            out,
            ", \"event-runtime\" : {}, \"pcnt-running\" : {}.00}}",
            row.running,
            row.whole_percent_running()
        )?;
    }
    Ok(())
}
