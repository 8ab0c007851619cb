//! The flags of `stat`, as typed. They have perf's spellings and meanings.

use std::ffi::OsString;
use std::num::ParseIntError;
use std::str::FromStr;

use clap::{ArgAction, Args};

use crate::analysis::counts::metrics::MetricOptions;
use crate::cli::flags::{CacheId, ReportFlags, task_id};
use crate::collect::workload::ControlSpec;
use crate::commands::stat::MetricRequest;
use crate::machine::{CacheLevel, CpuSet, Grouping};

#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  percache stat --per-cache -e task-clock,page-faults -- make\n  percache stat -a --per-cache -I 1000 -e l3_misses\n  \
    percache stat -a --per-cache -I 1000 -M cache --format html -o run.html\n\n\
    `percache stat record` takes the same flags, and also saves the run: to perf.data, or where -o says.\n\
    `percache stat report` prints a saved run; see its --help."
)]
pub struct StatArgs {
    #[command(flatten, next_help_heading = "Events")]
    pub events: EventFlags,
    #[command(flatten, next_help_heading = "Metrics")]
    pub metrics: MetricFlags,
    #[command(flatten, next_help_heading = "Target")]
    pub target: TargetFlags,
    #[command(flatten, next_help_heading = "Timing")]
    pub timing: TimingFlags,
    #[command(flatten, next_help_heading = "Rows")]
    pub rows: RowFlags,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputFlags,
    #[command(flatten)]
    pub refused: RefusedFlags,
    /// The command to count. With another target, such as --pid or -a, it only sets how long to count
    #[arg(trailing_var_arg = true, help_heading = "Arguments")]
    pub command: Vec<OsString>,
}

#[derive(Args, Debug)]
pub struct EventFlags {
    /// Events to count, separated by commas; see `percache list`
    #[arg(short, long, value_name = "EVENTS")]
    pub event: Vec<String>,
    /// Count only the hits of the preceding tracepoints that pass this test
    #[arg(long, allow_hyphen_values = true)]
    pub filter: Vec<String>,
    /// Add cache and TLB metrics to the default events; give it up to three times for more
    #[arg(short, long, action = ArgAction::Count)]
    pub detailed: u8,
    /// Count no default events: only measure time
    #[arg(short, long)]
    pub null: bool,
    /// Count every event in user space only
    #[arg(long, conflicts_with = "all_kernel")]
    pub all_user: bool,
    /// Count every event in the kernel only
    #[arg(long)]
    pub all_kernel: bool,
    /// On a hybrid CPU, count on this kind of core only: core or atom
    #[arg(long, value_name = "KIND", overrides_with = "pmu_filter")]
    pub cputype: Option<String>,
    /// Count named hardware events on this PMU only
    #[arg(long, value_name = "PMU")]
    pub pmu_filter: Option<String>,
}

#[derive(Args, Debug)]
pub struct MetricFlags {
    /// Metrics or groups of them, separated by commas; `cache` works on every CPU
    #[arg(short = 'M', long, value_name = "METRICS")]
    pub metrics: Vec<String>,
    /// Print the metrics as a table, without the counts
    #[arg(long, overrides_with = "no_metric_only")]
    pub metric_only: bool,
    #[arg(long, hide = true)]
    pub no_metric_only: bool,
    /// Do not put a metric's events in a group
    #[arg(long)]
    pub metric_no_group: bool,
    /// Do not share events between metrics
    #[arg(long)]
    pub metric_no_merge: bool,
    /// Do not count events that only a metric's threshold needs
    #[arg(long)]
    pub metric_no_threshold: bool,
    /// Print the top-down metrics, as a table
    #[arg(long)]
    pub topdown: bool,
    /// The level of the top-down metrics, from 1
    #[arg(long, value_name = "LEVEL")]
    pub td_level: Option<u8>,
    /// Print the metrics of Intel's transactional memory
    #[arg(short = 'T', long)]
    pub transaction: bool,
}

impl MetricFlags {
    /// As in perf, `--topdown` implies it.
    pub fn metric_only(&self) -> bool {
        self.metric_only || self.top_down_level().is_some() && !self.no_metric_only
    }

    fn top_down_level(&self) -> Option<u8> {
        self.td_level.or(self.topdown.then_some(1))
    }

    pub fn request(&self) -> MetricRequest<'_> {
        MetricRequest {
            lists: &self.metrics,
            top_down_level: self.top_down_level(),
            transaction: self.transaction,
            metric_only: self.metric_only(),
            options: MetricOptions {
                no_group: self.metric_no_group,
                no_merge: self.metric_no_merge,
                no_threshold: self.metric_no_threshold,
            },
        }
    }

    pub fn any_named(&self) -> bool {
        self.request().any_named()
    }
}

