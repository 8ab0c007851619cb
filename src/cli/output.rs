//! Where a report goes, and what to say when it cannot get there.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::anyhow;

use crate::sys::{self, describe_error};

/// The other end of the output pipe has closed.
#[derive(Debug, thiserror::Error)]
#[error("the output pipe was closed")]
pub struct ReaderLeft;

pub struct Output {
    writer: BufWriter<Box<dyn Write>>,
    name: String,
    /// A file keeps its old contents until there is something to replace them.
    to_empty: Option<File>,
    pub is_terminal: bool,
}

impl Output {
    fn new(writer: impl Write + IsTerminal + 'static, name: impl Into<String>) -> Self {
        let is_terminal = writer.is_terminal();
        Self {
            writer: BufWriter::with_capacity(64 << 10, Box::new(writer)),
            name: name.into(),
            to_empty: None,
            is_terminal,
        }
    }

    pub fn standard_error() -> Self {
        Self::new(io::stderr(), "standard error")
    }

    /// Standard output without a path, or for `-`.
    pub fn file_or_standard_output(path: Option<&Path>) -> anyhow::Result<Self> {
        match path.filter(|path| *path != Path::new("-")) {
            Some(path) => Self::file(path, false),
            None => Ok(Self::new(io::stdout(), "standard output")),
        }
    }

    pub fn file(path: &Path, append: bool) -> anyhow::Result<Self> {
        let open = || {
            let file = OpenOptions::new().write(true).create(true).append(append).truncate(false).open(path)?;
            let to_empty = (!append && file.metadata()?.is_file()).then(|| file.try_clone()).transpose()?;
            Ok(Self { to_empty, ..Self::new(file, path.display().to_string()) })
        };
        open().map_err(|error| {
            anyhow!("cannot write to {}: {}\nChoose another file with -o.", path.display(), describe_error(&error))
        })
    }

    pub fn descriptor(fd: i32) -> anyhow::Result<Self> {
        let failure = |_| {
            anyhow!(
                "descriptor {fd} is not open\nOpen it for percache, as in: percache stat --log-fd {fd} ... {fd}>results"
            )
        };
        Ok(Self::new(sys::adopt_descriptor(fd).map_err(failure)?, format!("descriptor {fd}")))
    }

    pub fn takes_colour(&self) -> bool {
        self.is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    }

    /// For a report with an exit status, which stands even if the reader has seen enough.
    pub fn send_to_any_reader(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        self.send(write).or_else(|error| if error.is::<ReaderLeft>() { Ok(()) } else { Err(error) })
    }

    /// Writes and flushes.
    pub fn send(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        let emptied = self.to_empty.take().map_or(Ok(()), |file| file.set_len(0));
        emptied.and_then(|()| write(&mut self.writer)).and_then(|()| self.writer.flush()).map_err(|error| {
            match error.kind() {
                io::ErrorKind::BrokenPipe => ReaderLeft.into(),
                _ => anyhow!(
                    "cannot write to {}: {}\nMake room there, or send the output elsewhere.",
                    self.name,
                    describe_error(&error)
                ),
            }
        })
    }
}
