//! The file of a recording, which must be readable under its name even if the recorder is killed.
//!
//! So it cannot wait until it is whole. It takes its name once the workload has started, and the file that had the
//! name becomes `FILE.old`. While it grows, a lock keeps other recorders from the name. Programs that know nothing
//! of the lock may still move or delete it, so at the end it takes the name once more if need be.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::place::{Place, if_present, is_same_file};
use super::{
    PRIVATE, mark_as_growing, open_existing, open_special, refuse_if_growing, refuse_link_to_nothing, replace,
};
use crate::perfdata::{Destination, Medium, Writer};
use crate::sys::{self, describe_error};

enum Naming {
    /// A stream or a temporary file has no name to take.
    None,
    Rename(PathBuf),
    /// The name belongs to an empty file that cannot be replaced, such as one that is mounted into a container.
    Fill(File),
}

pub struct RecordingDraft {
    file: File,
    naming: Naming,
    is_stream: bool,
    is_published: bool,
    /// The `FILE.old` that was replaced. Freeing a large file takes time, which is put off until after the run.
    displaced: Option<File>,
}

/// The file that a recording to `path` would destroy: the `FILE.old` of a file that has contents.
pub fn displaced_by_recording(path: &Path) -> Option<PathBuf> {
    match Place::of(path) {
        Ok(Place::Name(path)) if has_contents(&path) => Some(replace::old_name(&path)),
        _ => None,
    }
}

fn has_contents(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.len() > 0)
}

fn cannot_keep(path: &Path, cause: &io::Error) -> io::Error {
    let (old, reason) = (replace::old_name(path), describe_error(cause));
    io::Error::new(cause.kind(), format!("the existing file cannot be kept as {}: {reason}", old.display()))
}

/// Foresees what would keep the file at `path` from becoming `FILE.old`.
fn check_old_name(path: &Path) -> io::Result<()> {
    let old = replace::old_name(path);
    match if_present(fs::symlink_metadata(&old))? {
        Some(found) if found.is_dir() => Err(io::Error::other("that is a folder")),
        Some(found) if found.is_file() => refuse_if_growing(&old),
        _ => Ok(()),
    }
}

impl RecordingDraft {
    /// Finds out now whatever would keep the file from being written, and changes nothing.
    pub fn new(destination: &Destination) -> io::Result<Self> {
        sys::survive_file_size_limit();
        let unnamed = |file, is_stream| Self::with(file, Naming::None, is_stream);
        let given = match destination {
            Destination::File(path) => path,
            Destination::StandardOutput => return Ok(unnamed(io::stdout().as_fd().try_clone_to_owned()?.into(), true)),
            Destination::Temporary => return Ok(unnamed(tempfile::tempfile()?, false)),
        };
        match Place::of(given)? {
            Place::Name(path) => refuse_link_to_nothing(given).and_then(|()| Self::beside(path)),
            Place::Special => Ok(unnamed(open_special(given)?, given.is_file())),
            Place::Descriptor(number) => {
                let stream = sys::inherited_output(number)?;
                // An empty file can have the file format, which is written at offsets and read back for its names.
                let is_empty = stream.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
                let reopened = is_empty.then(|| OpenOptions::new().read(true).write(true).open(given).ok()).flatten();
                Ok(reopened.map_or_else(|| unnamed(stream, true), |file| unnamed(file, false)))
            }
        }
    }

    fn with(file: File, naming: Naming, is_stream: bool) -> Self {
        Self { file, naming, is_stream, is_published: false, displaced: None }
    }

    /// A recording shows what a machine was doing, so only its owner may read it, whatever was there before.
    fn beside(path: PathBuf) -> io::Result<Self> {
        let draft = replace::unnamed_beside(&path, PRIVATE);
        if !path.exists() {
            return Ok(Self::with(draft?, Naming::Rename(path), false));
        }
        let draft = draft.and_then(|draft| replace::check_renaming(&path).map(|()| draft));
        if has_contents(&path) {
            refuse_if_growing(&path)?;
            let draft = draft.and_then(|draft| check_old_name(&path).map(|()| draft));
            return Ok(Self::with(draft.map_err(|cause| cannot_keep(&path, &cause))?, Naming::Rename(path), false));
        }
        match draft {
            Ok(draft) => Ok(Self::with(draft, Naming::Rename(path), false)),
            Err(error) => {
                let empty = open_existing(&path, OpenOptions::new().read(true).write(true))?.ok_or(error)?;
                Ok(Self::with(replace::unnamed_anywhere()?, Naming::Fill(empty), false))
            }
        }
    }

    /// What to start a [`Writer`] on.
    pub fn medium(&self) -> io::Result<Medium> {
        self.file.try_clone().map(if self.is_stream { Medium::Stream } else { Medium::File })
    }

    pub fn is_published(&self) -> bool {
        self.is_published
    }

    /// Makes sure that the recording has its name. Call it once the workload has started, and again before the
    /// writer finishes.
    pub fn publish(&mut self, writer: &mut Writer) -> io::Result<()> {
        let named = match &self.naming {
            Naming::Rename(path) if !is_same_file(self.file.metadata(), fs::metadata(path)) => {
                let (named, displaced) = sys::without_interruption(|| self.rename_to(path))?;
                self.displaced = displaced;
                Some(named)
            }
            Naming::Fill(empty) if !self.is_published => {
                let _ = empty.set_permissions(Permissions::from_mode(PRIVATE));
                mark_as_growing(empty);
                replace::overwrite(&self.file, empty)?;
                Some(empty.try_clone()?)
            }
            _ => None,
        };
        if let Some(named) = named {
            writer.continue_in(named.try_clone()?);
            self.file = named;
        }
        self.is_published = true;
        Ok(())
    }

    /// Gives the file that now has the name, and the `FILE.old` that no longer has one.
    fn rename_to(&self, path: &Path) -> io::Result<(File, Option<File>)> {
        let (new, name) = replace::name_beside(&self.file, path, PRIVATE)?;
        mark_as_growing(&new);
        let old = has_contents(path).then(|| replace::old_name(path));
        let hold = |old| OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(old).ok();
        let displaced = old.as_ref().and_then(hold);
        if let Some(old) = &old {
            // Another recorder that started at the same moment may just have moved it.
            if_present(fs::rename(path, old)).map_err(|cause| cannot_keep(path, &cause))?;
        }
        if let Err(error) = name.rename_to(path) {
            let _ = old.map(|old| fs::rename(old, path));
            return Err(error);
        }
        Ok((new, displaced))
    }
}
