//! `percache doctor`

use std::ffi::OsString;

use clap::Args;

use super::failure::{CANNOT_JUDGE, FAILED_GATE};
use super::flags::{PlainFormat, ReportFlags, one_of};
use super::output::Output;
use crate::commands::doctor;
use crate::commands::self_test::{self, Layout};
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::render;
use crate::report::self_test::Outcome;

const LAYOUTS: [(&str, Layout); 2] = [("adjacent", Layout::Adjacent), ("padded", Layout::Padded)];

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  percache doctor\n  percache doctor --self-test")]
pub struct DoctorArgs {
    /// Run workloads with known cache behaviour, and check the counters and samplers against them
    #[arg(long)]
    self_test: bool,
    /// Be the workload that --self-test samples
    #[arg(long, hide = true, exclusive = true, value_parser = one_of(&LAYOUTS))]
    contend: Option<Layout>,
    #[command(flatten)]
    report: ReportFlags<PlainFormat>,
}

fn contender(layout: Layout) -> Vec<OsString> {
    let name = LAYOUTS.iter().find_map(|(name, known)| (*known == layout).then_some(*name));
    ["/proc/self/exe", "doctor", "--contend"].into_iter().chain(name).map(OsString::from).collect()
}

pub fn run(args: &DoctorArgs, machine: &Machine, tables: &Tables) -> anyhow::Result<u8> {
    if let Some(layout) = args.contend {
        self_test::contend(layout);
        return Ok(0);
    }
    let wants_json = args.report.wants_json("doctor")?;
    let mut output = Output::file_or_standard_output(args.report.output.as_deref())?;
    if !args.self_test {
        let diagnosis = doctor::diagnose(machine, tables);
        return output
            .send(|out| match wants_json {
                false => render::doctor::text(out, &diagnosis),
                true => render::json_document(out, &diagnosis),
            })
            .map(|()| 0);
    }
    let test = match self_test::run(machine, tables, &contender) {
        Ok(test) => test,
        Err(status) => return Ok(status),
    };
    output.send_to_any_reader(|out| match wants_json {
        false => render::self_test::text(out, &test),
        true => render::json_document(out, &test),
    })?;
    Ok(match [Outcome::Disagrees, Outcome::Agrees].map(|outcome| test.count(outcome)) {
        [0, 0] => CANNOT_JUDGE,
        [0, _] => 0,
        _ => FAILED_GATE,
    })
}
