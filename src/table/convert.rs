//! Converts the JSON tree of the kernel's `pmu-events/arch` folder into table files.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

use super::entry::Entry;
pub use super::entry::Prose;
use super::{CPU_MAP_FILE, EVENTS_SUFFIX, SYSTEM_MODEL, VERSION_FILE};

const ARCHITECTURES: [&str; 3] = ["arm64", "powerpc", "x86"];

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error("cannot read {}: {source}", .path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}: {problem}", .path.display())]
    File { path: PathBuf, problem: String },
    #[error("{}: entry {number}{}: {problem}", .path.display(), .name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default())]
    Entry { path: PathBuf, number: usize, name: Option<String>, problem: String },
}

/// The text of each table file, by its relative path.
pub type Files = BTreeMap<String, String>;

fn read_error(path: &Path) -> impl FnOnce(io::Error) -> ConvertError {
    move |source| ConvertError::Read { path: path.to_owned(), source }
}

fn read_text(path: &Path) -> Result<String, ConvertError> {
    let text = fs::read_to_string(path).map_err(read_error(path))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn sorted_entries(folder: &Path) -> Result<Vec<PathBuf>, ConvertError> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(read_error(folder))?;
    paths.sort();
    Ok(paths)
}

/// Calls `visit` with each entry of each JSON file in the folder, and the file's topic.
fn for_each_entry(folder: &Path, mut visit: impl FnMut(Entry, &str) -> Result<(), String>) -> Result<(), ConvertError> {
    for path in sorted_entries(folder)? {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // metricgroups.json holds only descriptions of groups.
        let Some(stem) = file_name.strip_suffix(".json").filter(|stem| *stem != "metricgroups") else { continue };
        let topic = stem.replace(|c: char| c == '-' || c.is_control(), " ");
        let entries: Vec<Value> = serde_json::from_str(&read_text(&path)?)
            .map_err(|problem| ConvertError::File { path: path.clone(), problem: problem.to_string() })?;
        for (index, json) in entries.iter().enumerate() {
            let mut name = None;
            let visited = Entry::from_json(json).and_then(|entry| {
                name = entry.name().or(entry.get("ArchStdEvent")).map(str::to_owned);
                visit(entry, &topic)
            });
            visited.map_err(|problem| ConvertError::Entry { path: path.clone(), number: index + 1, name, problem })?;
        }
    }
    Ok(())
}

/// Converts the models of one architecture.
struct Converter {
    prose: Prose,
    /// What `ArchStdEvent` refers to, by lower-case name.
    standard: HashMap<String, Entry>,
}

impl Converter {
    fn new(architecture_folder: &Path, prose: Prose) -> Result<Self, ConvertError> {
        let mut standard = HashMap::new();
        for_each_entry(architecture_folder, |entry, _| {
            standard.extend(entry.name().map(str::to_lowercase).map(|name| (name, entry)));
            Ok(())
        })?;
        Ok(Self { prose, standard })
    }

    fn add_table(&self, folders: &[PathBuf], name: &str, files: &mut Files) -> Result<(), ConvertError> {
        let mut events = Vec::new();
        for folder in folders {
            for_each_entry(folder, |mut entry, topic| {
                if let Some(name) = entry.get("ArchStdEvent") {
                    let missing = || format!("ArchStdEvent '{name}' is in no JSON file beside mapfile.csv");
                    entry.inherit(self.standard.get(&name.to_lowercase()).ok_or_else(missing)?);
                }
                events.extend(entry.event_line(topic, self.prose)?);
                Ok(())
            })?;
        }
        if !events.is_empty() {
            files.insert(format!("{name}{EVENTS_SUFFIX}"), sorted_text(events));
        }
        Ok(())
    }
}

fn sorted_text(mut lines: Vec<String>) -> String {
    lines.sort_by_cached_key(|line| line.split('\t').next().map(str::to_ascii_lowercase));
    lines.dedup();
    lines.join("\n") + "\n"
}

fn find_system_folders(folder: &Path, found: &mut Vec<PathBuf>) -> Result<(), ConvertError> {
    for path in sorted_entries(folder)?.into_iter().filter(|path| path.is_dir() && !path.is_symlink()) {
        if path.ends_with(SYSTEM_MODEL) { found.push(path) } else { find_system_folders(&path, found)? }
    }
    Ok(())
}

fn add_architecture(folder: &Path, architecture: &str, prose: Prose, files: &mut Files) -> Result<(), ConvertError> {
    let converter = Converter::new(folder, prose)?;
    let path = folder.join("mapfile.csv");
    let mut models = BTreeMap::new();
    for (index, line) in read_text(&path)?.lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') || line.to_lowercase().starts_with("family-model") {
            continue;
        }
        let [pattern, _, model_path, ..] = line.split(',').map(str::trim).collect::<Vec<_>>()[..] else {
            let problem = format!("line {} must read PATTERN,VERSION,FOLDER,TYPE", index + 1);
            return Err(ConvertError::File { path, problem });
        };
        let model = model_path.rsplit('/').next().unwrap_or(model_path);
        *files.entry(CPU_MAP_FILE.to_owned()).or_default() += &format!("{architecture}\t{pattern}\t{model}\n");
        models.insert(model.to_owned(), vec![folder.join(model_path)]);
    }
    find_system_folders(folder, models.entry(SYSTEM_MODEL.to_owned()).or_default())?;
    models
        .iter()
        .try_for_each(|(model, folders)| converter.add_table(folders, &format!("{architecture}/{model}"), files))
}

/// `version` names the kernel release that the tree comes from.
pub fn convert_tree(tree: &Path, version: &str, prose: Prose) -> Result<Files, ConvertError> {
    let mut files = Files::from([(VERSION_FILE.to_owned(), format!("{version}\n"))]);
    for architecture in ARCHITECTURES {
        add_architecture(&tree.join(architecture), architecture, prose, &mut files)?;
    }
    Ok(files)
}

pub fn write_files(files: &Files, folder: &Path) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)
    })
}
