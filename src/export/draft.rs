//! An output file that takes its name only once it is whole.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::perfdata::Destination;

pub struct Draft {
    pub file: File,
    /// Its present name, which is removed on drop, and its final one. A pipe or a device has neither.
    names: Option<(TempPath, PathBuf)>,
}

impl Draft {
    pub fn new(destination: &Destination) -> io::Result<Self> {
        let direct = |file| Self { file, names: None };
        let Destination::File(path) = destination else {
            return io::stdout().as_fd().try_clone_to_owned().map(File::from).map(direct);
        };
        let existing = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            // The kernel may refuse to follow another user's link, which `canonicalize` would follow.
            found => Some(found?),
        };
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return OpenOptions::new().write(true).open(path).map(direct);
        }
        // A link stays a link.
        let path = if existing.is_some() { fs::canonicalize(path)? } else { Path::new(".").join(path) };
        // Neither `*.parquet` nor Spark's listing of a folder sees such a name.
        let draft = tempfile::Builder::new().prefix(".percache-").suffix(".tmp").tempfile_in(path.with_file_name(""));
        let (file, name) = draft.map_err(|error| io::Error::from(error.kind()))?.into_parts();
        existing.map_or(Ok(()), |existing| file.set_permissions(existing.permissions()))?;
        Ok(Self { file, names: Some((name, path)) })
    }

    pub fn leaves_a_file(&self) -> bool {
        self.names.is_some()
    }

    pub fn publish(self) -> io::Result<()> {
        let Some((name, path)) = self.names else { return Ok(()) };
        self.file.sync_all()?;
        name.persist(path).map_err(|failure| failure.error)
    }
}
