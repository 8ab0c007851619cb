//! The private block, in which percache stores what perf.data has no place for.
//!
//! It is written before the records, so it is there even if the recorder is killed. Its header has a version and a
//! checksum.

use super::PerfDataError;
use super::bytes::{Cursor, Put, built};

const MAGIC: &[u8; 8] = b"PERCACHE";
/// The version of the block's contents. A later percache must still read every earlier version.
const VERSION: u32 = 1;
/// In a pipe the block is split over FEATURE records with this number, which perf skips.
pub const PIPE_FEATURE: u64 = 200;
/// The feature number for the block in a pipe of samples. `perf report` 6.1 stops at a feature that it does not know,
/// so this borrows the number of one whose contents perf never reads.
pub const SAMPLE_PIPE_FEATURE: u64 = super::features::STAT as u64;

pub fn wrap(contents: &[u8]) -> Vec<u8> {
    let mut block = built(|out| {
        out.bytes(MAGIC).u32(VERSION).u32(crc32fast::hash(contents)).u64(contents.len() as u64).bytes(contents)
    });
    block.resize(block.len().next_multiple_of(8), 0);
    block
}

pub enum Block {
    /// The file has no private block, as when perf recorded it.
    Absent,
    Damaged,
    Whole(Vec<u8>),
}

pub fn unwrap(bytes: &[u8]) -> Result<Block, PerfDataError> {
    let Some(mut cursor) = bytes.strip_prefix(MAGIC).map(Cursor) else {
        return Ok(if bytes.iter().all(|&byte| byte == 0) { Block::Absent } else { Block::Damaged });
    };
    if let Some(newer) = cursor.u32().filter(|&version| version > VERSION) {
        return Err(PerfDataError::Newer(newer));
    }
    let (checksum, length) = (cursor.u32(), cursor.u64());
    let contents = length
        .and_then(|length| cursor.take(length as usize))
        // The checksum is ignored when fuzzing. A fuzzer cannot correct it, though someone who crafts a file could.
        .filter(|contents| cfg!(fuzzing) || Some(crc32fast::hash(contents)) == checksum);
    Ok(contents.map_or(Block::Damaged, |contents| Block::Whole(contents.to_vec())))
}
