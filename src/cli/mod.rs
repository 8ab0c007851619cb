//! The command line: a file for each command. Nothing else prints.

mod doctor;
mod flags;
mod list;
mod notes;
mod output;
mod stat;
mod summary;
mod tables;
mod topology;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{Args, Command, FromArgMatches};

use self::flags::{UsageError, perf_style};
use crate::event::EventError;
use crate::machine::Machine;
use crate::render::text::wrapped;
use crate::stat::StatError;
use crate::stat::metrics::MetricError;
use crate::sys;
use crate::table::Tables;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;

/// Each command's flags are only built if it is the one that runs.
fn command() -> Command {
    Command::new("percache")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Shows what the caches of a Linux machine are doing")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            Command::new("summary")
                .about("Show how well each cache serves a command, a process or the machine")
                .defer(perf_style::<summary::SummaryArgs>),
            Command::new("stat")
                .about("Count events, for the machine or for each cache")
                .defer(perf_style::<stat::StatArgs>),
            Command::new("list").about("Show the events that can be counted here").defer(perf_style::<list::ListArgs>),
            Command::new("topology")
                .about("Show which CPUs share which cache")
                .defer(perf_style::<topology::TopologyArgs>),
            Command::new("doctor")
                .about("Show what works here, and how to get the rest")
                .defer(perf_style::<doctor::DoctorArgs>),
            Command::new("tables")
                .about("Import descriptions, newer CPUs, or your own events and metrics")
                .defer(tables::TablesArgs::augment_args),
        ])
}

fn dispatch(words: Vec<OsString>) -> anyhow::Result<u8> {
    let matches = command().try_get_matches_from(words)?;
    let machine = Machine::local(sys::mount_private_tracefs);
    let tables = Tables::of(&machine);
    match matches.subcommand() {
        Some(("stat", matches)) => return stat::run(matches, &machine, &tables),
        Some(("summary", matches)) => {
            return summary::run(&FromArgMatches::from_arg_matches(matches)?, &machine, &tables);
        }
        Some(("list", matches)) => list::run(&FromArgMatches::from_arg_matches(matches)?, &machine, &tables)?,
        Some(("topology", matches)) => topology::run(&FromArgMatches::from_arg_matches(matches)?, &machine)?,
        Some(("doctor", matches)) => doctor::run(&FromArgMatches::from_arg_matches(matches)?, &machine, &tables)?,
        Some(("tables", matches)) => tables::run(&FromArgMatches::from_arg_matches(matches)?, &tables)?,
        _ => unreachable!("clap requires one of the commands"),
    }
    Ok(0)
}

fn is_usage(error: &anyhow::Error) -> bool {
    let of_stat =
        error.downcast_ref().and_then(|error| if let StatError::Event(error) = error { Some(error) } else { None });
    matches!(error.downcast_ref(), Some(MetricError::Unknown { .. }))
        || error.is::<UsageError>()
        || error.downcast_ref().or(of_stat).is_some_and(EventError::is_usage)
}

/// The whole of the `percache` program.
pub fn run_command_line() -> ExitCode {
    let error = match dispatch(std::env::args_os().collect()) {
        Ok(status) => return status.into(),
        Err(error) => error,
    };
    if let Some(error) = error.downcast_ref::<clap::Error>() {
        let _ = error.print();
        return if error.use_stderr() { USAGE.into() } else { ExitCode::SUCCESS };
    }
    // A reader that has seen enough, such as `head`, is no failure.
    if error.is::<output::ReaderLeft>() {
        return ExitCode::SUCCESS;
    }
    let _ = std::io::stderr().write_all(wrapped(&error.to_string(), "percache: ", "  ").as_bytes());
    if is_usage(&error) { USAGE } else { FAILURE }.into()
}
