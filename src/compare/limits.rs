//! `--fail-above` and `--fail-below`.

use super::CompareError;
use super::figures::Figure;
use crate::event::nearest;
use crate::report::compare::{Change, Direction, LimitGate, LimitVerdict};
use crate::report::findings::GateOutcome;

/// A change of exactly the limit passes, however it was rounded.
const ROUNDING: f64 = 1e-9;
const MAX_LISTED: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub name: String,
    pub direction: Direction,
    pub percent: f64,
}

impl Limit {
    /// The last `=` counts, since an event may have some of its own.
    pub fn parse(text: &str, direction: Direction) -> Result<Self, &'static str> {
        let (name, percent) = text
            .rsplit_once('=')
            .filter(|(name, _)| !name.trim().is_empty())
            .ok_or("give an event and a percentage, such as page-faults=5%")?;
        if name.contains("%,") || name.contains(',') && !name.contains('/') {
            return Err("give one event, and repeat the flag for another");
        }
        let percent = percent.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
        let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
        let percent = percent.ok_or("give a percentage of 0 or more after the =, such as page-faults=5%")?.abs();
        Ok(Self { name: name.trim().to_owned(), direction, percent })
    }

    pub fn flag(&self) -> &'static str {
        match self.direction {
            Direction::Above => "--fail-above",
            Direction::Below => "--fail-below",
        }
    }

    pub(super) fn verdict(&self, name: &str, row: usize, change: &Change) -> LimitVerdict {
        let sign = if self.direction == Direction::Above { 1.0 } else { -1.0 };
        let exceeded =
            sign * change.difference > 0.0 && change.percent.is_none_or(|moved| moved.abs() > self.percent + ROUNDING);
        let outcome = match (exceeded, change.significant) {
            (true, Some(true)) => GateOutcome::Failed,
            (true, None) => GateOutcome::CannotJudge,
            _ => GateOutcome::Passed,
        };
        LimitVerdict { name: name.to_owned(), row, direction: self.direction, limit: self.percent, exceeded, outcome }
    }
}

pub fn gate(limits: Vec<LimitVerdict>) -> Option<LimitGate> {
    let outcome = [GateOutcome::Failed, GateOutcome::CannotJudge, GateOutcome::Passed]
        .into_iter()
        .find(|&outcome| limits.iter().any(|limit| limit.outcome == outcome))?;
    Some(LimitGate { outcome, limits })
}

/// `cycles, instructions and 3 more`
pub fn listed<'a>(figures: impl Iterator<Item = &'a Figure>) -> String {
    let names: Vec<&str> = figures.map(|figure| figure.name.as_str()).collect();
    match names.len().saturating_sub(MAX_LISTED) {
        _ if names.is_empty() => "nothing".to_owned(),
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..MAX_LISTED].join(", ")),
    }
}

/// The positions of the figures that a name stands for: one for each cgroup and kind of core.
pub fn find(figures: &[&Figure], name: &str, flag: &'static str) -> Result<Vec<usize>, CompareError> {
    let named = |loosely| (0..figures.len()).filter(|&at| figures[at].answers_to(name, loosely)).collect::<Vec<_>>();
    [false, true].into_iter().map(named).find(|found| !found.is_empty()).ok_or_else(|| {
        let advice = match &nearest(name, figures.iter().map(|figure| figure.name.trim_end_matches(":u")))[..] {
            [] => format!(
                "Count it with -e or -M, or name one of: {}.",
                listed(figures.iter().copied().filter(|figure| !figure.refused))
            ),
            names => format!("Did you mean {}? Or count it with -e or -M.", names.join(", ")),
        };
        CompareError::UnknownFigure { flag, name: name.to_owned(), advice }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_significant_change_past_the_limit_fails() {
        let outcome = |direction, difference: f64, percent, significant| {
            let change = Change { difference, difference_interval: None, percent, interval: None, significant };
            Limit::parse("x=5", direction).unwrap().verdict("x", 0, &change).outcome
        };
        let above = |percent: f64, significant| outcome(Direction::Above, percent, Some(percent), significant);
        assert_eq!(above(5.1, Some(true)), GateOutcome::Failed);
        assert_eq!(above(5.1, None), GateOutcome::CannotJudge);
        let passes = [above(5.1, Some(false)), above(5.0, Some(true)), above(-9.0, Some(true)), above(1.0, None)];
        assert_eq!(passes, [GateOutcome::Passed; 4]);
        assert_eq!(outcome(Direction::Above, 3.0, None, Some(true)), GateOutcome::Failed);
        assert_eq!(outcome(Direction::Below, -9.0, Some(-9.0), Some(true)), GateOutcome::Failed);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_limit_reads_back(name in "[a-z:-]{1,9}|cpu/event=1,umask=2/", percent in 0.0..1e4, sign in "( ?%)?") {
            let limit = Limit::parse(&format!(" {name} = {percent}{sign} "), Direction::Above);
            prop_assert_eq!(limit, Ok(Limit { name, direction: Direction::Above, percent }));
        }

        #[test]
        fn whatever_is_accepted_has_a_name_and_a_size(text in "[a =%,]{0,3}=?(-?[0-9.e]{0,4}|nan|inf)%?") {
            if let Ok(limit) = Limit::parse(&text, Direction::Above) {
                prop_assert!(!limit.name.is_empty() && (0.0..=f64::MAX).contains(&limit.percent));
            }
        }
    }
}
