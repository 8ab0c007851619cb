//! Parses the command lines of `mem record` and `c2c record`, in which one letter can have two meanings.
//!
//! perf passes the flags after `--` on to `perf record`, whose letters differ: `-t` is `--type` to `mem`, but `--tid`
//! to `perf record`. So those flags are parsed first, with `perf record`'s letters, and rewritten with their long
//! names. The whole line then has a single meaning, and is parsed again.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Command};

/// Pairs of a flag's ID and its short letter.
pub type Letters = &'static [(&'static str, char)];

pub const OF_MEM: Letters = &[
    ("types", 't'),
    ("phys_data", 'p'),
    ("all_kernel", 'K'),
    ("all_user", 'U'),
    ("clockid", 'k'),
    ("refused-uid", 'u'),
];
pub const OF_C2C: Letters = &[("pid", 'p'), ("tid", 't'), ("all_kernel", 'k'), ("all_user", 'u'), ("ldlat", 'l')];
const OF_RECORD: Letters = &[("pid", 'p'), ("tid", 't'), ("clockid", 'k'), ("refused-uid", 'u')];

pub fn with_letters(command: Command, letters: Letters) -> Command {
    command.mut_args(|flag| match letters.iter().find(|(id, _)| flag.get_id() == id) {
        Some((_, letter)) => flag.short(*letter),
        None => flag,
    })
}

/// The flags that were given, by their long names, and then `--` and the command.
fn spelt_out(command: &Command, matches: &ArgMatches) -> Vec<OsString> {
    let is_given = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
    let mut words: Vec<OsString> = Vec::new();
    for flag in command.get_arguments().filter(|flag| !flag.is_positional() && is_given(flag.get_id().as_str())) {
        let id = flag.get_id().as_str();
        let name =
            flag.get_long().map_or_else(|| format!("-{}", flag.get_short().unwrap_or('-')), |long| format!("--{long}"));
        match flag.get_action() {
            ArgAction::SetTrue => words.push(name.into()),
            ArgAction::Count => words.extend(vec![name.into(); matches.get_count(id).into()]),
            _ => words.extend(matches.get_raw_occurrences(id).into_iter().flatten().map(|values| {
                let mut word = OsString::from(format!("{name}="));
                word.push(values.collect::<Vec<_>>().join(",".as_ref()));
                word
            })),
        }
    }
    words.push("--".into());
    words.extend(matches.get_raw("command").into_iter().flatten().map(OsString::from));
    words
}

/// Whether these words are all flags and their values, so that the workload's command has not started yet.
fn are_flags(command: &Command, words: &[OsString]) -> bool {
    command.clone().try_get_matches_from(words).is_ok_and(|matches| !matches.contains_id("command"))
}

/// Rewrites perf's `-z9` as `-z=9`, since clap needs an equals sign before an optional value.
fn with_levels_apart(command: &Command, words: &[OsString]) -> Vec<OsString> {
    let mut apart: Vec<OsString> = Vec::new();
    for word in words {
        let level = word.to_str().and_then(|word| word.strip_prefix("-z")).filter(|level| level.parse::<u8>().is_ok());
        let is_flag = |_: &&str| !apart.iter().any(|word| word == "--") && are_flags(command, &apart);
        apart.push(level.filter(is_flag).map_or(word.clone(), |level| format!("-z={level}").into()));
    }
    apart
}

/// Parses the words. `command` must not have the short flags in `letters` yet.
pub fn parse(command: Command, letters: Letters, words: &[OsString]) -> Result<ArgMatches, clap::Error> {
    let own = with_letters(command.clone(), letters);
    let mut words = with_levels_apart(&own, words);
    let dashes = words.iter().position(|word| word == "--").filter(|&position| {
        words.get(position + 1).is_some_and(|next| next.as_encoded_bytes().starts_with(b"-"))
            && are_flags(&own, &words[..position])
    });
    if let Some(position) = dashes {
        let record = with_letters(command, OF_RECORD);
        let passed = record.clone().try_get_matches_from(with_levels_apart(&record, &words[position + 1..]))?;
        words.splice(position.., spelt_out(&record, &passed));
    }
    own.try_get_matches_from(words)
}
