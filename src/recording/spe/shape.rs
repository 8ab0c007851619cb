//! The layout of an SPE record: at which offset each of its payloads lies.
//!
//! Two records have the same shape if their headers and padding are the same bytes at the same offsets. A [`Signature`]
//! tests that with one masked comparison, after which every value can be loaded from a known offset.

use super::{Operation, SpeRecord};

const ADDRESS_BITS: u64 = (1 << 56) - 1;
/// Only a record of at most this many bytes can be recognised by a signature.
const SIGNATURE_BYTES: usize = 64;
pub const SHORT_READ_BYTES: usize = SIGNATURE_BYTES + 8;

#[derive(Clone, Copy)]
pub enum Payload {
    Pc,
    Address,
    Physical,
    Latency,
    IssueLatency,
    Context,
    Operation,
    Events,
    Source,
    Timestamp,
}

#[derive(Clone, Copy, Default)]
pub struct RecordShape {
    /// For each [`Payload`], its offset in the record and a mask as wide as it is. The mask is 0 if the payload is
    /// absent.
    payloads: [(usize, u64); Payload::Timestamp as usize + 1],
    /// Bit N is set if byte N of the record belongs to a payload.
    payload_bytes: u64,
    pub operation_class: u8,
    /// Whether the record holds an alignment packet. Its length then depends on where it starts, so it gets no
    /// signature.
    pub is_aligned: bool,
    pub length: usize,
}

/// The header and padding bytes that all records of one shape have in common.
#[derive(Clone, Copy)]
pub struct Signature {
    mask: [u64; SIGNATURE_BYTES / 8],
    headers: [u64; SIGNATURE_BYTES / 8],
}

impl Signature {
    #[inline(always)]
    pub fn matches(&self, bytes: &[u8; SHORT_READ_BYTES]) -> bool {
        let differs = |at: usize| word(bytes, at) & self.mask[at] ^ self.headers[at];
        differs(0) | differs(1) | differs(2) | differs(3) | differs(4) | differs(5) | differs(6) | differs(7) == 0
    }

    /// Returns the first offset at which two shapes have different headers.
    pub fn first_difference(&self, other: &Self) -> Option<usize> {
        (0..self.mask.len()).find_map(|at| {
            let bits = (self.headers[at] ^ other.headers[at]) & self.mask[at] & other.mask[at];
            (bits != 0).then(|| 8 * at + bits.trailing_zeros() as usize / 8)
        })
    }
}

#[inline(always)]
fn word<const N: usize>(bytes: &[u8; N], position: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[position])
}

impl RecordShape {
    /// Notes a payload at offset `at`. Pass `None` for one that percache does not use.
    pub fn add(&mut self, payload: Option<Payload>, at: usize, size: usize) {
        self.payload_bytes |= ((1 << size) - 1u64).checked_shl(at as u32).unwrap_or(0);
        if let Some(payload) = payload {
            self.payloads[payload as usize] = (at, u64::MAX >> (64 - 8 * size));
        }
    }

    #[inline(always)]
    pub fn has(&self, payload: Payload) -> bool {
        self.payloads[payload as usize].1 != 0
    }

    /// Returns the signature of this shape, if it can have one. `bytes` must start with a record of this shape.
    pub fn signature(&self, bytes: &[u8]) -> Option<Signature> {
        let bytes: &[u8; SIGNATURE_BYTES] =
            bytes.first_chunk().filter(|_| self.length <= SIGNATURE_BYTES && !self.is_aligned)?;
        let mask: [u8; SIGNATURE_BYTES] =
            std::array::from_fn(|at| if at < self.length && self.payload_bytes >> at & 1 == 0 { 0xff } else { 0 });
        let mask = std::array::from_fn(|at| word(&mask, at));
        Some(Signature { mask, headers: std::array::from_fn(|at| word(bytes, at) & mask[at]) })
    }

    /// Extracts the values from `bytes`, which must start with a record of this shape.
    pub fn read(&self, bytes: &[u8]) -> SpeRecord {
        self.read_with(|at| bytes[at..].iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    /// Like [`Self::read`], for a shape that has a signature. The extra bytes let a whole word be loaded at any offset.
    #[inline(always)]
    pub fn read_short(&self, bytes: &[u8; SHORT_READ_BYTES]) -> SpeRecord {
        self.read_with(
            #[inline(always)]
            |at| bytes[at % SIGNATURE_BYTES..].first_chunk().map_or(0, |&word| u64::from_le_bytes(word)),
        )
    }

    #[inline(always)]
    fn read_with(&self, word_at: impl Fn(usize) -> u64) -> SpeRecord {
        let value = |payload: Payload| {
            let (at, mask) = self.payloads[payload as usize];
            word_at(at) & mask
        };
        let if_there = |payload| self.has(payload).then_some(value(payload));
        // The top byte holds the security state and exception level, in place of address bits.
        let pc = value(Payload::Pc);
        let (is_non_secure, level) = (pc >> 63 == 1, pc >> 61 & 3);
        // The top byte is a tag. Kernel addresses are known by the four bits below it.
        let address = value(Payload::Address);
        let extended =
            |address: u64, is_kernel: bool| if is_kernel { address | !ADDRESS_BITS } else { address & ADDRESS_BITS };
        let subclass = value(Payload::Operation) as u8;
        SpeRecord {
            pc: extended(pc, is_non_secure && matches!(level, 1 | 2)),
            is_kernel: level != 0,
            context: if_there(Payload::Context).map(|context| context as u32),
            timestamp: if_there(Payload::Timestamp),
            address: extended(address, address >> 52 & 0xf == 0xf),
            physical: value(Payload::Physical) & ADDRESS_BITS,
            latency: value(Payload::Latency) as u16,
            issue_latency: value(Payload::IssueLatency) as u16,
            operation: OPERATIONS[usize::from(self.operation_class % 4)][usize::from(subclass)],
            // The extended form of a load or a store has one bit for "atomic" and one for "exclusive".
            is_atomic: (self.operation_class == 1) & (subclass & 0b1110_0010 == 0b10) & (subclass & 0b1100 != 0),
            events: value(Payload::Events),
            source: if_there(Payload::Source).map(|source| source as u16),
        }
    }
}

/// The operation for each class and subclass. Loads and stores come in no order, so a table is quicker than tests.
static OPERATIONS: [[Operation; 256]; 4] = {
    let (mut table, mut at) = ([[Operation::Other; 256]; 4], 0);
    while at < 4 * 256 {
        table[at / 256][at % 256] = operation((at / 256) as u8, at as u8);
        at += 1;
    }
    table
};

const fn operation(class: u8, subclass: u8) -> Operation {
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
