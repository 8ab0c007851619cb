//! The one way in which percache writes a file for its user.
//!
//! What is written goes to a draft: a file without a name, in the folder of the final file. A run that fails or is
//! killed therefore leaves nothing behind, and an existing file stays as it was. [`Draft::publish`] gives the draft
//! its name in a single `rename`. Links are followed first, so it is always their target that is replaced.
//!
//! Some files must not, or cannot, give their name to another: one with several names, one that another program
//! has open, one in a read-only folder. The finished draft is then copied into the existing file.
//!
//! A device, a FIFO or a descriptor such as `/dev/stdout` has no contents to protect, and is written to directly.

mod place;
mod recording;
mod replace;

use std::fs::{self, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use self::place::{Place, if_present, standard_stream_to};
pub use self::place::{is_same_file, is_standard_output};
pub use self::recording::{RecordingDraft, displaced_by_recording};
use crate::sys;

const PRIVATE: u32 = 0o600;
/// The umask takes some of this away.
const SHARED: u32 = 0o666;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It is published once it is whole.
    Report,
    /// It is published early and goes on growing, so that it can be read during the run. No other percache may
    /// replace it meanwhile.
    Log,
    /// It is added to the end of the file, which other programs may be adding to as well.
    Addition,
    /// Like a report, but a new one is private, and whoever is reading the old one keeps it.
    Export,
}

enum State {
    /// There is no name to take.
    Direct,
    Unpublished(PathBuf),
    /// `whole` is the length to which the file is cut back if a later part cannot be written in full.
    Published {
        whole: u64,
    },
}

pub struct Draft {
    file: File,
    kind: Kind,
    state: State,
    /// The name, if it was free. A failure does not leave an empty file under it.
    free_name: Option<PathBuf>,
}

/// Opening it shows that the user may change the file. With O_CREAT the kernel also applies fs.protected_regular.
fn open_existing(path: &Path, options: &mut OpenOptions) -> io::Result<Option<File>> {
    let open = |_| options.create(true).custom_flags(libc::O_NOFOLLOW).open(path);
    if_present(fs::symlink_metadata(path))?.map(open).transpose()
}

/// Marks a file that has its name and is still growing. A filesystem without locks goes without the mark.
fn mark_as_growing(file: &File) {
    let _ = file.try_lock();
}

fn refuse_if_growing(path: &Path) -> io::Result<()> {
    // Something else may have been put there, and opening a FIFO must not wait for its writer.
    match OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).map(|file| file.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => {
            Err(io::Error::new(io::ErrorKind::ResourceBusy, "another process is still writing to it"))
        }
        _ => Ok(()),
    }
}

/// Recordings and their exports are often made by root, and a link that was left in the folder should not choose where.
fn refuse_link_to_nothing(path: &Path) -> io::Result<()> {
    match path.is_symlink() && !path.exists() {
        true => Err(io::Error::other("it is a link to a file that does not exist")),
        false => Ok(()),
    }
}

/// Opens a [`Place::Special`]. It is not opened for reading, or a FIFO would never report that its reader has left.
fn open_special(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).append(path.is_file()).open(path)
}

impl Draft {
    /// Finds out now whatever would keep the file from being written, and changes nothing.
    pub fn new(path: &Path, kind: Kind) -> io::Result<Self> {
        sys::survive_file_size_limit();
        let path = match Place::of(path)? {
            Place::Descriptor(number) => return sys::inherited_output(number).map(Self::direct),
            Place::Special => return open_special(path).map(Self::direct),
            Place::Name(target) if kind == Kind::Export => refuse_link_to_nothing(path).map(|()| target)?,
            Place::Name(target) => target,
        };
        // Replacing such a file would cut it off from all else that is printed to it.
        if let Some(stream) = standard_stream_to(&path).filter(|_| kind != Kind::Addition) {
            return Ok(Self::direct(stream));
        }
        let exists = open_existing(&path, OpenOptions::new().write(true).append(kind == Kind::Addition))?.is_some();
        if kind != Kind::Addition {
            refuse_if_growing(&path)?;
        }
        let file = match replace::unnamed_beside(&path, kind.mode()) {
            Err(_) if exists => replace::unnamed_anywhere(),
            beside => beside,
        };
        Ok(Self { file: file?, kind, free_name: (!exists).then(|| path.clone()), state: State::Unpublished(path) })
    }

    /// Like [`Self::new`], for a caller that needs the draft only later. The reader of a FIFO would take its being
    /// opened and closed for the end, so that is left alone.
    pub fn check(path: &Path, kind: Kind) -> io::Result<()> {
        if matches!(Place::of(path)?, Place::Special) { Ok(()) } else { Self::new(path, kind).map(drop) }
    }

    /// For a stream that is open already.
    pub fn direct(file: File) -> Self {
        Self { file, kind: Kind::Report, state: State::Direct, free_name: None }
    }

    /// Writes a whole file.
    pub fn save(path: &Path, contents: &[u8]) -> io::Result<()> {
        let mut draft = Self::new(path, Kind::Report)?;
        draft.file.write_all(contents)?;
        draft.publish()
    }

