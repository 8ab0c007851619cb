//! Tests the cache metrics with pointer chases, whose misses are known in advance.
//!
//! A chase follows pointers through memory in random order, which prefetchers cannot predict. It misses about once a
//! load in every cache that it does not fit in, and hardly ever in the others. One chase is sized for each level of
//! cache and one for memory, and their misses and times are compared with that expectation.

use std::ops::RangeInclusive;

use super::{Judgement, trial};
use crate::collect::counters::Region;
use crate::commands::latency::{SLOWEST_CACHE_NS, caches_of, load_time};
use crate::event_tables::Tables;
use crate::machine::{Grouping, Machine, Parts};
use crate::report::self_test::Trial;
use crate::report::stat::StatReport;
use crate::sys::{self, Affinity};

const LOADS: u64 = 4_000_000;
const MAX_BYTES: u64 = 1 << 30;
/// A chase this many times a cache's size misses it.
const OVERFLOW: u64 = 4;
/// By level, from 1.
const METRICS: [&str; 3] = ["l1d_mpki", "l2_mpki", "l3_mpki"];
/// The misses per load that are expected at a level that the chase misses, and at one that it hits. The ranges are
/// wide: page walks add misses, prefetchers and replacement policies hide some, and other programs evict lines.
const MISSED: RangeInclusive<f64> = 0.5..=2.0;
const HIT: RangeInclusive<f64> = 0.0..=0.3;
/// How much slower a chase must be than the one before it.
const SLOWDOWN: f64 = 1.2;
const MEMORY: &str = "memory";

struct Chase {
    /// Where the chase's data fits, such as `L2` or `memory`.
    home: String,
    bytes: u64,
    /// The levels up to this one are too small for it.
    missed_levels: u8,
}

/// A chase for each cache, as small as will still overflow the one below, and one for memory.
fn chases(caches: &[(u8, u64)]) -> Vec<Chase> {
    let below = [(0, u64::MAX)].into_iter().chain(caches.iter().copied());
    let homes = caches.iter().map(|&(level, size)| (format!("L{level}"), size / 2));
    let chase = |((missed_levels, missed), (home, room)): ((u8, u64), (String, u64))| {
        let bytes = missed.saturating_mul(OVERFLOW).min(room);
        (missed_levels == 0 || bytes >= 2 * missed).then_some(Chase { home, bytes, missed_levels })
    };
    below.zip(homes.chain([(MEMORY.to_owned(), MAX_BYTES)])).filter_map(chase).collect()
}

fn ring(bytes: u64, line_size: usize) -> Result<sys::Chase, String> {
    let ring = sys::Chase::with_room_for(bytes, line_size);
    let mut ring = ring.map_err(|_| format!("there is no room for its {bytes} bytes."))?;
    ring.grow_to(bytes);
    Ok(ring)
}

/// By level, from 1.
fn misses_per_load(report: &StatReport) -> Result<Vec<Result<f64, String>>, String> {
    let row = report.rows.iter().find(|row| row.series.name.contains("instructions")).ok_or("nothing was counted.")?;
    let instructions = row.value().map_err(|_| row.why_missing().unwrap_or_default())?;
    let of_level = |name: &str| {
        let metric =
            report.metrics.iter().find(|metric| metric.info.name.starts_with(name)).ok_or("this CPU lacks it.")?;
        Ok(metric.value.clone()? / 1000.0 * instructions / LOADS as f64)
    };
    Ok(METRICS.into_iter().map(of_level).collect())
}

fn judge_misses(misses: &[Result<f64, String>], missed_levels: u8) -> Judgement {
    let measured = (1..).zip(misses).filter_map(|(level, misses)| Some((level, *misses.as_ref().ok()?)));
    let (mut agrees, mut figures) = (true, Vec::new());
    for (level, misses) in measured {
        let expected = if level <= missed_levels { MISSED } else { HIT };
        agrees &= expected.contains(&misses);
        figures.push(format!("L{level} {misses:.2} (expected {} to {})", expected.start(), expected.end()));
    }
    match misses.first() {
        Some(Err(reason)) if figures.is_empty() => Err(reason.clone()),
        _ => Ok((agrees, format!("Misses for each load: {}.", figures.join(", ")))),
    }
}

