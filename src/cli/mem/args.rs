//! The flags of `mem report`, as typed. They have perf's spellings and meanings.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, Args, ValueEnum};

use super::gate::GateFlags;
use super::refused::RefusedFlags;
use crate::analysis::locality::{Filter, Operation};
use crate::cli::flags::{ReportFlags, percentage};
use crate::cli::format::FindingsFormat;
use crate::cli::samples::SymbolFlags;
use crate::cli::type_flag::TypeFlag;
use crate::machine::CpuSet;

#[derive(Args, Debug)]
#[command(
    after_help = "Keys of --sort and --fields:\n  \
    code     sym dso symoff symbol_iaddr addr srcline srcfile dso_size\n  \
    data     symbol_daddr dso_daddr dcacheline phys_daddr data_page_size type typeoff typecln\n  \
    access   mem snoop tlb locked blocked [local_]weight [local_]ins_lat [local_]p_stage_cyc\n  \
    task     comm pid tid tgid cpu socket time\n  \
    figures  overhead overhead_sys overhead_us sample period weight1 weight2 weight3\n  \
    splits   op cache memory snoop dtlb\n\n\
    Examples:\n  percache mem report\n  percache mem report -i server.data -t load --sort mem,sym",
    mut_arg("vmlinux", |flag| flag.short('k')),
    mut_arg("sort", |flag| flag.short('s'))
)]
pub struct ReportArgs {
    /// The recording, or - for standard input [default: a pipe on standard input, or perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    #[command(flatten)]
    pub view: ViewFlags,
    #[command(flatten)]
    pub details: DetailFlags,
    /// Read a recording that belongs to another user (percache always does)
    #[arg(short, long)]
    force: bool,
    /// These three ask for what percache does anyway.
    #[arg(long, hide = true)]
    demangle: bool,
    #[arg(long, hide = true)]
    skip_empty: bool,
    #[arg(long, hide = true)]
    no_children: bool,
    #[command(flatten)]
    pub refused: RefusedFlags,
}

/// The flags that the one-step form has too. They leave the short letters to the recorder.
#[derive(Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct ViewFlags {
    #[command(flatten)]
    pub report: ReportFlags<FindingsFormat>,
    #[command(flatten)]
    pub gate: GateFlags,
    /// Print perf's tables instead of the findings and the overview
    #[arg(long, alias = "mem-mode")]
    pub stdio: bool,
    /// Group perf's tables by these keys; start with + to add to the default keys
    #[arg(long, value_name = "KEYS")]
    pub sort: Option<String>,
    #[command(flatten)]
    pub symbols: SymbolFlags,
}

/// The flags that only `mem report` has.
#[derive(Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct DetailFlags {
    /// List every function and object; in perf's tables, show addresses and full paths
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
    /// Print no notes, and no headings in perf's layouts
    #[arg(short, long)]
    pub quiet: bool,
    /// Print a row for each sample, in order of time
    #[arg(short = 'D', long)]
    pub dump_raw_samples: bool,
    #[command(flatten, next_help_heading = "Samples")]
    pub samples: SampleFlags,
    #[command(flatten, next_help_heading = "perf's layouts (each implies --stdio, unless with -D)")]
    pub rows: RowFlags,
    #[command(flatten)]
    pub tables: TableFlags,
}

#[derive(Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct SampleFlags {
    /// Show only loads (load) or stores (store), or give the name of a struct to show its layout [default: load,store]
    #[arg(short = 't', long = "type", value_name = "TYPE", value_parser = TypeFlag::parse)]
    pub types: Option<TypeFlag>,
    /// Only on these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "CPUS")]
    cpu: Option<CpuSet>,
    /// Only between these times, in seconds of the recording's clock; either may be left out
    #[arg(long, value_name = "START,STOP", value_parser = time_span)]
    pub time: Option<TimeSpan>,
    /// Only in code that has a symbol
    #[arg(short = 'U', long)]
    hide_unresolved: bool,
    /// Only in these processes
    #[arg(long, value_name = "PIDS", value_delimiter = ',', action = ArgAction::Set)]
    pid: Vec<u32>,
    /// Only in these threads
    #[arg(long, value_name = "TIDS", value_delimiter = ',', action = ArgAction::Set)]
    tid: Vec<u32>,
    /// Only in threads with these names
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',', action = ArgAction::Set, value_parser = name)]
    comms: Vec<String>,
    /// Only in these programs and libraries
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',', action = ArgAction::Set, value_parser = name)]
    dsos: Vec<String>,
    /// Only in these functions
    #[arg(short = 'S', long, value_name = "NAMES", value_delimiter = ',', action = ArgAction::Set, value_parser = name)]
    symbols: Vec<String>,
}