    /// Where to write. It may be another file after [`Self::publish`].
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether what is written is kept from everybody until [`Self::publish`].
    pub fn is_unpublished(&self) -> bool {
        matches!(self.state, State::Unpublished(_))
    }

    /// Whether publishing it would replace the contents of an existing file.
    pub fn would_replace(&self) -> bool {
        let has_contents = |path| fs::metadata(path).is_ok_and(|old: Metadata| old.len() > 0);
        self.kind != Kind::Addition && matches!(&self.state, State::Unpublished(path) if has_contents(path))
    }

    /// Puts all that has been written so far under the file's name. More may be written and published afterwards.
    pub fn publish(&mut self) -> io::Result<()> {
        match &self.state {
            State::Direct => return Ok(()),
            State::Published { .. } => {}
            State::Unpublished(path) if self.kind == Kind::Addition => {
                return sys::without_interruption(|| self.add_to(path));
            }
            State::Unpublished(path) => self.file = sys::without_interruption(|| self.replace(path))?,
        }
        self.state = State::Published { whole: self.file.metadata()?.len() };
        Ok(())
    }

    /// Takes back what has been written since the last [`Self::publish`], so that no half of a row remains.
    pub fn retract(&mut self) {
        let whole = match self.state {
            State::Direct => return,
            State::Unpublished(_) => 0,
            State::Published { whole } => whole,
        };
        let _ = self.file.set_len(whole).and_then(|()| self.file.seek(io::SeekFrom::End(0)));
        let is_empty = |path: &&PathBuf| fs::symlink_metadata(path).is_ok_and(|file| file.is_file() && file.len() == 0);
        let _ = self.free_name.as_ref().filter(is_empty).map(fs::remove_file);
    }

    /// Gives the file that now has the name.
    fn replace(&self, path: &Path) -> io::Result<File> {
        // A recorder may have taken the name since the draft was begun.
        refuse_if_growing(path)?;
        let old = open_existing(path, OpenOptions::new().write(true))?;
        let new = match old {
            None => self.rename_to(path, None)?,
            Some(old) => {
                let is_export = self.kind == Kind::Export;
                let may_rename = is_export || !replace::must_stay_the_same_file(&old)?;
                match may_rename.then(|| self.rename_to(path, Some(&old))) {
                    Some(Ok(new)) => new,
                    // Copying would fail on the same disk, and possibly halfway.
                    Some(Err(error)) if is_lack_of_room(&error) => return Err(error),
                    Some(Err(_)) | None => replace::overwrite(&self.file, &old).map(|()| old)?,
                }
            }
        };
        if self.kind == Kind::Log {
            mark_as_growing(&new);
        }
        Ok(new)
    }

    fn rename_to(&self, path: &Path, old: Option<&File>) -> io::Result<File> {
        if old.is_some() {
            replace::check_renaming(path)?;
        }
        // A filesystem may report a full disk only now, and a crash must not leave an empty file for a good one.
        // A log cannot wait for the disk, since its run is going on.
        let must_be_on_disk = self.kind == Kind::Export || self.kind == Kind::Report && old.is_some();
        // The old file may be private, so its successor is too until it has been given the old one's permissions.
        let mode = if old.is_some() { PRIVATE } else { self.kind.mode() };
        let _ = old.map(|_| self.file.set_permissions(Permissions::from_mode(mode)));
        let (new, name) = replace::name_beside(&self.file, path, mode)?;
        let has_permissions = old.map_or(Ok(true), |old| replace::inherit_permissions(&new, old))?;
        if !has_permissions && self.kind != Kind::Export {
            return Err(io::ErrorKind::PermissionDenied.into());
        } else if must_be_on_disk {
            new.sync_all()?;
        }
        name.rename_to(path)?;
        Ok(new)
    }

    /// Moves the draft's contents to the end of the file in one write, so that two writers' rows do not mix.
    fn add_to(&self, path: &Path) -> io::Result<()> {
        let mut draft = &self.file;
        draft.rewind()?;
        let mut addition = Vec::new();
        draft.read_to_end(&mut addition)?;
        let mut file = OpenOptions::new().append(true).create(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
        let before = file.metadata()?.len();
        if let Err(error) = file.write_all(&addition) {
            // Where the file is longer than this write can have made it, the end is somebody else's.
            if file.metadata()?.len() < before + addition.len() as u64 {
                let _ = file.set_len(before);
            }
            return Err(error);
        }
        draft.set_len(0).and_then(|()| draft.rewind())
    }
}

impl Kind {
    fn mode(self) -> u32 {
        if self == Self::Export { PRIVATE } else { SHARED }
    }
}

/// What to tell a user whose `-o` has failed with this error.
pub fn advice(error: &io::Error) -> &'static str {
    if is_lack_of_room(error) {
        "Make room there, or choose another file with -o."
    } else {
        "Choose another file with -o."
    }
}

fn is_lack_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
