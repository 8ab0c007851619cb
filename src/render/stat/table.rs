//! The table for people, in the shape that perf's users know.

use std::io::{self, Write};
use std::rc::Rc;

use super::metric_columns::{WIDEST_COLUMN, metric_only};
use super::{count_text, metric_text, shows_counters, shows_place};
use crate::render::text::{WIDTH, length, padding, printable, seconds, with_separators, wrapped};
use crate::report::metric::MetricValue;
use crate::report::stat::{Line, Missing, Period, Place, Row, StatReport, Timing};

const COUNT_WIDTH: usize = 18;
const PIPE: &str = "'pipe'";
const TIME_WIDTH: usize = 16;
const INTERVALS_PER_HEADER: usize = 25;

#[derive(Default)]
pub struct Table {
    pub separate_thousands: bool,
    /// `--table`
    pub list_runs: bool,
    /// `--interval-clear`
    pub clear_screen: bool,
    /// Whether the counts were read from a pipe. As in perf, the heading then says `'pipe'`.
    pub from_pipe: bool,
    pub metric_only: bool,
    /// Show a metric that is past its threshold in red.
    pub colour: bool,
    pub intervals_written: usize,
}

struct Widths {
    place: usize,
    unit: usize,
    name: usize,
    cgroup: usize,
}

impl Widths {
    fn of(report: &StatReport) -> Self {
        let width = |text: &str| length(&printable(text)).min(WIDEST_COLUMN);
        let widest = |text: fn(&Row) -> &str| report.rows.iter().map(|row| width(text(row))).max().unwrap_or(0);
        let of_each_place = report.rows.chunk_by(|left, right| Rc::ptr_eq(&left.place, &right.place));
        let place = of_each_place.map(|rows| width(&rows[0].place.to_string())).max().unwrap_or(0);
        Self {
            place: place.max(report.grouping.noun().len()),
            unit: widest(|row| &row.series.unit).max(if report.follows_intervals { "unit".len() } else { 0 }),
            name: widest(|row| &row.series.name),
            cgroup: widest(|row| row.series.cgroup.as_deref().unwrap_or("")),
        }
    }
}

impl Table {
    pub fn write(&mut self, out: &mut dyn Write, report: &StatReport) -> io::Result<()> {
        let widths = Widths::of(report);
        match &report.period {
            Period::Interval { end } => {
                if self.clear_screen {
                    write!(out, "\x1b[H\x1b[2J")?;
                }
                if self.intervals_written == 0 || self.clear_screen {
                    write!(
                        out,
                        "{}",
                        meanings(report).iter().map(|line| wrapped(line, "# ", "#   ")).collect::<String>()
                    )?;
                }
                let with_header = self.intervals_written.is_multiple_of(INTERVALS_PER_HEADER) || self.clear_screen;
                if with_header && !self.metric_only {
                    interval_header(out, report, &widths)?;
                }
                self.intervals_written += 1;
                self.body(out, &format!("{:>TIME_WIDTH$} ", seconds(*end)), with_header, report, &widths)
            }
            Period::Whole(timing) => {
                let runs =
                    if timing.spread.is_some() { format!(" ({} runs)", timing.runs.len()) } else { String::new() };
                let subject = printable(&report.subject);
                match self.from_pipe && subject != PIPE {
                    true => writeln!(out, "\n Performance counter stats for {PIPE}: {subject}{runs}\n")?,
                    false => writeln!(out, "\n Performance counter stats for {subject}{runs}:\n")?,
                }
                self.body(out, "", true, report, &widths)?;
                write!(out, "{}", if report.rows.is_empty() && report.metrics.is_empty() { "" } else { "\n" })?;
                self.timing(out, timing)?;
                self.legend(out, report)
            }
        }
    }

    fn count(&self, row: &Row) -> String {
        let grouped = |digits: String| if self.separate_thousands { with_separators(&digits) } else { digits };
        count_text(row).map_or_else(str::to_owned, grouped)
    }

