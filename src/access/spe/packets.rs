//! From bytes to records. Packets are little-endian on every machine.

use super::{Operation, SpeRecord};

/// The most that PMSIDR_EL1.MaxSize can promise.
const LONGEST_RECORD: usize = 2048;
const ADDRESS_BITS: u64 = (1 << 56) - 1;

const PADDING: u8 = 0x00;
const END: u8 = 0x01;
const TIMESTAMP: u8 = 0x71;
const PC: u8 = 0xb0;

/// The records of one stream. After bad bytes, decoding resumes at the next whole record.
pub fn records(bytes: &[u8]) -> Records<'_> {
    Records { bytes, at: 0, bad_packets: 0 }
}

pub struct Records<'a> {
    bytes: &'a [u8],
    at: usize,
    bad_packets: u64,
}

enum Fault {
    Unfinished,
    Bad,
}

impl Records<'_> {
    /// How often decoding has lost its place so far.
    pub fn bad_packets(&self) -> u64 {
        self.bad_packets
    }

    /// Once the records are used up, the length of an unfinished last one: less than 2 KiB.
    pub fn left_over(&self) -> usize {
        self.bytes.len().saturating_sub(self.at)
    }

    /// Moves to the next PC packet that starts a sound record, or one that the end of the bytes cuts short.
    #[cold]
    fn recover(&mut self) {
        self.bad_packets += 1;
        let mut starts = memchr::memchr_iter(PC, &self.bytes[self.at + 1..]).map(|by| self.at + 1 + by);
        let sound = starts.find(|&start| match decode(self.bytes, start) {
            Ok(decoded) => decoded.has_operation,
            Err(Fault::Unfinished) => true,
            Err(Fault::Bad) => false,
        });
        self.at = sound.unwrap_or(self.bytes.len());
    }
}

impl Iterator for Records<'_> {
    type Item = SpeRecord;

    #[inline(always)]
    fn next(&mut self) -> Option<SpeRecord> {
        loop {
            self.at = after_padding(self.bytes, self.at);
            match decode(self.bytes, self.at) {
                Ok(decoded) => {
                    self.at = decoded.end;
                    return Some(decoded.record);
                }
                Err(Fault::Unfinished) => return None,
                Err(Fault::Bad) => self.recover(),
            }
        }
    }
}

/// Skips padding, and the alignment packets of the first SPE designs.
#[inline]
fn after_padding(bytes: &[u8], mut at: usize) -> usize {
    loop {
        match bytes.get(at..) {
            Some([PADDING, ..]) => at += zeros(&bytes[at..]),
            Some(&[header @ 0x20..=0x23, PADDING, ..]) => at = aligned(at, header),
            _ => return at,
        }
    }
}

/// How many of the first eight bytes are zeros in a row, given that the first is.
#[inline]
fn zeros(bytes: &[u8]) -> usize {
    bytes.first_chunk().map_or(1, |&word| u64::from_le_bytes(word).trailing_zeros() as usize / 8)
}

fn aligned(at: usize, header: u8) -> usize {
    (at + 2).next_multiple_of(2 << (header & 3))
}

struct Decoded {
    record: SpeRecord,
    has_operation: bool,
    end: usize,
}

struct Packets<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Packets<'_> {
    /// Passes a header byte and gives the `SIZE` bytes after it.
    #[inline(always)]
    fn payload<const SIZE: usize>(&mut self) -> Option<u64> {
        let mut word = [0; 8];
        word[..SIZE].copy_from_slice(self.bytes.get(self.at + 1..self.at + 1 + SIZE)?);
        self.at += 1 + SIZE;
        Some(u64::from_le_bytes(word))
    }

    /// For the packets that come in every size, which bits 5 and 4 of the header give.
    #[inline(always)]
    fn sized_payload(&mut self, header: u8) -> Option<u64> {
        match header >> 4 & 3 {
            0 => self.payload::<1>(),
            1 => self.payload::<2>(),
            2 => self.payload::<4>(),
            _ => self.payload::<8>(),
        }
    }
}

