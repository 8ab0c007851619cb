//! `percache topology`

use clap::Args;

use super::flags::{Format, ReportFlags, command_line};
use super::input::Input;
use super::output::Output;
use crate::analysis::counts::recording::recorded_machine;
use crate::machine::{Machine, Parts};
use crate::render;
use crate::report::topology::TopologyReport;

#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  percache topology --format html -o machine.html\n  percache topology --format json | jq '.caches[] | select(.level == 3)'"
)]
pub struct TopologyArgs {
    /// Show the machine of this recording
    #[arg(short, long, value_name = "FILE")]
    input: Option<std::path::PathBuf>,
    #[command(flatten)]
    report: ReportFlags,
}

pub fn run(args: &TopologyArgs, machine: &Machine) -> anyhow::Result<()> {
    args.report.check_page_destination()?;
    let (model, cpu_id, topology) = match args.input.as_deref().map(|path| Input::choose(Some(path))) {
        Some(input) => {
            let file = input.open(args.report.output.as_deref())?;
            let recorded = recorded_machine(file).map_err(|error| input.complaint(error))?;
            (recorded.model, recorded.cpu_id, recorded.topology.into())
        }
        None => (
            machine.model_name().map(str::to_owned),
            machine.cpu_id(None).map(|id| id.to_string()),
            machine.topology(Parts::ALL)?,
        ),
    };
    let report = TopologyReport { model: model.as_deref(), cpu_id, topology: &topology };
    Output::file_or_standard_output(args.report.output.as_deref())?.send(|out| {
        match args.report.format.unwrap_or_default() {
            Format::Text => render::topology::text(out, &report),
            Format::Json => render::topology::json(out, &report),
            Format::Html => render::html::topology::write(out, &report, &command_line()),
        }
    })
}
