//! The section of `c2c --measure` on the page of findings.

use maud::{Markup, html};

use super::page::{name, prose, section, table};
use super::svg::bar;
use crate::render::c2c::sharing_cost::{details, headline, place_of};
use crate::report::findings::Findings;

/// It is empty for a run without `--measure`.
pub fn draw(report: &Findings) -> Markup {
    let Some(cost) = &report.measured else { return html! {} };
    let rows = html! {
        @for code in &cost.paid_by {
            tr {
                th.text.long scope="row" { code { (name(&place_of(code))) } }
                td { (format!("{:.0}%", code.percent)) (bar(code.percent / 100.0)) }
            }
        }
    };
    let body = html! {
        p { b { (name(&headline(cost).replace('\n', " "))) } }
        @for sentence in details(cost, report.gate.is_some()) { p { (prose(&sentence)) } }
        @if !cost.paid_by.is_empty() { (table(html! { th.text { "Code" } th { "Time lost" } }, rows)) }
    };
    section("What sharing costs", body)
}
