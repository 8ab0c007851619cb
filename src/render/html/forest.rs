//! A forest plot: each figure's change as a point, and its confidence interval as a line.

use maud::{Markup, html};

use super::svg::{fitted, responsive, text_width, tooltip};
use crate::render::compare::wording::{self, Tone};
use crate::render::text::with_separators;
use crate::report::compare::{Change, ChangeRow, CountChanges, Direction};

/// The axis is linear for changes below about this many percent, and logarithmic above.
const KNEE: f64 = 5.0;
const AXIS_HEIGHT: u32 = 22;
/// A narrower drawing has each row's words above its line.
const LEAST_FOR_COLUMNS: u32 = 700;

struct Axis {
    /// In percent.
    ends: [f64; 2],
    left: f64,
    width: f64,
}

impl Axis {
    fn new(percents: impl Iterator<Item = f64>, left: u32, right: u32) -> Self {
        let [low, high] = percents.fold([0.0_f64; 2], |[low, high], percent| [low.min(percent), high.max(percent)]);
        let [low, high] = [low, high].map(|percent| (percent / KNEE).asinh());
        let margin = if high > low { (high - low) * 0.08 } else { 0.22 };
        let ends = [low - margin, high + margin].map(|end| KNEE * end.sinh());
        Self { ends, left: left.into(), width: (right - left).into() }
    }

    fn x(&self, percent: f64) -> f64 {
        let [low, high, at] = [self.ends[0], self.ends[1], percent].map(|percent| (percent / KNEE).asinh());
        (10.0 * (self.left + self.width * (at - low) / (high - low))).round() / 10.0
    }

    /// Chooses the ticks: 0 first, then powers of ten, then five and two times those, wherever a label still has room.
    fn ticks(&self) -> Vec<(f64, String)> {
        let mut ticks = vec![(self.x(0.0), "0".to_owned())];
        for (digit, power) in [1, 5, 2].into_iter().flat_map(|digit| (-4..9).rev().map(move |power| (digit, power))) {
            for sign in [1, -1] {
                let percent = f64::from(sign * digit) * 10_f64.powi(power);
                let label = with_separators(&format!("{percent:+.*}", (-power).max(0) as usize)) + "%";
                let (x, half) = (self.x(percent), f64::from(text_width(&label)) / 2.0);
                let is_clear =
                    |(other, text): &(f64, String)| (x - other).abs() > half + f64::from(text_width(text) / 2 + 14);
                if x - half >= self.left && x + half <= self.left + self.width && ticks.iter().all(is_clear) {
                    ticks.push((x, label));
                }
            }
        }
        ticks
    }
}

fn colour(row: &ChangeRow) -> &'static str {
    match wording::mark(row) {
        Some((Tone::Bad, _)) => "var(--orange)",
        Some((Tone::Good, _)) => "var(--blue)",
        Some((Tone::Neutral, _)) => "var(--ink)",
        None => "var(--soft)",
    }
}

fn limits(counts: &CountChanges, row: usize) -> impl Iterator<Item = f64> {
    let own = counts.gate.iter().flat_map(|gate| &gate.limits).filter(move |verdict| verdict.row == row);
    own.map(|verdict| if verdict.direction == Direction::Above { verdict.limit } else { -verdict.limit })
}

/// Whether a change's percentage has no finite interval. It gets a dotted line, since a bare point would look exact.
pub fn is_unbounded(change: &Change) -> bool {
    change.interval.is_none() && change.significant.is_some() && change.percent.is_some() && change.difference != 0.0
}

