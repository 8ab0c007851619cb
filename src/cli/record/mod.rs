//! `mem record` and `c2c record`, and the forms of `mem` and `c2c` that record and report in one step.
//!
//! The one-step form records to a temporary file and then reports on it, so its results cannot differ from those of
//! `record` followed by `report`.

mod args;
mod refused;
mod request;
mod words;

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use self::args::RecordFlags;
use super::c2c::measure::refuse_measure;
use super::failure::FAILED_GATE;
use super::flags::{ReportFlags, UsageError, lasting, perf_style, usage, without_action};
use super::format::FindingsFormat;
use super::notes::{NoteStyle, Notes};
use super::output::{Output, ReaderLeft, recording_destination};
use super::overwrite;
use super::samples::{DownloadFlag, open_recording, symbolizer};
use super::type_flag::TypeFlag;
use crate::collect::sampling::memory_events::MemoryPmus;
use crate::collect::sampling::{self, Capture, Kinds, Observer, Outcome, Request, SamplingError};
use crate::commands::sharing_cost::FirstRun;
use crate::event::Resolver;
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::note::{Note, NoteKind};
use crate::perfdata::{Destination, PerfDataError, Sampler};
use crate::render::text;
use crate::symbols::Search;
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Mem,
    C2c,
}

#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
struct RecordArgs {
    /// Write to this file, or - for a pipe [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    measure: Option<Option<String>>,
    #[command(flatten)]
    downloads: DownloadFlag,
    #[command(flatten)]
    flags: RecordFlags,
}

#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
struct OneStepArgs<View: Args> {
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    flags: RecordFlags,
}

/// The flags of a report, as the one-step form has them.
pub trait View: Args + FromArgMatches {
    const TOOL: Tool;

    fn report_flags(&self) -> &ReportFlags<FindingsFormat>;
    fn is_gate(&self) -> bool;
    /// Checks for the mistakes that can be found before anything is recorded.
    fn check(&self) -> anyhow::Result<()>;
    /// Checks that the report's flags suit what is to be recorded.
    fn check_request(&self, _: &Request) -> anyhow::Result<()> {
        Ok(())
    }
    /// Checks that the other flags allow `--type` to name a struct.
    fn check_type_name(&self) -> anyhow::Result<()> {
        Ok(())
    }
    /// Shows the report, and returns the exit status. `complaint` makes an error by putting the file's name before a
    /// problem.
    fn show(&self, recorded: Recorded, complaint: &dyn Fn(String) -> anyhow::Error) -> anyhow::Result<u8>;
}

/// A recording that has just been made, with those of its flags that mean something to a report.
pub struct Recorded {
    pub file: File,
    pub capture: Capture,
    pub run: FirstRun,
    pub kinds: Kinds,
    /// The struct that `--type` names.
    pub type_name: Option<String>,
    pub physical: bool,
    pub page_sizes: bool,
    pub is_quiet: bool,
}

impl Tool {
    fn name(self) -> &'static str {
        if self == Self::Mem { "mem" } else { "c2c" }
    }

    fn letters(self) -> words::Letters {
        if self == Self::Mem { words::OF_MEM } else { words::OF_C2C }
    }

    pub fn describe_record(self) -> Command {
        words::with_letters(self.record_command(), self.letters())
    }

    /// Builds the command without the short flags that differ between `mem` and `c2c`. `with_letters` adds those.
    fn record_command(self) -> Command {
        let name = self.name();
        let examples = format!(
            "Examples:\n  percache {name} record -- ./server\n  percache {name} record -g --pid 4210 -- sleep 10\n\n\
             After --, flags are those of `perf record`, as in: percache {name} record -- -a -g sleep 1"
        );
        let command = Command::new(lasting(format!("percache {name} record"))).no_binary_name(true);
        refused::add(perf_style::<RecordArgs>(command.about("Sample loads and stores, and save them as perf.data")))
            .after_help(examples)
    }
}

/// Builds the one-step command, also without the short flags that differ between `mem` and `c2c`.
fn one_step_command<V: View>(command: Command) -> Command {
    let name = V::TOOL.name();
    let usage = format!(
        "percache {name} [OPTIONS] -- COMMAND...\n       percache {name} [OPTIONS] --pid PIDS|-a [-- COMMAND...]\n       \
         percache {name} record [OPTIONS] [COMMAND]...\n       percache {name} report [OPTIONS]"
    );
    let examples = format!(
        "Examples:\n  percache {name} -- ./server\n  percache {name} --pid 4210 -- sleep 10\n\n\
         `percache {name} record` saves the samples instead, and `percache {name} report` shows them; see their --help."
    );
    refused::add(perf_style::<OneStepArgs<V>>(command))
        .override_usage(usage)
        .after_help(examples)
        .arg_required_else_help(true)
}

