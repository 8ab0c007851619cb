//! The findings and the data profile on the page of `mem`.

use maud::{Markup, html};

use super::{address_plot, struct_map};
use crate::render::html::declaration;
use crate::render::html::page::{name, prose, section, table};
use crate::render::html::svg::bar;
use crate::render::mem::findings::{
    PROFILE_LEGEND, access_cells, basis, conclusion, place, profile_cells, profile_lists, subject,
};
use crate::render::mem::layout::{LEGEND, cells, extent};
use crate::render::said::Said;
use crate::report::declaration::{StructAdvice, StructLayout};
use crate::report::locality::{Finding, Locality};

fn finding(report: &Locality, number: usize, finding: &Finding, said: &mut Said) -> Markup {
    let head = html! { th { "Bytes" } th.text { "Access" } th { "Samples" } th.text { "Field" } };
    let rows = html! {
        @for [bytes, kind, samples, field] in finding.accesses.iter().map(access_cells) {
            tr { td { (bytes) } td.text { (kind) } td { (samples) } td.text.long { code { (name(&field)) } } }
        }
    };
    let program = finding.program.as_ref().filter(|_| report.programs.len() > 1);
    let body = html! {
        p {
            "The data is " (prose(&subject(finding))) @if let Some(program) = program { " in " (name(program)) } ". "
            @if let Some(place) = place(finding) { (prose(&place)) }
        }
        p { (prose(&finding.explanation)) }
        (address_plot::draw(finding, report.caches.line_size))
        (table(head, rows))
        @if let Some(layout) = &finding.layout { (struct_map::draw(layout)) }
        @if let Some(advice) = finding.fix.as_ref().map(|fix| said.advice(number, fix, finding.declaration.as_ref())) {
            p.callout { b { "Fix: " } (prose(&advice.text)) }
            @if let Some(proposed) = advice.declaration { (declaration::draw(proposed)) }
        }
    };
    section(&format!("{number}. {}, {:.0}% of {}", finding.pattern.name(), finding.percent, basis(report)), body)
}

/// The type that `--type` asks for.
fn shown_type(StructAdvice { layout, fix, declaration }: &StructAdvice) -> Markup {
    let members = |own: &StructLayout, start: Option<u64>| {
        let head = html! {
            th { "Cache line" } th { "Offset" } th { "Size" } th { "Waits" } th.text { "Use" } th.text { "Member" }
        };
        let rows = html! {
            @for [figures @ .., usage, member] in own.parts.iter().map(|part| cells(part, start.unwrap_or(0), layout.line_size)) {
                tr { @for figure in figures { td { (figure) } } td.text { (usage) } td.text.long { code { (name(&member)) } } }
            }
        };
        html! { p { code { (name(&own.name)) } " has " (extent(own, start)) } (table(head, rows)) }
    };
    let body = html! {
        (struct_map::draw(layout))
        (members(&layout.before, layout.start))
        p.hint { (LEGEND) }
        @if let Some(fix) = fix { p.callout { b { "Fix: " } (prose(fix)) } }
        @if let Some(proposed) = declaration { (declaration::draw(proposed)) }
        @for (after, start) in layout.after.iter().zip([layout.start_after, None]) { (members(after, start)) }
    };
    section(&format!("The layout of {}", layout.type_name), body)
}

pub fn findings(report: &Locality) -> Markup {
    let mut said = Said::default();
    html! {
        @if let Some(shown) = &report.shown_type { (shown_type(shown)) }
        @for (number, own) in (1..).zip(&report.findings) { (finding(report, number, own, &mut said)) }
        @if let Some(conclusion) = conclusion(report) { p.callout { (prose(&conclusion)) } }
    }
}

pub fn profile(report: &Locality) -> Markup {
    html! {
        @if profile_lists(report).iter().any(|(_, rows)| !rows.is_empty()) { p.hint { (PROFILE_LEGEND) } }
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
