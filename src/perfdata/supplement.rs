//! The records that percache adds to a recording of samples, and their stored form.
//!
//! perf stops at a record of a kind that it does not know, so these travel as TEXT_POKE records of user space, which
//! the kernel never writes and perf skips. The record's address field holds a tag, since no code lies that low. A tag
//! of its own is also how a later version would change a record's contents.
//!
//! The contents are in the postcard format, which stores no field names. The order and the types of the fields below
//! are therefore the file format: recordings outlive a release, so none of them may change.
//!
//! A timer sample's accesses could have gone into the sample itself, as raw data. That takes up to 130 bytes a sample
//! for unoptimised code. Batches repeat the sample's header instead, and compress to a tenth of that.

use std::io;

use serde::{Deserialize, Serialize};

use super::bytes::{Cursor, Put};
use super::emit::Emitter;
use super::sideband::CodeCopy;

const BATCH_TAG: u64 = 1;
const FACT_TAG: u64 = 2;
/// Leaves room for the rest of a record, whose size is 16 bits.
const MAX_STORED_BYTES: usize = 60 << 10;
/// The largest size of a batch once it is decompressed.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// A batch takes at least this many bytes for each sample and switch, and is padded if need be. A small file
/// therefore cannot make its reader allocate much.
const LEAST_BYTES_PER_ITEM: usize = 4;
pub const MAX_ACCESSES_PER_SAMPLE: usize = 16;
pub const MAX_CALLERS_PER_SAMPLE: usize = 4;

/// Timer or ptrace samples whose accesses the recorder has worked out, with the context switches around them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub samples: Vec<StoredSample>,
    /// Those of the first sample, then those of the second, and so on.
    pub accesses: Vec<StoredAccess>,
    /// The samples' callers, in the same order. Each is a return address minus its sample's `ip`, innermost first.
    pub callers: Vec<i64>,
    pub switches: Vec<StoredSwitch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSample {
    /// In nanoseconds since the sample before it, or since 0 for the first of a batch.
    pub time_step: i64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub period: u64,
    pub ip: u64,
    pub code: StoredCode,
    pub access_count: u8,
    pub caller_count: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredCode {
    Decoded,
    Undecodable,
    FileMissing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredAccess {
    /// The instruction's address, minus the sample's `ip`.
    pub instruction: i64,
    /// The data address, minus the last one before it in the same sample.
    pub address_step: Option<i64>,
    pub size: u16,
    pub flags: u8,
}

impl StoredAccess {
    pub const READS: u8 = 1;
    pub const WRITES: u8 = 2;
    pub const ATOMIC: u8 = 4;
    pub const ON_STACK: u8 = 8;
    /// These three bits are a number that says how the access relates to its sample.
    pub const ORIGIN: u8 = 0x70;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSwitch {
    /// In nanoseconds since the switch before it, or since 0 for the first of a batch.
    pub time_step: i64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub is_out: bool,
}

/// Something that the recorder learnt from /proc or from a file, and that the kernel's records do not say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    /// The build of a binary whose mapping records carry no build ID. It holds for the mappings from `since` on.
    Build { path: Vec<u8>, inode: u64, since: u64, build_id: Option<Vec<u8>>, checksum: Option<u32> },
    /// The CPU time that a thread used between `start` and `end`, for a thread whose samples do not measure it.
    /// It counts for the program that process `pid` was running at `time`.
    ThreadTime { pid: u32, time: u64, tid: u32, start: u64, end: u64, cpu_ns: u64 },
    /// The kernel took the events away from this process, and so from all that it started.
    Hidden { pid: u32, time: u64 },
    /// The process was still using a CPU after the command had ended.
    StillBusy { pid: u32, time: u64 },
    /// The recorder finished its work. Only a pipe has this mark.
    End,
    /// ptrace also stopped the threads that ran alone. A search for contention spares them, and has no such mark.
    SamplesLoneThreads,
}

/// What a TEXT_POKE record of user space holds.
pub enum Supplement<'a> {
    Batch(PackedBatch<'a>),
    Fact(Fact),
    Code(CodeCopy),
}

/// A batch that is still compressed.
pub struct PackedBatch<'a> {
    /// The time of its earliest sample or switch.
    pub earliest: u64,
    bytes: Cursor<'a>,
}

impl<'a> Supplement<'a> {
    /// `None` for a record that is malformed.
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(body);
        let (address, old_length, new_length) = (cursor.u64()?, cursor.u16()?, cursor.u16()?);
        cursor.take(old_length.into())?;
        let mut bytes = Cursor(cursor.take(new_length.into())?);
        Some(match address {
            BATCH_TAG => Self::Batch(PackedBatch { earliest: bytes.u64()?, bytes }),
            FACT_TAG => Self::Fact(postcard::from_bytes(bytes.0).ok()?),
            start => Self::Code(CodeCopy { start, bytes: bytes.0.to_vec() }),
        })
    }
}

