//! The default view of `mem report`: loads and stores by level, by function and by data object.
//!
//! One pass fills two histograms, one by function and one by object. A bucket counts the samples with the same group,
//! operation, level and latency. Every figure of the report, percentiles included, is then computed exactly from sorted
//! slices of those buckets, so no sample needs to be kept.

use std::cmp::Reverse;
use std::sync::Mutex;

use foldhash::HashMap;

use super::filter::{Filter, FilterMatcher, Visibility};
use super::levels::MemoryLevel;
use super::lock;
use super::sites::{NameTables, SiteCache, own_line};
use super::symbolizer::{MappingRef, SampleSymbolizer};
use crate::accesses::{AccessKind, Stream};
use crate::perfdata::{PerfDataError, Sampler};
use crate::recording::DataSource;
use crate::report::mem::{Accesses, Function, Latency, Level, Object, Overview, Ranking, Usage};
use crate::sorting::{OrderBy, SortedMap};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum OperationKind {
    Load,
    Store,
    Other,
}

/// One bucket of a histogram. Hardware latencies have only 12 to 16 bits, so each value can have its own bucket.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Bucket {
    /// The number of a function or of an object.
    group: u32,
    kind: OperationKind,
    level: MemoryLevel,
    /// The latency in cycles, or 0 if it was not measured.
    latency: u32,
}

type Histogram = [(Bucket, u64)];

struct Worker<'a, 'name_tables> {
    matcher: FilterMatcher<'a>,
    sites: SiteCache<'a, 'name_tables>,
    /// The histogram by function, and the one by object.
    buckets: [HashMap<Bucket, u64>; 2],
    without_memory: u64,
}

fn samples(buckets: &Histogram) -> u64 {
    buckets.iter().map(|(_, count)| count).sum()
}

fn cycles(buckets: &Histogram) -> u128 {
    buckets.iter().map(|&(bucket, count)| u128::from(bucket.latency) * u128::from(count)).sum()
}

/// The number of samples and the total latency that count as 100%.
#[derive(Clone, Copy)]
struct ShareBase {
    samples: u64,
    cycles: u128,
}

impl ShareBase {
    fn of(buckets: &Histogram) -> Self {
        Self { samples: samples(buckets), cycles: cycles(buckets) }
    }

    fn latency(self, buckets: &Histogram) -> Option<Latency> {
        let mut counts: SortedMap<u32, u64> = SortedMap::new();
        buckets
            .iter()
            .filter(|(bucket, _)| bucket.latency > 0)
            .for_each(|(bucket, n)| *counts.entry(bucket.latency).or_default() += n);
        let max = *counts.last_key_value()?.0;
        let samples = counts.values().sum::<u64>();
        let percentile = |percent: u64| {
            let rank = (samples * percent).div_ceil(100);
            let mut seen = 0;
            let reaches = |&(_, count): &(&u32, &u64)| {
                seen += count;
                seen >= rank
            };
            counts.iter().find(reaches).map_or(max, |(latency, _)| *latency).into()
        };
        let [p50, p90, p99] = [50, 90, 99].map(percentile);
        let cycles = cycles(buckets) as f64;
        let share = cycles / self.cycles as f64;
        let mean = cycles / samples as f64;
        Some(Latency { samples, share, mean, p50, p90, p99, max: max.into() })
    }

    /// Summarises each level. `buckets` must be sorted by level.
    fn levels(self, buckets: &Histogram) -> Vec<Level> {
        let level = |buckets: &Histogram| Level {
            level: buckets[0].0.level.name(),
            samples: samples(buckets),
            share: samples(buckets) as f64 / self.samples as f64,
            latency: self.latency(buckets),
        };
        buckets.chunk_by(|left, right| left.0.level == right.0.level).map(level).collect()
    }
}

/// Returns the buckets of one kind of operation. `buckets` must be sorted by kind.
fn only(kind: OperationKind, buckets: &Histogram) -> &Histogram {
    &buckets[buckets.partition_point(|(bucket, _)| bucket.kind < kind)
        ..buckets.partition_point(|(bucket, _)| bucket.kind <= kind)]
}