#[derive(Args, Debug)]
pub struct TargetFlags {
    /// Count everything on all CPUs
    #[arg(short, long)]
    pub all_cpus: bool,
    /// Count everything on these CPUs, as in 0-3,8
    #[arg(short = 'C', long, value_name = "CPUS")]
    pub cpu: Option<CpuSet>,
    /// Count these running processes
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', action = ArgAction::Set, value_parser = task_id)]
    pub pid: Vec<u32>,
    /// Count these running threads
    #[arg(short, long, value_name = "TIDS", value_delimiter = ',', action = ArgAction::Set, value_parser = task_id, conflicts_with = "pid")]
    pub tid: Vec<u32>,
    /// Count the events given before this flag in this cgroup. With a list, each event gets its own cgroup
    #[arg(short = 'G', long, value_name = "CGROUPS", conflicts_with_all = ["pid", "tid", "for_each_cgroup"])]
    pub cgroup: Vec<String>,
    /// Count every event in each of these cgroups: names or regular expressions
    #[arg(long, value_name = "CGROUPS", conflicts_with_all = ["pid", "tid"])]
    pub for_each_cgroup: Option<String>,
    /// Leave out the threads and processes that the target starts
    #[arg(short = 'i', long)]
    pub no_inherit: bool,
    /// Move to each CPU to switch and read its counters, rather than interrupt it
    #[arg(long)]
    pub affinity: bool,
}

#[derive(Args, Debug)]
pub struct TimingFlags {
    /// Print the counts of each interval of this many milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = number::<u32>)]
    pub interval_print: Option<u32>,
    /// Stop counting after this many intervals
    #[arg(long, value_name = "N", requires = "interval_print", value_parser = number::<u32>)]
    pub interval_count: Option<u32>,
    /// Run this many times and print the mean; 0 runs until interrupted
    #[arg(short, long, value_name = "N", default_value_t = 1, hide_default_value = true, value_parser = number::<u32>)]
    pub repeat: u32,
    /// Start counting after this many milliseconds; -1 waits for --control
    #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true, value_parser = at_least::<-1>)]
    pub delay: Option<i32>,
    /// Stop after this many milliseconds, and send the command SIGTERM
    #[arg(long, value_name = "MS", value_parser = number::<u32>)]
    pub timeout: Option<u32>,
    /// Read `enable` and `disable` commands from fd:N[,ACK] or fifo:PATH[,ACK]
    // The alias is a prefix that is unique in perf.
    #[arg(long, alias = "co", value_name = "SOURCE")]
    pub control: Option<ControlSpec>,
    /// A shell command to run before each run
    #[arg(long, value_name = "COMMAND")]
    pub pre: Option<OsString>,
    /// A shell command to run after each run
    #[arg(long, value_name = "COMMAND")]
    pub post: Option<OsString>,
    /// Flush the file systems before each run
    #[arg(short = 'S', long)]
    pub sync: bool,
}

#[derive(Args, Debug)]
pub struct RowFlags {
    /// A row for each cache of this level, L1 to L4, or of the last level
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "LLC", value_parser = cache_level)]
    pub per_cache: Option<CacheLevel>,
    /// Label each cache by its first CPU, as perf does (cpu), or by its ID in sysfs (sysfs)
    #[arg(long, value_enum, ignore_case = true, value_name = "SOURCE")]
    pub cache_id: Option<CacheId>,
    /// One row for everything (the default)
    #[arg(long)]
    pub global: bool,
    /// A row for each thread
    #[arg(long)]
    pub per_thread: bool,
    /// A row for each core
    #[arg(long)]
    pub per_core: bool,
    /// A row for each cluster of cores
    #[arg(long)]
    pub per_cluster: bool,
    /// A row for each die
    #[arg(long)]
    pub per_die: bool,
    /// A row for each socket
    #[arg(long)]
    pub per_socket: bool,
    /// A row for each NUMA node
    #[arg(long)]
    pub per_node: bool,
    /// A row for each CPU and each uncore box
    #[arg(short = 'A', long)]
    pub no_aggr: bool,
    /// Like -A, with each uncore box under the CPU that reads it
    #[arg(long)]
    pub no_merge: bool,
    /// Sum an event over the kinds of core
    #[arg(long)]
    pub hybrid_merge: bool,
    /// With -A, show a percore event's sum under each CPU of the core
    #[arg(long)]
    pub percore_show_thread: bool,
    /// Do not scale a count up for the time in which its event had no hardware counter
    #[arg(long)]
    pub no_scale: bool,
    /// Leave out rows whose count is 0
    #[arg(long)]
    pub hide_zero_events: bool,
    /// After the intervals, print the totals
    #[arg(long)]
    pub summary: bool,
}

