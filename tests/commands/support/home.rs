//! A user's files and data folder, which last from one run to the next.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::{Machine, Output, run::Run};

pub struct Home {
    pub machine: Machine,
    folder: TempDir,
}

impl Home {
    pub fn on(machine: Machine) -> Self {
        Self { machine, folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Where imports go.
    pub fn imports(&self) -> PathBuf {
        self.path("data/percache/tables")
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn percache(&self, line: &str) -> Run {
        self.machine.percache(line).env("XDG_DATA_HOME", self.path("data").display())
    }

    pub fn import(&self, name: &str) -> Run {
        self.percache("tables import").args(&[self.path(name).to_str().unwrap()])
    }

    /// Imports these entries as `own.json`.
    #[track_caller]
    pub fn with_entries(self, entries: serde_json::Value) -> Self {
        self.write("own.json", entries.to_string()).import("own.json").ok();
        self
    }

    /// `stat --format json FLAGS -- true`, which must succeed.
    #[track_caller]
    pub fn stat(&self, flags: &str) -> Output {
        self.percache(&format!("stat --format json {flags} -- true")).ok()
    }
}