    fn body(
        &self,
        out: &mut dyn Write,
        time: &str,
        with_header: bool,
        report: &StatReport,
        widths: &Widths,
    ) -> io::Result<()> {
        if self.metric_only {
            return metric_only(out, report, time, with_header);
        }
        let start = |place: &Place, counters: u32| {
            let place = if shows_place(report) {
                format!("{:1$} ", printable(&place.to_string()), widths.place)
            } else {
                String::new()
            };
            format!("{time}{place}{}", if shows_counters(report) { format!("{counters:4} ") } else { String::new() })
        };
        let cgroup = |name: &Option<String>| {
            if report.has_cgroups {
                format!("  {:1$}", printable(name.as_deref().unwrap_or("")), widths.cgroup)
            } else {
                String::new()
            }
        };
        let columns = |count: &str, unit: &str, name: &str| {
            let (unit, name) = (printable(unit), printable(name));
            let [unit_gap, name_gap] = [padding(&unit, widths.unit), padding(&name, widths.name)];
            [&padding(count, COUNT_WIDTH), count, " ", &unit, &unit_gap, " ", &name, &name_gap].concat()
        };
        // A metric that would not fit under the others moves left.
        let alone = |metric: &MetricValue| {
            let (left, (text, length)) = (start(&metric.place, metric.counters), self.metric(metric));
            let room = WIDTH.saturating_sub(left.chars().count() + cgroup(&metric.info.cgroup).len() + length);
            format!("{left}{:.room$}{}{text}", columns("", "", ""), cgroup(&metric.info.cgroup))
        };
        // Neighbouring rows usually start alike.
        let (mut first, mut first_is_of) = (String::new(), None);
        for line in report.lines() {
            let text = match line {
                Line::Heading(metric) => {
                    start(&metric.place, metric.counters) + &columns("", "", &metric.info.full_heading())
                }
                Line::Metric(metric) => alone(metric),
                Line::Row(row, metric) => {
                    if first_is_of.replace((&row.place, row.counters)) != Some((&row.place, row.counters)) {
                        first = start(&row.place, row.counters);
                    }
                    let padded = columns(&self.count(row), &row.series.unit, &row.series.name);
                    let (group, right) = (cgroup(&row.series.cgroup), uncertainty(row));
                    let room = WIDTH.saturating_sub(length(&first) + length(&group) + right.len());
                    let bare = |figures: &str| [&first, figures, &group, &right].concat();
                    match metric.map(|metric| (metric, self.metric(metric))) {
                        Some((_, (text, width))) if length(padded.trim_end()) + width <= room => {
                            [&first, squeezed(&padded, room - width), &group, &text, &right].concat()
                        }
                        Some((metric, _)) => format!("{}\n{}", bare(squeezed(&padded, room)).trim_end(), alone(metric)),
                        None => bare(squeezed(&padded, room)),
                    }
                }
            };
            writeln!(out, "{}", text.trim_end())?;
        }
        Ok(())
    }

    /// Returns a metric's text, and its width on the screen without colour codes.
    fn metric(&self, metric: &MetricValue) -> (String, usize) {
        let value = format!("{:>8}", metric_text(metric).as_deref().unwrap_or("n/a"));
        let kind = if metric.info.heading.is_none() && metric.row.is_none() {
            metric.info.kind_of_core()
        } else {
            String::new()
        };
        let title = printable(&(metric.info.title() + &kind)).into_owned();
        let length = "  # ".len() + value.len() + 1 + title.chars().count();
        let (red, plain) =
            if self.colour && metric.alarming == Some(true) { ("\x1b[31m", "\x1b[0m") } else { ("", "") };
        (format!("  # {red}{value}{plain} {title}"), length)
    }

