//! Reads the small text files of sysfs and procfs. A file that cannot be read is treated as absent.

use std::ffi::OsString;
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

    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(64);
        let file = File::open(self.0.join(name)).ok()?;
        file.take(MAX_ATTRIBUTE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(name)?).trim().to_owned())
    }

    pub fn value<T: FromStr>(&self, name: &str) -> Option<T> {
        self.line(name)?.parse().ok()
    }

    /// Like [`Self::text`], for a file of one line.
    fn line(&self, name: &str) -> Option<String> {
        // A large machine has thousands of these files. A short line is the whole value, so no second read is needed.
        let mut start = [0; 64];
        let length = File::open(self.0.join(name)).ok()?.read(&mut start).ok()?;
        match &start[..length] {
            line @ [.., b'\n'] if length < start.len() => Some(String::from_utf8_lossy(line).trim().to_owned()),
            _ => self.text(name),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// The names of the entries, in no particular order.
    pub fn names(&self) -> Vec<String> {
        self.entries().filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    pub fn subfolders(&self) -> Vec<String> {
        self.raw_subfolders().filter_map(|name| name.into_string().ok()).collect()
    }

    /// Also gives the names that are not UTF-8, which can occur where users name the folders.
    pub fn raw_subfolders(&self) -> impl Iterator<Item = OsString> {
        self.entries().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.file_name())
    }

    fn entries(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(&self.0).into_iter().flatten().flatten()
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
