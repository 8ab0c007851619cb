//! perf's `-x` layout.

use std::borrow::Cow;
use std::io::{self, Write};

use super::{count_text, metric_text, shows_counters, shows_place};
use crate::machine::Grouping;
use crate::render::cells::Cells;
use crate::render::text::seconds;
use crate::report::metric::{MetricTable, MetricValue};
use crate::report::stat::{Line, Period, Place, StatReport};

pub struct Csv {
    pub separator: String,
    /// See [`Cells::verbatim`].
    pub verbatim: bool,
    /// Start the rows of a whole run with the word `summary`, where intervals have their time.
    pub mark_summary: bool,
    pub metric_only: bool,
    pub header_written: bool,
}

impl Csv {
    fn field<'a>(&self, text: &'a str) -> Cow<'a, str> {
        Cells { separator: &self.separator, verbatim: self.verbatim }.quoted(text)
    }

    /// Writes the leading fields of a row: the time, the place and the number of counters, where each applies.
    fn start(&self, out: &mut dyn Write, report: &StatReport, place: &Place, counters: u32) -> io::Result<()> {
        let separator = &self.separator;
        match report.period {
            Period::Interval { end } => write!(out, "{}{separator}", seconds(end))?,
            Period::Whole(_) if self.mark_summary => write!(out, "summary{separator}")?,
            Period::Whole(_) => {}
        }
        if shows_place(report) {
            write!(out, "{}{separator}", self.field(&place.to_string()))?;
        }
        if shows_counters(report) { write!(out, "{counters}{separator}") } else { Ok(()) }
    }

    fn cgroup(&self, report: &StatReport, name: &Option<String>) -> String {
        if report.has_cgroups {
            format!("{}{}", self.field(name.as_deref().unwrap_or("")), self.separator)
        } else {
            String::new()
        }
    }

    /// Writes the last two fields of a row: a metric's value and its title.
    fn end(&self, out: &mut dyn Write, metric: Option<&MetricValue>) -> io::Result<()> {
        let (value, title) =
            metric.map(|metric| (metric_text(metric).unwrap_or_default(), metric.info.title())).unwrap_or_default();
        writeln!(out, "{value}{}{}", self.separator, self.field(&title))
    }

    pub fn write(&mut self, out: &mut dyn Write, report: &StatReport) -> io::Result<()> {
        if self.metric_only {
            return self.write_metrics(out, report);
        }
        let (s, has_noise) = (&self.separator, report.rows.first().is_some_and(|row| row.noise.is_some()));
        for line in report.lines() {
            match line {
                Line::Row(row, metric) => {
                    self.start(out, report, &row.place, row.counters)?;
                    let (count, series) = (count_text(row).unwrap_or_else(str::to_owned), &row.series);
                    write!(
                        out,
                        "{count}{s}{}{s}{}{s}{}",
                        self.field(&series.unit),
                        self.field(&series.name),
                        self.cgroup(report, &series.cgroup)
                    )?;
                    row.noise.map_or(Ok(()), |noise| write!(out, "{noise:.2}%{s}"))?;
                    write!(out, "{}{s}{}.00{s}", row.running, row.whole_percent_running())?;
                    self.end(out, metric)?;
                }
                Line::Metric(metric) => {
                    self.start(out, report, &metric.place, metric.counters)?;
                    write!(
                        out,
                        "{s}{s}{s}{}{}",
                        self.cgroup(report, &metric.info.cgroup),
                        s.repeat(2 + usize::from(has_noise))
                    )?;
                    self.end(out, Some(metric))?;
                }
                Line::Heading(metric) => {
                    self.start(out, report, &metric.place, metric.counters)?;
                    let padding = s.repeat(4 + usize::from(has_noise) + usize::from(report.has_cgroups));
                    writeln!(
                        out,
                        "{s}{}{s}{}.00{padding}{}",
                        metric.running,
                        (100.0 * metric.coverage) as u8,
                        self.field(&metric.info.full_heading())
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Every field, even the last, is followed by the separator.
    fn write_metrics(&mut self, out: &mut dyn Write, report: &StatReport) -> io::Result<()> {
        let table = MetricTable::new(&report.metrics);
        if !std::mem::replace(&mut self.header_written, true) {
            let place = if report.grouping == Grouping::Thread { "comm-pid" } else { report.grouping.noun() };
            let timed = report.follows_intervals || self.mark_summary;
            let leading = [
                (timed, "time"),
                (shows_place(report), place),
                (shows_counters(report), "ctrs"),
                (report.has_cgroups, "cgroup"),
            ];
            let leading = leading.into_iter().filter(|(shown, _)| *shown).map(|(_, title)| title.to_owned());
            leading
                .chain(table.columns.iter().map(|info| info.title()))
                .try_for_each(|title| write!(out, "{}{}", self.field(&title), self.separator))?;
            writeln!(out)?;
        }
        for (line, first) in table.lines.iter().filter_map(|line| Some((line, MetricTable::first_of(line)?))) {
            self.start(out, report, &first.place, first.counters)?;
            write!(out, "{}", self.cgroup(report, &first.info.cgroup))?;
            line.iter().try_for_each(|cell| {
                write!(out, "{}{}", cell.and_then(metric_text).unwrap_or_default(), self.separator)
            })?;
            writeln!(out)?;
        }
        Ok(())
    }
}
