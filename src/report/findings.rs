//! The contended lines of a recording, each with its verdict, its fields and a fix.

use serde::{Serialize, Serializer};

use super::declaration::Declaration;
use super::sharing_cost::SharingCost;
use crate::field_path::FieldPath;
use crate::perfdata::Sampler;

#[derive(Clone, Debug, Serialize)]
pub struct Findings {
    pub sampler: Sampler,
    /// Why the timer was used instead of hardware sampling.
    pub fallback: Option<String>,
    pub samples: u64,
    pub threads: usize,
    pub line_size: u64,
    /// Loads that another core's cache answered. Only hardware counts them.
    pub transfers: Option<u64>,
    /// Only for samples whose addresses were worked out from registers.
    pub coverage: Option<Coverage>,
    /// Why a contended line could have gone unseen, in the whole run or in one of its programs.
    pub cannot_judge: Option<String>,
    /// Those that used most CPU time first.
    pub programs: Vec<ProgramSummary>,
    /// Worst first.
    pub lines: Vec<Finding>,
    pub gate: Option<Gate>,
    /// Only with `--measure`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured: Option<SharingCost>,
    pub notes: Vec<String>,
}

impl Findings {
    /// The estimated cost of all the lines, as a percentage of the CPU time of all the programs.
    pub fn cost_percent(&self) -> f64 {
        let total: f64 = self.programs.iter().filter_map(|program| program.cpu_seconds).sum();
        let weight = |pids: &[u32]| {
            let own = self.programs.iter().find(|program| pids.iter().any(|pid| program.pids.contains(pid)));
            own.and_then(|program| program.cpu_seconds).filter(|_| total > 0.0).map_or(1.0, |seconds| seconds / total)
        };
        self.lines.iter().fold(0.0, |sum, line| sum + line.cost.percent * weight(&line.pids)).min(100.0)
    }

    /// Whether the run has programs, and every one of them was too short, or set aside as part of the toolchain.
    pub fn has_no_judged_program(&self) -> bool {
        !self.programs.is_empty() && self.programs.iter().all(|program| !program.judged)
    }

    /// Why a line that is not among the findings may be contended all the same. This is stricter than the gate,
    /// which lets short programs pass: it is for callers who draw a conclusion from the absence of a finding.
    pub fn why_absence_is_no_proof(&self) -> Option<String> {
        let has_threads = self.programs.iter().any(|program| program.threads > 1);
        let too_short = || "The program's threads ran too briefly to be judged. Run for longer.".to_owned();
        self.cannot_judge.clone().or_else(|| (has_threads && self.has_no_judged_program()).then(too_short))
    }
}

/// One program of a run: a process, or several processes that share writable memory.
#[derive(Clone, Debug, Serialize)]
pub struct ProgramSummary {
    pub name: Option<String>,
    pub pids: Vec<u32>,
    /// How many of its threads were seen to run.
    pub threads: usize,
    /// `None` where the samples do not measure time.
    pub cpu_seconds: Option<f64>,
    pub judged: bool,
    pub standing: Standing,
    /// Why it was not judged.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Judged,
    TooShort,
    Toolchain,
    /// The only standing that keeps a gate from passing.
    CannotJudge,
}

impl ProgramSummary {
    /// Its name, or else its process ID.
    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("process {}", self.pids[0]))
    }

    /// The labels of some programs, each once and in their order.
    pub fn distinct_names<'a>(programs: impl Iterator<Item = &'a Self>) -> Vec<String> {
        let mut seen = crate::sorting::SortedSet::new();
        programs.map(Self::label).filter(|label| seen.insert(label.clone())).collect()
    }
}

/// The result of `--fail-on`. The lists hold the numbers of findings, which start at 1.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Gate {
    pub outcome: GateOutcome,
    /// In percent of a program's samples.
    pub threshold: f64,
    pub failed: Vec<usize>,
    /// The findings that the baseline accepts.
    pub accepted: Vec<usize>,
    /// The findings that are below the threshold.
    pub minor: Vec<usize>,
    /// The findings in a compiler, a linker or a build tool.
    pub in_toolchain: Vec<usize>,
    /// Those of `minor` that are close enough to the threshold to fail in another run.
    pub near_threshold: Vec<usize>,
    /// If the gate fails, the baseline entries that would accept `failed` and `near_threshold`.
    pub to_accept: Vec<String>,
    /// The findings that `to_accept` may not accept, because an entry for them would match other findings too.
    pub without_entry: Vec<usize>,
    /// The entries of the baseline that match no finding of this run.
    pub unmatched: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum GateOutcome {
    Passed,
    Failed,
    #[default]
    CannotJudge,
}

