//! `c2c --measure`

use clap::Args;

use crate::cli::flags::usage;
use crate::cli::notes::{NoteStyle, Notes};
use crate::cli::progress::Bar;
use crate::collect::sampling::Request;
use crate::collect::workload::Target;
use crate::commands::sharing_cost::{Experiment, FirstRun};
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::report::findings::Findings;
use crate::symbols::Search;
use crate::sys;

#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
pub struct MeasureFlag {
    /// Measure what sharing costs, by running the command again on one CPU and on all [default: 3 to 10 runs each]
    #[arg(long, value_name = "RUNS", num_args = 0..=1, require_equals = true, value_parser = clap::value_parser!(u16).range(2..=1000))]
    measure: Option<Option<u16>>,
}

/// Refuses the flag in the command `action`, which is `record` or `report`.
pub fn refuse_measure(action: &str) -> anyhow::Result<u8> {
    usage(format!(
        "--measure is not for `{action}`: it has to run the command again, and a recording cannot hold the \
         result\nUse the one-step form: percache c2c --measure -- COMMAND"
    ))
}

impl MeasureFlag {
    pub fn is_given(&self) -> bool {
        self.measure.is_some()
    }

    /// Refuses the flag for a run that cannot be repeated.
    pub fn check(&self, request: &Request) -> anyhow::Result<()> {
        let other = match &request.target {
            _ if !self.is_given() => return Ok(()),
            Target::Command if request.control.is_none() => return Ok(()),
            Target::Command => "--control",
            Target::Processes(_) => "-p/--pid",
            Target::Threads(_) => "-t/--tid",
            Target::Cpus(_) | Target::AllThreads => "-a, -C or -G",
        };
        usage(format!(
            "--measure cannot be used with {other}: it runs a command again, on one CPU and on all of them\nGive only \
             the command, as in: percache c2c --measure -- ./server"
        ))
    }

    /// Adds the measurement to the report, if it is wanted. If a signal stops it, returns the status to exit with.
    pub fn add_to(&self, report: &mut Findings, first: &FirstRun, search: &Search, is_quiet: bool) -> Option<u8> {
        let pairs = self.measure?.map(usize::from);
        let machine = Machine::local(sys::mount_private_tracefs);
        let notes = Notes::new(if is_quiet { NoteStyle::Silent } else { NoteStyle::Prose }, Vec::new());
        let bar = Bar::of_runs(!is_quiet);
        let progress = |done, planned| {
            if done == 0 {
                let limit = first.time_limit().as_secs();
                notes.print("", &format!("Repeating the command on all CPUs and on one, for at most {limit} s a run."));
            }
            bar.show(done, planned);
        };
        let tables = Tables::of(&machine);
        let experiment = Experiment { machine: &machine, tables: &tables, first, pairs, progress: &progress };
        let (cost, stopped) = experiment.measure(report, search);
        report.measured = Some(cost);
        stopped
    }
}
