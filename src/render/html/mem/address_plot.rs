//! A finding's samples as a plot of address against time.
//!
//! A scan shows as ramps, and random access as a cloud. A stride shows as a cloud too, because the loop turns thousands
//! of times between two samples. So a loop that jumps gets a second plot, of each address's offset within the jump. For
//! a walk down a matrix's columns that offset is the column, and it rises steadily. Where the loop never uses the bytes
//! that it jumps over, it is a level line.

use maud::{Markup, html};

use crate::render::html::page::duration;
use crate::render::html::svg::responsive_within;
use crate::render::text::bytes;
use crate::report::locality::{Finding, Point};

/// The width of one plot on a desktop, where two stand side by side.
const WIDTH: u32 = 500;
const HEIGHT: u32 = 190;
/// The room for the labels of the axes.
const LEFT: u32 = 80;
const BOTTOM: u32 = 20;
const TOP: u32 = 8;
/// The most stretches without a sample that are cut out of the axis of addresses.
const MAX_CUTS: usize = 3;

/// An axis of addresses from which the wide empty stretches are cut, such as the one between the heap and a mapping.
#[derive(Debug, PartialEq)]
struct AddressAxis {
    /// The first and the last address of each stretch that is kept, in order.
    stretches: Vec<(u64, u64)>,
}

impl AddressAxis {
    fn new(points: &[Point], line_size: u64) -> Self {
        let mut addresses: Vec<u64> = points.iter().map(|point| point.address).collect();
        addresses.sort_unstable();
        let mut axis =
            Self { stretches: addresses.first().zip(addresses.last()).map(|(a, b)| (*a, *b)).into_iter().collect() };
        for _ in 0..MAX_CUTS {
            let within =
                |pair: &&[u64]| axis.stretches.iter().any(|&(first, last)| first <= pair[0] && pair[1] <= last);
            let Some(&[below, above]) = addresses.windows(2).filter(within).max_by_key(|pair| pair[1] - pair[0]) else {
                break;
            };
            let (gap, rest) = (above - below, axis.length() - (above - below));
            if gap / 4 <= rest || rest < line_size {
                break;
            }
            let cut = axis.stretches.partition_point(|&(_, last)| last < above);
            let (first, last) = axis.stretches[cut];
            axis.stretches.splice(cut..=cut, [(first, below), (above, last)]);
        }
        axis
    }

    fn length(&self) -> u64 {
        self.stretches.iter().map(|(first, last)| last - first).sum()
    }

    fn position(&self, address: u64) -> u64 {
        self.stretches.iter().map(|&(first, last)| address.clamp(first, last) - first).sum()
    }
}

struct Plot<'a> {
    title: &'a str,
    /// The seconds and the bytes of each dot.
    dots: Vec<(f64, u64)>,
    /// The bytes at the top of the axis.
    top: u64,
    /// Where the axis is cut.
    cuts: Vec<u64>,
}

impl Plot<'_> {
    fn shapes(&self, width: u32) -> (u32, Markup) {
        let seconds = self.dots.iter().map(|&(seconds, _)| seconds).fold(0.0, f64::max);
        let (across, up) = (width - LEFT - 1, HEIGHT - BOTTOM - TOP);
        // The dots keep a few pixels from the frame, so that a level line at 0 can be seen.
        let x = |time: f64| f64::from(LEFT + 4) + f64::from(across - 8) * time / seconds.max(f64::MIN_POSITIVE);
        let y = |bytes: u64| f64::from(TOP + up - 4) - f64::from(up - 8) * bytes as f64 / self.top.max(1) as f64;
        let dots: String =
            self.dots.iter().map(|&(time, bytes)| format!("M{:.1} {:.1}h0", x(time), y(bytes))).collect();
        let shapes = html! {
            rect.track x=(LEFT) y=(TOP) width=(across) height=(up) rx="3" {}
            @for &cut in &self.cuts { path.cut d=(format!("M{LEFT} {:.1}h{across}", y(cut))) {} }
            path.dots d=(dots) {}
            text.soft.end x=(LEFT - 5) y=(TOP + 9) { (bytes(self.top)) }
            text.soft.end x=(LEFT - 5) y=(TOP + up) { "0" }
            text.soft x=(LEFT) y=(HEIGHT - 5) { "0" }
            text.soft.middle x=(LEFT + across / 2) y=(HEIGHT - 5) { "time" }
            text.soft.end x=(width - 1) y=(HEIGHT - 5) { (duration((seconds * 1e9) as u64)) }
        };
        (HEIGHT, shapes)
    }

    fn draw(&self, caption: &str) -> Markup {
        html! {
            figure {
                h3 { (self.title) }
                (responsive_within(WIDTH, &format!("{}, against time", self.title), |width| self.shapes(width)))
                figcaption.hint { (caption) }
            }
        }
    }
}

fn addresses(points: &[Point], line_size: u64) -> Markup {
    let axis = AddressAxis::new(points, line_size);
    let cuts: Vec<u64> = axis.stretches.iter().skip(1).map(|&(first, _)| axis.position(first)).collect();
    let caption = format!(
        "Each dot is one of {} samples of one thread. Its height is its address, in bytes from the lowest one. A scan \
         makes ramps, and random access makes a cloud.{}",
        points.len(),
        if cuts.is_empty() { "" } else { " A dashed line marks a long stretch without samples." }
    );
    let dots = points.iter().map(|point| (point.seconds, axis.position(point.address))).collect();
    Plot { title: "Addresses over time", dots, top: axis.length(), cuts }.draw(&caption)
}

fn offsets(points: &[Point], stride: u64) -> Markup {
    let lowest = points.iter().map(|point| point.address).min().unwrap_or(0);
    let dots = points.iter().map(|point| (point.seconds, (point.address - lowest) % stride)).collect();
    let caption = "These are the same samples. A sloping line means that the loop comes back for the bytes that it \
         jumps over, and a level line means that it does not.";
    let title = format!("Offset within the stride of {}", bytes(stride));
    Plot { title: &title, dots, top: stride, cuts: Vec::new() }.draw(caption)
}

pub fn draw(finding: &Finding, line_size: u64) -> Markup {
    let jump = finding.stride.map(i64::unsigned_abs).filter(|&stride| stride >= line_size);
    html! {
        @if finding.points.len() > 1 {
            div.pair {
                (addresses(&finding.points, line_size))
                @if let Some(stride) = jump { (offsets(&finding.points, stride)) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(addresses: impl IntoIterator<Item = u64>) -> AddressAxis {
        let points: Vec<Point> = addresses.into_iter().map(|address| Point { seconds: 0.0, address }).collect();
        AddressAxis::new(&points, 64)
    }

    #[test]
    fn only_a_gap_that_would_flatten_the_plot_is_cut() {
        assert_eq!(axis((0..100).map(|row| 4096 * row)).stretches, [(0, 4096 * 99)]);
        assert_eq!(axis([0, 1 << 40]).stretches, [(0, 1 << 40)]);
        let far = 1 << 40;
        let cut = axis([1000, 2000, 3000, far, far + 1000]);
        assert_eq!(cut.stretches, [(1000, 3000), (far, far + 1000)]);
        assert_eq!([1000, 3000, far, far + 1000].map(|address| cut.position(address)), [0, 2000, 2000, 3000]);
        assert_eq!(axis([]).length(), 0);
    }
}
