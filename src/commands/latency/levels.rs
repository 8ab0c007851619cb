//! Finds the caches in a curve of load times.
//!
//! The curve is a staircase. It is flat while the data fits in one cache, and then climbs to the time of the next. Real
//! curves have soft corners, spikes from other programs, and small steps where a TLB runs out, so this works as follows:
//!
//! 1. More data is never faster, and noise only adds time. So each time is lowered to the least of those after it.
//! 2. A *plateau* is a stretch of sizes, over a factor of two at least, whose times hardly differ.
//! 3. Neighbouring plateaus with a small step between them are one level.
//! 4. A level reaches to the largest size whose loads are less than three times as slow, and nearer in ratio to its
//!    own time than to that of the next level.
//! 5. The levels are matched in order to the caches that the kernel lists.

use std::ops::RangeInclusive;

use crate::report::latency::{LoadTime, MeasuredCache};

/// No cache takes this long. The slowest L3s, in large meshes, take about half of it.
pub const SLOWEST_CACHE_NS: f64 = 80.0;
/// The times of a plateau differ by at most this factor.
const FLAT: f64 = 1.35;
/// Each cache is at least this many times slower than the one before.
const STEP: f64 = 1.9;
/// A level that is this many times larger than a cache's advertised size is not that cache.
const TOO_LARGE: u64 = 3;

#[derive(Clone, Debug)]
struct Plateau {
    points: RangeInclusive<usize>,
    ns: f64,
}

fn without_spikes(curve: &[LoadTime]) -> Vec<LoadTime> {
    let mut curve = curve.to_vec();
    for at in (1..curve.len()).rev() {
        curve[at - 1].ns = curve[at - 1].ns.min(curve[at].ns);
    }
    curve
}

/// The curve must never fall.
fn plateaus(curve: &[LoadTime]) -> Vec<Plateau> {
    let (mut found, mut start) = (Vec::<Plateau>::new(), 0);
    while start < curve.len() {
        let end = curve.partition_point(|point| point.ns <= FLAT * curve[start].ns) - 1;
        if curve[end].bytes < 2 * curve[start].bytes {
            start += 1;
            continue;
        }
        let ns = curve[(start + end) / 2].ns;
        match found.last_mut() {
            Some(last) if ns < STEP * last.ns => last.points = *last.points.start()..=end,
            _ => found.push(Plateau { points: start..=end, ns }),
        }
        start = end + 1;
    }
    found
}

/// Returns the size and the time of each level whose end the curve shows.
fn levels(curve: &[LoadTime]) -> Vec<LoadTime> {
    let (plateaus, slowest) = (plateaus(curve), curve.last().map_or(0.0, |point| point.ns));
    let level = |(at, plateau): (usize, &Plateau)| {
        let next = plateaus.get(at + 1).map_or(slowest, |next| next.ns);
        let limit = (3.0 * plateau.ns).min((plateau.ns * next).sqrt());
        let end = (curve.partition_point(|point| point.ns <= limit) - 1).max(*plateau.points.end());
        let is_cache = plateau.ns <= SLOWEST_CACHE_NS && slowest >= STEP * plateau.ns && end + 1 < curve.len();
        is_cache.then_some(LoadTime { bytes: curve[end].bytes, ns: plateau.ns })
    };
    plateaus.iter().enumerate().filter_map(level).collect()
}

/// Matches the levels of a curve to the `advertised` caches, which are given by level and size, nearest first. If none
/// is advertised, each level that is found is taken for a cache. The times of the curve must be positive.
pub fn caches_in(curve: &[LoadTime], advertised: &[(u8, Option<u64>)]) -> Vec<MeasuredCache> {
    let mut levels = levels(&without_spikes(curve));
    let unknown: Vec<_> = (1..).zip(&levels).map(|(level, _)| (level, None)).collect();
    let advertised = if advertised.is_empty() { &unknown } else { advertised };
    // A level too many is the reach of a TLB, or a cache's far slices. Those make the smallest step.
    while levels.len() > advertised.len() {
        let step = |at: &usize| levels[*at].ns / levels[at - 1].ns;
        let at = (1..levels.len()).min_by(|left, right| step(left).total_cmp(&step(right))).unwrap_or(1);
        levels[at - 1].bytes = levels.remove(at).bytes;
    }
    let (mut unseen, mut levels) = (advertised.len() - levels.len(), levels.into_iter().peekable());
    let matched = |&(level, advertised_bytes): &(u8, Option<u64>)| {
        let fits = |found: &LoadTime| unseen == 0 || advertised_bytes.is_none_or(|size| found.bytes < TOO_LARGE * size);
        let found = levels.next_if(fits);
        unseen -= usize::from(found.is_none());
        MeasuredCache { level, advertised_bytes, bytes: found.map(|it| it.bytes), ns: found.map(|it| it.ns) }
    };
    advertised.iter().map(matched).collect()
}

#[cfg(test)]
mod tests {
    use super::super::loads::sizes;
    use super::*;

    const K: u64 = 1 << 10;
    const M: u64 = 1 << 20;

