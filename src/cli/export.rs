//! `percache export`

use clap::{ArgMatches, Command};

use crate::machine::Machine;
use crate::table::Tables;

pub const ABOUT: &str = "Write a recording as Parquet";

pub fn describe(command: Command) -> Command {
    command
}

pub fn run(_: &ArgMatches, _: &Machine, _: &Tables) -> anyhow::Result<u8> {
    anyhow::bail!("export is not built yet")
}
