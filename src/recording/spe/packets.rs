//! Splits the bytes of an SPE trace into records.
//!
//! Each packet has a header byte, which gives its kind and the size of its payload. An end or timestamp packet closes a
//! record. Payloads are little-endian on every machine.
//!
//! Parsing packet by packet takes a branch for each. But a core writes its records in only a few layouts, so the parser
//! remembers the first layouts that it meets, as `shape` describes. A record that matches one is read without parsing.

use super::SpeRecord;
use super::shape::{Payload, RecordShape, SHORT_READ_BYTES, Signature};
use crate::recording::Selection;

/// The longest record that the architecture allows, in bytes (see PMSIDR_EL1.MaxSize).
const LONGEST_RECORD: usize = 2048;
const USUAL_LENGTH: usize = 64;
const KNOWN_SHAPES: usize = 8;

const PADDING: u8 = 0x00;
const END: u8 = 0x01;
const TIMESTAMP: u8 = 0x71;
const PC: u8 = 0xb0;

/// Iterates over the records of one stream. After bad bytes, decoding resumes at the next whole record.
pub fn records(bytes: &[u8]) -> Records<'_> {
    Records {
        bytes,
        at: 0,
        bad_packets: 0,
        shapes: Vec::new(),
        telling_offset: 0,
        likely_shapes: [0; 256],
        found: [None; _],
    }
}

pub struct Records<'a> {
    bytes: &'a [u8],
    at: usize,
    bad_packets: u64,
    /// The first [`KNOWN_SHAPES`] layouts that were seen.
    shapes: Vec<(Signature, RecordShape)>,
    /// The offset of the byte that tells the first two shapes apart.
    telling_offset: usize,
    /// For each value of that byte, the shape that last had it. That guess saves a branch that cannot be predicted.
    likely_shapes: [u8; 256],
    /// The start and the shape of each record that [`Self::select`] last found.
    found: [Option<(&'a [u8; SHORT_READ_BYTES], u8)>; Selection::CAPACITY],
}

enum DecodeError {
    Unfinished,
    Bad,
}

impl Records<'_> {
    /// How often decoding has lost its place so far.
    pub fn bad_packets(&self) -> u64 {
        self.bad_packets
    }

    /// After the last whole record, returns how many bytes of an unfinished one remain. That is less than 2 KiB.
    pub fn left_over(&self) -> usize {
        self.bytes.len().saturating_sub(self.at)
    }

    /// Skips bad bytes, up to the next PC packet that starts a valid record or one that is cut off by the end of the
    /// bytes.
    #[cold]
    fn recover(&mut self) {
        self.bad_packets += 1;
        let mut starts = memchr::memchr_iter(PC, &self.bytes[self.at + 1..]).map(|by| self.at + 1 + by);
        let sound = starts.find(|&start| match decode(self.bytes, start) {
            Ok(shape) => shape.has(Payload::Operation),
            Err(DecodeError::Unfinished) => true,
            Err(DecodeError::Bad) => false,
        });
        self.at = sound.unwrap_or(self.bytes.len());
    }
}

impl Iterator for Records<'_> {
    type Item = SpeRecord;

    /// Finds the next record by trying every known shape, and then by parsing it.
    #[inline(never)]
    fn next(&mut self) -> Option<SpeRecord> {
        self.at = after_padding(self.bytes, self.at);
        if let Some(start) = self.bytes.get(self.at..)?.first_chunk::<SHORT_READ_BYTES>()
            && let Some(known) = self.shapes.iter().position(|(signature, _)| signature.matches(start))
        {
            self.likely_shapes[usize::from(start[self.telling_offset])] = known as u8;
            self.at = after_padding(self.bytes, self.at + self.shapes[known].1.length);
            return Some(self.shapes[known].1.read_short(start));
        }
        loop {
            match decode(self.bytes, self.at) {
                Ok(shape) => {
                    let bytes = &self.bytes[self.at..];
                    if self.shapes.len() < KNOWN_SHAPES {
                        self.shapes.extend(shape.signature(bytes).map(|signature| (signature, shape)));
                    }
                    if let [(first, _), (second, _)] = &self.shapes[..] {
                        self.telling_offset = first.first_difference(second).unwrap_or(0);
                    }
                    self.at += shape.length;
                    return Some(shape.read(bytes));
                }
                Err(DecodeError::Unfinished) => return None,
                Err(DecodeError::Bad) => self.recover(),
            }
        }
    }
}

