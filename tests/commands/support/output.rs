//! What a run printed, and what it asked of the fake PMU.

use std::{fmt, fs};

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::{Code, Recording};

pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub(super) line: String,
    pub(super) folder: TempDir,
}

/// A row of `stat --format json`.
#[derive(Debug, Deserialize)]
pub struct Row {
    pub scope: String,
    pub event: String,
    pub value: Option<f64>,
    pub unit: String,
    pub status: String,
    pub counters: u32,
    pub coverage: Option<f64>,
}

/// A `perf_event_open` that succeeded.
#[derive(Debug, Deserialize)]
pub struct Open {
    pub kind: u32,
    pub config: u64,
    pub config1: u64,
    pub config2: u64,
    pub pid: i32,
    pub cpu: i32,
    /// Whether it joined a group.
    pub member: bool,
    pub flags: Vec<String>,
    /// Or the frequency. Only the fake sampler gives these two.
    #[serde(default)]
    pub period: u64,
    #[serde(default)]
    pub precise: u8,
}

impl Open {
    pub fn code(&self) -> Code {
        (self.kind, self.config)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { line, status, stdout, stderr, .. } = self;
        write!(formatter, "`percache {line}` exited {status}\n-- stdout\n{stdout:.4000}\n-- stderr\n{stderr:.4000}")
    }
}

impl Output {
    /// How often the phrase appears on the two streams.
    fn mentions(&self, phrase: &str) -> usize {
        let words: Vec<&str> = self.stdout.split_whitespace().chain(self.stderr.split_whitespace()).collect();
        words.join(" ").matches(phrase).count()
    }

    /// Requires the phrase on either stream, however it is wrapped or padded.
    #[track_caller]
    pub fn says(&self, phrase: &str) -> &Self {
        assert!(self.mentions(phrase) > 0, "missing {phrase:?}: {self}");
        self
    }

    #[track_caller]
    pub fn says_once(&self, phrase: &str) -> &Self {
        assert_eq!(self.mentions(phrase), 1, "{phrase:?}: {self}");
        self
    }

    #[track_caller]
    pub fn never_says(&self, phrase: &str) -> &Self {
        assert!(self.mentions(phrase) == 0, "unwanted {phrase:?}: {self}");
        self
    }

    /// A file in the run's folder.
    pub fn file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.path().join(name)).ok()
    }

    /// Of all that is in the run's folder.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.path()).unwrap();
        entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    #[track_caller]
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.folder.path().join(name)).unwrap_or_else(|error| panic!("{name}: {error}: {self}"))
    }

    /// What `stat record` wrote: to standard output, or else to the default file.
    #[track_caller]
    pub fn recording(&self) -> Recording {
        Recording(self.bytes(if self.stdout.starts_with("PERFILE2") { ".stdout" } else { "perf.data" }))
    }

    /// The one JSON document on standard output, or else on standard error.
    #[track_caller]
    pub fn json(&self) -> Value {
        let text = if self.stdout.is_empty() { &self.stderr } else { &self.stdout };
        serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// The lines of standard error that are not notes.
    pub fn lines(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| !line.starts_with("# ")).collect()
    }

    /// Of `-j`, or of `--format json` under `-I`.
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {self}"));
        self.lines().into_iter().map(parse).collect()
    }

    /// One field of each row of `-x,`.
    pub fn column(&self, index: usize) -> Vec<&str> {
        self.lines().iter().map(|line| line.split(',').nth(index).unwrap_or_else(|| panic!("{self}"))).collect()
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<Row> {
        serde_json::from_value(self.json()["rows"].take()).unwrap()
    }

    /// The value of each row, all of which must have one.
    #[track_caller]
    pub fn values(&self) -> Vec<f64> {
        self.rows().iter().map(|row| row.value.unwrap_or_else(|| panic!("{self}"))).collect()
    }

    #[track_caller]
    pub fn scopes(&self) -> Vec<String> {
        self.rows().into_iter().map(|row| row.scope).collect()
    }

    /// The entries of this name in the `metrics` of `stat --format json`.
    #[track_caller]
    pub fn metrics(&self, name: &str) -> Vec<Value> {
        let mut metrics: Vec<Value> = serde_json::from_value(self.json()["metrics"].take()).unwrap();
        metrics.retain(|metric| metric["name"] == name);
        assert!(!metrics.is_empty(), "no metric {name}: {self}");
        metrics
    }

    /// The metric's value in each place, all of which must have one.
    #[track_caller]
    pub fn metric_values(&self, name: &str) -> Vec<f64> {
        self.metrics(name).iter().map(|metric| metric["value"].as_f64().unwrap_or_else(|| panic!("{metric}"))).collect()
    }

    #[track_caller]
    pub fn fits_the_screen(&self) -> &Self {
        let wide = self.stdout.lines().chain(self.stderr.lines()).find(|line| line.chars().count() > 100);
        assert_eq!(wide, None, "{self}");
        self
    }

    /// Whether a check of `doctor --format json` works, and its detail.
    pub fn check(&self, name: &str) -> (bool, String) {
        let json = self.json();
        let check = json["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).expect(name);
        (check["works"] == true, check["detail"].as_str().unwrap_or("").to_owned())
    }

    pub fn opens(&self) -> Vec<Open> {
        self.file(".opens").unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
