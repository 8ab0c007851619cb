//! Finds the scope, such as a core or a cache, whose row a counter adds to.
//!
//! For a core event this is simply the scope that contains the counter's CPU. An uncore counter is harder, because one
//! CPU reads it on behalf of a whole domain. If that domain is wider than the grouping, as a socket's memory controller
//! is under `--per-core`, the row of the reading CPU would get the work of all the others. So such a counter gets a row
//! for its own domain, and a note says so. [`View::raw_counters`] gives perf's behaviour instead, which is to use the
//! reading CPU.

use std::rc::Rc;

use super::View;
use super::plan::{CounterSite, Plan, PlannedEvent};
use crate::machine::{CacheLevel, CpuSet, Grouping, GroupingError, Scope, Scopes, Topology, pmu_name};
use crate::report::stat::Place;
use crate::sorting::{SortedMap, SortedSet};

/// What a row covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowScope {
    Scope(Scope),
    /// The domain of an uncore PMU that is wider than the grouping. These rows come last.
    Wider(Scope),
    Thread(usize),
}

/// The CPUs, divided into the scopes of one grouping.
struct Partition<'a> {
    scopes: Scopes<'a>,
    members: SortedMap<Scope, CpuSet>,
    /// Whether one of these scopes overlaps several scopes of the view's grouping.
    is_wider: bool,
}

pub struct ScopeFinder<'a> {
    plan: &'a Plan,
    view: &'a View,
    partitions: SortedMap<Grouping, Partition<'a>>,
    places: SortedMap<RowScope, Rc<Place>>,
}

impl<'a> ScopeFinder<'a> {
    pub fn new(plan: &'a Plan, topology: &'a Topology, view: &'a View) -> Result<Self, GroupingError> {
        let domains = plan.events.iter().filter_map(|event| event.domain).filter(|_| view.grouping.splits_cpus());
        let cores = plan.events.iter().any(|event| event.per_core).then_some(Grouping::Core);
        let rows = Scopes::new(topology, view.grouping, view.cache_label)?;
        let mut partitions = SortedMap::new();
        for grouping in domains.chain(cores).chain([view.grouping]).collect::<SortedSet<_>>() {
            let scopes = Scopes::new(topology, grouping, view.cache_label)?;
            let members = scopes.members();
            let is_wider = members
                .values()
                .any(|cpus| cpus.iter().any(|cpu| Some(rows.of(cpu)) != cpus.first().map(|first| rows.of(first))));
            partitions.insert(grouping, Partition { scopes, members, is_wider });
        }
        Ok(Self { plan, view, partitions, places: SortedMap::default() })
    }

