//! `percache c2c report`

use std::fs::{File, Metadata};
use std::path::PathBuf;
use std::time::SystemTime;

use clap::{ArgAction, Args};

use super::browser;
use super::gate::GateFlags;
use super::measure::{MeasureFlag, refuse_measure};
use crate::analysis::contention::{Inspector, findings, gate};
use crate::analysis::perf_tables::c2c::{CallGraphRequest, TableRequest, tables};
use crate::analysis::require_accesses;
use crate::cli::alerts::{conclude, joins_standard_error};
use crate::cli::flags::{Format, ReportFlags, command_line, one_of, usage};
use crate::cli::format::FindingsFormat;
use crate::cli::input::Input;
use crate::cli::notes::{NoteStyle, Notes};
use crate::cli::output::Output;
use crate::cli::samples::{SymbolFlags, open_recording, symbolizer};
use crate::collect::sampling::Capture;
use crate::commands::sharing_cost::FirstRun;
use crate::disasm::Arch;
use crate::recording::Recording;
use crate::render::c2c::tables::Style;
use crate::render::{self, json_document};
use crate::report::c2c::{CallGraphShape, Key, Metric};
use crate::symbols::source_text::Sources;

/// The flags that the one-step form has too. They leave the short letters to the recorder.
#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
pub struct ViewFlags {
    #[command(flatten)]
    pub report: ReportFlags<FindingsFormat>,
    #[command(flatten)]
    pub measure: MeasureFlag,
    /// Browse the findings in the terminal: each cache line's bytes, threads, callers and source
    #[arg(long)]
    tui: bool,
    /// Print perf's statistics and tables instead of findings
    #[arg(long)]
    stdio: bool,
    /// Print only perf's statistics
    #[arg(long)]
    stats: bool,
    /// Treat each pair of cache lines as one, as the adjacent-line prefetcher does
    #[arg(long)]
    double_cl: bool,
    #[command(flatten)]
    symbols: SymbolFlags,
    /// Only look at programs with these names; * and ? are wildcards
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    comm: Vec<String>,
    #[command(flatten)]
    pub gate: GateFlags,
}

/// Each of these implies --stdio.
#[derive(Args, Debug, Default, PartialEq)]
#[command(about = None, long_about = None, next_help_heading = "perf's tables (each implies --stdio)")]
pub struct TableFlags {
    /// Rank cache lines by all, local or remote HITMs, or by peer hits (the default on Arm)
    #[arg(short, long, value_name = "METRIC", ignore_case = true, value_parser = one_of(&METRICS))]
    display: Option<Metric>,
    /// Split a cache line's rows by these keys, as well as by offset [default: iaddr]
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', action = ArgAction::Set, ignore_case = true, value_parser = one_of(&Key::NAMES))]
    coalesce: Vec<Key>,
    /// Show each node's share of a row; give it twice for the node's CPUs
    #[arg(short = 'N', long, action = ArgAction::Count)]
    node_info: u8,
    /// How to show call chains: graph|fractal|flat|folded|none, percent, limit, caller|callee, function|srcline, percent|period|count
    #[arg(short = 'g', long, value_name = "STYLE", num_args = 0..=1, default_missing_value = "caller")]
    call_graph: Option<CallGraphRequest>,
    /// Show every cache line, contended or not
    #[arg(long)]
    show_all: bool,
    /// Do not cut symbols and source lines to 30 characters
    #[arg(long)]
    full_symbols: bool,
    /// Leave out the source lines
    #[arg(long)]
    no_source: bool,
}

const METRICS: [(&str, Metric); 4] =
    [("tot", Metric::AllHitms), ("lcl", Metric::LocalHitms), ("rmt", Metric::RemoteHitms), ("peer", Metric::PeerHits)];

