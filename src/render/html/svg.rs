//! What the drawings have in common. Lengths are in CSS pixels, and colours come from classes.

use maud::{Markup, html};

use crate::render::text::printable;

/// The room in a section on a desktop, and on a phone.
const WIDE: u32 = 1040;
const NARROW: u32 = 340;
/// Of the 11-pixel fixed-width font that drawings use.
pub const CHARACTER_WIDTH: f64 = 6.7;

/// A drawing whose layout depends on its room. `draw` is given a width, and gives the height and the shapes.
/// The page holds a wide and a narrow version, and shows the one that suits the screen.
pub fn responsive(description: &str, draw: impl Fn(u32) -> (u32, Markup)) -> Markup {
    responsive_within(WIDE, description, draw)
}

/// For a drawing that has only `wide` pixels on a desktop.
pub fn responsive_within(wide: u32, description: &str, draw: impl Fn(u32) -> (u32, Markup)) -> Markup {
    html! {
        @for (class, width) in [("wide", wide), ("narrow", NARROW)] {
            @let (height, shapes) = draw(width);
            svg class=(class) viewBox={ "0 0 " (width) " " (height) } role="img" aria-label=(printable(description)) {
                (shapes)
            }
        }
    }
}

/// The fill of class `absent`.
pub fn patterns() -> Markup {
    html! {
        svg.patterns aria-hidden="true" {
            pattern #hatch width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                rect width="6" height="6" {}
                path d="M3 0V6" {}
            }
        }
    }
}

pub fn tooltip(text: &str) -> Markup {
    html! { title { @for (index, line) in text.split('\n').enumerate() { @if index > 0 { "\n" } (printable(line)) } } }
}

/// As much of the start of `text` as fits.
pub fn fitted(text: &str, width: u32) -> String {
    let (text, room) = (printable(text), (f64::from(width) / CHARACTER_WIDTH) as usize);
    match text.chars().count() > room {
        true if room < 2 => String::new(),
        true => text.chars().take(room - 1).chain(['…']).collect(),
        false => text.into_owned(),
    }
}

pub fn text_width(text: &str) -> u32 {
    (printable(text).chars().count() as f64 * CHARACTER_WIDTH).ceil() as u32
}

/// A share from 0 to 1 as a length, for a drawing that stretches.
pub fn stretch(share: f64) -> String {
    format!("{:.2}%", 100.0 * share.clamp(0.0, 1.0))
}

/// A bar for a table's cell.
pub fn bar(share: f64) -> Markup {
    html! { svg.bar aria-hidden="true" { rect.track width="100%" height="100%" {} rect width=(stretch(share)) height="100%" {} } }
}