fn accesses(buckets: &Histogram) -> Accesses {
    let whole = ShareBase::of(buckets);
    Accesses { samples: whole.samples, latency: whole.latency(buckets), levels: whole.levels(buckets) }
}

fn usage(buckets: &Histogram, all_loads: ShareBase, all_samples: u64) -> Usage {
    let loads = only(OperationKind::Load, buckets);
    let by_level = loads.chunk_by(|left, right| left.0.level == right.0.level);
    Usage {
        loads: samples(loads),
        stores: samples(only(OperationKind::Store, buckets)),
        others: samples(only(OperationKind::Other, buckets)),
        share: samples(buckets) as f64 / all_samples as f64,
        latency: all_loads.latency(loads),
        main_level: by_level
            .max_by_key(|buckets| (cycles(buckets), samples(buckets)))
            .map(|buckets| buckets[0].0.level.name()),
        levels: all_loads.levels(loads),
    }
}

/// Returns the `limit` costliest groups, by the latency of their loads and then by samples. `buckets` must be sorted by
/// group.
fn ranked<'a>(buckets: &'a Histogram, names: &[impl Ord], limit: usize) -> Vec<(usize, &'a Histogram)> {
    let groups = buckets.chunk_by(|left, right| left.0.group == right.0.group);
    let mut groups: Vec<_> = groups.map(|buckets| (buckets[0].0.group as usize, buckets)).collect();
    groups.order_by_cached_key(|&(group, buckets)| {
        (Reverse((cycles(only(OperationKind::Load, buckets)), samples(buckets))), &names[group])
    });
    groups.truncate(limit);
    groups
}

/// Returns, for each listed function, the source line with the highest cost.
fn costliest_lines(
    symbolizer: &SampleSymbolizer,
    workers: &[Worker],
    listed: &[(usize, &Histogram)],
) -> Vec<Option<String>> {
    let mut sites: HashMap<usize, HashMap<_, (u64, u64)>> =
        listed.iter().map(|(function, _)| (*function, HashMap::default())).collect();
    let add = |sum: &mut (u64, u64), more: (u64, u64)| *sum = (sum.0.saturating_add(more.0), sum.1 + more.1);
    for (code, site) in workers.iter().flat_map(|worker| &worker.sites.by_code) {
        if let Some(own) = sites.get_mut(&(site.function as usize)) {
            add(own.entry(*code).or_default(), site.cost);
        }
    }
    let costliest = |(function, _): &(usize, &Histogram)| {
        let mut lines: SortedMap<String, (u64, u64)> = SortedMap::new();
        for (&(code, ip), &cost) in &sites[function] {
            own_line(symbolizer, code, ip).into_iter().for_each(|line| add(lines.entry(line).or_default(), cost));
        }
        lines.into_iter().max_by_key(|(_, cost)| *cost).map(|(line, _)| line)
    };
    listed.iter().map(costliest).collect()
}

/// Returns the latency threshold that the events were opened with, which is part of their names.
fn least_latency(event_names: &[String]) -> Option<u64> {
    let terms = event_names.iter().flat_map(|name| name.split([',', '/', ':']));
    let mut values = terms.filter_map(|term| term.strip_prefix("ldlat=").or(term.strip_prefix("min_latency=")));
    values.find_map(|value| value.parse().ok()).filter(|&cycles| cycles > 0)
}

