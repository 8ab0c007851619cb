//! Decides where each metric is computed, from which counters, and beside which row it is shown.
//!
//! A metric gets a value in each scope that has counters for all of its terms. If one term comes from an uncore PMU
//! that is wider than the grouping, every term is summed over that wider domain, because a ratio of counts from
//! different scopes would mean nothing. The value is shown beside one of its own events: the one that has the fewest
//! metrics beside it so far.

use std::rc::Rc;

use super::layout::Aggregate;
use super::locate::{RowScope, ScopeFinder};
use super::plan::{CounterSite, Plan, PlannedEvent, PlannedMetric, PmuRole};
use crate::event::Tool;
use crate::machine::Grouping;
use crate::report::metric::{MetricInfo, MetricSource};
use crate::report::stat::Place;
use crate::sorting::{SortedMap, SortedSet};

/// Describes one value of one metric, before it is computed.
pub struct MetricAggregate {
    /// The metric's position in the plan.
    pub metric: usize,
    pub info: Rc<MetricInfo>,
    pub place: Rc<Place>,
    /// The position in [`MetricLayout::terms`] of each origin that has counters here.
    pub terms: SortedMap<usize, usize>,
    /// The position of the row that shows this value.
    pub row: Option<usize>,
}

#[derive(Default)]
pub struct MetricLayout {
    pub aggregates: Vec<MetricAggregate>,
    /// Each is one event in one scope, summed over its boxes and kinds of core.
    pub terms: Vec<Aggregate>,
}

type Cgroup<'a> = Option<&'a str>;
type TermsByLocation = Rc<SortedMap<RowScope, usize>>;

struct Builder<'a, 'l> {
    plan: &'a Plan,
    finder: &'l mut ScopeFinder<'a>,
    events_of_origin: SortedMap<usize, Vec<usize>>,
    terms: Vec<Aggregate>,
    located: SortedMap<(usize, Cgroup<'a>, Option<Grouping>), TermsByLocation>,
}

impl MetricLayout {
    pub fn new<'a>(plan: &'a Plan, finder: &mut ScopeFinder<'a>, rows: &[Aggregate]) -> Self {
        if plan.metrics.is_empty() {
            return Self::default();
        }
        let mut builder = Builder {
            plan,
            finder,
            events_of_origin: SortedMap::default(),
            terms: Vec::new(),
            located: SortedMap::default(),
        };
        plan.events
            .iter()
            .enumerate()
            .for_each(|(index, event)| builder.events_of_origin.entry(event.origin).or_default().push(index));
        let mut row_of = SortedMap::default();
        for (position, row) in rows.iter().enumerate().filter(|(_, row)| !plan.events[row.event].hidden) {
            let event = &plan.events[row.event];
            row_of.entry((event.origin, event.cgroup.as_deref(), row.location)).or_insert(position);
        }
        let (mut aggregates, mut uses) = (SortedMap::new(), vec![0; rows.len()]);
        for (index, metric) in plan.metrics.iter().enumerate() {
            let origins = builder.origins(metric);
            let events: Vec<_> =
                origins.iter().flat_map(|&origin| builder.events(origin)).map(|(_, event)| event).collect();
            for (order, cgroup) in builder.cgroups(&origins).into_iter().enumerate() {
                let info = Rc::new(builder.info(metric, &origins, cgroup));
                for (location, terms) in builder.locations(metric, &origins, cgroup) {
                    let shown_at = builder.finder.row_of_metric(location, &events);
                    let candidates = origins.iter().filter(|origin| {
                        metric.anchor.is_none_or(|anchor| anchor == **origin) && metric.heading.is_none()
                    });
                    let row = candidates
                        .filter_map(|&origin| row_of.get(&(origin, cgroup, shown_at)).copied())
                        .min_by_key(|&row| uses[row]);
                    row.into_iter().for_each(|row| uses[row] += 1);
                    let aggregate = MetricAggregate {
                        metric: index,
                        info: info.clone(),
                        place: builder.finder.place(shown_at),
                        terms,
                        row,
                    };
                    aggregates.insert((order, location, index), aggregate);
                }
            }
        }
        Self { aggregates: aggregates.into_values().collect(), terms: builder.terms }
    }
}

