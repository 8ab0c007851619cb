//! Load latency by level: how many loads each level served, and how long they waited.

use maud::{Markup, html};

use super::page::count;
use super::svg::{responsive, tooltip};
use crate::report::mem::{Latency, Level};

const HEADER: u32 = 40;
/// Below this width, each level's plot goes under its bars.
const ONE_LINE_WIDTH: u32 = 700;

/// Cycles along a logarithmic axis.
struct Axis {
    left: u32,
    width: u32,
    /// The powers of ten at its ends.
    first: u32,
    last: u32,
}

impl Axis {
    fn x(&self, cycles: u64) -> u32 {
        let decades = (cycles.max(1) as f64).log10() - f64::from(self.first);
        self.left + (decades / f64::from(self.last - self.first) * f64::from(self.width)).round() as u32
    }

    fn plot(&self, level: &str, latency: &Latency, y: u32) -> Markup {
        let cycles = [latency.p50, latency.p90, latency.p99, latency.max];
        let ([p50, p90, p99, max], [median, ninety, most, worst]) = (cycles.map(|it| self.x(it)), cycles.map(count));
        html! {
            g.spread {
                (tooltip(&format!("{level}\np50 {median}, p90 {ninety}, p99 {most}, max {worst} cycles")))
                path.tail d={ "M" (p99) " " (y) "H" (max) } {}
                path d={ "M" (p90) " " (y) "H" (p99) "m0 -5v10" } {}
                rect x=(p50) y=(y - 5) width=(p90 - p50) height="10" {}
                circle.worst cx=(max) cy=(y) r="2" {}
                circle cx=(p50) cy=(y) r="5.5" {}
                text.end x=(p50 - 9) y=(y + 4) { (median) }
            }
        }
    }
}

fn share(class: &str, share: f64, (x, y): (u32, u32), width: u32) -> Markup {
    let bar = width - 48;
    html! {
        text.end x=(x + 40) y=(y + 4) { (format!("{:.1}%", 100.0 * share)) }
        rect.track x=(x + 44) y=(y - 5) width=(bar) height="10" {}
        rect class=(class) x=(x + 44) y=(y - 5) width=(format!("{:.1}", share * f64::from(bar))) height="10" {}
    }
}

fn shapes(levels: &[Level], width: u32) -> (u32, Markup) {
    let timed = || levels.iter().filter_map(|level| level.latency.as_ref());
    let first = timed().map(|latency| latency.p50.max(1).ilog10()).min().unwrap_or(0);
    let last = timed().map(|latency| latency.max.max(1).ilog10() + 1).max().unwrap_or(1);
    let is_wide = width >= ONE_LINE_WIDTH;
    let (bars_left, bar_width, row_height) = if is_wide { (150, 170, 32) } else { (136, 102, 50) };
    let left = if is_wide { bars_left + 2 * bar_width + 60 } else { 44 };
    let axis = Axis { left, width: width - left - 24, first, last };
    let height = HEADER + row_height * levels.len() as u32;
    let tick = |power: u32| 10u64.saturating_pow(power);
    let shapes = html! {
        @let titles = if is_wide { HEADER - 10 } else { 11 };
        text.soft x=(bars_left + bar_width - 4) y=(titles) text-anchor="end" { @if is_wide { "share " } "of loads" }
        text.soft x=(bars_left + 2 * bar_width - 4) y=(titles) text-anchor="end" { @if is_wide { "share " } "of waiting" }
        @if is_wide { text.soft.middle x=(left + axis.width / 2) y="11" { "latency in cycles" } }
        @for power in (first..=last).filter(|_| timed().next().is_some()) {
            text.soft.middle x=(axis.x(tick(power))) y=(HEADER - 10) {
                (10u32.pow(power % 3)) (["", "k", "M", "G"].get(power as usize / 3).unwrap_or(&"T"))
            }
        }
        @for (row, level) in (0..).zip(levels) {
            @let (top, y) = (HEADER + row * row_height, HEADER + row * row_height + 16);
            @let plot_y = if is_wide { y } else { y + 20 };
            path.rule d={ "M0 " (top) "H" (width) } {}
            text.strong y=(y + 4) { (level.level) }
            (share("read-solid", level.share, (bars_left, y), bar_width))
            @if let Some(latency) = &level.latency {
                @for power in first..=last {
                    path.rule d={ "M" (axis.x(tick(power))) " " (if is_wide { top } else { y + 10 }) "V" (top + row_height) } {}
                }
                (share("write", latency.share, (bars_left + bar_width, y), bar_width))
                (axis.plot(level.level, latency, plot_y))
            } @else {
                text.soft x=(left) y=(plot_y + 4) { "n/a: the sampler timed none of these" }
            }
        }
    };
    (height, shapes)
}

pub fn draw(levels: &[Level]) -> Markup {
    let sample = |shapes: Markup| html! { svg.swatch.spread aria-hidden="true" { (shapes) } };
    html! {
        @if levels.iter().any(|level| level.latency.is_some()) {
            div.legend {
                span { (sample(html! { circle cx="7" cy="6" r="5" {} })) "median, in cycles" }
                span { (sample(html! { rect y="1" width="14" height="10" {} })) "to p90" }
                span { (sample(html! { path d="M0 6H12m0 -5v10" {} })) "to p99" }
                span { (sample(html! { circle.worst cx="7" cy="6" r="2" {} })) "slowest" }
                span { "The scale is logarithmic." }
            }
        }
        (responsive("The share and the latency of loads, by where their data came from", |width| shapes(levels, width)))
    }
}
