//! The steps by which a draft becomes the file of a given name.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, MemfdFlags, StatxAttributes, StatxFlags};

use super::place::folder_of;
use crate::sys;

/// A name that a draft has for a moment, on its way to the final one. It is removed on drop.
///
/// The tempfile crate's names are absolute, and so fail in a folder whose parents the user may not search.
pub struct HiddenName(Option<PathBuf>);

impl HiddenName {
    /// Tries names in `folder` until `create` finds one free.
    fn make<T>(folder: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        loop {
            // Neither `*.parquet` nor Spark's listing of a folder sees such a name.
            let path = folder.join(format!(".percache-{}-{}.tmp", std::process::id(), sys::monotonic_time()));
            match create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return Ok((created?, Self(Some(path)))),
            }
        }
    }

    pub fn rename_to(mut self, path: &Path) -> io::Result<()> {
        self.0.iter().try_for_each(|hidden| fs::rename(hidden, path))?;
        self.0 = None;
        Ok(())
    }
}

impl Drop for HiddenName {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(fs::remove_file);
    }
}

fn create_hidden(folder: &Path, mode: u32) -> io::Result<(File, HiddenName)> {
    HiddenName::make(folder, |path| OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path))
}

/// A file without a name, in the folder of `path`. However percache ends, nothing is left of it.
pub fn unnamed_beside(path: &Path, mode: u32) -> io::Result<File> {
    let folder = folder_of(path);
    let unnamed = OpenOptions::new().read(true).write(true).custom_flags(libc::O_TMPFILE).mode(mode).open(folder);
    // NFS and some other filesystems lack O_TMPFILE. There the file has a name for a moment.
    unnamed.or_else(|_| sys::without_interruption(|| create_hidden(folder, mode).map(|(file, _name)| file)))
}

/// A file without a name, for contents that will be copied to their place.
pub fn unnamed_anywhere() -> io::Result<File> {
    tempfile::tempfile().or_else(|_| Ok(rustix::fs::memfd_create("percache", MemfdFlags::CLOEXEC)?.into()))
}

/// Gives the draft a hidden name in the folder of `path`. Where it cannot be linked there, as on NFS or after it
/// has been deleted, the name and the returned file are those of a copy.
pub fn name_beside(mut draft: &File, path: &Path, mode: u32) -> io::Result<(File, HiddenName)> {
    let (folder, source) = (folder_of(path), format!("/proc/self/fd/{}", draft.as_raw_fd()));
    let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    if let Ok(((), name)) = HiddenName::make(folder, link) {
        return Ok((draft.try_clone()?, name));
    }
    let (mut copy, name) = create_hidden(folder, mode)?;
    draft.rewind()?;
    io::copy(&mut draft, &mut copy)?;
    Ok((copy, name))
}

/// Gives `new` the owner, group and mode of `old`. Says whether all of that was allowed.
pub fn inherit_permissions(new: &File, old: &File) -> io::Result<bool> {
    let old = old.metadata()?;
    // The mode comes first, while the file is still certain to be percache's own.
    let has_mode = new.set_permissions(old.permissions()).is_ok();
    Ok(fchown(new, Some(old.uid()), Some(old.gid())).is_ok() && has_mode)
}

/// Whether somebody would lose by a new file taking this one's name: its other names and the programs that have
/// it open would go on seeing the old contents, and its ACL would be dropped.
pub fn must_stay_the_same_file(old: &File) -> io::Result<bool> {
    let mut names = [0; 4096];
    let length = rustix::fs::flistxattr(old, &mut names[..]).unwrap_or(0);
    // A security label is given to a new file too.
    let has_attributes =
        names[..length].split(|&byte| byte == 0).any(|name| !name.is_empty() && !name.starts_with(b"security."));
    let metadata = old.metadata()?;
    // An empty file has been made for percache to fill, and has no contents to protect.
    Ok(metadata.len() == 0 || metadata.nlink() > 1 || has_attributes || sys::is_open_elsewhere(old))
}

/// Foresees what would keep the existing file at `path` from being renamed, other than a read-only folder.
pub fn check_renaming(path: &Path) -> io::Result<()> {
    let (file, folder, user) = (fs::metadata(path)?, fs::metadata(folder_of(path))?, sys::effective_user());
    let details = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    if details.is_ok_and(|details| details.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
        Err(io::Error::other("it is a mount point"))
    } else if folder.mode() & libc::S_ISVTX != 0 && ![0, file.uid(), folder.uid()].contains(&user) {
        Err(io::Error::other("it belongs to another user"))
    } else {
        Ok(())
    }
}

/// Copies the draft over the contents of `old`, and leaves `old` at its end.
///
/// The part that makes the file longer is written first. So a full disk shows before any old byte is overwritten,
/// and cutting that part off again restores the file.
pub fn overwrite(draft: &File, mut old: &File) -> io::Result<()> {
    let (new_length, old_length) = (draft.metadata()?.len(), old.metadata()?.len());
    let copy = |mut draft: &File, mut old: &File, start: u64, end: u64| {
        draft.seek(SeekFrom::Start(start))?;
        old.seek(SeekFrom::Start(start))?;
        io::copy(&mut draft.take(end - start), &mut old).map(drop)
    };
    let shared = new_length.min(old_length);
    // A network filesystem may report a full disk only when it is made to write.
    let confirm = |()| if 0 < shared && shared < new_length { old.sync_data() } else { Ok(()) };
    let copied = copy(draft, old, shared, new_length).and_then(confirm).and_then(|()| copy(draft, old, 0, shared));
    if let Err(error) = copied {
        let _ = old.set_len(old_length);
        return Err(error);
    }
    old.set_len(new_length)?;
    old.seek(SeekFrom::End(0)).map(drop)
}

/// Where a recording is kept when a new one takes its name.
pub fn old_name(path: &Path) -> PathBuf {
    let mut old = path.as_os_str().to_owned();
    old.push(".old");
    old.into()
}
