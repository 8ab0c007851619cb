//! `percache c2c`

mod gate;
pub mod report;

use clap::{ArgMatches, Command, FromArgMatches};

use super::flags::perf_style;

pub fn command(command: Command) -> Command {
    let report = Command::new("report").about("Show the contended lines of a recording");
    command.subcommand_required(true).subcommand(report.defer(perf_style::<report::ReportArgs>))
}

pub fn run(matches: &ArgMatches) -> anyhow::Result<u8> {
    match matches.subcommand() {
        Some(("report", matches)) => report::run(&FromArgMatches::from_arg_matches(matches)?),
        _ => unreachable!("clap requires one of the commands"),
    }
}
