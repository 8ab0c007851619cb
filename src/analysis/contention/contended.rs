//! The result that the hardware and the timed analysis both produce. It holds only addresses; `findings` adds the
//! names.

use super::groups::ByteUse;
use super::programs::Judgement;
use crate::accesses::Callers;
use crate::program::{Location, Program};
use crate::report::findings::{ByteGroup, Cost, Coverage, Evidence, Interleaving, Transfers, Verdict};
use crate::sorting::OrderBy;

#[derive(Clone, Debug, Default)]
pub struct Analysis {
    pub samples: u64,
    pub threads: usize,
    pub transfers: Option<u64>,
    pub coverage: Option<Coverage>,
    /// Why no program of the run can be judged, whatever its samples show.
    pub cannot_judge: Option<String>,
    /// The selected programs, each judged by itself.
    pub programs: Vec<Judgement>,
    /// The contended lines, costliest first.
    pub lines: Vec<Contended>,
    pub unmet: Vec<UnmetLine>,
    pub notes: Vec<String>,
}

/// A line on which two threads were busy with different bytes, in a program that hardly ran in parallel. They might have
/// contended for it, had they run at the same time.
#[derive(Clone, Debug)]
pub struct UnmetLine {
    /// For each thread, an instruction and the address that it accessed.
    pub accesses: [(Location, Location); 2],
    /// Twice the time that the less busy thread spent on the line without contention.
    pub nanoseconds: u64,
}

/// A contended cache line, or an array whose lines are contended alike.
#[derive(Clone, Debug)]
pub struct Contended {
    pub verdict: Verdict,
    /// Why the verdict is unknown.
    pub reason: Option<String>,
    /// The verdict is false sharing, but some of `groups` are truly shared as well.
    pub mixed: bool,
    pub cost: Cost,
    /// The bytes that threads use together. The borders between these groups are the fix.
    pub groups: Vec<ByteGroup>,
    /// Only for a falsely shared array in which each thread's elements recur at a fixed distance.
    pub interleaving: Option<Interleaving>,
    pub evidence: Evidence,
    pub samples: u64,
    /// The line's share of the processes that touched it: of their time for the timer and ptrace, and otherwise of
    /// their samples.
    pub percent: f64,
    /// More than 1 if the same instructions contend on many lines, as in an array. `touches` then describes the worst
    /// of those lines.
    pub line_count: usize,
    pub transfers: Option<Transfers>,
    /// The accesses to the line. There is at least one, and their order does not change from run to run.
    pub touches: Vec<Touch>,
}

impl Contended {
    /// Whether it costs too little to be worth a fix.
    pub fn is_minor(&self) -> bool {
        self.cost.is_minor()
    }
}

/// Whether an instruction is in the language's own library, and not in the user's code that is inlined there.
pub fn is_in_library(program: &dyn Program, code: Location) -> bool {
    program.frames(code).is_ok_and(|frames| !frames.is_empty() && frames.iter().all(|frame| frame.is_library))
}

/// Puts the costliest lines first. Those that cost the same go by their share, and otherwise keep their order.
pub fn rank(lines: &mut [Contended]) {
    lines.order_by(|one, other| {
        other.cost.percent.total_cmp(&one.cost.percent).then(other.percent.total_cmp(&one.percent))
    });
}

/// One thread's accesses to the same bytes from one instruction.
#[derive(Clone, Debug)]
pub struct Touch {
    /// The first byte that is accessed, with the time of the first sample.
    pub data: Location,
    pub size: Option<u64>,
    pub writes: bool,
    pub is_atomic: bool,
    /// Whether the access is known to be to a stack. The mapping cannot tell, since most threads' stacks are ordinary
    /// anonymous memory.
    pub is_on_stack: bool,
    pub tid: u32,
    pub ip: u64,
    pub callers: Callers,
    pub cpus: Vec<u32>,
    pub samples: u64,
}

impl Touch {
    pub fn code(&self) -> Location {
        Location { address: self.ip, ..self.data }
    }

    /// Describes it for the verdict, without any conflict. `assumed_size` stands in for a size that is unknown.
    pub fn byte_use(&self, assumed_size: u64, line_size: u64) -> ByteUse {
        let start = self.data.address & (line_size - 1);
        ByteUse {
            tid: self.tid,
            bytes: start..line_size.min(start + self.size.unwrap_or(assumed_size).max(1)),
            writes: self.writes,
            is_atomic: self.is_atomic,
            sightings: self.samples,
            ..ByteUse::default()
        }
    }

    /// Yields the calls that led to the access, innermost first. Each is one byte before its return address, because
    /// the return address itself may belong to the next source line.
    pub fn calls(&self) -> impl Iterator<Item = Location> {
        self.callers
            .into_iter()
            .filter(|&address| address != 0)
            .map(|address| Location { address: address - 1, ..self.data })
    }
}
