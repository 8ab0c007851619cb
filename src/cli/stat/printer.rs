//! Prints the reports of a run as its readings arrive.

use std::path::Path;

use super::args::OutputFlags;
use crate::cli::flags::{Format, usage};
use crate::cli::notes::{NoteStyle, Notes};
use crate::cli::output::Output;
use crate::machine::Machine;
use crate::render::stat::{Csv, StatFormat, Table};
use crate::report::stat::{Period, StatReport};
use crate::stat::{Count, Observer, Plan, Reading, Reporter, View};
use crate::sys;

pub struct Printer<'a> {
    flags: &'a OutputFlags,
    machine: &'a Machine,
    view: View,
    format: StatFormat,
    notes: Notes,
    /// Opened once the counters are, so that a run that cannot start spoils no file.
    output: Option<Output>,
    /// What a file starts with, until it is written.
    date_line: Option<String>,
    reporter: Option<Reporter>,
    remarked: bool,
}

fn format(flags: &OutputFlags, summary: bool, metric_only: bool) -> StatFormat {
    match (flags.field_separator.as_deref(), flags.report.format.unwrap_or_default()) {
        (Some(typed), _) => {
            // The flag parser takes the sign of `-x=` for its own.
            let separator =
                [("\\t", "\t"), ("", "=")].iter().find(|(known, _)| *known == typed).map_or(typed, |(_, meant)| meant);
            StatFormat::Csv(Csv {
                separator: separator.to_owned(),
                mark_summary: summary && !flags.no_csv_summary,
                metric_only,
                header_written: false,
            })
        }
        _ if flags.json_output => StatFormat::PerfJson { metric_only },
        (None, Format::Json) => StatFormat::Json,
        (None, Format::Text) => StatFormat::Text(Table {
            separate_thousands: flags.big_num || !flags.no_big_num,
            list_runs: flags.table,
            clear_screen: flags.interval_clear,
            metric_only,
            ..Table::default()
        }),
    }
}

impl OutputFlags {
    /// As in perf, `-o -` is the usual stream.
    fn file(&self) -> Option<&Path> {
        self.report.output.as_deref().filter(|path| *path != Path::new("-"))
    }
}

impl<'a> Printer<'a> {
    pub fn new(
        flags: &'a OutputFlags,
        metric_only: bool,
        view: View,
        machine: &'a Machine,
        notes: Vec<String>,
    ) -> anyhow::Result<Self> {
        let format = format(flags, view.summary, metric_only);
        let shares_stream = flags.file().is_none() && matches!(flags.log_fd, None | Some(0 | 2));
        let style = match format {
            _ if flags.quiet => NoteStyle::Silent,
            StatFormat::Json if shares_stream => NoteStyle::Silent,
            StatFormat::Csv(_) | StatFormat::PerfJson { .. } => NoteStyle::Comment,
            StatFormat::Text(_) | StatFormat::Json => NoteStyle::Prose,
        };
        // Taken now, before percache's own descriptors can stand in for one that is not open.
        let output = flags.log_fd.filter(|&fd| fd > 0).map(Output::descriptor).transpose()?;
        if flags.interval_clear && !(view.intervals && matches!(format, StatFormat::Text(_))) {
            return usage("--interval-clear redraws the text of -I\nAdd -I, and drop -x, -j and --format json.");
        }
        Ok(Self {
            flags,
            machine,
            view,
            format,
            notes: Notes::new(style, notes),
            output,
            date_line: None,
            reporter: None,
            remarked: false,
        })
    }

    fn open_output(&mut self) -> anyhow::Result<Output> {
        let Some(path) = self.flags.file() else {
            return Ok(self.output.take().unwrap_or_else(Output::standard_error));
        };
        let is_dated = matches!(self.format, StatFormat::Text(_) | StatFormat::Csv(_));
        self.date_line = is_dated.then(|| format!("# started on {}\n\n", sys::local_time()));
        Output::file(path, self.flags.append)
    }

