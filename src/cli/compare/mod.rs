//! `percache compare`

mod args;
mod operand;

use std::ffi::OsStr;
use std::fs::File;
use std::io::Seek;
use std::path::Path;

use anyhow::bail;
use clap::{ArgMatches, Command, FromArgMatches};

use self::args::{CompareArgs, Compared};
use super::c2c::gate::DEFAULT_THRESHOLD;
use super::flags::{Format, command_line, perf_style, usage};
use super::gate::exit_status;
use super::input::Input;
use super::notes::{NoteStyle, Notes};
use super::output::Output;
use super::overwrite;
use super::progress::Bar;
use super::samples::{open_recording, symbolizer};
use crate::analysis::contention::findings_of;
use crate::analysis::counts::recording::{Replay, ReplayError};
use crate::analysis::gate::{Baseline, GateRequest};
use crate::analysis::locality::{self, Filter, SampleSymbolizer};
use crate::collect::counters::StatError;
use crate::commands::compare::{
    Benchmark, CompareError, Counted, Criteria, Loops, Sampled, compare_commands, compare_counts, compare_findings,
};
use crate::event::syntax::parse_events;
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::render::{self, json_document};
use crate::report::compare::{Comparison, Per};
use crate::report::findings::GateOutcome;

pub const ABOUT: &str = "Show what changed between two commands or two recordings";

const DEFAULT_RUNS: u32 = 10;
const DEFAULT_WARMUPS: u32 = 1;
/// At 95%, one in twenty rows of an unchanged program would be marked, and a table has about ten.
const DEFAULT_CONFIDENCE: f64 = 99.0;

pub fn describe(command: Command) -> Command {
    perf_style::<CompareArgs>(command)
}

fn input(operand: &OsStr) -> Input<'_> {
    Input::choose(Some(Path::new(operand)))
}

pub fn run(matches: &ArgMatches, machine: &Machine, tables: &Tables) -> anyhow::Result<u8> {
    let args = CompareArgs::from_arg_matches(matches)?;
    if !args.surplus.is_empty() {
        return usage(format!(
            "compare takes two commands or two recordings, and got {}\nQuote each command, as in: percache compare './old -n 5' './new -n 5'",
            args.surplus.len() + 2
        ));
    }
    let (operands, path) = ([args.before.as_os_str(), args.after.as_os_str()], args.report.output.as_deref());
    if let Some(path) = path.filter(|path| operands.iter().any(|operand| input(operand).is_file_at(path))) {
        return usage(format!("-o {} would overwrite what is compared\nChoose another file.", path.display()));
    }
    operands.iter().try_for_each(|operand| overwrite::spare_command_line(path, operand))?;
    args.report.check_page_destination()?;
    let notes = Notes::new(NoteStyle::Prose, Vec::new());
    let outcome = match operand::are_recordings(operands)? {
        true => {
            recordings(&args, operands).and_then(|report| Ok((report, None, Output::file_or_standard_output(path)?)))
        }
        false => commands(&args, machine, tables),
    };
    let (report, stopped, mut output) = match outcome.map_err(anyhow::Error::downcast) {
        Ok(outcome) => outcome,
        Err(Ok(error @ CompareError::Stopped { status })) => {
            notes.print("percache: ", &error.to_string());
            return Ok(status);
        }
        Err(Ok(error @ CompareError::UnknownFigure { .. })) => return usage(error.to_string()),
        Err(Ok(CompareError::Stat(StatError::Metric(error)))) => return Err(error.into()),
        Err(Ok(CompareError::Stat(error))) => return Err(error.into()),
        Err(Ok(error)) => return Err(error.into()),
        Err(Err(error)) => return Err(error),
    };
    let (format, colour) = (args.report.format.unwrap_or_default(), output.takes_colour());
    output.send_to_any_reader(|out| match format {
        Format::Text => render::compare::text(out, &report, colour),
        Format::Json => json_document(out, &report),
        Format::Html => render::html::compare::write(out, &report, &command_line()),
    })?;
    report.warnings.iter().for_each(|warning| notes.print("warning: ", warning));
    Notes::new(NoteStyle::Prose, report.notes.clone()).print_new();
    let outcome = report.outcome().unwrap_or(GateOutcome::Passed);
    if outcome != GateOutcome::Passed && !args.report.prints_text() {
        render::compare::gate_sentences(&report).iter().for_each(|(_, sentence)| notes.print("", sentence));
    }
    Ok(stopped.unwrap_or(exit_status(outcome)))
}

fn criteria(args: &CompareArgs) -> Criteria {
    let limits = [&args.fail_above[..], &args.fail_below].concat();
    Criteria { confidence: args.confidence.unwrap_or(DEFAULT_CONFIDENCE), limits }
}

