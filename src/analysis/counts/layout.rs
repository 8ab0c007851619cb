//! Which counters go into which row. It is worked out once, so an interval costs only its sums.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::locate::{Location, Locator};
use super::metric_layout::MetricLayout;
use super::naming::{Merged, merge_events};
use super::plan::{Cell, Plan, PlannedEvent, PmuRole};
use super::recording::Presentation;
use crate::machine::{CacheDetail, CacheLabel, CpuSet, Grouping, GroupingError, Parts, Scope, Topology, pmu_name};
use crate::report::stat::{Place, Series};

/// How readings are shown. None of it changes what is counted.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub grouping: Grouping,
    pub cache_label: CacheLabel,
    /// File an uncore counter under the CPU that reads it, even where its domain is wider than a row.
    pub raw_counters: bool,
    /// The CPUs of `-C`, if each of them is to show the uncore counters that serve it, as in perf.
    pub listed_cpus: Option<CpuSet>,
    /// Show a missing count as perf does: a cgroup that never ran in a row's place has no count there rather than 0,
    /// and an event that was opened nowhere still has a label of the grouping.
    pub as_perf: bool,
    /// Scale a task's count on one kind of core to its whole run, as perf's formats do.
    pub scales_as_perf: bool,
    /// Take every 0 for a count, even where a hypervisor may have withheld the event.
    pub keeps_zeros: bool,
    pub hybrid_merge: bool,
    pub percore_show_thread: bool,
    pub scale: bool,
    pub hide_zero: bool,
    pub show_optional: bool,
    /// Show each reading less the one before.
    pub intervals: bool,
    /// After the intervals, show the totals too.
    pub summary: bool,
    /// How many runs each report averages.
    pub runs: u32,
}

impl View {
    /// One run, scaled, with a hybrid's kinds of core summed.
    pub fn of_totals(grouping: Grouping) -> Self {
        Self { grouping, scale: true, hybrid_merge: true, runs: 1, ..Self::default() }
    }

    pub fn new(shown: Presentation, grouping: Grouping, intervals: bool, scale: bool) -> Self {
        let Presentation {
            instance_ids,
            raw_counters,
            hybrid_merge,
            percore_show_thread,
            hide_zero,
            show_optional,
            summary,
            runs,
            ..
        } = shown;
        let cache_label = if instance_ids { CacheLabel::InstanceId } else { CacheLabel::FirstCpu };
        Self {
            grouping,
            cache_label,
            raw_counters,
            listed_cpus: None,
            as_perf: false,
            scales_as_perf: false,
            keeps_zeros: false,
            hybrid_merge,
            percore_show_thread,
            scale,
            hide_zero,
            show_optional,
            intervals,
            summary,
            runs: runs.max(1),
        }
    }

    /// What the layout of this plan needs to know of the machine.
    pub fn parts(&self, plan: &Plan) -> Option<Parts> {
        let domain_parts = |event: &PlannedEvent| match event.domain {
            _ if event.per_core && self.grouping == Grouping::Cpu => Some(Parts::CORES),
            Some(Grouping::Cache(_)) if self.grouping.splits_cpus() => {
                Some(Parts { cores: false, caches: CacheDetail::LastLevel })
            }
            Some(domain) if self.grouping.splits_cpus() => domain.parts().or(Some(Parts::SOCKETS)),
            _ => None,
        };
        plan.events.iter().filter_map(domain_parts).chain(self.grouping.parts()).reduce(Parts::union)
    }
}

/// The counters that one number is the sum of.
pub struct Slot {
    pub location: Location,
    /// The first of its events.
    pub event: usize,
    /// Positions in a reading: the event, then its cell. Empty if nothing could be opened.
    pub cells: Vec<(usize, usize)>,
    /// How many CPUs or boxes those are.
    pub counters: u32,
}

pub struct Layout {
    pub rows: Vec<Slot>,
    /// For each name that several kinds of core count, all of its cells.
    pub hybrid_totals: Vec<Slot>,
    /// For `rows`, then for `hybrid_totals`.
    pub labels: Vec<(Rc<Place>, Rc<Series>)>,
    pub metrics: MetricLayout,
    pub notes: Vec<String>,
}

