//! `export`: a recording as Parquet, with its machine and its names in every row.
//!
//! `counts` and `accesses` make the rows for the two kinds of recording, which share one `schema`. Each row repeats the
//! host, the CPU model and the topology, so the files of many machines can be queried together without a join.

mod accesses;
mod counts;
mod position;
mod schema;
mod table;

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;

use parquet::errors::ParquetError;

use self::schema::Column;
use self::table::Table;
use crate::analysis::counts::recording::{Replay, ReplayError};
use crate::analysis::require_accesses;
use crate::draft::{Draft, Kind};
use crate::perfdata::walk::Opened;
use crate::perfdata::{Destination, PerfDataError};
use crate::recording::{Progress, Recording};
use crate::symbols::Search;
use crate::sys::Signals;

#[derive(Debug)]
pub enum ExportError {
    /// The recording cannot be read. The text completes a sentence that starts with its name.
    Input(String),
    Output(io::Error),
    /// The export was stopped by this signal.
    Stopped(i32),
}

impl From<ReplayError> for ExportError {
    fn from(error: ReplayError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<PerfDataError> for ExportError {
    fn from(error: PerfDataError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<ParquetError> for ExportError {
    fn from(error: ParquetError) -> Self {
        Self::Output(match error {
            ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
            other => io::Error::other(other),
        })
    }
}

pub struct Job<'a> {
    pub destination: &'a Destination,
    /// A host name to use instead of the recorded one.
    pub host: Option<&'a str>,
    /// Whether the `target` column keeps the arguments of the command, which may hold secrets.
    pub with_arguments: bool,
    pub recording_name: Option<&'a str>,
    pub search: Search,
    /// Makes a progress indicator for each pass over the samples.
    pub progress: fn() -> Option<Progress>,
}

pub struct Exported {
    pub rows: u64,
    /// What one row stands for: "count" or "sample".
    pub noun: &'static str,
    pub notes: Vec<String>,
}

enum Source {
    Counts(Box<Replay>),
    Accesses(Box<Recording>),
}

fn open(file: File, job: &Job) -> Result<Source, ExportError> {
    // `Opened` copies a pipe to a temporary file, so that it can be tried as each kind of recording in turn.
    let mut file = Opened::new(file)?.data.file;
    let again = file.rewind().and_then(|()| file.try_clone()).map_err(PerfDataError::Io)?;
    match Replay::open(again) {
        Err(ReplayError::Samples) => {}
        replay => return Ok(Source::Counts(replay?.into())),
    }
    let recording = Recording::open(file, (job.progress)())?;
    require_accesses(&recording).map_err(|error| ExportError::Input(error.to_string()))?;
    Ok(Source::Accesses(recording.into()))
}

pub fn export(file: File, job: Job) -> Result<Exported, ExportError> {
    let draft = match job.destination {
        Destination::File(path) => Draft::new(path, Kind::Export),
        _ => io::stdout().as_fd().try_clone_to_owned().map(File::from).map(Draft::direct),
    };
    let mut draft = draft.map_err(ExportError::Output)?;
    let source = open(file, &job)?;
    // Signals are caught so that the user can be told that nothing was written.
    let signals = draft.is_unpublished().then(Signals::take_over).transpose().map_err(ExportError::Output)?;
    let mut table = Table::new(draft.file().try_clone().map_err(ExportError::Output)?, signals)?;

    let (provenance, model, cpu_id) = match &source {
        Source::Counts(replay) => (&replay.provenance, &replay.machine.model, replay.machine.cpu_id.clone()),
        Source::Accesses(it) => {
            (&it.setting.provenance, &it.setting.model, it.setting.cpu.as_ref().map(|id| id.to_string()))
        }
    };
    let host = job.host.or(provenance.host.as_deref()).filter(|host| !host.is_empty());
    let nameless = host.is_none().then(|| "The recording does not name its host. Give one with --host.".to_owned());
    table.text_of_all(Column::Host, host);
    table.text_of_all(Column::Recording, job.recording_name);
    table.number_of_all(Column::RecordedAt, provenance.began);
    table.text_of_all(Column::CpuModel, model.as_deref());
    table.text_of_all(Column::CpuId, cpu_id.as_deref());

    let (noun, mut notes) = match source {
        Source::Counts(replay) => ("count", counts::put(*replay, job.with_arguments, &mut table)?),
        Source::Accesses(recording) => ("sample", accesses::put(&recording, job.search, &mut table)?),
    };
    notes.extend(nameless);
    let rows = table.finish(&notes)?;
    draft.publish().map_err(ExportError::Output)?;
    Ok(Exported { rows, noun, notes })
}
