//! Prints the reports of a run as its readings arrive.

use std::path::Path;

use super::args::OutputFlags;
use super::notes::{NoteStyle, Notes};
use crate::cli::flags::{Format, usage};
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
    reporter: Option<Reporter>,
}

fn format(flags: &OutputFlags, summary: bool) -> StatFormat {
    match (flags.field_separator.as_deref(), flags.report.format.unwrap_or_default()) {
        (Some(typed), _) => {
            // The flag parser takes the sign of `-x=` for its own.
            let separator =
                [("\\t", "\t"), ("", "=")].iter().find(|(known, _)| *known == typed).map_or(typed, |(_, meant)| meant);
            StatFormat::Csv(Csv { separator: separator.to_owned(), mark_summary: summary && !flags.no_csv_summary })
        }
        _ if flags.json_output => StatFormat::PerfJson,
        (None, Format::Json) => StatFormat::Json,
        (None, Format::Text) => StatFormat::Text(Table {
            separate_thousands: flags.big_num || !flags.no_big_num,
            list_runs: flags.table,
            clear_screen: flags.interval_clear,
            intervals_written: 0,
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
        summary: bool,
        view: View,
        machine: &'a Machine,
        notes: Vec<String>,
    ) -> anyhow::Result<Self> {
        let format = format(flags, summary);
        let shares_stream = flags.file().is_none() && matches!(flags.log_fd, None | Some(0 | 2));
        let style = match format {
            _ if flags.quiet => NoteStyle::Silent,
            StatFormat::Json if shares_stream => NoteStyle::Silent,
            StatFormat::Csv(_) | StatFormat::PerfJson => NoteStyle::Comment,
            StatFormat::Text(_) | StatFormat::Json => NoteStyle::Prose,
        };
        // Taken now, before percache's own descriptors can stand in for one that is not open.
        let output = flags.log_fd.filter(|&fd| fd > 0).map(Output::descriptor).transpose()?;
        if flags.interval_clear && !(view.intervals && matches!(format, StatFormat::Text(_))) {
            return usage("--interval-clear redraws the text of -I\nAdd -I, and drop -x, -j and --format json.");
        }
        Ok(Self { flags, machine, view, format, notes: Notes::new(style, notes), output, reporter: None })
    }

    fn open_output(&mut self) -> anyhow::Result<Output> {
        let Some(path) = self.flags.file() else {
            return Ok(self.output.take().unwrap_or_else(Output::standard_error));
        };
        let mut output = Output::file(path, self.flags.append)?;
        if matches!(self.format, StatFormat::Text(_) | StatFormat::Csv(_)) {
            output.send(|out| writeln!(out, "# started on {}\n", sys::local_time()))?;
        }
        Ok(output)
    }

    fn print(&mut self, report: &StatReport) -> anyhow::Result<()> {
        // After a final table, notes are the last thing on the screen.
        if !matches!((&self.format, &report.period), (StatFormat::Text(_), Period::Whole(_))) {
            self.notes.print_new();
        }
        if let Some(output) = &mut self.output {
            output.send(|out| self.format.write(out, report, self.notes.all()))?;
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
        let topology = self.view.parts(plan).map(|parts| self.machine.topology(parts)).transpose()?.unwrap_or_default();
        let reporter = self.reporter.insert(Reporter::new(plan, topology, self.view.clone())?);
        reporter.notes().iter().for_each(|note| self.notes.add(note.clone()));
        for event in plan.events.iter().filter(|_| self.flags.verbose > 0) {
            let [config, config1, config2, ..] = event.encoding.config;
            let cpus = event.cpus.as_ref().map_or("any".to_owned(), ToString::to_string);
            let (name, pmu, type_id) = (&event.name, &event.pmu, event.encoding.type_id);
            self.notes.print("", &format!("{name} -> {pmu} type={type_id} config={config:#x} config1={config1:#x} config2={config2:#x} cpus={cpus}"));
            event.refusal.iter().for_each(|reason| self.notes.print("  ", reason));
        }
        self.output = if self.flags.quiet { None } else { Some(self.open_output()?) };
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
