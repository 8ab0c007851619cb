//! Gathers what all the loops of a program do to one struct, for the layout of a finding and for `--type`.
//!
//! A finding is about one loop, but a new layout has to suit the others too, and must not bring together what
//! different threads write.

use super::Context;
use super::clusters::{Cluster, most_common};
use super::diagnosis::Diagnosis;
use super::finding::{MAX_ACCESSES, accesses};
use super::naming::DataName;
use crate::analysis::advice::hot_struct::{self, Change, Usage, Use, Visit};
use crate::analysis::advice::words::last_identifier;
use crate::analysis::advice::{Proposer, is_same_type, record_name, source_files};
use crate::report::declaration::StructAdvice;
use crate::report::locality::Pattern;
use crate::sorting::{SortedMap, SortedSet};
use crate::symbols::{Contents, Layout};

/// The most types that are looked at inside the element of one loop.
const MAX_NESTED: usize = 256;
/// How many names an error suggests.
const MOST_SUGGESTIONS: usize = 5;

/// One loop's use of one struct, which is its element or lies inside that.
struct Sampled<'a> {
    layout: &'a Layout,
    /// The loop's position among the diagnosed ones.
    number: usize,
    is_element: bool,
    visit: Visit,
}

pub struct Structs<'a> {
    context: Context<'a>,
    diagnosed: &'a [(Cluster<'a>, Diagnosis)],
    /// In the order of the loops, which have the costliest first.
    sampled: Vec<Sampled<'a>>,
}

fn visit(context: Context, cluster: &Cluster, diagnosis: &Diagnosis) -> Visit {
    let accesses = accesses(context, cluster, diagnosis);
    let per_sample = context.percent(cluster.weight) / cluster.waits().max(1) as f64;
    let change = match diagnosis.pattern {
        // The list of accesses is then cut short, so a member that seems cold may be in use.
        _ if accesses.len() >= MAX_ACCESSES => None,
        Some(Pattern::ScatteredFields) => Some(Change::Order),
        Some(Pattern::ColdBytes) => Some(Change::Split),
        Some(Pattern::Straddle) => Some(Change::Align),
        _ => None,
    };
    let uses = accesses.iter().map(|access| Use {
        bytes: access.offset..access.offset.saturating_add(access.size),
        percent: access.samples as f64 * per_sample,
        writes: access.writes,
    });
    let threads = cluster.sites.iter().flat_map(|site| &site.samples).map(|kept| kept.tid).collect();
    Visit { uses: uses.collect(), threads, change }
}

/// The parts of a record or an array that a visit touches, each with the visit as that part sees it.
fn parts_of<'a>(layout: &'a Layout, visit: &Visit) -> Vec<(&'a Layout, Visit)> {
    let parts: Vec<(&Layout, Visit)> = match &layout.contents {
        Contents::Record(record) => {
            record.members.iter().map(|member| (&*member.layout, visit.within(member))).collect()
        }
        Contents::Array { element, .. } => {
            let in_element = |used: &Use| {
                let (size, length) = (element.size?, used.bytes.end - used.bytes.start);
                let start = used.bytes.start.checked_rem(size)?;
                Some(Use { bytes: start..start.saturating_add(length).min(size), ..used.clone() })
            };
            vec![(element, Visit { uses: visit.uses.iter().filter_map(in_element).collect(), ..visit.clone() })]
        }
        _ => Vec::new(),
    };
    parts.into_iter().filter(|(_, visit)| !visit.uses.is_empty()).collect()
}