impl RowFlags {
    /// Those that were given, finest first.
    pub fn groupings(&self) -> Vec<Grouping> {
        let given = [
            (self.no_aggr || self.no_merge).then_some(Grouping::Cpu),
            self.per_thread.then_some(Grouping::Thread),
            self.per_core.then_some(Grouping::Core),
            self.per_cache.map(Grouping::Cache),
            self.per_cluster.then_some(Grouping::Cluster),
            self.per_die.then_some(Grouping::Die),
            self.per_socket.then_some(Grouping::Socket),
            self.per_node.then_some(Grouping::Node),
            self.global.then_some(Grouping::Global),
        ];
        given.into_iter().flatten().collect()
    }
}

#[derive(Args, Debug)]
pub struct OutputFlags {
    /// Print perf's CSV rows, with this separator
    #[arg(short = 'x', long, value_name = "SEPARATOR", allow_hyphen_values = true, conflicts_with_all = ["json_output", "format", "big_num", "table"])]
    pub field_separator: Option<String>,
    /// Print perf's JSON, with one object on each line
    #[arg(short, long, conflicts_with_all = ["format", "table"])]
    pub json_output: bool,
    #[command(flatten)]
    pub report: ReportFlags,
    /// With --format html, the event or metric that colours the drawings when the page opens
    #[arg(long, alias = "color-by", value_name = "NAME")]
    pub colour_by: Option<String>,
    /// Add to the end of the file
    #[arg(long)]
    pub append: bool,
    /// Write to this open descriptor
    #[arg(long, value_name = "FD", value_parser = at_least::<0>)]
    pub log_fd: Option<i32>,
    /// Put commas between thousands (the default)
    #[arg(short = 'B', long, overrides_with = "no_big_num")]
    pub big_num: bool,
    /// Put no commas between thousands
    #[arg(long)]
    pub no_big_num: bool,
    /// With -r, print the time of each run
    #[arg(long)]
    pub table: bool,
    /// Clear the terminal before each interval
    #[arg(long)]
    pub interval_clear: bool,
    /// With -x and --summary, do not start the totals with the word summary
    #[arg(long)]
    pub no_csv_summary: bool,
    /// Show the events that are opened and their raw totals; give it twice for every counter
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
    /// Print nothing but errors
    #[arg(long)]
    pub quiet: bool,
}

/// perf's flags that percache knows only in order to refuse them by name.
#[derive(Args, Debug)]
pub struct RefusedFlags {
    #[arg(short, long, hide = true)]
    bpf_prog: Option<String>,
    #[arg(long, hide = true)]
    bpf_counters: bool,
    #[arg(long, hide = true)]
    bpf_attr_map: Option<String>,
    #[arg(long, hide = true)]
    pfm_events: Option<String>,
    #[arg(long, hide = true)]
    record_tpebs: bool,
    #[arg(long, hide = true)]
    tpebs_mode: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "")]
    iostat: Option<String>,
    #[arg(long, hide = true)]
    smi_cost: bool,
}

impl RefusedFlags {
    /// The message for the first that was given.
    pub fn complaint(&self) -> Option<String> {
        const BPF: &str = "it needs BPF\nDrop it: the same events can be counted without it. To count a BPF program, \
             use perf.";
        const TPEBS: &str = "it needs TPEBS\nDrop it, or use perf.";
        let flags = [
            (self.bpf_prog.is_some(), "--bpf-prog", BPF),
            (self.bpf_counters, "--bpf-counters", BPF),
            (self.bpf_attr_map.is_some(), "--bpf-attr-map", BPF),
            (self.pfm_events.is_some(), "--pfm-events", "it needs libpfm\nUse -e with a name from `percache list`."),
            (self.record_tpebs, "--record-tpebs", TPEBS),
            (self.tpebs_mode.is_some(), "--tpebs-mode", TPEBS),
            (
                self.iostat.is_some(),
                "--iostat",
                "it measures PCIe ports\nUse perf, or count the uncore_iio events with -e.",
            ),
            (
                self.smi_cost,
                "--smi-cost",
                "it changes a setting of the whole machine\nCount msr/smi/ with -e, or use perf.",
            ),
        ];
        flags.iter().find(|(given, ..)| *given).map(|(_, flag, why)| format!("{flag} is not supported: {why}"))
    }
}

/// As in perf, a space may come first, for the programs that pass `-D 100` as a single argument.
fn number<T: FromStr<Err = ParseIntError>>(text: &str) -> Result<T, ParseIntError> {
    text.trim_start().parse()
}

fn at_least<const LEAST: i32>(text: &str) -> Result<i32, String> {
    number(text).ok().filter(|&value| value >= LEAST).ok_or_else(|| format!("give a whole number from {LEAST} up"))
}

pub fn cache_level(text: &str) -> Result<CacheLevel, &'static str> {
    match text.to_ascii_uppercase().as_bytes() {
        b"LLC" => Ok(CacheLevel::Last),
        [b'L', digit @ b'1'..=b'4'] => Ok(CacheLevel::Level(digit - b'0')),
        _ => Err("the levels are L1, L2, L3 and L4; --per-cache alone takes the last"),
    }
}
