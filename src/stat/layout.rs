//! Which counters go into which row. It is worked out once, so an interval costs only its sums.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::naming::{Merged, merge_events};
use super::plan::{Cell, Plan, PlannedEvent, PmuRole};
use crate::machine::{
    CacheDetail, CacheLabel, CpuSet, Grouping, GroupingError, Parts, Scope, Scopes, Topology, pmu_name,
};
use crate::report::stat::{Place, Series};

/// How readings are shown. None of it changes what is counted.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub grouping: Grouping,
    pub cache_label: CacheLabel,
    /// Under `-A`, label an uncore counter with the CPU that reads it rather than with its domain.
    pub raw_counters: bool,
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

/// One row, before it has a value.
pub struct Slot {
    pub place: Rc<Place>,
    pub series: Rc<Series>,
    /// The first event of the series.
    pub event: usize,
    /// Positions in a reading: the event, then its cell.
    pub cells: Vec<(usize, usize)>,
    /// How many CPUs or boxes those are.
    pub counters: u32,
}

pub struct Layout {
    pub slots: Vec<Slot>,
    /// For each name that several kinds of core count, all of its cells.
    pub hybrid_totals: Vec<Slot>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Location {
    Scope(Scope),
    /// Wider than the grouping. These rows come last.
    Wider(Scope),
    Thread(usize),
}

/// The topology divided in one way.
struct Division<'a> {
    scopes: Scopes<'a>,
    members: BTreeMap<Scope, CpuSet>,
}

struct Locator<'a> {
    view: &'a View,
    divisions: BTreeMap<Grouping, Division<'a>>,
    /// Whether a domain lies within one scope of the grouping.
    fits: HashMap<Scope, bool>,
    wide_pmus: BTreeSet<(String, Grouping)>,
}

impl<'a> Locator<'a> {
    fn new(plan: &Plan, topology: &'a Topology, view: &'a View) -> Result<Self, GroupingError> {
        let domains = plan.events.iter().filter_map(|event| event.domain).filter(|_| view.grouping.splits_cpus());
        let cores = plan.events.iter().any(|event| event.per_core).then_some(Grouping::Core);
        let mut divisions = BTreeMap::new();
        for grouping in domains.chain(cores).chain([view.grouping]).collect::<BTreeSet<_>>() {
            let scopes = Scopes::new(topology, grouping, view.cache_label)?;
            divisions.insert(grouping, Division { members: scopes.members(), scopes });
        }
        Ok(Self { view, divisions, fits: HashMap::new(), wide_pmus: BTreeSet::new() })
    }

    fn locate(&mut self, event: &PlannedEvent, cell: Cell) -> Vec<Location> {
        let grouping = self.view.grouping;
        let cpu = match (grouping, cell) {
            (Grouping::Thread, Cell { thread: Some(thread), .. }) => return vec![Location::Thread(thread)],
            (_, Cell { cpu: Some(cpu), .. }) if grouping.splits_cpus() => cpu,
            _ if grouping.splits_cpus() => return vec![Location::Wider(Scope::Machine)],
            _ => return vec![Location::Scope(Scope::Machine)],
        };
        let scopes = &self.divisions[&grouping].scopes;
        if event.per_core && grouping == Grouping::Cpu {
            let cores = &self.divisions[&Grouping::Core];
            let core = cores.scopes.of(cpu);
            let counted = cores
                .members
                .get(&core)
                .zip(event.cpus.as_ref())
                .map(|(threads, counted)| threads.intersection(counted));
            return match counted.filter(|_| self.view.percore_show_thread) {
                Some(threads) => threads.iter().map(|thread| Location::Scope(Scope::Cpu(thread))).collect(),
                None => vec![Location::Scope(core)],
            };
        }
        let (scope, Some(domain)) = (scopes.of(cpu), event.domain.filter(|_| !self.view.raw_counters)) else {
            return vec![Location::Scope(scopes.of(cpu))];
        };
        let domains = &self.divisions[&domain];
        let own = domains.scopes.of(cpu);
        let within = || domains.members.get(&own).is_none_or(|cpus| cpus.iter().all(|cpu| scopes.of(cpu) == scope));
        if *self.fits.entry(own).or_insert_with(within) {
            return vec![Location::Scope(scope)];
        }
        self.wide_pmus.insert((pmu_name::family(&event.pmu), own.grouping()));
        vec![Location::Wider(own)]
    }

