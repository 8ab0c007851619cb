//! What every sampler's analysis hands over to be named.

use super::programs::Judgement;
use crate::accesses::Callers;
use crate::program::Location;
use crate::report::findings::{Coverage, Evidence, Transfers, Verdict};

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
    /// Worst first.
    pub lines: Vec<Contended>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Contended {
    pub verdict: Verdict,
    /// Why the verdict is unknown.
    pub reason: Option<String>,
    pub evidence: Evidence,
    pub samples: u64,
    /// Its share of the processes that touched it: of their time for the timer and ptrace, else of their samples.
    pub percent: f64,
    /// Over 1 for a finding by instruction. The touches are then those of its worst line.
    pub line_count: usize,
    pub transfers: Option<Transfers>,
    /// Never empty, and in an order that does not change from run to run.
    pub touches: Vec<Touch>,
}

/// One thread's accesses to the same bytes from one instruction.
#[derive(Clone, Debug)]
pub struct Touch {
    /// Its first byte, at the time of its first sample.
    pub data: Location,
    pub size: Option<u64>,
    pub writes: bool,
    pub is_atomic: bool,
    /// Known to be on a stack, which for most threads is a mapping like any other.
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

    /// The calls that led to it, innermost first. A return address itself may belong to the next source line.
    pub fn calls(&self) -> impl Iterator<Item = Location> {
        self.callers
            .into_iter()
            .filter(|&address| address != 0)
            .map(|address| Location { address: address - 1, ..self.data })
    }
}
