//! A grid's figures as tables, and the choice of which one colours the drawings.

use std::rc::Rc;

use maud::{Markup, html};

use super::page::{count, missing, name, prose, table};
use super::scale::Scale;
use crate::machine::Grouping;
use crate::report::grid::{Column, Figure, Measure, PlaceId};
use crate::report::stat::Place;
use crate::sorting::SortedMap;

const MAX_NAMES: usize = 6;

/// Shows one panel at a time, by radio buttons and a style rule.
pub fn chooser(panels: &[(&Measure, Markup)], chosen: usize) -> Markup {
    html! {
        div.chooser role="radiogroup" aria-label="Colour by" {
            span.hint { "Colour by" }
            @for (number, (measure, panel)) in panels.iter().enumerate() {
                @if number > 0 && panels[number - 1].0.is_metric && !measure.is_metric {
                    span.break {} span.hint { "or by a count" }
                }
                input type="radio" name="measure" id={ "measure" (number) } checked[number == chosen];
                label for={ "measure" (number) } { (name(&measure.title())) }
                div.panel { (panel) }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct FigureTables {
    pub separate_thousands: bool,
    pub shows_noise: bool,
}

impl FigureTables {
    fn figure(self, figure: &Figure, scale: Scale) -> Markup {
        let value = match &figure.value {
            Ok(value) => *value,
            Err(why) => return missing(&format!("No value, because {why}")),
        };
        let digits = figure.count.map_or_else(|| scale.in_full(value), count);
        html! {
            @if figure.is_alarming { "▲ " }
            @if figure.coverage < 1.0 {
                span title=(format!("Counted for {:.2}% of the time", 100.0 * figure.coverage)) { "≈" }
            }
            @if self.separate_thousands { (digits) } @else { (digits.replace(',', "")) }
            @if let Some(noise) = figure.noise.filter(|_| self.shows_noise && value != 0.0) {
                small { (format!(" ±{noise:.2}%")) }
            }
        }
    }

    /// Draws one table, for columns that all have the same kind of place. It has a row for each place or, if there is
    /// only one place, a row for each measure.
    fn of_one_kind(self, columns: &[&Column]) -> Markup {
        let figures = columns.iter().flat_map(|column| &column.figures);
        let places: SortedMap<PlaceId, &Rc<Place>> = figures.map(|(place, _)| (PlaceId::of(place), place)).collect();
        let scaled: Vec<(&Column, Scale)> =
            columns.iter().map(|&column| (column, Scale::of(column.values()))).collect();
        let Some(first) = places.values().next() else { return html! {} };
        if places.len() == 1 {
            let rows = html! {
                @for (column, scale) in scaled {
                    tr {
                        th.text.name { (name(&column.measure.title())) }
                        td { (self.figure(&column.figures[0].1, scale)) }
                        td.text.unit { (name(&column.measure.unit)) }
                    }
                }
            };
            let place = if first.grouping() == Grouping::Global { "Value".to_owned() } else { first.to_string() };
            return table(html! { th.text { "Name" } th { (name(&place)) } th {} }, rows);
        }
        let head = html! {
            th.text { (first.grouping().noun()) }
            @for column in columns {
                th { (breakable(&column.measure.title())) @if !column.measure.unit.is_empty() { br; small { (name(&column.measure.unit)) } } }
            }
        };
        let rows = html! {
            @for place in places.values() {
                tr {
                    th.text { (name(&place.to_string())) }
                    @for (column, scale) in &scaled {
                        @let figure = column.at(place);
                        @let value = figure.and_then(|figure| figure.value.as_ref().ok());
                        td style=[value.map(|value| format!("--share:{:.0}%", 100.0 * scale.share(*value)))] {
                            @if let Some(figure) = figure { (self.figure(figure, *scale)) } @else { span.missing { "–" } }
                        }
                    }
                }
            }
        };
        html! {
            div.matrix { (table(head, rows)) }
            @if columns.iter().any(|column| column.figures.len() < places.len()) { p.hint { "A dash means that the \
                 measure has no such row." } }
        }
    }

    /// A table for each kind of place. A measure without any value is only named, with the reason.
    pub fn draw(self, columns: &[&Column]) -> Markup {
        let mut by_kind: Vec<Vec<&Column>> = Vec::new();
        let kind = |column: &Column| column.figures[0].0.grouping();
        for &column in columns.iter().filter(|column| column.has_value()) {
            match by_kind.iter_mut().find(|alike| kind(alike[0]) == kind(column)) {
                Some(alike) => alike.push(column),
                None => by_kind.push(vec![column]),
            }
        }
        let figures = || columns.iter().flat_map(|column| &column.figures).map(|(_, figure)| figure);
        let least_coverage =
            figures().filter(|figure| figure.value.is_ok()).map(|figure| figure.coverage).fold(1.0, f64::min);
        html! {
            @for alike in &by_kind { (self.of_one_kind(alike)) }
            @if least_coverage < 1.0 {
                p.hint {
                    "≈ marks an estimate: the events took turns on the counters, and were counted for as little as "
                    (format!("{:.1}%", 100.0 * least_coverage)) " of the time."
                }
            }
            @if figures().any(|figure| figure.is_alarming) { p.hint { "▲ marks a metric that is past its threshold." } }
            @if self.shows_noise && figures().any(|figure| figure.noise.is_some()) {
                p.hint { "Counts are means over the runs, ± the standard error of the mean." }
            }
            (gaps(columns))
        }
    }
}

/// A long name may wrap after its dots and underscores.
fn breakable(title: &str) -> Markup {
    html! { @for part in title.split_inclusive(['.', '_', '/']) { (name(part)) wbr; } }
}

/// Lists why figures are missing. Each reason appears once, with the measures that it applies to.
fn gaps(columns: &[&Column]) -> Markup {
    let mut by_reason: Vec<((&str, bool), Vec<String>)> = Vec::new();
    for column in columns {
        let (title, has_value) = (column.measure.title(), column.has_value());
        for why in column.figures.iter().filter_map(|(_, figure)| figure.value.as_ref().err()) {
            match by_reason.iter_mut().find(|(known, _)| *known == (why.as_str(), has_value)) {
                Some((_, titles)) if titles.last() == Some(&title) => {}
                Some((_, titles)) => titles.push(title.clone()),
                None => by_reason.push(((why, has_value), vec![title.clone()])),
            }
        }
    }
    html! {
        @for ((why, has_value), titles) in by_reason {
            p.gap {
                b { (name(&titles[..titles.len().min(MAX_NAMES)].join(", "))) }
                @if titles.len() > MAX_NAMES { " and " (titles.len() - MAX_NAMES) " more" }
                @if has_value { ": n/a where " } @else { ": no value, because " }
                (prose(why))
            }
        }
    }
}
