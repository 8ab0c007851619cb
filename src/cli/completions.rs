//! `percache completions`, and the answers that its scripts ask for.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Args, Command, ValueEnum, ValueHint};
use clap_complete::env::{Bash, EnvCompleter, Fish, Zsh};
use clap_complete::{ArgValueCompleter, CompleteEnv, CompletionCandidate};

use super::output::Output;
use crate::event::catalog::{Catalog, Category};
use crate::event_tables::{CACHE_GROUP, Tables};
use crate::machine::Machine;
use crate::sorting::SortedSet;

/// The completion scripts set this environment variable to the name of their shell.
const ASKING_SHELL: &str = "PERCACHE_COMPLETE";

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  source <(percache completions bash)\n  percache completions fish | source")]
pub struct CompletionArgs {
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &CompletionArgs) -> anyhow::Result<()> {
    let shell: &dyn EnvCompleter = match args.shell {
        Shell::Bash => &Bash,
        Shell::Zsh => &Zsh,
        Shell::Fish => &Fish,
    };
    Output::file_or_standard_output(None)?
        .send(|out| shell.write_registration(ASKING_SHELL, "percache", "percache", "percache", out))
}

/// If a shell is asking for completions, prints them and returns true.
pub fn answer(words: &[OsString], program: fn() -> Command) -> anyhow::Result<bool> {
    if words.get(1).is_none_or(|word| word != "--") {
        return Ok(false);
    }
    let completer = CompleteEnv::with_factory(|| with_names(program())).var(ASKING_SHELL);
    Ok(completer.try_complete(words, std::env::current_dir().ok().as_deref())?)
}

fn with_names(command: Command) -> Command {
    let complete = |flag: Arg| match flag.get_id().as_str() {
        "event" => flag.add(ArgValueCompleter::new(|typed: &OsStr| last_of_list(typed, event_names))),
        "metrics" => flag.add(ArgValueCompleter::new(|typed: &OsStr| last_of_list(typed, metric_names))),
        "command" => flag.value_hint(ValueHint::AnyPath),
        _ => flag,
    };
    command.mut_args(complete).mut_subcommands(with_names)
}

type Names = fn(&Machine, &Tables) -> SortedSet<String>;

fn last_of_list(typed: &OsStr, names: Names) -> Vec<CompletionCandidate> {
    let typed = typed.to_string_lossy();
    let (earlier, start) = typed.split_at(typed.rfind([',', '{']).map_or(0, |mark| mark + 1));
    let (machine, start) = (Machine::local(|| None), start.to_lowercase());
    let names = names(&machine, &Tables::of(&machine)).into_iter();
    names.filter(|name| name.to_lowercase().starts_with(&start)).map(|name| format!("{earlier}{name}").into()).collect()
}

fn event_names(machine: &Machine, tables: &Tables) -> SortedSet<String> {
    let catalog = Catalog { machine, tables, each_box: false };
    let mut names = SortedSet::new();
    for category in Category::ALL {
        catalog.events(category, &mut |event| names.extend((!event.deprecated).then(|| event.name.into_owned())));
    }
    names
}

fn metric_names(_: &Machine, tables: &Tables) -> SortedSet<String> {
    let portable = tables.portable_metrics().filter(|row| row.groups == CACHE_GROUP);
    let metrics = tables.metrics().into_iter().chain(portable);
    metrics.flat_map(|metric| metric.groups().chain([metric.name]).map(str::to_owned).collect::<Vec<_>>()).collect()
}
