//! `--fail-above` and `--fail-below`.
//!
//! A limit holds for both the mean and the typical run. The mean shows a program that is much worse now and then.
//! The typical run shows a program that is always worse, however wild some runs of either side were. A change past the
//! limit fails if it is significant, and otherwise cannot be judged.

use super::CompareError;
use super::figures::Figure;
use crate::event::nearest;
use crate::report::compare::{Change, Direction, LimitGate, LimitVerdict, Measure, Shift};
use crate::report::findings::GateOutcome;

/// A change of exactly the limit passes, however it was rounded.
const ROUNDING: f64 = 1e-9;
/// Half of all unchanged programs measure past a limit of 0%, however many runs there are. So with that limit, a
/// change that is not significant only raises a doubt if it is above this percentage.
const LEAST_DOUBTFUL_AT_ZERO: f64 = 5.0;
/// The same threshold once the cap on runs has been reached. A busy machine needs this much.
const LEAST_DOUBTFUL_AT_ZERO_AND_CAP: f64 = 10.0;
/// The most times that a gate tests the runs. In sequential testing, each such test is called a *look*.
pub const MAX_LOOKS: u32 = 10;
const MAX_LISTED: usize = 8;

/// Which of a gate's looks at the runs this is. Runs are added between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    First,
    Later,
    AtCap,
}

impl Look {
    /// Returns the look that follows `runs` runs of each command, where the first look is at `first` runs and the last
    /// at `cap`.
    pub fn after(runs: u32, first: u32, cap: u32) -> Self {
        match runs {
            _ if runs == first => Self::First,
            _ if runs == cap => Self::AtCap,
            _ => Self::Later,
        }
    }

