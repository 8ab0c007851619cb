//! Prints the reports of a run as its readings arrive.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::rc::Rc;

use super::args::OutputFlags;
use super::page::PageMaker;
use crate::analysis::counts::recording::Presentation;
use crate::analysis::counts::{Count, Plan, Reading, Reporter, View};
use crate::cli::as_perf;
use crate::cli::flags::{Format, usage};
use crate::cli::notes::{NoteStyle, Notes};
use crate::cli::output::Output;
use crate::draft::Kind;
use crate::machine::Topology;
use crate::note::NoteKind;
use crate::render::json_document;
use crate::render::stat::{Csv, StatFormat, Table};
use crate::report::stat::{Period, StatReport};
use crate::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sink<'a> {
    File(&'a Path),
    /// Standard error, or `--log-fd`.
    Stream,
    Nowhere,
}

impl<'a> Sink<'a> {
    /// As in perf, `-o -` is the usual stream.
    pub fn of(flags: &'a OutputFlags) -> Self {
        match flags.report.output.as_deref().filter(|path| *path != Path::new("-")) {
            _ if flags.quiet => Self::Nowhere,
            path => path.map_or(Self::Stream, Self::File),
        }
    }
}

pub struct Printer<'a> {
    flags: &'a OutputFlags,
    sink: Sink<'a>,
    /// `None` for a page.
    format: Option<StatFormat>,
    page: Option<PageMaker>,
    pub notes: Notes,
    /// How many notes the last document held, where they have no other way out.
    notes_in_documents: Option<usize>,
    /// Opened once the counters are, so that a run that cannot start spoils no file.
    output: Option<Output>,
    /// Whether reports are printed while the run goes on, so that somebody may be following the file.
    is_log: bool,
    /// What a file starts with, until it is written.
    date_line: Option<String>,
    reporter: Option<Reporter>,
    remarked: bool,
    /// Whether the reports go to standard error, as the notes do.
    shares_stream: bool,
    /// A parser of `-j` reads standard error and knows no comments, so only warnings may interrupt its rows.
    only_warnings: bool,
    /// A replay keeps each whole run back until it knows what else there is to say.
    held: Option<Option<StatReport>>,
}

fn format(flags: &OutputFlags, shown: Presentation) -> Option<StatFormat> {
    let Presentation { metric_only, summary, no_csv_summary, list_runs, no_big_num, .. } = shown;
    Some(match (flags.field_separator.as_deref(), flags.report.format.unwrap_or_default()) {
        (Some(typed), _) => {
            // The flag parser takes the sign of `-x=` for its own.
            let separator =
                [("\\t", "\t"), ("", "=")].iter().find(|(known, _)| *known == typed).map_or(typed, |(_, meant)| meant);
            StatFormat::Csv(Csv {
                separator: separator.to_owned(),
                verbatim: as_perf::is_linked(),
                mark_summary: summary && !no_csv_summary,
                metric_only,
                header_written: false,
            })
        }
        _ if flags.json_output => StatFormat::PerfJson { metric_only },
        (None, Format::Json) => StatFormat::Json,
        (None, Format::Html) => return None,
        (None, Format::Text) => StatFormat::Text(Table {
            separate_thousands: !no_big_num,
            list_runs,
            clear_screen: flags.interval_clear,
            metric_only,
            ..Table::default()
        }),
    })
}

