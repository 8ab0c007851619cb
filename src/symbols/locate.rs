//! Finds a recorded binary, and the files that hold its debug information.
//!
//! A binary is looked for at its recorded path: under `--symfs`, on this machine, and inside the roots of the recorded
//! processes, which may be in containers. A copy that lies directly in the `--symfs` folder comes before this machine's
//! file, which may be stripped. With a build ID it is also looked for in perf's cache, in /usr/lib/debug and in
//! debuginfod's cache, and last it is downloaded if the user has asked for that. Each candidate is checked against what
//! the recording knows of the build, because another build would give names that are plausible but wrong.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use object::Object;

use super::debuginfod::{Artifact, Debuginfod};
use super::elf::Elf;
use super::{Build, Search, Unusable};

const DEBUG_FOLDER: &str = "usr/lib/debug";
/// How many processes' roots are tried for one file.
const MAX_PROCESS_ROOTS: usize = 16;
const MAX_PROBLEMS: usize = 8;

/// What went wrong with a binary's debug information, each as a sentence without its full stop.
#[derive(Clone, Default)]
pub struct Problems(Arc<Mutex<Vec<String>>>);

impl Problems {
    pub fn note(&self, problem: String) {
        let mut problems = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if problems.len() < MAX_PROBLEMS && !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    pub fn list(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Checks that a file has the recorded build ID. perf cuts a longer ID to 20 bytes, and old versions pad a shorter one
/// with zeros.
pub fn check_build(recorded: &[u8], found: Option<&[u8]>) -> Result<(), Unusable> {
    let same = found.is_some_and(|found| match recorded.strip_prefix(found) {
        Some(padding) => padding.iter().all(|&byte| byte == 0),
        None => recorded.len() == 20 && found.starts_with(recorded),
    });
    if same {
        Ok(())
    } else {
        Err(Unusable::OtherBuild { recorded: hex::encode(recorded), found: found.map(hex::encode) })
    }
}

/// An id of zeros stands for none.
pub fn known_id(build_id: Option<&[u8]>) -> Option<&[u8]> {
    build_id.filter(|id| id.iter().any(|&byte| byte != 0))
}

pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

pub fn process_root(pid: u32) -> PathBuf {
    format!("/proc/{pid}/root").into()
}

/// The id as it is, and then at each usual length that it may be padded from.
fn unpadded_ids(id: &[u8]) -> impl Iterator<Item = &[u8]> {
    let unpadded = [16, 8].into_iter().filter_map(|length| id.split_at_checked(length));
    let unpadded = unpadded.filter(|(_, rest)| !rest.is_empty() && rest.iter().all(|&byte| byte == 0));
    [id].into_iter().chain(unpadded.map(|(id, _)| id))
}

/// `.build-id/ab/cdef`, for each of the [`unpadded_ids`].
fn build_id_names(id: &[u8]) -> impl Iterator<Item = String> {
    let name = |(first, rest): (&u8, &[u8])| format!(".build-id/{first:02x}/{}", hex::encode(rest));
    unpadded_ids(id).filter_map(<[u8]>::split_first).map(name)
}

/// The files that a debuginfod client has downloaded. An empty one only records that no server had it.
fn downloaded(artifact: Artifact, id: &[u8]) -> impl Iterator<Item = PathBuf> {
    let paths = unpadded_ids(id).filter_map(move |id| artifact.in_cache(id));
    paths.filter(|path| path.metadata().is_ok_and(|file| file.len() > 0))
}

/// The file's name and checksum in DWARF 5's `.debug_sup`, after a version and a flag.
fn supplement_link(section: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = section.get(3..)?;
    let (name, rest) = rest.split_at(memchr::memchr(0, rest)?);
    let [_, length, checksum @ ..] = rest else { return None };
    Some((name, checksum.get(..usize::from(*length))?))
}

/// Whether the path is only a guess by build ID, in a folder that cannot be searched.
fn is_in_closed_cache(path: &Path) -> bool {
    path.iter().any(|part| part == ".build-id") && path.symlink_metadata().is_err()
}

/// Returns the first candidate that opens and passes, or else the first reason that says more than "missing".
fn first_usable(
    candidates: impl IntoIterator<Item = PathBuf>,
    check: impl Fn(&Elf) -> Result<(), Unusable>,
) -> Result<Elf, Option<(PathBuf, Unusable)>> {
    let mut failure = None;
    for path in candidates {
        match Elf::open(&path).and_then(|elf| check(&elf).map(|()| elf)) {
            Ok(elf) => return Ok(elf),
            Err(Unusable::Missing) => {}
            // Another user's process, which may have nothing to do with the recording.
            Err(Unusable::Unreadable(_)) if path.starts_with("/proc") => {}
            // A folder that cannot be searched, such as another user's home, may not hold the file at all.
            Err(Unusable::Unreadable(_)) if is_in_closed_cache(&path) => {}
            Err(reason) => failure = failure.or(Some((path, reason))),
        }
    }
    Err(failure)
}

/// Knows where the files of one recorded binary may be.
#[derive(Clone)]
pub struct FileFinder {
    /// As recorded.
    path: PathBuf,
    /// The folders that may stand for the recorded machine's root, the most likely first.
    roots: Vec<PathBuf>,
    debuginfod: Option<Arc<Debuginfod>>,
    pub problems: Problems,
}

impl FileFinder {
    pub fn new(search: &Search, path: &Path, pids: &[u32]) -> Self {
        let path = path.as_os_str().as_bytes();
        let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into();
        let processes = pids.iter().take(MAX_PROCESS_ROOTS).map(|&pid| process_root(pid));
        let roots = search.symfs.iter().cloned().chain(["/".into()]).chain(processes).collect();
        Self { path, roots, debuginfod: search.debuginfod.clone(), problems: Problems::default() }
    }

    fn in_each_root(&self, path: &Path) -> Vec<PathBuf> {
        let as_typed = path.is_relative().then(|| path.to_owned());
        self.roots.iter().map(|root| under(root, path)).chain(as_typed).collect()
    }

    /// Returns the paths to try in perf's build ID cache. An entry there is a folder that holds files with these
    /// `names`. In old versions of perf, it is the file itself.
    pub fn cached(id: &[u8], names: &[&str]) -> Vec<PathBuf> {
        let home = || Some(std::env::home_dir()?.join(".debug"));
        let Some(cache) = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from).or_else(home) else {
            return Vec::new();
        };
        let entries = build_id_names(id).map(|name| cache.join(name));
        let files = |entry: PathBuf| match entry.is_dir() {
            true => names.iter().map(|name| entry.join(name)).collect(),
            false => vec![entry],
        };
        entries.flat_map(files).collect()
    }

    fn installed(&self, id: &[u8], suffix: &str) -> Vec<PathBuf> {
        let paths = build_id_names(id).map(|name| Path::new("/").join(DEBUG_FOLDER).join(name + suffix));
        paths.flat_map(|path| self.in_each_root(&path)).collect()
    }

    /// `None` unless the user has asked for downloads. An error says what each server did.
    fn download(&self, artifact: Artifact, id: &[u8]) -> Option<Result<Elf, String>> {
        Some(self.debuginfod.as_ref()?.fetch(artifact, unpadded_ids(id).last()?, &self.path))
    }

    /// Gets a binary that is not on this machine. A debug file has names but no code, so it stands in for the binary
    /// only if that cannot be had. `lack` is what was wrong with the files here.
    fn download_binary(&self, id: &[u8], lack: Unusable) -> Result<Elf, Unusable> {
        let check = |elf: &Elf| check_build(id, elf.build_id.as_deref());
        (self.download(Artifact::Executable, id).filter(Result::is_ok))
            .or_else(|| first_usable(downloaded(Artifact::DebugInfo, id), check).ok().map(Ok))
            .or_else(|| self.download(Artifact::DebugInfo, id))
            .ok_or_else(|| lack.clone())?
            .map_err(|why| Unusable::NotDownloaded { lack: lack.into(), why })
    }

    fn download_debug_file(&self, id: &[u8]) -> Option<Elf> {
        let note = |why| self.problems.note(format!("no debug file was downloaded: {why}"));
        self.download(Artifact::DebugInfo, id)?.map_err(note).ok()
    }

    /// Finds the binary itself. A file of another build is never returned.
    pub fn binary(&self, search: &Search, build: Build<'_>) -> Result<Elf, Unusable> {
        let mut candidates = self.in_each_root(&self.path);
        if let Some((symfs, name)) = search.symfs.as_ref().zip(self.path.file_name()) {
            // The first candidate is the whole path under that folder.
            candidates.insert(1, symfs.join(name));
        }
        let reason_of = |failure: Option<(PathBuf, Unusable)>| failure.map_or(Unusable::Missing, |(_, reason)| reason);
        let found = match (build, &search.symfs) {
            (Build::Id(id), _) => {
                candidates.extend(Self::cached(id, &["elf", "vdso", "debug"]));
                candidates.extend(["", ".debug"].iter().flat_map(|suffix| self.installed(id, suffix)));
                candidates.extend(downloaded(Artifact::Executable, id));
                let found = first_usable(candidates, |elf| check_build(id, elf.build_id.as_deref()));
                return found.or_else(|failure| self.download_binary(id, reason_of(failure)));
            }
            (Build::Checksum(recorded), _) => {
                let check = |elf: &Elf| if elf.checksum() == recorded { Ok(()) } else { Err(Unusable::OtherContents) };
                first_usable(candidates, check)
            }
            // Nothing could tell this machine's file of the same name from the recorded one, so only the user's
            // folder is searched. Its files are copies, whose times say nothing.
            (Build::NotAfter(_) | Build::Any, Some(symfs)) => first_usable([under(symfs, &self.path)], |_| Ok(())),
            (Build::NotAfter(_) | Build::Any, None) => {
                // For the same reason, a process's own view comes before ours.
                candidates[..self.roots.len()].rotate_left(1);
                first_usable(candidates, |elf| match (build, elf.path.metadata().and_then(|file| file.modified())) {
                    (Build::NotAfter(recorded), Ok(modified)) if modified > recorded => Err(Unusable::ModifiedLater),
                    _ => Ok(()),
                })
            }
        };
        found.map_err(reason_of)
    }

    /// The separate debug file of a stripped binary.
    pub fn debug_file(&self, binary: &Elf) -> Option<Elf> {
        let headers = binary.headers()?;
        let link = headers.gnu_debuglink().ok().flatten();
        let mut candidates = Vec::new();
        if let Some(id) = &binary.build_id {
            candidates.extend(self.installed(id, ".debug"));
            candidates.extend(Self::cached(id, &["debug"]));
            candidates.extend(downloaded(Artifact::DebugInfo, id));
        }
        if let Some((name, _)) = link {
            let name = Path::new(OsStr::from_bytes(name));
            let real = binary.path.canonicalize().unwrap_or_else(|_| binary.path.clone());
            for folder in [&binary.path, &real].into_iter().filter_map(|path| path.parent()) {
                candidates.extend([folder.join(name), folder.join(".debug").join(name)]);
            }
            for folder in [&self.path, &real].into_iter().filter_map(|path| path.parent()) {
                candidates.extend(self.in_each_root(&under(&Path::new("/").join(DEBUG_FOLDER), folder).join(name)));
            }
        }
        candidates.retain(|path| *path != binary.path);
        let found = first_usable(candidates, |elf| match (&binary.build_id, &elf.build_id) {
            (Some(id), Some(found)) => check_build(id, Some(found)),
            _ if link.is_some_and(|(_, checksum)| checksum == elf.checksum()) => Ok(()),
            _ => Err(Unusable::OtherChecksum),
        });
        let download = || self.download_debug_file(binary.build_id.as_ref()?);
        self.noting_failure(found.or_else(|failure| download().ok_or(failure)), None)
    }

    /// The file in which `dwz` put what several debug files share.
    pub fn shared_debug_file(&self, debug: &Elf) -> Option<Elf> {
        let headers = debug.headers()?;
        let standard = debug.section(".debug_sup").ok()?;
        let (name, id) = headers.gnu_debugaltlink().ok()?.or_else(|| supplement_link(&standard))?;
        let name = Path::new(OsStr::from_bytes(name));
        let mut candidates = if name.is_absolute() { self.in_each_root(name) } else { Vec::new() };
        let real = debug.path.canonicalize().ok();
        candidates.extend([&debug.path].into_iter().chain(&real).map(|path| path.with_file_name("").join(name)));
        candidates.extend(self.installed(id, ".debug"));
        candidates.extend(downloaded(Artifact::DebugInfo, id));
        let check = |elf: &Elf| {
            let standard = elf.section(".debug_sup").map_err(Unusable::Corrupt)?;
            check_build(id, supplement_link(&standard).map(|(_, id)| id).or(elf.build_id.as_deref()))
        };
        let found = first_usable(candidates, check).or_else(|failure| self.download_debug_file(id).ok_or(failure));
        self.noting_failure(found, Some(name))
    }

    /// The `.dwp` files that may hold a binary's split units.
    pub fn packages(&self, binary: &Path) -> impl Iterator<Item = Elf> {
        let paths = [binary.to_owned()].into_iter().chain(self.in_each_root(&self.path));
        paths.filter_map(|path| {
            let mut name = path.into_os_string();
            name.push(".dwp");
            Elf::open(Path::new(&name)).ok()
        })
    }

    /// The `.dwo` files that may be the one that the compiler wrote at `path`.
    pub fn split_files(&self, binary: &Path, path: &Path) -> impl Iterator<Item = Elf> {
        let beside = path.file_name().map(|name| binary.with_file_name(name));
        self.in_each_root(path).into_iter().chain(beside).filter_map(|path| Elf::open(&path).ok())
    }

    fn noting_failure(&self, found: Result<Elf, Option<(PathBuf, Unusable)>>, needed: Option<&Path>) -> Option<Elf> {
        let failure = match found {
            Ok(elf) => return Some(elf),
            Err(failure) => failure,
        };
        let (path, reason) = failure.or_else(|| Some((needed?.to_owned(), Unusable::Missing)))?;
        self.problems.note(format!("the debug file {} {reason}", path.display()));
        None
    }
}
