//! A proposed declaration as text.

use std::io::{self, Write};

use super::text::{printable, wrapped};
use crate::report::declaration::Declaration;

/// Writes the code between its introduction and the steps that go with it. The code is never wrapped, so that it can be
/// pasted.
pub fn write(out: &mut dyn Write, declaration: &Declaration, indent: &str) -> io::Result<()> {
    writeln!(out, "{}", wrapped(&declaration.introduction(), indent, indent))?;
    for line in declaration.text.lines() {
        writeln!(out, "{}", format!("{indent}    {}", printable(line)).trim_end())?;
    }
    match declaration.steps.is_empty() {
        true => Ok(()),
        false => write!(out, "\n{}", wrapped(&declaration.steps.join(" "), indent, indent)),
    }
}
