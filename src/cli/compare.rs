//! `percache compare`

use clap::{ArgMatches, Command};

use crate::machine::Machine;
use crate::table::Tables;

pub const ABOUT: &str = "Show what changed between two commands or two recordings";

pub fn describe(command: Command) -> Command {
    command
}

pub fn run(_: &ArgMatches, _: &Machine, _: &Tables) -> anyhow::Result<u8> {
    anyhow::bail!("compare is not built yet")
}
