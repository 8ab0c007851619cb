//! Reads a recording from front to back, in constant memory.
//!
//! ```text
//! file:  header | IDs | attributes | private block | records | feature table | features
//! pipe:  header | ATTR and FEATURE records | records
//! ```

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use super::attr::{self, Attr};
use super::block::{self, Block};
use super::bytes::Cursor;
use super::features::{self, Features};
use super::records::{ATTR, FEATURE, trailing_bytes};
use super::{
    FILE_HEADER_BYTES, MAGIC, MAX_EVENTS, MAX_SECTION_BYTES, PIPE_HEADER_BYTES, PerfDataError, RECORD_HEADER_BYTES,
    UNFINISHED,
};

const BUFFER_BYTES: usize = 256 << 10;
const SECTION_BYTES: usize = 16;

/// How the records ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The recorder never wrote the size of the data: it was killed, or is still running.
    Unfinished,
    Cut,
    /// A record at this offset has an impossible size.
    Damaged(u64),
}

pub struct Reader {
    input: BufReader<File>,
    pub is_pipe: bool,
    pub attrs: Vec<Attr>,
    pub features: Features,
    /// The contents of percache's own block.
    pub private: Option<Vec<u8>>,
    pub private_is_damaged: bool,
    /// Final once [`Self::next_record`] has given `None`.
    pub ending: Ending,
    offset: u64,
    /// Of the record in `body`.
    record_offset: u64,
    /// Where the header says that the records end.
    end: Option<u64>,
    body: Vec<u8>,
    /// The kind of a record that is in `body` and has not been handed out.
    held: Option<u32>,
}

/// Fills as much of the buffer as there is input for.
fn fill(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match input.read(&mut buffer[filled..])? {
            0 => break,
            length => filled += length,
        }
    }
    Ok(filled)
}

/// A file of known length, from which sections are taken.
struct SectionReader<'a> {
    file: &'a File,
    length: u64,
    /// How many more bytes may be read. It starts as the file's length, so overlapping sections cannot use more memory.
    allowance: u64,
}

