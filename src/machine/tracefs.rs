//! The kernel's tracepoints.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::sysfs::Folder;
use crate::sorting::{OrderBy, SortedMap, SortedSet};

#[derive(Clone, Debug, thiserror::Error)]
pub enum TracefsError {
    #[error(
        "tracepoints are described in {0}, which this user may not read\nRun as root, or: sudo mount -o remount,mode=755,gid=$(id -g) {0}"
    )]
    Forbidden(String),
    #[error(
        "tracepoints are described in tracefs, which is not mounted\nRun: sudo mount -t tracefs nodev /sys/kernel/tracing"
    )]
    NotMounted,
}

/// The `events` folder of tracefs.
#[derive(Debug)]
pub struct Tracefs(Folder);

impl Tracefs {
    pub(super) fn find(sysfs: &Folder, mount: fn() -> Option<PathBuf>) -> Result<Self, TracefsError> {
        let usual = sysfs.join("kernel/tracing");
        let denied = match usual.join("events").path().read_dir() {
            Ok(_) => return Ok(Self(usual.join("events"))),
            Err(error) => error.kind() == ErrorKind::PermissionDenied,
        };
        let readable = |root: Folder| Some(root.join("events")).filter(|events| events.path().read_dir().is_ok());
        let elsewhere = readable(Folder::new("/sys/kernel/tracing"))
            .or_else(|| readable(Folder::new(mount()?)))
            .or_else(|| readable(sysfs.join("kernel/debug/tracing")));
        match elsewhere {
            Some(events) => Ok(Self(events)),
            None if denied => Err(TracefsError::Forbidden(usual.path().display().to_string())),
            None => Err(TracefsError::NotMounted),
        }
    }

    pub fn id(&self, system: &str, name: &str) -> Option<u64> {
        self.0.value(&format!("{system}/{name}/id"))
    }

    /// `header_page` and `header_event`.
    pub fn headers(&self) -> [String; 2] {
        ["header_page", "header_event"].map(|name| format!("\t{}\n", self.0.text(name).unwrap_or_default()))
    }

    /// The `format` files of the tracepoints with these IDs, by system.
    pub fn formats(&self, ids: &SortedSet<u64>) -> SortedMap<String, Vec<String>> {
        let mut formats: SortedMap<String, Vec<String>> = SortedMap::new();
        let wanted = self
            .tracepoints(|_| true)
            .into_iter()
            .filter(|(system, name)| self.id(system, name).is_some_and(|id| ids.contains(&id)));
        for (system, name) in wanted.take(ids.len()) {
            let format = self.0.text(&format!("{system}/{name}/format"));
            formats.entry(system).or_default().extend(format.map(|text| text + "\n"));
        }
        formats
    }

    /// The sorted (system, name) pairs of the systems that pass the test.
    pub fn tracepoints(&self, wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let mut found = Vec::new();
        for system in self.0.subfolders().into_iter().filter(|system| wanted(system)) {
            found.extend(self.0.join(&system).subfolders().into_iter().map(|name| (system.clone(), name)));
        }
        found.order();
        found
    }
}
