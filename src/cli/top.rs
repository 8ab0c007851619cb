//! `percache top`

use clap::{ArgMatches, Command};

use crate::machine::Machine;
use crate::table::Tables;

pub const ABOUT: &str = "Watch the caches live";

pub fn describe(command: Command) -> Command {
    command
}

pub fn run(_: &ArgMatches, _: &Machine, _: &Tables) -> anyhow::Result<u8> {
    anyhow::bail!("top is not built yet")
}
