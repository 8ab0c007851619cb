//! Estimates how much memory a loop uses, from a few thousand of its addresses.
//!
//! This is the problem of counting species from a sample of animals. If `once` lines were seen once and `twice` lines
//! twice, about `once² / (2 × twice)` more were not seen at all (Chao, 1984). That needs some lines to be seen twice,
//! and among millions of lines hardly any is. So the same count is also made for ever larger blocks of memory. Each
//! of those gives an upper bound, since a block need not be used in full, and the smallest is the estimate.
//!
//! Two cases need care:
//!
//! - In a scan, interrupts favour certain elements, such as the first of each page, so lines repeat far more often than
//!   by chance. But the code shows that a scan leaves nothing out, so the blocks alone are trusted.
//! - In a tree, a few lines are seen very often, and the count of lines comes out much too low. That shows as more
//!   lines seen three times or more than the other two counts predict. It then gives only the lower bound.

use crate::report::locality::{Caches, WorkingSet};

/// With fewer addresses, nothing is said beyond the lines that were seen.
const FEWEST_ADDRESSES: usize = 8;
const PAGE_BYTES: u64 = 4096;

/// Which lines a loop uses within the memory that it ranges over.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// The distance between elements, and the bytes that are loaded for each. Both are at least one line.
    pub spacing: u64,
    pub loaded: u64,
    /// The loop is known to visit every element between its first and its last.
    pub is_swept: bool,
}

impl Footprint {
    /// Every line may be used.
    pub fn dense(line_size: u64, is_swept: bool) -> Self {
        Self { spacing: line_size, loaded: line_size, is_swept }
    }

    fn bytes_in(self, block: u64) -> f64 {
        self.loaded as f64 * (block as f64 / self.spacing as f64).max(1.0)
    }
}

/// How many blocks were seen at all, and how many of those once and twice.
#[derive(Clone, Copy, Default)]
struct Census {
    seen: f64,
    once: f64,
    twice: f64,
}

impl Census {
    fn of(sorted: &[u64], shift: u32) -> Self {
        sorted.chunk_by(|one, other| one >> shift == other >> shift).fold(Self::default(), |census, block| Self {
            seen: census.seen + 1.0,
            once: census.once + f64::from(block.len() == 1),
            twice: census.twice + f64::from(block.len() == 2),
        })
    }

    /// The number of blocks, if `twice` were off by so many of its standard deviations.
    fn total(self, deviations: f64) -> f64 {
        let twice = ((self.twice + 1.0).sqrt() + deviations / 2.0).max(0.5).powi(2);
        self.seen + self.once * (self.once - 1.0).max(0.0) / (2.0 * twice)
    }

    /// Whether so many blocks were seen twice, or most were seen more than once.
    fn has_repeats(self, fewest: f64) -> bool {
        self.twice >= fewest || self.once * 4.0 <= self.seen
    }

    fn is_skewed(self) -> bool {
        let expected_more = 2.0 * self.twice.powi(2) / (3.0 * self.once.max(1.0));
        self.once * 2.0 >= self.seen && self.seen - self.once - self.twice > 2.0 * expected_more + 4.0
    }
}

