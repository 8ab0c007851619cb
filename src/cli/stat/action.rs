//! The `record` or `report` after `stat`.

use std::ffi::OsString;

use clap::Command;

use super::StatArgs;
use crate::cli::flags::perf_style;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Record,
    Report,
}

pub fn describe_record(command: Command) -> Command {
    perf_style::<StatArgs>(command)
        .about("Count events, and save the run as perf.data")
        .override_usage("percache stat record [OPTIONS] [COMMAND]...")
        .after_help("Examples:\n  percache stat record --per-cache -- make\n  sudo percache stat record -a -I 1000 -M cache -o host.data sleep 60")
}

/// perf's `record` and `report` stand where the command would, with flags on either side, and may be
/// cut to three letters. This takes the word out. After `--` it is a program's name.
pub fn take(words: &mut Vec<OsString>, program: fn() -> Command) -> Option<Action> {
    let action = |word: &OsString| {
        let names = [("record", Action::Record), ("report", Action::Report)];
        names
            .into_iter()
            .find(|(name, _)| word.len() > 2 && name.as_bytes().starts_with(word.as_encoded_bytes()))
            .map(|(_, action)| action)
    };
    let starts_command = |position: usize| {
        let lenient = program().ignore_errors(true).try_get_matches_from(&words[..=position]).ok();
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
