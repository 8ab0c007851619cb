//! Decides whether a finding that both recordings have has grown.
//!
//! A share of the samples varies from run to run, so only a large rise counts. A share also rises when another finding
//! of the same program is fixed, which must not fail a gate. So the rise must remain when the other findings' samples
//! are left out, unless the finding's own samples have doubled.

/// A share has grown if it has risen by this factor, or by this many percentage points.
const FACTOR: f64 = 2.0;
const POINTS: f64 = 25.0;
/// A rise within this many standard errors may come from which samples happened to be taken.
const STANDARD_ERRORS: f64 = 3.0;
/// A rise of fewer percentage points than this is too small to keep a gate from passing, unless it is significant.
const LEAST_DOUBTFUL_POINTS: f64 = 1.0;

/// How large a finding is in one recording.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub samples: u64,
    /// Its samples as a percentage of its program's samples.
    pub percent: f64,
    /// The same for the program's other findings together.
    pub others_percent: f64,
}

impl Size {
    fn percent_without_others(self) -> f64 {
        100.0 * self.percent / (100.0 - self.others_percent).max(self.percent)
    }

    /// Returns the variance of `percent` as a binomial proportion, in squared percentage points.
    fn variance(self) -> f64 {
        self.percent.powi(2) * (1.0 - self.percent / 100.0).max(0.0) / self.samples.max(1) as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    None,
    /// It seems to have grown, but there are too few samples to tell.
    Unclear,
    Significant,
}

/// `threshold` is the share, in percent, below which a finding passes.
pub fn growth(before: Size, after: Size, threshold: f64) -> Growth {
    let is_large = |old: f64, new: f64| new >= FACTOR * old || new >= old + POINTS;
    let is_own_rise = is_large(before.percent_without_others(), after.percent_without_others())
        || after.samples as f64 >= FACTOR * before.samples as f64;
    let has_grown = is_large(before.percent, after.percent) && is_own_rise;
    // A finding that was below the threshold and has now crossed it must fail, as a new one of this size would.
    let has_crossed = before.percent < threshold
        && (after.percent_without_others() > before.percent_without_others() || after.samples > before.samples);
    let rise = after.percent - before.percent;
    let is_significant = rise > STANDARD_ERRORS * (before.variance() + after.variance()).sqrt();
    match after.percent >= threshold {
        true if is_significant && (has_grown || has_crossed) => Growth::Significant,
        true if has_grown && rise >= LEAST_DOUBTFUL_POINTS => Growth::Unclear,
        _ => Growth::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples of the finding, of other findings, and of the whole program.
    fn size([own, others, all]: [u64; 3]) -> Size {
        let percent = |samples| 100.0 * samples as f64 / all as f64;
        Size { samples: own, percent: percent(own), others_percent: percent(others) }
    }

    #[test]
    fn only_a_large_rise_of_its_own_is_growth() {
        let cases = [
            ([8, 0, 1000], [980, 0, 1000], Growth::Significant),
            ([40, 0, 5000], [40, 0, 41], Growth::Significant),
            ([8, 992, 1000], [980, 20, 1000], Growth::Significant),
            ([600, 0, 1000], [900, 0, 1000], Growth::Significant),
            ([800, 0, 100_000], [1300, 0, 100_000], Growth::Significant),
            ([3, 0, 100], [7, 0, 100], Growth::Unclear),
            // The usual difference between two runs.
            ([319, 0, 1000], [442, 0, 1000], Growth::None),
            ([9, 0, 1000], [11, 0, 1000], Growth::None),
            // A longer run, a finding that is still minor, and one that is left when another has been fixed.
            ([100, 0, 1000], [1000, 0, 10_000], Growth::None),
            ([100, 0, 100_000], [900, 0, 100_000], Growth::None),
            ([100, 800, 1000], [100, 0, 200], Growth::None),
        ];
        for (before, after, expected) in cases {
            assert_eq!(growth(size(before), size(after), 1.0), expected, "{before:?} to {after:?}");
        }
    }
}
