//! Opens each binary when a recorded process maps it, so that it can be read after it is deleted or rebuilt.
//!
//! `go test` deletes its program as soon as that has run, a script may build two versions under one name, and a
//! package upgrade replaces the file of a running server. An open file outlives all of these. It does not outlive being
//! overwritten in place, as `cp` does, so a binary that is small enough is also copied to an unnamed temporary file.
//! One that is not copied is given up if it changes.
//!
//! Copying a binary, or taking the checksum of one that has no build ID, can take longer than the kernel's buffers last.
//! A thread of its own does that.
//!
//! Reading every binary's debug information while the program runs would need no copies, but it would take a CPU from
//! the program that is being measured.

use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;
use std::{io, thread};

use foldhash::HashMap;

use crate::machine::{maps, process};
use crate::perfdata::emit::{Emitter, NO_PROCESS};
use crate::perfdata::sideband::{MappedFile, Mmap};
use crate::perfdata::supplement::Fact;
use crate::program::OpenBinaries;
use crate::recording::Tasks;
use crate::symbols::{Binary, Segments, is_packaged, open_regular};
use crate::sys;

/// docs/internals/limits.md states these. A binary past the first limit is looked for by its path when the run has ended.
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
    /// `None` if it has none, or the recording is to hold none.
    pub build_id: Option<Vec<u8>>,
    path: PathBuf,
    /// The first process that mapped it.
    pid: u32,
    original: File,
    version: Version,
    in_place: Arc<Binary>,
    wants_copy: bool,
    secured: OnceLock<Secured>,
}

/// The results of the slow part of capturing a binary.
struct Secured {
    copy: Option<Arc<Binary>>,
    /// Only for a binary without a build ID.
    checksum: Option<u32>,
}

impl Captured {
    fn is_overwritten(&self) -> bool {
        self.original.metadata().is_ok_and(|file| version(&file) != self.version)
    }

    /// Waits if another thread is at it.
    fn secure(&self) -> &Secured {
        let copy = || {
            let mut copy = tempfile::tempfile().ok()?;
            io::copy(&mut &self.original, &mut copy).ok()?;
            Binary::from_file(&copy, &self.path, self.pid).ok().filter(|_| !self.is_overwritten()).map(Arc::new)
        };
        self.secured.get_or_init(|| {
            let copy = self.wants_copy.then(copy).flatten();
            // Contents that are gone already get a checksum that no later file will have.
            let checksum =
                || copy.as_ref().map(|copy| copy.checksum()).or_else(|| self.checksum_in_place()).unwrap_or(0);
            Secured { checksum: self.build_id.is_none().then(checksum), copy }
        })
    }

    /// It reads the file instead of its mapping, which would count as the recorder's memory.
    fn checksum_in_place(&self) -> Option<u32> {
        let (mut hasher, mut buffer, mut offset) = (crc32fast::Hasher::new(), vec![0; 256 << 10], 0);
        while let length @ 1.. = self.original.read_at(&mut buffer, offset).ok()? {
            hasher.update(&buffer[..length]);
            offset += length as u64;
        }
        (!self.is_overwritten()).then(|| hasher.finalize())
    }

    /// The file that was mapped, and its segments. Unlike [`Self::binary`], this never waits for a copy.
    pub fn original(&self) -> (&File, &Segments) {
        (&self.original, self.in_place.segments())
    }

    /// `None` if its contents are gone.
    pub fn binary(&self) -> Option<&Arc<Binary>> {
        let copy = self.wants_copy.then(|| self.secure().copy.as_ref()).flatten();
        copy.or_else(|| (!self.is_overwritten()).then_some(&self.in_place))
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
    /// The builds that their records do not identify, and that the file does not tell of yet. Each has its inode and
    /// the time from which it was in that inode.
    undeclared: Vec<(Arc<Captured>, u64, u64)>,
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
        Self {
            all: Vec::new(),
            latest: HashMap::default(),
            undeclared: Vec::new(),
            most_binaries,
            copied_bytes: 0,
            uses_build_ids,
        }
    }

