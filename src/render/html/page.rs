//! The frame that every page has, and the pieces that pages are made of.
//!
//! maud escapes markup. Text from outside also goes through [`name`] or [`prose`], which make control characters
//! visible and stop right-to-left text from reordering what surrounds it.

use std::io::{self, Write};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::render::said::Said;
use crate::render::text::{printable, with_separators};
use crate::report::stat::SYSTEM_WIDE;

/// With this content security policy, even a bug in escaping could not run a script or fetch anything.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";

const STYLE: &str = concat!(include_str!("style.css"), include_str!("drawings.css"));

pub struct Page<'a> {
    pub title: &'a str,
    /// The command line that made the page.
    pub command: &'a str,
    pub notes: &'a [String],
}

impl Page<'_> {
    pub fn write(&self, out: &mut dyn Write, body: Markup) -> io::Result<()> {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    // Without an icon, a browser asks the server for one.
                    link rel="icon" href="data:,";
                    title { (printable(self.title)) " · percache" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    (super::svg::patterns())
                    header {
                        p.brand { "percache" }
                        h1 { (name(self.title)) }
                        pre.command { (name(self.command)) }
                    }
                    main {
                        (body)
                        @if !self.notes.is_empty() {
                            (section("Notes", notes(self.notes)))
                        }
                    }
                    footer { "Made by percache " (env!("CARGO_PKG_VERSION")) }
                }
            }
        };
        writeln!(out, "{}", page.into_string())
    }
}

pub fn name(text: &str) -> Markup {
    html! { @if text.is_ascii() { (printable(text)) } @else { bdi { (printable(text)) } } }
}

/// Renders a sentence, with the parts in backquotes as code.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (index, span) in text.replace('\n', " ").split('`').enumerate() {
            @if index % 2 == 1 { code { (name(span)) } } @else { (name(span)) }
        }
    }
}

fn notes(texts: &[String]) -> Markup {
    let mut said = Said::default();
    html! { ul.notes { @for text in texts { li { (prose(&said.without_repeats(text))) } } } }
}

pub fn section(title: &str, body: Markup) -> Markup {
    html! { section { h2 { (name(title)) } (body) } }
}

/// The headline figures, each with its label.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! { dl.facts { @for (label, value) in facts { div { dt { (label) } dd { (name(&value)) } } } } }
}

/// A table that scrolls sideways where the screen is too narrow. Cells stand to the right, unless of class `text`.
pub fn table(head: Markup, rows: Markup) -> Markup {
    html! { div.scroll tabindex="0" { table { thead { tr { (head) } } tbody { (rows) } } } }
}

/// Stands where a figure would. The page must also give the reason in print, since a phone shows no tooltip.
pub fn missing(reason: &str) -> Markup {
    html! { span.missing title=(printable(reason)) { "n/a" } }
}

/// Returns a report's subject as words for a title, replacing perf's "system wide".
pub fn target(subject: &str) -> &str {
    if subject == SYSTEM_WIDE { "the whole machine" } else { subject }
}

pub fn count(count: u64) -> String {
    with_separators(&count.to_string())
}

/// Formats a number with about three digits and an SI prefix, for where there is little room.
pub fn brief(value: f64) -> String {
    let prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (size, prefix) = prefixes.into_iter().find(|(size, _)| value.abs() >= size * 0.9995).unwrap_or((1.0, ""));
    let scaled = value / size;
    let decimals = match scaled.abs() {
        _ if value.fract() == 0.0 && size == 1.0 => 0,
        1000.0.. | ..0.001 => return format!("{value:.1e}"),
        99.95.. => 0,
        9.995.. => 1,
        0.9995.. => 2,
        0.01.. => 3,
        _ => 4,
    };
    format!("{scaled:.decimals$}{prefix}")
}

/// Nanoseconds in the unit that suits them.
pub fn duration(nanoseconds: u64) -> String {
    match nanoseconds as f64 / 1e9 {
        0.0 => "0 s".to_owned(),
        seconds @ 100.0.. => format!("{} s", count(seconds.round() as u64)),
        seconds @ 0.9995.. => format!("{} s", brief(seconds)),
        seconds @ 0.0009995.. => format!("{} ms", brief(seconds * 1e3)),
        seconds => format!("{} µs", brief(seconds * 1e6)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brief_figures_keep_three_digits() {
        let values = [0.0, 7.0, 0.0421, 1.234, 99.96, 999.7, 12_345.0, -2.5e9, 0.00002, 3e20];
        assert_eq!(
            values.map(brief),
            ["0", "7", "0.042", "1.23", "100", "1.00k", "12.3k", "-2.50G", "2.0e-5", "3.0e20"]
        );
        assert_eq!([1_500, 20_000_000, 3_600_000_000_000].map(duration), ["1.50 µs", "20 ms", "3,600 s"]);
    }

    #[test]
    fn text_from_outside_stays_text() {
        assert_eq!(
            prose("<b>\x1b `a&b` \u{202e}").into_string(),
            "&lt;b&gt;\\u{1b} <code>a&amp;b</code><bdi> \\u{202e}</bdi>"
        );
    }
}
