//! Finds what a path that is to be written leads to.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{PROC_SUPER_MAGIC, statfs};
use rustix::io::Errno;

use crate::sys;

/// Linux follows no more than this.
const MAX_LINKS: usize = 40;

pub enum Place {
    /// A regular file, or a name that is free. The last part of this path is not a link.
    Name(PathBuf),
    /// One of percache's own descriptors, as `/dev/stdout` and `/dev/fd/3` name them.
    Descriptor(i32),
    /// A device, a FIFO, or a descriptor of another process. It can be written to, but not replaced.
    Special,
}

impl Place {
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = if_present(fs::metadata(path))?;
        if found.as_ref().is_some_and(Metadata::is_dir) {
            return Err(Errno::ISDIR.into());
        }
        let mut path = path.to_owned();
        for _ in 0..=MAX_LINKS {
            let folder = folder_of(&path);
            let Some(link) = if_present(fs::symlink_metadata(&path))?.filter(Metadata::is_symlink) else {
                return match found {
                    Some(found) if !found.is_file() => Ok(Self::Special),
                    _ if path.as_os_str().as_bytes().ends_with(b"/") => Err(Errno::ISDIR.into()),
                    _ => Ok(Self::Name(path)),
                };
            };
            // The links of /proc lead to open files, which may have no name, or another one than the link's text.
            if statfs(folder).is_ok_and(|filesystem| filesystem.f_type == PROC_SUPER_MAGIC) {
                return Ok(own_descriptor(&path).map_or(Self::Special, Self::Descriptor));
            }
            // The kernel has this rule too (fs.protected_symlinks), but cannot apply it to a link that is only read.
            if is_guarded(&link, &fs::metadata(folder)?) {
                return Err(Errno::ACCESS.into());
            }
            path = folder.join(fs::read_link(&path)?);
        }
        Err(Errno::LOOP.into())
    }
}

/// Whether this is somebody else's link in a folder such as /tmp, where anybody may have planted it.
fn is_guarded(link: &Metadata, folder: &Metadata) -> bool {
    const SHARED: u32 = libc::S_ISVTX | libc::S_IWOTH;
    folder.mode() & SHARED == SHARED && ![sys::effective_user(), folder.uid()].contains(&link.uid())
}

fn own_descriptor(link: &Path) -> Option<i32> {
    let folder = fs::canonicalize(folder_of(link)).ok()?;
    let is_own = |own: &&str| fs::canonicalize(own).is_ok_and(|own| own == folder);
    ["/proc/self/fd", "/proc/thread-self/fd"].into_iter().find(is_own)?;
    link.file_name()?.to_str()?.parse().ok()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Turns the error for a file that does not exist into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Whether both were found, and are one regular file, under whatever names.
pub fn is_same_file(one: io::Result<Metadata>, other: io::Result<Metadata>) -> bool {
    let identity = |file: io::Result<Metadata>| file.ok().filter(Metadata::is_file).map(|it| (it.dev(), it.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// Whether the path is `-`, or leads to standard output as `/dev/stdout` does.
pub fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-") || matches!(Place::of(path), Ok(Place::Descriptor(libc::STDOUT_FILENO)))
}

/// Standard output or standard error, if the shell has sent it to this very file.
pub fn standard_stream_to(path: &Path) -> Option<File> {
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    streams.into_iter().flatten().map(File::from).find(|stream| is_same_file(stream.metadata(), fs::metadata(path)))
}
