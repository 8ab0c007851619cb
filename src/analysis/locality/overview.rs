//! The default view: loads and stores by level, by function and by data object.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Mutex;

use foldhash::HashMap;

use super::filter::{Filter, Sieve, Verdict};
use super::levels::Place;
use super::lock;
use super::namer::{Mapped, Namer};
use super::sites::{Found, Sites, own_line};
use crate::accesses::{AccessKind, Stream};
use crate::perfdata::{PerfDataError, Sampler};
use crate::recording::DataSource;
use crate::report::mem::{Accesses, Function, Latency, Level, Object, Overview, Ranking, Usage};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    Load,
    Store,
    Other,
}

/// One bar of a histogram. Hardware latencies have 12 to 16 bits, so each can have its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Bar {
    /// A function or an object.
    group: u32,
    kind: Kind,
    place: Place,
    /// 0 if it was not measured.
    latency: u32,
}

type Bars = [(Bar, u64)];

struct Worker<'a, 'found> {
    sieve: Sieve<'a>,
    sites: Sites<'a, 'found>,
    /// By function, then by object.
    bars: [HashMap<Bar, u64>; 2],
    without_memory: u64,
}

fn samples(bars: &Bars) -> u64 {
    bars.iter().map(|(_, count)| count).sum()
}

fn cycles(bars: &Bars) -> u128 {
    bars.iter().map(|&(bar, count)| u128::from(bar.latency) * u128::from(count)).sum()
}

/// The samples and summed latency that shares are of.
#[derive(Clone, Copy)]
struct Whole {
    samples: u64,
    cycles: u128,
}

impl Whole {
    fn of(bars: &Bars) -> Self {
        Self { samples: samples(bars), cycles: cycles(bars) }
    }

    fn latency(self, bars: &Bars) -> Option<Latency> {
        let mut counts: BTreeMap<u32, u64> = BTreeMap::new();
        bars.iter()
            .filter(|(bar, _)| bar.latency > 0)
            .for_each(|(bar, n)| *counts.entry(bar.latency).or_default() += n);
        let (max, samples) = (*counts.last_key_value()?.0, counts.values().sum::<u64>());
        let percentile = |percent: u64| {
            let (rank, mut seen) = ((samples * percent).div_ceil(100), 0);
            let reaches = |&(_, count): &(&u32, &u64)| {
                seen += count;
                seen >= rank
            };
            counts.iter().find(reaches).map_or(max, |(latency, _)| *latency).into()
        };
        let ([p50, p90, p99], cycles) = ([50, 90, 99].map(percentile), cycles(bars) as f64);
        let (share, mean) = (cycles / self.cycles as f64, cycles / samples as f64);
        Some(Latency { samples, share, mean, p50, p90, p99, max: max.into() })
    }

    /// `bars` are in order of place.
    fn levels(self, bars: &Bars) -> Vec<Level> {
        let level = |bars: &Bars| Level {
            level: bars[0].0.place.name(),
            samples: samples(bars),
            share: samples(bars) as f64 / self.samples as f64,
            latency: self.latency(bars),
        };
        bars.chunk_by(|left, right| left.0.place == right.0.place).map(level).collect()
    }
}

/// `bars` are in order of kind.
fn only(kind: Kind, bars: &Bars) -> &Bars {
    &bars[bars.partition_point(|(bar, _)| bar.kind < kind)..bars.partition_point(|(bar, _)| bar.kind <= kind)]
}

fn accesses(bars: &Bars) -> Accesses {
    let whole = Whole::of(bars);
    Accesses { samples: whole.samples, latency: whole.latency(bars), levels: whole.levels(bars) }
}

fn usage(bars: &Bars, all_loads: Whole, all_samples: u64) -> Usage {
    let loads = only(Kind::Load, bars);
    let by_place = loads.chunk_by(|left, right| left.0.place == right.0.place);
    Usage {
        loads: samples(loads),
        stores: samples(only(Kind::Store, bars)),
        others: samples(only(Kind::Other, bars)),
        share: samples(bars) as f64 / all_samples as f64,
        latency: all_loads.latency(loads),
        main_level: by_place.max_by_key(|bars| (cycles(bars), samples(bars))).map(|bars| bars[0].0.place.name()),
        levels: all_loads.levels(loads),
    }
}

/// The first `limit` groups, costliest first.
fn ranked<'a>(bars: &'a Bars, names: &[impl Ord], limit: usize) -> Vec<(usize, &'a Bars)> {
    let groups = bars.chunk_by(|left, right| left.0.group == right.0.group);
    let mut groups: Vec<_> = groups.map(|bars| (bars[0].0.group as usize, bars)).collect();
    groups
        .sort_by_cached_key(|&(group, bars)| (Reverse((cycles(only(Kind::Load, bars)), samples(bars))), &names[group]));
    groups.truncate(limit);
    groups
}

/// The line of each listed function that has most of its cost.
fn costliest_lines(namer: &Namer, workers: &[Worker], listed: &[(usize, &Bars)]) -> Vec<Option<String>> {
    let mut sites: HashMap<usize, HashMap<_, (u64, u64)>> =
        listed.iter().map(|(function, _)| (*function, HashMap::default())).collect();
    let add = |sum: &mut (u64, u64), more: (u64, u64)| *sum = (sum.0.saturating_add(more.0), sum.1 + more.1);
    for (place, site) in workers.iter().flat_map(|worker| &worker.sites.by_code) {
        if let Some(own) = sites.get_mut(&(site.function as usize)) {
            add(own.entry(*place).or_default(), site.cost);
        }
    }
    let costliest = |(function, _): &(usize, &Bars)| {
        let mut lines: BTreeMap<String, (u64, u64)> = BTreeMap::new();
        for (&(code, ip), &cost) in &sites[function] {
            own_line(namer, code, ip).into_iter().for_each(|line| add(lines.entry(line).or_default(), cost));
        }
        lines.into_iter().max_by_key(|(_, cost)| *cost).map(|(line, _)| line)
    };
    listed.iter().map(costliest).collect()
}

