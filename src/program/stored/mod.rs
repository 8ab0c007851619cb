//! The copy of what is known about the program that a recording keeps, so that reports need no binaries.
//!
//! It is one section of the file: a little-endian `u32` version, and then JSON compressed with zstd.
//!
//! - `collect` is told which instructions and data were sampled, and keeps the busiest.
//! - `write` looks those up in the binaries and builds the section.
//! - `format` has the section's types, and `convert` turns the working types into them and back.
//! - `lookup` answers from a section.
//! - `walks` says how an instruction's addresses move, which is stored in place of the code that shows it.
//!
//! A later percache must go on reading every earlier version. The section comes from outside like the rest of the file,
//! so its size and all that a lookup builds from it are bounded.

mod collect;
mod convert;
mod format;
mod lookup;
#[cfg(test)]
mod tests;
mod version1;
mod walks;
mod write;

use std::io::{self, Read};

pub use self::collect::{Collector, Role};
use super::{Location, Program};
use crate::disasm::walk::Walks;
use crate::perfdata::features;
use crate::recording::{FileId, Recording};

const VERSION: u32 = 2;
/// The most that a section of this version may inflate to.
const MAX_JSON_BYTES: usize = 64 << 20;
const COMPRESSION_LEVEL: i32 = 9;

/// The section cannot be read, or has a version that this percache does not know.
#[derive(Debug)]
pub struct Damaged;

/// The names in a recording, and how far they go.
pub trait Stored: Program {
    /// Whether the binary at a location had no debug information, or had lost part of it, when it was recorded.
    fn lacked_debug_info(&self, _: Location) -> bool {
        false
    }

    /// Whether all that was sampled in a file is stored, so that a report loses nothing if the file is gone.
    fn replaces_file(&self, _: FileId) -> bool {
        false
    }

    fn replaces_kernel(&self) -> bool {
        false
    }

    /// How the addresses of the instruction around a location move.
    fn walks(&self, _: Location) -> Option<&Walks> {
        None
    }

    /// Tells a user who lacks some file what the recording does hold.
    fn note_on_extent(&self) -> Option<String>;
}

/// `None` if the recording stores no names.
pub fn read(recording: &Recording) -> Result<Option<Box<dyn Stored + '_>>, Damaged> {
    recording.features.0.get(&features::NAMES).map(|section| read_section(section, recording)).transpose()
}

fn read_section<'a>(section: &[u8], recording: &'a Recording) -> Result<Box<dyn Stored + 'a>, Damaged> {
    let (version, body) = section.split_first_chunk().ok_or(Damaged)?;
    match u32::from_le_bytes(*version) {
        1 => Ok(Box::new(version1::read(body, &recording.tasks)?)),
        VERSION => Ok(Box::new(lookup::StoredProgram::new(unpack(body, MAX_JSON_BYTES)?, &recording.tasks)?)),
        _ => Err(Damaged),
    }
}

fn unpack<T: serde::de::DeserializeOwned>(body: &[u8], most_bytes: usize) -> Result<T, Damaged> {
    let mut json = Vec::new();
    let inflate = |decoder: zstd::Decoder<_>| decoder.take(most_bytes as u64).read_to_end(&mut json);
    zstd::Decoder::new(body).and_then(inflate).map_err(|_| Damaged)?;
    serde_json::from_slice(&json).map_err(|_| Damaged)
}

fn pack(json: &[u8]) -> io::Result<Vec<u8>> {
    Ok([&VERSION.to_le_bytes()[..], &zstd::bulk::compress(json, COMPRESSION_LEVEL)?].concat())
}
