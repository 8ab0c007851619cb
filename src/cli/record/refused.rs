//! The flags of `perf record` that percache knows only in order to refuse them by name.

use clap::parser::ValueSource;

use crate::cli::flags::lasting;
use clap::{Arg, ArgAction, ArgMatches, Command};

#[derive(Clone, Copy)]
enum Value {
    None,
    Needed,
    Optional,
}

/// A flag's long name, its letter (or a space if it has none), and whether it takes a value.
type Flag = (&'static str, char, Value);

/// Groups of flags, each with the reason for refusing them.
const REFUSED: [(&[Flag], &str); 11] = [
    (
        &[("branch-any", 'b', Value::None), ("branch-filter", 'j', Value::Needed)],
        "percache reads no branch stacks\nRecord call chains with -g, or use perf.",
    ),
    (
        &[
            ("filter", ' ', Value::Needed),
            ("exclude-perf", ' ', Value::None),
            ("setup-filter", ' ', Value::Needed),
            ("uid", ' ', Value::Needed),
        ],
        "percache does not filter samples as it records\nChoose a target with --pid, --tid, -C or -G.",
    ),
    (
        &[("off-cpu", ' ', Value::None), ("off-cpu-thresh", ' ', Value::Needed), ("latency", ' ', Value::None)],
        "it profiles waiting, not memory\nUse perf.",
    ),
    (
        &[
            ("intr-regs", 'I', Value::Optional),
            ("user-regs", ' ', Value::Optional),
            ("raw-samples", 'R', Value::None),
            ("transaction", ' ', Value::None),
            ("namespaces", ' ', Value::None),
            ("all-cgroups", ' ', Value::None),
            ("timestamp-boundary", ' ', Value::None),
        ],
        "no percache report uses the data that it adds\nDrop it, or use perf.",
    ),
    (
        &[("stat", 's', Value::None), ("no-samples", 'n', Value::None), ("running-time", ' ', Value::None)],
        "it records counts\nUse `percache stat record`.",
    ),
    (
        &[
            ("snapshot", 'S', Value::Optional),
            ("aux-sample", ' ', Value::Optional),
            ("overwrite", ' ', Value::None),
            ("tail-synthesize", ' ', Value::None),
        ],
        "percache keeps every sample, not only the latest ones\nSwitch sampling on and off with --control.",
    ),
    (
        &[
            ("switch-output", ' ', Value::Optional),
            ("switch-output-event", ' ', Value::Needed),
            ("switch-max-files", ' ', Value::Needed),
            ("timestamp-filename", ' ', Value::None),
            ("max-size", ' ', Value::Needed),
        ],
        "percache writes one file for the whole run\nKeep it small with -z or -F, or end it with a command such as `sleep 10`.",
    ),
    (
        &[
            ("realtime", 'r', Value::Needed),
            ("no-buffering", ' ', Value::None),
            ("per-thread", ' ', Value::None),
            ("aio", ' ', Value::Optional),
            ("affinity", ' ', Value::Needed),
            ("mmap-flush", ' ', Value::Needed),
            ("threads", ' ', Value::Optional),
        ],
        "it tunes how perf empties its buffers\nDrop it. If samples are lost, give larger buffers with -m.",
    ),
    (
        &[
            ("synth", ' ', Value::Needed),
            ("num-thread-synthesize", ' ', Value::Needed),
            ("proc-map-timeout", ' ', Value::Needed),
        ],
        "percache always reads all the mappings of its target\nDrop it.",
    ),
    (
        &[("vmlinux", ' ', Value::Needed), ("kcore", ' ', Value::None)],
        "the recorder does not need the kernel's ELF file\nGive it to the report instead, with --vmlinux.",
    ),
    (&[("pfm-events", ' ', Value::Needed)], "it needs libpfm\nUse -e with a name from `percache list`."),
];

fn id(long: &str) -> String {
    format!("refused-{long}")
}

/// Adds the refused flags to the command, except for any that it already has.
pub fn add(command: Command) -> Command {
    let flag = |&(long, letter, value): &Flag| {
        let flag = Arg::new(lasting(id(long))).long(long).short((letter != ' ').then_some(letter)).hide(true);
        match value {
            Value::None => flag.action(ArgAction::SetTrue),
            Value::Needed => flag.allow_hyphen_values(true),
            Value::Optional => flag.num_args(0..=1).require_equals(true).default_missing_value(""),
        }
    };
    let is_new = |(long, ..): &&Flag| command.get_arguments().all(|known| known.get_long() != Some(long));
    let flags: Vec<Arg> = REFUSED.iter().flat_map(|(flags, _)| *flags).filter(is_new).map(flag).collect();
    command.args(flags)
}

/// Returns the error message for the first refused flag that was given.
pub fn complaint(matches: &ArgMatches) -> Option<String> {
    let is_given = |long| {
        matches.try_contains_id(&id(long)).is_ok() && matches.value_source(&id(long)) == Some(ValueSource::CommandLine)
    };
    REFUSED.iter().find_map(|(flags, why)| {
        let (long, letter, _) = flags.iter().find(|(long, ..)| is_given(long))?;
        let letter = if *letter == ' ' { String::new() } else { format!("-{letter}/") };
        Some(format!("{letter}--{long} is not supported: {why}"))
    })
}
