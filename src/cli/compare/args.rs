//! The flags of `percache compare`.

use std::ffi::OsString;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::cli::c2c::gate::VERDICTS;
use crate::cli::flags::{ReportFlags, one_of, percentage, usage};
use crate::cli::samples::SymbolFlags;
use crate::cli::stat::cache_level;
use crate::commands::compare::Limit;
use crate::machine::CacheLevel;
use crate::report::compare::{Direction, Per};
use crate::report::findings::Verdict;

const MAX_RUNS: i64 = 100_000;
/// By default, a gate may take this many times the runs that were asked for.
const RUNS_FACTOR: u32 = 10;
const PER: [(&str, Per); 2] = [("run", Per::Run), ("second", Per::Second)];
const COUNTS: &str = "Commands and stat recordings";
const COMMANDS: &str = "Commands";
const FINDINGS: &str = "c2c recordings";

#[derive(Args, Debug)]
#[command(after_help = "Examples:
  percache compare './old input.txt' './new input.txt'
  percache compare -r 20 -e instructions,cache-misses --fail-above cache-misses=5% ./old ./new
  percache compare before.data after.data")]
pub struct CompareArgs {
    /// A command, in quotes if it has arguments, or a recording
    pub before: OsString,
    /// A second command, or a second recording
    pub after: OsString,
    #[arg(hide = true)]
    pub surplus: Vec<OsString>,
    #[command(flatten)]
    pub report: ReportFlags,

    /// Events to count, or to pick from the recordings
    #[arg(short, long, value_name = "EVENTS", help_heading = COUNTS)]
    pub event: Vec<String>,
    /// Metrics or groups of them, such as cache
    #[arg(short = 'M', long, value_name = "METRICS", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new(), help_heading = COUNTS)]
    pub metrics: Vec<String>,
    /// Exit with 3 if the event rises significantly, and by more than this. It can be repeated
    #[arg(long, value_name = "EVENT=PERCENT", value_parser = |text: &str| Limit::parse(text, Direction::Above), help_heading = COUNTS)]
    pub fail_above: Vec<Limit>,
    /// Like --fail-above, for an event that falls
    #[arg(long, value_name = "EVENT=PERCENT", value_parser = |text: &str| Limit::parse(text, Direction::Below), help_heading = COUNTS)]
    pub fail_below: Vec<Limit>,
    /// The confidence level of the intervals and the gates [default: 99%]
    #[arg(long, value_name = "PERCENT", value_parser = confidence, help_heading = COUNTS)]
    pub confidence: Option<f64>,
    /// Compare totals (run) or rates (second)
    #[arg(long, value_name = "UNIT", ignore_case = true, value_parser = one_of(&PER), help_heading = COUNTS)]
    pub per: Option<Per>,
    /// Also compare each cache of this level, L1 to L4, or of the last level
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "LLC", value_parser = cache_level, help_heading = COUNTS)]
    pub per_cache: Option<CacheLevel>,

    /// Measure each command this many times [default: 10]
    #[arg(short, long, alias = "runs", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_RUNS), help_heading = COMMANDS)]
    pub repeat: Option<u32>,
    /// While a change is past its limit but not yet significant, add runs up to this total [default: 10 times -r]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_RUNS), help_heading = COMMANDS)]
    pub max_runs: Option<u32>,
    /// Run each command this many times before measuring [default: 1]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=MAX_RUNS), help_heading = COMMANDS)]
    pub warmup: Option<u32>,
    /// Count the whole machine while each command runs
    #[arg(short, long, help_heading = COMMANDS)]
    pub all_cpus: bool,
    /// A shell command to run before each run
    #[arg(long, value_name = "COMMAND", help_heading = COMMANDS)]
    pub pre: Option<OsString>,
    /// A shell command to run after each run
    #[arg(long, value_name = "COMMAND", help_heading = COMMANDS)]
    pub post: Option<OsString>,
    /// Send what the commands print to standard error
    #[arg(long, help_heading = COMMANDS)]
    pub show_output: bool,

    /// Exit with 3 on a new or grown finding with one of these verdicts
    #[arg(long, value_name = "VERDICTS", value_delimiter = ',', ignore_case = true, value_parser = one_of(&VERDICTS), hide_possible_values = true, help_heading = FINDINGS)]
    pub fail_on: Vec<Verdict>,
    /// Do not fail on a finding that has less than this share of its program's samples [default: 1%]
    #[arg(long, value_name = "PERCENT", requires = "fail_on", value_parser = percentage, help_heading = FINDINGS)]
    pub threshold: Option<f64>,
    /// Only look at programs with these names; * and ? are wildcards
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new(), help_heading = FINDINGS)]
    pub comm: Vec<String>,
    #[command(flatten, next_help_heading = FINDINGS)]
    pub symbols: SymbolFlags,
}