    /// Each look is another chance for noise to seem significant. So the later looks are stricter, and together they
    /// take no more risk than the first. Both confidences are in percent.
    pub fn confidence(self, asked: f64) -> f64 {
        let stricter = 100.0 - (100.0 - asked) / f64::from(MAX_LOOKS);
        // It is printed, so it must not end in a rounding error.
        if self == Self::First { asked } else { (stricter * 1e9).round() / 1e9 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub name: String,
    pub direction: Direction,
    pub percent: f64,
}

impl Limit {
    /// Parses `NAME=PERCENT`. It splits at the last `=`, since an event's terms may contain others.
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

    /// Whether a change goes in the limit's direction, and further than `percent`.
    fn is_past(&self, shift: Shift, percent: f64) -> bool {
        let sign = if self.direction == Direction::Above { 1.0 } else { -1.0 };
        sign * shift.difference > 0.0 && shift.percent.is_none_or(|moved| moved.abs() > percent + ROUNDING)
    }

    pub(super) fn verdict(&self, name: &str, row: usize, change: &Change, look: Look) -> LimitVerdict {
        let at_zero = if look == Look::AtCap { LEAST_DOUBTFUL_AT_ZERO_AND_CAP } else { LEAST_DOUBTFUL_AT_ZERO };
        let exceeds = |measure| self.is_past(change.by(measure), self.percent);
        let fails = |measure| exceeds(measure) && change.by(measure).significant == Some(true);
        let is_doubtful = |measure| {
            let is_tested = change.significant.is_some();
            let least = if self.percent == 0.0 && is_tested { at_zero } else { self.percent };
            // A machine that stalls in one run of a hundred must not keep an unchanged program from passing.
            self.is_past(change.by(measure), least)
                && (measure == Measure::Typical || self.is_past(change.without_rare_runs, least))
        };
        let first = |test: &dyn Fn(Measure) -> bool| [Measure::Mean, Measure::Typical].into_iter().find(|&it| test(it));
        let (outcome, measure) = match (first(&fails), first(&is_doubtful)) {
            (Some(measure), _) => (GateOutcome::Failed, measure),
            (None, Some(measure)) => (GateOutcome::CannotJudge, measure),
            (None, None) => (GateOutcome::Passed, Measure::Mean),
        };
        LimitVerdict { exceeded: exceeds(measure), measure, outcome, ..self.unjudged(name, row, None) }
    }

    pub(super) fn unjudged(&self, name: &str, row: usize, reason: Option<String>) -> LimitVerdict {
        LimitVerdict {
            name: name.to_owned(),
            row,
            direction: self.direction,
            limit: self.percent,
            exceeded: false,
            measure: Measure::Mean,
            outcome: GateOutcome::CannotJudge,
            reason,
        }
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
    use fastrand::Rng;
    use proptest::prelude::*;

    use super::*;
    use crate::commands::compare::statistics::{Observation, Sample, change};

    fn outcome(limit: f64, direction: Direction, sides: [&[f64]; 2]) -> GateOutcome {
        let [before, after] = sides.map(|values| {
            let observations: Vec<_> = values.iter().map(|&value| Observation { value, weight: 1.0 }).collect();
            Sample::new(&observations, 0.0, false).unwrap()
        });
        let look = Look::after(before.spread.count.max(10) as u32, 10, 100);
        Limit { name: String::new(), direction, percent: limit }
            .verdict("", 0, &change(&before, &after, true, look.confidence(99.0)), look)
            .outcome
    }

    #[test]
    fn only_a_significant_change_past_the_limit_fails() {
        let above = |before: &[f64], after: &[f64]| outcome(5.0, Direction::Above, [before, after]);
        let failures = [
            above(&[100.0; 3], &[105.1; 3]),
            above(&[0.0; 3], &[3.0; 3]),
            outcome(5.0, Direction::Below, [&[100.0; 3], &[91.0; 3]]),
        ];
        assert_eq!(failures, [GateOutcome::Failed; 3]);
        let doubts = [above(&[100.0], &[105.1]), above(&[100.0; 3], &[90.0, 106.0, 122.0])];
        assert_eq!(doubts, [GateOutcome::CannotJudge; 2]);
        let passes = [above(&[100.0; 3], &[105.0; 3]), above(&[100.0; 3], &[91.0; 3]), above(&[100.0], &[101.0])];
        assert_eq!(passes, [GateOutcome::Passed; 3]);
    }

    /// How often the gate passes, in percent, when it adds runs as it does by default.
    fn passes(limit: f64, factor: f64, noise: fn(&mut Rng) -> f64) -> f64 {
        const TRIES: usize = 1000;
        let mut random = Rng::with_seed(0x5eed);
        let passed = (0..TRIES).filter(|_| {
            let [before, after] = [1.0, factor].map(|mean| [(); 100].map(|()| mean * noise(&mut random)));
            let mut looks =
                (10..=100).step_by(10).map(|runs| outcome(limit, Direction::Above, [&before[..runs], &after[..runs]]));
            looks.find(|&outcome| outcome != GateOutcome::CannotJudge) == Some(GateOutcome::Passed)
        });
        100.0 * passed.count() as f64 / TRIES as f64
    }

    fn normal(random: &mut Rng, deviation: f64) -> f64 {
        1.0 + deviation * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)
    }

    #[test]
    fn simulated_noise_passes_and_hides_no_large_change() {
        type Noise = fn(&mut Rng) -> f64;
        let noises: [(&str, Noise); 3] = [
            ("a deviation of 10%", |random| normal(random, 0.1)),
            ("1 run in 8 is 60% slower", |random| normal(random, 0.03) * if random.u8(..8) == 0 { 1.6 } else { 1.0 }),
            ("1 run in 50 takes tenfold", |random| {
                normal(random, 0.03) * if random.u8(..50) == 0 { 10.0 } else { 1.0 }
            }),
        ];
        for (name, noise) in noises {
            let [strict, usual, worse] =
                [(0.0, 1.0), (5.0, 1.0), (5.0, 1.3)].map(|(limit, factor)| passes(limit, factor, noise));
            println!(
                "{name}: unchanged, {strict}% pass a limit of 0% and {usual}% one of 5%; 30% worse, {worse}% pass"
            );
            assert!(strict >= 95.0 && usual >= 95.0 && worse <= 1.0, "{name}: {strict}, {usual} and {worse}");
        }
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
