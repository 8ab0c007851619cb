//! `percache mem report`

use std::ffi::OsString;
use std::fs::File;

use clap::{Command, FromArgMatches};

use super::args::{DetailFlags, ReportArgs, RowFlags, TableFlags, ViewFlags};
use crate::analysis::locality::{self, Filter, Operation, SampleSymbolizer};
use crate::analysis::perf_tables::mem::{self, Layout, LayoutRequest, RawSamples, TableRequest};
use crate::analysis::{recording_notes, require_accesses, require_memory_samples};
use crate::cli::alerts::{conclude, joins_standard_error};
use crate::cli::as_perf;
use crate::cli::flags::{Format, UsageError, command_line, perf_style, usage};
use crate::cli::format::FindingsFormat;
use crate::cli::input::Input;
use crate::cli::notes::{NoteStyle, Notes};
use crate::cli::output::Output;
use crate::cli::samples::{open_recording, symbolizer};
use crate::collect::sampling::Capture;
use crate::perfdata::PerfDataError;
use crate::render::cells::Cells;
use crate::render::mem::{RawStyle, TableStyle};
use crate::render::text::printable;
use crate::render::{self, json_document};
use crate::report::locality::Gated;

/// How many functions and objects the overview lists without `-v`.
const LISTED_AS_TEXT: usize = 15;
const LISTED_ON_A_PAGE: usize = 30;
const LISTED_AS_JSON: usize = 1000;
const RAW_BYTES_AT_ONCE: usize = 256 << 10;
const NONE_SELECTED: &str = "No sample matches the filters that you gave.";

const ABOUT: &str = "Show which data a recorded program waits for, why, and what to change";

pub fn command() -> Command {
    perf_style::<ReportArgs>(Command::new("percache mem report").about(ABOUT).no_binary_name(true))
}

pub fn run(words: Vec<OsString>) -> anyhow::Result<u8> {
    let args = ReportArgs::from_arg_matches(&command().try_get_matches_from(words)?)?;
    if let Some(complaint) = args.refused.complaint {
        return usage(complaint);
    }
    let (input, request) = (Input::choose(args.input.as_deref()), Request { view: &args.view, details: &args.details });
    request.check()?;
    request.show(input.open(args.view.report.output.as_deref())?, None, &|problem| input.complaint(problem))
}

pub struct Request<'a> {
    pub view: &'a ViewFlags,
    pub details: &'a DetailFlags,
}

fn cells(rows: &RowFlags) -> Option<Cells<'_>> {
    rows.field_separator.as_deref().map(|separator| Cells { separator, verbatim: as_perf::is_linked() })
}

fn unknown_type(wanted: &str, similar: &[String]) -> String {
    let advice = match similar {
        [] => "No sample could be matched to a struct. That needs debug information, and a run that spends time \
             waiting for the struct."
            .to_owned(),
        _ => format!("The nearest sampled types are: {}.", printable(&similar.join(", "))),
    };
    format!(
        "--type: no sampled type is named '{}'\n{advice} The flag also takes load, store or both.",
        printable(wanted)
    )
}

enum View {
    Overview,
    Tables(Layout),
    Raw,
}

/// What each view works with.
struct Job<'a> {
    details: &'a DetailFlags,
    symbolizer: &'a SampleSymbolizer<'a>,
    filter: &'a Filter,
    output: Output,
    about_file: &'a dyn Fn(PerfDataError) -> anyhow::Error,
}