impl Records<'_> {
    /// Finds the next records, for as long as each has the shape that is guessed for it, and chooses those whose data
    /// address passes the test. [`Self::read`] then reads them. Call `next` for the record that this stops at.
    #[inline(always)]
    pub fn select(&mut self, is_wanted: impl Fn(u64) -> bool) -> Selection {
        let (mut at, telling_offset, mut selection) = (self.at, self.telling_offset % 64, Selection::default());
        for (position, found) in (0..).zip(&mut self.found) {
            let Some(start) = self.bytes.get(at..).and_then(<[u8]>::first_chunk::<SHORT_READ_BYTES>) else { break };
            let likely = self.likely_shapes[usize::from(start[telling_offset])];
            let Some((signature, shape)) = self.shapes.get(usize::from(likely)) else { break };
            if !signature.matches(start) {
                break;
            }
            *found = Some((start, likely));
            selection.add_if(is_wanted(shape.read_short(start).address), position);
            // Most cores write records of this length. Assuming so lets the CPU start on the next one at once.
            if shape.length == USUAL_LENGTH {
                at += USUAL_LENGTH;
            } else {
                at = after_padding(self.bytes, at + shape.length);
            }
        }
        self.at = at;
        selection
    }

    /// Reads one of the records that [`Self::select`] last found.
    #[inline(always)]
    pub fn read(&self, position: u32) -> Option<SpeRecord> {
        let (start, shape) = (*self.found.get(position as usize)?)?;
        Some(self.shapes.get(usize::from(shape))?.1.read_short(start))
    }
}

/// Skips padding, and the alignment packets of the first SPE designs.
#[inline(always)]
fn after_padding(bytes: &[u8], mut at: usize) -> usize {
    loop {
        match bytes.get(at..) {
            Some([PADDING, ..]) => at += zeros(&bytes[at..]),
            Some(&[header @ 0x20..=0x23, PADDING, ..]) => at = aligned(at, header),
            _ => return at,
        }
    }
}

/// Counts the leading zero bytes, up to eight. The first byte must be zero.
#[inline(always)]
fn zeros(bytes: &[u8]) -> usize {
    bytes.first_chunk().map_or(1, |&word| u64::from_le_bytes(word).trailing_zeros() as usize / 8)
}

fn aligned(at: usize, header: u8) -> usize {
    (at + 2).next_multiple_of(2 << (header & 3))
}

fn decode(bytes: &[u8], start: usize) -> Result<RecordShape, DecodeError> {
    let limit = start + LONGEST_RECORD;
    match read_shape(&bytes[..bytes.len().min(limit)], start) {
        Err(DecodeError::Unfinished) if bytes.len() >= limit => Err(DecodeError::Bad),
        result => result,
    }
}

fn read_shape(bytes: &[u8], start: usize) -> Result<RecordShape, DecodeError> {
    let (mut shape, mut at) = (RecordShape::default(), start);
    let byte = |at: usize| bytes.get(at).copied().ok_or(DecodeError::Unfinished);
    loop {
        let (mut header, mut is_wide) = (byte(at)?, false);
        // This prefix extends the index in the next header. No packet that is needed here has an index above 7.
        if let prefix @ 0x20..=0x23 = header {
            match byte(at + 1)? {
                PADDING => {
                    (at, shape.is_aligned) = (aligned(at, prefix), true);
                    continue;
                }
                next @ (0xb0..=0xb7 | 0x98..=0x9f) => (at, header, is_wide) = (at + 1, next, prefix != 0x20),
                _ => return Err(DecodeError::Bad),
            }
        }
        let payload = match header {
            PADDING => {
                at += zeros(&bytes[at..]);
                continue;
            }
            END => {
                at += 1;
                break;
            }
            _ if is_wide => None,
            // A second PC packet means that this record has lost its end.
            PC if shape.has(Payload::Pc) => return Err(DecodeError::Bad),
            PC => Some(Payload::Pc),
            0xb2 => Some(Payload::Address),
            0xb3 => Some(Payload::Physical),
            0x98 => Some(Payload::Latency),
            0x99 => Some(Payload::IssueLatency),
            // Branch targets, and the addresses and counters that a core defines for itself.
            0xb1 | 0xb4..=0xb7 | 0x9a..=0x9f => None,
            0x64..=0x67 => Some(Payload::Context),
            0x48..=0x4a => {
                shape.operation_class = header & 3;
                Some(Payload::Operation)
            }
            0x42 | 0x52 | 0x62 | 0x72 => Some(Payload::Events),
            0x43 | 0x53 | 0x63 | 0x73 => Some(Payload::Source),
            TIMESTAMP => Some(Payload::Timestamp),
            _ => return Err(DecodeError::Bad),
        };
        let size = 1 << (header >> 4 & 3);
        byte(at + size)?;
        shape.add(payload, at + 1 - start, size);
        at += 1 + size;
        if header == TIMESTAMP {
            break;
        }
    }
    shape.length = at - start;
    if shape.has(Payload::Pc) { Ok(shape) } else { Err(DecodeError::Bad) }
}
