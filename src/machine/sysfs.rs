//! Reads the small text files of sysfs and procfs. A file that cannot be read is absent.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// No attribute comes near this size.
const MAX_ATTRIBUTE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        let mut bytes = Vec::with_capacity(64);
        let file = File::open(self.0.join(name)).ok()?;
        file.take(MAX_ATTRIBUTE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    pub fn value<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// The names of the entries, in no particular order.
    pub fn names(&self) -> Vec<String> {
        self.names_where(|_| true)
    }

    pub fn subfolders(&self) -> Vec<String> {
        self.names_where(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    }

    fn names_where(&self, test: impl Fn(&fs::DirEntry) -> bool) -> Vec<String> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten().filter(test);
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// The sorted numbers N of the entries called `{prefix}N`.
    pub fn numbered(&self, prefix: &str) -> Vec<u32> {
        let names = self.names();
        let numbers = names.iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok());
        let mut numbers: Vec<u32> = numbers.collect();
        numbers.sort_unstable();
        numbers
    }
}
