//! Puts the events of metrics into groups, and shares them between metrics where that is safe.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::LiveSource;
use crate::analysis::counts::PlannedMetric;
use crate::analysis::counts::metrics::{Bound, MetricOptions};
use crate::event::{Event, EventError, Group, Resolver, regroup};
use crate::machine::Machine;

/// Plain `stat` shows each metric beside its first event, except that perf shows these instead.
const PREFERRED_ANCHORS: [&str; 5] =
    ["LLC-loads", "dTLB-loads", "iTLB-loads", "L1-dcache-prefetches", "stalled-cycles-backend"];

#[derive(Default)]
pub struct Packed {
    pub groups: Vec<Group>,
    /// The terms of their formulas are now origins of events.
    pub metrics: Vec<PlannedMetric>,
    /// The origins of the default events that have no row.
    pub hidden: BTreeSet<usize>,
}

/// Terms that are counted together, or, if it is not grouped, each on its own.
struct Pool {
    grouped: bool,
    /// A group counts only on the CPUs of its kind of core, so it cannot serve another kind's metric.
    core_pmu: Option<String>,
    /// With the origin of each.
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

/// A ratio is only exact if its events ran at the same time, so a metric shares a group only if
/// that has all of its events. Returns the pools, and which one each metric uses.
fn fill_pools(bound: &[Bound], options: MetricOptions, resolver: &Resolver) -> (Vec<Pool>, Vec<usize>) {
    let wanted = |one: &Bound| {
        let shares = |other: &&Bound| {
            std::ptr::eq(one, *other)
                || !options.no_merge && one.counter_group.is_some() && one.counter_group == other.counter_group
        };
        let mut seen = BTreeSet::new();
        bound
            .iter()
            .filter(shares)
            .flat_map(|member| terms_of(&member.metric))
            .filter(|&term| seen.insert(term))
            .collect::<Vec<_>>()
    };
    let mut largest_first: Vec<(usize, Vec<usize>)> = bound.iter().map(wanted).enumerate().collect();
    largest_first.sort_by_key(|(_, terms)| Reverse(terms.len()));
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
    bound: Vec<Bound>,
    source: &LiveSource,
    options: MetricOptions,
    resolver: &Resolver,
) -> Result<Packed, EventError> {
    let (pools, pool_of) = fill_pools(&bound, options, resolver);
    let (mut packed, mut emitted) = (Packed::default(), BTreeSet::new());
    for (Bound { mut metric, .. }, index) in bound.into_iter().zip(pool_of) {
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
    /// Leaves a row for each metric, in the order of PMU and name.
    fn arrange_defaults(&mut self) {
        let anchors: BTreeSet<usize> = self.metrics.iter().filter_map(|metric| metric.anchor).collect();
        let events = self.groups.iter().flat_map(|group| &group.events);
        self.hidden = events.map(|event| event.origin).filter(|origin| !anchors.contains(origin)).collect();
        self.groups.sort_by_cached_key(|group| {
            let shown = group.events.iter().find(|event| anchors.contains(&event.origin));
            shown.map(|event| (event.pmu.type_id, event.name.clone())).ok_or(())
        });
    }

    /// Whether a portable metric adds up several kinds of core, which takes a counter on each CPU.
    pub fn mixes_core_kinds(&self, machine: &Machine) -> bool {
        self.metrics.iter().any(|metric| metric.portable && metric.lack.is_none()) && machine.is_hybrid()
    }
}