impl<'a> Builder<'a, '_> {
    /// Returns the origins of the metric's events. A metric without events borrows that of `duration_time`, and is
    /// shown beside it.
    fn origins(&self, metric: &PlannedMetric) -> Vec<usize> {
        let mut seen = SortedSet::new();
        let origins: Vec<usize> = metric.formula.terms().filter(|&term| seen.insert(term)).collect();
        let duration = self
            .plan
            .events
            .iter()
            .filter(|event| event.encoding.tool() == Some(Tool::Duration))
            .map(|event| event.origin);
        if origins.is_empty() && metric.lack.is_none() { duration.take(1).collect() } else { origins }
    }

    fn events(&self, origin: usize) -> impl Iterator<Item = (usize, &'a PlannedEvent)> + use<'a, '_> {
        let plan = self.plan;
        self.events_of_origin.get(&origin).into_iter().flatten().map(move |&index| (index, &plan.events[index]))
    }

    fn cgroups(&self, origins: &[usize]) -> Vec<Cgroup<'a>> {
        let mut seen = SortedSet::new();
        let events = origins.iter().flat_map(|&origin| self.events(origin));
        let named: Vec<Cgroup> = events
            .map(|(_, event)| event.cgroup.as_deref())
            .filter(|cgroup| cgroup.is_some() && seen.insert(*cgroup))
            .collect();
        if named.is_empty() { vec![None] } else { named }
    }

    fn info(&self, metric: &PlannedMetric, origins: &[usize], cgroup: Cgroup) -> MetricInfo {
        let uses = |roles: &[PmuRole]| {
            origins.iter().flat_map(|&origin| self.events(origin)).any(|(_, event)| roles.contains(&event.role))
        };
        MetricInfo {
            name: metric.name.clone(),
            unit: metric.unit.clone(),
            core_pmu: metric.core_pmu.clone(),
            cgroup: cgroup.map(str::to_owned),
            instance: metric.instance,
            source: match (uses(&[PmuRole::Uncore]), uses(&[PmuRole::Core, PmuRole::HybridCore])) {
                (true, _) => Some(MetricSource::Uncore),
                (false, core) => core.then_some(MetricSource::Core),
            },
            basis: metric.basis.clone(),
            portable: metric.portable,
            heading: metric.heading.clone(),
        }
    }

    /// Returns the position in `terms` of this event's aggregate, for each scope in which it has counters.
    fn locate_term(
        &mut self,
        origin: usize,
        cgroup: Cgroup<'a>,
        domain: Option<Grouping>,
    ) -> Rc<SortedMap<RowScope, usize>> {
        if let Some(known) = self.located.get(&(origin, cgroup, domain)) {
            return known.clone();
        }
        let mut aggregates = SortedMap::new();
        let events: Vec<_> = self
            .events(origin)
            .filter(|(_, event)| event.cgroup.is_none() || event.cgroup.as_deref() == cgroup)
            .collect();
        for (index, event) in events {
            for (position, site) in self.plan.sites(event).into_iter().enumerate() {
                let location = self.finder.locate(site, domain);
                let aggregate = *aggregates.entry(location).or_insert_with(|| {
                    self.terms.push(Aggregate::new(location, index));
                    self.terms.len() - 1
                });
                self.terms[aggregate].add(self.plan, index, position, site);
            }
        }
        self.located.entry((origin, cgroup, domain)).or_insert(Rc::new(aggregates)).clone()
    }

    /// Returns the scopes in which the metric has a value, each with its terms. No scope is narrower than the domain of
    /// the metric's widest event.
    fn locations(
        &mut self,
        metric: &PlannedMetric,
        origins: &[usize],
        cgroup: Cgroup<'a>,
    ) -> SortedMap<RowScope, SortedMap<usize, usize>> {
        let domain =
            self.finder.wider_domain(origins.iter().flat_map(|&origin| self.events(origin)).map(|(_, event)| event));
        let extra = metric.threshold.iter().flat_map(|threshold| threshold.terms());
        let mut places: SortedMap<RowScope, SortedMap<usize, usize>> = SortedMap::new();
        for origin in origins.iter().copied().chain(extra).collect::<SortedSet<_>>() {
            for (&location, &aggregate) in self.locate_term(origin, cgroup, domain).iter() {
                places.entry(location).or_default().insert(origin, aggregate);
            }
        }
        // A scope must have every event that is not tied to a kind of core, and at least one of those that are.
        let (by_kind, others): (Vec<usize>, Vec<usize>) = origins
            .iter()
            .partition(|&&origin| self.events(origin).all(|(_, event)| event.role == PmuRole::HybridCore));
        places.retain(|_, terms| {
            others.iter().all(|origin| terms.contains_key(origin))
                && (by_kind.is_empty() || by_kind.iter().any(|origin| terms.contains_key(origin)))
        });
        if places.is_empty() {
            let anywhere = self.finder.locate(CounterSite { cpu: None, thread: None }, None);
            let first_aggregates = origins
                .iter()
                .filter_map(|&origin| Some((origin, *self.locate_term(origin, cgroup, domain).get(&anywhere)?)));
            places.insert(anywhere, first_aggregates.collect());
        }
        places
    }
}
