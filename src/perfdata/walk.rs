//! Walks over a recording's records in blocks, for readers that need several passes or several threads.
//!
//! Records vary in size, so their boundaries can be found only by reading from the start. The walk does that once, and
//! reports spans of the file that hold whole records. Each span can later be read and parsed on its own.

use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::features::Features;
use super::records::{SAMPLE, trailing_bytes};
use super::{Attr, Ending, PerfDataError, RECORD_HEADER_BYTES, Reader};

/// Small enough to stay in a core's own cache, and four times the largest record.
pub const BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// From an ATTR record of a pipe.
    pub fn attr(&self) -> Option<Attr> {
        Attr::read_record(self.body)
    }
}

/// The whole records at the front of some bytes.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let &[k0, k1, k2, k3, m0, m1, s0, s1] = self.0.first_chunk()?;
        let size = usize::from(u16::from_ne_bytes([s0, s1]));
        let body = self.0.get(RECORD_HEADER_BYTES..size)?;
        self.0 = &self.0[size..];
        Some(Record { kind: u32::from_ne_bytes([k0, k1, k2, k3]), misc: u16::from_ne_bytes([m0, m1]), body })
    }
}

impl<'a> Records<'a> {
    /// Takes the next record, and those after it that have the same kind and size.
    ///
    /// To find a record, the CPU must wait for the size in the one before it. In a run, it can assume the size and read
    /// ahead, which is several times quicker.
    #[inline(always)]
    pub fn next_run(&mut self) -> Option<Run<'a>> {
        let bytes = self.0;
        let first = self.next()?;
        let size = RECORD_HEADER_BYTES + first.body.len();
        let kind_and_size = |record: &[u8]| {
            let but_misc = u64::from_ne_bytes([0xff, 0xff, 0xff, 0xff, 0, 0, 0xff, 0xff]);
            record.first_chunk().map(|&header| u64::from_ne_bytes(header) & but_misc)
        };
        let (header, mut end) = (kind_and_size(bytes), size);
        let limit = bytes.len().min(u64::BITS as usize * size) - size;
        while end <= limit && kind_and_size(&bytes[end..]) == header {
            end += size;
        }
        self.0 = &bytes[end..];
        Some(Run { kind: first.kind, count: (end / size) as u32, body_bytes: first.body.len(), bytes })
    }

    /// Whether what is left starts with a size that no record has.
    pub fn is_at_damage(&self) -> bool {
        self.0
            .first_chunk::<RECORD_HEADER_BYTES>()
            .is_some_and(|&[.., s0, s1]| usize::from(u16::from_ne_bytes([s0, s1])) < RECORD_HEADER_BYTES)
    }
}

/// Neighbouring records of one kind and size.
pub struct Run<'a> {
    pub kind: u32,
    /// From 1 to 64.
    pub count: u32,
    pub body_bytes: usize,
    /// From the first record to the end of the block.
    bytes: &'a [u8],
}

impl<'a> Run<'a> {
    /// Returns a record's `misc` field, and the bytes from its body on. Only the first [`Self::body_bytes`] are its own.
    #[inline(always)]
    pub fn record(&self, position: u32) -> Option<(u16, &'a [u8])> {
        let record = self.bytes.get(position as usize * (RECORD_HEADER_BYTES + self.body_bytes)..)?;
        let (&[.., m0, m1, _, _], onward) = record.split_first_chunk::<RECORD_HEADER_BYTES>()?;
        Some((u16::from_ne_bytes([m0, m1]), onward))
    }
}

/// What a walk comes across, in the order of the file.
pub trait Visitor {
    /// `trailing` is where the data behind the record lies. It is empty for nearly all kinds.
    fn record(&mut self, record: Record, trailing: Range<u64>) -> Result<(), PerfDataError>;
    /// Whether the walk may pass over the samples that directly follow a sample.
    fn skips_samples(&self) -> bool;
    /// The records since the last call fill this span, which is at most [`BLOCK_BYTES`] long.
    fn block(&mut self, span: Range<u64>);
}

/// A recording whose header has been read.
pub struct Opened {
    pub attrs: Vec<Attr>,
    pub features: Features,
    pub private: Option<Vec<u8>>,
    pub private_is_damaged: bool,
    pub data: Data,
}

