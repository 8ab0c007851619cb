//! What neighbouring samples of one thread say about the order in which a loop goes through memory.
//!
//! A loop that takes long for one pass gives addresses that nearly always rise, or nearly always fall. A quick one
//! starts again between two samples, so its addresses seem to jump about. But it covers much the same distance each
//! time, which shows when the memory is bent into a circle: the jumps then all have nearly the same angle.

use std::f64::consts::TAU;

use super::clusters::Sighting;
use crate::sorting::SortedMap;

#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    /// The addresses nearly always rise, or nearly always fall.
    pub is_monotonic: bool,
    /// They never turn back, so the memory was gone through only once.
    pub is_single_pass: bool,
    /// They are monotonic, or go round at a steady speed.
    pub is_ordered: bool,
    /// The size of the memory that the loop moves about in over a short time. `None` if few samples are neighbours.
    pub reach: Option<u64>,
    /// The share of neighbours that are on different lines, from 0 to 1.
    pub line_changes: f64,
}

impl Order {
    /// `sightings` are in order of time.
    pub fn of(sightings: &[Sighting], line_size: u64) -> Self {
        const FEWEST_JUMPS: usize = 8;
        let mut last: SortedMap<u32, (u64, u64)> = SortedMap::default();
        let with_last = |new: &Sighting| {
            let (time, start) = last.insert(new.kept.tid, (new.kept.code.time, new.start))?;
            Some((new.kept.code.time - time, new.start.wrapping_sub(start).cast_signed()))
        };
        let pairs: Vec<(u64, i64)> = sightings.iter().filter_map(with_last).collect();
        // The closer two samples are in time, the more their order says.
        let usual_gap = quantile(pairs.iter().map(|&(gap, _)| gap), 0.3).unwrap_or(0);
        let near = pairs.iter().filter(|&&(gap, _)| gap <= usual_gap.saturating_add(usual_gap / 2));
        let jumps: Vec<i64> = near.map(|&(_, jump)| jump).collect();
        if jumps.len() < FEWEST_JUMPS {
            return Self::default();
        }
        let count = jumps.len() as f64;
        let share =
            |is_counted: &dyn Fn(i64) -> bool| jumps.iter().filter(|&&jump| is_counted(jump)).count() as f64 / count;
        let one_way = share(&|jump| jump > 0).max(share(&|jump| jump < 0));
        let is_monotonic = one_way >= 0.5 + f64::max(0.25, 1.5 / count.sqrt()).min(0.5);

        let starts = || sightings.iter().map(|sighting| sighting.start);
        let span = (starts().max().unwrap_or(0) - starts().min().unwrap_or(0)).max(1) as f64;
        let angles = jumps.iter().map(|&jump| (jump as f64 / span * TAU).sin_cos());
        let (sine, cosine) = angles.fold((0.0, 0.0), |sum, angle| (sum.0 + angle.0 / count, sum.1 + angle.1 / count));
        // Jumps within a small part of the memory have an angle near 0 in any order.
        let is_steady =
            sine.hypot(cosine) >= f64::max(0.4, 3.0 / count.sqrt()) && sine.atan2(cosine).abs() > TAU / 12.0;
        Self {
            is_monotonic,
            is_single_pass: pairs.iter().filter(|(_, jump)| *jump < 0).count() <= pairs.len() / 50 + 1,
            is_ordered: is_monotonic || is_steady,
            // Of the distances between random places, three quarters are less than half of the whole.
            reach: quantile(jumps.iter().map(|jump| jump.unsigned_abs()), 0.75).map(|jump| jump.saturating_mul(2)),
            line_changes: share(&|jump| jump.unsigned_abs() >= line_size),
        }
    }
}

fn quantile(values: impl Iterator<Item = u64>, fraction: f64) -> Option<u64> {
    let mut sorted: Vec<u64> = values.collect();
    sorted.sort_unstable();
    sorted.get((sorted.len() as f64 * fraction) as usize).copied()
}