fn commands(
    args: &CompareArgs,
    machine: &Machine,
    tables: &Tables,
) -> anyhow::Result<(Comparison, Option<u8>, Output)> {
    args.refuse_flags_not_for(Compared::Commands)?;
    let runs = args.repeat.unwrap_or(DEFAULT_RUNS);
    let benchmark = Benchmark {
        commands: [args.before.clone(), args.after.clone()],
        events: args.event.clone(),
        metrics: args.metrics.iter().map(|word| word.trim().to_owned()).collect(),
        all_cpus: args.all_cpus,
        runs,
        max_runs: args.max_runs(runs)?,
        warmups: args.warmup.unwrap_or(DEFAULT_WARMUPS),
        pre: args.pre.clone(),
        post: args.post.clone(),
        shows_output: args.show_output,
        per: args.per.unwrap_or(Per::Run),
        per_cache: args.per_cache,
    };
    // Open the output first, so that a bad path is reported before the runs rather than after them.
    let output = Output::file_or_standard_output(args.report.output.as_deref())?;
    let bar = Bar::of_runs(!args.show_output);
    let show_progress = |done, planned| bar.show(done, planned);
    let (report, stopped) = compare_commands(machine, tables, &benchmark, &criteria(args), &show_progress)?;
    Ok((report, stopped, output))
}

enum Opened {
    Counts(Box<Replay>),
    Samples(File),
}

fn open(operand: &OsStr) -> anyhow::Result<Opened> {
    let mut file = operand::open_rewindable(operand)?;
    match Replay::open(file.try_clone()?) {
        Ok(replay) => Ok(Opened::Counts(Box::new(replay))),
        Err(ReplayError::Samples) => Ok(Opened::Samples(file.rewind().map(|()| file)?)),
        Err(error) => Err(input(operand).complaint(error)),
    }
}

fn name(operand: &OsStr) -> String {
    if operand == "-" { "standard input".to_owned() } else { operand.to_string_lossy().into_owned() }
}

fn counted(args: &CompareArgs, operand: &OsStr, mut replay: Replay) -> anyhow::Result<Counted> {
    if !args.metrics.is_empty() {
        replay.replace_metrics(&args.metrics)?;
    } else if !args.event.is_empty() {
        replay.plan.metrics.clear();
    }
    Counted::read(name(operand), replay, args.per_cache).map_err(|error| input(operand).complaint(error))
}

fn sampled(args: &CompareArgs, operand: &OsStr, file: File) -> anyhow::Result<Sampled> {
    let input = input(operand);
    let recording = open_recording(file).map_err(|error| input.complaint(error))?;
    let found = findings_of(&recording, args.symbols.search()?, &args.comm).map_err(|error| input.complaint(error))?;
    let symbolizer = SampleSymbolizer::new(symbolizer(&recording, args.symbols.search()?, None));
    let waits =
        locality::without_overview(&symbolizer, &Filter::default(), 0).map_err(|error| input.complaint(error))?;
    let loops = Loops::new(waits, (!args.comm.is_empty()).then_some(&found.programs));
    Ok(Sampled::new(name(operand), &recording, found, loops))
}

fn recordings(args: &CompareArgs, [before, after]: [&OsStr; 2]) -> anyhow::Result<Comparison> {
    match (open(before)?, open(after)?) {
        (Opened::Counts(old), Opened::Counts(new)) => {
            args.refuse_flags_not_for(Compared::Counts)?;
            let sides = [counted(args, before, *old)?, counted(args, after, *new)?];
            let lists = args.event.iter().map(|list| parse_events(list)).collect::<Result<Vec<_>, _>>();
            let groups = lists.or_else(|error| usage(error.to_string()))?.concat();
            let events: Vec<String> =
                groups.into_iter().flat_map(|group| group.events).map(|event| event.text).collect();
            Ok(compare_counts(&sides, &events, args.per, &criteria(args))?)
        }
        (Opened::Samples(old), Opened::Samples(new)) => {
            args.refuse_flags_not_for(Compared::Findings)?;
            let gate = (!args.fail_on.is_empty()).then(|| GateRequest {
                rules: args.fail_on.iter().map(|verdict| verdict.name()).collect(),
                least_percent: args.threshold.unwrap_or(DEFAULT_THRESHOLD),
                baseline: Baseline::default(),
            });
            Ok(compare_findings(&[sampled(args, before, old)?, sampled(args, after, new)?], gate.as_ref()))
        }
        (first, _) => {
            let [counts, samples] = if matches!(first, Opened::Counts(_)) { [before, after] } else { [after, before] };
            bail!(
                "the recordings are of different kinds: {} holds counts, and {} holds samples\nGive two from `stat record`, or two from `c2c record` or `mem record`.",
                name(counts),
                name(samples)
            )
        }
    }
}
