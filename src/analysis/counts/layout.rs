//! Decides which counters add up to which row.
//!
//! Events are first merged by name (see `naming`). Each counter of a merged event is then assigned to a scope, such as
//! one cache (see `locate`), and each pair of a name and a scope becomes a row. As in perf, the rows are ordered by
//! event for totals, threads and CPUs, and by scope for the other groupings.
//!
//! All of this is worked out once for a run. Doing it for each reading would repeat it at every interval, which this
//! way costs only its sums.

use std::rc::Rc;

use super::locate::{RowScope, ScopeFinder};
use super::metric_layout::MetricLayout;
use super::naming::{MergedEvents, merge_events};
use super::plan::{CounterSite, Plan, PlannedEvent, PmuRole};
use super::recording::Presentation;
use crate::machine::{CacheDetail, CacheLabel, CpuSet, Grouping, GroupingError, Parts, Scope, Topology, pmu_name};
use crate::report::stat::{Place, Series};
use crate::sorting::SortedMap;

/// How readings are shown. None of it changes what is counted.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub grouping: Grouping,
    pub cache_label: CacheLabel,
    /// Show an uncore counter in the row of the CPU that reads it, even if it counts for more CPUs than that row
    /// covers.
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
    /// Show the change since the previous reading.
    pub intervals: bool,
    /// After the intervals, show the totals too.
    pub summary: bool,
    /// How many runs each report averages.
    pub runs: u32,
}

impl View {
    /// The view for the scaled totals of one run, with the kinds of core of a hybrid CPU added together.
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

    /// Returns the parts of the topology that are needed to lay out this plan, if any are.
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

/// The counters whose sum gives one number in the report.
pub struct Aggregate {
    pub location: RowScope,
    /// The position in the plan of the first of its events.
    pub event: usize,
    /// Each counter's position in a reading, as the event and then the site. It is empty if nothing could be opened.
    pub sites: Vec<(usize, usize)>,
    /// The number of CPUs or uncore boxes that those counters are on.
    pub counters: u32,
}

pub struct RowLayout {
    pub rows: Vec<Aggregate>,
    /// One total for each event that several kinds of core count.
    pub hybrid_totals: Vec<Aggregate>,
    /// The labels of `rows`, followed by those of `hybrid_totals`.
    pub labels: Vec<(Rc<Place>, Rc<Series>)>,
    pub metrics: MetricLayout,
    pub notes: Vec<String>,
}

fn series(plan: &Plan, merged: &MergedEvents) -> Series {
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

impl Aggregate {
    pub fn new(location: RowScope, event: usize) -> Self {
        Self { location, event, sites: Vec::new(), counters: 0 }
    }

    pub fn add(&mut self, plan: &Plan, event: usize, index: usize, site: CounterSite) {
        if plan.events[event].refusal.is_none() {
            self.sites.push((event, index));
            self.counters += u32::from(matches!(self.location, RowScope::Thread(_)) || site.thread.unwrap_or(0) == 0);
        }
    }

    /// Returns the number of PMUs that the counters are on.
    pub fn boxes(&self) -> usize {
        self.sites.chunk_by(|left, right| left.0 == right.0).count()
    }
}

impl RowLayout {
    pub fn new(plan: &Plan, topology: &Topology, view: &View) -> Result<Self, GroupingError> {
        let mut finder = ScopeFinder::new(plan, topology, view)?;
        let by_event = matches!(view.grouping, Grouping::Global | Grouping::Thread | Grouping::Cpu);
        let (mut aggregates, mut cgroup_order) = (SortedMap::new(), SortedMap::default());
        for (position, merged) in merge_events(plan, view).iter().enumerate() {
            let series = Rc::new(series(plan, merged));
            let next = cgroup_order.len();
            let cgroup = *cgroup_order.entry(series.cgroup.clone().filter(|_| plan.for_each_cgroup)).or_insert(next);
            for &event in &merged.events {
                for (index, site) in plan.sites(&plan.events[event]).into_iter().enumerate() {
                    for location in finder.rows_of(&plan.events[event], site) {
                        let key = (cgroup, if by_event { position } else { 0 }, location, position);
                        let (aggregate, _) = aggregates
                            .entry(key)
                            .or_insert_with(|| (Aggregate::new(location, merged.events[0]), series.clone()));
                        aggregate.add(plan, event, index, site);
                    }
                }
            }
        }
        let row_count = aggregates.len();
        let labelled = aggregates.into_values().chain(hybrid_totals(plan));
        let (mut rows, labels): (Vec<Aggregate>, _) = labelled
            .map(|(aggregate, series)| {
                let place = finder.place(aggregate.location);
                (aggregate, (place, series))
            })
            .unzip();
        let hybrid_totals = rows.split_off(row_count);
        Ok(Self {
            metrics: MetricLayout::new(plan, &mut finder, &rows),
            rows,
            hybrid_totals,
            labels,
            notes: finder.notes(),
        })
    }
}

fn hybrid_totals(plan: &Plan) -> Vec<(Aggregate, Rc<Series>)> {
    let merged = merge_events(plan, &View { hybrid_merge: true, ..View::default() });
    let on_several =
        |merged: &&MergedEvents| merged.events.len() > 1 && plan.events[merged.events[0]].role == PmuRole::HybridCore;
    let total = |merged: &MergedEvents| {
        let mut aggregate = Aggregate::new(RowScope::Scope(Scope::Machine), merged.events[0]);
        for &event in &merged.events {
            plan.sites(&plan.events[event])
                .into_iter()
                .enumerate()
                .for_each(|(index, site)| aggregate.add(plan, event, index, site));
        }
        (aggregate, Rc::new(series(plan, merged)))
    };
    merged.iter().filter(on_several).map(total).collect()
}