/// How much of a run the timer or ptrace was able to observe.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Coverage {
    /// Samples that gave an address.
    pub with_address: u64,
    /// Samples taken while another thread ran.
    pub in_parallel: u64,
    /// How much ran in parallel, as a percentage of the run.
    pub parallel_percent: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    FalseSharing,
    TrueSharing,
    Unknown,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::FalseSharing, Self::TrueSharing, Self::Unknown];

    /// As in JSON, and after `--fail-on`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::FalseSharing => "false-sharing",
            Self::TrueSharing => "true-sharing",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Region {
    Global,
    Heap,
    Stack,
    Mapping,
    Kernel,
    Unknown,
}

/// What the verdict rests on: contended samples, by how they relate to the other threads' bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Evidence {
    pub other_bytes: u64,
    pub same_bytes: u64,
    /// The two accesses are less than a word apart and their sizes are unknown, so they may or may not overlap.
    pub undecided: u64,
}

/// The loads of a line that another core's cache answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Transfers {
    pub count: u64,
    /// From another socket or chiplet, as the hardware tells them.
    pub remote: u64,
    /// In cycles, over those that were timed.
    pub mean_latency: Option<u64>,
}

/// A line that costs less than this percentage of its program's CPU time is minor. It is the gate's default threshold.
pub const MINOR_PERCENT: f64 = 10.0;
/// Takes the place of [`MINOR_PERCENT`] for hardware samples. Their cost is no upper bound on CPU time, because the
/// latency of a miss that overlaps other work counts in full, and the wait of a store does not count at all.
pub const HARDWARE_MINOR_PERCENT: f64 = 1.0;

/// What a line's transfers between cores cost its program. Each figure is a percentage of that program's CPU time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Cost {
    /// An upper estimate of the time that the transfers waste. It comes from one run, so always show it as an estimate.
    /// Findings are ranked by it, and `--threshold` applies to it. For a mixed line it covers both kinds of sharing.
    #[serde(rename = "cost_percent")]
    pub percent: f64,
    /// The 95% interval of `percent`, as far as the chance of sampling goes.
    #[serde(rename = "cost_low_percent")]
    pub low: f64,
    #[serde(rename = "cost_high_percent")]
    pub high: f64,
    #[serde(rename = "cost_basis")]
    pub basis: CostBasis,
    /// The time that threads spent spinning on the line until another thread changed it. That is waiting for the
    /// other thread's work, so it is no part of the cost, and padding does not shorten it. `None` for hardware samples.
    #[serde(rename = "waiting_percent")]
    pub waiting: Option<f64>,
}

impl Cost {
    /// Whether it is too little to be worth a fix.
    pub fn is_minor(&self) -> bool {
        self.percent < if self.basis == CostBasis::CpuTime { MINOR_PERCENT } else { HARDWARE_MINOR_PERCENT }
    }
}

/// What the figures of a [`Cost`] are a share of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CostBasis {
    /// The program's CPU time, as the timer and ptrace sample it.
    #[default]
    CpuTime,
    /// The latency of the program's sampled memory accesses. Hardware samples do not measure CPU time.
    Latency,
    /// The program's sampled memory accesses, where the hardware gave no latency.
    Samples,
}

/// Offsets from the start of a line.
pub type ByteRange = std::ops::Range<u64>;

/// Bytes of a line that threads use together, and that should therefore stay together.
///
/// Conflicts between two groups are false sharing, and go away if each group gets a cache line of its own. So the
/// borders between the groups are the fix. Conflicts within a group are true sharing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ByteGroup {
    /// In order, and none overlaps another of any group. A group's ranges may alternate with those of another.
    pub ranges: Vec<ByteRange>,
    /// The threads that use these bytes, in order. Goroutines and pooled tasks move between threads, so two groups
    /// can list the same threads and still be used apart.
    pub tids: Vec<u32>,
    /// Those of `tids` that write. It is empty for bytes that are only read.
    pub writers: Vec<u32>,
    /// Whether threads contend for these very bytes, as for a lock or a reference count. No layout cures that.
    #[serde(rename = "truly_shared")]
    pub is_truly_shared: bool,
}