#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  percache c2c report\n  percache c2c report --tui\n  percache c2c report --format html -o lines.html\n  percache c2c report -i server.data --stdio -c tid,iaddr",
    mut_arg("vmlinux", |flag| flag.short('k')),
    mut_arg("measure", |flag| flag.hide(true))
)]
pub struct ReportArgs {
    /// The recording, or - for standard input [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Also print the recording's events and cache line size
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Read a recording that belongs to another user (percache always does)
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    view: ViewFlags,
    #[arg(long, hide = true)]
    stitch_lbr: bool,
    #[arg(short = 'M', long, hide = true)]
    disassembler_style: Option<String>,
    #[arg(long, hide = true)]
    objdump: Option<String>,
    #[command(flatten)]
    tables: TableFlags,
}

pub fn run(args: &ReportArgs) -> anyhow::Result<u8> {
    let refused = [
        (args.stitch_lbr, "--stitch-lbr", "percache reads no branch stacks\nRecord call chains with -g."),
        (args.disassembler_style.is_some(), "-M/--disassembler-style", "percache shows no disassembly\nLeave it out."),
        (args.objdump.is_some(), "--objdump", "percache shows no disassembly\nLeave it out."),
    ];
    if let Some((_, flag, why)) = refused.into_iter().find(|(is_given, ..)| *is_given) {
        return usage(format!("{flag} is not supported: {why}"));
    }
    if args.view.measure.is_given() {
        return refuse_measure("report");
    }
    let input = Input::choose(args.input.as_deref());
    let request = Request { view: &args.view, tables: &args.tables, is_verbose: args.verbose > 0, is_quiet: false };
    request.check()?;
    request.show(input.open(args.view.report.output.as_deref())?, None, &|problem| input.complaint(problem))
}

/// Returns a time by which the recorded programs had been compiled. A source file that is newer may have changed since.
/// `recorded` is the time of the recording.
fn compiled_by(recording: &Recording, recorded: Option<SystemTime>) -> Option<SystemTime> {
    let programs = recording.tasks.files().iter().filter(|file| recording.tasks.is_program(file));
    let built = programs.map(|file| file.path.metadata().and_then(|file| file.modified()).ok());
    let newest = built.collect::<Option<Vec<_>>>().and_then(|times| times.into_iter().max());
    newest.into_iter().chain(recorded).min()
}

pub struct Request<'a> {
    pub view: &'a ViewFlags,
    pub tables: &'a TableFlags,
    pub is_verbose: bool,
    pub is_quiet: bool,
}

