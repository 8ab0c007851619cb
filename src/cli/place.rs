//! `percache place`

use std::ffi::OsString;

use clap::Args;

use super::flags::{Format, ReportFlags, command_line, usage};
use super::notes::{NoteStyle, Notes};
use super::output::Output;
use super::overwrite;
use super::progress::Bar;
use crate::commands::compare::CompareError;
use crate::commands::place::{Experiment, PlaceError, plan};
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::render::{self, json_document};

#[derive(Args, Debug)]
#[command(after_help = "Examples:
  percache place -- ./server --requests 100000
  percache place --cpus 4 -r 20 --format html -o place.html -- ./server
  percache place --dry-run")]
pub struct PlaceArgs {
    /// Measure each placement this many times [default: 4 to 10, until the answer is clear]
    #[arg(short, long, alias = "runs", value_name = "N", value_parser = clap::value_parser!(u32).range(2..=100_000))]
    repeat: Option<u32>,
    /// The number of CPUs in each placement [default: the cores of one last-level cache]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
    /// List the placements, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Send what the command prints to standard error
    #[arg(long)]
    show_output: bool,
    #[command(flatten)]
    report: ReportFlags,
    /// The command to run. It gets no input, and must do the same work each time
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: &PlaceArgs, machine: &Machine, tables: &Tables) -> anyhow::Result<u8> {
    if args.command.is_empty() && !args.dry_run {
        return usage("there is no command to place\nGive one after --, or list the placements with --dry-run.");
    }
    args.report.check_page_destination()?;
    overwrite::spare_command(args.report.output.as_deref(), &args.command)?;
    // Open the output first, so that a bad path is reported before the runs rather than after them.
    let mut output = Output::file_or_standard_output(args.report.output.as_deref())?;
    let outcome = plan(machine, args.cpus.map(|size| size as usize)).and_then(|report| {
        if args.dry_run {
            return Ok((report, None));
        }
        let (bar, shows_output) = (Bar::of_runs(!args.show_output), args.show_output);
        let (rounds, progress) = (args.repeat.map(|rounds| rounds as usize), &|done, most| bar.show(done, most));
        Experiment { machine, tables, command: &args.command, rounds, shows_output, progress }.measure(report)
    });
    let notes = Notes::new(NoteStyle::Prose, Vec::new());
    let (report, stopped) = match outcome {
        Ok(outcome) => outcome,
        Err(error @ PlaceError::Stopped { status }) => {
            notes.print("percache: ", &error.to_string());
            return Ok(status);
        }
        Err(error @ PlaceError::TooManyCpus(..)) => return usage(error.to_string()),
        Err(PlaceError::Run(CompareError::Stat(error))) => return Err(error.into()),
        Err(error) => return Err(error.into()),
    };
    output.send(|out| match args.report.format.unwrap_or_default() {
        Format::Text => render::place::text(out, &report),
        Format::Json => json_document(out, &report),
        Format::Html => render::html::place::write(out, &report, &command_line()),
    })?;
    Notes::new(NoteStyle::Prose, report.notes).print_new();
    Ok(stopped.unwrap_or(0))
}
