//! `percache mem`

mod args;
mod refused;
pub mod report;

use clap::Command;

/// For help and errors. `report` is taken out of the words before, since flags may stand on either side of it.
pub fn command(command: Command) -> Command {
    let report = Command::new("report").about(report::ABOUT).defer(super::flags::perf_style::<args::ReportArgs>);
    command.subcommand_required(true).subcommand(report)
}
