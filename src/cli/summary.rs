//! `percache summary`

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use clap::{ArgAction, Args};

use super::flags::{CacheId, Format, ReportFlags, task_id};
use super::notes::{NoteStyle, Notes};
use super::output::Output;
use crate::machine::Machine;
use crate::render;
use crate::stat::Target;
use crate::summary::{SummaryRequest, summarize};
use crate::table::Tables;

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  percache summary -- ./server\n  sudo percache summary -a sleep 5")]
pub struct SummaryArgs {
    /// Count the whole machine (the default without a command)
    #[arg(short, long)]
    all_cpus: bool,
    /// Count these running processes
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', action = ArgAction::Set, value_parser = task_id, conflicts_with_all = ["all_cpus", "cgroup"])]
    pid: Vec<u32>,
    /// Count this cgroup
    #[arg(short = 'G', long)]
    cgroup: Option<String>,
    /// Stop after this many milliseconds, and send the command SIGTERM
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(10..=u32::MAX.into()))]
    timeout: Option<u64>,
    /// Label a cache by its first CPU, as perf does, or by its instance ID
    #[arg(long, value_enum, ignore_case = true, value_name = "SOURCE")]
    cache_id: Option<CacheId>,
    #[command(flatten)]
    report: ReportFlags,
    /// The command to count. With another target, counting lasts as long as it runs
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: &SummaryArgs, machine: &Machine, tables: &Tables) -> anyhow::Result<u8> {
    let target = match &args.pid[..] {
        [] if args.all_cpus || args.cgroup.is_some() || args.command.is_empty() => Target::Cpus(None),
        [] => Target::Command,
        ids => Target::Processes(ids.to_vec()),
    };
    args.report.wants_json("summary")?;
    let mut notes = Notes::new(NoteStyle::Prose, Vec::new());
    if args.command.is_empty() && args.timeout.is_none() && std::io::stderr().is_terminal() {
        notes.print("", "Counting. Press Ctrl-C for the summary.");
    }
    let mut output = Output::file_or_standard_output(args.report.output.as_deref())?;
    let (cgroup, command, timeout) =
        (args.cgroup.clone(), args.command.clone(), args.timeout.map(Duration::from_millis));
    let (report, status) = summarize(
        machine,
        tables,
        &SummaryRequest { target, cgroup, command, timeout, cache_label: CacheId::label(args.cache_id) },
    )?;
    if let Some(report) = report {
        output.send(|out| match args.report.format.unwrap_or_default() {
            Format::Text | Format::Html => render::summary::text(out, &report),
            Format::Json => render::summary::json(out, &report),
        })?;
        report.notes.into_iter().for_each(|note| notes.add(note));
    }
    notes.print_new();
    Ok(status)
}
