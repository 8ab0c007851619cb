//! The section of `summary` that shows which groups of resctrl fill each L3.

use maud::{Markup, html};

use super::page::{name, prose, section, table};
use super::svg::bar;
use crate::render::occupancy::{TITLE, figures, footnotes, listed};
use crate::report::occupancy::OccupancyReport;

/// The most groups that are listed for one cache.
const MAX_GROUPS: usize = 20;

pub fn draw(report: &OccupancyReport) -> Markup {
    let (caches, groups) = listed(report, MAX_GROUPS);
    let columns = figures(report, &groups);
    let head = html! {
        @for title in ["cache", "group", "share"] { th.text { (title) } }
        @for column in &columns { th { (column.title) } }
    };
    let rows = html! {
        @for (line, (cache, group)) in caches.iter().zip(&groups).enumerate() {
            tr {
                th.text { @if line == 0 || caches[line - 1].place != cache.place { (cache.place) } }
                td.text.long { code { (name(&group.name)) } }
                td.text { @if let Some(share) = group.share { (bar(share.min(1.0))) } }
                @for column in &columns { td { (column.cells[line]) } }
            }
        }
    };
    let body = html! {
        (table(head, rows))
        @for footnote in footnotes(report, MAX_GROUPS) { p.hint { (prose(&footnote)) } }
    };
    section(TITLE, body)
}
