//! The list of commands, from which clap's description of the program is built.

use clap::{Args, Command};

use super::flags::perf_style;
use super::{
    c2c, compare, completions, doctor, export, list, man, mem, place, serve, stat, summary, tables, top, topology,
};

type AddFlags = fn(Command) -> Command;

const COMMANDS: [(&str, &str, AddFlags); 15] = [
    (
        "summary",
        "Show how well each cache serves a command, a process or the machine",
        perf_style::<summary::SummaryArgs>,
    ),
    ("stat", "Count events, for the machine or for each cache", perf_style::<stat::StatArgs>),
    ("mem", mem::ABOUT, mem::describe),
    ("c2c", c2c::ABOUT, c2c::describe),
    ("compare", compare::ABOUT, compare::describe),
    ("place", "Find the CPUs on which a command runs fastest", perf_style::<place::PlaceArgs>),
    ("top", top::ABOUT, top::describe),
    ("serve", serve::ABOUT, serve::describe),
    ("export", export::ABOUT, export::describe),
    ("list", "Show the events that can be counted here", perf_style::<list::ListArgs>),
    ("topology", "Show which CPUs share which cache", perf_style::<topology::TopologyArgs>),
    ("doctor", "Show what works on this machine, and how to enable the rest", perf_style::<doctor::DoctorArgs>),
    (
        "tables",
        "Import event descriptions, tables for newer CPUs, or your own events and metrics",
        tables::TablesArgs::augment_args,
    ),
    (
        "completions",
        "Print a shell script that completes flags and event names",
        completions::CompletionArgs::augment_args,
    ),
    ("man", "Write the man pages to a folder", man::ManArgs::augment_args),
];

pub fn is_command(word: &str) -> bool {
    COMMANDS.iter().any(|(name, ..)| *name == word)
}

fn program(with_flags: fn(Command, AddFlags) -> Command) -> Command {
    Command::new("percache")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Shows what the caches of a Linux machine are doing")
        .after_help("Examples:\n  percache c2c -- ./server\n  percache summary -- ./server\n  percache doctor")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(COMMANDS.map(|(name, about, flags)| with_flags(Command::new(name).about(about), flags)))
}

/// Returns the program's description for parsing. A command's flags are built only if that command runs. `record` and
/// `report` are left out, since perf allows flags on either side of them and clap does not.
pub fn for_parsing() -> Command {
    program(Command::defer)
}

/// Every command with all its flags, for completions and man pages.
pub fn in_full() -> Command {
    let add = |command: Command, [record, report]: [Command; 2]| {
        let named = [record.name("record"), report.name("report")];
        command.subcommands(named.map(|action| action.no_binary_name(false))).disable_help_subcommand(true)
    };
    let stat_actions = [stat::action::describe_record(Command::new("record")), stat::report::command()];
    program(|command, flags| flags(command))
        .mut_subcommand("stat", |command| add(command, stat_actions))
        .mut_subcommand("mem", |command| add(command, mem::actions()))
        .mut_subcommand("c2c", |command| add(command, c2c::actions()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_examples(command: &Command, line: &str) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = help.split_once("Example").map_or("", |(_, examples)| examples);
        assert!(examples.contains(line), "the help of `{line}` has no example of it");
        command.get_subcommands().filter(|inner| !inner.is_hide_set()).for_each(|inner| {
            check_examples(inner, &format!("{line} {}", inner.get_name()));
        });
    }

    #[test]
    fn every_help_has_an_example() {
        check_examples(&in_full(), "percache");
    }
}