impl Request<'_> {
    fn view(&self) -> anyhow::Result<View> {
        let (view, DetailFlags { rows, tables, dump_raw_samples, .. }) = (self.view, self.details);
        let shapes_tables = view.sort.is_some() || *tables != TableFlags::default();
        if !(*dump_raw_samples || shapes_tables || view.stdio || *rows != RowFlags::default()) {
            return Ok(View::Overview);
        } else if view.gate.is_wanted() {
            return usage(
                "--fail-on is for findings, not for perf's views\nLeave out --stdio, -D and the flags that imply them.",
            );
        } else if view.report.format.is_some() {
            return usage(
                "--format is for the default view, and cannot be used with perf's views (--stdio, -D, or a flag that \
                 implies them)\nGive one or the other.",
            );
        } else if *dump_raw_samples && shapes_tables {
            return usage(
                "-D prints single samples, so --sort and the other flags for tables do not apply\nGive one or the \
                 other.",
            );
        } else if *dump_raw_samples {
            return Ok(View::Raw);
        }
        let request = LayoutRequest {
            sort: view.sort.as_deref(),
            fields: tables.fields.as_deref(),
            types: tables.type_profile,
            stores_only: self.details.filter().only == Some(Operation::Store),
            physical: rows.phys_data,
            page_size: rows.data_page_size,
            modes: tables.show_cpu_utilization,
            samples: !tables.no_show_nr_samples,
            period: tables.show_total_period,
        };
        Ok(View::Tables(request.layout().map_err(|error| UsageError(error.to_string()))?))
    }

    /// The first flag that asks for one of perf's views, which only hardware samples can fill.
    pub fn hardware_flag(&self) -> Option<&'static str> {
        let (view, DetailFlags { rows, tables, dump_raw_samples, .. }) = (self.view, self.details);
        let flags = [
            (*dump_raw_samples, "-D"),
            (view.sort.is_some(), "--sort"),
            (tables.fields.is_some(), "--fields"),
            (tables.type_profile, "--type-profile"),
            (tables.percent_limit.is_some(), "--percent-limit"),
            (tables.percentage.is_some(), "--percentage"),
            (tables.show_total_period, "--show-total-period"),
            (tables.show_cpu_utilization, "--show-cpu-utilization"),
            (*tables != TableFlags::default(), "--show-nr-samples"),
            (rows.phys_data, "--phys-data"),
            (rows.data_page_size, "--data-page-size"),
            (rows.field_separator.is_some(), "--field-separator"),
            (view.stdio, "--stdio"),
        ];
        flags.into_iter().find_map(|(is_given, flag)| is_given.then_some(flag))
    }

    /// Only the default view, as text, JSON or a page, can show the layout of a struct.
    pub fn check_type_name(&self) -> anyhow::Result<()> {
        match (self.view()?, self.view.report.format.unwrap_or_default()) {
            (View::Overview, FindingsFormat::Report(_)) => Ok(()),
            _ => usage(
                "in this view, --type takes only load, store or both\n\
                 For the layout of a struct, use the default view, as text, json or html.",
            ),
        }
    }

    /// Checks for the mistakes that can be found before anything is recorded or read.
    pub fn check(&self) -> anyhow::Result<()> {
        if self.details.filter().shown_type.is_some() {
            self.check_type_name()?;
        }
        self.view.gate.baseline.spare_from(self.view.report.output.as_deref())?;
        self.view()
            .and(self.view.gate.request())
            .and(self.view.symbols.search())
            .and(self.view.report.check_page_destination())
    }

    /// Shows the report, and returns the exit status. `complaint` makes an error by putting the file's name before a
    /// problem.
    pub fn show(
        &self,
        file: File,
        capture: Option<&Capture>,
        complaint: &dyn Fn(String) -> anyhow::Error,
    ) -> anyhow::Result<u8> {
        let (view, about_file) = (self.view()?, |error: PerfDataError| complaint(error.to_string()));
        let recording = open_recording(file).map_err(about_file)?;
        let sampler = recording.setting.sampler;
        if let Some(flag) = self.hardware_flag().filter(|_| sampler.is_timed()) {
            let advice = match view {
                View::Raw => "For a row for each sample, with its address, use `percache export`.",
                _ => "Leave the flag out to see the findings and the data profile.",
            };
            return Err(complaint(format!(
                "holds {} samples, and {flag} needs the levels and latencies that only a PMU measures\n{advice}",
                sampler.name()
            )));
        }
        match view {
            View::Overview => require_accesses(&recording),
            View::Tables(_) => require_memory_samples(&recording),
            View::Raw => Ok(()),
        }
        .map_err(|error| complaint(error.to_string()))?;
        let (symbolizer, filter) = (
            SampleSymbolizer::new(symbolizer(&recording, self.view.symbols.search()?, capture)),
            self.details.filter(),
        );
        let output = Output::file_or_standard_output(self.view.report.output.as_deref())?;
        let job =
            Job { details: self.details, symbolizer: &symbolizer, filter: &filter, output, about_file: &about_file };
        let (notes, status) = match view {
            View::Overview => job.overview(self.view)?,
            View::Tables(layout) => (job.tables(layout)?, 0),
            View::Raw => (job.raw()?, 0),
        };
        let style = match self.details.rows.field_separator {
            _ if self.details.quiet => NoteStyle::Silent,
            Some(_) => NoteStyle::Comment,
            None => NoteStyle::Prose,
        };
        Notes::new(style, notes).print_new();
        Ok(status)
    }
}

