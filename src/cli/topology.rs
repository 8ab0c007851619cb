//! `percache topology`

use clap::Args;

use super::flags::{Format, ReportFlags};
use super::output::Output;
use crate::machine::{Machine, Parts};
use crate::render;
use crate::report::topology::TopologyReport;

#[derive(Args, Debug)]
#[command(after_help = "Example:\n  percache topology --format json | jq '.caches[] | select(.level == 3)'")]
pub struct TopologyArgs {
    #[command(flatten)]
    report: ReportFlags,
}

pub fn run(args: &TopologyArgs, machine: &Machine) -> anyhow::Result<()> {
    let topology = machine.topology(Parts::ALL)?;
    let report = TopologyReport {
        model: machine.model_name(),
        cpu_id: machine.cpu_id(None).map(|id| id.to_string()),
        topology: &topology,
    };
    Output::file_or_standard_output(args.report.output.as_deref())?.send(|out| {
        match args.report.format.unwrap_or_default() {
            Format::Text => render::topology::text(out, &report),
            Format::Json => render::topology::json(out, &report),
        }
    })
}
