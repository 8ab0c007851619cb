//! `percache mem`

mod args;
mod gate;
mod refused;
pub mod report;

use std::ffi::OsString;

use clap::{Args, Command, FromArgMatches};

use self::args::{DetailFlags, ViewFlags};
use self::report::Request;
use super::flags::{ReportFlags, usage, without_action};
use super::format::FindingsFormat;
use super::record::{self, Recorded, Tool, View};
use crate::collect::sampling::{self, Choice};

pub const ABOUT: &str = "Find the data that a program waits for, and what to change";

/// Builds the one-step command, for the program's help.
pub fn describe(command: Command) -> Command {
    record::describe::<ViewFlags>(command)
}

/// Builds the `record` and `report` commands, for completions and man pages.
pub fn actions() -> [Command; 2] {
    [Tool::Mem.describe_record(), report::command()]
}

/// `words` are those after `mem`.
pub fn run(words: &[OsString]) -> anyhow::Result<u8> {
    without_action(words, "report", &report::command())
        .map_or_else(|| record::run::<ViewFlags>(ABOUT, words), report::run)
}

impl View for ViewFlags {
    const TOOL: Tool = Tool::Mem;

    fn report_flags(&self) -> &ReportFlags<FindingsFormat> {
        &self.report
    }

    fn is_gate(&self) -> bool {
        self.gate.is_wanted()
    }

    fn check(&self) -> anyhow::Result<()> {
        Request { view: self, details: &DetailFlags::default() }.check()
    }

    fn check_request(&self, request: &sampling::Request) -> anyhow::Result<()> {
        let is_timed = matches!(request.choice, Choice::Timer | Choice::Ptrace);
        match (Request { view: self, details: &DetailFlags::default() }).hardware_flag().filter(|_| is_timed) {
            Some(flag) => usage(format!(
                "{flag} needs a PMU that samples memory, but the chosen --sampler does not use one\nDrop one of \
                     the two flags."
            )),
            None => Ok(()),
        }
    }

    fn check_type_name(&self) -> anyhow::Result<()> {
        Request { view: self, details: &DetailFlags::default() }.check_type_name()
    }

    fn show(&self, recorded: Recorded, complaint: &dyn Fn(String) -> anyhow::Error) -> anyhow::Result<u8> {
        let has_tables = self.stdio || self.sort.is_some();
        let flags = [
            (!recorded.kinds.stores, "--type=load"),
            (!recorded.kinds.loads, "--type=store"),
            (recorded.physical && has_tables, "--phys-data"),
            (recorded.page_sizes && has_tables, "--data-page-size"),
            (recorded.is_quiet, "--quiet"),
        ];
        let words = flags.into_iter().filter(|(is_given, _)| *is_given).map(|(_, flag)| flag.to_owned());
        let words = words.chain(recorded.type_name.map(|name| format!("--type={name}")));
        let matches =
            DetailFlags::augment_args(Command::new("mem").no_binary_name(true)).try_get_matches_from(words)?;
        Request { view: self, details: &DetailFlags::from_arg_matches(&matches)? }.show(
            recorded.file,
            Some(&recorded.capture),
            complaint,
        )
    }
}
