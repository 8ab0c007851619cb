//! Works out the means of two sides, and confidence intervals for the change between them.
//!
//! The interval for the difference is Student's for paired runs, and Welch's otherwise. The interval for the percentage
//! is Fieller's, which allows for the noise in the earlier mean that it is divided by. If that mean cannot be told from
//! 0, the percentage has no finite interval.
//!
//! One outlier moves a mean and widens its interval. So each change is also worked out for the *typical run*, the mean
//! of the middle half of the runs, and `ranks` tests whether that change is significant.

use std::f64::consts::FRAC_PI_2;

use super::ranks::{ranks_above, trimmed_mean};
use crate::report::compare::{Change, Interval, Shift, Spread};
use crate::sorting::OrderBy;

/// Degrees of freedom are capped here. Student's t hardly narrows beyond this, and takes longer to compute.
const MAX_FREEDOM: usize = 1000;
/// At each end of a side's range, this percentage of its runs counts as rare.
const RARE_PERCENT: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub value: f64,
    /// 1 for a run, and its length for a batch of intervals.
    pub weight: f64,
}

/// The observations of one side: at least one.
pub struct Sample {
    pub spread: Spread,
    /// What each observation adds to the error of the mean.
    errors: Vec<f64>,
    /// The variance of the mean.
    variance: f64,
    sorted: Vec<f64>,
}

impl Sample {
    /// `step` is the least by which two values can differ. Whole numbers may all agree by chance,
    /// so they are never taken to vary less than their rounding does.
    pub fn new(observations: &[Observation], step: f64, estimated: bool) -> Option<Self> {
        let (first, count) = (observations.first()?.value, observations.len() as f64);
        let total: f64 = observations.iter().map(|one| one.weight).sum();
        // Summing the differences from the first value keeps the mean of equal values exact.
        let mean = first + observations.iter().map(|one| (one.value - first) * one.weight).sum::<f64>() / total;
        let correction = (count / (count - 1.0).max(1.0)).sqrt();
        let errors: Vec<f64> =
            observations.iter().map(|one| correction * (one.value - mean) * one.weight / total).collect();
        let variance: f64 = errors.iter().map(|error| error * error).sum();
        let deviation = (count > 1.0).then(|| (variance * count).sqrt());
        let mut sorted: Vec<f64> = observations.iter().map(|one| one.value).collect();
        sorted.order_by(f64::total_cmp);
        let spread = Spread {
            mean,
            deviation,
            deviation_percent: deviation.filter(|_| mean != 0.0).map(|deviation| 100.0 * deviation / mean.abs()),
            min: sorted[0],
            max: sorted[sorted.len() - 1],
            count: observations.len(),
            estimated,
        };
        (mean.is_finite() && variance.is_finite()).then(|| Self {
            spread,
            errors,
            variance: variance + step * step / 12.0 / count,
            sorted,
        })
    }

    /// Returns the mean without this many runs at each end. With none left out, it is the weighted mean.
    fn mean_without(&self, at_each_end: usize) -> f64 {
        if at_each_end == 0 { self.spread.mean } else { trimmed_mean(&self.sorted, at_each_end) }
    }

    fn typical(&self) -> f64 {
        self.mean_without((self.sorted.len() + 1) / 4)
    }

    fn mean_without_rare_runs(&self) -> f64 {
        self.mean_without(self.sorted.len() * RARE_PERCENT / 100)
    }
}

/// The probability that Student's t lies within `sqrt(freedom) * tan(angle)` of 0, by its finite series.
fn probability_within(angle: f64, freedom: usize) -> f64 {
    let (sine, cosine) = angle.sin_cos();
    let is_odd = freedom % 2 == 1;
    let (mut term, mut sum) = (if is_odd { cosine } else { 1.0 }, 0.0);
    for power in (freedom % 2..freedom - 1).step_by(2) {
        sum += term;
        term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
    }
    if is_odd { (angle + sine * sum) / FRAC_PI_2 } else { sine * sum }
}

