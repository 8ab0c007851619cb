//! Statistics that use only the order of the values, so that a wild run counts for no more than any other.
//!
//! The test is Mann and Whitney's. Of all pairs of one run before and one run after, it counts those in which the run
//! after is the lower. If the two sides do not differ, every order of the runs is equally likely, and that count is
//! near half of the pairs. A count near 0, or near all of them, is significant.

/// With more pairs than this, the count is taken to follow a normal distribution.
const MAX_EXACT_PAIRS: usize = 900;

/// The mean of sorted values without the `left_out` lowest and the `left_out` highest.
pub fn trimmed_mean(sorted: &[f64], left_out: usize) -> f64 {
    let kept = &sorted[left_out..sorted.len() - left_out];
    // Summing the differences from the first value keeps the mean of equal values exact.
    kept[0] + kept.iter().map(|value| value - kept[0]).sum::<f64>() / kept.len() as f64
}

/// The chance that at most `limit` pairs are out of order, if sides of these sizes do not differ.
fn chance_of_at_most(limit: usize, [before, after]: [usize; 2]) -> f64 {
    // The numbers of orders with 0, 1, 2, ... such pairs are the coefficients of a Gaussian binomial, which is
    // the product of (1 - q^(after + i)) / (1 - q^i) for i from 1 to `before`.
    let mut orders = vec![0_i128; before * after + 1];
    orders[0] = 1;
    for i in 1..=before {
        (after + i..orders.len()).rev().for_each(|power| orders[power] -= orders[power - after - i]);
        (i..orders.len()).for_each(|power| orders[power] += orders[power - i]);
    }
    orders[..=limit].iter().sum::<i128>() as f64 / orders.iter().sum::<i128>() as f64
}

/// Whether the values of `higher` are significantly above those of `lower`, by a two-sided test. Both are sorted.
/// `confidence` is in percent, and `normal_bound` is the same in standard deviations of a normal distribution.
pub fn ranks_above(higher: &[f64], lower: &[f64], confidence: f64, normal_bound: f64) -> bool {
    // A tie counts as half a pair. No allowance is made for ties beyond that, which errs towards "not significant".
    let halves =
        |value: &f64| higher.partition_point(|other| other < value) + higher.partition_point(|other| other <= value);
    let out_of_order = lower.iter().map(halves).sum::<usize>().div_ceil(2);
    let pairs = lower.len() * higher.len();
    if pairs <= MAX_EXACT_PAIRS {
        return 200.0 * chance_of_at_most(out_of_order, [lower.len(), higher.len()]) <= 100.0 - confidence;
    }
    let deviation = (pairs as f64 * (lower.len() + higher.len() + 1) as f64 / 12.0).sqrt();
    pairs as f64 / 2.0 - out_of_order as f64 - 0.5 > normal_bound * deviation
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_counts_are_those_of_the_tables() {
        let cases = [([5, 5], 0.01, 0), ([10, 10], 0.01, 16), ([10, 10], 0.05, 23), ([20, 8], 0.05, 41)];
        for (sizes, level, critical) in cases.into_iter().chain([([20, 20], 0.01, 105)]) {
            let [inside, outside] = [critical, critical + 1].map(|count| 2.0 * chance_of_at_most(count, sizes));
            assert!(inside <= level && level < outside, "{sizes:?}: {inside} and {outside}");
        }
    }

    #[test]
    fn ties_prove_nothing_and_a_shift_is_seen_at_every_size() {
        for runs in [5, 30, 31, 1000] {
            let (low, high) = (vec![1.0; runs], vec![2.0; runs]);
            let seen =
                [(&high, &low), (&low, &high), (&low, &low)].map(|(one, other)| ranks_above(one, other, 99.0, 2.576));
            assert_eq!(seen, [true, false, false], "{runs}");
        }
    }
}
