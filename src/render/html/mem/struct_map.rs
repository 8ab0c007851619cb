//! A struct drawn across its cache lines and coloured by heat, as it is and as it is proposed.
//!
//! Each cache line is a row. A run of rows that one unused member fills is folded into a single row, so that a large
//! buffer does not push the hot members apart.

use std::ops::Range;

use maud::{Markup, html};

use crate::render::html::page::name;
use crate::render::html::scale::{HEAT, Scale, key, legend};
use crate::render::html::svg::{fitted, responsive_within, tooltip};
use crate::render::text::many;
use crate::report::declaration::{HotStruct, Part, PartKind, StructLayout};

/// The width of one layout on a desktop, where two stand side by side.
const WIDTH: u32 = 500;
/// The room for each row's offset.
const LEFT: u32 = 44;
const ROW_HEIGHT: u32 = 30;
const MAX_ROWS: usize = 24;

struct Map<'a> {
    layout: &'a StructLayout,
    line_size: u64,
    /// How far into its first cache line the struct starts.
    start: u64,
    scale: Scale,
}

fn is_used(part: &Part) -> bool {
    part.heat.as_ref().is_some_and(|heat| heat.hot || heat.percent > 0.0)
}

fn label(part: &Part) -> &str {
    let unnamed = if part.kind == PartKind::Hole { "" } else { part.type_name.as_deref().unwrap_or("") };
    part.name.as_deref().unwrap_or(unnamed)
}

fn description(part: &Part) -> String {
    let what = match (part.kind, &part.type_name) {
        (PartKind::Hole, _) => "A hole".to_owned(),
        (_, Some(type_name)) if part.name.is_some() => format!("{}: {type_name}", label(part)),
        _ => label(part).to_owned(),
    };
    let heat = part.heat.as_ref().filter(|_| is_used(part)).map(|heat| format!("\nWaits: {:.1}%", heat.percent));
    format!("{what}\n{} at offset {}{}", many(part.size, "byte"), part.offset, heat.unwrap_or_default())
}