/// Half the width of an interval, in standard errors. `confidence` is in percent.
fn critical_value(confidence: f64, freedom: usize) -> f64 {
    let (freedom, mut low, mut high) = (freedom.clamp(1, MAX_FREEDOM), 0.0, FRAC_PI_2);
    for _ in 0..50 {
        let middle = (low + high) / 2.0;
        *(if 100.0 * probability_within(middle, freedom) < confidence { &mut low } else { &mut high }) = middle;
    }
    (freedom as f64).sqrt() * high.tan()
}

/// Returns the Welch-Satterthwaite degrees of freedom, rounded down.
fn unpaired_freedom(sides: [&Sample; 2]) -> usize {
    let total = sides[0].variance + sides[1].variance;
    let inverse: f64 = sides.iter().map(|side| (side.variance / total).powi(2) / (side.errors.len() - 1) as f64).sum();
    (1.0 / inverse + 1e-9) as usize
}

/// Returns the change between two values, without testing its significance.
fn shift([base, new]: [f64; 2]) -> Shift {
    let difference = new - base;
    let percent = if difference == 0.0 { 0.0 } else { 100.0 * difference / base.abs() };
    Shift { difference, percent: percent.is_finite().then_some(percent), significant: None }
}

/// Returns the geometric mean of the ratios of paired times as a change in percent, with its interval.
///
/// This suits times that differ by large factors from run to run. The interval of their means is then so wide that
/// even a side which is twice as fast in every pair shows no significant change.
pub fn mean_ratio(before: &[f64], after: &[f64], confidence: f64) -> Option<(f64, Interval)> {
    let logarithm = |(old, new): (&f64, &f64)| Observation { value: (new / old).ln(), weight: 1.0 };
    let pairs: Vec<Observation> = before.iter().zip(after).map(logarithm).collect();
    let sample = Sample::new(&pairs, 0.0, false).filter(|_| pairs.len() > 1)?;
    let (mean, margin) = (sample.spread.mean, critical_value(confidence, pairs.len() - 1) * sample.variance.sqrt());
    let [percent, low, high] = [mean, mean - margin, mean + margin].map(|logarithm| 100.0 * logarithm.exp_m1());
    high.is_finite().then_some((percent, Interval { low, high }))
}

