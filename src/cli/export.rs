//! `percache export`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::flags::{perf_style, usage};
use super::input::{DEFAULT_RECORDING, Input};
use super::notes::{NoteStyle, Notes};
use super::output::cannot_write;
use super::overwrite;
use super::samples::{SymbolFlags, progress};
use crate::collect::workload::exit_status;
use crate::commands::export::{ExportError, Exported, Job, export};
use crate::draft::is_standard_output;
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::perfdata::Destination;
use crate::render::text::many;

pub const ABOUT: &str = "Write a recording as Parquet";

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  percache export -i perf.data -o host1.parquet\n  \
    duckdb -c \"SELECT host, event, sum(count) FROM '*.parquet' WHERE event_copy = 0 GROUP BY ALL\"")]
struct ExportArgs {
    /// The recording, or - for standard input [default: a pipe, or perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The Parquet file, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The value of the host column [default: the name that was recorded]
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    host: Option<String>,
    /// Keep the recorded command's arguments, which may hold passwords
    #[arg(long)]
    with_arguments: bool,
    #[command(flatten)]
    symbols: SymbolFlags,
    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
}

fn host_name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("give a name")
}

pub fn describe(command: Command) -> Command {
    perf_style::<ExportArgs>(command)
}

pub fn run(matches: &ArgMatches, _: &Machine, _: &Tables) -> anyhow::Result<u8> {
    let args = ExportArgs::from_arg_matches(matches)?;
    let destination = match &args.output {
        path if !is_standard_output(path) => Destination::File(path.clone()),
        _ if std::io::stdout().is_terminal() => {
            return usage(format!(
                "-o {} would write Parquet to the terminal\nPipe it, or name a file.",
                args.output.display()
            ));
        }
        _ => Destination::StandardOutput,
    };
    let input = Input::choose(args.input.as_deref());
    let name = args.input.as_deref().unwrap_or(Path::new(DEFAULT_RECORDING)).to_string_lossy();
    let job = Job {
        destination: &destination,
        host: args.host.as_deref(),
        with_arguments: args.with_arguments,
        recording_name: (!input.is_standard_input()).then_some(&name),
        search: args.symbols.search()?,
        progress: if args.quiet { || None } else { progress },
    };
    let style = if args.quiet { NoteStyle::Silent } else { NoteStyle::Prose };
    let recording = input.open(Some(&args.output))?;
    if let Destination::File(path) = &destination {
        overwrite::spare_recordings_and_programs(path)?;
    }
    let Exported { rows, noun, notes } = match export(recording, job) {
        Ok(exported) => exported,
        Err(ExportError::Input(problem)) => return Err(input.complaint(problem)),
        Err(ExportError::Output(error)) => return Err(cannot_write(&destination, &error)),
        Err(ExportError::Stopped(signal)) => {
            Notes::new(style, Vec::new()).print("", &format!("Stopped. Nothing was written to {destination}."));
            return Ok(exit_status(None, Some(signal), true));
        }
    };
    let mut notes = Notes::new(style, notes);
    notes.print_new();
    notes.print("", &format!("Wrote {} to {destination}.", many(rows, noun)));
    Ok(0)
}
