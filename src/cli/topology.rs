//! `percache topology`

use clap::Args;

use super::flags::{Format, ReportFlags, command_line};
use super::input::Input;
use super::output::Output;
use super::progress::Bar;
use crate::analysis::counts::recording::recorded_machine;
use crate::commands::latency;
use crate::machine::{Machine, Parts};
use crate::render;
use crate::report::topology::TopologyReport;

#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  percache topology --measure\n  percache topology --format html -o machine.html\n  percache topology --format json | jq '.caches[] | select(.level == 3)'"
)]
pub struct TopologyArgs {
    /// Show the machine of this recording
    #[arg(short, long, value_name = "FILE")]
    input: Option<std::path::PathBuf>,
    /// Measure the real cache sizes and the time to pass a cache line between CPUs. It takes under ten seconds
    #[arg(long, conflicts_with = "input")]
    measure: bool,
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
    let mut output = Output::file_or_standard_output(args.report.output.as_deref())?;
    let measure = || {
        let bar = Bar::of_measuring();
        latency::measure(machine, &|share| bar.show((1000.0 * share) as u64, 1000))
    };
    let measured = args.measure.then(measure).transpose()?;
    output.send(|out| match args.report.format.unwrap_or_default() {
        Format::Text => {
            render::topology::text(out, &report)?;
            measured.iter().try_for_each(|measured| render::latency::text(out, measured))
        }
        Format::Json => render::topology::json(out, &report, measured.as_ref()),
        Format::Html => render::html::topology::write(out, &report, measured.as_ref(), &command_line()),
    })
}
