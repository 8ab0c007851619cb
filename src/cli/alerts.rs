//! How `c2c` and `mem` send their findings to a pull request, and say what their gate decided.

use std::io::{self, Write};

use super::flags::ReportFlags;
use super::format::{AlertFormat, FindingsFormat};
use super::gate::exit_status;
use super::output::{Output, standard_streams_are_joined};
use super::repository::Repository;
use crate::render;
use crate::render::alerts::{Alerts, Checkout, github, markdown, sarif};
use crate::render::text::wrapped;
use crate::report::findings::{Gate, GateOutcome};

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

/// Whether the report is Markdown on the same terminal or file as standard error. It holds the notes and the gate's
/// outcome, so those need not be printed again.
pub fn joins_standard_error(flags: &ReportFlags<FindingsFormat>) -> bool {
    flags.format == Some(FindingsFormat::Alerts(AlertFormat::Markdown))
        && flags.uses_standard_output()
        && standard_streams_are_joined()
}

/// Returns the exit status of a report that has been written. If the gate has something to say and the report is not
/// on the screen, says it on standard error too. `cannot_judge` is the report's reason, if it has one.
pub fn conclude(
    gate: Option<&Gate>,
    cannot_judge: Option<&str>,
    flags: &ReportFlags<FindingsFormat>,
) -> anyhow::Result<u8> {
    let Some(gate) = gate else { return Ok(0) };
    let status = exit_status(gate.outcome);
    if (status != 0 || !gate.unmatched.is_empty()) && !flags.prints_text() && !joins_standard_error(flags) {
        let reason = cannot_judge.filter(|_| gate.outcome == GateOutcome::CannotJudge).unwrap_or_default();
        Output::standard_error().send_to_any_reader(|out| {
            render::gate::write(out, gate)?;
            out.write_all(wrapped(reason, "", "").as_bytes())
        })?;
    }
    Ok(status)
}
