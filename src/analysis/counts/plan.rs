//! What is counted, and where. With the topology, it is all that a report needs besides the readings.

use serde::{Deserialize, Serialize};

use crate::event::Encoding;
use crate::machine::process::Thread;
use crate::machine::{CpuSet, Grouping};
use crate::metric::{AggregationMode, Formula};
use crate::note::{Note, NoteKind};
use crate::report::first_few;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Completes "Performance counter stats for".
    pub subject: String,
    pub events: Vec<PlannedEvent>,
    pub metrics: Vec<PlannedMetric>,
    /// Empty when CPUs are counted rather than tasks.
    pub threads: Vec<Thread>,
    /// False where one entry of `threads` stands for a command with all that it starts.
    pub separate_threads: bool,
    /// Every thread of the machine is counted, so those without a count are not worth a row.
    pub all_threads: bool,
    /// Each cgroup has its own copy of the events, and its rows stay together.
    pub for_each_cgroup: bool,
    /// A hypervisor cannot be ruled out, so an event that reads 0 may have been withheld.
    #[serde(default)]
    pub may_be_virtual: bool,
}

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
    /// Shared by the events that one typed name gave.
    pub origin: usize,
    pub cgroup: Option<String>,
    /// `None` for a counter that follows its task to any CPU.
    pub cpus: Option<CpuSet>,
    /// What each of its CPUs counts for, where that is more than the CPU itself.
    pub domain: Option<Grouping>,
    pub per_core: bool,
    pub snapshot: bool,
    /// A default event, whose row is left out where it is not supported.
    pub optional: bool,
    /// It only feeds a default metric, and has no row.
    pub hidden: bool,
    /// What a generic event counts on this CPU.
    pub meaning: Option<String>,
    /// Why it cannot be counted.
    pub refusal: Option<String>,
    /// It is only refused because another member of its group was, so it is not counted rather than not supported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost_group: bool,
    /// Its table or its driver says that it is to be counted once in each package.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_package: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedMetric {
    pub name: String,
    pub unit: Option<String>,
    pub scale: f64,
    pub core_pmu: Option<String>,
    pub instance: Option<(AggregationMode, u32)>,
    pub basis: Option<String>,
    /// Whether it is of the `cache` group.
    pub portable: bool,
    /// A default metric, which is left out where its events are not supported.
    pub optional: bool,
    /// For a default metric that is shown without its events.
    pub heading: Option<String>,
    /// The origin of the event that it must stand beside.
    pub anchor: Option<usize>,
    /// Its terms are the origins of events.
    pub formula: Formula,
    pub threshold: Option<Formula>,
    /// Why it cannot be computed.
    pub lack: Option<String>,
}

/// Where one counter of an event is. An event's cells are ordered by CPU, then by thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub cpu: Option<u32>,
    /// A position in [`Plan::threads`].
    pub thread: Option<usize>,
}

impl Plan {
    pub fn cells(&self, event: &PlannedEvent) -> Vec<Cell> {
        // A tool event has one value for the whole run.
        let threads = if event.encoding.tool().is_some() { self.threads.len().min(1) } else { self.threads.len() };
        let on = |cpu| (0..threads.max(1)).map(move |thread| Cell { cpu, thread: (threads > 0).then_some(thread) });
        match &event.cpus {
            Some(cpus) => cpus.iter().flat_map(|cpu| on(Some(cpu))).collect(),
            None => on(None).collect(),
        }
    }

    /// Whether a counter that was never enabled is one whose task or cgroup never came to its CPU.
    pub fn follows_visits(&self, event: &PlannedEvent) -> bool {
        event.cpus.is_some() && (event.cgroup.is_some() || !self.threads.is_empty())
    }
}

/// One line for each reason, with the events that it stops.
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
    let text =
        format!("Events marked :u count user space only, where context switches and migrations read 0: {reason}");
    Note { kind: NoteKind::UserOnly, text }
}
