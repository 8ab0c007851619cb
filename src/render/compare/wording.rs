//! Formats the numbers and sentences of a comparison, for both the text and the HTML page.

use crate::render::text::{counted, many, with_separators};
use crate::report::compare::{
    Change, ChangeLists, ChangeRow, Changes, Comparison, CountChanges, Direction, FigureKind, FindingChange,
    FindingGate, FindingSummary, Interval, LimitVerdict, Measure, Per, SECONDS, Shift, Side, Spread,
};
use crate::report::findings::GateOutcome;
use crate::report::first_few;

const MAX_NAMES: usize = 6;

/// Four digits, or all of a whole number.
fn digits(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 1000.0 || size == 0.0 => 0,
        size if size < 1e-4 => return format!("{value:.2e}"),
        size => (3.0 - size.log10().floor()).min(6.0) as usize,
    };
    with_separators(&format!("{value:.decimals$}"))
}

/// Formats a value with an SI prefix. Both sides of a row get the same prefix, so that they are easy to compare.
fn amount(value: f64, row: &ChangeRow) -> String {
    let size = row.before.iter().chain(&row.after).map(|side| side.mean.abs()).fold(0.0, f64::max);
    let prefixes: &[(f64, f64, &str)] = match row.unit == SECONDS {
        true => &[(1.0, 1.0, " s"), (1e-3, 1e-3, " ms"), (0.0, 1e-6, " us")],
        false => &[(1e12, 1e12, " T"), (1e9, 1e9, " G"), (1e6, 1e6, " M")],
    };
    match prefixes.iter().find(|(least, ..)| size >= *least) {
        _ if size >= 1e18 => format!("{value:.2e}"),
        Some((_, divisor, prefix)) => digits(value / divisor) + prefix,
        None if row.kind == FigureKind::Event && row.unit.is_empty() && size < 1000.0 => {
            format!("{value:.1}").trim_end_matches(".0").to_owned()
        }
        None => digits(value),
    }
}

pub fn label(row: &ChangeRow) -> String {
    match row.unit.as_str() {
        "" | SECONDS => row.name.clone(),
        "/s" => format!("{}/s", row.name),
        // A name with `_per_` in it already says what the unit is.
        unit if row.name.contains("_per_") && !unit.contains('%') => row.name.clone(),
        unit => format!("{} ({unit})", row.name),
    }
}

/// The mean, and the deviation if there is one.
pub fn spread(spread: Option<&Spread>, row: &ChangeRow) -> (String, String) {
    let Some(spread) = spread else { return ("n/a".to_owned(), String::new()) };
    let deviation = |percent: f64| format!("±{percent:.*}%", usize::from(percent < 99.95));
    let mark = if spread.estimated { "~" } else { "" };
    (mark.to_owned() + &amount(spread.mean, row), spread.deviation_percent.map(deviation).unwrap_or_default())
}

pub fn signed_percent(percent: f64) -> String {
    let sign = if percent < 0.0 { "-" } else { "+" };
    match percent.abs() {
        0.0 => "0%".to_owned(),
        size if size < 0.005 => {
            let decimals = (-size.log10()).ceil().min(8.0) as usize;
            format!("{sign}{size:.decimals$}%")
        }
        size if size >= 1e12 => format!("{sign}{size:.0e}%"),
        size if size < 0.995 => format!("{sign}{size:.2}%"),
        size if size < 999.95 => format!("{sign}{size:.1}%"),
        size => format!("{sign}{}%", with_separators(&format!("{size:.0}"))),
    }
}

fn signed_amount(value: f64, row: &ChangeRow) -> String {
    format!("{}{}", if value > 0.0 { "+" } else { "" }, amount(value, row))
}

/// As a percentage, or in the row's unit for a change from 0.
fn shift(shift: Shift, row: &ChangeRow) -> String {
    shift.percent.map_or_else(|| signed_amount(shift.difference, row), signed_percent)
}

pub fn change(change: &Change, row: &ChangeRow) -> String {
    shift(change.by(Measure::Mean), row)
}

