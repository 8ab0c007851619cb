//! What the flags of all commands have in common.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::{Arg, ArgAction, Args, Command, ValueEnum};

pub use super::format::{Format, PlainFormat};
use super::format::{FormatChoice, FormatParser};
use crate::collect::workload::Start;
pub use crate::commands::usage::{UsageError, usage};
use crate::draft::is_standard_output;
use crate::machine::CacheLabel;

#[derive(Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct ReportFlags<F: FormatChoice = Format> {
    /// The format of the report
    #[arg(long, ignore_case = true, value_parser = FormatParser::<F>(PhantomData))]
    pub format: Option<F>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl ReportFlags<PlainFormat> {
    /// Whether JSON was asked for, in a command that has no HTML page. `--format html` is an error.
    pub fn wants_json(&self, command: &str) -> anyhow::Result<bool> {
        match self.format.map(|PlainFormat(format)| format) {
            Some(Format::Html) => usage(format!("{command} has no --format html\nUse --format text or --format json.")),
            format => Ok(format == Some(Format::Json)),
        }
    }
}

impl<F: FormatChoice> ReportFlags<F> {
    pub fn uses_standard_output(&self) -> bool {
        self.output.as_deref().is_none_or(is_standard_output)
    }

    /// Whether the report is text on standard output, where whoever reads standard error is likely to see it.
    pub fn prints_text(&self) -> bool {
        self.uses_standard_output() && !self.needs_standard_output()
    }

    /// Whether a format other than text goes to standard output, so that the workload's own output must go elsewhere.
    pub fn needs_standard_output(&self) -> bool {
        self.format.is_some_and(|format| format != Format::Text.into()) && self.uses_standard_output()
    }

    /// Refuses to write HTML to a terminal. Call it before the run, so that the results are not lost in markup.
    pub fn check_page_destination(&self) -> anyhow::Result<()> {
        self.keep_page_off_terminal(self.uses_standard_output() && std::io::stdout().is_terminal())
    }

    pub fn keep_page_off_terminal(&self, goes_to_terminal: bool) -> anyhow::Result<()> {
        match self.format == Some(Format::Html.into()) && goes_to_terminal {
            true => usage("--format html would write the page to the terminal\nName a file, as in: -o page.html"),
            false => Ok(()),
        }
    }

    pub fn check_colour_by(&self, is_given: bool) -> anyhow::Result<()> {
        match is_given && self.format != Some(Format::Html.into()) {
            true => usage("--colour-by only applies to an HTML page\nAdd --format html."),
            false => Ok(()),
        }
    }
}

/// Joins words into a line that a shell splits into the same words.
pub fn shell_line(words: impl IntoIterator<Item = OsString>) -> String {
    let quoted = |word: OsString| {
        let word = word.to_string_lossy();
        let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=,+@%".contains(c));
        if is_plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// Returns percache's own command line, quoted for a shell. A page shows it, to say how the page was made.
pub fn command_line() -> String {
    shell_line(["percache".into()].into_iter().chain(std::env::args_os().skip(1)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum CacheId {
    Cpu,
    Sysfs,
}

impl CacheId {
    pub fn label(flag: Option<Self>) -> CacheLabel {
        if flag == Some(Self::Sysfs) { CacheLabel::InstanceId } else { CacheLabel::FirstCpu }
    }
}

pub fn one_of<T: Copy + Send + Sync>(choices: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    let chosen =
        |word: String| choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word)).map(|(_, value)| *value);
    clap::builder::PossibleValuesParser::new(choices.iter().map(|(name, _)| name))
        .try_map(move |word| chosen(word).ok_or("unknown"))
}

/// Works out from `-D` when to start.
pub fn start_after(delay: Option<i32>, has_control: bool) -> anyhow::Result<Start> {
    match delay.unwrap_or(0) {
        -1 if has_control => Ok(Start::OnCommand),
        -1 => usage(
            "-D -1 waits for an `enable` command, but there is no --control to receive it\nAdd --control, or \
             give a delay in milliseconds.",
        ),
        0 => Ok(Start::AtOnce),
        delay => Ok(Start::After(Duration::from_millis(delay.unsigned_abs().into()))),
    }
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("give a percentage from 0 to 100")
}

pub fn task_id(text: &str) -> Result<u32, &'static str> {
    let id = text.trim().parse::<i32>().ok().filter(|&id| id > 0);
    id.map(i32::unsigned_abs).ok_or("give positive numbers, separated by commas")
}

/// Keeps a name until the program ends. clap can own names too, but its code is then larger and slower to start.
pub fn lasting(name: String) -> &'static str {
    name.leak()
}

/// As in perf: a long flag may be cut to a unique prefix, the last of a repeated flag wins, and
/// every switch has an opposite with or without `no-`.
pub fn perf_style<Flags: Args>(command: Command) -> Command {
    let about = command.get_about().cloned();
    let command =
        Flags::augment_args(command).about(about.unwrap_or_default()).infer_long_args(true).args_override_self(true);
    let switches =
        command.get_arguments().filter(|flag| matches!(flag.get_action(), ArgAction::SetTrue) && !flag.is_hide_set());
    let opposite = |flag: &Arg| {
        let long = flag.get_long()?;
        let id = long.strip_prefix("no-").map_or_else(|| ["--no-", long].concat(), |name| ["--", name].concat());
        let is_new = command.get_arguments().all(|other| other.get_long() != Some(&id[2..]));
        is_new.then(|| {
            let id = lasting(id);
            Arg::new(id).long(&id[2..]).action(ArgAction::SetTrue).overrides_with(flag.get_id()).hide(true)
        })
    };
    let opposites: Vec<Arg> = switches.filter_map(opposite).collect();
    command.args(opposites)
}

/// Looks for `action`, such as `record`, before the workload's command, and returns the words without it. As in perf,
/// flags may stand on either side of it, and it may be shortened to three letters.
pub fn without_action(words: &[OsString], action: &str, flags: &Command) -> Option<Vec<OsString>> {
    let are_flags = |words| {
        let matches = flags.clone().try_get_matches_from(words);
        matches.is_ok_and(|matches| !matches.try_contains_id("command").unwrap_or(false))
    };
    let is_action = |&position: &usize| {
        let word = words[position].as_encoded_bytes();
        word.len() > 2 && action.as_bytes().starts_with(word) && are_flags(&words[..position])
    };
    let position = (0..words.len()).take_while(|&position| words[position] != "--").find(is_action)?;
    Some([&words[..position], &words[position + 1..]].concat())
}