fn series(plan: &Plan, merged: &Merged) -> Series {
    let event = &plan.events[merged.events[0]];
    let members = merged.events.iter().map(|&index| &plan.events[index]);
    let base = pmu_name::base_name(&event.pmu);
    Series {
        name: merged.name.clone(),
        pmu: match merged.events.len() {
            1 => Some(event.pmu.clone()),
            _ => members.clone().all(|member| pmu_name::base_name(&member.pmu) == base).then(|| base.to_owned()),
        },
        unit: event.unit.clone(),
        scale: event.scale,
        cgroup: event.cgroup.clone(),
        meaning: event.meaning.clone(),
        refusal: members
            .map(|member| member.refusal.clone())
            .collect::<Option<Vec<_>>>()
            .and_then(|reasons| reasons.into_iter().next()),
    }
}

impl Slot {
    pub fn new(location: Location, event: usize) -> Self {
        Self { location, event, cells: Vec::new(), counters: 0 }
    }

    pub fn add(&mut self, plan: &Plan, event: usize, index: usize, cell: Cell) {
        if plan.events[event].refusal.is_none() {
            self.cells.push((event, index));
            self.counters += u32::from(matches!(self.location, Location::Thread(_)) || cell.thread.unwrap_or(0) == 0);
        }
    }

    /// How many PMUs its counters are on.
    pub fn boxes(&self) -> usize {
        self.cells.chunk_by(|left, right| left.0 == right.0).count()
    }
}

impl Layout {
    pub fn new(plan: &Plan, topology: &Topology, view: &View) -> Result<Self, GroupingError> {
        let mut locator = Locator::new(plan, topology, view)?;
        let by_event = matches!(view.grouping, Grouping::Global | Grouping::Thread | Grouping::Cpu);
        let (mut slots, mut cgroup_order) = (BTreeMap::new(), HashMap::new());
        for (position, merged) in merge_events(plan, view).iter().enumerate() {
            let series = Rc::new(series(plan, merged));
            let next = cgroup_order.len();
            let cgroup = *cgroup_order.entry(series.cgroup.clone().filter(|_| plan.for_each_cgroup)).or_insert(next);
            for &event in &merged.events {
                for (index, cell) in plan.cells(&plan.events[event]).into_iter().enumerate() {
                    for location in locator.rows_of(&plan.events[event], cell) {
                        let key = (cgroup, if by_event { position } else { 0 }, location, position);
                        let (slot, _) =
                            slots.entry(key).or_insert_with(|| (Slot::new(location, merged.events[0]), series.clone()));
                        slot.add(plan, event, index, cell);
                    }
                }
            }
        }
        let row_count = slots.len();
        let labelled = slots.into_values().chain(hybrid_totals(plan));
        let (mut rows, labels): (Vec<Slot>, _) = labelled
            .map(|(slot, series)| {
                let place = locator.place(slot.location);
                (slot, (place, series))
            })
            .unzip();
        let hybrid_totals = rows.split_off(row_count);
        Ok(Self {
            metrics: MetricLayout::new(plan, &mut locator, &rows),
            rows,
            hybrid_totals,
            labels,
            notes: locator.notes(),
        })
    }
}

fn hybrid_totals(plan: &Plan) -> Vec<(Slot, Rc<Series>)> {
    let merged = merge_events(plan, &View { hybrid_merge: true, ..View::default() });
    let on_several =
        |merged: &&Merged| merged.events.len() > 1 && plan.events[merged.events[0]].role == PmuRole::HybridCore;
    let total = |merged: &Merged| {
        let mut slot = Slot::new(Location::Scope(Scope::Machine), merged.events[0]);
        for &event in &merged.events {
            plan.cells(&plan.events[event])
                .into_iter()
                .enumerate()
                .for_each(|(index, cell)| slot.add(plan, event, index, cell));
        }
        (slot, Rc::new(series(plan, merged)))
    };
    merged.iter().filter(on_several).map(total).collect()
}
