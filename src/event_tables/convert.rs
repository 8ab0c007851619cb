//! Converts event and metric JSON, laid out as in the kernel's `pmu-events/arch`, into table files.
//!
//! Each architecture's folder has a `mapfile.csv`, which maps CPU models to folders of JSON files. Every such folder
//! becomes one table. An entry may refer with `ArchStdEvent` to a standard entry beside the map, and then inherits its
//! values. Formulas are parsed here, so that a faulty one is reported with its file and entry.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

pub use super::entry::Descriptions;
use super::entry::Entry;
use super::references::check_references;
use super::store::{COMMON_TABLE, CPU_MAP_FILE, EVENTS_SUFFIX, METRICS_SUFFIX, SYSTEM_MODEL, VERSION_FILE};
use crate::machine::CpuId;
use crate::sorting::{OrderBy, SortedMap};

pub const ARCHITECTURES: [&str; 3] = ["arm64", "powerpc", "x86"];
pub const MAP_FILE: &str = "mapfile.csv";
/// The largest file of any vendor is under 2 MiB.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error("cannot read {}: {}", .path.display(), .source.kind())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}: {problem}", .path.display())]
    File { path: PathBuf, problem: String },
    #[error("{place}: {problem}")]
    Entry { place: EntryLocation, problem: String },
}

impl ConvertError {
    /// Rewrites the error's path to lie inside the archive, because the folder that it was unpacked into is temporary.
    pub fn in_archive(mut self, archive: &Path, unpacked: &Path) -> Self {
        let (Self::Read { path, .. } | Self::File { path, .. } | Self::Entry { place: EntryLocation { path, .. }, .. }) =
            &mut self;
        if let Ok(member) = path.strip_prefix(unpacked) {
            *path = archive.join(member);
        }
        self
    }
}

/// The file and position of an entry, for error messages.
#[derive(Clone, Debug)]
pub struct EntryLocation {
    path: PathBuf,
    number: usize,
    name: Option<String>,
}

impl std::fmt::Display for EntryLocation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}: entry {}", self.path.display(), self.number)?;
        self.name.as_ref().map_or(Ok(()), |name| write!(formatter, " ({name})"))
    }
}

/// The text of each table file, by its relative path.
pub type Files = SortedMap<String, String>;

fn read_error(path: &Path) -> impl FnOnce(io::Error) -> ConvertError {
    move |source| ConvertError::Read { path: path.to_owned(), source }
}

fn file_error(path: &Path, problem: impl Into<String>) -> ConvertError {
    ConvertError::File { path: path.to_owned(), problem: problem.into() }
}