/// Builds the overview, with up to `limit` functions and as many objects.
pub fn overview<'a>(
    symbolizer: &'a SampleSymbolizer<'a>,
    filter: &'a Filter,
    limit: usize,
) -> Result<Overview, PerfDataError> {
    let recording = symbolizer.recording;
    let name_tables = Mutex::new(NameTables::default());
    let start = || Worker {
        matcher: FilterMatcher::new(filter, symbolizer),
        sites: SiteCache::new(symbolizer, &name_tables),
        buckets: Default::default(),
        without_memory: 0,
    };
    let mut workers =
        Stream::new(recording, symbolizer.program()).fold_measured(start, |worker, sampled, locator| {
            let sample = sampled.sample;
            let source = DataSource(sampled.sample.source);
            if worker.matcher.visibility_of(sample, locator) != Visibility::Shown {
                return;
            }
            let kind = match sampled.main_access().map(|access| access.kind) {
                Some(AccessKind::Load | AccessKind::Update) => OperationKind::Load,
                Some(AccessKind::Store) => OperationKind::Store,
                Some(AccessKind::Unknown) => OperationKind::Other,
                None => return worker.without_memory += 1,
            };
            let level = MemoryLevel::of(source, recording.setting.sampler);
            let latency = u32::try_from(sample.weight).unwrap_or(u32::MAX);
            let groups =
                worker.sites.add(sample, locator, if kind == OperationKind::Load { latency.into() } else { 0 });
            for (buckets, group) in worker.buckets.iter_mut().zip([groups.0, groups.1]) {
                *buckets.entry(Bucket { group, kind, level, latency }).or_default() += 1;
            }
        })?;
    let [mut by_function, mut by_object] = [0, 1].map(|kind| {
        workers.iter_mut().flat_map(|worker| std::mem::take(&mut worker.buckets[kind])).collect::<Vec<(Bucket, u64)>>()
    });
    by_function.order_by_key(|(bucket, _)| (bucket.kind, bucket.level));
    let loads = only(OperationKind::Load, &by_function);
    let stores = only(OperationKind::Store, &by_function);
    let all_loads = ShareBase::of(loads);
    let accessing = samples(&by_function);
    let (loads, stores) = (accesses(loads), accesses(stores));
    for buckets in [&mut by_function, &mut by_object] {
        buckets.order_by_key(|(bucket, _)| (bucket.group, bucket.kind, bucket.level));
    }

    let NameTables { functions, objects, .. } = std::mem::take(&mut *lock(&name_tables));
    let function_names = functions.into_list();
    let object_names = objects.into_list();
    let listed = ranked(&by_function, &function_names, limit);
    let function = |(&(group, buckets), source): (&(usize, &Histogram), _)| {
        let named = function_names[group].clone();
        Function { function: named.name, binary: named.binary, source, usage: usage(buckets, all_loads, accessing) }
    };
    let object = |(group, buckets): (usize, &Histogram)| {
        let named = object_names[group].clone();
        Object { name: named.name, region: named.region, file: named.file, usage: usage(buckets, all_loads, accessing) }
    };
    let samples = accessing + workers.iter().map(|worker| worker.without_memory).sum::<u64>();
    let is_ibs = recording.setting.sampler == Sampler::Ibs;
    let untimed = (is_ibs && loads.latency.is_some())
        .then_some("IBS measures the latency only of loads that miss L1.".to_owned());
    let has_l3 =
        by_function.iter().any(|(bucket, _)| matches!(bucket.level, MemoryLevel::L3 | MemoryLevel::L3Modified));
    let complex = (is_ibs && has_l3).then(|| {
        "On AMD, a hit in L3 may also have come from the cache of another core that shares \
             that L3."
            .to_owned()
    });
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
        functions: listed.iter().zip(costliest_lines(symbolizer, &workers, &listed)).map(function).collect(),
        function_count: function_names.len(),
        objects: ranked(&by_object, &object_names, limit).into_iter().map(object).collect(),
        object_count: object_names.len(),
        notes: [untimed, complex, filtered, debug_info_note(symbolizer, &workers, &listed)]
            .into_iter()
            .flatten()
            .collect(),
    })
}

/// Returns advice for the costliest of the program's own functions that has no debug information.
fn debug_info_note(
    symbolizer: &SampleSymbolizer,
    workers: &[Worker],
    listed: &[(usize, &Histogram)],
) -> Option<String> {
    let sites = workers.iter().flat_map(|worker| &worker.sites.by_code);
    let examples: HashMap<usize, (MappingRef, u64)> =
        sites.map(|(code, site)| (site.function as usize, *code)).collect();
    listed.iter().find_map(|(function, _)| symbolizer.debug_info_advice(*examples.get(function)?))
}
