//! `compare --per-cache`: the same changes again, for each cache on which something was counted.
//!
//! Gates look only at the totals, because the scheduler moves an unpinned command from one cache to another between
//! runs. A table with a row for each of 24 caches also gives noise 24 times as many chances to look significant, so the
//! confidence of these rows is raised to make up for that (the Bonferroni correction).

use super::counts::Pairing;
use super::figures::{Figure, Figures, totals_view};
use crate::analysis::counts::{Plan, View};
use crate::event::Tool;
use crate::machine::{CacheLevel, Grouping, Scope};
use crate::report::compare::{ChangeRow, CountChanges, FigureKind, Per};
use crate::report::stat::{Row, StatReport};
use crate::sorting::{SortedMap, SortedSet};

/// The figures of each cache. What a PMU counts for a wider place, such as a socket, is under that place.
#[derive(Clone, Debug)]
pub struct PerCache {
    level: CacheLevel,
    pub places: SortedMap<Scope, Figures>,
}

impl PerCache {
    pub fn new(level: CacheLevel) -> Self {
        Self { level, places: SortedMap::new() }
    }

    /// The view whose reports [`Self::add`] takes.
    pub fn view(&self) -> View {
        View { grouping: Grouping::Cache(self.level), ..totals_view() }
    }

    /// Adds one run or batch, which counted for `nanoseconds`.
    pub fn add(&mut self, report: &StatReport, plan: &Plan, per: Per, nanoseconds: u64) {
        let places = report.rows.iter().map(|row| &row.place).chain(report.metrics.iter().map(|metric| &metric.place));
        let scopes: SortedSet<Scope> = places.filter_map(|place| place.scope()).collect();
        for scope in scopes.into_iter().filter(|&scope| scope != Scope::Machine) {
            // A tool event, such as `user_time`, belongs to the whole run.
            let is_own = |row: &&Row| row.place.scope() == Some(scope) && Tool::named(&row.series.name).is_none();
            let own = StatReport {
                subject: String::new(),
                period: report.period.clone(),
                rows: report.rows.iter().filter(is_own).cloned().collect(),
                totals: report.totals.iter().filter(is_own).cloned().collect(),
                metrics: report.metrics.iter().filter(|metric| metric.place.scope() == Some(scope)).cloned().collect(),
                ..*report
            };
            self.places.entry(scope).or_insert_with(Figures::new).add(&own, plan, per, nanoseconds);
        }
    }
}

fn is_ever_above_zero(figure: &Figure) -> bool {
    figure.values.iter().flatten().any(|observation| observation.value != 0.0)
}

/// Divides the chance of a false mark among the caches, and rounds it down to one digit.
fn corrected(confidence: f64, caches: usize) -> f64 {
    if caches <= 1 {
        return confidence;
    }
    let risk = (100.0 - confidence) / caches as f64;
    let scale = 10f64.powf(-risk.log10().floor());
    (100.0 * scale - (risk * scale + 1e-6).floor()) / scale
}

/// Compares each cache's figures as `totals` compares the whole. `shown` is the result of that, and decides which
/// figures are listed and in what order. Returns `None` if the sides have no figures per cache.
pub fn changes(totals: &Pairing, shown: &CountChanges) -> Option<CountChanges> {
    let [before, after] = [totals.sides[0].per_cache.as_ref()?, totals.sides[1].per_cache.as_ref()?];
    let empty = Figures::new();
    let scopes: SortedSet<Scope> = before.places.keys().chain(after.places.keys()).copied().collect();
    let sides_of = |scope| (scope, [before, after].map(|side| side.places.get(&scope).unwrap_or(&empty)));
    let is_used = |(_, sides): &(Scope, [&Figures; 2])| sides.iter().flat_map(|side| &side.all).any(is_ever_above_zero);
    let used: Vec<_> = scopes.into_iter().map(sides_of).filter(is_used).collect();
    let confidence = corrected(shown.confidence, used.len());

    let is_shown =
        |figure: &&Figure| figure.key.kind != FigureKind::Time && shown.rows.iter().any(|row| row.name == figure.name);
    let mut rows = Vec::new();
    for figure in totals.figures().into_iter().filter(is_shown) {
        for &(scope, sides) in &used {
            if sides.iter().any(|side| side.get(&figure.key).is_some_and(Figure::is_counted)) {
                let row = Pairing { sides, ..*totals }.row(figure, confidence);
                rows.push(ChangeRow {
                    name: format!("{} on {scope}", row.name),
                    scope: Some(scope.to_string()),
                    ..row
                });
            }
        }
    }
    Some(CountChanges { confidence, rows, gate: None, ..*shown })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_confidence_rises_with_the_caches_and_stays_a_short_number() {
        assert_eq!([1, 2, 10, 24].map(|caches| corrected(99.0, caches)), [99.0, 99.5, 99.9, 99.96]);
    }
}
