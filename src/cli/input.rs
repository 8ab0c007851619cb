//! Where a recording is read from.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::anyhow;

use super::flags::usage;
use crate::draft::is_same_file;
use crate::sys::describe_error;

pub const DEFAULT_RECORDING: &str = "perf.data";

/// The path of the recording, or `None` for standard input.
pub struct Input<'a>(Option<&'a Path>);

fn standard_input() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

impl<'a> Input<'a> {
    /// Chooses the input. As in perf, without a path a pipe on standard input is preferred to the default file.
    pub fn choose(path: Option<&'a Path>) -> Self {
        let piped =
            || standard_input().and_then(|file| file.metadata()).is_ok_and(|metadata| metadata.file_type().is_fifo());
        Self(path.or_else(|| (!piped()).then_some(Path::new(DEFAULT_RECORDING))).filter(|path| *path != Path::new("-")))
    }

    pub fn is_standard_input(&self) -> bool {
        self.0.is_none()
    }

    /// Whether `path` is the input file, under this or any other name.
    pub fn is_file_at(&self, path: &Path) -> bool {
        let own = self.0.map_or_else(|| standard_input()?.metadata(), fs::metadata);
        is_same_file(own, fs::metadata(path))
    }

    /// `problem` completes a sentence that starts with the file's name.
    pub fn complaint(&self, problem: impl Display) -> anyhow::Error {
        anyhow!("{} {problem}", self.0.map_or("standard input".into(), Path::to_string_lossy))
    }

    pub fn open_file(&self) -> io::Result<File> {
        self.0.map_or_else(standard_input, File::open)
    }

    /// Opens the recording, after checking that writing the result to `output` would not overwrite it.
    pub fn open(&self, output: Option<&Path>) -> anyhow::Result<File> {
        if let Some(path) = output.filter(|path| self.is_file_at(path)) {
            return usage(format!(
                "-o {} would overwrite the recording\nName the recording with -i, and another file with -o.",
                path.display()
            ));
        }
        const ADVICE: &str = "Name a recording with -i, or make one with `percache stat record`, `percache mem record` or `percache c2c record`.";
        match self.open_file() {
            Ok(file) if file.is_terminal() => Err(self.complaint(format!("is a terminal\n{ADVICE}"))),
            opened => opened
                .map_err(|error| self.complaint(format!("cannot be opened: {}\n{ADVICE}", describe_error(&error)))),
        }
    }
}
