//! The command line: a file for each command. Nothing else prints.

mod c2c;
mod compare;
mod doctor;
mod export;
mod flags;
mod input;
mod keys;
mod list;
mod mem;
mod notes;
mod output;
mod record;
mod samples;
mod serve;
mod stat;
mod summary;
mod tables;
mod terminal;
mod top;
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
            Command::new("mem").about(mem::ABOUT).defer(mem::describe),
            Command::new("c2c").about(c2c::ABOUT).defer(c2c::describe),
            Command::new("compare").about(compare::ABOUT).defer(compare::describe),
            Command::new("top").about(top::ABOUT).defer(top::describe),
            Command::new("serve").about(serve::ABOUT).defer(serve::describe),
            Command::new("export").about(export::ABOUT).defer(export::describe),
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum StatAction {
    Record,
    Report,
}

/// perf's `record` and `report` stand where the command would, with flags on either side, and may be
/// cut to three letters. This takes the word out. After `--` it is a program's name.
fn take_stat_action(words: &mut Vec<OsString>) -> Option<StatAction> {
    let action = |word: &OsString| {
        let names = [("record", StatAction::Record), ("report", StatAction::Report)];
        names
            .into_iter()
            .find(|(name, _)| word.len() > 2 && name.as_bytes().starts_with(word.as_encoded_bytes()))
            .map(|(_, action)| action)
    };
    let starts_command = |position: usize| {
        let lenient = command().ignore_errors(true).try_get_matches_from(&words[..=position]).ok();
        lenient.is_some_and(|matches| {
            matches
                .subcommand_matches("stat")
                .and_then(|stat| stat.get_raw("command"))
                .is_some_and(|command| command.len() == 1)
        })
    };
    let candidates = words.iter().enumerate().skip(2).take_while(|(_, word)| *word != "--" && words[1] == "stat");
    let (position, found) = candidates
        .filter_map(|(position, word)| Some((position, action(word)?)))
        .find(|(position, _)| starts_command(*position))?;
    words.remove(position);
    Some(found)
}

fn dispatch(mut words: Vec<OsString>) -> anyhow::Result<u8> {
    match words.get(1).and_then(|word| word.to_str()) {
        Some("mem") => return mem::run(&words[2..]),
        Some("c2c") => return c2c::run(&words[2..]),
        _ => {}
    }
    let action = take_stat_action(&mut words);
    if action == Some(StatAction::Report) {
        let report = Command::new("percache stat report")
            .about("Print a recording as its run printed it, or regroup it")
            .no_binary_name(true);
        return stat::report::run(&perf_style::<stat::report::ReportArgs>(report).try_get_matches_from(&words[2..])?)
            .map(|()| 0);
    }
    let as_record = |stat: Command| {
        stat.about("Count events, and save the run as perf.data")
            .override_usage("percache stat record [OPTIONS] [COMMAND]...")
    };
    let command = if action.is_some() { command().mut_subcommand("stat", as_record) } else { command() };
    let matches = command.try_get_matches_from(words)?;
    let machine = Machine::local(sys::mount_private_tracefs);
    let tables = Tables::of(&machine);
    match matches.subcommand() {
        Some(("stat", matches)) => return stat::run(matches, action.is_some(), &machine, &tables),
        Some(("summary", matches)) => {
            return summary::run(&FromArgMatches::from_arg_matches(matches)?, &machine, &tables);
        }
        Some(("compare", matches)) => return compare::run(matches, &machine, &tables),
        Some(("top", matches)) => return top::run(matches, &machine, &tables),
        Some(("serve", matches)) => return serve::run(matches, &machine, &tables),
        Some(("export", matches)) => return export::run(matches, &machine, &tables),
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
