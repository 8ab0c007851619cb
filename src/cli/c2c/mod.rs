//! `percache c2c`

mod browser;
pub mod gate;
pub mod measure;
pub mod report;

use std::ffi::OsString;

use clap::{Command, FromArgMatches};

use self::report::{ReportArgs, Request, TableFlags, ViewFlags};
use super::flags::{ReportFlags, perf_style, without_action};
use super::format::FindingsFormat;
use super::record::{self, Recorded, Tool, View};
use crate::collect::sampling;

pub const ABOUT: &str = "Find the cache lines that threads fight over";

/// Builds the one-step command, for the program's help.
pub fn describe(command: Command) -> Command {
    record::describe::<ViewFlags>(command)
}

fn report_command() -> Command {
    let command = Command::new("percache c2c report").about("Show the contended cache lines of a recording");
    perf_style::<ReportArgs>(command.no_binary_name(true))
}

/// Builds the `record` and `report` commands, for completions and man pages.
pub fn actions() -> [Command; 2] {
    [Tool::C2c.describe_record(), report_command()]
}

/// `words` are those after `c2c`.
pub fn run(words: &[OsString]) -> anyhow::Result<u8> {
    let command = report_command();
    match without_action(words, "report", &command) {
        Some(words) => report::run(&ReportArgs::from_arg_matches(&command.try_get_matches_from(words)?)?),
        None => record::run::<ViewFlags>(ABOUT, words),
    }
}

impl View for ViewFlags {
    const TOOL: Tool = Tool::C2c;

    fn report_flags(&self) -> &ReportFlags<FindingsFormat> {
        &self.report
    }

    fn is_gate(&self) -> bool {
        self.gate.is_wanted()
    }

    fn check(&self) -> anyhow::Result<()> {
        Request { view: self, tables: &TableFlags::default(), is_verbose: false, is_quiet: false }.check()
    }

    fn check_request(&self, request: &sampling::Request) -> anyhow::Result<()> {
        self.measure.check(request)
    }

    fn show(&self, recorded: Recorded, complaint: &dyn Fn(String) -> anyhow::Error) -> anyhow::Result<u8> {
        let Recorded { file, capture, run, is_quiet, .. } = recorded;
        Request { view: self, tables: &TableFlags::default(), is_verbose: false, is_quiet }.show(
            file,
            Some((&capture, &run)),
            complaint,
        )
    }
}