/// Builds the complete one-step command, for the program's help.
pub fn describe<V: View>(command: Command) -> Command {
    words::with_letters(one_step_command::<V>(command), V::TOOL.letters())
}

/// Runs `record` or the one-step form. `words` are those after `mem` or `c2c`, and must not be a `report` command.
pub fn run<V: View>(about: &'static str, words: &[OsString]) -> anyhow::Result<u8> {
    let tool = V::TOOL;
    if let Some(words) = without_action(words, "record", &tool.describe_record()) {
        let args: RecordArgs = parsed(&words::parse(tool.record_command(), tool.letters(), &words)?)?;
        return record_to_file(tool, &args);
    }
    let command = one_step_command::<V>(
        Command::new(lasting(format!("percache {}", tool.name()))).about(about).no_binary_name(true),
    );
    record_and_report::<V>(&parsed(&words::parse(command, tool.letters(), words)?)?)
}

fn parsed<Flags: FromArgMatches>(matches: &ArgMatches) -> anyhow::Result<Flags> {
    refused::complaint(matches).map_or_else(|| Ok(Flags::from_arg_matches(matches)?), usage)
}

struct Printer {
    notes: Notes,
    is_verbose: bool,
}

impl Observer for Printer {
    fn note(&mut self, note: Note) {
        self.notes.add(note);
        self.notes.print_new();
    }

    fn progress(&mut self, text: &str) {
        self.notes.print("", text);
    }

    fn detail(&mut self, text: &str) {
        if self.is_verbose {
            self.notes.print("event: ", text);
        }
    }
}

impl Printer {
    fn new(flags: &RecordFlags) -> Self {
        let style = if flags.recorder.quiet { NoteStyle::Silent } else { NoteStyle::Prose };
        Self { notes: Notes::new(style, Vec::new()), is_verbose: flags.recorder.verbose > 0 }
    }
}

fn by_kind(error: SamplingError) -> anyhow::Error {
    match error {
        SamplingError::Usage(message) => UsageError(message).into(),
        SamplingError::Event(error) => error.into(),
        SamplingError::Write { cause, .. } if cause.kind() == std::io::ErrorKind::BrokenPipe => ReaderLeft.into(),
        other => other.into(),
    }
}

/// Lists the memory events for `-e list`. As in perf, the list goes to standard error.
fn list_events(machine: &Machine, for_sharing: bool, is_verbose: bool) -> anyhow::Result<()> {
    let pmus = MemoryPmus::find(machine).map_err(by_kind)?;
    Output::standard_error().send(|out| {
        pmus.names().iter().try_for_each(|&(name, kinds)| match pmus.events(kinds, None, for_sharing) {
            Ok(events) if is_verbose => writeln!(out, "{name:13}{:25}: available", events.join(",")),
            Ok(_) => writeln!(out, "{name:13}: available"),
            Err(_) => writeln!(out, "{name}"),
        })
    })
}

/// Makes the recording. Returns `None` for `-e list` and `--dry-run`, which record nothing.
fn record(flags: &RecordFlags, request: &Request, printer: &mut Printer) -> anyhow::Result<Option<Outcome>> {
    let machine = Machine::local(sys::mount_private_tracefs);
    let tables = Tables::of(&machine);
    let resolver = Resolver::new(&machine, &tables, None);
    if request.events.iter().any(|list| list == "list") {
        return list_events(&machine, request.for_sharing, printer.is_verbose).map(|()| None);
    } else if flags.recorder.dry_run {
        return sampling::check(&resolver, request).map(|()| None).map_err(by_kind);
    }
    if flags.target.all_cpus && flags.target.wants_tasks() {
        printer.note("-a is overruled by --pid and --tid: only those tasks are sampled.".to_owned().into());
    }
    if flags.events.types.is_some() && TypeFlag::name(&flags.events.types).is_none() && !request.events.is_empty() {
        printer.note("--type is overruled by -e, which chooses the events.".to_owned().into());
    }
    sampling::record(&resolver, request, printer).map(Some).map_err(by_kind)
}

fn summary(Outcome { sampler, counts, .. }: &Outcome, destination: &Destination) -> String {
    let samples = text::many(counts.samples, "sample");
    let what = match sampler {
        Sampler::Spe => format!("{} of Arm SPE trace", text::bytes(counts.trace_bytes)),
        Sampler::Timer | Sampler::Ptrace => format!("{samples} by {}", sampler.name()),
        _ => samples,
    };
    format!("Recorded {what} to {destination} ({}).", text::bytes(counts.file_bytes))
}

