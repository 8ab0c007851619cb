//! Where each metric is computed, from which counters, and beside which row it is shown.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::layout::Slot;
use super::locate::{Location, Locator};
use super::plan::{Cell, Plan, PlannedEvent, PlannedMetric, PmuRole};
use crate::event::Tool;
use crate::machine::Grouping;
use crate::report::metric::{MetricInfo, MetricSource};
use crate::report::stat::Place;

/// One value of one metric, before it is computed.
pub struct MetricSlot {
    /// Its position in the plan.
    pub metric: usize,
    pub info: Rc<MetricInfo>,
    pub place: Rc<Place>,
    /// The position in [`MetricLayout::terms`] of each origin that has counters here.
    pub terms: HashMap<usize, usize>,
    /// The position of the row that it stands beside.
    pub row: Option<usize>,
}

#[derive(Default)]
pub struct MetricLayout {
    pub slots: Vec<MetricSlot>,
    /// One event in one place, summed over its boxes and kinds of core.
    pub terms: Vec<Slot>,
}

type Cgroup<'a> = Option<&'a str>;
type TermsByLocation = Rc<BTreeMap<Location, usize>>;

struct Builder<'a, 'l> {
    plan: &'a Plan,
    locator: &'l mut Locator<'a>,
    events_of_origin: HashMap<usize, Vec<usize>>,
    terms: Vec<Slot>,
    located: HashMap<(usize, Cgroup<'a>, Option<Grouping>), TermsByLocation>,
}

impl MetricLayout {
    pub fn new<'a>(plan: &'a Plan, locator: &mut Locator<'a>, rows: &[Slot]) -> Self {
        if plan.metrics.is_empty() {
            return Self::default();
        }
        let mut builder =
            Builder { plan, locator, events_of_origin: HashMap::new(), terms: Vec::new(), located: HashMap::new() };
        plan.events
            .iter()
            .enumerate()
            .for_each(|(index, event)| builder.events_of_origin.entry(event.origin).or_default().push(index));
        let mut row_of = HashMap::new();
        for (position, row) in rows.iter().enumerate().filter(|(_, row)| !plan.events[row.event].hidden) {
            let event = &plan.events[row.event];
            row_of.entry((event.origin, event.cgroup.as_deref(), row.location)).or_insert(position);
        }
        let (mut slots, mut uses) = (BTreeMap::new(), vec![0; rows.len()]);
        for (index, metric) in plan.metrics.iter().enumerate() {
            let origins = builder.origins(metric);
            let events: Vec<_> =
                origins.iter().flat_map(|&origin| builder.events(origin)).map(|(_, event)| event).collect();
            for (order, cgroup) in builder.cgroups(&origins).into_iter().enumerate() {
                let info = Rc::new(builder.info(metric, &origins, cgroup));
                for (location, terms) in builder.locations(metric, &origins, cgroup) {
                    let shown_at = builder.locator.row_of_metric(location, &events);
                    let candidates = origins.iter().filter(|origin| {
                        metric.anchor.is_none_or(|anchor| anchor == **origin) && metric.heading.is_none()
                    });
                    let row = candidates
                        .filter_map(|&origin| row_of.get(&(origin, cgroup, shown_at)).copied())
                        .min_by_key(|&row| uses[row]);
                    row.into_iter().for_each(|row| uses[row] += 1);
                    let slot = MetricSlot {
                        metric: index,
                        info: info.clone(),
                        place: builder.locator.place(shown_at),
                        terms,
                        row,
                    };
                    slots.insert((order, location, index), slot);
                }
            }
        }
        Self { slots: slots.into_values().collect(), terms: builder.terms }
    }
}

impl<'a> Builder<'a, '_> {
    /// A metric without events is shown where the run's duration is.
    fn origins(&self, metric: &PlannedMetric) -> Vec<usize> {
        let mut seen = BTreeSet::new();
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
        let mut seen = BTreeSet::new();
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

    /// The term's slot in each place where it has counters.
    fn locate_term(
        &mut self,
        origin: usize,
        cgroup: Cgroup<'a>,
        domain: Option<Grouping>,
    ) -> Rc<BTreeMap<Location, usize>> {
        if let Some(known) = self.located.get(&(origin, cgroup, domain)) {
            return known.clone();
        }
        let mut slots = BTreeMap::new();
        let events: Vec<_> = self
            .events(origin)
            .filter(|(_, event)| event.cgroup.is_none() || event.cgroup.as_deref() == cgroup)
            .collect();
        for (index, event) in events {
            for (position, cell) in self.plan.cells(event).into_iter().enumerate() {
                let location = self.locator.locate(cell, domain);
                let slot = *slots.entry(location).or_insert_with(|| {
                    self.terms.push(Slot::new(location, index));
                    self.terms.len() - 1
                });
                self.terms[slot].add(self.plan, index, position, cell);
            }
        }
        self.located.entry((origin, cgroup, domain)).or_insert(Rc::new(slots)).clone()
    }

    /// No value appears below the scope of its widest event.
    fn locations(
        &mut self,
        metric: &PlannedMetric,
        origins: &[usize],
        cgroup: Cgroup<'a>,
    ) -> BTreeMap<Location, HashMap<usize, usize>> {
        let domain =
            self.locator.wider_domain(origins.iter().flat_map(|&origin| self.events(origin)).map(|(_, event)| event));
        let extra = metric.threshold.iter().flat_map(|threshold| threshold.terms());
        let mut places: BTreeMap<Location, HashMap<usize, usize>> = BTreeMap::new();
        for origin in origins.iter().copied().chain(extra).collect::<BTreeSet<_>>() {
            for (&location, &slot) in self.locate_term(origin, cgroup, domain).iter() {
                places.entry(location).or_default().insert(origin, slot);
            }
        }
        // A place needs one kind of core's events, and all of the others.
        let (by_kind, others): (Vec<usize>, Vec<usize>) = origins
            .iter()
            .partition(|&&origin| self.events(origin).all(|(_, event)| event.role == PmuRole::HybridCore));
        places.retain(|_, terms| {
            others.iter().all(|origin| terms.contains_key(origin))
                && (by_kind.is_empty() || by_kind.iter().any(|origin| terms.contains_key(origin)))
        });
        if places.is_empty() {
            let anywhere = self.locator.locate(Cell { cpu: None, thread: None }, None);
            let first_slots = origins
                .iter()
                .filter_map(|&origin| Some((origin, *self.locate_term(origin, cgroup, domain).get(&anywhere)?)));
            places.insert(anywhere, first_slots.collect());
        }
        places
    }
}
