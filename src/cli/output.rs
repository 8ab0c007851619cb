//! Where a report or a recording goes, and what to say when it cannot get there.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::anyhow;

use super::flags::usage;
use super::input::DEFAULT_RECORDING;
use super::overwrite;
use crate::draft::{self, Draft, Kind};
use crate::perfdata::Destination;
use crate::sys::{self, describe_error};

const BUFFER_BYTES: usize = 64 << 10;

/// The other end of the output pipe has closed.
#[derive(Debug, thiserror::Error)]
#[error("the output pipe was closed")]
pub struct ReaderLeft;

enum Sink {
    Stream(Box<dyn Write>),
    File(Draft),
}

/// A file keeps its old contents, or stays absent, until [`Output::send`] has succeeded.
pub struct Output {
    sink: Sink,
    name: String,
    pub is_terminal: bool,
}

pub fn cannot_write(name: impl Display, error: &io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::BrokenPipe {
        return ReaderLeft.into();
    }
    anyhow!("cannot write to {name}: {}\n{}", describe_error(error), draft::advice(error))
}

/// Resolves a recorder's `-o`, and checks that it is safe to write there. `tool` is `stat`, `mem` or `c2c`, and
/// `command` is what it will run.
pub fn recording_destination(tool: &str, output: Option<&Path>, command: &[OsString]) -> anyhow::Result<Destination> {
    let path = output.unwrap_or(Path::new(DEFAULT_RECORDING));
    if !draft::is_standard_output(path) {
        overwrite::check_recording(path, command).map(|()| Destination::File(path.to_owned()))
    } else if io::stdout().is_terminal() {
        usage(format!(
            "-o {} would write the recording to the terminal\nPipe it, as in: percache {tool} record -o - ls | percache {tool} report",
            path.display()
        ))
    } else {
        Ok(Destination::StandardOutput)
    }
}

/// Whether standard output and standard error lead to the same terminal, pipe or file.
pub fn standard_streams_are_joined() -> bool {
    let identity = |stream: BorrowedFd| {
        let metadata = File::from(stream.try_clone_to_owned().ok()?).metadata().ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    identity(io::stdout().as_fd()).is_some_and(|output| identity(io::stderr().as_fd()) == Some(output))
}

impl Output {
    fn stream(writer: impl Write + IsTerminal + 'static, name: impl Into<String>) -> Self {
        Self { is_terminal: writer.is_terminal(), sink: Sink::Stream(Box::new(writer)), name: name.into() }
    }

    pub fn standard_error() -> Self {
        Self::stream(io::stderr(), "standard error")
    }

    /// Opens the file at `path`, or standard output if there is no path or it is `-`.
    pub fn file_or_standard_output(path: Option<&Path>) -> anyhow::Result<Self> {
        match path.filter(|path| *path != Path::new("-")) {
            Some(path) => Self::file(path, Kind::Report),
            None => Ok(Self::stream(io::stdout(), "standard output")),
        }
    }

    pub fn file(path: &Path, kind: Kind) -> anyhow::Result<Self> {
        overwrite::spare_recordings_and_programs(path)?;
        let draft = Draft::new(path, kind).map_err(|error| cannot_write(path.display(), &error))?;
        Ok(Self { is_terminal: draft.file().is_terminal(), sink: Sink::File(draft), name: path.display().to_string() })
    }

    /// Checks that [`Self::file_or_standard_output`] would succeed, so that a bad path is reported before the run.
    pub fn check(path: Option<&Path>) -> anyhow::Result<()> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else { return Ok(()) };
        overwrite::spare_recordings_and_programs(path)?;
        Draft::check(path, Kind::Report).map_err(|error| cannot_write(path.display(), &error))
    }

    pub fn descriptor(fd: i32) -> anyhow::Result<Self> {
        let failure = |_| {
            anyhow!(
                "descriptor {fd} is not open\nOpen it for percache, as in: percache stat --log-fd {fd} ... {fd}>results"
            )
        };
        Ok(Self::stream(sys::adopt_descriptor(fd).map_err(failure)?, format!("descriptor {fd}")))
    }

    pub fn takes_colour(&self) -> bool {
        self.is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    }

    /// Creates the file now, so that it can be followed with `tail -f`. An existing file is left alone until the end.
    pub fn create_if_absent(&mut self) -> anyhow::Result<()> {
        match &self.sink {
            Sink::File(draft) if !draft.would_replace() => self.send(|_| Ok(())),
            _ => Ok(()),
        }
    }

    /// Like [`Self::send`], but a closed pipe is no error. A gate's exit status must stand even under `| head`.
    pub fn send_to_any_reader(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        self.send(write).or_else(|error| if error.is::<ReaderLeft>() { Ok(()) } else { Err(error) })
    }

    /// Writes a whole report, or the last part of one. Only now does a file appear under its name.
    pub fn send(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        self.send_part(write)?;
        let Sink::File(draft) = &mut self.sink else { return Ok(()) };
        draft.publish().map_err(|error| self.failure(&error))
    }

    /// Writes a part of a report. A stream gets it at once, and a file with the next [`Self::send`].
    pub fn send_part(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        let buffered = |sink: &mut dyn Write| {
            let mut buffer = BufWriter::with_capacity(BUFFER_BYTES, sink);
            write(&mut buffer).and_then(|()| buffer.flush())
        };
        let written = match &mut self.sink {
            Sink::Stream(stream) => buffered(stream),
            Sink::File(draft) => buffered(&mut draft.file()),
        };
        written.map_err(|error| self.failure(&error))
    }

    fn failure(&mut self, error: &io::Error) -> anyhow::Error {
        if let Sink::File(draft) = &mut self.sink {
            draft.retract();
        }
        cannot_write(&self.name, error)
    }
}