    fn place(&self, location: Location, plan: &Plan) -> Place {
        match location {
            Location::Thread(thread) => Place::Thread(plan.threads[thread].clone()),
            Location::Scope(scope) | Location::Wider(scope) => {
                let cpus = self.divisions.values().find_map(|division| division.members.get(&scope));
                Place::Scope { scope, cpus: cpus.cloned().unwrap_or_default() }
            }
        }
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (pmu, domain) in &self.wide_pmus {
            let whole = match domain {
                Grouping::Cache(crate::machine::CacheLevel::Level(level)) => format!("a whole L{level} cache"),
                Grouping::Global => "the whole machine".to_owned(),
                _ => format!("a whole {}", domain.noun()),
            };
            notes.push(format!(
                "The {pmu} PMU counts for {whole}, which is wider than this grouping, so its rows use that scope."
            ));
        }
        let mut caches = self
            .divisions
            .iter()
            .filter(|(grouping, _)| matches!(grouping, Grouping::Cache(_)))
            .map(|(_, division)| &division.scopes);
        if caches.clone().any(|scopes| scopes.cache_label() != self.view.cache_label) {
            notes.push("The kernel reports no cache IDs, so caches are labelled by their first CPU.".to_owned());
        }
        if caches.any(Scopes::sharing_is_assumed) {
            notes.push(
                "The kernel does not say which CPUs share a cache, so one cache for each core is assumed.".to_owned(),
            );
        }
        notes
    }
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
    fn new(place: Rc<Place>, series: Rc<Series>, event: usize) -> Self {
        Self { place, series, event, cells: Vec::new(), counters: 0 }
    }

    fn add(&mut self, plan: &Plan, event: usize, index: usize, cell: Cell) {
        if plan.events[event].refusal.is_none() {
            self.cells.push((event, index));
            self.counters += u32::from(matches!(*self.place, Place::Thread(_)) || cell.thread.unwrap_or(0) == 0);
        }
    }
}

impl Layout {
    pub fn new(plan: &Plan, topology: &Topology, view: &View) -> Result<Self, GroupingError> {
        let mut locator = Locator::new(plan, topology, view)?;
        let by_event = matches!(view.grouping, Grouping::Global | Grouping::Thread | Grouping::Cpu);
        let (mut places, mut slots, mut cgroup_order) = (BTreeMap::new(), BTreeMap::new(), HashMap::new());
        for (position, merged) in merge_events(plan, view).iter().enumerate() {
            let series = Rc::new(series(plan, merged));
            let next = cgroup_order.len();
            let cgroup = *cgroup_order.entry(series.cgroup.clone().filter(|_| plan.for_each_cgroup)).or_insert(next);
            for &event in &merged.events {
                for (index, cell) in plan.cells(&plan.events[event]).into_iter().enumerate() {
                    for location in locator.locate(&plan.events[event], cell) {
                        let key = (cgroup, if by_event { position } else { 0 }, location, position);
                        let slot = slots.entry(key).or_insert_with(|| {
                            let place =
                                places.entry(location).or_insert_with(|| Rc::new(locator.place(location, plan)));
                            Slot::new(place.clone(), series.clone(), merged.events[0])
                        });
                        slot.add(plan, event, index, cell);
                    }
                }
            }
        }
        Ok(Self { slots: slots.into_values().collect(), hybrid_totals: hybrid_totals(plan), notes: locator.notes() })
    }
}

fn hybrid_totals(plan: &Plan) -> Vec<Slot> {
    let whole = Rc::new(Place::Scope { scope: Scope::Machine, cpus: CpuSet::default() });
    let merged = merge_events(plan, &View { hybrid_merge: true, ..View::default() });
    let on_several =
        |merged: &&Merged| merged.events.len() > 1 && plan.events[merged.events[0]].role == PmuRole::HybridCore;
    let total = |merged: &Merged| {
        let mut slot = Slot::new(whole.clone(), Rc::new(series(plan, merged)), merged.events[0]);
        for &event in &merged.events {
            plan.cells(&plan.events[event])
                .into_iter()
                .enumerate()
                .for_each(|(index, cell)| slot.add(plan, event, index, cell));
        }
        slot
    };
    merged.iter().filter(on_several).map(total).collect()
}
