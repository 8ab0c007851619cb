//! Decides which events share a row, and what that row is called.
//!
//! One typed name can expand to an event on each of several PMUs. The boxes of one uncore PMU are summed unless there
//! is a row for each CPU, and the kinds of core are summed only with `--hybrid-merge`. A row whose name would be
//! ambiguous gets its PMU's name too, as in `cpu_core/cycles/`. These are perf's rules, because scripts look rows up by
//! name.

use perf_event_open_sys::bindings::{PERF_TYPE_MAX, PERF_TYPE_RAW};

use super::View;
use super::plan::{Plan, PlannedEvent, PmuRole};
use crate::machine::{Grouping, pmu_name};
use crate::sorting::SortedMap;

/// The events, by position in the plan, whose counts are summed under one name.
pub struct MergedEvents {
    pub name: String,
    pub events: Vec<usize>,
}

pub fn merge_events(plan: &Plan, view: &View) -> Vec<MergedEvents> {
    let per_cpu = view.grouping == Grouping::Cpu;
    let mut positions = SortedMap::default();
    let mut merged: Vec<MergedEvents> = Vec::new();
    for (index, event) in plan.events.iter().enumerate() {
        let unit = match event.role {
            PmuRole::HybridCore if view.hybrid_merge && !per_cpu => "",
            PmuRole::Uncore | PmuRole::Other if !per_cpu => pmu_name::base_name(&event.pmu),
            _ => &event.pmu,
        };
        let position = *positions.entry((event.origin, &event.cgroup, unit)).or_insert(merged.len());
        if position == merged.len() {
            merged.push(MergedEvents { name: event.name.clone(), events: Vec::new() });
        }
        merged[position].events.push(index);
    }

    let only_core = plan.events.iter().all(|event| event.role == PmuRole::Core);
    let mut pmus_of_name: SortedMap<&str, Vec<&str>> = SortedMap::default();
    for event in merged.iter().map(|row| &plan.events[row.events[0]]) {
        pmus_of_name.entry(&event.name).or_default().push(&event.pmu);
    }
    for row in &mut merged {
        let event = &plan.events[row.events[0]];
        let generic = event.encoding.type_id < PERF_TYPE_MAX && event.encoding.type_id != PERF_TYPE_RAW;
        let ambiguous = per_cpu || pmus_of_name[event.name.as_str()].iter().any(|pmu| *pmu != event.pmu);
        let hybrid = event.role == PmuRole::HybridCore && !view.hybrid_merge;
        if !event.named_by_user && !only_core && (hybrid || ambiguous && !generic) {
            row.name = name_with_pmu(event);
        }
    }
    merged
}

fn name_with_pmu(event: &PlannedEvent) -> String {
    let (name, pmu) = (&event.name, &event.pmu);
    match name.split_once('/') {
        Some((head, rest)) if head.starts_with(pmu_name::base_name(pmu)) => format!("{pmu}/{rest}"),
        Some((head, rest)) if rest.starts_with('/') => format!("{pmu}/{head}{rest}"),
        Some((head, rest)) => format!("{pmu}/{head},{rest}"),
        None => {
            let (head, modifiers) = name.split_once(':').unwrap_or((name, ""));
            format!("{pmu}/{head}/{modifiers}")
        }
    }
}
