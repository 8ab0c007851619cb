//! The table for people, in the shape that perf's users know.

use std::io::{self, Write};

use super::{count_text, shows_counters, shows_place};
use crate::render::text::{printable, seconds, with_separators, wrapped};
use crate::report::stat::{Missing, Period, Row, StatReport, Timing};

const COUNT_WIDTH: usize = 18;
const TIME_WIDTH: usize = 16;
const INTERVALS_PER_HEADER: usize = 25;

#[derive(Default)]
pub struct Table {
    pub separate_thousands: bool,
    /// `--table`
    pub list_runs: bool,
    /// `--interval-clear`
    pub clear_screen: bool,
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
        let widest = |text: fn(&Row) -> String| {
            report.rows.iter().map(|row| printable(&text(row)).chars().count()).max().unwrap_or(0)
        };
        Self {
            place: widest(|row| row.place.to_string()).max(report.grouping.noun().len()),
            unit: widest(|row| row.series.unit.clone()).max(if report.follows_intervals { "unit".len() } else { 0 }),
            name: widest(|row| row.series.name.clone()),
            cgroup: widest(|row| row.series.cgroup.clone().unwrap_or_default()),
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
                if self.intervals_written.is_multiple_of(INTERVALS_PER_HEADER) || self.clear_screen {
                    interval_header(out, report, &widths)?;
                }
                self.intervals_written += 1;
                let time = format!("{:>TIME_WIDTH$} ", seconds(*end));
                report.rows.iter().try_for_each(|row| self.row(out, &time, row, report, &widths))
            }
            Period::Whole(timing) => {
                let runs =
                    if timing.spread.is_some() { format!(" ({} runs)", timing.runs.len()) } else { String::new() };
                writeln!(out, "\n Performance counter stats for {}{runs}:\n", printable(&report.subject))?;
                report.rows.iter().try_for_each(|row| self.row(out, "", row, report, &widths))?;
                write!(out, "{}", if report.rows.is_empty() { "" } else { "\n" })?;
                self.timing(out, timing)?;
                self.legend(out, report)
            }
        }
    }

    fn count(&self, row: &Row) -> String {
        let grouped = |digits: String| if self.separate_thousands { with_separators(&digits) } else { digits };
        count_text(row).map_or_else(str::to_owned, grouped)
    }

    fn row(&self, out: &mut dyn Write, time: &str, row: &Row, report: &StatReport, widths: &Widths) -> io::Result<()> {
        let mut line = time.to_owned();
        if shows_place(report) {
            line += &format!("{:1$} ", printable(&row.place.to_string()), widths.place);
        }
        if shows_counters(report) {
            line += &format!("{:4} ", row.counters);
        }
        let (unit, name) = (printable(&row.series.unit), printable(&row.series.name));
        line += &format!("{:>COUNT_WIDTH$} {unit:1$} {name:2$}", self.count(row), widths.unit, widths.name);
        if report.has_cgroups {
            line += &format!("  {:1$}", printable(row.series.cgroup.as_deref().unwrap_or("")), widths.cgroup);
        }
        if let Some(noise) = row.noise.filter(|_| row.count.is_ok_and(|count| count > 0)) {
            line += &format!("  ( +-{noise:6.2}% )");
        }
        if row.coverage() < 1.0 {
            line += &format!("  ({:.2}%)", 100.0 * row.coverage());
        }
        writeln!(out, "{}", line.trim_end())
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
        if report.rows.iter().any(|row| row.count.is_ok() && row.coverage() < 1.0) {
            lines.push(
                "A row that ends in (N%) had a counter for that share of the time, so it is no exact count.".to_owned(),
            );
        }
        for total in report.totals.iter().filter(|total| total.count.is_ok()) {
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
    lines
}
