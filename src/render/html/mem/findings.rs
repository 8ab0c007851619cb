//! The findings and the data profile on the page of `mem`.

use maud::{Markup, html};

use super::address_plot;
use crate::render::html::page::{name, prose, section, table};
use crate::render::html::svg::bar;
use crate::render::mem::findings::{access_cells, basis, conclusion, place, profile_cells, profile_lists, subject};
use crate::report::locality::{Finding, Locality};

fn finding(report: &Locality, number: usize, finding: &Finding) -> Markup {
    let head = html! { th { "Bytes" } th.text { "Access" } th { "Samples" } th.text { "Field" } };
    let rows = html! {
        @for [bytes, kind, samples, field] in finding.accesses.iter().map(access_cells) {
            tr { td { (bytes) } td.text { (kind) } td { (samples) } td.text.long { code { (name(&field)) } } }
        }
    };
    let program = finding.program.as_ref().filter(|_| report.programs.len() > 1);
    let body = html! {
        p {
            "On " (prose(&subject(finding))) @if let Some(program) = program { " in " (name(program)) } ". "
            @if let Some(place) = place(finding) { (prose(&place)) }
        }
        p { (prose(&finding.explanation)) }
        (address_plot::draw(finding, report.caches.line_size))
        (table(head, rows))
        @if let Some(fix) = &finding.fix { p.callout { b { "Fix: " } (prose(fix)) } }
    };
    section(&format!("{number}. {}, {:.0}% of {}", finding.pattern.name(), finding.percent, basis(report)), body)
}

pub fn findings(report: &Locality) -> Markup {
    html! {
        @for (number, own) in (1..).zip(&report.findings) { (finding(report, number, own)) }
        @if let Some(conclusion) = conclusion(report) { p.callout { (prose(&conclusion)) } }
    }
}

pub fn profile(report: &Locality) -> Markup {
    html! {
        @for (noun, rows) in profile_lists(report).into_iter().filter(|(_, rows)| !rows.is_empty()) {
            @let head = html! { th.text { "Name" } th { "Share" } th { "Beyond L2" } th { "Working set" } };
            @let rows = html! {
                @for (row, [share, beyond, working_set, own]) in rows.iter().map(|row| (row, profile_cells(row))) {
                    tr {
                        th.text.long { code { (name(&own)) } }
                        td { (share) (bar(row.percent / 100.0)) } td { (beyond) } td { (working_set) }
                    }
                }
            };
            (section(&format!("Time at loads and stores, by {noun}"), table(head, rows)))
        }
    }
}
