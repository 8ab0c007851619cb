//! The page of `place`.

use std::io::{self, Write};

use maud::{Markup, html};

use super::forest;
use super::page::{Page, name, prose, section, table};
use crate::render::place::{change, count_or_unknown, figures, mean, opening, remarks, settings, verdict};
use crate::report::compare::{ChangeRow, CountChanges, Per};
use crate::report::place::{PlaceReport, Placement};

/// Draws each placement's change in wall time as a row of a forest plot.
fn plot(report: &PlaceReport) -> Option<Markup> {
    let wall_time = |it: &Placement| Some(ChangeRow { name: it.name.clone(), ..it.figures.first()?.clone() });
    let rows: Vec<ChangeRow> =
        report.placements.iter().filter_map(wall_time).filter(|it| it.change.is_some()).collect();
    let (confidence, baseline) = (report.confidence_of_each?, report.baseline.as_ref().filter(|_| !rows.is_empty())?);
    let drawing = html! {
        (forest::draw(&CountChanges { confidence, interleaved: true, per: Per::Run, rows, gate: None }))
        p.hint { "Further left is faster. Each line is a confidence interval, and a filled point is a clear change." }
    };
    Some(section(&format!("Wall time against {baseline}"), drawing))
}

fn placements(report: &PlaceReport) -> Markup {
    let head = html! {
        th.text { "Placement" }
        @if report.runs > 0 { th { "Time" } th.text { "Change" } }
        th.text { "CPUs" } th { "Cores" } th { "Caches" } th { "Nodes" } th.text { "What it is" }
    };
    let rows = html! {
        @for placement in &report.placements {
            tr {
                th.text scope="row" {
                    (name(&placement.name))
                    @if report.best.as_ref() == Some(&placement.name) { " " span.badge.good { "best" } }
                }
                @if report.runs > 0 {
                    td { (placement.figures.first().map(mean).unwrap_or_default()) }
                    td.text { (change(report, placement)) }
                }
                td.text.name { (placement.cpus.to_string()) }
                td { (placement.cores) }
                td { (count_or_unknown(placement.caches)) }
                td { (count_or_unknown(placement.nodes)) }
                td.text { (name(&placement.description)) }
            }
        }
    };
    table(head, rows)
}

pub fn write(out: &mut dyn Write, report: &PlaceReport, command: &str) -> io::Result<()> {
    let (working, lines) = figures(report);
    let head = html! { th.text { "Placement" } @for (label, _) in &lines { th { (name(label)) } } };
    let rows = html! {
        @for (at, placement) in working.iter().enumerate() {
            tr { th.text scope="row" { (name(&placement.name)) } @for (_, cells) in &lines { td { (cells[at]) } } }
        }
    };
    let body = html! {
        @if report.runs > 0 {
            div.callout.good[report.best.is_some()] {
                b { (prose(&verdict(report))) }
                @for (tool, setting) in settings(report) { div { span.hint { (tool) ": " } code { (setting) } } }
            }
        }
        (plot(report).unwrap_or_default())
        (section("Placements", html! { p { (opening(report)) } (placements(report)) }))
        @if !lines.is_empty() { (section("What explains it", table(head, rows))) }
    };
    Page { title: "Where to run it", command, notes: &[remarks(report), report.notes.clone()].concat() }
        .write(out, body)
}