    fn timing(&self, out: &mut dyn Write, timing: &Timing) -> io::Result<()> {
        if self.list_runs {
            writeln!(out, "       # Table of individual measurements:")?;
            for &run in &timing.runs {
                let difference = run as f64 - timing.elapsed as f64;
                // One mark for each 5% from the mean.
                let marks = 1 + (20.0 * difference.abs() / timing.elapsed.max(1) as f64).min(49.0) as usize;
                writeln!(out, "{:>COUNT_WIDTH$} ({:+.9}) {}", seconds(run), difference / 1e9, "#".repeat(marks))?;
            }
            writeln!(out, "\n       # Final result:")?;
        }
        let elapsed = seconds(timing.elapsed);
        match timing.spread {
            Some((error, percent)) => writeln!(
                out,
                "{elapsed:>COUNT_WIDTH$} +- {} seconds time elapsed  ( +-{percent:6.2}% )\n",
                seconds(error)
            )?,
            None => writeln!(out, "{elapsed:>COUNT_WIDTH$} seconds time elapsed\n")?,
        }
        timing.command.map_or(Ok(()), |time| {
            writeln!(
                out,
                "{:>COUNT_WIDTH$} seconds user\n{:>COUNT_WIDTH$} seconds sys\n",
                seconds(time.user),
                seconds(time.system)
            )
        })
    }

    fn legend(&self, out: &mut dyn Write, report: &StatReport) -> io::Result<()> {
        let mut lines = meanings(report);
        if self.metric_only && report.metrics.iter().any(|metric| metric.coverage < 1.0) {
            lines.push("The events took turns on the counters, so these are estimates.".to_owned());
        } else if report.rows.iter().any(|row| row.count.is_ok() && row.coverage() < 1.0) {
            lines.push(
                "A row that ends in (N%) was counted for only that share of the time, so it is an estimate.".to_owned(),
            );
        }
        for total in report.totals.iter().filter(|total| total.count.is_ok() && !self.metric_only) {
            let cgroup = total.series.cgroup.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
            lines.push(format!(
                "On all kinds of core together, {}{cgroup} is {}.",
                total.series.name,
                self.count(total)
            ));
        }
        let uncounted = report.rows.iter().filter(|row| row.count != Err(Missing::NotSupported));
        for line in uncounted.filter_map(Row::why_missing).map(|reason| format!("Where a row has no count, {reason}")) {
            lines.extend(Some(line).filter(|line| !lines.contains(line)));
        }
        let text: String = lines.iter().map(|line| wrapped(line, " ", "   ")).collect();
        write!(out, "{text}{}", if text.is_empty() { "" } else { "\n" })
    }
}

/// Removes padding until the text fits: first the spaces after the name, then those before the count.
fn squeezed(mut text: &str, room: usize) -> &str {
    for _ in room..length(text) {
        text = text.strip_suffix(' ').or(text.strip_prefix(' ')).unwrap_or(text);
    }
    text
}

fn uncertainty(row: &Row) -> String {
    let noise =
        row.noise.filter(|_| row.count.is_ok_and(|count| count > 0)).map(|noise| format!("  ( +-{noise:6.2}% )"));
    let coverage = (row.coverage() < 1.0).then(|| format!("  ({:.2}%)", 100.0 * row.coverage()));
    noise.into_iter().chain(coverage).collect()
}

fn interval_header(out: &mut dyn Write, report: &StatReport, widths: &Widths) -> io::Result<()> {
    write!(out, "#{:>1$} ", "time", TIME_WIDTH - 1)?;
    if shows_place(report) {
        write!(out, "{:1$} ", report.grouping.noun(), widths.place)?;
    }
    writeln!(
        out,
        "{}{:>COUNT_WIDTH$} {:3$} events",
        if shows_counters(report) { "ctrs " } else { "" },
        "counts",
        "unit",
        widths.unit
    )
}

fn meanings(report: &StatReport) -> Vec<String> {
    let mut lines = Vec::new();
    for series in report.rows.iter().map(|row| &row.series).filter(|series| series.refusal.is_none()) {
        let line = series.meaning.as_ref().map(|meaning| format!("{} counts {meaning}.", series.name));
        lines.extend(line.filter(|line| !lines.contains(line)));
    }
    lines.extend(report.remarks());
    lines
}