impl SectionReader<'_> {
    fn read(&mut self, (offset, size): (u64, u64), what: &'static str) -> Result<Vec<u8>, PerfDataError> {
        if size > MAX_SECTION_BYTES {
            return Err(PerfDataError::damaged(format!("it gives {what} more than {} MiB", MAX_SECTION_BYTES >> 20)));
        } else if offset.saturating_add(size) > self.length {
            return Err(PerfDataError::Cut(what));
        }
        self.allowance =
            self.allowance.checked_sub(size).ok_or_else(|| PerfDataError::damaged("its sections overlap"))?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

fn section(cursor: &mut Cursor) -> (u64, u64) {
    (cursor.u64().unwrap_or(0), cursor.u64().unwrap_or(0))
}

impl Reader {
    pub fn open(mut file: File) -> Result<Self, PerfDataError> {
        let mut start = [0; PIPE_HEADER_BYTES];
        let length = fill(&mut file, &mut start)?;
        let mut cursor = Cursor(&start[..length]);
        match (cursor.u64(), cursor.u64()) {
            _ if length == 0 => Err(PerfDataError::Empty),
            (Some(MAGIC), Some(size)) if size == PIPE_HEADER_BYTES as u64 => {
                Self::new(file, true, size).read_pipe_preamble()
            }
            (Some(MAGIC), Some(_)) if file.metadata()?.is_file() => Self::open_file(file),
            // A file's features are at its end, so one that comes down a pipe is stored first.
            (Some(MAGIC), Some(_)) => {
                let mut copy = tempfile::tempfile()?;
                copy.write_all(&start).and_then(|()| io::copy(&mut file, &mut copy))?;
                Self::open_file(copy)
            }
            (Some(magic), _) if magic == MAGIC.swap_bytes() => Err(PerfDataError::OtherByteOrder),
            _ if MAGIC.to_ne_bytes().starts_with(&start[..length.min(8)]) => Err(PerfDataError::Cut("its header")),
            _ => Err(PerfDataError::NotPerfData),
        }
    }

    fn new(file: File, is_pipe: bool, offset: u64) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, file),
            is_pipe,
            attrs: Vec::new(),
            features: Features::default(),
            private: None,
            private_is_damaged: false,
            ending: Ending::Whole,
            offset,
            record_offset: offset,
            end: None,
            body: Vec::new(),
            held: None,
        }
    }

    fn set_private(&mut self, bytes: &[u8]) -> Result<(), PerfDataError> {
        match block::unwrap(bytes)? {
            Block::Whole(contents) => self.private = Some(contents),
            Block::Damaged => self.private_is_damaged = true,
            Block::Absent => {}
        }
        Ok(())
    }

    fn open_file(file: File) -> Result<Self, PerfDataError> {
        let length = file.metadata()?.len();
        let mut sections = SectionReader { file: &file, length, allowance: length };
        let header = sections.read((0, FILE_HEADER_BYTES as u64), "its header")?;
        let mut cursor = Cursor(&header[PIPE_HEADER_BYTES..]);
        let entry_bytes = cursor.u64().unwrap_or(0);
        let (table, (data_offset, data_bytes), spare) =
            (section(&mut cursor), section(&mut cursor), section(&mut cursor));
        let bits: Vec<u64> = cursor.rest_as_u64s().collect();

        let attrs = read_attrs(&mut sections, table, entry_bytes)?;
        let gap = data_offset.saturating_sub(table.0 + table.1);
        let private = sections.read((table.0 + table.1, gap), "its description of the run")?;
        let end = (data_bytes > 0).then(|| data_offset.saturating_add(data_bytes));
        let present = (0..=u8::MAX).filter(|&bit| bits[usize::from(bit / 64)] >> (bit % 64) & 1 == 1);
        let (features, all_there) =
            end.map_or((Features::default(), true), |end| read_features(&mut sections, end, present.collect()));

        let ending = match end {
            None => Ending::Unfinished,
            Some(_) if spare == UNFINISHED => Ending::Unfinished,
            Some(_) if all_there => Ending::Whole,
            Some(_) => Ending::Cut,
        };
        let mut reader = Self { attrs, features, ending, end, ..Self::new(file, false, data_offset) };
        reader.set_private(&private)?;
        reader.input.seek(SeekFrom::Start(data_offset))?;
        Ok(reader)
    }

    fn read_pipe_preamble(mut self) -> Result<Self, PerfDataError> {
        let (mut private, mut total) = (Vec::new(), 0);
        while let Some(kind) = self.advance()? {
            total += self.body.len() as u64;
            let mut cursor = Cursor(&self.body);
            match kind {
                _ if total > MAX_SECTION_BYTES || self.attrs.len() > MAX_EVENTS => {
                    return Err(PerfDataError::damaged("its list of events has no end"));
                }
                ATTR => self.attrs.push(
                    Attr::read_record(&self.body)
                        .ok_or_else(|| PerfDataError::damaged("an event's attributes are too short"))?,
                ),
                FEATURE => match cursor.u64() {
                    Some(block::PIPE_FEATURE) => private.extend_from_slice(cursor.0),
                    Some(block::SAMPLE_PIPE_FEATURE) if !cursor.0.is_empty() => private.extend_from_slice(cursor.0),
                    _ => self.features.add_record(&self.body),
                },
                _ => {
                    self.held = Some(kind);
                    break;
                }
            }
        }
        if self.held.is_none() && self.features.0.is_empty() {
            return Err(PerfDataError::Cut("its description of the run"));
        }
        self.set_private(&private).map(|()| self)
    }

    /// The file, and where its records start and end, for a reader that goes over them more than once.
    pub(super) fn into_records(self) -> (File, u64, Option<u64>) {
        let start = if self.held.is_some() { self.record_offset } else { self.offset };
        (self.input.into_inner(), start, self.end)
    }

    /// The kind and body of the next whole record.
    pub fn next_record(&mut self) -> Result<Option<(u32, &[u8])>, PerfDataError> {
        let kind = if self.held.is_some() { self.held.take() } else { self.advance()? };
        Ok(kind.map(|kind| (kind, &self.body[..])))
    }

    fn stop(&mut self, ending: Ending) -> Result<Option<u32>, PerfDataError> {
        // A killed recorder may well have been in the middle of a record.
        if !(self.ending == Ending::Unfinished && ending == Ending::Cut) {
            self.ending = ending;
        }
        self.end = Some(self.offset);
        Ok(None)
    }

    fn advance(&mut self) -> Result<Option<u32>, PerfDataError> {
        if self.end.is_some_and(|end| self.offset >= end) {
            return Ok(None);
        }
        let mut header = [0; RECORD_HEADER_BYTES];
        match fill(&mut self.input, &mut header)? {
            RECORD_HEADER_BYTES => {}
            0 if self.end.is_none() => return self.stop(self.ending),
            _ => return self.stop(Ending::Cut),
        }
        let [k0, k1, k2, k3, _, _, s0, s1] = header;
        let (kind, size) = (u32::from_ne_bytes([k0, k1, k2, k3]), u16::from_ne_bytes([s0, s1]));
        let length = usize::from(size)
            .checked_sub(RECORD_HEADER_BYTES)
            .filter(|_| self.end.is_none_or(|end| self.offset + u64::from(size) <= end));
        let Some(length) = length else { return self.stop(Ending::Damaged(self.offset)) };
        self.body.resize(length, 0);
        if fill(&mut self.input, &mut self.body)? < length {
            return self.stop(Ending::Cut);
        }
        let trailing = trailing_bytes(kind, &self.body);
        if trailing > 0 && io::copy(&mut (&mut self.input).take(trailing), &mut io::sink())? < trailing {
            return self.stop(Ending::Cut);
        }
        self.record_offset = self.offset;
        self.offset += u64::from(size) + trailing;
        Ok(Some(kind))
    }
}