fn judge_times(times: &[(&str, f64)]) -> Judgement {
    if times.len() < 2 {
        return Err("the kernel gives too few cache sizes.".to_owned());
    }
    let figures: Vec<_> = times.iter().map(|(home, time)| format!("{home} {time:.1} ns")).collect();
    let too_slow = times.iter().find(|&&(home, time)| home != MEMORY && time > SLOWEST_CACHE_NS);
    let doubt = too_slow.map(|(home, _)| {
        format!(
            " A load that takes over {SLOWEST_CACHE_NS} ns comes from memory, so a program does not really get the \
             advertised {home}. `percache topology --measure` shows what it gets."
        )
    });
    let agrees = doubt.is_none() && times.is_sorted_by(|near, far| near.1 * SLOWDOWN <= far.1);
    Ok((agrees, format!("For each load: {}.{}", figures.join(", "), doubt.unwrap_or_default())))
}

pub fn trials(machine: &Machine, tables: &Tables) -> Vec<Trial> {
    // Pin this thread to one CPU, so that each chase uses one set of caches. Dropping `affinity` unpins it.
    let affinity = Affinity::save().ok();
    let cpu = affinity.as_ref().and_then(|affinity| affinity.cpus().next()).unwrap_or(0);
    affinity.iter().for_each(|affinity| affinity.move_to(cpu));
    let topology = machine.topology(Parts::ALL).unwrap_or_default();
    let (caches, line_size) = caches_of(&topology, cpu);
    let sizes: Vec<_> = caches.iter().map_while(|cache| Some((cache.level, cache.geometry.size?))).collect();

    let metrics = METRICS.map(|name| format!("{name}:u"));
    let region = Region { events: "task-clock:u,instructions:u", metrics: &metrics, grouping: Grouping::Global };
    let (chases, mut times) = (if sizes.is_empty() { Vec::new() } else { chases(&sizes) }, Vec::new());
    let mut trials = Vec::new();
    for Chase { home, bytes, missed_levels } in &chases {
        let judgement = ring(*bytes, line_size).and_then(|mut ring| {
            // This also fills the caches for the run that is counted.
            times.push((home.as_str(), load_time(&mut ring)));
            let (_, report) =
                region.count(machine, tables, || ring.follow(LOADS)).map_err(|error| error.to_string())?;
            judge_misses(&misses_per_load(&report)?, *missed_levels)
        });
        let title = format!("The misses of a pointer chase in {home} ({} KiB)", bytes >> 10);
        trials.push(trial(format!("misses-{}", home.to_lowercase()), title, judgement));
    }
    trials.insert(
        0,
        trial(
            "cache-sizes",
            "Each cache level is slower than the one before, and faster than memory",
            judge_times(&times),
        ),
    );
    trials
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chase_fits_its_cache_and_overflows_the_one_below() {
        let plan = |caches: &[(u8, u64)]| -> Vec<_> {
            chases(caches).into_iter().map(|chase| (chase.home, chase.bytes >> 10, chase.missed_levels)).collect()
        };
        let expected = [("L1", 16, 0), ("L2", 128, 1), ("L3", 4096, 2), ("memory", 131_072, 3)];
        let zen4 = plan(&[(1, 32 << 10), (2, 1 << 20), (3, 32 << 20)]);
        assert_eq!(zen4, expected.map(|(home, size, missed)| (home.to_owned(), size, missed)));
        let close_and_huge = plan(&[(1, 64 << 10), (2, 128 << 10), (3, 1 << 30)]);
        assert_eq!(close_and_huge.iter().map(|chase| &chase.0).collect::<Vec<_>>(), ["L1", "L3"]);
    }

    #[test]
    fn a_cache_that_is_as_slow_as_memory_disagrees_even_if_memory_is_slower_still() {
        let agrees = |l3| judge_times(&[("L1", 1.3), ("L2", 4.0), ("L3", l3), (MEMORY, 250.0)]).unwrap().0;
        assert_eq!([4.1, 14.0, 40.0, 190.0].map(agrees), [false, true, true, false]);
    }

    #[test]
    fn counters_must_miss_below_the_home_and_hit_from_there() {
        let agrees = |misses: [Result<f64, &str>; 3], missed_levels| {
            judge_misses(&misses.map(|level| level.map_err(str::to_owned)), missed_levels).map(|(agrees, _)| agrees)
        };
        assert_eq!(agrees([Ok(0.98), Ok(0.01), Ok(0.0)], 1), Ok(true));
        assert_eq!(agrees([Ok(0.98), Ok(0.9), Err("none")], 2), Ok(true));
        assert_eq!(agrees([Ok(0.0), Ok(0.0), Ok(0.0)], 1), Ok(false));
        assert_eq!(agrees([Ok(0.98), Ok(0.9), Ok(0.0)], 1), Ok(false));
        assert_eq!(agrees([Err("no PMU"), Err("no PMU"), Err("no PMU")], 1), Err("no PMU".to_owned()));
    }
}
