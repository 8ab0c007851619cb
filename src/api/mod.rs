//! The library's public items. They are types of their own, so that the rest of the crate is free to change.

mod counts;
mod error;
mod sharing;
mod topology;

use std::fs::File;
use std::path::Path;

pub use self::counts::{Count, Level, count_per_cache, read_counts};
pub use self::error::{Error, ErrorKind};
pub use self::sharing::{ContendedLine, LineAccess, Verdict, read_contended_lines};
pub use self::topology::{Cache, CacheKind, caches};
use crate::sys::describe_error;

fn open(path: &Path) -> Result<File, Error> {
    File::open(path)
        .map_err(|error| Error::in_file(ErrorKind::Io, path, format!("cannot be opened: {}", describe_error(&error))))
}