impl<'a> Printer<'a> {
    pub fn new(
        flags: &'a OutputFlags,
        sink: Sink<'a>,
        shown: Presentation,
        intervals: bool,
        notes: Vec<String>,
    ) -> anyhow::Result<Self> {
        let format = format(flags, shown);
        let page = format.is_none().then(|| PageMaker::new(flags, shown)).transpose()?;
        flags.report.check_colour_by(flags.colour_by.is_some())?;
        let shares_stream = sink == Sink::Stream && matches!(flags.log_fd, None | Some(0 | 2));
        let only_in_documents = shares_stream && matches!(format, Some(StatFormat::Json) | None);
        flags.report.keep_page_off_terminal(shares_stream && std::io::stderr().is_terminal())?;
        let only_warnings =
            shares_stream && flags.json_output && flags.verbose == 0 && !std::io::stderr().is_terminal();
        let style = match format {
            _ if sink == Sink::Nowhere || only_in_documents => NoteStyle::Silent,
            // perf's clients take every line for a row, and many of them join standard error to the rows' stream.
            Some(StatFormat::Csv(_) | StatFormat::PerfJson { .. }) if as_perf::is_linked() && flags.verbose == 0 => {
                NoteStyle::ProgressOnly
            }
            Some(StatFormat::Csv(_) | StatFormat::PerfJson { .. }) => NoteStyle::Comment,
            Some(StatFormat::Text(_) | StatFormat::Json) | None => NoteStyle::Prose,
        };
        // Taken now, before percache's own descriptors can stand in for one that is not open.
        let output = flags.log_fd.filter(|&fd| fd > 0).map(Output::descriptor).transpose()?;
        if flags.interval_clear && !(intervals && matches!(format, Some(StatFormat::Text(_)))) {
            return usage("--interval-clear redraws the text of -I\nAdd -I, and drop -x, -j and --format.");
        }
        let (notes, notes_in_documents) =
            (Notes::new(style, notes), (only_in_documents && intervals && page.is_none()).then_some(usize::MAX));
        let is_log = (intervals || shown.runs == 0) && page.is_none();
        Ok(Self {
            flags,
            sink,
            format,
            page,
            notes,
            notes_in_documents,
            output,
            is_log,
            date_line: None,
            reporter: None,
            remarked: only_warnings,
            shares_stream,
            only_warnings,
            held: None,
        })
    }

    pub fn for_replay(&mut self, from_pipe: bool) {
        (self.held, self.is_log) = (Some(None), self.is_log && from_pipe);
        if let Some(StatFormat::Text(table)) = &mut self.format {
            table.from_pipe = from_pipe;
        }
    }

    pub fn makes_page(&self) -> bool {
        self.page.is_some()
    }

