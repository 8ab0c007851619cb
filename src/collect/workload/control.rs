//! `--control`: another program switches counting or sampling on and off, through a descriptor or a FIFO.
//!
//! The protocol is perf's. The program writes a word such as `enable`, and may wait for `ack` on a second channel.

use std::fs::{File, OpenOptions};
use std::io;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::str::FromStr;
use std::time::Duration;

use super::{WorkloadError, cannot};
use crate::sys;

/// No command is nearly as long.
const MAX_COMMAND_BYTES: usize = 256;

/// When measuring starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    AtOnce,
    After(Duration),
    /// When `--control` says so.
    OnCommand,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Endpoint {
    Descriptor(i32),
    Fifo(String),
}

/// The value of `--control`, before anything is opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlSpec {
    commands: Endpoint,
    acknowledgements: Option<Endpoint>,
}

impl FromStr for ControlSpec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write fd:N[,ACK] or fifo:PATH[,ACK]";
        let (kind, rest) = text.split_once(':').ok_or(FORMS)?;
        let endpoint = |text: &str| match kind {
            "fd" => text.parse().map(Endpoint::Descriptor).map_err(|_| FORMS),
            "fifo" if !text.is_empty() => Ok(Endpoint::Fifo(text.to_owned())),
            _ => Err(FORMS),
        };
        let (commands, acknowledgements) =
            rest.split_once(',').map_or((rest, None), |(first, second)| (first, Some(second)));
        Ok(Self { commands: endpoint(commands)?, acknowledgements: acknowledgements.map(endpoint).transpose()? })
    }
}

impl Endpoint {
    fn open(&self) -> Result<File, WorkloadError> {
        match self {
            Self::Descriptor(fd) => sys::adopt_descriptor(*fd).map_err(|_| WorkloadError::ClosedControl(*fd)),
            // Holding both ends means that opening never waits, and that writers may come and go.
            Self::Fifo(path) => OpenOptions::new()
                .read(true)
                .write(true)
                .open(path)
                .and_then(|file| {
                    if file.metadata()?.file_type().is_fifo() {
                        Ok(file)
                    } else {
                        Err(io::Error::other("it is not a FIFO"))
                    }
                })
                .map_err(cannot(format!("open '{path}' for --control (make it with mkfifo)"))),
        }
    }
}

pub struct Control {
    /// It becomes `None` once the writer has closed it.
    commands: Option<File>,
    acknowledgements: Option<File>,
    unfinished: Vec<u8>,
}

impl Control {
    pub fn open(spec: &ControlSpec) -> Result<Self, WorkloadError> {
        let acknowledgements = spec.acknowledgements.as_ref().map(Endpoint::open).transpose()?;
        Ok(Self { commands: Some(spec.commands.open()?), acknowledgements, unfinished: Vec::new() })
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.commands.as_ref().map(File::as_fd)
    }

    /// Returns the commands that have arrived, in lower case. Call it when the descriptor is readable.
    pub fn receive(&mut self) -> Vec<String> {
        let mut buffer = [0; MAX_COMMAND_BYTES];
        let length = self.commands.as_ref().and_then(|mut file| file.read(&mut buffer).ok()).unwrap_or(0);
        self.unfinished.extend(&buffer[..length]);
        if length == 0 {
            self.commands = None;
        }
        // perf also acts on a whole word that has no newline after it.
        let whole = length == 0 || self.unfinished.len() > MAX_COMMAND_BYTES || self.unfinished.ends_with(b"able");
        let is_end = |byte: &u8| matches!(byte, b'\n' | 0);
        let end = if whole {
            self.unfinished.len()
        } else {
            self.unfinished.iter().rposition(is_end).map_or(0, |end| end + 1)
        };
        let text: Vec<u8> = self.unfinished.drain(..end).collect();
        let lines = text.split(is_end).map(|line| String::from_utf8_lossy(line).trim().to_lowercase());
        lines.filter(|line| !line.is_empty()).collect()
    }

    /// perf's acknowledgement ends in a NUL byte, and its clients expect that.
    pub fn acknowledge(&mut self) {
        if self.acknowledgements.as_ref().is_some_and(|mut file| file.write_all(b"ack\n\0").is_err()) {
            self.acknowledgements = None;
        }
    }
}
