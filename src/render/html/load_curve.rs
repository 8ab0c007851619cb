//! The sections of `topology --measure`: a plot of the load time at each size, and the tables beside it.

use maud::{Markup, html};

use super::page::{prose, section, table};
use super::svg::{responsive, text_width, tooltip};
use crate::render::latency::{CONTRADICTED, cache_rows, hand_off_rows, method, nanoseconds};
use crate::render::text::bytes;
use crate::report::latency::Latencies;

/// The margins of the plot, and the height of what lies between them.
const LEFT: f64 = 50.0;
const RIGHT: f64 = 18.0;
const TOP: f64 = 20.0;
const HEIGHT: f64 = 260.0;

/// Maps the values between two ends to pixels, logarithmically.
fn scale([low, high]: [f64; 2], [start, end]: [f64; 2]) -> impl Fn(f64) -> f64 {
    move |value| (10.0 * (start + (end - start) * (value / low).ln() / (high / low).ln())).round() / 10.0
}

fn shapes(measured: &Latencies, width: u32) -> (u32, Markup) {
    let (points, right, bottom) = (&measured.latency, f64::from(width) - RIGHT, TOP + HEIGHT);
    let (smallest, largest) = (points[0].bytes, points[points.len() - 1].bytes);
    let times = || points.iter().map(|point| point.ns);
    let (fastest, slowest) = (times().fold(f64::MAX, f64::min) / 1.5, times().fold(0.0, f64::max) * 1.4);
    let of_size = scale([smallest as f64, largest as f64], [LEFT, right]);
    let (x, y) = (|size: u64| of_size(size as f64), scale([fastest, slowest], [bottom, TOP]));
    let time_ticks = (0..5).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)));
    let octaves_for_label = (62.0 / (x(2 * smallest) - LEFT)).ceil() as usize;
    let size_ticks = (smallest.ilog2()..=largest.ilog2()).step_by(octaves_for_label).map(|power| 1_u64 << power);
    let found: Vec<(u8, u64)> = measured.caches.iter().filter_map(|cache| Some((cache.level, cache.bytes?))).collect();
    let starts = [smallest].into_iter().chain(found.iter().map(|&(_, size)| size));
    let advertised = measured.caches.iter().filter_map(|cache| Some((cache.level, cache.advertised_bytes?)));
    let line: Vec<String> = points.iter().map(|point| format!("{},{}", x(point.bytes), y(point.ns))).collect();
    let shapes = html! {
        @for (start, &(level, end)) in starts.zip(&found) {
            rect class={ "level" (level.min(4)) } x=(x(start)) y=(TOP) width=(format!("{:.1}", x(end) - x(start))) height=(HEIGHT) {}
            text.strong.middle x=(((x(start) + x(end)) / 2.0).round()) y=(TOP + 15.0) { "L" (level) }
        }
        @for ns in time_ticks.filter(|ns| (fastest..slowest).contains(ns)) {
            path.rule d={ "M" (LEFT) " " (y(ns)) "H" (right) } opacity=".6" {}
            text.soft.end x=(LEFT - 5.0) y=(y(ns) + 4.0) { (ns) " ns" }
        }
        path.rule d={ "M" (LEFT) " " (TOP) "V" (bottom) "H" (right) } {}
        @for size in size_ticks {
            @let (label, at) = (bytes(size), x(size));
            path.rule d={ "M" (at) " " (bottom) "v5" } {}
            text.soft.middle x=(at.min(f64::from(width - text_width(&label) / 2 - 1))) y=(bottom + 18.0) { (label) }
        }
        @for (level, size) in advertised.filter(|(_, size)| (smallest..=largest).contains(size)) {
            g {
                (tooltip(&format!("The advertised L{level}: {}", bytes(size))))
                path d={ "M" (x(size)) " " (TOP - 3.0) "V" (bottom) } style="stroke:var(--ink)" stroke-dasharray="4 3" {}
                text.middle x=(x(size)) y=(TOP - 7.0) { "L" (level) }
            }
        }
        polyline points=(line.join(" ")) fill="none" style="stroke:var(--orange)" stroke-width="2" {}
        @for point in points {
            circle cx=(x(point.bytes)) cy=(y(point.ns)) r="3" style="fill:var(--orange)" {
                (tooltip(&format!("{}: {}", bytes(point.bytes), nanoseconds(point.ns))))
            }
        }
    };
    (bottom as u32 + 24, shapes)
}

/// The first row is the heading, and the first column has the names.
fn table_of(rows: &[Vec<String>]) -> Markup {
    let head = html! { th.text { (rows[0][0]) } @for title in &rows[0][1..] { th { (title) } } };
    let body = html! {
        @for row in &rows[1..] { tr { th.text scope="row" { (row[0]) } @for cell in &row[1..] { td { (cell) } } } }
    };
    table(head, body)
}

pub fn draw(measured: &Latencies) -> Markup {
    let loads = html! {
        @if measured.latency.len() > 1 {
            (responsive("The time of a load, by the size of the data", |width| shapes(measured, width)))
        }
        p.hint {
            "Each shaded band is a cache as it was measured, and each dashed line an advertised size. "
            "Both axes are logarithmic. " (method(measured))
        }
        (table_of(&cache_rows(measured)))
    };
    html! {
        @if !measured.contradictions.is_empty() {
            div.callout.bad { b { (CONTRADICTED) } @for sentence in &measured.contradictions { div { (prose(sentence)) } } }
        }
        (section("What a program really gets", loads))
        @if !measured.hand_off.is_empty() {
            (section("Handing a cache line to another CPU", table_of(&hand_off_rows(measured))))
        }
    }
}