/// Works out the change between two sides. With `paired`, each observation is compared with the one at the same
/// position on the other side, so what both have in common, such as a busy spell on the machine, cancels out.
pub fn change(before: &Sample, after: &Sample, paired: bool, confidence: f64) -> Change {
    let base = before.spread.mean;
    let Shift { difference, percent, .. } = shift([base, after.spread.mean]);
    let typical = shift([before, after].map(Sample::typical));
    let without_rare_runs = shift([before, after].map(Sample::mean_without_rare_runs));
    let unjudged = Change {
        difference,
        difference_interval: None,
        percent,
        interval: None,
        significant: None,
        typical,
        without_rare_runs,
    };
    if before.errors.len() < 2 || after.errors.len() < 2 {
        return unjudged;
    }
    let (covariance, freedom) = match paired {
        true => (before.errors.iter().zip(&after.errors).map(|(old, new)| old * new).sum(), before.errors.len() - 1),
        false => (0.0, unpaired_freedom([before, after])),
    };
    let t_squared = critical_value(confidence, freedom).powi(2);
    let variance = (before.variance + after.variance - 2.0 * covariance).max(0.0);
    let margin = (t_squared * variance).sqrt();

    // The ratios r for which `difference - r * base` cannot be told from 0 lie between the roots of a quadratic.
    let (ratio, relative) = (difference / base, t_squared / (base * base));
    let (doubt, shared) = (relative * before.variance, relative * (covariance - before.variance));
    let root = ((1.0 - doubt) * relative * variance + shared * shared - 2.0 * ratio * shared + doubt * ratio * ratio)
        .max(0.0)
        .sqrt();
    // A figure that is never negative cannot fall by more than 100%.
    let floor = if before.spread.min >= 0.0 && after.spread.min >= 0.0 { -1.0 } else { f64::MIN };
    let bound = |side: f64| 100.0 * (((ratio - shared) * base.signum() + side * root) / (1.0 - doubt)).max(floor);
    let significant = Some(difference.abs() > margin);
    let [lower, higher] = if typical.difference > 0.0 { [before, after] } else { [after, before] };
    let differs_by_rank = typical.difference != 0.0
        && ranks_above(&higher.sorted, &lower.sorted, confidence, critical_value(confidence, MAX_FREEDOM));
    Change {
        difference_interval: Some(Interval { low: difference - margin, high: difference + margin }),
        interval: (doubt < 1.0).then(|| Interval { low: bound(-1.0), high: bound(1.0) }),
        significant,
        typical: Shift { significant: Some(differs_by_rank), ..typical },
        without_rare_runs: Shift { significant, ..without_rare_runs },
        ..unjudged
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample(values: &[f64], step: f64) -> Sample {
        let observations: Vec<_> = values.iter().map(|&value| Observation { value, weight: 1.0 }).collect();
        Sample::new(&observations, step, false).unwrap()
    }

    #[test]
    fn critical_values_are_those_of_the_tables() {
        let cases = [(95.0, 1, 12.706), (95.0, 2, 4.303), (95.0, 9, 2.262), (99.0, 9, 3.250), (99.0, 30, 2.750)];
        for (confidence, freedom, expected) in cases.into_iter().chain([(95.0, 1 << 20, 1.962)]) {
            assert!((critical_value(confidence, freedom) - expected).abs() < 6e-4, "{confidence}% at {freedom}");
        }
    }

    #[test]
    fn students_sleep_data_differ_only_when_paired() {
        let first = sample(&[0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0], 0.0);
        let second = sample(&[1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4], 0.0);
        let paired = change(&first, &second, true, 95.0);
        let Interval { low, high } = paired.difference_interval.unwrap();
        assert!((low - 0.7001).abs() < 1e-4 && (high - 2.4599).abs() < 1e-4, "{low} to {high}");
        assert_eq!((paired.significant, paired.interval), (Some(true), None));
        assert_eq!(unpaired_freedom([&first, &second]), 17);
        assert_eq!(change(&first, &second, false, 95.0).significant, Some(false));
    }

    #[test]
    fn two_counts_that_agree_by_chance_prove_nothing() {
        let significant = |runs| change(&sample(&vec![50.0; runs], 1.0), &sample(&vec![51.0; runs], 1.0), true, 99.0);
        assert_eq!([1, 2, 10].map(|runs| significant(runs).significant), [None, Some(false), Some(true)]);
    }

    #[test]
    fn a_batch_counts_for_its_length() {
        let batches = [(10.0, 3.0), (50.0, 1.0)].map(|(value, weight)| Observation { value, weight });
        assert_eq!(Sample::new(&batches, 0.0, false).unwrap().spread.mean, 20.0);
    }

    #[test]
    fn the_interval_holds_the_true_change_as_often_as_it_claims() {
        let mut state = 0x5eed_u64;
        let mut uniform = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 11) as f64 / (1u64 << 53) as f64
        };
        let mut noisy = |mean: f64| {
            let values = [(); 8].map(|()| mean * (1.0 + 0.1 * ((0..12).map(|_| uniform()).sum::<f64>() - 6.0)));
            sample(&values, 0.0)
        };
        for paired in [false, true] {
            let intervals = (0..4000).map(|_| change(&noisy(100.0), &noisy(300.0), paired, 95.0).interval.unwrap());
            let held = intervals.filter(|interval| (interval.low..interval.high).contains(&200.0)).count();
            assert!((3760..3920).contains(&held), "{held} of 4000");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_change_is_significant_when_its_interval_leaves_out_zero(
            pairs in prop::collection::vec((80.0..120.0, 60.0..180.0), 2..12),
            sign in prop::sample::select(&[1.0, -1.0][..]),
            paired: bool,
        ) {
            let (before, after): (Vec<f64>, Vec<f64>) = pairs.iter().map(|(old, new)| (sign * old, sign * new)).unzip();
            let change = change(&sample(&before, 1.0), &sample(&after, 1.0), paired, 99.0);
            if let Some(Interval { low, high }) = change.interval {
                prop_assert!((low..=high).contains(&change.percent.unwrap()));
                prop_assert_eq!(change.significant, Some(low > 0.0 || high < 0.0));
            }
        }
    }
}
