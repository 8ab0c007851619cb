//! `percache doctor`

use clap::Args;

use super::flags::ReportFlags;
use super::output::Output;
use crate::machine::Machine;
use crate::table::Tables;
use crate::{doctor, render};

#[derive(Args, Debug)]
#[command(after_help = "Example:\n  percache doctor")]
pub struct DoctorArgs {
    #[command(flatten)]
    report: ReportFlags,
}

pub fn run(args: &DoctorArgs, machine: &Machine, tables: &Tables) -> anyhow::Result<()> {
    let wants_json = args.report.wants_json("doctor")?;
    let diagnosis = doctor::diagnose(machine, tables);
    Output::file_or_standard_output(args.report.output.as_deref())?.send(|out| match wants_json {
        false => render::doctor::text(out, &diagnosis),
        true => render::json_document(out, &diagnosis),
    })
}
