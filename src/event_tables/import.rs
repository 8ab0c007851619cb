//! Tables that the user has imported. They live in the user's data folder, and outrank the built-in ones.
//!
//! An import is a hidden folder of table files, and a symbolic link to it. The link is made last and
//! in one step, so an import that fails or is killed leaves the one before it whole.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use serde::{Deserialize, Serialize};

use super::convert::{ARCHITECTURES, ConvertError, Converter, Descriptions, Files, MAP_FILE, write_files};
use super::store::{EVENTS_SUFFIX, METRICS_SUFFIX, Store, VERSION_FILE};
use crate::machine::CpuId;
use crate::sorting::OrderBy;

/// The layout of an import's files. A later percache must go on reading every earlier one.
const FORMAT: u32 = 1;
const MANIFEST_FILE: &str = "import.json";
/// Every import of a kernel tree gets this name, so that a later one replaces an earlier one.
const KERNEL_NAME: &str = "kernel";

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}\nNothing was imported, and earlier imports are unchanged.")]
    Convert(#[from] ConvertError),
    #[error("there is no data folder to import into\nSet XDG_DATA_HOME or HOME.")]
    NoHome,
    #[error("{} holds no events or metrics\nGive a kernel tree, its tarball, or a folder of JSON files.", .0.display())]
    Empty(PathBuf),
    #[error("{} has no {MAP_FILE}, and this CPU's model is unknown\nSet PERF_CPUID, or add a {MAP_FILE}.", .0.display())]
    UnknownCpu(PathBuf),
    #[error("cannot unpack {}: {problem}\nUnpack it yourself, and import the folder.", .path.display())]
    Unpack { path: PathBuf, problem: String },
    #[error("there is no import called '{0}'\n`percache tables status` shows their names.")]
    Unknown(String),
    #[error("cannot write in {}: {}", .folder.display(), .source.kind())]
    Write { folder: PathBuf, source: io::Error },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImportKind {
    /// The user's own entries, which add to a vendor's table.
    Own,
    Kernel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub kind: ImportKind,
    /// Later imports have higher numbers, and win.
    pub number: u64,
    pub source: String,
    pub release: Option<String>,
    pub events: usize,
    pub metrics: usize,
}

#[derive(Clone, Debug)]
pub struct Import {
    pub name: String,
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Import {
    /// False for one that a newer percache made.
    pub fn is_readable(&self) -> bool {
        self.manifest.format <= FORMAT
    }

    pub fn applies_to(&self, cpu: &CpuId) -> bool {
        self.is_readable() && Store(Some(self.clone())).model_of(cpu).is_some()
    }
}

pub fn data_folder() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute("XDG_DATA_HOME").or_else(|| Some(absolute("HOME")?.join(".local/share")))?.join("percache/tables"))
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// In order of precedence.
pub fn installed() -> Vec<Import> {
    let read = |(name, link): (String, PathBuf)| {
        let folder = link.with_file_name(fs::read_link(&link).ok().filter(|_| !name.starts_with('.'))?);
        let manifest = serde_json::from_slice(&fs::read(folder.join(MANIFEST_FILE)).ok()?).ok()?;
        Some(Import { name, folder, manifest })
    };
    let mut imports: Vec<Import> = data_folder().iter().flat_map(|folder| entries(folder)).filter_map(read).collect();
    imports.order_by_key(|import| (import.manifest.kind, std::cmp::Reverse(import.manifest.number)));
    imports
}

/// The data folder, locked so that no other import can change it at the same time.
struct LockedDataFolder {
    folder: PathBuf,
    _lock: File,
}

impl LockedDataFolder {
    fn open() -> Result<Self, ImportError> {
        let folder = data_folder().ok_or(ImportError::NoHome)?;
        let lock =
            fs::create_dir_all(&folder).and_then(|()| File::open(&folder)).and_then(|file| file.lock().map(|()| file));
        Ok(Self { _lock: lock.map_err(|source| ImportError::Write { folder: folder.clone(), source })?, folder })
    }

    fn failed(&self) -> impl Fn(io::Error) -> ImportError {
        |source| ImportError::Write { folder: self.folder.clone(), source }
    }

    /// Makes a hidden folder. It is removed when `self` is dropped, unless a link points to it by then.
    fn new_folder(&self) -> Result<PathBuf, ImportError> {
        Ok(tempfile::Builder::new().prefix(".").tempdir_in(&self.folder).map_err(self.failed())?.keep())
    }

    fn install(&self, name: &str, files: &Files) -> Result<(), ImportError> {
        let (folder, link) = (self.new_folder()?, self.new_folder()?.join("link"));
        write_files(files, &folder)
            .and_then(|()| std::os::unix::fs::symlink(folder.file_name().unwrap_or_default(), &link))
            .and_then(|()| fs::rename(&link, self.folder.join(name)))
            .map_err(self.failed())
    }
}

impl Drop for LockedDataFolder {
    /// Removes what was replaced, and what a killed import left.
    fn drop(&mut self) {
        let linked: Vec<PathBuf> = entries(&self.folder).filter_map(|(_, path)| fs::read_link(path).ok()).collect();
        for (_, path) in
            entries(&self.folder).filter(|(name, _)| name.starts_with('.') && !linked.contains(&name.into()))
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}

/// Imports tables from `source`. That is a kernel tree or one of its folders down to `pmu-events/arch`, a folder with a
/// `mapfile.csv`, a tarball of either, or JSON files, which are taken to describe `cpu`.
pub fn import(source: &Path, cpu: Option<&CpuId>) -> Result<Import, ImportError> {
    let source =
        source.canonicalize().map_err(|error| ConvertError::Read { path: source.to_owned(), source: error })?;
    let locked = LockedDataFolder::open()?;
    let is_json = source.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let unpacked = (!source.is_dir() && !is_json).then(|| locked.new_folder()).transpose()?;
    let root = unpacked.clone().map_or_else(|| Ok(source.clone()), |folder| unpack(&source, folder))?;

    let trees = ["tools/perf/pmu-events/arch", "perf/pmu-events/arch", "pmu-events/arch", "arch", ""]
        .map(|path| root.join(path));
    let tree = trees.iter().find(|tree| ARCHITECTURES.iter().any(|name| tree.join(name).join(MAP_FILE).exists()));
    let release = tree.and_then(|_| kernel_release(&root));
    let mut converter = Converter::new("", Descriptions::Keep);
    let converted = match tree {
        Some(tree) => converter.add_tree(tree),
        None if root.join(MAP_FILE).exists() => converter.add_architecture(&root),
        None => converter.add_for_cpu(&root, cpu.ok_or_else(|| ImportError::UnknownCpu(source.clone()))?),
    };
    converted.map_err(|error| match &unpacked {
        Some(folder) => error.in_archive(&source, folder),
        None => error,
    })?;
    let mut files = converter.files;
    files.remove(VERSION_FILE);
    let rows =
        |suffix| files.iter().filter(|(name, _)| name.ends_with(suffix)).map(|(_, text)| text.lines().count()).sum();
    let manifest = Manifest {
        format: FORMAT,
        kind: if tree.is_some() { ImportKind::Kernel } else { ImportKind::Own },
        number: 1 + installed().iter().map(|import| import.manifest.number).max().unwrap_or(0),
        source: source.display().to_string(),
        release,
        events: rows(EVENTS_SUFFIX),
        metrics: rows(METRICS_SUFFIX),
    };
    if manifest.events + manifest.metrics == 0 {
        return Err(ImportError::Empty(source));
    }
    let name = if tree.is_some() { KERNEL_NAME.to_owned() } else { own_name(&source, &manifest.source) };
    files.insert(MANIFEST_FILE.to_owned(), serde_json::json!(manifest).to_string());
    locked.install(&name, &files)?;
    installed().into_iter().find(|import| import.name == name).ok_or(ImportError::Unknown(name))
}

/// Names an import after its source file or folder, and adds a number if that name is taken. Importing the same source
/// again reuses its name, and so replaces it.
fn own_name(path: &Path, source: &str) -> String {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = file_name.split('.').find(|part| !part.is_empty()).unwrap_or("own");
    let imports = installed();
    let is_free = |name: &String| name != KERNEL_NAME && imports.iter().all(|import| import.name != *name);
    let earlier =
        imports.iter().find(|import| import.manifest.kind == ImportKind::Own && import.manifest.source == source);
    let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    earlier.map(|import| import.name.clone()).or_else(|| names.find(is_free)).unwrap_or_default()
}

/// Returns the folder that the archive's contents are in.
fn unpack(archive: &Path, folder: PathBuf) -> Result<PathBuf, ImportError> {
    let failed = |problem: String| ImportError::Unpack { path: archive.to_owned(), problem };
    let tar = |members: &[&str]| {
        let mut command = Command::new("tar");
        command.args(["-x", "--no-same-owner", "-C"]).arg(&folder).arg("-f").arg(archive).args(members);
        command.stdin(Stdio::null()).output().map_err(|error| failed(format!("cannot run tar: {}", error.kind())))
    };
    // Of a kernel's 90,000 files, only these are needed. A pattern that matches nothing is no fault.
    let output = tar(&[
        "--wildcards",
        "--no-wildcards-match-slash",
        "--no-anchored",
        "pmu-events/arch",
        "--anchored",
        "*/Makefile",
    ])?;
    let complaints = String::from_utf8_lossy(&output.stderr).into_owned();
    let only_makefile_is_missing = complaints.lines().count() == 2 && complaints.contains("*/Makefile");
    if !output.status.success() && !only_makefile_is_missing {
        let output = tar(&[])?;
        if !output.status.success() {
            return Err(failed(
                String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("tar failed").to_owned(),
            ));
        }
    }
    let top: Vec<_> = entries(&folder).filter(|(name, _)| !name.starts_with('.')).collect();
    Ok(match &top[..] {
        [(name, only)] if only.is_dir() && !ARCHITECTURES.contains(&name.as_str()) && name != "tools" => only.clone(),
        _ => folder,
    })
}

fn kernel_release(tree: &Path) -> Option<String> {
    let makefile = fs::read_to_string(tree.join("Makefile")).ok()?;
    let value =
        |key: &str| makefile.lines().take(10).find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(" =")?.trim()));
    Some(format!("{}.{}.{}", value("VERSION")?, value("PATCHLEVEL")?, value("SUBLEVEL")?))
}

/// Removes these imports, or all if none is named. Returns their names.
pub fn remove(names: &[String]) -> Result<Vec<String>, ImportError> {
    let present: Vec<String> = installed().into_iter().map(|import| import.name).collect();
    if let Some(unknown) = names.iter().find(|name| !present.contains(name)) {
        return Err(ImportError::Unknown(unknown.clone()));
    }
    let chosen: Vec<String> = present.into_iter().filter(|name| names.is_empty() || names.contains(name)).collect();
    if !chosen.is_empty() {
        let locked = LockedDataFolder::open()?;
        chosen.iter().try_for_each(|name| fs::remove_file(locked.folder.join(name))).map_err(locked.failed())?;
    }
    Ok(chosen)
}
