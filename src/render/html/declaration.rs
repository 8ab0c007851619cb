//! A proposed declaration on a page.

use maud::{Markup, html};

use super::page::{name, prose};
use crate::report::declaration::Declaration;

pub fn draw(declaration: &Declaration) -> Markup {
    html! {
        p { (prose(&declaration.introduction())) }
        pre.declaration { @for line in declaration.text.lines() { (name(line)) "\n" } }
        @if !declaration.steps.is_empty() { p.hint { (prose(&declaration.steps.join(" "))) } }
    }
}
