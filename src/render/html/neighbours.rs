//! The section of `summary --neighbours`.

use maud::{Markup, html};

use super::page::{name, prose, section, table};
use super::svg::bar;
use crate::render::neighbours::{self, figures, ranking};
use crate::report::neighbours::{Neighbour, NeighbourReport, Neighbourhood, Ranking};

/// The most cgroups that are listed for one cache.
const MAX_CGROUPS: usize = 20;

fn cgroups(report: &NeighbourReport, rows: &[Neighbour]) -> Markup {
    let columns = figures(report, rows);
    let share = |row: &Neighbour| if report.ranking == Ranking::Misses { row.miss_share } else { row.time_share };
    let head = html! { th.text { "cgroup" } th.text { "share" } @for column in &columns { th { (column.title) } } };
    let body = html! {
        @for (line, row) in rows.iter().enumerate() {
            tr {
                td.text.long { code { (name(&neighbours::name(row))) } }
                td.text { @if let Some(share) = share(row) { (bar(share)) } }
                @for column in &columns { td { (column.cells[line]) } }
            }
        }
    };
    table(head, body)
}

pub fn draw(report: &NeighbourReport) -> Markup {
    let body = html! {
        @for Neighbourhood { place, cgroups: all } in &report.places {
            h3 { (place) }
            @if all.is_empty() {
                p.hint { "No cgroup ran here for long enough to rank." }
            } @else {
                (cgroups(report, &all[..all.len().min(MAX_CGROUPS)]))
            }
            @if let more @ 1.. = all.len().saturating_sub(MAX_CGROUPS) {
                p.hint { "And " (more) " more. " code { "--format json" } " has them all." }
            }
        }
        @for remark in neighbours::remarks(report, &[]) { p.hint { (prose(&remark)) } }
    };
    section(&format!("Cgroups, by {}", ranking(report)), body)
}
