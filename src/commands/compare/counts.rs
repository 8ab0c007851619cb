//! Compares the figures of two sides, and checks the changes against the gate's limits.

use super::CompareError;
use super::figures::{Figure, Figures};
use super::limits::{Limit, Look, find, gate};
use super::runs::Flaws;
use super::statistics::{Observation, Sample, change};
use crate::report::compare::{ChangeRow, CountChanges, FigureKind, Per};
use crate::sorting::OrderBy;

/// The confidence at which a change is significant, and the limits that fail the gate.
pub struct Criteria {
    /// In percent.
    pub confidence: f64,
    pub limits: Vec<Limit>,
}

pub struct Pairing<'a> {
    pub sides: [&'a Figures; 2],
    pub flaws: &'a Flaws,
    pub look: Look,
    pub interleaved: bool,
    pub per: Per,
}

impl Criteria {
    /// Refuses a limit on a figure that cannot be counted, so that the user learns this before waiting for the runs.
    pub(super) fn check(&self, figures: &Figures) -> Result<(), CompareError> {
        let all: Vec<&Figure> = figures.all.iter().collect();
        self.limits.iter().try_for_each(|limit| {
            let named = find(&all, &limit.name, limit.flag())?;
            match named.iter().all(|&position| all[position].refused) {
                true => Err(uncounted(limit, all[named[0]].reason.as_deref())),
                false => Ok(()),
            }
        })
    }
}

fn uncounted(limit: &Limit, reason: Option<&str>) -> CompareError {
    let reason = format!("The reason: {}", reason.unwrap_or("it has no value."));
    CompareError::Uncounted { flag: limit.flag(), name: limit.name.clone(), reason }
}

impl Pairing<'_> {
    /// Those of the first side, and those that only the second has.
    pub fn figures(&self) -> Vec<&Figure> {
        let [before, after] = self.sides;
        let mut figures: Vec<&Figure> =
            before.all.iter().chain(after.all.iter().filter(|figure| before.get(&figure.key).is_none())).collect();
        figures.order_by_key(|figure| figure.key.kind == FigureKind::Metric);
        figures
    }

    pub fn row(&self, figure: &Figure, confidence: f64) -> ChangeRow {
        let both = self.sides.map(|side| side.get(&figure.key));
        // When runs are paired, a run without a value causes its partner to be dropped too.
        let paired = self.interleaved && both.iter().all(|own| own.is_some_and(Figure::is_counted));
        let has_pair = |run: usize| both.iter().flatten().all(|own| own.values.get(run).is_some_and(Option::is_some));
        let sample = |own: Option<&Figure>| {
            let runs = own?.values.iter().enumerate().filter(|(run, _)| !paired || has_pair(*run));
            let observations: Vec<Observation> = runs.filter_map(|(_, value)| *value).collect();
            Sample::new(&observations, own?.step, own?.estimated)
        };
        let samples = both.map(sample);
        let why = |side: usize| match both[side] {
            Some(own) => own.reason.clone().unwrap_or_else(|| "it has no value.".to_owned()),
            None => "it was not recorded.".to_owned(),
        };
        let outcome = match (&samples, both) {
            ([Some(_), Some(_)], [Some(old), Some(new)]) if (&old.unit, &old.basis) != (&new.unit, &new.basis) => {
                let meaning = |own: &Figure| own.basis.clone().unwrap_or_else(|| format!("in '{}'", own.unit));
                Err(format!("it does not mean the same before ({}) and after ({}).", meaning(old), meaning(new)))
            }
            ([Some(before), Some(after)], _) => Ok(change(before, after, paired, confidence)),
            ([None, None], _) => Err(why(usize::from(both[0].is_none()))),
            ([before, _], _) => {
                let side = usize::from(before.is_some());
                Err(format!("no value {}, because {}", ["before", "after"][side], why(side)))
            }
        };
        let [before, after] = samples.map(|sample| Some(sample?.spread));
        ChangeRow {
            name: figure.name.clone(),
            scope: None,
            kind: figure.key.kind,
            unit: figure.unit.clone(),
            lower_is_better: figure.lower_is_better && (self.per == Per::Run || figure.key.kind == FigureKind::Metric),
            before,
            after,
            change: outcome.as_ref().ok().copied(),
            reason: outcome.err(),
        }
    }

    /// Works out all the changes. `wanted` selects events by name, and selects all if it is empty.
    pub fn changes(&self, wanted: &[String], criteria: &Criteria) -> Result<CountChanges, CompareError> {
        let mut figures = self.figures();
        if !wanted.is_empty() {
            let picked = wanted.iter().map(|name| find(&figures, name, "-e")).collect::<Result<Vec<_>, _>>()?.concat();
            let is_shown =
                |&(at, figure): &(usize, &Figure)| figure.key.kind != FigureKind::Event || picked.contains(&at);
            figures = figures.into_iter().enumerate().filter(is_shown).map(|(_, figure)| figure).collect();
        }
        let confidence = self.look.confidence(criteria.confidence);
        let mut rows: Vec<ChangeRow> = figures.iter().map(|figure| self.row(figure, confidence)).collect();
        let is_picked = |figure: &Figure| !wanted.is_empty() && figure.key.kind == FigureKind::Event;
        let is_shown: Vec<bool> = (figures.iter().zip(&rows))
            .map(|(figure, row)| !figure.optional || is_picked(figure) || row.before.or(row.after).is_some())
            .collect();
        let mut verdicts = Vec::new();
        for limit in &criteria.limits {
            let (named, earlier) = (find(&figures, &limit.name, limit.flag())?, verdicts.len());
            for &position in &named {
                let (row, shown_at) = (&rows[position], is_shown[..position].iter().filter(|shown| **shown).count());
                verdicts.extend(match self.flaws.of(figures[position]).filter(|_| is_shown[position]) {
                    Some(flaw) => Some(limit.unjudged(&row.name, shown_at, Some(flaw.clone()))),
                    None => row.change.map(|change| limit.verdict(&row.name, shown_at, &change, self.look)),
                });
            }
            if verdicts.len() == earlier {
                return Err(uncounted(limit, rows[named[0]].reason.as_deref()));
            }
        }
        let mut is_shown = is_shown.into_iter();
        rows.retain(|_| is_shown.next() == Some(true));
        let (interleaved, per) = (self.interleaved, self.per);
        Ok(CountChanges { confidence, interleaved, per, rows, gate: gate(verdicts) })
    }
}

/// Works out the changes between two sides whose runs were made in turns, where there is no gate.
pub fn paired_changes(sides: [&Figures; 2], confidence: f64) -> Result<CountChanges, CompareError> {
    let pairing = Pairing { sides, flaws: &Flaws::default(), look: Look::First, interleaved: true, per: Per::Run };
    pairing.changes(&[], &Criteria { confidence, limits: Vec::new() })
}