pub fn interval(change: &Change, row: &ChangeRow) -> String {
    match (change.interval, change.difference_interval) {
        (Some(Interval { low: -0.01..=0.0, high: 0.0..0.01 }), _) => "within ±0.01%".to_owned(),
        (Some(Interval { low, high }), _) => format!("{} to {}", signed_percent(low), signed_percent(high)),
        _ if row.before.iter().chain(&row.after).all(|side| side.min == 0.0 && side.max == 0.0) => String::new(),
        (None, Some(Interval { low, high })) => format!("{} to {}", signed_amount(low, row), signed_amount(high, row)),
        (None, None) => "none".to_owned(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Bad,
    Good,
    Neutral,
}

/// Returns the tone and the word that mark a significant change, or `None` for any other row.
pub fn mark(row: &ChangeRow) -> Option<(Tone, &'static str)> {
    let rose = row.change.filter(|change| change.significant == Some(true))?.difference > 0.0;
    let tone = |tone| if row.lower_is_better { tone } else { Tone::Neutral };
    Some(if rose { (tone(Tone::Bad), "higher") } else { (tone(Tone::Good), "lower") })
}

/// What stands after a side's name.
pub fn details(side: &Side) -> String {
    let batches = side.batches.map(|count| format!("; {count} batches")).unwrap_or_default();
    let size = side
        .runs
        .map(|runs| counted(runs, "run"))
        .or(side.samples.map(|count| many(count, "sample")))
        .unwrap_or_default();
    let [target, machine] = [("of", &side.target), ("on", &side.machine)]
        .map(|(word, text)| text.as_ref().map(|text| format!(" {word} {text}")).unwrap_or_default());
    size + &target + &machine + &batches
}

/// How to read the table, and why any row has no change.
pub fn remarks(counts: &CountChanges) -> Vec<String> {
    let changes = || counts.rows.iter().filter_map(|row| row.change);
    let mut remarks = Vec::new();
    let hidden_change = |row: &ChangeRow| {
        let change = row.change.filter(|it| it.significant == Some(false) && it.typical.significant == Some(true))?;
        Some(format!("{} {}", row.name, shift(change.typical, row)))
    };
    let hidden: Vec<String> = counts.rows.iter().filter_map(hidden_change).collect();
    if changes().all(|change| change.significant.is_none()) {
        let flag = if counts.interleaved { "Use -r 10." } else { "Record both with `percache stat record -r 10`." };
        remarks.push(format!("One run gives no confidence interval, so no change is marked. {flag}"));
    } else {
        let marks = match changes().any(|change| change.significant == Some(true)) {
            true => "A change is marked as higher or lower when its interval does not include 0.",
            false if hidden.is_empty() => "No change is significant.",
            false => "No change in a mean is significant.",
        };
        let per = if counts.per == Per::Run { "run" } else { "second" };
        remarks.push(format!("Means per {per}, ± the standard deviation. {marks}"));
        remarks.extend((!hidden.is_empty()).then(|| {
            format!(
                "These changed significantly only in the typical run, a comparison that ignores outliers: {}.",
                few(&hidden)
            )
        }));
        let has_none = changes().any(|change| change.significant.is_none());
        remarks.extend(has_none.then(|| "A figure that was measured once has no interval, and is not marked.".into()));
    }
    if counts.rows.iter().flat_map(|row| row.before.iter().chain(&row.after)).any(|side| side.estimated) {
        remarks
            .push("~ marks an estimate: there were more events than hardware counters, so they took turns.".to_owned());
    }
    let mut by_reason: Vec<(&str, Vec<&str>)> = Vec::new();
    for (name, reason) in counts.rows.iter().filter_map(|row| Some((&row.name, row.reason.as_deref()?))) {
        match by_reason.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, names)) => names.push(name),
            None => by_reason.push((reason, vec![name])),
        }
    }
    remarks.extend(by_reason.iter().map(|(reason, names)| format!("Not compared: {}: {reason}", few(names))));
    remarks
}

/// The remarks on the table of `--per-cache`, without those that the totals have already.
pub fn remarks_per_cache(report: &Comparison) -> Vec<String> {
    let (Changes::Counts(totals), Some(caches)) = (&report.changes, &report.per_cache) else { return Vec::new() };
    let (said, mut own) = (remarks(totals), remarks(caches));
    own.retain(|remark| !said.contains(remark));
    own.push("A cache on which nothing was counted is left out.".to_owned());
    if caches.confidence > totals.confidence {
        own.push(
            "Comparing many caches raises the chance of a false alarm, so these intervals have a higher \
             confidence."
                .into(),
        );
    }
    own.extend(totals.gate.is_some().then(|| "The gate judges only the totals.".to_owned()));
    own
}

pub fn few(names: &[impl AsRef<str>]) -> String {
    first_few(names, MAX_NAMES)
}