fn confidence(text: &str) -> Result<f64, &'static str> {
    let percent = percentage(text).ok().filter(|percent| (50.0..=99.999).contains(percent));
    percent.ok_or("give a percentage from 50 to 99.999, such as 95")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compared {
    Commands,
    Counts,
    Findings,
}

impl CompareArgs {
    /// The cap on the runs of each command, of which `runs` are always made.
    pub fn max_runs(&self, runs: u32) -> anyhow::Result<u32> {
        let has_gate = !self.fail_above.is_empty() || !self.fail_below.is_empty();
        match self.max_runs {
            Some(_) if !has_gate => usage(
                "--max-runs limits the runs that a gate adds, but no gate was given\nAdd --fail-above, or use \
                     -r.",
            ),
            Some(cap) if cap < runs => {
                usage(format!("--max-runs {cap} is below the {runs} runs that are always made\nRaise it, or lower -r."))
            }
            Some(cap) => Ok(cap),
            // A user who asks for a single run presumably cannot afford ten.
            None if !has_gate || runs == 1 => Ok(runs),
            None => Ok((RUNS_FACTOR * runs).min(MAX_RUNS as u32)),
        }
    }

    pub fn refuse_flags_not_for(&self, compared: Compared) -> anyhow::Result<()> {
        let of_commands = [
            ("-r", self.repeat.is_some()),
            ("--max-runs", self.max_runs.is_some()),
            ("--warmup", self.warmup.is_some()),
            ("-a", self.all_cpus),
            ("--pre", self.pre.is_some()),
            ("--post", self.post.is_some()),
            ("--show-output", self.show_output),
        ];
        let of_counts = [
            ("-e", !self.event.is_empty()),
            ("-M", !self.metrics.is_empty()),
            ("--fail-above", !self.fail_above.is_empty()),
            ("--fail-below", !self.fail_below.is_empty()),
            ("--confidence", self.confidence.is_some()),
            ("--per", self.per.is_some()),
            ("--per-cache", self.per_cache.is_some()),
        ];
        let of_findings = [
            ("--fail-on", !self.fail_on.is_empty()),
            ("--comm", !self.comm.is_empty()),
            ("--symfs", self.symbols.symfs.is_some()),
            ("--vmlinux", self.symbols.vmlinux.is_some()),
            ("--debuginfod", self.symbols.downloads.debuginfod),
        ];
        let (these, gate) = match compared {
            Compared::Commands => ("commands", "--fail-above"),
            Compared::Counts => ("stat recordings", "--fail-above"),
            Compared::Findings => ("c2c recordings, in which no event was counted", "--fail-on"),
        };
        for (flags, applies, those) in [
            (&of_commands[..], compared == Compared::Commands, "commands"),
            (&of_counts, compared != Compared::Findings, "commands and stat recordings"),
            (&of_findings, compared == Compared::Findings, "c2c recordings"),
        ] {
            if let Some((flag, _)) = flags.iter().find(|(_, is_given)| *is_given && !applies) {
                let advice = if flag.starts_with("--fail") { format!("Use {gate}.") } else { "Leave it out.".into() };
                return usage(format!("{flag} is for {those}, and these are {these}\n{advice}"));
            }
        }
        Ok(())
    }
}