impl ByteGroup {
    pub fn contains(&self, offset: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&offset))
    }
}

/// How the elements of an array are dealt out to the threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Interleaving {
    /// The bytes from the start of one thread's element to the start of the next thread's.
    pub element_size: u64,
    /// The bytes from one element of a thread to its own next one.
    pub stride: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// The verdict is false sharing, but the line has true sharing too, so a new layout removes only a part of the
    /// cost. The groups say which bytes are truly shared.
    pub mixed: bool,
    /// It costs too little to be worth a fix. See [`Cost::is_minor`].
    pub minor: bool,
    #[serde(flatten)]
    pub cost: Cost,
    /// Why the verdict is unknown.
    pub reason: Option<String>,
    #[serde(serialize_with = "hexadecimal")]
    pub address: u64,
    pub pids: Vec<u32>,
    pub program: Option<String>,
    /// It is in a compiler, a linker or a build tool that the run used on the way. A gate lets it pass.
    pub in_toolchain: bool,
    pub region: Region,
    /// The variable, for a global.
    pub symbol: Option<String>,
    /// The type, for other memory.
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    /// The file that holds the variable, or that is mapped.
    pub object: Option<String>,
    /// How many lines the finding covers. If there are several, as in a shared array, it shows the worst of them.
    pub line_count: usize,
    pub samples: u64,
    /// Its samples as a percentage of its program's samples.
    pub percent: f64,
    pub evidence: Evidence,
    /// In the order of their first bytes. Every access starts in one of them.
    pub groups: Vec<ByteGroup>,
    /// Only for a falsely shared array in which each thread's elements recur at a fixed distance.
    pub interleaving: Option<Interleaving>,
    pub transfers: Option<Transfers>,
    pub cpus: Vec<u32>,
    /// The L3 caches of those CPUs, each by its first CPU. `None` if the recording has no caches.
    pub l3_caches: Option<Vec<u32>>,
    pub nodes: Option<Vec<u32>>,
    pub accesses: Vec<LineAccess>,
    /// For a lock or an atomic without source lines: the busiest call chains, each from the access outwards.
    pub callers: Vec<Vec<String>>,
    /// What to change. A minor line has this too, but reports show it only if a gate fails on the line.
    pub fix: Option<String>,
    /// The result of that change, as source code.
    pub declaration: Option<Declaration>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LineAccess {
    /// From the start of the line.
    pub offset: u64,
    pub size: Option<u64>,
    pub writes: bool,
    pub atomic: bool,
    pub tids: Vec<u32>,
    /// The name of each of `tids`.
    pub thread_names: Vec<Option<String>>,
    pub field: Option<FieldPath>,
    #[serde(skip)]
    pub declared: Option<Declared>,
    /// The function that made the access. If that is in a library, this is the user's function that called it.
    pub function: Option<String>,
    /// `file:line`.
    pub source: Option<String>,
    /// With the whole path.
    pub source_path: Option<String>,
    /// The library function that made the access.
    pub via: Option<String>,
    /// The user's function that called the library is not known, so `function` is the library's own.
    #[serde(skip)]
    pub is_in_library: bool,
    /// The field belongs to a library's class, such as Java's `ReentrantLock`.
    #[serde(skip)]
    pub is_library_field: bool,
    /// The address of the instruction with the most samples.
    #[serde(serialize_with = "hexadecimal")]
    pub ip: u64,
    /// That instruction, as `app+0x1234`.
    pub code: Option<String>,
    pub samples: u64,
    /// An earlier access already lists the same threads for the same bytes, so a short listing can omit this one.
    #[serde(skip)]
    pub is_repeat: bool,
}

/// Where a field or a variable is declared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Declared {
    /// The whole path and the line. The debug information of Rust and Go has none for a field.
    pub place: Option<(String, u32)>,
    /// For a field, the name of its struct and its own.
    pub member: Option<(String, String)>,
}

impl LineAccess {
    /// The whole path of its source file, and the line.
    pub fn source_place(&self) -> Option<(&str, u32)> {
        Some((self.source_path.as_deref()?, self.source.as_ref()?.rsplit_once(':')?.1.parse().ok()?))
    }
}

fn hexadecimal<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}