#[inline(always)]
fn decode(bytes: &[u8], start: usize) -> Result<Decoded, Fault> {
    let limit = start + LONGEST_RECORD;
    let mut packets = Packets { bytes: &bytes[..bytes.len().min(limit)], at: start };
    match read_record(&mut packets) {
        Some(decoded) => decoded.ok_or(Fault::Bad),
        None if bytes.len() < limit => Err(Fault::Unfinished),
        None => Err(Fault::Bad),
    }
}

/// `None` if the bytes run out, and `Some(None)` at a packet that cannot be.
#[inline(always)]
fn read_record(packets: &mut Packets) -> Option<Option<Decoded>> {
    let mut record = SpeRecord::default();
    let (mut has_pc, mut has_operation) = (false, false);
    loop {
        match *packets.bytes.get(packets.at)? {
            PADDING => packets.at += zeros(&packets.bytes[packets.at..]),
            END => {
                packets.at += 1;
                break;
            }
            TIMESTAMP => {
                record.timestamp = Some(packets.payload::<8>()?);
                break;
            }
            // The record before has lost its end.
            PC if has_pc => return Some(None),
            PC => {
                has_pc = true;
                record.set_pc(packets.payload::<8>()?);
            }
            0xb2 => record.address = data_address(packets.payload::<8>()?),
            0xb3 => record.physical = packets.payload::<8>()? & ADDRESS_BITS,
            // Branch targets, and addresses that a core defines for itself.
            0xb1 | 0xb4..=0xb7 => _ = packets.payload::<8>()?,
            0x98 => record.latency = packets.payload::<2>()? as u16,
            0x99 => record.issue_latency = packets.payload::<2>()? as u16,
            0x9a..=0x9f => _ = packets.payload::<2>()?,
            0x64..=0x67 => record.context = Some(packets.payload::<4>()? as u32),
            header @ 0x48..=0x4a => {
                has_operation = true;
                record.operation = operation(header & 3, packets.payload::<1>()? as u8);
            }
            header @ (0x42 | 0x52 | 0x62 | 0x72) => record.events = packets.sized_payload(header)?,
            header @ (0x43 | 0x53 | 0x63 | 0x73) => record.source = Some(packets.sized_payload(header)? as u16),
            // A prefix with the upper bits of an index. No index above 7 means anything here.
            prefix @ 0x20..=0x23 => match *packets.bytes.get(packets.at + 1)? {
                PADDING => packets.at = aligned(packets.at, prefix),
                header @ (0xb0..=0xb7 | 0x98..=0x9f) => {
                    packets.at += 1;
                    if prefix != 0x20 {
                        packets.sized_payload(header)?;
                    }
                }
                _ => return Some(None),
            },
            _ => return Some(None),
        }
    }
    Some(has_pc.then_some(Decoded { record, has_operation, end: packets.at }))
}

impl SpeRecord {
    /// The top byte holds the security state and exception level, in place of address bits.
    fn set_pc(&mut self, payload: u64) {
        let (is_non_secure, level) = (payload >> 63 == 1, payload >> 61 & 3);
        self.is_kernel = level != 0;
        let is_linux_kernel = is_non_secure && matches!(level, 1 | 2);
        self.pc = if is_linux_kernel { payload | !ADDRESS_BITS } else { payload & ADDRESS_BITS };
    }
}

/// The top byte is a tag. Kernel addresses are known by the four bits below it.
fn data_address(payload: u64) -> u64 {
    if payload >> 52 & 0xf == 0xf { payload | !ADDRESS_BITS } else { payload & ADDRESS_BITS }
}

fn operation(class: u8, subclass: u8) -> Operation {
    let is_scalable = subclass & 0b1001 == 0b1000;
    let is_advanced_simd = subclass & 0b1111_1100 == 0b100;
    match class {
        1 if subclass & 1 == 1 => Operation::Store,
        1 => Operation::Load,
        2 => Operation::Branch,
        _ if is_scalable || is_advanced_simd => Operation::Vector,
        _ => Operation::Other,
    }
}