/// For tables and for `-D`.
#[derive(Args, Debug, Default, PartialEq)]
#[command(about = None, long_about = None)]
pub struct RowFlags {
    /// Put this between columns
    #[arg(short = 'x', long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub field_separator: Option<String>,
    /// Show physical addresses
    #[arg(short, long)]
    pub phys_data: bool,
    /// Show the page sizes of the data
    #[arg(long)]
    pub data_page_size: bool,
}

#[derive(Args, Debug, Default, PartialEq)]
#[command(about = None, long_about = None)]
pub struct TableFlags {
    /// Show these columns; start with + to add to the default columns
    #[arg(short = 'F', long, value_name = "KEYS")]
    pub fields: Option<String>,
    /// Group by data type: mem,snoop,tlb,type
    #[arg(short = 'T', long)]
    pub type_profile: bool,
    /// Leave out the rows with a smaller overhead
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub percent_limit: Option<f64>,
    /// Give overheads as a share of all samples (absolute), or of those that --pid, --tid, -c, -d and -S select (relative)
    #[arg(long, value_name = "BASIS")]
    pub percentage: Option<Percentage>,
    /// Show the number of samples, which is the default
    #[arg(short = 'n', long, overrides_with = "no_show_nr_samples")]
    show_nr_samples: bool,
    #[arg(long, hide = true)]
    pub no_show_nr_samples: bool,
    /// Show the summed weight
    #[arg(long)]
    pub show_total_period: bool,
    /// Split the overhead into kernel and user
    #[arg(long)]
    pub show_cpu_utilization: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Percentage {
    Absolute,
    Relative,
}

#[derive(Clone, Debug)]
pub struct TimeSpan {
    pub as_typed: String,
    nanoseconds: RangeInclusive<u64>,
}

fn time_span(text: &str) -> Result<TimeSpan, &'static str> {
    let time = |text: &str, absent: u64| {
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction: u64 = format!("{fraction:0<9}").parse().ok().filter(|_| fraction.len() <= 9)?;
        if text.is_empty() {
            Some(absent)
        } else {
            seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(fraction)
        }
    };
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let span = time(start, 0).zip(time(stop, u64::MAX)).filter(|(start, stop)| start <= stop);
    let (start, stop) = span.ok_or("give one span in seconds: 12.5,14")?;
    Ok(TimeSpan { as_typed: text.to_owned(), nanoseconds: start..=stop })
}

fn name(text: &str) -> Result<String, &'static str> {
    if text.starts_with("file://") {
        Err("lists in files are not supported; give the names")
    } else {
        Ok(text.to_owned())
    }
}

impl DetailFlags {
    pub fn filter(&self) -> Filter {
        let flags = &self.samples;
        Filter {
            shown_type: TypeFlag::name(&flags.types).map(str::to_owned),
            only: match flags.types {
                Some(TypeFlag::Loads) => Some(Operation::Load),
                Some(TypeFlag::Stores) => Some(Operation::Store),
                _ => None,
            },
            cpus: flags.cpu.clone(),
            times: flags.time.as_ref().map(|span| span.nanoseconds.clone()),
            needs_symbol: flags.hide_unresolved,
            pids: flags.pid.clone(),
            tids: flags.tid.clone(),
            commands: flags.comms.clone(),
            binaries: flags.dsos.clone(),
            symbols: flags.symbols.clone(),
            is_relative: self.tables.percentage == Some(Percentage::Relative),
        }
    }
}