impl Request<'_> {
    fn wants_tables(&self) -> bool {
        self.view.stdio || self.view.stats || *self.tables != TableFlags::default()
    }

    /// Checks for the mistakes that can be found before anything is recorded or read.
    pub fn check(&self) -> anyhow::Result<()> {
        if self.view.measure.is_given() && (self.view.tui || self.wants_tables()) {
            return usage(
                "--measure adds its result to the findings, but --tui, --stdio and --stats do not print those\nGive \
                 one or the other.",
            );
        }
        if self.view.tui {
            let ReportFlags { format, output } = &self.view.report;
            if self.wants_tables() || format.is_some() || output.is_some() || self.view.gate.is_wanted() {
                return usage(
                    "--tui is an interactive view, and cannot write a report or run a gate\nLeave out --format, -o, \
                     --fail-on, --stdio and the flags that imply it.",
                );
            }
            browser::terminal()?;
        }
        if self.wants_tables() && self.view.report.format.is_some() {
            return usage(
                "--format is for findings, and cannot be used with perf's tables (--stdio, or a flag that implies \
                 it)\nGive one or the other.",
            );
        }
        if self.wants_tables() && (self.view.gate.is_wanted() || !self.view.comm.is_empty()) {
            return usage(
                "--fail-on and --comm are for findings, not for perf's tables\nLeave out --stdio, and the flags that imply it.",
            );
        }
        self.view.gate.baseline.spare_from(self.view.report.output.as_deref())?;
        self.view.report.check_page_destination()?;
        self.view.gate.request().and(self.view.symbols.search()).map(drop)
    }

    /// Shows the report, and returns the exit status. `complaint` makes an error by putting the file's name before a
    /// problem. `live` is given for a recording that has just been made.
    pub fn show(
        &self,
        file: File,
        live: Option<(&Capture, &FirstRun)>,
        complaint: &dyn Fn(String) -> anyhow::Error,
    ) -> anyhow::Result<u8> {
        let Self { view, tables: flags, .. } = *self;
        let recorded = file.metadata().ok().filter(Metadata::is_file).and_then(|file| file.modified().ok());
        let recording = open_recording(file).map_err(|error| complaint(error.to_string()))?;
        let sampler = recording.setting.sampler;
        require_accesses(&recording).map_err(|error| complaint(error.to_string()))?;
        let mut output = Output::file_or_standard_output(view.report.output.as_deref())?;
        let symbolizer = symbolizer(&recording, view.symbols.search()?, live.map(|(capture, _)| capture));
        let line_size = recording.setting.line_size << u8::from(view.double_cl);
        let mut status = 0;
        let mut notes = if self.wants_tables() && !sampler.is_timed() {
            let call_graph = flags.call_graph.clone().unwrap_or_default();
            let style = Style {
                node_detail: flags.node_info,
                full_symbols: flags.full_symbols,
                shows_source: !flags.no_source,
                call_graph: call_graph.shape,
            };
            let is_arm = recording.setting.arch == Some(Arch::Arm64);
            let request = TableRequest {
                metric: flags.display.unwrap_or(if is_arm { Metric::PeerHits } else { Metric::AllHitms }),
                keys: if flags.coalesce.is_empty() { vec![Key::Instruction] } else { flags.coalesce.clone() },
                line_size,
                shows_all: flags.show_all,
                stats_only: view.stats,
                shows_source: style.shows_source,
                call_graph: Some(call_graph).filter(|graph| graph.shape != CallGraphShape::Hidden),
            };
            let report = tables(&symbolizer, &request).map_err(|error| complaint(error.to_string()))?;
            output.send(|out| {
                render::c2c::statistics::write(out, &report)?;
                if view.stats { Ok(()) } else { render::c2c::tables::write(out, &report, style) }
            })?;
            report.notes
        } else if view.tui {
            let sources = Sources::new(&view.symbols.search()?, compiled_by(&recording, recorded));
            let mut inspector = Inspector::new(&symbolizer, line_size, &view.comm, sources)
                .map_err(|error| complaint(error.to_string()))?;
            status = browser::browse(&mut inspector)?;
            inspector.findings.notes
        } else {
            let mut report =
                findings(&symbolizer, line_size, &view.comm).map_err(|error| complaint(error.to_string()))?;
            if let Some(request) = view.gate.request()? {
                gate::apply(request, &mut report);
            }
            let stopped = match live {
                Some((_, run)) => view.measure.add_to(&mut report, run, &view.symbols.search()?, self.is_quiet),
                None => None,
            };
            let mut sources = Sources::new(&view.symbols.search()?, compiled_by(&recording, recorded));
            output.send_to_any_reader(|out| match view.report.format.unwrap_or_default() {
                FindingsFormat::Report(Format::Text) => render::c2c::findings::write(out, &report),
                FindingsFormat::Report(Format::Json) => json_document(out, &report),
                FindingsFormat::Report(Format::Html) => {
                    render::html::c2c::write(out, &report, &mut sources, &command_line())
                }
                FindingsFormat::Alerts(format) => {
                    format.write(out, &|checkout| render::alerts::c2c::alerts(&report, checkout))
                }
            })?;
            status = stopped.unwrap_or(conclude(report.gate.as_ref(), report.cannot_judge.as_deref(), &view.report)?);
            if joins_standard_error(&view.report) { Vec::new() } else { report.notes }
        };
        if self.wants_tables() && sampler.is_timed() {
            notes.push(format!(
                "These are the findings, not perf's tables: {} samples do not have the HITMs, cache levels and \
                 latencies that the tables need. So --stdio, --stats and the flags that shape the tables have no \
                 effect here.",
                sampler.name()
            ));
        }
        if self.is_verbose {
            notes.push(format!("Events: {}. Cache lines have {line_size} bytes.", recording.event_names.join(", ")));
        }
        Notes::new(if self.is_quiet { NoteStyle::Silent } else { NoteStyle::Prose }, notes).print_new();
        Ok(status)
    }
}
