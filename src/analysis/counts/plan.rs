//! The plan of a run: which events are counted, and on which CPUs and threads.
//!
//! Together with the topology, the plan is all that a report needs besides the readings. Recordings store it as JSON,
//! so the names of its fields and variants are part of the file format.

use serde::{Deserialize, Serialize};

use crate::event::Encoding;
use crate::machine::process::Thread;
use crate::machine::{CpuSet, Grouping};
use crate::metric::{AggregationMode, Formula};
use crate::note::{Note, NoteKind};
use crate::report::first_few;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The words that follow "Performance counter stats for" in the heading.
    pub subject: String,
    pub events: Vec<PlannedEvent>,
    pub metrics: Vec<PlannedMetric>,
    /// Empty when CPUs are counted rather than tasks.
    pub threads: Vec<Thread>,
    /// Whether each entry of `threads` is one thread. If not, the only entry stands for a command and everything that
    /// it starts.
    pub separate_threads: bool,
    /// Every thread of the machine is counted, so those without a count are not worth a row.
    pub all_threads: bool,
    /// Each cgroup has its own copy of the events, and its rows stay together.
    pub for_each_cgroup: bool,
    /// A hypervisor cannot be ruled out, so an event that reads 0 may have been withheld.
    #[serde(default)]
    pub may_be_virtual: bool,
}

/// What sort of PMU counts an event. It decides which events share a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PmuRole {
    /// The only core PMU.
    Core,
    /// One of several core PMUs.
    HybridCore,
    Uncore,
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedEvent {
    pub name: String,
    pub named_by_user: bool,
    pub pmu: String,
    pub role: PmuRole,
    pub encoding: Encoding,
    pub scale: f64,
    pub unit: String,
    /// The same number for all the events that one typed name expanded to.
    pub origin: usize,
    pub cgroup: Option<String>,
    /// `None` for a counter that follows its task to any CPU.
    pub cpus: Option<CpuSet>,
    /// The part of the machine that each counter covers, such as a socket, if that is more than the CPU that reads it.
    pub domain: Option<Grouping>,
    /// The event has the `percore` term, so the threads of a core share a row.
    pub per_core: bool,
    /// The value is a level and not a running total, so an interval shows it without subtracting.
    pub snapshot: bool,
    /// A default event, whose row is left out where it is not supported.
    pub optional: bool,
    /// The event only feeds a default metric, and has no row.
    pub hidden: bool,
    /// What a generic event counts on this CPU.
    pub meaning: Option<String>,
    /// Why the event cannot be counted, if it cannot.
    pub refusal: Option<String>,
    /// The event was given up only because another member of its group was refused. Its row says "not counted" and not
    /// "not supported".
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost_group: bool,
    /// The event's table or its driver says to count it once in each package.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_package: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedMetric {
    pub name: String,
    pub unit: Option<String>,
    pub scale: f64,
    pub core_pmu: Option<String>,
    /// The chip or core that this copy of a POWER metric is for.
    pub instance: Option<(AggregationMode, u32)>,
    /// A few words on how the value is obtained, to be shown beside it.
    pub basis: Option<String>,
    /// Whether this is one of percache's own metrics, of the `cache` group, which has a definition for each vendor.
    pub portable: bool,
    /// A default metric, which is left out where its events are not supported.
    pub optional: bool,
    /// The heading above a default metric that is shown without its events.
    pub heading: Option<String>,
    /// The origin of the event whose row shows this metric, if it has to be a certain one.
    pub anchor: Option<usize>,
    /// Each term of the formula is the origin of an event.
    pub formula: Formula,
    pub threshold: Option<Formula>,
    /// Why the metric cannot be computed, if it cannot.
    pub lack: Option<String>,
}

/// The CPU and the thread that one counter is opened on, as passed to `perf_event_open`. `None` means any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterSite {
    pub cpu: Option<u32>,
    /// A position in [`Plan::threads`].
    pub thread: Option<usize>,
}

impl Plan {
    /// Lists where the event has counters, ordered by CPU and then by thread. A [`Reading`](super::Reading) has the
    /// same order.
    pub fn sites(&self, event: &PlannedEvent) -> Vec<CounterSite> {
        // A tool event has one value for the whole run.
        let threads = if event.encoding.tool().is_some() { self.threads.len().min(1) } else { self.threads.len() };
        let on =
            |cpu| (0..threads.max(1)).map(move |thread| CounterSite { cpu, thread: (threads > 0).then_some(thread) });
        match &event.cpus {
            Some(cpus) => cpus.iter().flat_map(|cpu| on(Some(cpu))).collect(),
            None => on(None).collect(),
        }
    }

    /// Whether the event's counters are enabled only while their task or cgroup is on their CPU. A counter that was
    /// never enabled then stands for a true 0.
    pub fn follows_visits(&self, event: &PlannedEvent) -> bool {
        event.cpus.is_some() && (event.cgroup.is_some() || !self.threads.is_empty())
    }
}

/// Returns a note for each reason why events were refused, which names those events.
pub fn refusal_notes<'a>(events: impl Iterator<Item = &'a PlannedEvent>) -> Vec<Note> {
    const MAX_NAMES: usize = 4;
    let mut by_reason: Vec<(&str, Vec<&str>)> = Vec::new();
    for (event, reason) in events.filter_map(|event| Some((event, event.refusal.as_deref()?))) {
        match by_reason.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, names)) if names.contains(&event.name.as_str()) => {}
            Some((_, names)) => names.push(&event.name),
            None => by_reason.push((reason, vec![&event.name])),
        }
    }
    let note = |(reason, names): (&str, Vec<&str>)| Note {
        kind: NoteKind::Refusal,
        text: format!("Cannot count {}: {reason}", first_few(&names, MAX_NAMES)),
    };
    by_reason.into_iter().map(note).collect()
}

/// Explains why some events have the modifier `:u` although the user did not ask for it.
pub fn user_only_note(reason: &str) -> Note {
    let text = format!("Events marked :u count user space only, so context switches and migrations read 0: {reason}");
    Note { kind: NoteKind::UserOnly, text }
}
