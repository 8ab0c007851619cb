//! What `mem` found: the loops that wait for memory, why they do, and where the time goes by data and by code.
//!
//! [`Locality`] is the whole report, for every sampler. Its `findings` each name one [`Pattern`] of one loop on one
//! object. Its `profile` lists all sampled data, whether or not anything is wrong with it.
//!
//! Every `percent` here runs from 0 to 100, and is a share of what [`Locality::weighted_by`] names. The timer and ptrace
//! measure only time, so nothing in this file is a cache level, a latency or a count of misses. What hardware measures
//! of those is in [`Locality::overview`].

use std::fmt;

use serde::{Serialize, Serializer};

use super::declaration::{Declaration, HotStruct, StructAdvice};
use super::findings::{Declared, Gate, ProgramSummary, Region};
use super::mem::Overview;
use crate::field_path::FieldPath;
use crate::perfdata::Sampler;

#[derive(Debug, Serialize)]
pub struct Locality {
    pub sampler: Sampler,
    /// Why the timer or ptrace was used instead of hardware sampling.
    pub fallback: Option<String>,
    pub samples: u64,
    /// How many of them the findings and the profile rest on. Of a long run, only a part is kept.
    pub examined: u64,
    /// The examined samples that were at a load or a store whose address is known.
    pub with_address: u64,
    pub weighted_by: Weight,
    /// The sampled CPU time in user space. `None` where the samples do not measure time.
    pub cpu_seconds: Option<f64>,
    pub caches: Caches,
    /// Why a pattern could have gone unseen: too few samples, lost samples, or code that could not be decoded. If this
    /// is set, an empty `findings` proves nothing, and a gate must not pass.
    pub cannot_judge: Option<String>,
    /// The share of the whole run that waits at loads and stores whose data is too large for L2. It is `None` if there
    /// are too few samples to say.
    pub beyond_l2_percent: Option<f64>,
    /// Those that weigh most first. Here a program is all the processes that ran one executable.
    pub programs: Vec<ProgramSummary>,
    /// Worst first.
    pub findings: Vec<Finding>,
    pub profile: Profile,
    /// The type that `--type` asks for, if it was sampled.
    #[serde(rename = "type")]
    pub shown_type: Option<StructAdvice>,
    /// The sampled types whose names are most like the one that was asked for.
    #[serde(skip)]
    pub similar_types: Vec<String>,
    /// The levels and latencies that hardware measured. In JSON its keys stand beside the others, or are absent.
    #[serde(flatten)]
    pub overview: Option<Overview>,
    pub notes: Vec<String>,
}

/// A report, with the outcome of `--fail-on` if that was given.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Gated<'a> {
    #[serde(flatten)]
    pub report: &'a Locality,
    pub gate: Option<&'a Gate>,
}

/// What one sample counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Weight {
    /// The CPU time that it stands for, with the timer and ptrace.
    Time,
    /// The latency that the hardware measured for it.
    Latency,
    /// One, where the hardware measured no latency.
    Samples,
}

/// The data caches of the recorded machine, in bytes. L1 and L2 are those of one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Caches {
    pub line_size: u64,
    pub l1_bytes: u64,
    pub l1_ways: u64,
    pub l2_bytes: u64,
    pub l3_bytes: Option<u64>,
    /// The recording does not describe its L1 and L2, so common sizes stand in for them.
    pub assumed: bool,
}

/// Why a loop waits for its data. The names in JSON are those of [`Pattern::name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// A scan in order uses few bytes of each element, and loads the rest for nothing.
    ColdBytes,
    /// A visit to an element touches more lines than its fields would need if they were side by side.
    ScatteredFields,
    /// The fields would fit in fewer lines if the elements started at the start of a line.
    Straddle,
    /// The inner loop jumps over bytes that a later turn of an outer loop comes back for.
    Strided,
    /// Each address comes from the load before it, so the waits cannot overlap.
    PointerChase,
    /// The addresses follow no order.
    RandomAccess,
    /// The lines would fit in the cache, but they all compete for a few of its sets.
    SetConflict,
    /// Every byte is used, in order. This is no fault, and it has no fix.
    Streaming,
}

impl Pattern {
    pub const ALL: [Self; 8] = [
        Self::ColdBytes,
        Self::ScatteredFields,
        Self::Straddle,
        Self::Strided,
        Self::PointerChase,
        Self::RandomAccess,
        Self::SetConflict,
        Self::Streaming,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ColdBytes => "cold-bytes",
            Self::ScatteredFields => "scattered-fields",
            Self::Straddle => "straddle",
            Self::Strided => "strided",
            Self::PointerChase => "pointer-chase",
            Self::RandomAccess => "random-access",
            Self::SetConflict => "set-conflict",
            Self::Streaming => "streaming",
        }
    }

    /// Whether a change to the program's layout or to the order of its accesses could help.
    pub fn is_fault(self) -> bool {
        self != Self::Streaming
    }
}

