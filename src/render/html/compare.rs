//! The page of `compare`.

use std::io::{self, Write};

use maud::{Markup, html};

use super::forest;
use super::page::{Page, missing, name, prose, section, table};
use super::svg::bar;
use crate::render::compare::findings::{self, Entry};
use crate::render::compare::wording::{self, Tone};
use crate::report::compare::{Changes, Comparison, CountChanges, FindingChanges};

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Bad => "bad",
        Tone::Good => "good",
        Tone::Neutral => "",
    }
}

/// `subject` ends the titles of the two sections.
fn counts(counts: &CountChanges, subject: &str, remarks: &[String]) -> Markup {
    let changes = || counts.rows.iter().filter_map(|row| row.change);
    let plot = html! {
        (forest::draw(counts))
        p.hint {
            @if changes().any(|change| change.significant.is_some()) {
                "Each line is a " (counts.confidence) "% confidence interval, and a filled point is a significant change. "
            } @else {
                "One run gives no confidence interval, so any of these changes may be noise. "
            }
            @if changes().any(|change| forest::is_unbounded(&change)) {
                "A dotted line is an interval with no limits: the earlier figure is too noisy to give a percentage. "
            }
            @if counts.gate.is_some() { "A dashed mark is the limit of a gate. " }
            "The axis is compressed away from 0."
        }
    };
    let head = html! {
        th.text { "Figure" } th { "Before" } th { "After" } th { "Change" } th { (counts.confidence) "% interval" }
        th.text { "Significant" }
    };
    let rows = html! {
        @for row in &counts.rows {
            tr {
                th.text scope="row" { (name(&wording::label(row))) }
                @for side in [&row.before, &row.after] {
                    @let (mean, deviation) = wording::spread(side.as_ref(), row);
                    td { @if side.is_some() { (mean) " " span.hint { (deviation) } } @else { (missing(row.reason.as_deref().unwrap_or_default())) } }
                }
                td { @if let Some(change) = &row.change { (wording::change(change, row)) } }
                td { @if let Some(change) = &row.change { (wording::interval(change, row)) } }
                td.text { @if let Some((tone, word)) = wording::mark(row) { span.badge.(class(tone)) { (word) } } }
            }
        }
    };
    html! {
        (section(&format!("Changes{subject}"), plot))
        (section(&format!("Figures{subject}"), html! { (table(head, rows)) @for remark in remarks { p.hint { (prose(remark)) } } }))
    }
}

fn finding(number: usize, change: &Entry) -> Markup {
    html! {
        h3 {
            (number) ". " span.badge { (change.kind) } " "
            @if let Some(what) = &change.name { code { (name(what)) } " " }
            span.hint { (change.place) }
        }
        p {
            @for (label, percent) in ["Before", "After"].into_iter().zip(change.percents) {
                @if let Some(percent) = percent {
                    span style="display:inline-block;margin-right:24px" {
                        (label) ": " (format!("{percent:.1}%")) " of " (change.whole) (bar(percent / 100.0))
                    }
                }
            }
        }
        @for (label, text) in &change.facts { p { span.hint { (label) ": " } (prose(text)) } }
    }
}

fn findings(changes: &FindingChanges) -> Markup {
    html! {
        @for part in findings::parts(changes) {
            @if let Some(title) = part.title { h2 { (title) } }
            dl.facts {
                @for (title, tone, changes) in &part.lists {
                    div { dt { (title) } dd.(class(if changes.is_empty() { Tone::Neutral } else { *tone })) { (changes.len()) } }
                }
            }
            @for (title, _, changes) in part.lists.iter().filter(|(.., changes)| !changes.is_empty()) {
                (section(title, html! { @for (number, change) in (1..).zip(changes) { (finding(number, change)) } }))
            }
        }
    }
}

pub fn write(out: &mut dyn Write, report: &Comparison, command: &str) -> io::Result<()> {
    let body = html! {
        dl.facts {
            @for (title, side) in [("Before", &report.before), ("After", &report.after)] {
                div { dt { (title) } dd { code { (name(&side.name)) } div.hint style="font-weight:400" { (name(&wording::details(side))) } } }
            }
        }
        @for warning in &report.warnings { p.callout.bad { b { "Warning: " } (prose(warning)) } }
        @for (tone, sentence) in wording::gate_sentences(report) { p.callout.(class(tone)) { (name(&sentence)) } }
        @match &report.changes {
            Changes::Counts(changes) => (counts(changes, "", &wording::remarks(changes))),
            Changes::Findings(changes) => (findings(changes)),
        }
        @if let Some(changes) = &report.per_cache { (counts(changes, " for each cache", &wording::remarks_per_cache(report))) }
    };
    Page { title: "What changed", command, notes: &report.notes }.write(out, body)
}
