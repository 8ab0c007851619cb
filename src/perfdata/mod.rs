//! Reads and writes perf's perf.data format, both as a file and as a pipe.
//!
//! A recording has three main parts: the *attributes*, which describe its events; a sequence of *records*, such as
//! samples and mappings; and the *features*, which describe the machine. `reader` draws how a file and a pipe lay them
//! out. The *sideband* records are those other than samples, which say what was mapped and what was running.
//!
//! What percache adds to the format goes where perf ignores it, so perf can read percache's recordings: see `block` and
//! `supplement`. [`Reader`] goes through a recording once, and `walk` serves readers that need several passes.
//!
//! A file may be damaged or hostile, so no size or count in it is trusted for an allocation. Memory is used only for
//! bytes that the file really has.

mod attr;
mod block;
mod bytes;
mod described;
pub mod emit;
pub mod features;
pub mod jvm;
mod provenance;
mod reader;
pub mod records;
pub mod sample;
mod sample_features;
pub mod sideband;
pub mod supplement;
pub mod walk;
mod writer;

use std::io;

pub use self::attr::{Attr, Sampling, flag};
pub use self::described::{Described, Sampler};
pub use self::provenance::Provenance;
pub use self::reader::{Ending, Reader};
pub use self::writer::{Destination, Medium, Preamble, Writer, add_feature};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const FILE_HEADER_BYTES: usize = 104;
const PIPE_HEADER_BYTES: usize = 16;
/// This marks a file that is still being written. It goes in an unused section of the header, which perf ignores.
const UNFINISHED: (u64, u64) = (1, 0);
const RECORD_HEADER_BYTES: usize = 8;
/// What fits in a record, whose size is 16 bits and a multiple of 8.
const MAX_BODY_BYTES: usize = 0xfff8 - RECORD_HEADER_BYTES;

/// The size limit for the attributes, the private block and each feature. A machine with 8,192 CPUs needs under 4 MiB.
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_EVENTS: usize = 65_536;

/// Whether these first eight bytes are those of a recording, in either byte order.
pub fn starts_as_recording(start: &[u8]) -> bool {
    start == MAGIC.to_le_bytes() || start == MAGIC.to_be_bytes()
}

/// Why a recording cannot be read. The text completes a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum PerfDataError {
    #[error("is empty\nThe recorder wrote nothing: look at what it printed.")]
    Empty,
    #[error("is not a perf.data file\nGive a file that percache or perf recorded.")]
    NotPerfData,
    #[error("was written on a machine of the other byte order\nRead it on such a machine.")]
    OtherByteOrder,
    #[error("was written by a newer percache, in format {0}\nUpgrade percache to read it.")]
    Newer(u32),
    #[error("is cut short, inside {0}\nCopy it again in full, or record again.")]
    Cut(&'static str),
    #[error("is damaged: {0}\nCopy it again, or record again.")]
    Damaged(String),
    #[error("cannot be unpacked into a temporary file: {}\nMake room, or point TMPDIR elsewhere.", .0.kind())]
    NoRoom(io::Error),
    #[error("cannot be read: {}", .0.kind())]
    Io(#[from] io::Error),
}

impl PerfDataError {
    pub fn damaged(problem: impl Into<String>) -> Self {
        Self::Damaged(problem.into())
    }
}