/// Returns what went wrong with any downloads.
fn keep_names(file: &File, search: Search, capture: &Capture) -> Result<Vec<String>, PerfDataError> {
    let recording = open_recording(file.try_clone()?)?;
    let program = symbolizer(&recording, search, Some(capture));
    sampling::keep_names(&program, file)?;
    Ok(if program.may_download() { program.notes() } else { Vec::new() })
}

fn refuse_type_name(flags: &RecordFlags) -> anyhow::Result<()> {
    let Some(name) = TypeFlag::name(&flags.events.types) else { return Ok(()) };
    usage(format!(
        "invalid value '{}' for --type, which here takes load, store or both\n\
         For the layout of a struct, give its name to `percache mem report --type`.",
        text::printable(name)
    ))
}

fn record_to_file(tool: Tool, RecordArgs { output, measure, downloads, flags }: &RecordArgs) -> anyhow::Result<u8> {
    if measure.is_some() {
        return refuse_measure("record");
    }
    refuse_type_name(flags)?;
    let search = Search { debuginfod: downloads.client()?, ..Search::default() };
    let destination = recording_destination(tool.name(), output.as_deref(), &flags.command)?;
    let (request, mut printer) = (request::request(tool, flags, destination)?, Printer::new(flags));
    let Some(outcome) = record(flags, &request, &mut printer)? else { return Ok(0) };
    let kept = outcome.file.as_ref().filter(|file| file.metadata().is_ok_and(|file| file.is_file()));
    if kept.is_none() && downloads.debuginfod {
        printer.note(
            "--debuginfod is not used, because names cannot be stored in a pipe. Give the flag to the report \
             instead."
                .to_owned()
                .into(),
        );
    }
    match kept.map_or(Ok(Vec::new()), |file| keep_names(file, search, &outcome.capture)) {
        Ok(notes) => notes.into_iter().for_each(|note| printer.note(note.into())),
        Err(problem) => printer.note(format!(
            "Function and field names could not be stored, so reports will need the original binaries: the recording \
             {problem}"
        ).into()),
    }
    printer.progress(&summary(&outcome, &request.destination));
    Ok(outcome.status)
}

fn record_and_report<V: View>(OneStepArgs { view, flags }: &OneStepArgs<V>) -> anyhow::Result<u8> {
    let has_target = !flags.command.is_empty() || flags.target.wants_tasks() || flags.target.wants_cpus();
    if !has_target && !flags.events.event.iter().any(|list| list == "list") {
        let name = V::TOOL.name();
        return usage(format!(
            "there is nothing to sample\nGive a command after --, or --pid or -a. `percache {name} report` shows a recording."
        ));
    }
    view.check()?;
    match TypeFlag::name(&flags.events.types) {
        Some(_) if V::TOOL == Tool::Mem => view.check_type_name()?,
        _ => refuse_type_name(flags)?,
    }
    let output = view.report_flags().output.as_deref();
    overwrite::spare_command(output, &flags.command)?;
    Output::check(output)?;
    let request = Request {
        diverts_output: view.report_flags().needs_standard_output(),
        favours_new_programs: view.is_gate(),
        ..request::request(V::TOOL, flags, Destination::Temporary)?
    };
    view.check_request(&request)?;
    // The recorder keeps quiet about what the report is going to say on the same screen.
    let mut printer = Printer::new(flags);
    printer.notes.withhold(NoteKind::Loss);
    if view.report_flags().prints_text() {
        printer.notes.withhold(NoteKind::NoMemoryPmu);
    }
    let run = FirstRun::begin(&request.command);
    let Some(Outcome { status, file: Some(file), capture, .. }) = record(flags, &request, &mut printer)? else {
        return Ok(0);
    };
    let recorded = Recorded {
        file,
        capture,
        run: run.end(status),
        kinds: request.kinds,
        type_name: TypeFlag::name(&flags.events.types).map(str::to_owned),
        physical: flags.samples.phys_data,
        page_sizes: flags.samples.data_page_size,
        is_quiet: flags.recorder.quiet,
    };
    match view.show(recorded, &|problem| anyhow!("the recording {problem}")) {
        Ok(of_report) if of_report == FAILED_GATE || status == 0 => Ok(of_report),
        Err(error) if !error.is::<ReaderLeft>() => {
            printer.notes.print_withheld();
            Err(error)
        }
        _ => Ok(status),
    }
}
