//! The flags of `perf report` that `mem report` knows only in order to refuse them by name.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

/// Groups of flags, each written as `name` or `name/letter`, with the reason for refusing them.
const REFUSED: [(&str, &str); 10] = [
    (
        "call-graph/g children inverted/G max-stack ignore-callees parent exclude-other inline show-ref-call-graph \
         unwind-style",
        "mem report shows no call chains\nUse `percache c2c report -g`, or perf.",
    ),
    ("branch-stack/b branch-history stitch-lbr total-cycles", "percache reads no branch stacks\nUse perf for them."),
    (
        "disassembler-style/M source no-source asm-raw objdump prefix prefix-strip percent-type",
        "percache shows no disassembly\nUse `perf annotate`.",
    ),
    (
        "tui gtk symbol-filter samples stdio-color",
        "percache has no interactive or coloured tables\nLeave it out; --stdio prints perf's tables.",
    ),
    (
        "header header-only show-info/I stats tasks mmaps dump-raw-trace raw-trace disable-order threads pretty",
        "mem report shows only samples, not a recording's other records\nUse -D for the samples, or `perf report`.",
    ),
    (
        "hierarchy/H column-widths/w group group-sort-idx no-skip-empty full-source-path ns time-quantum no-demangle \
         demangle-kernel",
        "percache has one layout for perf's tables\nLeave it out; -s, -F and -x shape the tables.",
    ),
    (
        "switch-on switch-off show-on-off-events socket-filter parallelism",
        "percache has no such filter\nSelect samples with --time or -C.",
    ),
    ("latency", "it weighs samples by wall-clock time, but mem report weighs them by cycles\nLeave it out."),
    (
        "kallsyms ignore-vmlinux modules/m addr2line addr2line-style",
        "percache finds and reads symbols itself\nName the recorded files with -k or --symfs.",
    ),
    ("itrace", "percache makes one memory sample of each SPE record\nLeave it out."),
];

#[derive(Debug, Default)]
pub struct RefusedFlags {
    /// For the first that was given.
    pub complaint: Option<String>,
}

fn flags() -> impl Iterator<Item = (&'static str, Option<char>, &'static str)> {
    REFUSED.into_iter().flat_map(|(flags, why)| {
        flags.split(' ').map(move |flag| {
            let (name, letter) = flag.split_once('/').unwrap_or((flag, ""));
            (name, letter.chars().next(), why)
        })
    })
}

impl Args for RefusedFlags {
    fn augment_args(command: Command) -> Command {
        command
            .args(flags().map(|(name, letter, _)| Arg::new(name).long(name).short(letter).num_args(0..=1).hide(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RefusedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let complaint = flags().find(|(name, ..)| matches.contains_id(name)).map(|(name, letter, why)| {
            format!(
                "{}--{name} is not supported: {why}",
                letter.map(|letter| format!("-{letter}/")).unwrap_or_default()
            )
        });
        Ok(Self { complaint })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
