//! Which row's place a counter belongs to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::View;
use super::plan::{Cell, Plan, PlannedEvent};
use crate::machine::{CacheLevel, CpuSet, Grouping, GroupingError, Scope, Scopes, Topology, pmu_name};
use crate::report::stat::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    Scope(Scope),
    /// Wider than the grouping. These rows come last.
    Wider(Scope),
    Thread(usize),
}

/// The topology divided in one way.
struct Division<'a> {
    scopes: Scopes<'a>,
    members: BTreeMap<Scope, CpuSet>,
    /// Whether some of its scopes reach into several scopes of the view's grouping.
    is_wider: bool,
}

pub struct Locator<'a> {
    plan: &'a Plan,
    view: &'a View,
    divisions: BTreeMap<Grouping, Division<'a>>,
    places: HashMap<Location, Rc<Place>>,
}

impl<'a> Locator<'a> {
    pub fn new(plan: &'a Plan, topology: &'a Topology, view: &'a View) -> Result<Self, GroupingError> {
        let domains = plan.events.iter().filter_map(|event| event.domain).filter(|_| view.grouping.splits_cpus());
        let cores = plan.events.iter().any(|event| event.per_core).then_some(Grouping::Core);
        let rows = Scopes::new(topology, view.grouping, view.cache_label)?;
        let mut divisions = BTreeMap::new();
        for grouping in domains.chain(cores).chain([view.grouping]).collect::<BTreeSet<_>>() {
            let scopes = Scopes::new(topology, grouping, view.cache_label)?;
            let members = scopes.members();
            let is_wider = members
                .values()
                .any(|cpus| cpus.iter().any(|cpu| Some(rows.of(cpu)) != cpus.first().map(|first| rows.of(first))));
            divisions.insert(grouping, Division { scopes, members, is_wider });
        }
        Ok(Self { plan, view, divisions, places: HashMap::new() })
    }

    /// Of these events' domains, the widest that does not fit in the grouping's scopes.
    pub fn wider_domain<'e>(&self, events: impl IntoIterator<Item = &'e PlannedEvent>) -> Option<Grouping> {
        let domains = events.into_iter().filter_map(|event| event.domain).filter(|_| self.view.grouping.splits_cpus());
        domains
            .filter(|domain| self.divisions[domain].is_wider)
            .min_by_key(|domain| self.divisions[domain].members.len())
    }

    /// By `domain` if there is one, else by the grouping.
    pub fn locate(&self, cell: Cell, domain: Option<Grouping>) -> Location {
        let grouping = self.view.grouping;
        match (cell, domain) {
            (Cell { thread: Some(thread), .. }, _) if grouping == Grouping::Thread => Location::Thread(thread),
            _ if !grouping.splits_cpus() => Location::Scope(Scope::Machine),
            // What was opened nowhere has a row of its own, but perf's clients know only the labels of their grouping.
            (Cell { cpu: None, .. }, _) if self.view.as_perf => {
                let rows = &self.divisions[&grouping];
                let first_listed =
                    self.view.listed_cpus.as_ref().and_then(CpuSet::first).map(|cpu| rows.scopes.of(cpu));
                Location::Scope(first_listed.or(rows.members.keys().next().copied()).unwrap_or(Scope::Machine))
            }
            (Cell { cpu: None, .. }, _) => Location::Wider(Scope::Machine),
            (Cell { cpu: Some(cpu), .. }, Some(domain)) => Location::Wider(self.divisions[&domain].scopes.of(cpu)),
            (Cell { cpu: Some(cpu), .. }, None) => Location::Scope(self.divisions[&grouping].scopes.of(cpu)),
        }
    }

    /// The rows of the listed CPUs that an uncore counter serves. Each row comes once, so none counts it twice.
    /// An event that is counted once in each package keeps only the first of them.
    fn rows_served(&self, event: &PlannedEvent, cell: Cell) -> Option<Vec<Location>> {
        let listed = self.view.listed_cpus.as_ref().filter(|_| self.view.grouping.splits_cpus())?;
        let domains = &self.divisions[&event.domain?];
        let served = domains.members.get(&domains.scopes.of(cell.cpu?))?.intersection(listed);
        let rows: BTreeSet<_> = served.iter().map(|cpu| self.locate(Cell { cpu: Some(cpu), ..cell }, None)).collect();
        let kept = if event.per_package { 1 } else { rows.len() };
        (!rows.is_empty()).then(|| rows.into_iter().take(kept).collect())
    }

    /// Where to show a metric of these events that was computed for `location`. If the counters of a wider PMU are
    /// filed under the CPUs that read them, the metric goes with them.
    pub fn row_of_metric(&self, location: Location, events: &[&PlannedEvent]) -> Location {
        let domain = self.wider_domain(events.iter().copied()).filter(|_| self.view.raw_counters);
        let widest = events.iter().filter(|event| domain.is_some() && event.domain == domain);
        let mut cells = widest.flat_map(|event| self.plan.cells(event).into_iter().map(move |cell| (event, cell)));
        let first = cells.find(|(_, cell)| self.locate(*cell, domain) == location);
        first.and_then(|(event, cell)| self.rows_of(event, cell).first().copied()).unwrap_or(location)
    }

    /// The rows of an event that a cell adds to. Only `--percore-show-thread` and [`View::listed_cpus`] give several.
    pub fn rows_of(&self, event: &PlannedEvent, cell: Cell) -> Vec<Location> {
        if let Some(rows) = self.rows_served(event, cell) {
            return rows;
        }
        let Some(cpu) = cell.cpu.filter(|_| event.per_core && self.view.grouping == Grouping::Cpu) else {
            return vec![self.locate(cell, self.wider_domain([event]).filter(|_| !self.view.raw_counters))];
        };
        let cores = &self.divisions[&Grouping::Core];
        let core = cores.scopes.of(cpu);
        let counted =
            cores.members.get(&core).zip(event.cpus.as_ref()).map(|(threads, counted)| threads.intersection(counted));
        match counted.filter(|_| self.view.percore_show_thread) {
            Some(threads) => threads.iter().map(|thread| Location::Scope(Scope::Cpu(thread))).collect(),
            None => vec![Location::Scope(core)],
        }
    }

    pub fn place(&mut self, location: Location) -> Rc<Place> {
        let new = || match location {
            Location::Thread(thread) => Place::Thread(self.plan.threads[thread].clone()),
            Location::Scope(scope) | Location::Wider(scope) => {
                let cpus = self.divisions.values().find_map(|division| division.members.get(&scope));
                Place::Scope { scope, cpus: cpus.cloned().unwrap_or_default() }
            }
        };
        self.places.entry(location).or_insert_with(|| Rc::new(new())).clone()
    }

    pub fn notes(&self) -> Vec<String> {
        let own_scope = |event: &PlannedEvent| {
            Some((
                pmu_name::family(&event.pmu),
                self.divisions[&self.wider_domain([event])?].members.keys().next()?.grouping(),
            ))
        };
        let wide: BTreeSet<_> =
            self.plan.events.iter().filter(|_| !self.view.raw_counters).filter_map(own_scope).collect();
        let mut notes = Vec::new();
        for (pmu, domain) in wide {
            let whole = match domain {
                Grouping::Cache(CacheLevel::Level(level)) => format!("a whole L{level} cache"),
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
