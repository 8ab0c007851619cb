//! The flags of `mem record` and `c2c record`, as typed. They have perf's spellings and meanings.
//!
//! Short flags that mean different things to the two commands are added in [`super::words`].

use std::ffi::OsString;

use clap::{ArgAction, Args, ValueEnum};

use crate::cli::flags::task_id;
use crate::cli::type_flag::TypeFlag;
use crate::collect::workload::ControlSpec;
use crate::machine::CpuSet;
use crate::sys;

const MAX_BUFFER_BYTES: usize = 1 << 32;

#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
pub struct RecordFlags {
    #[command(flatten, next_help_heading = "Events")]
    pub events: EventFlags,
    #[command(flatten, next_help_heading = "Target")]
    pub target: TargetFlags,
    #[command(flatten, next_help_heading = "Samples")]
    pub samples: SampleFlags,
    #[command(flatten, next_help_heading = "Recorder")]
    pub recorder: RecorderFlags,
    /// The command to sample. With another target, such as --pid or -a, it only sets how long to sample
    #[arg(trailing_var_arg = true, help_heading = "Arguments")]
    pub command: Vec<OsString>,
}

#[derive(Args, Debug)]
pub struct EventFlags {
    /// The memory events to sample (-e list shows them), or any other events
    #[arg(short, long, value_name = "EVENTS")]
    pub event: Vec<String>,
    /// Sample only loads (load) or stores (store). For mem's report, a struct's name shows its layout [default: load,store]
    #[arg(long = "type", value_name = "TYPE", value_parser = TypeFlag::parse)]
    pub types: Option<TypeFlag>,
    /// Sample only loads that take this many cycles or more [default: 30]
    #[arg(long, value_name = "CYCLES")]
    pub ldlat: Option<u32>,
    /// How to sample. auto uses the hardware if it can, and the timer otherwise
    #[arg(long, value_enum, ignore_case = true, default_value = "auto", hide_default_value = true)]
    pub sampler: SamplerName,
    /// Sample user space only
    #[arg(long, conflicts_with = "all_kernel")]
    pub all_user: bool,
    /// Sample the kernel only
    #[arg(long)]
    pub all_kernel: bool,
    /// Samples per second, or max [default: 4000; the timer lowers its rate on long runs]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency, conflicts_with = "count")]
    pub freq: Option<Frequency>,
    /// Fail if the kernel's limit is below -F
    #[arg(long)]
    pub strict_freq: bool,
    /// Take a sample after this many events or, with the timer, this many nanoseconds
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    pub count: Option<u64>,
}

#[derive(Args, Debug)]
pub struct TargetFlags {
    /// Sample everything on all CPUs
    #[arg(short, long)]
    pub all_cpus: bool,
    /// Sample on these CPUs, as in 0-3,8
    #[arg(short = 'C', long, value_name = "CPUS")]
    pub cpu: Option<CpuSet>,
    /// Sample these running processes and their children
    #[arg(long, value_name = "PIDS", value_delimiter = ',', action = ArgAction::Set, value_parser = task_id)]
    pub pid: Vec<u32>,
    /// Sample these running threads
    #[arg(long, value_name = "TIDS", value_delimiter = ',', action = ArgAction::Set, value_parser = task_id, conflicts_with = "pid")]
    pub tid: Vec<u32>,
    /// Sample the tasks of this cgroup
    #[arg(short = 'G', long, value_name = "CGROUP", conflicts_with_all = ["pid", "tid"])]
    pub cgroup: Option<String>,
    /// Leave out the threads and processes that the target starts
    #[arg(short = 'i', long)]
    pub no_inherit: bool,
    /// Start sampling after this many milliseconds; -1 waits for --control
    #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    pub delay: Option<i32>,
    /// Read `enable` and `disable` commands from fd:N[,ACK] or fifo:PATH[,ACK]
    #[arg(long, value_name = "SOURCE")]
    pub control: Option<ControlSpec>,
}