    /// Returns the widest of these events' domains that is wider than the grouping, if there is one.
    pub fn wider_domain<'e>(&self, events: impl IntoIterator<Item = &'e PlannedEvent>) -> Option<Grouping> {
        let domains = events.into_iter().filter_map(|event| event.domain).filter(|_| self.view.grouping.splits_cpus());
        domains
            .filter(|domain| self.partitions[domain].is_wider)
            .min_by_key(|domain| self.partitions[domain].members.len())
    }

    /// Returns the scope of `domain` that holds the counter. Without a domain, it uses the view's grouping.
    pub fn locate(&self, site: CounterSite, domain: Option<Grouping>) -> RowScope {
        let grouping = self.view.grouping;
        match (site, domain) {
            (CounterSite { thread: Some(thread), .. }, _) if grouping == Grouping::Thread => RowScope::Thread(thread),
            _ if !grouping.splits_cpus() => RowScope::Scope(Scope::Machine),
            // An event that was opened on no CPU normally has a row of its own. perf's clients only know the labels of
            // the grouping that they asked for, so for them it goes in the first row.
            (CounterSite { cpu: None, .. }, _) if self.view.as_perf => {
                let rows = &self.partitions[&grouping];
                let first_listed =
                    self.view.listed_cpus.as_ref().and_then(CpuSet::first).map(|cpu| rows.scopes.of(cpu));
                RowScope::Scope(first_listed.or(rows.members.keys().next().copied()).unwrap_or(Scope::Machine))
            }
            (CounterSite { cpu: None, .. }, _) => RowScope::Wider(Scope::Machine),
            (CounterSite { cpu: Some(cpu), .. }, Some(domain)) => {
                RowScope::Wider(self.partitions[&domain].scopes.of(cpu))
            }
            (CounterSite { cpu: Some(cpu), .. }, None) => RowScope::Scope(self.partitions[&grouping].scopes.of(cpu)),
        }
    }

    /// Returns the rows of those CPUs of `-C` that an uncore counter serves. No row is listed twice. An event that is
    /// counted once in each package gets only the first row.
    fn rows_served(&self, event: &PlannedEvent, site: CounterSite) -> Option<Vec<RowScope>> {
        let listed = self.view.listed_cpus.as_ref().filter(|_| self.view.grouping.splits_cpus())?;
        let domains = &self.partitions[&event.domain?];
        let served = domains.members.get(&domains.scopes.of(site.cpu?))?.intersection(listed);
        let rows: SortedSet<_> =
            served.iter().map(|cpu| self.locate(CounterSite { cpu: Some(cpu), ..site }, None)).collect();
        let kept = if event.per_package { 1 } else { rows.len() };
        (!rows.is_empty()).then(|| rows.into_iter().take(kept).collect())
    }

    /// Where to show a metric of these events that was computed for `location`. If the counters of a wider PMU are
    /// filed under the CPUs that read them, the metric goes with them.
    pub fn row_of_metric(&self, location: RowScope, events: &[&PlannedEvent]) -> RowScope {
        let domain = self.wider_domain(events.iter().copied()).filter(|_| self.view.raw_counters);
        let widest = events.iter().filter(|event| domain.is_some() && event.domain == domain);
        let mut sites = widest.flat_map(|event| self.plan.sites(event).into_iter().map(move |site| (event, site)));
        let first = sites.find(|(_, site)| self.locate(*site, domain) == location);
        first.and_then(|(event, site)| self.rows_of(event, site).first().copied()).unwrap_or(location)
    }

    /// Returns the rows that one counter adds to. There are several only with `--percore-show-thread` or
    /// [`View::listed_cpus`].
    pub fn rows_of(&self, event: &PlannedEvent, site: CounterSite) -> Vec<RowScope> {
        if let Some(rows) = self.rows_served(event, site) {
            return rows;
        }
        let Some(cpu) = site.cpu.filter(|_| event.per_core && self.view.grouping == Grouping::Cpu) else {
            return vec![self.locate(site, self.wider_domain([event]).filter(|_| !self.view.raw_counters))];
        };
        let cores = &self.partitions[&Grouping::Core];
        let core = cores.scopes.of(cpu);
        let counted =
            cores.members.get(&core).zip(event.cpus.as_ref()).map(|(threads, counted)| threads.intersection(counted));
        match counted.filter(|_| self.view.percore_show_thread) {
            Some(threads) => threads.iter().map(|thread| RowScope::Scope(Scope::Cpu(thread))).collect(),
            None => vec![RowScope::Scope(core)],
        }
    }

    /// Returns the label of a row. Rows with the same scope share one label.
    pub fn place(&mut self, location: RowScope) -> Rc<Place> {
        let new = || match location {
            RowScope::Thread(thread) => Place::Thread(self.plan.threads[thread].clone()),
            RowScope::Scope(scope) | RowScope::Wider(scope) => {
                let cpus = self.partitions.values().find_map(|partition| partition.members.get(&scope));
                Place::Scope { scope, cpus: cpus.cloned().unwrap_or_default() }
            }
        };
        self.places.entry(location).or_insert_with(|| Rc::new(new())).clone()
    }

    pub fn notes(&self) -> Vec<String> {
        let own_scope = |event: &PlannedEvent| {
            Some((
                pmu_name::family(&event.pmu),
                self.partitions[&self.wider_domain([event])?].members.keys().next()?.grouping(),
            ))
        };
        let wide: SortedSet<_> =
            self.plan.events.iter().filter(|_| !self.view.raw_counters).filter_map(own_scope).collect();
        let mut notes = Vec::new();
        for (pmu, domain) in wide {
            let whole = match domain {
                Grouping::Cache(CacheLevel::Level(level)) => format!("a whole L{level} cache"),
                Grouping::Global => "the whole machine".to_owned(),
                _ => format!("a whole {}", domain.noun()),
            };
            notes.push(format!(
                "The {pmu} PMU can only count for {whole}, so its events are shown that way and not in the grouping \
                 that you asked for."
            ));
        }
        let mut caches = self
            .partitions
            .iter()
            .filter(|(grouping, _)| matches!(grouping, Grouping::Cache(_)))
            .map(|(_, partition)| &partition.scopes);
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
