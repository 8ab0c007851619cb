//! Picks the row that a summary leads with.
//!
//! The rows are ranked by the most telling figure that they have. The highest is set against the median of the others,
//! because a mean would be pulled up by a second bad cache. A cache on which almost nothing ran takes no part, since a
//! few instructions with cold misses give it a high rate that costs nothing.

use crate::report::summary::{SummaryRow, TIME_SHARE, Worst};
use crate::sorting::OrderBy;

/// The figures to rank by, best first.
const METRICS: [&str; 4] = ["l3_mpki", "l3_miss_ratio", "l2_mpki", "l1d_mpki"];
/// A row takes part if it has at least this fraction of the busiest row's time.
const LEAST_TIME: f64 = 0.05;

/// `None` unless at least two rows have a figure.
pub fn worst(rows: &[SummaryRow]) -> Option<Worst> {
    let busiest = rows.iter().filter_map(|row| row.share).fold(0.0, f64::max);
    let by_metric = |name: &'static str| {
        let active = rows.iter().filter(|row| row.share.is_none_or(|share| share >= LEAST_TIME * busiest));
        highest(name, active.filter_map(|row| Some((row, row.value_of(name)?))).collect())
    };
    let by_time = || highest(TIME_SHARE, rows.iter().filter_map(|row| Some((row, row.share?))).collect());
    METRICS.into_iter().find_map(by_metric).or_else(by_time)
}

fn highest(figure: &'static str, mut values: Vec<(&SummaryRow, f64)>) -> Option<Worst> {
    values.order_by(|(_, left), (_, right)| right.total_cmp(left));
    let (&(row, value), others) = values.split_first().filter(|(_, others)| !others.is_empty())?;
    let median = (others[(others.len() - 1) / 2].1 + others[others.len() / 2].1) / 2.0;
    let ratio = (median > 0.0).then(|| value / median);
    Some(Worst { place: row.place.clone(), figure, value, others: others.len(), median, ratio })
}