#[derive(Args, Debug)]
pub struct SampleFlags {
    /// Record call chains, by frame pointers
    #[arg(short = 'g')]
    pub chains: bool,
    /// How to record call chains: fp (like -g) or no. dwarf[,SIZE] is treated as fp, with a note
    #[arg(long, value_name = "MODE")]
    pub call_graph: Option<String>,
    /// Keep only the kernel's part of each chain
    #[arg(long, conflicts_with = "user_callchains")]
    pub kernel_callchains: bool,
    /// Keep only user space's part of each chain
    #[arg(long)]
    pub user_callchains: bool,
    /// Record physical addresses
    #[arg(long)]
    pub phys_data: bool,
    /// Record the page size of each data address
    #[arg(long)]
    pub data_page_size: bool,
    /// Record the page size of each code address
    #[arg(long)]
    pub code_page_size: bool,
    /// Record latencies, even when only stores are sampled
    #[arg(short = 'W', long)]
    pub weight: bool,
    /// Record each sample's CPU
    #[arg(long)]
    pub sample_cpu: bool,
    /// Record each sample's period, even a fixed one
    #[arg(short = 'P', long)]
    pub period: bool,
    /// Record each sample's event, even if there is only one
    #[arg(long)]
    pub sample_identifier: bool,
    /// Store the raw registers and stack bytes of timer or ptrace samples. They hold the program's own data
    #[arg(long)]
    pub keep_registers: bool,
    /// Record context switches
    #[arg(long)]
    pub switch_events: bool,
    /// Take times from this clock: monotonic, monotonic_raw, realtime, boottime or tai
    #[arg(long, value_name = "CLOCK", value_parser = clock)]
    pub clockid: Option<i32>,
    /// Record data addresses (percache always does)
    #[arg(short, long)]
    data: bool,
    /// These too ask for what percache does anyway.
    #[arg(short = 'T', long, hide = true)]
    timestamp: bool,
    #[arg(long, hide = true)]
    sample_mem_info: bool,
    #[arg(long, hide = true)]
    data_mmap: bool,
}

#[derive(Args, Debug)]
pub struct RecorderFlags {
    /// Compress with zstd, at level 1 to 22
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1", value_parser = clap::value_parser!(i32).range(0..=22))]
    pub compression_level: Option<i32>,
    /// The size of each CPU's buffer, in pages or as in 4M. A size after a comma is for the Arm SPE trace
    #[arg(short, long, value_name = "SIZE", value_parser = buffer_sizes)]
    pub mmap_pages: Option<[Option<usize>; 2]>,
    /// Save no build IDs
    #[arg(short = 'B', long)]
    pub no_buildid: bool,
    /// Check the flags and events, and record nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Show the events that are opened
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
    /// Print nothing but errors
    #[arg(short, long)]
    pub quiet: bool,
    /// These ask for what percache does anyway.
    #[arg(short, long, hide = true)]
    force: bool,
    #[arg(short = 'N', long, hide = true)]
    no_buildid_cache: bool,
    #[arg(long, hide = true)]
    buildid_all: bool,
    #[arg(long, hide = true)]
    buildid_mmap: bool,
    #[arg(long, hide = true)]
    no_bpf_event: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SamplerName {
    Auto,
    Hardware,
    Timer,
    Ptrace,
    Pebs,
    Ibs,
    Spe,
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frequency {
    Hertz(u64),
    Highest,
}

fn frequency(text: &str) -> Result<Frequency, &'static str> {
    let hertz = text.parse::<u32>().ok().filter(|&hertz| hertz > 0).map(|hertz| Frequency::Hertz(hertz.into()));
    hertz.or(text.eq_ignore_ascii_case("max").then_some(Frequency::Highest)).ok_or("give a positive number, or max")
}

fn clock(text: &str) -> Result<i32, &'static str> {
    let name = text.to_ascii_lowercase();
    match name.strip_prefix("clock_").unwrap_or(&name) {
        "monotonic" | "mono" | "1" => Ok(libc::CLOCK_MONOTONIC),
        "monotonic_raw" | "raw" | "4" => Ok(libc::CLOCK_MONOTONIC_RAW),
        "realtime" | "real" | "0" => Ok(libc::CLOCK_REALTIME),
        "boottime" | "boot" | "7" => Ok(libc::CLOCK_BOOTTIME),
        "tai" | "11" => Ok(libc::CLOCK_TAI),
        _ => Err("the clocks are monotonic, monotonic_raw, realtime, boottime and tai"),
    }
}

fn buffer_sizes(text: &str) -> Result<[Option<usize>; 2], &'static str> {
    let bytes = |text: &str| {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let unit = match text[digits.len()..].to_ascii_uppercase().as_str() {
            "" => sys::page_bytes(),
            "B" => 1,
            "K" => 1 << 10,
            "M" => 1 << 20,
            "G" => 1 << 30,
            _ => return None,
        };
        digits.parse::<usize>().ok()?.checked_mul(unit).filter(|bytes| (1..=MAX_BUFFER_BYTES).contains(bytes))
    };
    let size = |text: &str| match text {
        "" => Ok(None),
        _ => bytes(text).map(Some).ok_or("give a number of pages, or a size of up to 4G with B, K, M or G"),
    };
    let (records, trace) = text.split_once(',').unwrap_or((text, ""));
    Ok([size(records)?, size(trace)?])
}
