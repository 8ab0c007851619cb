//! Names as cells of the rows that `-x` prints.
//!
//! Any program can choose the name of its threads, its cgroup and its symbols, and such rows are often opened in a
//! spreadsheet. A spreadsheet runs a cell that starts with `=`, `+`, `-` or `@` as a formula, even if the cell is
//! quoted, so an apostrophe is put before it. A tab or a carriage return also starts a formula, but [`printable`] has
//! already replaced those. A spreadsheet picks the comma or the semicolon as its separator by its locale, so what
//! follows either of them inside a name is treated as the start of a cell too.

use std::borrow::Cow;

use super::text::printable;

/// Some spreadsheets take the full-width forms as well.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const USUAL_SEPARATORS: [&str; 2] = [",", ";"];

#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub separator: &'a str,
    /// Leave names as they are, as perf does, because its clients compare them with the names that they gave.
    /// Control characters are still escaped, so a row is always one line.
    pub verbatim: bool,
}

impl Cells<'_> {
    /// For a layout that quotes as RFC 4180 does. A name that starts with `#` is quoted so that its row is not taken
    /// for a comment.
    pub fn quoted<'t>(&self, name: &'t str) -> Cow<'t, str> {
        if self.verbatim {
            return printable(name);
        }
        let ends_cell = |text: &str| USUAL_SEPARATORS.iter().any(|it| *it != self.separator && text.ends_with(it));
        match defused(printable(name), ends_cell, is_formula) {
            text if text.contains('"') || text.contains(self.separator) || text.starts_with('#') => {
                format!("\"{}\"", text.replace('"', "\"\"")).into()
            }
            text => text,
        }
    }

    /// For a layout without quoting, in which a name's own quotation mark must not open a quoted cell.
    pub fn unquoted<'t>(&self, name: &'t str) -> Cow<'t, str> {
        if self.verbatim {
            return printable(name);
        }
        let ends_cell = |text: &str| USUAL_SEPARATORS.iter().chain([&self.separator]).any(|it| text.ends_with(it));
        defused(printable(name), ends_cell, |cell| is_formula(cell) || cell.starts_with('"'))
    }
}

/// An import may drop the spaces and quotation marks in front of the sign.
fn is_formula(cell: &str) -> bool {
    cell.trim_start_matches(|c: char| c.is_whitespace() || c == '"').starts_with(FORMULA_SIGNS)
}

/// Puts an apostrophe at each place where a cell may start, if what follows it is unsafe.
fn defused<'t>(text: Cow<'t, str>, ends_cell: impl Fn(&str) -> bool, is_unsafe: impl Fn(&str) -> bool) -> Cow<'t, str> {
    let starts = text.char_indices().map(|(at, _)| at).filter(|&at| at == 0 || ends_cell(&text[..at]));
    let unsafe_starts: Vec<usize> = starts.filter(|&at| is_unsafe(&text[at..])).collect();
    unsafe_starts.into_iter().rev().fold(text, |mut text, at| {
        text.to_mut().insert(at, '\'');
        text
    })
}
