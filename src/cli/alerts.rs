//! How `c2c` and `mem` send their findings to a pull request, and say what their gate decided.

use std::io::{self, Write};

use super::flags::ReportFlags;
use super::format::{AlertFormat, FindingsFormat};
use super::gate::exit_status;
use super::output::Output;
use super::repository::Repository;
use crate::render;
use crate::render::alerts::{Alerts, Checkout, github, markdown, sarif};
use crate::report::findings::Gate;

impl AlertFormat {
    /// `alerts` makes the model, given the repository that the current folder is in.
    pub fn write<'a>(self, out: &mut dyn Write, alerts: &dyn Fn(&dyn Checkout) -> Alerts<'a>) -> io::Result<()> {
        let alerts = alerts(&Repository::of_current_folder());
        match self {
            Self::Sarif => sarif::write(out, &alerts),
            Self::Markdown => markdown::write(out, &alerts, Repository::web_address().as_deref()),
            Self::Github => github::write(out, &alerts),
        }
    }
}

/// Returns the exit status of a report that has been written. If the gate has something to say and the report is not
/// text on the screen, says it on standard error too.
pub fn conclude(gate: Option<&Gate>, flags: &ReportFlags<FindingsFormat>) -> anyhow::Result<u8> {
    let Some(gate) = gate else { return Ok(0) };
    let status = exit_status(gate.outcome);
    let is_unseen = flags.format.unwrap_or_default() != FindingsFormat::default() || !flags.uses_standard_output();
    if is_unseen && (status != 0 || !gate.unmatched.is_empty()) {
        Output::standard_error().send_to_any_reader(|out| render::gate::write(out, gate))?;
    }
    Ok(status)
}