impl Map<'_> {
    /// A part's bytes, counted from the start of the struct's first cache line.
    fn bytes(&self, part: &Part) -> Range<u64> {
        let first = self.start.saturating_add(part.offset);
        first..first.saturating_add(part.size)
    }

    /// The cache lines of each row. Only a row that lies wholly inside one part has several.
    fn rows(&self) -> impl Iterator<Item = Range<u64>> {
        let lines = self.start.saturating_add(self.layout.size).div_ceil(self.line_size);
        let row = move |line: u64| {
            let covers = |bytes: &Range<u64>| bytes.start <= line * self.line_size && line < bytes.end / self.line_size;
            let filled = self.layout.parts.iter().map(|part| self.bytes(part)).find(covers);
            (line < lines).then(|| line..filled.map_or(line + 1, |bytes| bytes.end / self.line_size))
        };
        std::iter::successors(row(0), move |last| row(last.end))
    }

    fn class(&self, part: &Part) -> &'static str {
        match (&part.heat, part.kind) {
            // A hot member stands out even if no sample waits at it, because another member brought its line in.
            (Some(heat), _) if is_used(part) => HEAT[self.scale.step(heat.percent).max(2 * usize::from(heat.hot))],
            (_, PartKind::Hole | PartKind::Padding) => "spare",
            _ => "cold",
        }
    }

    fn shapes(&self, width: u32) -> (u32, Markup) {
        let pitch = f64::from(width - LEFT - 1) / self.line_size as f64;
        let rows: Vec<Range<u64>> = self.rows().take(MAX_ROWS).collect();
        let shapes = html! {
            @for (row, lines) in (0..).zip(&rows) {
                @let (y, first) = (row * ROW_HEIGHT + 1, lines.start * self.line_size);
                text.soft.end x=(LEFT - 6) y=(y + 17) { (first) }
                rect.neighbour x=(LEFT) y=(y) width=(width - LEFT - 1) height=(ROW_HEIGHT - 4) {}
                @for part in &self.layout.parts {
                    @let bytes = self.bytes(part);
                    @let (from, to) = (bytes.start.max(first), bytes.end.min(first.saturating_add(self.line_size)));
                    @if from < to {
                        @let (x, room) = (f64::from(LEFT) + (from - first) as f64 * pitch, (to - from) as f64 * pitch);
                        @let text = match lines.end - lines.start {
                            1 => label(part).to_owned(),
                            folded => format!("{} ({})", label(part), many(folded, "cache line")),
                        };
                        g class=(self.class(part)) {
                            (tooltip(&description(part)))
                            rect x=(format!("{x:.1}")) y=(y) width=(format!("{room:.1}")) height=(ROW_HEIGHT - 4) {}
                            text x=(format!("{:.1}", x + 2.0)) y=(y + 17) { (fitted(&text, room as u32 - 2.min(room as u32))) }
                        }
                    }
                }
            }
        };
        (rows.len() as u32 * ROW_HEIGHT, html! { g.members { (shapes) } })
    }

    /// The hot members in words, since a narrow member has no room for its name and a phone shows no tooltip.
    fn caption(&self) -> String {
        let used: Vec<&Part> =
            self.layout.parts.iter().filter(|part| part.heat.as_ref().is_some_and(|heat| heat.hot)).collect();
        let listed: Vec<String> = used.iter().map(|part| format!("{} at {}", label(part), part.offset)).collect();
        let mut caption = if used.is_empty() { String::new() } else { format!("Hot: {}. ", listed.join(", ")) };
        if self.start > 0 {
            caption += &format!("It starts {} into a cache line. ", many(self.start, "byte"));
        }
        if self.rows().nth(MAX_ROWS).is_some() {
            caption += "Its later cache lines are not drawn.";
        }
        caption
    }

    fn draw(&self, when: &str) -> Markup {
        let title = format!("{when}{}, {}", self.layout.name, many(self.layout.size, "byte"));
        html! {
            figure {
                h3 { (name(&title)) }
                (responsive_within(WIDTH, &format!("{title}, with a row for each cache line"), |width| self.shapes(width)))
                figcaption.hint { (name(&self.caption())) }
            }
        }
    }
}

pub fn draw(hot: &HotStruct) -> Markup {
    let heats = || hot.before.parts.iter().filter_map(|part| Some(part.heat.as_ref()?.percent));
    let scale = Scale::of(heats());
    let map = |layout, start: Option<u64>| Map { layout, line_size: hot.line_size, start: start.unwrap_or(0), scale };
    let keys =
        html! { (key("cold", "not used")) (key("absent", "hole or padding")) (key("neighbour", "other objects")) };
    html! {
        div.pair {
            (map(&hot.before, hot.start).draw(if hot.after.is_empty() { "" } else { "Before: " }))
            div {
                @for (number, layout) in hot.after.iter().enumerate() {
                    (map(layout, hot.start_after.filter(|_| number == 0)).draw("After: "))
                }
            }
        }
        (legend("0", &format!("{:.0}%", heats().fold(0.0, f64::max)), "(how much the program waits for a member)", keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_that_one_member_fills_share_a_row() {
        let part = |offset, size| Part {
            kind: PartKind::Member,
            name: None,
            type_name: None,
            offset,
            size,
            bits: None,
            heat: None,
        };
        let parts = vec![part(0, 8), part(8, 1000), part(1008, 16)];
        let layout = &StructLayout { name: "order".to_owned(), size: 1024, alignment: None, parts };
        let rows =
            |start| Map { layout, line_size: 64, start, scale: Scale::of([].into_iter()) }.rows().collect::<Vec<_>>();
        assert_eq!(rows(0), [0..1, 1..15, 15..16]);
        assert_eq!(rows(16), [0..1, 1..16, 16..17]);
    }
}
