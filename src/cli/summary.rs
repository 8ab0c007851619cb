//! `percache summary`

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{ArgAction, Args, ValueEnum};

use super::flags::{CacheId, Format, ReportFlags, command_line, shell_line, task_id, usage};
use super::notes::{NoteStyle, Notes};
use super::output::Output;
use super::overwrite;
use crate::collect::workload::Target;
use crate::commands::summary::{SummaryRequest, summarize};
use crate::event_tables::Tables;
use crate::machine::{Machine, Parts};
use crate::render;
use crate::render::html::summary::{SummaryPage, measure_names};
use crate::report::summary::SummaryReport;
use crate::report::topology::TopologyReport;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum When {
    Auto,
    Always,
    Never,
}

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  percache summary -- ./server\n  sudo percache summary -a sleep 5")]
pub struct SummaryArgs {
    /// Count the whole machine (the default without a command)
    #[arg(short, long)]
    all_cpus: bool,
    /// Count these running processes and their children
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', action = ArgAction::Set, value_parser = task_id, conflicts_with_all = ["all_cpus", "cgroup"])]
    pid: Vec<u32>,
    /// Count this cgroup
    #[arg(short = 'G', long)]
    cgroup: Option<String>,
    /// Also rank the cgroups that ran on each cache, by misses and time (needs the privileges of -a)
    #[arg(long, alias = "neighbors")]
    neighbours: bool,
    /// When to also sample by timer, to estimate the time spent waiting for memory. auto samples if there is no PMU
    #[arg(long, value_enum, ignore_case = true, value_name = "WHEN", default_value = "auto")]
    sample: When,
    /// Stop after this many milliseconds, and send the command SIGTERM
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(10..=u32::MAX.into()))]
    timeout: Option<u64>,
    /// Label each cache by its first CPU, as perf does (cpu), or by its ID in sysfs (sysfs)
    #[arg(long, value_enum, ignore_case = true, value_name = "SOURCE")]
    cache_id: Option<CacheId>,
    #[command(flatten)]
    report: ReportFlags,
    /// With --format html, colour the machine by time, migrations, faults or a metric such as l3_mpki
    #[arg(long, alias = "color-by", value_name = "NAME", hide_possible_values = true, ignore_case = true, value_parser = PossibleValuesParser::new(measure_names()))]
    colour_by: Option<String>,
    /// The command to count. With another target, such as --pid or -a, it only sets how long to count
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl SummaryArgs {
    /// The line that runs another of percache's commands on the same target.
    fn repeated_with(&self, name: &str) -> String {
        let pids: Vec<String> = self.pid.iter().map(u32::to_string).collect();
        let target = if pids.is_empty() { String::new() } else { format!(" -p {}", pids.join(",")) };
        let command = if self.command.is_empty() { "sleep 5".to_owned() } else { shell_line(self.command.clone()) };
        format!("percache {name}{target} -- {command}")
    }
}

pub fn run(args: &SummaryArgs, machine: &Machine, tables: &Tables) -> anyhow::Result<u8> {
    let target = match &args.pid[..] {
        [] if args.all_cpus || args.cgroup.is_some() || args.command.is_empty() => Target::Cpus(None),
        [] => Target::Command,
        ids => Target::Processes(ids.to_vec()),
    };
    let is_sampled = match (args.sample, &target) {
        (When::Always, Target::Cpus(_)) => {
            return usage(
                "--sample always is for a command or for --pid\nFor the whole machine, run `percache mem -a`.",
            );
        }
        (When::Never, _) | (_, Target::Cpus(_)) => false,
        (when, _) => when == When::Always || machine.core_pmus().is_empty(),
    };
    args.report.check_page_destination()?;
    args.report.check_colour_by(args.colour_by.is_some())?;
    overwrite::spare_command(args.report.output.as_deref(), &args.command)?;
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
        &SummaryRequest {
            target,
            cgroup,
            command,
            timeout,
            cache_label: CacheId::label(args.cache_id),
            neighbours: args.neighbours,
            diverts_output: args.report.needs_standard_output(),
        },
        is_sampled,
    )?;
    if let Some(report) = report {
        let next = report.waits.as_ref().map(|waits| args.repeated_with(waits.next_step().0));
        let next = next.as_deref();
        output.send_to_any_reader(|out| match args.report.format.unwrap_or_default() {
            Format::Text => render::summary::text(out, &report, next),
            Format::Json => render::summary::json(out, &report, next),
            Format::Html => write_page(out, &report, next, machine, args.colour_by.as_deref()),
        })?;
        report.notes.into_iter().for_each(|note| notes.add(note));
    }
    notes.print_new();
    Ok(status)
}

fn write_page(
    out: &mut dyn Write,
    report: &SummaryReport,
    next_command: Option<&str>,
    machine: &Machine,
    colour_by: Option<&str>,
) -> io::Result<()> {
    let topology = machine.topology(Parts::ALL).unwrap_or_default();
    let machine = &TopologyReport { model: machine.model_name(), cpu_id: None, topology: &topology };
    let colour_by = colour_by.and_then(|typed| measure_names().find(|name| name.eq_ignore_ascii_case(typed)));
    SummaryPage { report, next_command, machine, colour_by }.write(out, &command_line())
}
