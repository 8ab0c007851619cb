//! `percache serve`

use clap::{ArgMatches, Command};

use crate::machine::Machine;
use crate::table::Tables;

pub const ABOUT: &str = "Serve counters to Prometheus";

pub fn describe(command: Command) -> Command {
    command
}

pub fn run(_: &ArgMatches, _: &Machine, _: &Tables) -> anyhow::Result<u8> {
    anyhow::bail!("serve is not built yet")
}
