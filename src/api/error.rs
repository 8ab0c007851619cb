//! The library's one error type, and the kind that each of the crate's own errors has in it.

use std::fmt::Display;
use std::path::Path;

use crate::analysis::contention::FindingsError;
use crate::analysis::counts::recording::ReplayError;
use crate::collect::counters::StatError;
use crate::event::EventError;
use crate::perfdata::PerfDataError;

/// What failed. Its text says why and what to do about it, and may have several lines.
///
/// The wording can change in any release, so a program that reacts to a failure should look at [`Error::kind`].
///
/// ```
/// let error = percache::read_contended_lines("no-such-file.data").unwrap_err();
/// assert_eq!(error.kind(), percache::ErrorKind::Io);
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    text: String,
}

/// The kinds of failure that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be opened or read, or a system call failed.
    Io,
    /// The file is not a recording, is damaged, or was written by a newer release.
    InvalidRecording,
    /// The recording is sound, but holds something else: counts instead of samples, for example.
    WrongRecording,
    /// The recording shows no contended line, but saw too little for that to prove anything.
    CannotJudge,
    /// The list of events is malformed, names an event that this machine lacks, or has a group that cannot be counted.
    InvalidEvent,
    /// This machine, or this user, can count none of the events.
    Unavailable,
    /// The machine or the recording does not describe the caches that were asked for.
    NoTopology,
}

impl Error {
    /// Which kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(super) fn new(kind: ErrorKind, problem: impl Display) -> Self {
        Self { kind, text: problem.to_string() }
    }

    /// `problem` completes a sentence that starts with the file's name.
    pub(super) fn in_file(kind: ErrorKind, path: &Path, problem: impl Display) -> Self {
        Self::new(kind, format_args!("{} {problem}", path.display()))
    }

    pub(super) fn of_counting(error: StatError) -> Self {
        let kind = match &error {
            StatError::Event(EventError::Tracefs { .. }) => ErrorKind::Unavailable,
            StatError::Event(_)
            | StatError::Metric(_)
            | StatError::Filter { .. }
            | StatError::GroupTooLarge { .. }
            | StatError::GroupAcrossCgroups(_) => ErrorKind::InvalidEvent,
            StatError::Sysfs(_) | StatError::Grouping(_) => ErrorKind::NoTopology,
            StatError::NothingToCount(_)
            | StatError::NeverScheduled(_)
            | StatError::TooFewDescriptors(_)
            | StatError::TooLittleLockedMemory => ErrorKind::Unavailable,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error)
    }

    pub(super) fn of_replay(path: &Path, error: ReplayError) -> Self {
        let kind = match &error {
            ReplayError::File(error) => kind_of_file_error(error),
            ReplayError::Samples | ReplayError::NoCounts(_) => ErrorKind::WrongRecording,
            ReplayError::NoMachine | ReplayError::Ungroupable { .. } => ErrorKind::NoTopology,
        };
        Self::in_file(kind, path, error)
    }

    pub(super) fn of_findings(path: &Path, error: FindingsError) -> Self {
        let kind = match &error {
            FindingsError::File(error) => kind_of_file_error(error),
            FindingsError::NoAccesses(_) => ErrorKind::WrongRecording,
        };
        Self::in_file(kind, path, error)
    }
}

fn kind_of_file_error(error: &PerfDataError) -> ErrorKind {
    match error {
        PerfDataError::Io(_) | PerfDataError::NoRoom(_) => ErrorKind::Io,
        _ => ErrorKind::InvalidRecording,
    }
}