/// `starts` are the addresses of the sampled visits.
pub fn estimate(starts: impl Iterator<Item = u64>, footprint: Footprint, caches: Caches) -> Option<WorkingSet> {
    let line_shift = caches.line_size.ilog2();
    let mut sorted: Vec<u64> = starts.map(|start| start >> line_shift << line_shift).collect();
    sorted.sort_unstable();
    let (lines, count) = (Census::of(&sorted, line_shift), sorted.len());
    let span = footprint.bytes_in(sorted.last()? - sorted.first()?) + footprint.loaded as f64;
    sorted.dedup();
    let of_lines = |deviations| lines.total(deviations) * footprint.loaded as f64;
    let mut at_least = if footprint.is_swept { lines.seen * footprint.loaded as f64 } else { of_lines(2.0) };
    let (mut best, mut at_most) = (span, span * (1.0 + 4.0 / count as f64));
    let of_each_line = (!footprint.is_swept && !lines.is_skewed()).then_some((lines, footprint.loaded as f64));
    let smallest = if footprint.is_swept { PAGE_BYTES.max(footprint.spacing) } else { footprint.spacing };
    let blocks = (smallest.ilog2() + 1..48).map(|shift| (Census::of(&sorted, shift), footprint.bytes_in(1 << shift)));
    for (census, bytes) in blocks.chain(of_each_line) {
        // The least of many rough estimates would be too low, so those count only as bounds.
        if census.has_repeats(6.0) {
            at_most = at_most.min(census.total(-3.0) * bytes);
            best = best.min(census.total(if census.has_repeats(16.0) { 0.0 } else { -1.0 }) * bytes);
        }
    }
    if count < FEWEST_ADDRESSES {
        (at_least, best) = (lines.seen * footprint.loaded as f64, 0.0);
    } else if footprint.is_swept {
        at_least = at_least.max(best * (1.0 - 2.0 / (count as f64).sqrt()));
    }
    let at_least = at_least.min(at_most);
    let whole_lines = |bytes: f64| (bytes.min(1e18) as u64).next_multiple_of(caches.line_size);
    let bytes = whole_lines(best.max(at_least));
    let sizes = [Some(caches.l1_bytes), Some(caches.l2_bytes), caches.l3_bytes];
    Some(WorkingSet {
        bytes,
        at_least: whole_lines(at_least),
        at_most: (count >= FEWEST_ADDRESSES).then(|| whole_lines(at_most).max(bytes)),
        exceeds_level: [1, 2, 3]
            .into_iter()
            .zip(sizes)
            .rfind(|(_, size)| size.is_some_and(|it| overflows(bytes, it)))
            .map(|it| it.0),
    })
}

/// An estimate must be clearly larger than a cache before the data is said not to fit.
pub fn overflows(bytes: u64, cache_bytes: u64) -> bool {
    bytes > cache_bytes.saturating_add(cache_bytes / 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CACHES: Caches =
        Caches { line_size: 64, l1_bytes: 32 << 10, l1_ways: 8, l2_bytes: 1 << 20, l3_bytes: None, assumed: false };

    fn assert_within_twice(found: Option<WorkingSet>, bytes: u64) {
        let found = found.unwrap();
        assert!(found.bytes <= 2 * bytes && bytes <= 2 * found.bytes, "{found:?} for {bytes}");
        assert!(
            found.at_least <= bytes + bytes / 4 && found.at_most >= Some(bytes - bytes / 4),
            "{found:?} for {bytes}"
        );
    }

    #[test]
    fn a_table_of_any_size_is_estimated_within_a_factor_of_two_even_in_scattered_pieces() {
        let mut random = fastrand::Rng::with_seed(1);
        for (bytes, samples) in (14..=30).flat_map(|shift| [(1u64 << shift, 400), (1 << shift, 20_000)]) {
            let starts = (0..samples).map(|_| (random.u64(1..5) << 36) + random.u64(..bytes / 4));
            assert_within_twice(estimate(starts, Footprint::dense(64, false), CACHES), bytes);
        }
    }

    #[test]
    fn a_few_lines_far_apart_are_not_taken_for_the_memory_between_them() {
        let starts = (0..1000u64).map(|sample| sample * 7 % 200 * 65_536);
        assert_within_twice(estimate(starts, Footprint::dense(64, false), CACHES), 200 * 64);
    }

    #[test]
    fn a_scan_is_measured_whole_though_only_the_first_line_of_each_page_is_sampled() {
        let mut random = fastrand::Rng::with_seed(2);
        let starts = (0..3000).map(|_| random.u64(..4096) * 4096);
        assert_within_twice(estimate(starts, Footprint { spacing: 128, loaded: 64, is_swept: true }, CACHES), 8 << 20);
    }

    #[test]
    fn the_hot_top_of_a_tree_does_not_hide_its_size() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut node = || {
            let depth = random.u32(1..=20);
            random.u64(1 << (depth - 1)..1 << depth).wrapping_mul(0x9e37_79b1) % (1 << 20) * 64
        };
        let found = estimate((0..4000).map(|_| node()), Footprint::dense(64, false), CACHES).unwrap();
        assert!(found.bytes > 16 << 20 && !found.is_precise(), "{found:?}");
    }

    #[test]
    fn a_handful_of_samples_gives_only_a_lower_bound() {
        let found = estimate([1 << 20, 1 << 30, 1 << 40].into_iter(), Footprint::dense(64, false), CACHES).unwrap();
        assert_eq!((found.bytes, found.at_most, found.exceeds_level), (192, None, None));
    }
}
