//! Lays out boxes within boxes, to fit a width.
//!
//! Each box has a natural width, which it would need to hold all its children in one row. Neighbouring boxes of similar
//! natural width are put in a grid with as many columns as fit. Each is then stretched to its column, and its own
//! children are laid out in the same way.

use maud::{Markup, html};

use super::svg::{fitted, responsive, text_width, tooltip};

const GAP: u32 = 5;
const LINE_HEIGHT: u32 = 14;
const VALUE_HEIGHT: u32 = 21;
const PIP_PITCH: u32 = 9;

#[derive(Default)]
pub struct Node {
    pub class: &'static str,
    /// The first is the title.
    pub lines: Vec<String>,
    /// Stands out, below the title.
    pub value: Option<String>,
    /// How many small squares end the box.
    pub pips: u32,
    pub tooltip: String,
    pub children: Vec<Node>,
}

impl Node {
    fn padding(&self) -> u32 {
        if self.children.iter().any(|child| !child.children.is_empty()) || self.pips > 0 { 7 } else { 4 }
    }

    /// Returns the width needed to hold all the children in one row. The title of a box with children does not count,
    /// since it is shortened to fit.
    fn natural_width(&self) -> u32 {
        let own = self.lines.iter().map(|line| text_width(line)).max().unwrap_or(0);
        let value = self.value.as_deref().map_or(0, |value| text_width(value) * 3 / 2);
        let inside = match self.children.len() as u32 {
            0 => own.max(value),
            count => self.children.iter().map(Self::natural_width).sum::<u32>() + GAP * (count - 1),
        };
        inside + 2 * self.padding()
    }

    /// Draws the box and its children. Returns its height and the shapes.
    fn draw(&self, (x, y): (u32, u32), width: u32) -> (u32, Markup) {
        let (padding, room) = (self.padding(), width.saturating_sub(2 * self.padding()));
        let (left, top) = (x + padding, y + padding.min(5));
        let value_height = if self.value.is_some() { VALUE_HEIGHT } else { 0 };
        let baseline = |line: usize| top + 11 + line as u32 * LINE_HEIGHT + if line > 0 { value_height } else { 0 };
        let below_text = top + self.lines.len() as u32 * LINE_HEIGHT + value_height;
        let pips_in_row = (room / PIP_PITCH).max(1);
        let pip = |number: u32| {
            let (column, row) = (number % pips_in_row, number / pips_in_row);
            format!("M{} {}h7v7h-7z", left + column * PIP_PITCH, below_text + 3 + row * PIP_PITCH)
        };
        let (inner_height, inner) = match self.children.is_empty() {
            true => (self.pips.div_ceil(pips_in_row) * PIP_PITCH, html! {}),
            false => arrange(&self.children, (left, below_text + 3), room),
        };
        let height = below_text - y + inner_height + if inner_height > 0 { 3 + padding } else { padding };
        let shapes = html! {
            g class=(self.class) {
                (tooltip(&self.tooltip))
                rect x=(x) y=(y) width=(width) height=(height) {}
                @for (number, line) in self.lines.iter().enumerate() {
                    text x=(left) y=(baseline(number)) { (fitted(line, room)) }
                }
                @if let Some(value) = &self.value { text.value x=(left) y=(baseline(0) + 19) { (value) } }
                @if self.pips > 0 { path d=((0..self.pips).map(pip).collect::<String>()) {} }
            }
            (inner)
        };
        (height, shapes)
    }
}

/// Neighbours of about one size share a grid, whose rows are as even as they can be.
fn arrange(nodes: &[Node], (x, top): (u32, u32), width: u32) -> (u32, Markup) {
    let sized: Vec<(&Node, u32)> = nodes.iter().map(|node| (node, node.natural_width())).collect();
    let (mut y, mut shapes) = (top, Vec::new());
    for alike in sized.chunk_by(|(_, left), (_, right)| *left.max(right) < 2 * left.min(right)) {
        let widest = alike.iter().map(|(_, natural)| *natural).max().unwrap_or(0);
        let rows = alike.len().div_ceil(((width + GAP) / (widest + GAP)).max(1) as usize);
        let columns = alike.len().div_ceil(rows);
        let edge = |column: u32| x + column * (width + GAP) / columns as u32;
        for row in alike.chunks(columns) {
            let mut tallest = 0;
            for (column, (node, _)) in (0..).zip(row) {
                let (height, shape) =
                    node.draw((edge(column), y), (edge(column + 1) - edge(column)).saturating_sub(GAP));
                tallest = tallest.max(height);
                shapes.push(shape);
            }
            y += tallest + GAP;
        }
    }
    ((y - top).saturating_sub(GAP), html! { @for shape in shapes { (shape) } })
}

pub fn draw(description: &str, roots: &[Node]) -> Markup {
    html! {
        div.boxes {
            (responsive(description, |width| {
                let (height, shapes) = arrange(roots, (1, 1), width - 2);
                (height + 2, shapes)
            }))
        }
    }
}