    /// Opens the file of a new mapping of code, unless it is open already.
    pub(super) fn note_mapping(&mut self, mmap: &Mmap, time: u64) {
        if mmap.pid == NO_PROCESS || !mmap.file.is_on_disk() || self.all.len() >= self.most_binaries {
            return;
        }
        let (key, has_id) = (key_of(&mmap.file), mmap.file.build_id.is_some());
        // A program's data is mapped before its code, so any mapping can be the first of a new build.
        let since = match self.latest.get(&key) {
            Some(known) if known.is_overwritten() && !(has_id && known.wants_copy) => time,
            None if mmap.is_executable => 0,
            _ => return,
        };
        let Some(captured) = self.open(mmap, time).map(Arc::new) else { return };
        if captured.wants_copy || captured.build_id.is_none() {
            // If no thread can be started, whoever needs the result first does the work.
            let shared = captured.clone();
            let _ = thread::Builder::new().name("capture".to_owned()).spawn(move || _ = shared.secure());
        }
        self.undeclared.extend((!has_id).then(|| (captured.clone(), mmap.file.inode, since)));
        self.all.push(captured.clone());
        self.latest.insert(key, captured);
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
        // Package managers put a new file in the place of the old one, so their binaries need no copy. And what was
        // mapped before the recording began, at time 0, may be every binary of the machine.
        let wants_copy = time > 0
            && !is_packaged(&mapped.path)
            && found.len() <= MAX_COPY_BYTES.min(MAX_ALL_COPIES_BYTES - self.copied_bytes);
        self.copied_bytes += if wants_copy { found.len() } else { 0 };
        Some(Captured {
            number: self.all.len() as u32,
            build_id: binary.build_id().filter(|_| self.uses_build_ids).map(<[u8]>::to_vec),
            path: mapped.path.clone(),
            pid: *pid,
            original,
            version: version(&found),
            in_place: Arc::new(binary),
            wants_copy,
            secured: OnceLock::new(),
        })
    }

    /// Writes a fact for each build that its records do not identify, as soon as its checksum is known. With `waits`,
    /// that is for all of them.
    pub(super) fn declare_builds(&mut self, waits: bool, out: &mut Emitter) {
        self.undeclared.retain(|&(ref captured, inode, since)| {
            if !waits && captured.build_id.is_none() && captured.secured.get().is_none() {
                return true;
            }
            let (path, build_id) = (captured.path.as_os_str().as_bytes().to_vec(), captured.build_id.clone());
            let checksum = if build_id.is_none() { captured.secure().checksum } else { None };
            Fact::Build { path, inode, since, build_id, checksum }.write(out);
            false
        });
    }

    /// The latest build of the file that a mapping's record names.
    pub(super) fn of(&self, file: &MappedFile) -> Option<&Arc<Captured>> {
        self.latest.get(&key_of(file))
    }

    /// The captured binary for each file of the finished recording that has one.
    pub fn binaries_of(&self, tasks: &Tasks) -> OpenBinaries {
        let mut by_build = HashMap::<_, Vec<&Captured>>::default();
        for captured in self.all.iter().filter(|captured| captured.binary().is_some()) {
            by_build.entry((captured.build_id.as_deref(), captured.secure().checksum)).or_default().push(captured);
        }
        let binary_of = |file: &MappedFile| {
            // A stripped copy has the build ID of its original, so the file at the same path comes first.
            let copies = by_build.get(&(file.build_id.as_deref(), file.checksum))?;
            let captured = copies.iter().find(|captured| captured.path == file.path).or(copies.first())?;
            Some((file.clone(), Arc::clone(captured.binary()?)))
        };
        tasks.files().iter().filter_map(binary_of).collect()
    }
}