/// Each of these methods writes one view, and returns its notes.
impl Job<'_> {
    fn notes(&self, has_samples: bool, own: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut notes = recording_notes(self.symbolizer.recording);
        notes.extend(self.symbolizer.program().notes());
        notes.extend((!has_samples && self.filter.is_selective()).then(|| NONE_SELECTED.to_owned()));
        notes.extend(own);
        notes
    }

    /// It also returns the exit status, which a gate decides.
    fn overview(mut self, view: &ViewFlags) -> anyhow::Result<(Vec<String>, u8)> {
        let format = view.report.format.unwrap_or_default();
        let limit = match format {
            _ if self.details.verbose > 0 => usize::MAX,
            FindingsFormat::Report(Format::Text) | FindingsFormat::Alerts(_) => LISTED_AS_TEXT,
            FindingsFormat::Report(Format::Html) => LISTED_ON_A_PAGE,
            FindingsFormat::Report(Format::Json) => LISTED_AS_JSON,
        };
        let mut report = locality::report(self.symbolizer, self.filter, limit).map_err(self.about_file)?;
        if let Some(wanted) = self.filter.shown_type.as_ref().filter(|_| report.shown_type.is_none()) {
            return usage(unknown_type(wanted, &report.similar_types));
        }
        report.notes = self.notes(report.samples > 0, report.notes);
        let gate = view.gate.request()?.map(|request| locality::gate::judge(&request, &mut report));
        let gated = Gated { report: &report, gate: gate.as_ref() };
        self.output.send_to_any_reader(|out| match format {
            FindingsFormat::Report(Format::Text) => {
                render::mem::text(out, &report, self.details.verbose == 0)?;
                gate.iter().try_for_each(|gate| render::gate::write(out, gate))
            }
            FindingsFormat::Report(Format::Html) => render::html::mem::write(out, gated, &command_line()),
            FindingsFormat::Report(Format::Json) => json_document(out, &gated),
            FindingsFormat::Alerts(format) => {
                format.write(out, &|checkout| render::alerts::mem::alerts(gated, checkout))
            }
        })?;
        let status = conclude(gated.gate, report.cannot_judge.as_deref(), &view.report)?;
        Ok((if joins_standard_error(&view.report) { Vec::new() } else { report.notes }, status))
    }

    fn tables(mut self, layout: Layout) -> anyhow::Result<Vec<String>> {
        let (details, cells) = (self.details, cells(&self.details.rows));
        let request = TableRequest {
            layout,
            least_percent: details.tables.percent_limit.unwrap_or(0.0),
            is_verbose: details.verbose > 0,
            has_separator: cells.is_some(),
        };
        let (mut report, note) = mem::tables(self.symbolizer, self.filter, request).map_err(self.about_file)?;
        report.time_span = details.samples.time.as_ref().map(|span| span.as_typed.clone());
        self.output.send(|out| TableStyle { cells, is_quiet: details.quiet }.write(out, &report))?;
        Ok(self.notes(report.tables.iter().any(|table| !table.rows.is_empty()), note))
    }

    fn raw(mut self) -> anyhow::Result<Vec<String>> {
        let rows = &self.details.rows;
        let style = RawStyle { cells: cells(rows), physical: rows.phys_data, page_size: rows.data_page_size };
        let mut samples = RawSamples::new(self.symbolizer, self.filter).map_err(self.about_file)?;
        let mut lines = if self.details.quiet { Vec::new() } else { style.header().into_bytes() };
        let mut has_samples = false;
        while let Some(sample) = samples.next().map_err(self.about_file)? {
            style.put(&mut lines, &sample);
            has_samples = true;
            if lines.len() >= RAW_BYTES_AT_ONCE {
                self.output.send_part(|out| out.write_all(&lines))?;
                lines.clear();
            }
        }
        self.output.send(|out| out.write_all(&lines))?;
        Ok(self.notes(has_samples, None))
    }
}