impl PackedBatch<'_> {
    /// `None` if it is damaged. Otherwise the counts in its samples add up to the lengths of its lists.
    pub fn unpack(mut self) -> Option<Batch> {
        let stored_bytes = self.bytes.0.len();
        let (packed_length, length) = (self.bytes.u32()? as usize, self.bytes.u32()? as usize);
        let plain = zstd::bulk::decompress(self.bytes.take(packed_length)?, length.min(MAX_BATCH_BYTES)).ok()?;
        let batch: Batch = postcard::from_bytes(&plain).ok()?;
        let total = |count: fn(&StoredSample) -> u8, most: usize| {
            let counts = batch.samples.iter().map(|sample| usize::from(count(sample)));
            counts.map(|count| (count <= most).then_some(count)).sum::<Option<usize>>()
        };
        let is_sound = batch.least_bytes() <= stored_bytes
            && total(|sample| sample.access_count, MAX_ACCESSES_PER_SAMPLE)? == batch.accesses.len()
            && total(|sample| sample.caller_count, MAX_CALLERS_PER_SAMPLE)? == batch.callers.len();
        is_sound.then_some(batch)
    }
}

fn times(steps: impl Iterator<Item = i64>) -> impl Iterator<Item = u64> {
    steps.scan(0u64, |time, step| {
        *time = time.wrapping_add_signed(step);
        Some(*time)
    })
}

impl Batch {
    fn least_bytes(&self) -> usize {
        LEAST_BYTES_PER_ITEM * (self.samples.len() + self.switches.len())
    }

    /// Whether the batch must be written before another sample is added, to be sure of fitting in one record even if it
    /// does not compress at all.
    pub fn is_full(&self) -> bool {
        // The factors are the largest sizes that postcard gives each item. The margin is for zstd's own overhead.
        let bytes = 50 * self.samples.len() + 26 * self.accesses.len() + 11 * self.callers.len();
        bytes + 28 * self.switches.len() > MAX_STORED_BYTES - 1024
    }

    /// Writes the batch as one record. At most one sample may have been added since [`Self::is_full`] last said no.
    pub fn write(&self, compressor: &mut zstd::bulk::Compressor, out: &mut Emitter) -> io::Result<()> {
        let sample_times = times(self.samples.iter().map(|sample| sample.time_step));
        let switch_times = times(self.switches.iter().map(|switch| switch.time_step));
        let Some(earliest) = sample_times.chain(switch_times).min() else { return Ok(()) };
        let plain = postcard::to_stdvec(self).map_err(io::Error::other)?;
        let (packed, mut bytes) = (compressor.compress(&plain)?, Vec::new());
        bytes.u64(earliest).u32(packed.len() as u32).u32(plain.len() as u32).bytes(&packed);
        bytes.resize(bytes.len().max(8 + self.least_bytes()), 0);
        out.text_poke((0, 0), BATCH_TAG, &bytes);
        Ok(())
    }
}

impl Fact {
    pub fn write(&self, out: &mut Emitter) {
        out.text_poke((0, 0), FACT_TAG, &postcard::to_stdvec(self).expect("every list in a fact has a known length"));
    }
}