/// The threshold that the events were opened with, which their names state.
fn least_latency(event_names: &[String]) -> Option<u64> {
    let terms = event_names.iter().flat_map(|name| name.split([',', '/', ':']));
    let mut values = terms.filter_map(|term| term.strip_prefix("ldlat=").or(term.strip_prefix("min_latency=")));
    values.find_map(|value| value.parse().ok()).filter(|&cycles| cycles > 0)
}

/// Lists up to `limit` functions, and as many objects.
pub fn overview<'a>(namer: &'a Namer<'a>, filter: &'a Filter, limit: usize) -> Result<Overview, PerfDataError> {
    let (recording, found) = (namer.recording, Mutex::new(Found::default()));
    let start = || Worker {
        sieve: Sieve::new(filter, namer),
        sites: Sites::new(namer, &found),
        bars: Default::default(),
        without_memory: 0,
    };
    let mut workers = Stream::new(recording, namer.names()).fold_measured(start, |worker, sampled, locator| {
        let (sample, source) = (sampled.sample, DataSource(sampled.sample.source));
        if worker.sieve.judge(sample, locator) != Verdict::Shown {
            return;
        }
        let kind = match sampled.main_access().map(|access| access.kind) {
            Some(AccessKind::Load | AccessKind::Update) => Kind::Load,
            Some(AccessKind::Store) => Kind::Store,
            Some(AccessKind::Unknown) => Kind::Other,
            None => return worker.without_memory += 1,
        };
        let place = Place::of(source, recording.setting.sampler);
        let latency = u32::try_from(sample.weight).unwrap_or(u32::MAX);
        let groups = worker.sites.add(sample, locator, if kind == Kind::Load { latency.into() } else { 0 });
        for (bars, group) in worker.bars.iter_mut().zip([groups.0, groups.1]) {
            *bars.entry(Bar { group, kind, place, latency }).or_default() += 1;
        }
    })?;
    let [mut by_function, mut by_object] = [0, 1].map(|kind| {
        workers.iter_mut().flat_map(|worker| std::mem::take(&mut worker.bars[kind])).collect::<Vec<(Bar, u64)>>()
    });
    by_function.sort_unstable_by_key(|(bar, _)| (bar.kind, bar.place));
    let (loads, stores) = (only(Kind::Load, &by_function), only(Kind::Store, &by_function));
    let (all_loads, accessing) = (Whole::of(loads), samples(&by_function));
    let (loads, stores) = (accesses(loads), accesses(stores));
    for bars in [&mut by_function, &mut by_object] {
        bars.sort_unstable_by_key(|(bar, _)| (bar.group, bar.kind, bar.place));
    }

    let Found { functions, objects, .. } = std::mem::take(&mut *lock(&found));
    let (function_names, object_names) = (functions.into_list(), objects.into_list());
    let listed = ranked(&by_function, &function_names, limit);
    let function = |(&(group, bars), source): (&(usize, &Bars), _)| {
        let named = function_names[group].clone();
        Function { function: named.name, binary: named.binary, source, usage: usage(bars, all_loads, accessing) }
    };
    let object = |(group, bars): (usize, &Bars)| {
        let named = object_names[group].clone();
        Object { name: named.name, region: named.region, file: named.file, usage: usage(bars, all_loads, accessing) }
    };
    let samples = accessing + workers.iter().map(|worker| worker.without_memory).sum::<u64>();
    let is_ibs = recording.setting.sampler == Sampler::Ibs;
    let untimed = (is_ibs && loads.latency.is_some()).then_some("IBS times only the loads that miss L1.".to_owned());
    let has_l3 = by_function.iter().any(|(bar, _)| matches!(bar.place, Place::L3 | Place::L3Modified));
    let complex =
        (is_ibs && has_l3).then(|| "On AMD, L3 includes the caches of the other cores that share it.".to_owned());
    let least_latency = least_latency(&recording.event_names);
    let filtered =
        least_latency.filter(|_| recording.setting.sampler == Sampler::Spe && stores.samples > 0).map(|cycles| {
            format!(
                "SPE did not sample stores quicker than {cycles} cycles either. For all stores, record with -t store."
            )
        });
    Ok(Overview {
        sampler: recording.setting.sampler.name(),
        samples,
        other_operations: samples - loads.samples - stores.samples,
        least_latency,
        ranked_by: if loads.latency.is_some() { Ranking::LoadLatency } else { Ranking::Samples },
        loads,
        stores,
        functions: listed.iter().zip(costliest_lines(namer, &workers, &listed)).map(function).collect(),
        function_count: function_names.len(),
        objects: ranked(&by_object, &object_names, limit).into_iter().map(object).collect(),
        object_count: object_names.len(),
        notes: [untimed, complex, filtered, debug_info_note(namer, &workers, &listed)].into_iter().flatten().collect(),
    })
}

/// For the costliest function of the program's own that has no debug information.
fn debug_info_note(namer: &Namer, workers: &[Worker], listed: &[(usize, &Bars)]) -> Option<String> {
    let sites = workers.iter().flat_map(|worker| &worker.sites.by_code);
    let examples: HashMap<usize, (Mapped, u64)> = sites.map(|(place, site)| (site.function as usize, *place)).collect();
    listed.iter().find_map(|(function, _)| namer.debug_info_advice(*examples.get(function)?))
}
