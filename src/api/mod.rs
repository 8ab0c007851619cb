//! The library's public items. They are types of their own, so that the rest of the crate is free to change.

mod counts;
mod sharing;
mod topology;

use std::fmt::Display;
use std::fs::File;
use std::path::Path;

pub use self::counts::{Count, Level, count_per_cache, read_counts};
pub use self::sharing::{ContendedLine, LineAccess, Verdict, read_contended_lines};
pub use self::topology::{Cache, CacheKind, caches};
use crate::sys::describe_error;

/// What failed. Its text says why and what to do about it, and may have several lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(problem: impl Display) -> Self {
        Self(problem.to_string())
    }

    /// `problem` completes a sentence that starts with the file's name.
    fn in_file(path: &Path, problem: impl Display) -> Self {
        Self(format!("{} {problem}", path.display()))
    }
}

fn open(path: &Path) -> Result<File, Error> {
    File::open(path).map_err(|error| Error::in_file(path, format!("cannot be opened: {}", describe_error(&error))))
}
