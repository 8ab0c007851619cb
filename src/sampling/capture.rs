//! Opens each binary when a recorded process maps it, so that it can be read after it is deleted or rebuilt.
//!
//! `go test` deletes its program as soon as that has run, a script may build two versions under one name, and a
//! package upgrade replaces the file of a running server. An open file outlives all of these. It does not outlive being
//! overwritten in place, as `cp` does, so a binary that is small enough is also copied to an unnamed temporary file.
//! One that is not copied is given up if it changes.
//!
//! Reading every binary's debug information while the program runs would need no copies, but it would take a CPU from
//! the program that is being measured.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;

use crate::access::Tasks;
use crate::machine::{maps, process};
use crate::perfdata::emit::NO_PROCESS;
use crate::perfdata::sideband::{MappedFile, Mmap};
use crate::perfdata::supplement::Fact;
use crate::program::OpenBinaries;
use crate::symbols::{Binary, open_regular};
use crate::sys;

/// docs/limits.md states these. A binary past the first limit is looked for by its path when the run has ended.
const MAX_BINARIES: usize = 4096;
const MAX_COPY_BYTES: u64 = 32 << 20;
const MAX_ALL_COPIES_BYTES: u64 = 256 << 20;

/// A file's length and the time of its last change, which differ once it has been overwritten.
type Version = (u64, Option<SystemTime>);

fn version(file: &Metadata) -> Version {
    (file.len(), file.modified().ok())
}

pub struct Captured {
    /// Different for each build of each file.
    pub number: u32,
    binary: Arc<Binary>,
    original: File,
    version: Version,
    is_copied: bool,
    /// What the recording identifies it by: its build ID, or else a checksum.
    pub build_id: Option<Vec<u8>>,
    checksum: Option<u32>,
}

impl Captured {
    fn is_overwritten(&self) -> bool {
        self.original.metadata().is_ok_and(|file| version(&file) != self.version)
    }

    /// `None` if its contents are gone.
    pub fn binary(&self) -> Option<&Arc<Binary>> {
        (self.is_copied || !self.is_overwritten()).then_some(&self.binary)
    }
}

/// How a mapping's record identifies its file. The kernel gives a build ID or an inode, and never both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Identity {
    BuildId(Vec<u8>),
    Inode(u64),
}

fn key_of(file: &MappedFile) -> (PathBuf, Identity) {
    (file.path.clone(), file.build_id.clone().map_or(Identity::Inode(file.inode), Identity::BuildId))
}

pub struct Capture {
    all: Vec<Arc<Captured>>,
    /// The latest build that each kind of record stands for.
    latest: HashMap<(PathBuf, Identity), Arc<Captured>>,
    /// Each binary holds a descriptor, and the rest of the recorder must not run out of them.
    most_binaries: usize,
    copied_bytes: u64,
    uses_build_ids: bool,
}

impl Capture {
    pub(super) fn new(uses_build_ids: bool) -> Self {
        sys::raise_descriptor_limit();
        let spare = usize::try_from(sys::descriptor_limit()).unwrap_or(usize::MAX);
        let most_binaries = MAX_BINARIES.min(spare.saturating_sub(process::open_descriptors()) / 2);
        Self { all: Vec::new(), latest: HashMap::default(), most_binaries, copied_bytes: 0, uses_build_ids }
    }

    /// Opens the file of a new mapping of code, unless it is open already. If the record does not identify the build,
    /// this returns the fact that does.
    pub(super) fn note_mapping(&mut self, mmap: &Mmap, time: u64) -> Option<Fact> {
        if mmap.pid == NO_PROCESS || !mmap.file.is_on_disk() || self.all.len() >= self.most_binaries {
            return None;
        }
        let key = key_of(&mmap.file);
        // A program's data is mapped before its code, so any mapping can be the first of a new build.
        let since = match self.latest.get(&key) {
            Some(known) if known.is_overwritten() && mmap.file.build_id.is_none() => time,
            Some(known) if known.binary().is_some() => return None,
            _ if mmap.is_executable => 0,
            _ => return None,
        };
        let captured = Arc::new(self.open(mmap, time)?);
        self.all.push(captured.clone());
        self.latest.insert(key, captured.clone());
        mmap.file.build_id.is_none().then(|| Fact::Build {
            path: mmap.file.path.as_os_str().as_bytes().to_vec(),
            inode: mmap.file.inode,
            since,
            build_id: captured.build_id.clone(),
            checksum: captured.checksum,
        })
    }

    fn open(&mut self, Mmap { pid, tid, start, length, file: mapped, .. }: &Mmap, time: u64) -> Option<Captured> {
        let places = [maps::file_of(*tid, &mapped.path), maps::mapped_file(*pid, *start..start.wrapping_add(*length))];
        let (original, found, binary) = places.into_iter().chain([mapped.path.clone()]).find_map(|place| {
            let file = open_regular(&place).ok()?;
            let (found, binary) = (file.metadata().ok()?, Binary::from_file(&file, &mapped.path, *pid).ok()?);
            let is_same = match &mapped.build_id {
                Some(recorded) => binary.build_id().is_some_and(|id| id.starts_with(recorded)),
                None => found.ino() == mapped.inode,
            };
            is_same.then_some((file, found, binary))
        })?;
        // What was mapped before the recording began, at time 0, may be every binary of the machine.
        let copy = if time == 0 { None } else { self.copy_of(&original, found.len(), mapped) };
        let copy = copy.and_then(|copy| Binary::from_file(&copy, &mapped.path, *pid).ok());
        let is_copied = copy.is_some();
        let binary = Arc::new(copy.unwrap_or(binary));
        let build_id = binary.build_id().filter(|_| self.uses_build_ids).map(<[u8]>::to_vec);
        let checksum = build_id.is_none().then(|| binary.checksum());
        let number = self.all.len() as u32;
        Some(Captured { number, binary, original, version: version(&found), is_copied, build_id, checksum })
    }

    /// Package managers put a new file in the place of the old one, so their binaries need no copy.
    fn copy_of(&mut self, mut original: &File, bytes: u64, mapped: &MappedFile) -> Option<File> {
        let is_packaged = ["/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/bin", "/sbin", "/lib", "/lib64"]
            .iter()
            .any(|folder| mapped.path.starts_with(folder));
        if is_packaged || bytes > MAX_COPY_BYTES || self.copied_bytes + bytes > MAX_ALL_COPIES_BYTES {
            return None;
        }
        let mut copy = tempfile::tempfile().ok()?;
        io::copy(&mut original, &mut copy).ok()?;
        self.copied_bytes += bytes;
        Some(copy)
    }

    /// The latest build of the file that a mapping's record names.
    pub(super) fn of(&self, file: &MappedFile) -> Option<&Arc<Captured>> {
        self.latest.get(&key_of(file))
    }

    /// The captured binary for each file of the finished recording that has one.
    pub fn binaries_of(&self, tasks: &Tasks) -> OpenBinaries {
        let by_build: HashMap<_, _> = (self.all.iter())
            .filter_map(|captured| Some(((captured.build_id.as_deref(), captured.checksum), captured.binary()?)))
            .collect();
        let binary_of = |file: &MappedFile| {
            let binary = by_build.get(&(file.build_id.as_deref(), file.checksum))?;
            Some((file.clone(), Arc::clone(binary)))
        };
        tasks.files().iter().filter_map(binary_of).collect()
    }
}