    /// The share of the loads that miss a cache, given the size of the data as a multiple of the cache's.
    type Corner = fn(f64) -> f64;
    const SHARP: Corner = |size| if size > 1.0 { 1.0 } else { 0.0 };
    const RANDOM_REPLACEMENT: Corner = |size| (1.0 - size.powf(-1.6)).max(0.0);
    const EARLY_CONFLICTS: Corner = |size| ((size - 0.6) / 1.2).clamp(0.0, 1.0);

    /// Makes up the curve of caches with these sizes and times, up to `most` bytes.
    fn curve(caches: &[(u64, f64)], memory: f64, corner: Corner, most: u64) -> Vec<LoadTime> {
        let point = |bytes: u64| {
            let slower =
                |beyond: f64, &(size, ns): &(u64, f64)| ns + corner(bytes as f64 / size as f64) * (beyond - ns);
            LoadTime { bytes, ns: caches.iter().rev().fold(memory, slower) }
        };
        sizes(most).map(point).collect()
    }

    fn advertised(caches: &[(u64, f64)]) -> Vec<(u8, Option<u64>)> {
        (1..).zip(caches).map(|(level, cache)| (level, Some(cache.0))).collect()
    }

    fn sizes_in(curve: &[LoadTime], advertised: &[(u8, Option<u64>)]) -> Vec<Option<u64>> {
        caches_in(curve, advertised).iter().map(|cache| cache.bytes).collect()
    }

    #[test]
    fn every_size_is_found_within_a_factor_of_two_whatever_the_corners_and_the_noise() {
        let machines: [(&[(u64, f64)], f64); 5] = [
            (&[(32 * K, 1.2), (512 * K, 3.7), (32 * M, 14.0)], 110.0),
            (&[(48 * K, 1.6), (2 * M, 5.2), (96 * M, 33.0)], 130.0),
            (&[(32 * K, 1.3), (256 * K, 4.0), (8 * M, 12.0)], 65.0),
            (&[(64 * K, 1.6), (M, 4.4), (32 * M, 30.0)], 120.0),
            (&[(128 * K, 0.9), (12 * M, 5.5)], 100.0),
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for (caches, memory) in machines {
            for corner in [SHARP, RANDOM_REPLACEMENT, EARLY_CONFLICTS].repeat(40) {
                let mut curve = curve(caches, memory, corner, 4 * caches[caches.len() - 1].0);
                curve.iter_mut().for_each(|point| point.ns *= 1.0 + 0.1 * random.f64());
                let spike = random.usize(..curve.len() - 1);
                curve[spike].ns *= 3.0;
                for claimed in [advertised(caches), Vec::new()] {
                    let found = sizes_in(&curve, &claimed);
                    let is_near = |(found, cache): (&Option<u64>, &(u64, f64))| {
                        found.is_some_and(|bytes| (cache.0 / 2..=cache.0 * 2).contains(&bytes))
                    };
                    let agrees = found.len() == caches.len() && found.iter().zip(caches).all(is_near);
                    assert!(agrees, "{found:?} for {caches:?} in {curve:?}");
                }
            }
        }
    }

    const EPYC: [(u64, f64); 3] = [(32 * K, 1.2), (512 * K, 3.7), (32 * M, 14.0)];

    #[test]
    fn a_guest_is_told_what_it_gets_and_not_what_is_advertised() {
        let found = |real: &[(u64, f64)]| sizes_in(&curve(real, 190.0, SHARP, 128 * M), &advertised(&EPYC));
        assert_eq!(found(&[EPYC[0], EPYC[1], (2 * M, 14.0)]), [32 * K, 512 * K, 2 * M].map(Some));
        assert_eq!(found(&EPYC[..2]), [Some(32 * K), Some(512 * K), None]);
        assert_eq!(found(&[EPYC[0], EPYC[2]]), [Some(32 * K), None, Some(32 * M)]);
        // Memory that is within the reach of the TLB is faster, and still no cache.
        assert_eq!(found(&[EPYC[0], EPYC[1], (8 * M, 95.0)]), [Some(32 * K), Some(512 * K), None]);
    }

    #[test]
    fn the_steps_of_a_tlb_are_no_caches() {
        let steps = [(48 * K, 1.0), (384 * K, 3.0), (2 * M, 4.6), (8 * M, 14.0), (32 * M, 28.0)];
        let claimed = [(1, Some(48 * K)), (2, Some(2 * M)), (3, None)];
        assert_eq!(sizes_in(&curve(&steps, 120.0, SHARP, 128 * M), &claimed), [48 * K, 2 * M, 32 * M].map(Some));
    }

    #[test]
    fn a_curve_that_ends_early_or_is_flat_shows_no_size() {
        let claimed = advertised(&EPYC);
        assert_eq!(sizes_in(&curve(&EPYC, 100.0, SHARP, 8 * M), &claimed), [Some(32 * K), Some(512 * K), None]);
        assert_eq!(sizes_in(&curve(&[], 20.0, SHARP, 128 * M), &claimed), [None; 3]);
        assert_eq!(sizes_in(&[], &claimed), [None; 3]);
    }
}