/// One pattern of one loop on one object.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub pattern: Pattern,
    /// The loop's waits for this object, as a share of its program.
    pub percent: f64,
    pub samples: u64,
    /// What the object is called: its variable, or else its type, or else its region, such as `heap memory`.
    pub object: String,
    /// The global, or the pointer through which the loop reaches the object.
    pub variable: Option<String>,
    /// The struct of which the loop visits one after another.
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub region: Region,
    /// The names in `accesses`, each once and without indices, such as `order.price`. For a pointer chase the link
    /// comes first. It is empty without debug information.
    pub fields: Vec<FieldPath>,
    /// All that one visit to an element touches, by offset. It comes from the code, so it includes fields at which no
    /// sample waited.
    pub accesses: Vec<FieldAccess>,
    /// The function with the costliest access. If that access is in library code, this is the user's function that
    /// called it.
    pub function: Option<String>,
    /// `file:line` of that access.
    pub source: Option<String>,
    /// The whole path of that file.
    pub source_path: Option<String>,
    /// Where the field of that access is declared.
    #[serde(skip)]
    pub declared: Option<Declared>,
    /// The library function that made the access.
    pub via: Option<String>,
    /// `file:line` of the branch that closes the innermost loop. `None` for a function that is called again and again.
    pub loop_source: Option<String>,
    /// The costliest instruction, as `app+0x1234`.
    pub code: Option<String>,
    pub program: Option<String>,
    pub pids: Vec<u32>,
    /// It is in a compiler, a linker or a build tool that the run used on the way.
    pub in_toolchain: bool,
    /// `C`, `C++`, `Rust`, `Go` and so on.
    pub language: Option<&'static str>,
    /// The size of one element, from its type or else from the distances between the sampled addresses.
    pub element_bytes: Option<u64>,
    /// The bytes that one visit to an element uses, and the bytes that the cache loads for it.
    pub bytes_used: Option<u64>,
    pub bytes_loaded: Option<u64>,
    /// How far the address moves from one element to the next in the inner loop. `None` if it follows no order.
    pub stride: Option<i64>,
    /// The best estimate in `working_set`.
    pub working_set_bytes: u64,
    pub working_set: WorkingSet,
    /// What happens, in a sentence or two with the figures.
    pub explanation: String,
    /// What to change, in the program's language. It is `None` for [`Pattern::Streaming`].
    pub fix: Option<String>,
    /// The struct that the loop visits, as it is and as the fix would make it.
    pub layout: Option<HotStruct>,
    /// The result of the fix, as source code.
    pub declaration: Option<Declaration>,
    /// At most [`MAX_POINTS`] samples of one thread, in order of time, for a plot of address against time.
    pub points: Vec<Point>,
}

impl Finding {
    /// The whole path of its source file, and the line.
    pub fn source_place(&self) -> Option<(&str, u32)> {
        Some((self.source_path.as_deref()?, self.source.as_ref()?.rsplit_once(':')?.1.parse().ok()?))
    }
}

/// Some bytes of an element that a loop touches.
#[derive(Clone, Debug, Serialize)]
pub struct FieldAccess {
    pub field: Option<FieldPath>,
    /// From the start of the element or, if that is not known, from the first byte that the loop touches in it.
    pub offset: u64,
    pub size: u64,
    pub writes: bool,
    /// The address of the next element is loaded from here.
    pub is_link: bool,
    /// The samples that waited here. Only the first access to a line waits, so a field in use can have none.
    pub samples: u64,
}

/// An estimate of how much memory some accesses cover, counted in whole cache lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct WorkingSet {
    /// The best estimate. It lies between the bounds.
    pub bytes: u64,
    pub at_least: u64,
    /// `None` if the samples are too few to give an upper bound.
    pub at_most: Option<u64>,
    /// The largest of [`Caches`] that `bytes` clearly overflows: 1, 2 or 3. `None` if the data fits in L1.
    pub exceeds_level: Option<u8>,
}

impl WorkingSet {
    /// Whether the bounds are close enough for a reader to be given `bytes` alone.
    pub fn is_precise(&self) -> bool {
        self.at_most.is_some_and(|most| most / 2 <= self.at_least)
    }
}

/// As in "about 256 MiB", "31 MiB to 260 MiB" or "at least 512 B".
impl fmt::Display for WorkingSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bytes, at_least] = [self.bytes, self.at_least].map(approximate_bytes);
        match self.at_most {
            _ if self.is_precise() => write!(out, "about {bytes}"),
            Some(_) if self.bytes / 2 > self.at_least => write!(out, "about {bytes} (at least {at_least})"),
            Some(most) => write!(out, "{at_least} to {}", approximate_bytes(most)),
            None => write!(out, "at least {at_least}"),
        }
    }
}

/// A size with no more digits than an estimate deserves.
pub fn approximate_bytes(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((0, "B"));
    let value = bytes as f64 / (1u64 << shift) as f64;
    format!("{} {unit}", if value < 10.0 { (value * 10.0).round() / 10.0 } else { value.round() })
}

pub const MAX_POINTS: usize = 256;

/// One sampled access. The points of a finding are evenly spaced samples, so a scan shows as ramps, and random access
/// as a cloud. A strided loop is a cloud too, until each address is taken modulo the finding's `stride`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    /// Since the finding's first point.
    pub seconds: f64,
    #[serde(serialize_with = "hexadecimal")]
    pub address: u64,
}

/// Where the waits for memory are. Each list has its costliest rows first, and shares are of the whole run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Profile {
    pub types: Vec<ProfileRow>,
    pub fields: Vec<ProfileRow>,
    /// Globals, and other memory by the pointer that leads to it, its type or its region.
    pub variables: Vec<ProfileRow>,
    pub functions: Vec<ProfileRow>,
    /// Named `file:line`.
    pub lines: Vec<ProfileRow>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ProfileRow {
    pub name: String,
    pub percent: f64,
    /// The part of `percent` that waits for data too large for L2.
    pub beyond_l2_percent: f64,
    pub samples: u64,
    /// The best estimate in `working_set`.
    pub working_set_bytes: Option<u64>,
    /// The largest that any one loop of this row has. `None` if no address is known.
    pub working_set: Option<WorkingSet>,
    /// For a source line, the whole path of its file.
    pub source_path: Option<String>,
    /// For a source line whose costliest access is in a library's code, that access's own `file:line`.
    pub library_source: Option<String>,
}

fn hexadecimal<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}
