//! What `topology --measure` found: how long loads and hand-offs take, and the caches that a program really gets.

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Latencies {
    /// The CPU on which the loads were timed.
    pub cpu: u32,
    /// Whether the memory was in huge pages. Without them, the times of large sizes include page walks.
    pub huge_pages: bool,
    /// By size.
    pub latency: Vec<LoadTime>,
    /// Each data cache of that CPU, nearest first.
    pub caches: Vec<MeasuredCache>,
    /// `None` if no size was large enough to be sure of missing every cache.
    pub memory_ns: Option<f64>,
    /// One pair of CPUs for each distance, nearest first.
    pub hand_off: Vec<HandOff>,
    /// Where the times do not fit the topology that the kernel gives. Each is a sentence.
    pub contradictions: Vec<String>,
    pub notes: Vec<String>,
}

/// The time of one load in a random walk over this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LoadTime {
    pub bytes: u64,
    pub ns: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct MeasuredCache {
    pub level: u8,
    pub advertised_bytes: Option<u64>,
    /// The largest size that still loads at about this cache's speed, and that speed. Both are `None` if the times
    /// show no sign of the cache.
    pub bytes: Option<u64>,
    pub ns: Option<f64>,
}

/// The nearest thing that two CPUs share, according to the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Distance {
    SameCore,
    SameL2,
    SameL3,
    SameNode,
    SameSocket,
    OtherSocket,
}

impl Distance {
    /// It completes "The two CPUs ...".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::SameCore => "share a core",
            Self::SameL2 => "share an L2",
            Self::SameL3 => "share an L3",
            Self::SameNode => "share only a node",
            Self::SameSocket => "share only a socket",
            Self::OtherSocket => "are on different sockets",
        }
    }
}

/// The time that a written cache line takes to get from one CPU to another.
#[derive(Clone, Debug, Serialize)]
pub struct HandOff {
    pub from: u32,
    pub to: u32,
    pub distance: Distance,
    /// The mean of `passes`. `None` if the two CPUs never ran the test at the same time.
    pub ns: Option<f64>,
    /// It is measured before and after the loads, because a hypervisor may move a virtual CPU.
    pub passes: Vec<f64>,
}
