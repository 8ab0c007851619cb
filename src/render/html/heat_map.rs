//! Figures over time: a row for each place, or for each measure where there is one place.

use std::fmt::Write;

use maud::{Markup, html};

use super::page::{brief, count, duration, name, prose};
use super::scale::{HEAT, Scale, key, legend};
use super::svg::{stretch, tooltip};
use crate::render::text::printable;
use crate::report::grid::{Cell, Column, Timeline};
use crate::sorting::OrderBy;

/// The units of the time axis.
const SPAN: u64 = 2000;
const MAX_ROWS: usize = 400;
/// With more rows than this, they are thin and only some have labels.
const MAX_LABELLED_ROWS: usize = 64;
const THIN_ROWS_PER_LABEL: usize = 4;
/// A page has tooltips for this many cells. Those of further maps are merged into a shape for each colour.
const MAX_TOOLTIPS: usize = 16_000;
const NO_ROW: &str = "nothing was counted there.";

struct HeatMapRow<'a> {
    label: String,
    unit: &'a str,
    cells: &'a [Cell],
    scale: Scale,
}

fn values(cells: &[Cell]) -> impl Iterator<Item = f64> {
    cells.iter().filter_map(|cell| cell.as_ref()?.as_ref().ok().copied())
}

fn peak(cells: &[Cell]) -> Option<f64> {
    values(cells).reduce(f64::max)
}

fn value(cell: &Cell) -> Result<f64, &str> {
    cell.as_ref().ok_or(NO_ROW)?.as_ref().copied().map_err(|why| &**why)
}

pub struct HeatMaps<'a> {
    timeline: &'a Timeline,
    /// The boundaries between the steps, as positions on the axis.
    edges: Vec<u64>,
    /// What each step's tooltip starts with.
    times: Vec<String>,
    tooltips_left: usize,
}

impl<'a> HeatMaps<'a> {
    pub fn new(timeline: &'a Timeline) -> Self {
        let bounds: Vec<u64> = [0].into_iter().chain(timeline.ends.iter().copied()).collect();
        let whole = bounds[bounds.len() - 1].max(1) as f64;
        let edges = bounds.iter().map(|&time| (time as f64 / whole * SPAN as f64).round() as u64).collect();
        let times = bounds.windows(2).map(|step| format!("{:.3}–{:.3} s", step[0] as f64 / 1e9, step[1] as f64 / 1e9));
        Self { timeline, edges, times: times.collect(), tooltips_left: MAX_TOOLTIPS }
    }

    /// `number` is the position of `column` in the timeline.
    pub fn of_places(&mut self, number: usize, column: &Column) -> Markup {
        let cells = &self.timeline.cells[number];
        let (scale, unit) = (Scale::of(cells.iter().flat_map(|row| values(row))), column.measure.unit.as_str());
        let mut kept: Vec<usize> = (0..cells.len()).collect();
        kept.order_by(|&left, &right| {
            peak(&cells[right]).unwrap_or(-1.0).total_cmp(&peak(&cells[left]).unwrap_or(-1.0))
        });
        kept.truncate(MAX_ROWS);
        kept.sort_unstable();
        let row = |&place: &usize| HeatMapRow {
            label: column.figures[place].0.to_string(),
            unit,
            cells: &cells[place],
            scale,
        };
        let rows: Vec<HeatMapRow> = kept.iter().map(row).collect();
        // Only numbered places can share a label. A thread's name cannot be guessed from the names next to it.
        let is_numbered = column.figures.iter().all(|(place, _)| place.grouping().splits_cpus());
        let per_label = if is_numbered && rows.len() > MAX_LABELLED_ROWS { THIN_ROWS_PER_LABEL } else { 1 };
        let caption = if column.measure.is_metric { unit.to_owned() } else { format!("{unit} in a step") };
        html! {
            (scale.legend(&caption, gap_key(&rows)))
            (self.draw(&format!("{} over time", column.measure.title()), &rows, per_label))
            @if cells.len() > MAX_ROWS {
                p.hint { "These are the " (MAX_ROWS) " rows of " (count(cells.len() as u64)) " with the highest peaks." }
            }
        }
    }

    /// For columns that have one place each.
    pub fn of_measures(&mut self, columns: &[&Column]) -> Markup {
        let rows = columns.iter().zip(&self.timeline.cells).map(|(column, cells)| HeatMapRow {
            label: column.measure.title(),
            unit: &column.measure.unit,
            cells: &cells[0],
            scale: Scale::of(values(&cells[0])),
        });
        let rows: Vec<HeatMapRow> = rows.collect();
        html! { (legend("0", "the row's peak", "", gap_key(&rows))) (self.draw("Each measure over time", &rows, 1)) }
    }