pub struct Data {
    pub file: File,
    /// Where the records are in the file. If the file was cut short, the span ends where the file does.
    pub span: Range<u64>,
    ending: Ending,
    /// False for a pipe, whose header gives no size.
    pub has_stated_end: bool,
}

impl Opened {
    /// What comes down a pipe is stored in a temporary file first.
    pub fn new(mut file: File) -> Result<Self, PerfDataError> {
        if !file.metadata()?.is_file() {
            file = stored(file)?;
        }
        file.rewind()?;
        let mut reader = Reader::open(file)?;
        let (attrs, features) = (std::mem::take(&mut reader.attrs), std::mem::take(&mut reader.features));
        let (private, private_is_damaged, ending) = (reader.private.take(), reader.private_is_damaged, reader.ending);
        let (file, start, end) = reader.into_records();
        let length = file.metadata()?.len();
        let span = start..end.unwrap_or(length).min(length);
        let data = Data { file, span, ending, has_stated_end: end.is_some_and(|end| end <= length) };
        Ok(Self { attrs, features, private, private_is_damaged, data })
    }
}

/// Copies a pipe to a temporary file. It stops after eight bytes if they do not start a recording, so that endless
/// input such as `/dev/zero` is refused at once.
fn stored(mut input: File) -> io::Result<File> {
    use io::{Read, Write};
    let (mut copy, mut start) = (tempfile::tempfile()?, Vec::new());
    (&mut input).take(8).read_to_end(&mut start)?;
    copy.write_all(&start)?;
    if start == super::MAGIC.to_ne_bytes() {
        io::copy(&mut input, &mut copy)?;
    }
    Ok(copy)
}

impl Data {
    /// A file of nothing but records.
    pub fn bare(file: File) -> io::Result<Self> {
        Ok(Self { span: 0..file.metadata()?.len(), file, ending: Ending::Whole, has_stated_end: false })
    }

    /// `buffer` only ever grows, so that it is not cleared for each read.
    pub fn read<'a>(&self, span: Range<u64>, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let length = (span.end - span.start) as usize;
        buffer.resize(buffer.len().max(length), 0);
        self.file.read_exact_at(&mut buffer[..length], span.start)?;
        Ok(&buffer[..length])
    }

    pub fn walk(&self, visitor: &mut impl Visitor) -> Result<Ending, PerfDataError> {
        // A killed recorder may well have been in the middle of a record.
        let cut = if self.ending == Ending::Unfinished { Ending::Unfinished } else { Ending::Cut };
        let (mut buffer, mut offset, end) = (Vec::new(), self.span.start, self.span.end);
        // After a record with trace data, only a little is read, since the next record is likely to have trace data
        // too.
        let mut wanted = BLOCK_BYTES;
        while offset < end {
            let bytes = self.read(offset..end.min(offset + wanted as u64), &mut buffer)?;
            let (mut records, mut skipped) = (Records(bytes), 0);
            while skipped == 0 {
                let Some(record) = records.next() else { break };
                let after = offset + (bytes.len() - records.0.len()) as u64;
                skipped = trailing_bytes(record.kind, record.body);
                visitor.record(record, after..end.min(after.saturating_add(skipped)))?;
                if record.kind == SAMPLE && visitor.skips_samples() {
                    let mut ahead = Records(records.0);
                    while ahead.next_run().is_some_and(|run| run.kind == SAMPLE) {
                        records.0 = ahead.0;
                    }
                }
            }
            let after = offset + (bytes.len() - records.0.len()) as u64;
            visitor.block(offset..after);
            if skipped > end - after {
                return Ok(cut);
            } else if skipped == 0 && records.is_at_damage() {
                return Ok(Ending::Damaged(after));
            } else if after == offset && wanted == BLOCK_BYTES {
                return Ok(if self.has_stated_end { Ending::Damaged(offset) } else { cut });
            }
            (offset, wanted) = (after + skipped, if skipped > 0 { 4 << 10 } else { BLOCK_BYTES });
        }
        Ok(self.ending)
    }
}