    fn print(&mut self, report: &StatReport) -> anyhow::Result<()> {
        // The other formats say this themselves.
        if matches!(self.format, StatFormat::Csv(_) | StatFormat::PerfJson { .. })
            && !std::mem::replace(&mut self.remarked, true)
        {
            report.remarks().into_iter().for_each(|remark| self.notes.add(remark));
        }
        // After a final table, notes are the last thing on the screen.
        if !matches!((&self.format, &report.period), (StatFormat::Text(_), Period::Whole(_))) {
            self.notes.print_new();
        }
        if let Some(output) = &mut self.output {
            let date_line = self.date_line.take().unwrap_or_default();
            output.send(|out| {
                out.write_all(date_line.as_bytes()).and_then(|()| self.format.write(out, report, self.notes.all()))
            })?;
        }
        self.notes.print_new();
        Ok(())
    }

    /// Prints the runs that were made, even if a later one failed.
    pub fn finish(mut self, status: anyhow::Result<u8>) -> anyhow::Result<u8> {
        let printed = self.reporter.as_mut().and_then(Reporter::finish).map_or(Ok(()), |report| self.print(&report));
        self.notes.print_new();
        status.and_then(|status| printed.map(|()| status))
    }

    fn show_raw_counts(&self, plan: &Plan, reading: &Reading) {
        for (event, counts) in plan.events.iter().zip(&reading.counts).filter(|(event, _)| event.refusal.is_none()) {
            let line = |place: String, count: &Count| {
                self.notes
                    .print("", &format!("{}{place}: {} {} {}", event.name, count.value, count.enabled, count.running));
            };
            for (cell, count) in plan.cells(event).iter().zip(counts).filter(|_| self.flags.verbose > 1) {
                line(cell.cpu.map(|cpu| format!(": {cpu}")).unwrap_or_default(), count);
            }
            line(String::new(), &counts.iter().fold(Default::default(), |sum: Count, count| sum.plus(*count)));
        }
    }
}

impl Observer for Printer<'_> {
    type Error = anyhow::Error;

    fn begin(&mut self, plan: &Plan) -> anyhow::Result<()> {
        let reporter = self.reporter.insert(Reporter::on_machine(plan, self.machine, self.view.clone())?);
        reporter.notes().iter().for_each(|note| self.notes.add(note.clone()));
        for event in plan.events.iter().filter(|_| self.flags.verbose > 0) {
            let [config, config1, config2, ..] = event.encoding.config;
            let cpus = event.cpus.as_ref().map_or("any".to_owned(), ToString::to_string);
            let (name, pmu, type_id) = (&event.name, &event.pmu, event.encoding.type_id);
            self.notes.print("", &format!("{name} -> {pmu} type={type_id} config={config:#x} config1={config1:#x} config2={config2:#x} cpus={cpus}"));
            event.refusal.iter().for_each(|reason| self.notes.print("  ", reason));
        }
        self.output = if self.flags.quiet { None } else { Some(self.open_output()?) };
        if let (StatFormat::Text(table), Some(output)) = (&mut self.format, &self.output) {
            table.colour = output.takes_colour();
        }
        if self.flags.interval_clear && self.output.as_ref().is_some_and(|output| !output.is_terminal) {
            return usage("--interval-clear needs a terminal\nDrop it when the output goes to a file or a pipe.");
        }
        Ok(())
    }

    fn reading(&mut self, plan: &Plan, reading: &Reading) -> anyhow::Result<()> {
        if self.flags.verbose > 0 {
            self.show_raw_counts(plan, reading);
        }
        let reports = self.reporter.as_mut().map(|reporter| reporter.take(plan, reading)).transpose()?;
        reports.iter().flatten().try_for_each(|report| self.print(report))
    }

    fn note(&mut self, text: String) {
        self.notes.add(text);
    }

    fn progress(&mut self, text: &str) {
        self.notes.print("", text);
    }
}