fn read_attrs(sections: &mut SectionReader, table: (u64, u64), entry_bytes: u64) -> Result<Vec<Attr>, PerfDataError> {
    let (bytes, entry_bytes) = (sections.read(table, "its list of events")?, entry_bytes as usize);
    if entry_bytes < attr::LEAST_BYTES + SECTION_BYTES
        || !bytes.len().is_multiple_of(entry_bytes)
        || bytes.len() / entry_bytes > MAX_EVENTS
    {
        return Err(PerfDataError::damaged("its list of events has an impossible size"));
    }
    let read = |entry: &[u8]| {
        let (attr, ids) = entry.split_at(entry_bytes - SECTION_BYTES);
        let ids = sections.read(section(&mut Cursor(ids)), "its list of counters")?;
        Ok(Attr { ids: Cursor(&ids).rest_as_u64s().collect(), ..Attr::read(attr).unwrap_or_default() })
    };
    bytes.chunks(entry_bytes).map(read).collect()
}

/// Reads the known features. The flag says whether the file is long enough to hold all of its features.
fn read_features(sections: &mut SectionReader, table_offset: u64, present: Vec<u8>) -> (Features, bool) {
    let mut features = Features::default();
    let Ok(table) = sections.read((table_offset, (present.len() * SECTION_BYTES) as u64), "its features") else {
        return (features, false);
    };
    let (mut cursor, mut all_there) = (Cursor(&table), true);
    for feature in present {
        let place = section(&mut cursor);
        all_there &= place.0.saturating_add(place.1) <= sections.length;
        let bytes = features::KNOWN.contains(&feature).then(|| sections.read(place, "a feature").ok()).flatten();
        features.0.extend(bytes.map(|bytes| (feature, bytes)));
    }
    (features, all_there)
}