fn limit_sentence(verdict: &LimitVerdict, counts: &CountChanges) -> Option<String> {
    let row = &counts.rows[verdict.row];
    if let Some(reason) = &verdict.reason {
        return Some(format!("CANNOT JUDGE: {}. {reason}", row.name));
    }
    let (moved, limit) = (row.change?.by(verdict.measure), verdict.limit);
    let (sign, side) = if verdict.direction == Direction::Above { ("+", "above") } else { ("-", "below") };
    let runs = if verdict.measure == Measure::Typical { " in the typical run" } else { "" };
    let what = format!("{} changed by {}{runs}", row.name, shift(moved, row));
    let past = format!("{side} the limit of {sign}{limit}%");
    Some(match (verdict.outcome, verdict.exceeded) {
        (GateOutcome::Failed, _) => format!("FAILED: {what}, which is significant and {past}."),
        (GateOutcome::CannotJudge, _) if moved.significant.is_none() => {
            format!("CANNOT JUDGE: {what}, which is {past}, but one run cannot tell that from noise.")
        }
        (GateOutcome::CannotJudge, _) => {
            let advice =
                if counts.interleaved { "Allow more runs with --max-runs." } else { "Record more runs with -r." };
            format!("CANNOT JUDGE: {what}, which is {past}, but the change is not significant. {advice}")
        }
        (GateOutcome::Passed, true) => format!(
            "Passed: {what}, which is {past} but not significant. In the typical run it changed by {}.",
            shift(row.change?.typical, row)
        ),
        (GateOutcome::Passed, false) => format!("Passed: {what}, and the limit is {sign}{limit}%."),
    })
}

/// Names findings by number, as in `new findings 1 (counters), 3` for the `kind` "new". Returns `None` if `numbers` is
/// empty.
fn numbered(kind: &str, numbers: &[usize], list: &[FindingChange]) -> Option<String> {
    let named = |&number: &usize| match list[number - 1].latest().and_then(|summary| summary.name.as_ref()) {
        Some(name) => format!("{number} ({name})"),
        None => number.to_string(),
    };
    let names: Vec<String> = numbers.iter().map(named).collect();
    (!names.is_empty()).then(|| format!("{kind} finding{} {}", if names.len() == 1 { "" } else { "s" }, few(&names)))
}

fn finding_sentence(gate: &FindingGate, ChangeLists { new, still_there, .. }: &ChangeLists<FindingSummary>) -> String {
    let culprits = [numbered("new", &gate.failed, new), numbered("grown", &gate.grown, still_there)];
    let verdict = match gate.outcome {
        GateOutcome::Passed => "Passed: no new or grown finding fails the gate.".to_owned(),
        GateOutcome::Failed => format!("FAILED on {}.", Vec::from_iter(culprits.into_iter().flatten()).join(" and ")),
        GateOutcome::CannotJudge => "CANNOT JUDGE: one of the recordings does not show enough of its run.".to_owned(),
    };
    let unclear = numbered("known", &gate.unclear, still_there)
        .map(|findings| format!(" There are too few samples to tell whether {findings} grew. Record for longer."));
    let minor = numbered("new", &gate.minor, new)
        .map(|findings| format!(" Below the threshold of {}%: {findings}.", gate.threshold));
    [verdict].into_iter().chain(unclear).chain(minor).collect()
}

pub fn gate_sentences(report: &Comparison) -> Vec<(Tone, String)> {
    let tone = |outcome| match outcome {
        GateOutcome::Passed => Tone::Good,
        GateOutcome::Failed => Tone::Bad,
        GateOutcome::CannotJudge => Tone::Neutral,
    };
    match &report.changes {
        Changes::Counts(counts) => (counts.gate.iter().flat_map(|gate| &gate.limits))
            .filter_map(|verdict| Some((tone(verdict.outcome), limit_sentence(verdict, counts)?)))
            .collect(),
        Changes::Findings(findings) => {
            findings.gate.iter().map(|gate| (tone(gate.outcome), finding_sentence(gate, &findings.lines))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_change_keeps_its_sign_and_a_digit() {
        let shown = [0.0, -0.0007, 0.004, 0.25, -12.34, 4321.9, 2e7].map(signed_percent);
        assert_eq!(shown, ["0%", "-0.0007%", "+0.004%", "+0.25%", "-12.3%", "+4,322%", "+20,000,000%"]);
        assert_eq!([0.0, 0.01234567, 1.0, 123.456, 12345.6].map(digits), ["0", "0.01235", "1.000", "123.5", "12,346"]);
    }
}
