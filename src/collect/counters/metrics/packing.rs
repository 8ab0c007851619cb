//! Puts the events of metrics into groups, and shares them between metrics where that is safe.
//!
//! A ratio is exact only if its events were counted at the same time, and the kernel guarantees that only within a
//! group. Counting each event once, on its own, would use the fewest counters but lose that guarantee. Giving each
//! metric its own group would keep it, but cause more multiplexing. `--metric-no-group` and `--metric-no-merge` ask for
//! those two extremes.
//!
//! By default the metrics are placed from the largest down, and a metric joins an existing group if that already has
//! all of its events. The groups are weak, so one that does not fit the PMU is split when it is opened.

use std::cmp::Reverse;

use super::LiveSource;
use crate::analysis::counts::PlannedMetric;
use crate::analysis::counts::metrics::{BoundMetric, MetricOptions};
use crate::event::{Event, EventError, Group, Resolver, regroup};
use crate::machine::Machine;
use crate::sorting::{OrderBy, SortedSet};

/// Plain `stat` shows each metric beside its first event, except that perf shows these instead.
const PREFERRED_ANCHORS: [&str; 5] =
    ["LLC-loads", "dTLB-loads", "iTLB-loads", "L1-dcache-prefetches", "stalled-cycles-backend"];

/// The metrics of a run, with the groups of events that feed them.
#[derive(Default)]
pub struct Packed {
    pub groups: Vec<Group>,
    /// The terms of their formulas have been renumbered to the origins of the events in `groups`.
    pub metrics: Vec<PlannedMetric>,
    /// The origins of the default events that have no row.
    pub hidden: SortedSet<usize>,
}

/// A set of terms that one or more metrics use. They are counted as one group if `grouped` is set, and otherwise each
/// alone.
struct Pool {
    grouped: bool,
    /// A group counts only on the CPUs of its kind of core, so it cannot serve another kind's metric.
    core_pmu: Option<String>,
    /// Each term comes with the origin that its events get in this pool.
    terms: Vec<(usize, usize)>,
}

impl Pool {
    fn origin(&self, term: usize) -> Option<usize> {
        self.terms.iter().find(|(known, _)| *known == term).map(|(_, origin)| *origin)
    }
}

fn terms_of(metric: &PlannedMetric) -> impl Iterator<Item = usize> {
    metric.formula.terms().chain(metric.threshold.iter().flat_map(|threshold| threshold.terms()))
}

/// Returns the pools, and the position of the pool that each metric uses.
fn fill_pools(bound: &[BoundMetric], options: MetricOptions, resolver: &Resolver) -> (Vec<Pool>, Vec<usize>) {
    let wanted = |one: &BoundMetric| {
        let shares = |other: &&BoundMetric| {
            std::ptr::eq(one, *other)
                || !options.no_merge && one.counter_group.is_some() && one.counter_group == other.counter_group
        };
        let mut seen = SortedSet::new();
        bound
            .iter()
            .filter(shares)
            .flat_map(|member| terms_of(&member.metric))
            .filter(|&term| seen.insert(term))
            .collect::<Vec<_>>()
    };
    let mut largest_first: Vec<(usize, Vec<usize>)> = bound.iter().map(wanted).enumerate().collect();
    largest_first.order_by_key(|(_, terms)| Reverse(terms.len()));
    let (mut pools, mut pool_of) = (Vec::<Pool>::new(), vec![0; bound.len()]);
    for (index, terms) in largest_first {
        let grouped = bound[index].grouped;
        let serves = |pool: &Pool| {
            !options.no_merge
                && pool.grouped == grouped
                && (!grouped
                    || pool.core_pmu == bound[index].metric.core_pmu
                        && terms.iter().all(|&term| pool.origin(term).is_some()))
        };
        pool_of[index] = pools.iter().position(serves).unwrap_or_else(|| {
            pools.push(Pool { grouped, core_pmu: bound[index].metric.core_pmu.clone(), terms: Vec::new() });
            pools.len() - 1
        });
        let pool = &mut pools[pool_of[index]];
        for term in terms {
            if pool.origin(term).is_none() {
                pool.terms.push((term, resolver.new_origin()));
            }
        }
    }
    (pools, pool_of)
}

pub fn pack(
    bound: Vec<BoundMetric>,
    source: &LiveSource,
    options: MetricOptions,
    resolver: &Resolver,
) -> Result<Packed, EventError> {
    let (pools, pool_of) = fill_pools(&bound, options, resolver);
    let (mut packed, mut emitted) = (Packed::default(), SortedSet::new());
    for (BoundMetric { mut metric, .. }, index) in bound.into_iter().zip(pool_of) {
        let pool = &pools[index];
        if emitted.insert(index) && !pool.terms.is_empty() {
            let events = pool.terms.iter().flat_map(|&(term, origin)| {
                source.terms[term].iter().map(move |event| Event { origin, ..event.clone() })
            });
            let groups = if pool.grouped {
                vec![Group { events: events.collect(), weak: true }]
            } else {
                events.map(Group::of_one).collect()
            };
            packed.groups.extend(regroup(groups, resolver));
        }
        if metric.optional && metric.heading.is_none() {
            let preferred =
                metric.formula.terms().find(|&term| PREFERRED_ANCHORS.contains(&source.terms[term][0].name.as_str()));
            metric.anchor = preferred.or(metric.formula.terms().next()).and_then(|term| pool.origin(term));
        }
        let formulas = [&mut metric.formula].into_iter().chain(&mut metric.threshold);
        formulas.for_each(|formula| formula.renumber_terms(|term| pool.origin(term).unwrap_or(term)));
        packed.metrics.push(metric);
    }
    if packed.metrics.iter().any(|metric| metric.optional) {
        packed.arrange_defaults();
    } else if packed
        .metrics
        .iter()
        .any(|metric| metric.lack.is_none() && (metric.formula.uses_time() || metric.formula.terms().next().is_none()))
    {
        packed.groups.extend(resolver.resolve_list("duration_time")?);
    }
    Ok(packed)
}

impl Packed {
    /// Hides every event that has no default metric beside it, and sorts the rest by PMU and name.
    fn arrange_defaults(&mut self) {
        let anchors: SortedSet<usize> = self.metrics.iter().filter_map(|metric| metric.anchor).collect();
        let events = self.groups.iter().flat_map(|group| &group.events);
        self.hidden = events.map(|event| event.origin).filter(|origin| !anchors.contains(origin)).collect();
        self.groups.order_by_cached_key(|group| {
            let shown = group.events.iter().find(|event| anchors.contains(&event.origin));
            shown.map(|event| (event.pmu.type_id, event.name.clone())).ok_or(())
        });
    }

    /// Whether a portable metric adds up several kinds of core, which takes a counter on each CPU.
    pub fn mixes_core_kinds(&self, machine: &Machine) -> bool {
        self.metrics.iter().any(|metric| metric.portable && metric.lack.is_none()) && machine.is_hybrid()
    }
}
