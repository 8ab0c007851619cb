//! A contended line as its bytes, with the fields over them and a lane for each thread under them.

use std::ops::Range;

use maud::{Markup, html};

use super::scale::key;
use super::svg::{fitted, responsive_within, text_width, tooltip};
use crate::render::c2c::line_map::{AccessType, MAX_LANES, Mark, bytes, fields, lanes, shared_start};
use crate::report::findings::{Finding, LineAccess};

/// The drawing's width on a desktop, where it stands beside the source code.
const WIDTH: u32 = 580;
const LABEL_HEIGHT: u32 = 15;
const BYTE_HEIGHT: u32 = 20;
const LANE_HEIGHT: u32 = 44;

pub struct CacheLine<'a> {
    finding: &'a Finding,
    size: u64,
    /// Each with its label.
    lanes: Vec<(String, Vec<Mark>)>,
    lanes_left_out: usize,
    /// From left to right.
    fields: Vec<(Range<u64>, String)>,
}

impl<'a> CacheLine<'a> {
    /// `letter` gives the label of an access's place in the source.
    pub fn new(finding: &'a Finding, size: u64, letter: &dyn Fn(&LineAccess) -> Option<char>) -> Self {
        let mut lanes = lanes(finding, size, letter);
        let lanes_left_out = lanes.len().saturating_sub(MAX_LANES);
        lanes.truncate(MAX_LANES);
        Self { finding, size, lanes, lanes_left_out, fields: fields(finding, size) }
    }

    /// Returns each field's label, left edge and row. A label is raised above any that it would overlap.
    fn labels(&self, x: &dyn Fn(u64) -> f64, width: u32) -> Vec<(String, f64, u32)> {
        let mut placed: Vec<(String, f64, u32)> = Vec::new();
        let shared = shared_start(&self.fields);
        for (number, (bytes, name)) in self.fields.iter().enumerate().rev() {
            let text = fitted(&name[if number == 0 { 0 } else { shared }..], width - 8);
            let left = (x(bytes.start) + 4.0).min(f64::from(width.saturating_sub(text_width(&text))));
            let right = left + f64::from(text_width(&text) + 6);
            let level = placed.iter().filter(|(_, other, _)| *other < right).map(|(.., level)| level + 1).max();
            placed.push((text, left, level.unwrap_or(0)));
        }
        placed.reverse();
        placed
    }

    fn shapes(&self, width: u32) -> (u32, Markup) {
        let pitch = f64::from(width - 2) / self.size as f64;
        let x = |byte: u64| (10.0 * (1.0 + byte as f64 * pitch)).round() / 10.0;
        let span = |(first, end): (u64, u64)| format!("{:.1}", x(end) - x(first));
        let labels = self.labels(&x, width);
        let top = labels.iter().map(|(.., level)| (level + 1) * LABEL_HEIGHT + 12).max().unwrap_or(1);
        let lanes_top = top + BYTE_HEIGHT + 20;
        let height = lanes_top + self.lanes.len() as u32 * LANE_HEIGHT + 2;
        let mut touched: Vec<(AccessType, (u64, u64))> =
            self.finding.accesses.iter().map(|access| (AccessType::of(access), bytes(access, self.size))).collect();
        touched.sort_unstable();
        touched.dedup();
        let every = |least_pixels: f64| ((least_pixels / pitch).ceil() as usize).next_power_of_two();
        let ticks = |step: usize, y: u32| -> String {
            (0..self.size).step_by(step).skip(1).map(|byte| format!("M{} {y}v{BYTE_HEIGHT}", x(byte))).collect()
        };
        let shapes = html! {
            @for ((bytes, name), (text, left, level)) in self.fields.iter().zip(&labels) {
                @let baseline = top - 14 - level * LABEL_HEIGHT;
                g.field {
                    (tooltip(name))
                    path d={ "M" (x(bytes.start)) " " (baseline - 10) "V" (top - 2) "m0 -5H" (x(bytes.end) - 2.0) "v5" } {}
                    text x=(left) y=(baseline) { (text) }
                }
            }
            rect.track x="1" y=(top) width=(width - 2) height=(BYTE_HEIGHT) {}
            @for (kind, bytes) in touched {
                rect class=(kind.class()) x=(x(bytes.0)) y=(top) width=(span(bytes)) height=(BYTE_HEIGHT) {}
            }
            path.bytes d=(ticks(every(2.5), top)) {}
            rect.outline x="1" y=(top) width=(width - 2) height=(BYTE_HEIGHT) {}
            @for byte in (0..self.size).step_by(every(40.0)) { text.soft x=(x(byte)) y=(top + BYTE_HEIGHT + 13) { (byte) } }
            text.soft.end x=(width - 1) y=(top + BYTE_HEIGHT + 13) { (self.size - 1) }
            @for (lane, (label, marks)) in (0..).zip(&self.lanes) {
                @let y = lanes_top + lane * LANE_HEIGHT + LANE_HEIGHT - BYTE_HEIGHT;
                g.lane {
                    text x="1" y=(y - 5) { (fitted(label, width)) }
                    rect.track x="1" y=(y) width=(width - 2) height=(BYTE_HEIGHT) {}
                    path.rule d=(ticks(every(5.0).max(8), y)) {}
                    @for mark in marks {
                        @let (first, end) = mark.bytes;
                        @let letters: String = mark.letters.iter().collect();
                        @let texts = [format!("{} {letters}", mark.kind.word()), letters];
                        @let later = marks.iter().filter(|other| other.bytes.1 > end);
                        @let next = later.map(|other| other.bytes.0).min().unwrap_or(self.size);
                        g class=(mark.kind.class()) {
                            (tooltip(&format!("{label}\n{} of bytes {first}-{}", mark.kind.word(), end - 1)))
                            rect x=(x(first)) y=(y) width=(span(mark.bytes)) height=(BYTE_HEIGHT) rx="2" {}
                            @if let Some(text) = texts.iter().find(|text| f64::from(text_width(text) + 2) <= x(end) - x(first)) {
                                text.middle x=(format!("{:.1}", x(first).midpoint(x(end)))) y=(y + 14) { (text.trim_end()) }
                            } @else if f64::from(text_width(&texts[1]) + 4) <= x(next) - x(end) {
                                text.beside-mark x=(x(end) + 2.0) y=(y + 14) { (texts[1]) }
                            }
                        }
                    }
                }
            }
        };
        (height, shapes)
    }

    pub fn draw(&self) -> Markup {
        let description = format!("The {} bytes of the cache line, and which thread touches which", self.size);
        html! {
            (responsive_within(WIDTH, &description, |width| self.shapes(width)))
            div.legend { (key("write", "written")) (key("read", "only read")) (key("track", "no sample")) }
            @if self.finding.accesses.iter().any(|access| access.size.is_none()) {
                p.hint { "Where the size of an access is unknown, only its first byte is marked." }
            }
            @if self.lanes_left_out > 0 { p.hint { (self.lanes_left_out) " more rows are not drawn." } }
        }
    }
}