    fn cells(&mut self, rows: &[HeatMapRow]) -> Markup {
        let class = |row: &HeatMapRow, cell: &Cell| value(cell).map_or(HEAT.len(), |value| row.scale.step(value));
        let classes = || HEAT.into_iter().chain(["absent"]);
        let spans = || self.edges.windows(2).map(|step| (step[0].min(SPAN - 1), (step[1] - step[0]).max(1)));
        let Some(left) = self.tooltips_left.checked_sub(rows.len() * self.times.len()) else {
            let mut paths = vec![String::new(); HEAT.len() + 1];
            for (y, row) in rows.iter().enumerate() {
                for (cell, (x, width)) in row.cells.iter().zip(spans()) {
                    let _ = write!(paths[class(row, cell)], "M{x} {y}h{width}v1H{x}");
                }
            }
            return html! { @for (class, path) in classes().zip(paths) { path class=(class) d=(path) {} } };
        };
        let shapes = html! {
            @for (y, row) in rows.iter().enumerate() {
                @for ((cell, (x, width)), time) in row.cells.iter().zip(spans()).zip(&self.times) {
                    @let figure = value(cell).map_or("n/a".to_owned(), |value| format!("{} {}", brief(value), row.unit));
                    rect class=[classes().nth(class(row, cell))] x=(x) y=(y) width=(width) height="1" {
                        (tooltip(&format!("{}\n{time}: {}", row.label, figure.trim_end())))
                    }
                }
            }
        };
        self.tooltips_left = left;
        shapes
    }

    fn draw(&mut self, description: &str, rows: &[HeatMapRow], per_label: usize) -> Markup {
        let height = rows.len().next_multiple_of(per_label);
        let mut reasons: Vec<&str> =
            rows.iter().flat_map(|row| row.cells).filter_map(|cell| value(cell).err()).collect();
        reasons.order();
        reasons.dedup();
        let rules: String = (per_label..height).step_by(per_label).map(|y| format!("M0 {y}H{SPAN}")).collect();
        html! {
            div.heat {
                span {} span {} span.hint { @if per_label == 1 { "peak" } }
                div.labels { @for row in rows.iter().step_by(per_label) { div { (name(&row.label)) } } }
                div.cells {
                    // The cells stretch, and the hatching behind them must not.
                    svg role="img" aria-label=(printable(description)) {
                        rect.absent width="100%" height=(stretch(rows.len() as f64 / height as f64)) {}
                        svg viewBox={ "0 0 " (SPAN) " " (height) } preserveAspectRatio="none" {
                            (self.cells(rows))
                            path.rules d=(rules) {}
                        }
                    }
                }
                div.peaks {
                    @for row in rows.iter().filter(|_| per_label == 1) {
                        div { (peak(row.cells).map_or("n/a".to_owned(), brief)) small { " " (name(row.unit)) } }
                    }
                }
                span {} (self.axis())
            }
            @for why in reasons { p.hint { "Hatched where " (prose(why)) } }
        }
    }

    fn axis(&self) -> Markup {
        let whole = self.timeline.ends.last().copied().unwrap_or(0).max(1);
        let mut round_steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = round_steps.find(|step| whole / step < 8).unwrap_or(whole);
        html! {
            svg.axis aria-hidden="true" {
                @for tick in 0..=whole / step {
                    @let x = stretch((tick * step) as f64 / whole as f64);
                    line.rule x1=(x) x2=(x) y2="5" {}
                    text.soft.middle.minor[tick % 2 == 1] x=(x) y="17" {
                        @if tick == 0 { "0" } @else { ((tick * step) as f64 / 1e9) " s" }
                    }
                }
            }
        }
    }

    pub fn explanation(&self) -> Markup {
        let Timeline { intervals, intervals_per_step, ends, has_estimates, .. } = self.timeline;
        let short_last = match ends[..] {
            [.., before, end] => Some(end - before).filter(|last| *last < before / (ends.len() as u64 - 1) / 4 * 3),
            _ => None,
        };
        html! {
            p.hint {
                @if *intervals_per_step > 1 {
                    "Each step combines " (count(*intervals_per_step)) " of the " (count(*intervals)) " intervals, and has the figures of that whole time."
                } @else { "Each step is one interval." }
                @if let Some(last) = short_last {
                    " The last is only " (duration(last)) " long, so its counts are smaller."
                }
                @if *has_estimates { " The events took turns on the counters, so the figures are estimates." }
            }
        }
    }
}

fn gap_key(rows: &[HeatMapRow]) -> Markup {
    html! { @if rows.iter().flat_map(|row| row.cells).any(|cell| value(cell).is_err()) { (key("absent", "no value")) } }
}
