//! The command line: flags, output streams and exit statuses. No other module prints.
//!
//! Each command has a file or a folder here. It parses its flags into a request, passes that to `commands`, `collect`
//! or `analysis`, and hands the resulting report to `render`.
//!
//! The flags follow perf's, including habits that clap lacks, such as flags on either side of `record`. So `dispatch`
//! looks at some of the words itself before clap does. A flag of perf's that percache does not implement is refused by
//! name, and never ignored.

mod alerts;
mod as_perf;
mod c2c;
mod commands;
mod compare;
mod completions;
mod doctor;
mod export;
mod failure;
mod flags;
mod format;
mod gate;
mod input;
mod keys;
mod list;
mod man;
mod mem;
mod notes;
mod output;
mod overwrite;
mod place;
mod progress;
mod record;
mod repository;
mod samples;
mod serve;
mod stat;
mod summary;
mod tables;
mod terminal;
mod top;
mod topology;
mod type_flag;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::FromArgMatches;

use self::stat::action::{self, Action};
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::sys;

pub fn dispatch(mut words: Vec<OsString>) -> anyhow::Result<u8> {
    if completions::answer(&words, commands::in_full)? || as_perf::is_linked() && as_perf::answer(&mut words)? {
        return Ok(0);
    }
    match words.get(1).and_then(|word| word.to_str()) {
        Some("mem") => return mem::run(&words[2..]),
        Some("c2c") => return c2c::run(&words[2..]),
        _ => {}
    }
    let action = action::take(&mut words, commands::for_parsing);
    let program = match action {
        Some(Action::Report) => return stat::report::run(&words[2..]).map(|()| 0),
        Some(Action::Record) => {
            commands::for_parsing().mut_subcommand("stat", |stat| stat.defer(action::describe_record))
        }
        None if words.get(1).is_some_and(|word| word == "help") => commands::in_full(),
        None => commands::for_parsing(),
    };
    let matches = program.try_get_matches_from(words)?;
    let (name, matches) = matches.subcommand().expect("clap requires a command");
    let machine = Machine::local(sys::mount_private_tracefs);
    let tables = Tables::of(&machine);
    match name {
        "stat" => return stat::run(matches, action.is_some(), &machine, &tables),
        "summary" => return summary::run(&FromArgMatches::from_arg_matches(matches)?, &machine, &tables),
        "compare" => return compare::run(matches, &machine, &tables),
        "place" => return place::run(&FromArgMatches::from_arg_matches(matches)?, &machine, &tables),
        "top" => return top::run(matches, &machine, &tables),
        "serve" => return serve::run(matches, &machine, &tables),
        "export" => return export::run(matches, &machine, &tables),
        "doctor" => return doctor::run(&FromArgMatches::from_arg_matches(matches)?, &machine, &tables),
        "list" => list::run(&FromArgMatches::from_arg_matches(matches)?, &machine, &tables)?,
        "topology" => topology::run(&FromArgMatches::from_arg_matches(matches)?, &machine)?,
        "tables" => tables::run(&FromArgMatches::from_arg_matches(matches)?, &tables)?,
        "completions" => completions::run(&FromArgMatches::from_arg_matches(matches)?)?,
        "man" => man::run(&FromArgMatches::from_arg_matches(matches)?, commands::in_full())?,
        _ => unreachable!("clap knows no other command"),
    }
    Ok(0)
}

/// The whole of the `percache` program.
pub fn run_command_line() -> ExitCode {
    let fail = |error| {
        let own_status = failure::report(&error);
        as_perf::failure_status(&error).unwrap_or(own_status)
    };
    dispatch(std::env::args_os().collect()).unwrap_or_else(fail).into()
}
