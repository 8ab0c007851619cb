//! The private block of a recording of samples, as JSON. docs/internals/formats.md describes it.
//!
//! A new field needs a default, so that older recordings still read.

use serde::{Deserialize, Serialize};

use super::Provenance;
use crate::machine::Topology;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sampler {
    Pebs,
    Ibs,
    Spe,
    Power,
    /// `cpu-clock` with the user registers and the top of the stack. The period changes on long runs.
    Timer,
    /// Laid out like the timer's, without switch records. The samples of a round share one time, and
    /// on x86-64 the register `FS` holds the base of that segment.
    Ptrace,
    /// An event that is none of these, such as `page-faults`.
    #[default]
    #[serde(other)]
    Other,
}

impl Sampler {
    /// Whether its samples have registers instead of addresses.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Timer | Self::Ptrace)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pebs => "pebs",
            Self::Ibs => "ibs",
            Self::Spe => "spe",
            Self::Power => "power",
            Self::Timer => "timer",
            Self::Ptrace => "ptrace",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Described {
    pub sampler: Sampler,
    /// Why the timer stood in for the hardware, as in `no memory-sampling PMU here`.
    pub fallback: Option<String>,
    /// As `uname -m` says it.
    pub arch: String,
    /// As [`crate::machine::CpuId::parse`] reads it.
    pub cpu_id: Option<String>,
    pub model: Option<String>,
    pub topology: Topology,
    /// The names of the events, in the order of their attributes.
    pub events: Vec<String>,
    pub kernel_release: Option<String>,
    pub kernel_build_id: Option<Vec<u8>>,
    pub provenance: Provenance,
    /// False if the flags left some threads of the sampled processes out, as `--tid` and `-C` do. `None` in a
    /// recording that does not say.
    pub samples_every_thread: Option<bool>,
    /// If the recording is a pipe, its recorder promises to write an end mark. A pipe has no size in its header, so
    /// nothing else tells a whole one from that of a recorder that was killed.
    pub has_end_mark: bool,
}

/// The JSON object around the description. Its only key, `samples`, tells it from the block of a `stat` recording.
#[derive(Serialize, Deserialize)]
struct Block<T> {
    samples: T,
}

impl Described {
    pub fn read(block: &[u8]) -> Option<Self> {
        let Block::<Self> { samples } = serde_json::from_slice(block).ok()?;
        samples.topology.is_sound().then_some(samples)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&Block { samples: self }).expect("it has no map whose keys are not text")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_its_own_block_and_a_newer_one_but_not_that_of_stat() {
        let described = Described { sampler: Sampler::Spe, events: vec!["dummy:u".into()], ..Described::default() };
        assert_eq!(Described::read(&described.to_bytes()), Some(described));
        assert_eq!(Described::read(br#"{"samples": {"sampler": "new", "more": 1}}"#), Some(Described::default()));
        assert_eq!(Described::read(br#"{"machine": {}, "plan": {}}"#), None);
    }
}