fn read_text(path: &Path) -> Result<String, ConvertError> {
    let metadata = fs::metadata(path).map_err(read_error(path))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(file_error(path, format!("it is not a regular file of at most {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let mut bytes = Vec::new();
    fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)).map_err(read_error(path))?;
    // This follows a byte-order mark, and drops it.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn sorted_entries(folder: &Path) -> Result<Vec<PathBuf>, ConvertError> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(read_error(folder))?;
    paths.order();
    Ok(paths)
}

/// Calls `visit` with each entry of a JSON file, or of those in a folder, and the file's topic.
fn for_each_entry(
    source: &Path,
    mut visit: impl FnMut(Entry, &str, &EntryLocation) -> Result<(), String>,
) -> Result<(), ConvertError> {
    for path in if source.is_file() { vec![source.to_owned()] } else { sorted_entries(source)? } {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // metricgroups.json only describes groups. Hidden files are left behind by editors and by macOS.
        let is_stray = file_name.starts_with('.') && path != source;
        let stem = file_name.strip_suffix(".json").filter(|stem| *stem != "metricgroups" && !is_stray);
        let Some(topic) = stem.map(|stem| stem.replace(|c: char| c == '-' || c.is_control(), " ")) else { continue };
        let entries =
            match serde_json::from_str(&read_text(&path)?).map_err(|problem| file_error(&path, problem.to_string()))? {
                Value::Array(entries) => entries,
                _ => return Err(file_error(&path, "it must be a list of entries, in square brackets")),
            };
        for (index, json) in entries.iter().enumerate() {
            let name = ["EventName", "MetricName", "ArchStdEvent"].iter().find_map(|key| json[key].as_str());
            let place = EntryLocation { path: path.clone(), number: index + 1, name: name.map(str::to_owned) };
            let visited = Entry::from_json(json).and_then(|entry| visit(entry, &topic, &place));
            visited.map_err(|problem| ConvertError::Entry { place, problem })?;
        }
    }
    Ok(())
}

pub struct Converter {
    descriptions: Descriptions,
    /// An entry with a doubtful key is an error in the user's own files. It is tolerated in a kernel's tree, where one
    /// such entry must not stop the whole import.
    is_kernel_tree: bool,
    /// What `ArchStdEvent` refers to, by lower-case name.
    standard: SortedMap<String, Entry>,
    pub files: Files,
}

impl Converter {
    /// `version` names the release that the JSON comes from.
    pub fn new(version: &str, descriptions: Descriptions) -> Self {
        Self {
            descriptions,
            is_kernel_tree: false,
            standard: SortedMap::default(),
            files: Files::from([(VERSION_FILE.to_owned(), format!("{version}\n"))]),
        }
    }

    /// A folder like `pmu-events/arch`.
    pub fn add_tree(&mut self, tree: &Path) -> Result<(), ConvertError> {
        self.is_kernel_tree = true;
        for architecture in ARCHITECTURES.into_iter().filter(|name| tree.join(name).join(MAP_FILE).exists()) {
            self.add_architecture(&tree.join(architecture))?;
        }
        // The common events are built into the code.
        let common = tree.join("common/common/metrics.json");
        if common.exists() { self.add_table(&[common], COMMON_TABLE) } else { Ok(()) }
    }

    /// A folder with a `mapfile.csv`.
    pub fn add_architecture(&mut self, folder: &Path) -> Result<(), ConvertError> {
        self.standard.clear();
        for_each_entry(folder, |entry, _, _| {
            self.standard.extend(entry.name().map(str::to_lowercase).map(|name| (name, entry)));
            Ok(())
        })?;
        let (path, mut tables) = (folder.join(MAP_FILE), SortedMap::new());
        for (index, line) in read_text(&path)?.lines().enumerate() {
            let fields: Vec<&str> = line.split(',').map(|field| field.trim().trim_matches('"')).collect();
            // perf accepts any words as the header line. A line of only words is taken for one, since every CPU model
            // has digits.
            let is_words = fields[0].chars().all(|c| c.is_alphabetic() || " -_".contains(c));
            let is_header = tables.is_empty() && !fields[0].is_empty() && is_words;
            if fields.iter().all(|field| field.is_empty()) || fields[0].starts_with('#') || is_header {
                continue;
            }
            let bad_line = |problem: &str| file_error(&path, format!("line {}: {problem}", index + 1));
            let [pattern, _, model_path, ..] = fields[..] else {
                return Err(bad_line("it must read PATTERN,VERSION,FOLDER,TYPE"));
            };
            let architecture = architecture_of(pattern)
                .ok_or_else(|| bad_line("the pattern must match a CPU model, as GenuineIntel-6-8F or 0x410fd0c0 do"))?;
            let model = Path::new(model_path)
                .file_name()
                .and_then(|name| name.to_str())
                .ok_or_else(|| bad_line("it names no folder"))?;
            if !folder.join(model_path).exists() {
                return Err(bad_line(&format!("there is no folder '{model_path}' beside it")));
            }
            self.map(architecture, pattern, model);
            tables.insert(format!("{architecture}/{model}"), vec![folder.join(model_path)]);
            let system = format!("{architecture}/{SYSTEM_MODEL}");
            if !tables.contains_key(&system) {
                find_system_folders(folder, tables.entry(system).or_default())?;
            }
        }
        tables.iter().try_for_each(|(name, sources)| self.add_table(sources, name))
    }

    /// A JSON file, or a folder of them, for one model of CPU.
    pub fn add_for_cpu(&mut self, source: &Path, cpu: &CpuId) -> Result<(), ConvertError> {
        self.map(cpu.architecture(), &cpu.pattern(), "own");
        self.add_table(&[source.to_owned()], &format!("{}/own", cpu.architecture()))
    }

    fn map(&mut self, architecture: &str, pattern: &str, model: &str) {
        *self.files.entry(CPU_MAP_FILE.to_owned()).or_default() += &format!("{architecture}\t{pattern}\t{model}\n");
    }

    fn add_table(&mut self, sources: &[PathBuf], name: &str) -> Result<(), ConvertError> {
        let (mut events, mut metrics, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for source in sources {
            for_each_entry(source, |mut entry, topic, place| {
                if let Some(name) = entry.get("ArchStdEvent") {
                    let missing = || format!("ArchStdEvent '{name}' is in no JSON file beside {MAP_FILE}");
                    entry.inherit(self.standard.get(&name.to_lowercase()).ok_or_else(missing)?);
                }
                if !self.is_kernel_tree {
                    entry.check_keys()?;
                }
                // The kernel's counter.json files describe PMUs, and have neither name.
                if entry.name().is_none()
                    && entry.get("MetricExpr").is_none()
                    && entry.get("CountersNumGeneric").is_none()
                {
                    return Err("it has neither an EventName nor a MetricName".to_owned());
                }
                events.extend(entry.event_line(topic, self.descriptions)?);
                metrics.extend(entry.metric_line(self.descriptions)?);
                places.resize(metrics.len(), place.clone());
                Ok(())
            })?;
        }
        check_references(&metrics)
            .map_err(|(index, problem)| ConvertError::Entry { place: places.swap_remove(index), problem })?;
        for (suffix, lines) in
            [(EVENTS_SUFFIX, events), (METRICS_SUFFIX, metrics)].into_iter().filter(|(_, lines)| !lines.is_empty())
        {
            self.files.insert(format!("{name}{suffix}"), sorted_text(lines));
        }
        Ok(())
    }
}

/// Works out the architecture from a pattern in the map. A POWER PVR starts with a zero byte. An Arm MIDR does so only
/// when it is padded to 64 bits, and is then recognised by [`CpuId::parse`].
fn architecture_of(pattern: &str) -> Option<&'static str> {
    regex_lite::Regex::new(pattern).ok().filter(|_| !pattern.contains('\t'))?;
    match CpuId::parse(pattern) {
        Some(cpu) => Some(cpu.architecture()),
        None if pattern.starts_with("0x00") => Some("powerpc"),
        None => pattern.contains('-').then_some("x86"),
    }
}

fn sorted_text(mut lines: Vec<String>) -> String {
    lines.order_by_cached_key(|line| line.split('\t').next().map(str::to_ascii_lowercase));
    lines.dedup();
    lines.join("\n") + "\n"
}

fn find_system_folders(folder: &Path, found: &mut Vec<PathBuf>) -> Result<(), ConvertError> {
    for path in sorted_entries(folder)?.into_iter().filter(|path| path.is_dir() && !path.is_symlink()) {
        if path.ends_with(SYSTEM_MODEL) { found.push(path) } else { find_system_folders(&path, found)? }
    }
    Ok(())
}

pub fn write_files(files: &Files, folder: &Path) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)
    })
}
