//! The two statistical tools of the verdict: a comparison with chance, and the uncertainty of a sum over samples.

use std::ops::AddAssign;

use crate::report::findings::{Cost, CostBasis};

/// Something is taken to be absent if it happens less than this share as often as expected.
const RARE: f64 = 0.25;
/// Its absence says nothing unless it was expected this often.
const FEWEST_EXPECTED: f64 = 8.0;
/// Its presence says nothing unless it was observed this often.
const FEWEST_OBSERVED: f64 = 3.0;
/// A 95% interval reaches this many standard deviations to each side.
const DEVIATIONS: f64 = 1.96;

/// How often something was observed, and how often chance would have it happen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coincidences {
    pub observed: f64,
    pub expected: f64,
}

impl Coincidences {
    pub fn are_present(self) -> bool {
        self.observed >= FEWEST_OBSERVED && self.observed >= self.expected * RARE
    }

    pub fn are_avoided(self) -> bool {
        self.expected >= FEWEST_EXPECTED && self.observed < self.expected * RARE
    }
}

impl AddAssign for Coincidences {
    fn add_assign(&mut self, other: Self) {
        self.observed += other.observed;
        self.expected += other.expected;
    }
}

/// A sum over some samples, such as of the time that each stands for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub samples: u64,
    pub weight: u64,
}

impl Tally {
    /// Returns the weight that the samples would have had with this many standard deviations of luck. Their number
    /// has a Poisson distribution, whose square root has a deviation of one half.
    pub fn shifted(self, deviations: f64) -> f64 {
        let scale = 1.0 + deviations / 2.0 / (self.samples.max(1) as f64).sqrt();
        self.weight as f64 * scale * scale
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight = self.weight.saturating_add(other.weight);
    }
}

/// Returns a cost with its interval. `waste` gives the part of `whole` that is wasted, when each tally that it rests on
/// is shifted by some standard deviations.
pub fn cost(basis: CostBasis, whole: u64, waste: impl Fn(f64) -> f64) -> Cost {
    let share = |deviations| (100.0 * waste(deviations) / whole.max(1) as f64).min(100.0);
    Cost { percent: share(0.0), low: share(-DEVIATIONS), high: share(DEVIATIONS), basis, waiting: None }
}