    /// Only a page asks for the name of the CPU.
    pub fn name_machine<'name>(&mut self, model: impl FnOnce() -> Option<&'name str>) {
        if let Some(page) = &mut self.page {
            page.model = model().map(str::to_owned);
        }
    }

    fn open_output(&mut self) -> anyhow::Result<Option<Output>> {
        match self.sink {
            Sink::Nowhere => Ok(None),
            Sink::Stream => Ok(Some(self.output.take().unwrap_or_else(Output::standard_error))),
            Sink::File(path) => {
                let is_dated = matches!(self.format, Some(StatFormat::Text(_) | StatFormat::Csv(_)));
                self.date_line = is_dated.then(|| format!("# started on {}\n\n", sys::local_time()));
                let kind = if self.is_log { Kind::Log } else { Kind::Report };
                Output::file(path, if self.flags.append { Kind::Addition } else { kind }).map(Some)
            }
        }
    }

    pub fn workload_started(&mut self) -> anyhow::Result<()> {
        self.output.as_mut().filter(|_| self.is_log).map_or(Ok(()), Output::create_if_absent)
    }

    fn print(&mut self, report: &StatReport) -> anyhow::Result<()> {
        let Some(format) = &mut self.format else {
            self.page.iter_mut().for_each(|page| page.whole = Some(report.clone()));
            return Ok(());
        };
        // The other formats say this themselves.
        if matches!(format, StatFormat::Csv(_) | StatFormat::PerfJson { .. })
            && !std::mem::replace(&mut self.remarked, true)
        {
            report.remarks().into_iter().for_each(|remark| self.notes.add(remark));
        }
        if matches!(format, StatFormat::Text(_)) && self.shares_stream && !std::mem::replace(&mut self.remarked, true) {
            report.remarks().iter().for_each(|remark| self.notes.assume_said(remark));
        }
        // After a final table, notes are the last thing on the screen.
        if !matches!((&format, &report.period), (StatFormat::Text(_), Period::Whole(_))) {
            self.notes.print_new();
        }
        if let Some(output) = &mut self.output {
            let date_line = self.date_line.take().unwrap_or_default();
            let write = |out: &mut dyn Write| {
                out.write_all(date_line.as_bytes()).and_then(|()| format.write(out, report, self.notes.all()))
            };
            // The replay of a file is one report, however many intervals it has.
            if self.held.is_some() && !self.is_log { output.send_part(write) } else { output.send(write) }?;
        }
        self.notes_in_documents = self.notes_in_documents.and(Some(self.notes.all().len()));
        self.notes.print_new();
        Ok(())
    }

    /// Prints the runs that were made, even if a later one failed.
    pub fn finish(mut self) -> anyhow::Result<()> {
        if let Some((reporter, (plan, end))) =
            self.reporter.as_mut().zip(self.page.as_ref().and_then(PageMaker::missing_end))
        {
            reporter.take(plan, &end)?.iter().try_for_each(|report| self.print(report))?;
        }
        let unfinished = self.reporter.as_mut().and_then(Reporter::finish);
        let is_replay = self.held.is_some();
        let printed = self.held.take().flatten().iter().chain(&unfinished).try_for_each(|report| self.print(report));
        self.notes.print_new();
        let notes = self.notes.all();
        if let Some((page, output)) = self.page.as_ref().zip(self.output.as_mut()) {
            return output.send(|out| page.write(out, notes));
        }
        match self.output.as_mut().filter(|_| self.notes_in_documents.is_some_and(|shown| shown < notes.len())) {
            Some(output) => printed.and(
                output.send(|out| json_document(out, &serde_json::json!({"rows": [], "metrics": [], "notes": notes}))),
            ),
            None if is_replay => printed.and_then(|()| self.output.as_mut().map_or(Ok(()), |it| it.send(|_| Ok(())))),
            None => printed,
        }
    }

    fn show_raw_counts(&self, plan: &Plan, reading: &Reading) {
        for (event, counts) in plan.events.iter().zip(&reading.counts).filter(|(event, _)| event.refusal.is_none()) {
            let line = |place: String, count: &Count| {
                self.notes
                    .print("", &format!("{}{place}: {} {} {}", event.name, count.value, count.enabled, count.running));
            };
            for (cell, count) in plan.sites(event).iter().zip(counts).filter(|_| self.flags.verbose > 1) {
                line(cell.cpu.map(|cpu| format!(": {cpu}")).unwrap_or_default(), count);
            }
            line(String::new(), &counts.iter().fold(Default::default(), |sum: Count, count| sum.plus(*count)));
        }
    }

    pub fn start(&mut self, plan: &Plan, topology: Rc<Topology>, mut view: View) -> anyhow::Result<()> {
        if let Some(page) = &mut self.page {
            view = page.start(plan, &topology, view)?;
        }
        view.scales_as_perf = matches!(self.format, Some(StatFormat::Csv(_) | StatFormat::PerfJson { .. }));
        let reporter = self.reporter.insert(Reporter::new(plan, topology, view)?);
        if self.only_warnings {
            self.notes.withhold(NoteKind::Refusal);
        }
        reporter.notes().iter().for_each(|note| self.notes.add(note.clone()));
        for event in plan.events.iter().filter(|_| self.flags.verbose > 0) {
            let [config, config1, config2, ..] = event.encoding.config;
            let cpus = event.cpus.as_ref().map_or("any".to_owned(), ToString::to_string);
            let (name, pmu, type_id) = (&event.name, &event.pmu, event.encoding.type_id);
            self.notes.print("", &format!("{name} -> {pmu} type={type_id} config={config:#x} config1={config1:#x} config2={config2:#x} cpus={cpus}"));
            event.refusal.iter().for_each(|reason| self.notes.print("  ", reason));
        }
        self.output = self.open_output()?;
        if let (Some(StatFormat::Text(table)), Some(output)) = (&mut self.format, &self.output) {
            table.colour = output.takes_colour();
        }
        if self.flags.interval_clear && self.output.as_ref().is_some_and(|output| !output.is_terminal) {
            return usage("--interval-clear needs a terminal\nDrop it when the output goes to a file or a pipe.");
        }
        Ok(())
    }

    pub fn reading(&mut self, plan: &Plan, reading: &Reading) -> anyhow::Result<()> {
        if self.flags.verbose > 0 {
            self.show_raw_counts(plan, reading);
        }
        if let Some(page) = &mut self.page {
            page.reading(reading);
            self.notes.print_new();
        }
        let reports = self.reporter.as_mut().map(|reporter| reporter.take(plan, reading)).transpose()?;
        for report in reports.into_iter().flatten() {
            let holds = self.held.is_some() && matches!(report.period, Period::Whole(_));
            let (earlier, now) = (self.held.as_mut().and_then(Option::take), Some(report));
            let now = if holds { self.held.replace(now).flatten() } else { now };
            earlier.iter().chain(&now).try_for_each(|report| self.print(report))?;
        }
        Ok(())
    }
}
