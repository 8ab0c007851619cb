//! `percache export`

use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::bail;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::flags::{perf_style, usage};
use super::input::{DEFAULT_RECORDING, Input};
use super::notes::{NoteStyle, Notes};
use super::output::ReaderLeft;
use super::samples::{SymbolFlags, progress};
use crate::export::{ExportError, Exported, Job, export};
use crate::machine::Machine;
use crate::perfdata::Destination;
use crate::render::text::many;
use crate::stat::exit_status;
use crate::sys::describe_error;
use crate::table::Tables;

pub const ABOUT: &str = "Write a recording as Parquet";

#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  percache export -i perf.data -o host1.parquet\n  \
    duckdb -c \"SELECT host, event, sum(count) FROM '*.parquet' WHERE event_copy = 0 GROUP BY ALL\"")]
struct ExportArgs {
    /// A recording of stat, mem or c2c, or - [default: a pipe, or perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The Parquet file, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The host column [default: the name that was recorded]
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    host: Option<String>,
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
        path if path != Path::new("-") => Destination::File(path.clone()),
        _ if std::io::stdout().is_terminal() => {
            return usage("-o - would write Parquet to the terminal\nPipe it, or name a file.");
        }
        _ => Destination::StandardOutput,
    };
    let input = Input::choose(args.input.as_deref());
    let name = args.input.as_deref().unwrap_or(Path::new(DEFAULT_RECORDING)).to_string_lossy();
    let job = Job {
        destination: &destination,
        host: args.host.as_deref(),
        recording_name: (!input.is_standard_input()).then_some(&name),
        search: args.symbols.search()?,
        progress: if args.quiet { || None } else { progress },
    };
    let style = if args.quiet { NoteStyle::Silent } else { NoteStyle::Prose };
    let Exported { rows, noun, notes } = match export(input.open(Some(&args.output))?, job) {
        Ok(exported) => exported,
        Err(ExportError::Input(problem)) => return Err(input.complaint(problem)),
        Err(ExportError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => return Err(ReaderLeft.into()),
        Err(ExportError::Output(error)) => bail!(
            "cannot write to {destination}: {}\n{}",
            describe_error(&error),
            match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "Make room there, or choose another file with -o.",
                _ => "Choose another file with -o.",
            }
        ),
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
