//! From a value to its colour and its words.

use maud::{Markup, html};

use super::page::{brief, name};
use crate::render::text::with_separators;

/// The classes of the heat scale, lowest first.
pub const HEAT: [&str; 8] = ["h0", "h1", "h2", "h3", "h4", "h5", "h6", "h7"];

/// A linear scale. It always includes 0, so that a small difference looks small.
#[derive(Clone, Copy)]
pub struct Scale {
    least: f64,
    most: f64,
}

impl Scale {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = values.fold((0.0, 0.0), |(least, most), value| (value.min(least), value.max(most)));
        Self { least, most }
    }

    /// From 0 to 1.
    pub fn share(self, value: f64) -> f64 {
        if self.most > self.least { (value - self.least) / (self.most - self.least) } else { 0.0 }
    }

    /// A position in [`HEAT`].
    pub fn step(self, value: f64) -> usize {
        ((self.share(value) * HEAT.len() as f64) as usize).min(HEAT.len() - 1)
    }

    pub fn class(self, value: f64) -> &'static str {
        HEAT[self.step(value)]
    }

    /// The same decimals for each value, so that a column lines up.
    pub fn in_full(self, value: f64) -> String {
        let largest = self.most.max(-self.least);
        let decimals = if largest > 0.0 { (3.0 - largest.log10().floor()).clamp(1.0, 8.0) } else { 0.0 };
        with_separators(&format!("{value:.*}", decimals as usize))
    }

    /// `keys` explain whatever else the drawing shows.
    pub fn legend(self, caption: &str, keys: Markup) -> Markup {
        legend(&brief(self.least), &brief(self.most), caption, keys)
    }
}

pub fn legend(least: &str, most: &str, caption: &str, keys: Markup) -> Markup {
    html! {
        div.legend {
            span { (least) span.ramp { @for class in HEAT { i class=(class) {} } } (most) " " (name(caption)) }
            (keys)
        }
    }
}

/// One entry of a legend.
pub fn key(class: &str, meaning: &str) -> Markup {
    html! { span { svg.swatch aria-hidden="true" { rect class=(class) width="100%" height="100%" {} } (name(meaning)) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_runs_from_zero_to_the_largest_value() {
        let scale = Scale::of([40.0, 80.0].into_iter());
        assert_eq!([0.0, 9.9, 10.0, 40.0, 80.0].map(|value| scale.step(value)), [0, 0, 1, 4, 7]);
        assert_eq!(Scale::of([0.0].into_iter()).step(0.0), 0);
        assert_eq!(Scale::of([-8.0, 8.0].into_iter()).step(0.0), 4);
        assert_eq!([0.5, 80.0].map(|value| scale.in_full(value)), ["0.50", "80.00"]);
    }
}