fn estimate(change: &Change, axis: &Axis, y: u32) -> Markup {
    html! {
        @if let Some(interval) = change.interval {
            @let (low, high) = (axis.x(interval.low), axis.x(interval.high));
            path.interval d={ "M" (low) " " (y - 4) "v8m0 -4H" (high) "m0 -4v8" } fill="none" stroke="currentColor" stroke-width="2" {}
        } @else if is_unbounded(change) {
            path d={ "M" (axis.left) " " (y) "h" (axis.width) } stroke="currentColor" stroke-width="2" stroke-dasharray="2 4" {}
        }
        @if let Some(percent) = change.percent {
            @let fill = if change.significant == Some(true) { "currentColor" } else { "var(--card)" };
            circle cx=(axis.x(percent)) cy=(y) r="4.5" style={ "fill:" (fill) } stroke="currentColor" stroke-width="1.5" {}
        }
    }
}

pub fn draw(counts: &CountChanges) -> Markup {
    let rows: Vec<(usize, &ChangeRow, Change)> =
        counts.rows.iter().enumerate().filter_map(|(position, row)| Some((position, row, row.change?))).collect();
    let percents = || {
        rows.iter().flat_map(|(position, _, change)| {
            let ends = change.interval.into_iter().flat_map(|interval| [interval.low, interval.high]);
            ends.chain(change.percent).chain(limits(counts, *position))
        })
    };
    let verdict = |row: &ChangeRow, change: &Change| {
        wording::change(change, row) + &wording::mark(row).map(|(_, word)| format!(" {word}")).unwrap_or_default()
    };
    let longest_name = rows.iter().map(|(_, row, _)| text_width(&wording::label(row))).max().unwrap_or(0);
    let longest_verdict = rows.iter().map(|(_, row, change)| text_width(&verdict(row, change))).max().unwrap_or(0);
    responsive("The change in each figure, with its confidence interval", |width| {
        let has_columns = width >= LEAST_FOR_COLUMNS;
        let name_room =
            if has_columns { longest_name.min(width / 3) + 1 } else { width.saturating_sub(longest_verdict + 8) };
        let (axis, pitch, line) = match has_columns {
            true => (Axis::new(percents(), name_room + 16, width - longest_verdict.min(width / 3) - 16), 28, 14),
            false => (Axis::new(percents(), 0, width), 42, 30),
        };
        let (height, ticks) = (AXIS_HEIGHT + pitch * rows.len() as u32, axis.ticks());
        // Grid lines keep clear of the words.
        let reach = if has_columns { pitch / 2 } else { 9 };
        let shapes = html! {
            @for (x, label) in &ticks { text.soft.middle x=(x) y="13" { (label) } }
            @for (index, (position, row, change)) in (0..).zip(&rows) {
                @let (top, name) = (AXIS_HEIGHT + pitch * index, wording::label(row));
                @let (y, baseline) = (top + line, top + if has_columns { 18 } else { 16 });
                g style={ "color:" (colour(row)) } {
                    (tooltip(&format!("{name}: {}\nInterval: {}", verdict(row, change), wording::interval(change, row))))
                    path.rule d={ "M0 " (top) "H" (width) @for (x, _) in &ticks { "M" (x) " " (y - reach) "v" (2 * reach) } } {}
                    path d={ "M" (axis.x(0.0)) " " (y - reach) "v" (2 * reach) } style="stroke:var(--ink)" {}
                    @for limit in limits(counts, *position) {
                        path.limit d={ "M" (axis.x(limit)) " " (y - 11) "v22" } style="stroke:var(--orange)" stroke-width="2" stroke-dasharray="4 2" {}
                    }
                    text x="0" y=(baseline) { (fitted(&name, name_room)) }
                    text.end x=(width) y=(baseline) fill="currentColor" { (verdict(row, change)) }
                    (estimate(change, &axis, y))
                }
            }
        };
        (height, shapes)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_fits_the_axis_and_has_a_tick_besides_zero() {
        for percents in [[0.0, 0.0], [-0.02, 0.01], [3.0, 12.0], [-99.0, 250_000.0]] {
            let axis = Axis::new(percents.into_iter(), 100, 440);
            assert!(percents.iter().all(|&percent| (110.0..430.0).contains(&axis.x(percent))), "{percents:?}");
            assert!(axis.ticks().len() > 1, "{percents:?}");
        }
    }
}
