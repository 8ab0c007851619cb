//! Reads table files from a store: either the tables built into the program, or the folder of one import.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs;
use std::path::PathBuf;

use super::import::{self, Import, ImportKind};
use super::{cpumap, row};
use crate::machine::CpuId;

pub const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/vendor_tables.rs"));

pub const CPU_MAP_FILE: &str = "cpus.tsv";
pub const VERSION_FILE: &str = "VERSION";
pub const EVENTS_SUFFIX: &str = ".events.tsv";
pub const METRICS_SUFFIX: &str = ".metrics.tsv";
/// The name used in place of a model for system PMUs, whose rows are matched by `Compat` rather than by CPU model.
pub const SYSTEM_MODEL: &str = "sys";
/// The table that applies to every CPU.
pub const COMMON_TABLE: &str = "common";

/// The CPUs that the kernel's map leaves out, although it has their table. It lists the Neoverse V3 only by the part
/// number of the V3AE.
const FURTHER_CPUS: &str = "arm64\t0x00000000410fd840\tneoverse-v3\n";

fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

/// The kernel release that the built-in tables come from.
pub fn built_in_version() -> Option<&'static str> {
    built_in(VERSION_FILE).map(str::trim)
}

/// The built-in models that have an event of this name.
pub fn models_with_event(name: &str) -> Vec<&'static str> {
    let has_event = |(file, text): &(&'static str, &str)| {
        let model = file.strip_suffix(EVENTS_SUFFIX)?.rsplit('/').next()?;
        row::lines_named(text, name).next().map(|_| model)
    };
    BUILT_IN.iter().filter_map(has_event).collect()
}

/// Reads a table file from the folder, or from the built-in tables if there is no folder. A missing file is empty.
fn read(folder: Option<&PathBuf>, name: &str) -> Cow<'static, str> {
    match folder {
        Some(folder) => fs::read_to_string(folder.join(name)).unwrap_or_default().into(),
        None => built_in(name).unwrap_or("").into(),
    }
}

/// One set of table files: an import, or the built-in tables if it holds `None`.
pub struct Store(pub(super) Option<Import>);

impl Store {
    /// In order of precedence.
    pub fn all() -> Vec<Self> {
        import::installed().into_iter().filter(Import::is_readable).map(Some).chain([None]).map(Self).collect()
    }

    fn folder(&self) -> Option<&PathBuf> {
        self.0.as_ref().map(|import| &import.folder)
    }

    pub fn is_from_kernel(&self) -> bool {
        self.0.as_ref().is_none_or(|import| import.manifest.kind == ImportKind::Kernel)
    }

    /// What to call the table of this model.
    pub fn title(&self, model: &str) -> String {
        self.0.as_ref().filter(|_| !self.is_from_kernel()).map_or(model, |import| &import.name).to_owned()
    }

    pub fn model_of(&self, cpu: &CpuId) -> Option<String> {
        let map = read(self.folder(), CPU_MAP_FILE);
        let is_here = |model: &&str| self.is_from_kernel() && map.lines().any(|line| line.ends_with(model));
        cpumap::model_of(&map, cpu).or_else(|| cpumap::model_of(FURTHER_CPUS, cpu).filter(is_here)).map(str::to_owned)
    }

    fn table(&self, name: String) -> TableFiles {
        TableFiles { folder: self.folder().cloned(), name, events: OnceCell::new(), metrics: OnceCell::new() }
    }

    pub fn model_table(&self, architecture: &str, model: &str) -> TableFiles {
        self.table(format!("{architecture}/{model}"))
    }

    /// The tables that do not depend on the model.
    pub fn shared_tables(&self, architecture: Option<&str>) -> impl Iterator<Item = TableFiles> + use<> {
        let system = architecture.map(|architecture| self.model_table(architecture, SYSTEM_MODEL));
        system.into_iter().chain([self.table(COMMON_TABLE.to_owned())])
    }
}

/// One table, which is a file of events and a file of metrics. Each is read on first use.
pub struct TableFiles {
    folder: Option<PathBuf>,
    name: String,
    events: OnceCell<Cow<'static, str>>,
    metrics: OnceCell<Cow<'static, str>>,
}

impl TableFiles {
    pub fn events(&self) -> &str {
        self.events.get_or_init(|| read(self.folder.as_ref(), &format!("{}{EVENTS_SUFFIX}", self.name)))
    }

    pub fn metrics(&self) -> &str {
        self.metrics.get_or_init(|| read(self.folder.as_ref(), &format!("{}{METRICS_SUFFIX}", self.name)))
    }
}
