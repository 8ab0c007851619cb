//! Joins the sites with which one loop touches one object.
//!
//! An unrolled loop touches one field from several instructions, and one visit touches several fields, so a single
//! instruction says too little. Sites belong together if they are in the same loop, move in the same way, and either
//! belong to one visit or touch the same memory. Two arrays never overlap, and objects that are mingled on the heap
//! differ in type.

use std::mem::{Discriminant, discriminant};

use foldhash::HashMap;

use super::Context;
use super::naming::Element;
use super::sites::{Position, Site};
use super::survey::{Kept, Role};
use crate::disasm::walk::Motion;
use crate::program::{Location, Program};
use crate::recording::ProcessId;
use crate::sorting::OrderBy;

pub struct Cluster<'a> {
    /// The heaviest first. Never empty.
    pub sites: Vec<&'a Site<'a>>,
    pub weight: u64,
    /// The type of what the loop visits, and the heaviest site that is known to touch that type.
    pub element: Option<(Element, &'a Site<'a>)>,
    /// Most of its samples were taken while more lines than L1 has ways were in use in one set.
    pub is_crowded: bool,
    /// The lowest and the highest address in the process of its first site.
    range: Option<(u64, u64)>,
}

/// One sample of a cluster that has an address.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub kept: &'a Kept,
    pub address: u64,
    /// Where the visit starts to which the access belongs.
    pub start: u64,
}

impl<'a> Cluster<'a> {
    pub fn anchor(&self) -> &'a Site<'a> {
        self.sites[0]
    }

    pub fn waits(&self) -> u64 {
        self.sites.iter().map(|site| site.waits()).sum()
    }

    /// Its addresses in order of time. Those of different processes cannot be compared, so they are from the one
    /// process that has most.
    pub fn sightings(&self) -> Vec<Sighting<'a>> {
        let mut all = Vec::new();
        for site in &self.sites {
            let offset = site.walk.as_ref().map_or(0, |walk| walk.offset);
            let sighting = |&kept: &&'a Kept| {
                kept.address.map(|address| Sighting { kept, address, start: address.wrapping_sub(offset as u64) })
            };
            all.extend(site.samples.iter().filter_map(sighting));
        }
        let process = most_common(all.iter().map(|sighting| sighting.kept.code.process));
        all.retain(|sighting| Some(sighting.kept.code.process) == process.map(|(process, _)| process));
        // A witness that stands beside a real wait would look like a second visit to the same place.
        all.order_by_number(|sighting| sighting.kept.code.time);
        all.dedup_by_key(|sighting| (sighting.kept.code.time, sighting.kept.tid));
        all
    }

    fn admits(&self, other: &Self) -> bool {
        let (own, new) = (self.anchor(), other.anchor());
        let is_same_type = match (&self.element, &other.element) {
            (Some((own, _)), Some((new, _))) => own.layout == new.layout,
            _ => true,
        };
        let overlaps = match self.range.zip(other.range).filter(|_| own.code.process == new.code.process) {
            Some((own, new)) => own.0 <= new.1 && new.0 <= own.1,
            None => true,
        };
        let stands_still = own.walk.is_some() && own.within.is_none() && other.range.is_none_or(|it| it.0 == it.1)
            || matches!(own.motion(), Some(Motion::Fixed | Motion::Passed { .. }));
        self.is_crowded
            || own.global == new.global && is_same_type && (overlaps || stands_still || own.global.is_some())
    }

    fn absorb(&mut self, other: Self) {
        if self.anchor().code.process == other.anchor().code.process {
            self.range = self.range.into_iter().chain(other.range).reduce(widened);
        }
        self.weight += other.weight;
        self.element = self.element.take().or(other.element);
        self.sites.extend(other.sites);
    }
}

fn widened(one: (u64, u64), other: (u64, u64)) -> (u64, u64) {
    (one.0.min(other.0), one.1.max(other.1))
}

/// The value that occurs most often, and how often. Of several, it is the greatest.
pub fn most_common<T: Copy + Ord + std::hash::Hash>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts: HashMap<T, usize> = HashMap::default();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|&(value, count)| (count, value))
}

fn range_in(process: ProcessId, site: &Site) -> Option<(u64, u64)> {
    let own = site.samples.iter().filter(|kept| kept.code.process == process);
    own.filter_map(|kept| kept.address).map(|address| (address, address)).reduce(widened)
}

/// The loop that moves a site's address or, failing that, its function.
fn scope(context: Context, site: &Site) -> Position {
    const UNNAMED_CODE_BYTES: u64 = 512;
    let function = || {
        let symbol = context.symbolizer.symbol(site.code).ok()?;
        Some(Position::of(context.symbolizer, Location { address: symbol.start, ..site.code }))
    };
    let nearby = Position { offset: site.position.offset / UNNAMED_CODE_BYTES, ..site.position };
    site.within.map(|within| within.header).or_else(function).unwrap_or(nearby)
}

/// `sites` must have the heaviest first, and so does the result.
pub fn clusters<'a>(context: Context<'a>, sites: &'a [Site<'a>]) -> Vec<Cluster<'a>> {
    let (mut visits, mut numbers) = (Vec::<Cluster>::new(), HashMap::default());
    for site in sites {
        let (element, range) = (site.element.clone().map(|element| (element, site)), range_in(site.code.process, site));
        let single = Cluster { sites: vec![site], weight: site.weight, element, is_crowded: false, range };
        match *numbers.entry((site.visit, site.within.map(|within| within.header), site.global)).or_insert(visits.len())
        {
            known if known < visits.len() => visits[known].absorb(single),
            _ => visits.push(single),
        }
    }
    let mut clusters: Vec<Cluster> = Vec::new();
    type Scope = (Position, Option<Discriminant<Motion>>, bool);
    let mut by_scope: HashMap<Scope, Vec<usize>> = HashMap::default();
    for mut visit in visits {
        let waits = visit.sites.iter().flat_map(|site| &site.samples).filter(|kept| kept.role == Role::Waited);
        let crowded = waits.filter(|kept| u64::from(kept.rivals) > context.caches.l1_ways).count() as u64;
        visit.is_crowded = matches!(visit.anchor().motion(), Some(Motion::Scan(_))) && crowded * 2 > visit.waits();
        let key = (scope(context, visit.anchor()), visit.anchor().motion().map(discriminant), visit.is_crowded);
        let near = by_scope.entry(key).or_default();
        match near.iter().find(|&&known| clusters[known].admits(&visit)) {
            Some(&known) => clusters[known].absorb(visit),
            None => {
                near.push(clusters.len());
                clusters.push(visit);
            }
        }
    }
    clusters.order_by_number(|cluster| u64::MAX - cluster.weight);
    clusters
}