impl<'a> Structs<'a> {
    pub fn of(context: Context<'a>, diagnosed: &'a [(Cluster<'a>, Diagnosis)]) -> Self {
        let mut sampled = Vec::new();
        for (number, (cluster, diagnosis)) in diagnosed.iter().enumerate() {
            let Some((element, _)) = cluster.element.as_ref().filter(|(element, _)| element.is_struct()) else {
                continue;
            };
            let mut pending = vec![(&*element.layout, visit(context, cluster, diagnosis))];
            for turn in 0..MAX_NESTED {
                let Some((layout, visit)) = pending.pop() else { break };
                pending.extend(parts_of(layout, &Visit { change: None, ..visit.clone() }));
                sampled.extend(layout.record().map(|_| Sampled { layout, number, is_element: turn == 0, visit }));
            }
        }
        Self { context, diagnosed, sampled }
    }

    /// The layout of the element of one loop.
    pub fn of_loop(&self, number: usize) -> Option<StructAdvice> {
        self.advise(self.sampled.iter().position(|sampled| sampled.number == number && sampled.is_element)?)
    }

    /// The layout of a type, as its costliest loop sees it. A name may lack its `struct`, its modules and its type
    /// arguments, unless another type matches it more closely.
    pub fn named(&self, wanted: &str) -> Option<StructAdvice> {
        let is_called = |layout: &Layout| {
            let full = layout.source.spelling.as_ref().map(|spelling| spelling.before.clone());
            let typedef = layout.source.definition.as_ref().and_then(|definition| definition.typedef.clone());
            [record_name(layout), layout.name.clone(), full, typedef].into_iter().flatten().any(|name| name == wanted)
        };
        let is_roughly = |layout: &Layout| layout.name.as_deref().is_some_and(|name| last_identifier(name) == wanted);
        let position =
            |matches: &dyn Fn(&Layout) -> bool| self.sampled.iter().position(|sampled| matches(sampled.layout));
        self.advise(position(&is_called).or_else(|| position(&is_roughly))?)
    }

    /// Adds the name of each of the user's types, with the time that waits at it.
    pub fn add_names(&self, names: &mut SortedMap<String, f64>) {
        let is_listed =
            |sampled: &&Sampled| sampled.is_element || sampled.layout.record().is_some_and(|own| !own.is_library);
        for sampled in self.sampled.iter().filter(is_listed) {
            record_name(sampled.layout)
                .into_iter()
                .for_each(|name| *names.entry(name).or_default() += sampled.visit.percent());
        }
    }

    /// How far into a cache line the elements of a loop start, if nearly all agree.
    fn start(&self, cluster: &Cluster) -> Option<u64> {
        let (offset, sightings) = (cluster.start_in_element()?, cluster.sightings());
        let starts =
            || sightings.iter().map(|sighting| sighting.start.wrapping_sub(offset) % self.context.caches.line_size);
        let (start, _) = most_common(starts())?;
        (starts().filter(|&own| own == start).count() * 10 >= sightings.len() * 9).then_some(start)
    }

    fn advise(&self, position: usize) -> Option<StructAdvice> {
        let (own, symbolizer) = (&self.sampled[position], self.context.symbolizer);
        let alike = || self.sampled.iter().enumerate().filter(|(_, other)| is_same_type(other.layout, own.layout));
        let cluster = &self.diagnosed[own.number].0;
        let name = DataName::of(symbolizer, cluster.element.as_ref()?.1);
        let usage = Usage {
            layout: own.layout,
            visits: alike().map(|(_, other)| other.visit.clone()).collect(),
            subject: alike().position(|(other, _)| other == position)?,
            start: self.start(cluster).filter(|_| own.is_element),
            region: name.region,
            array: name.variable.as_deref().filter(|_| own.is_element),
        };
        let loops: SortedSet<usize> = alike().map(|(_, other)| other.number).collect();
        let sites = loops.into_iter().flat_map(|number| &self.diagnosed[number].0.sites);
        let files = source_files(symbolizer, sites.flat_map(|site| [site.code].into_iter().chain(site.calls())));
        let mut proposer =
            Proposer { line_size: self.context.caches.line_size, sources: &mut symbolizer.sources(), files };
        hot_struct::advise(usage, &mut proposer)
    }
}

/// The names that are most like a mistyped one. Among equals, the costlier comes first.
pub fn nearest(wanted: &str, names: SortedMap<String, f64>) -> Vec<String> {
    let plain = |name: &str| last_identifier(name).to_lowercase();
    let wanted = plain(wanted);
    let distance =
        |name: &str| if plain(name).contains(&wanted) { 0 } else { strsim::osa_distance(&plain(name), &wanted) };
    let ranked = names.into_iter().map(|(name, percent)| (distance(&name), (percent * -1e3) as i64, name));
    SortedSet::from_iter(ranked).into_iter().take(MOST_SUGGESTIONS).map(|(.., name)| name).collect()
}
