//! A quick test of whether a virtual address can lie on one of a set of cache lines.
//!
//! A pass that looks at a few lines would otherwise decode every sample and resolve its address. This is a Bloom filter
//! with one hash: it never rules out an address on one of the lines, and it rules out most others.
//!
//! A line of shared memory has a different address in each process. All of those addresses have the same offset in
//! their page, so that offset is all that is tested for them.

use std::ops::Range;

use super::{Owner, Recording, ResolvedAddress};

/// The smallest page of any supported machine.
const PAGE_BYTES: u64 = 4096;
const BITS_FOR_EACH_LINE: usize = 16;

pub struct LineFilter {
    line_mask: u64,
    /// A bit for the hash of each line of private or kernel memory.
    hashes: Vec<u64>,
    /// Reduces a 64-bit hash to the number of a bit.
    shift: u32,
    /// The addresses at which any process maps shared memory.
    shared_span: Range<u64>,
    /// For each offset in a page, whether one of the lines of shared memory holds it.
    shared_offsets: Box<[bool; PAGE_BYTES as usize]>,
}

impl LineFilter {
    pub fn new(recording: &Recording, lines: impl ExactSizeIterator<Item = ResolvedAddress>, line_size: u64) -> Self {
        let bits = (lines.len() * BITS_FOR_EACH_LINE).max(4096).next_power_of_two();
        let mut filter = Self {
            line_mask: !(line_size - 1),
            hashes: vec![0; bits / 64],
            shift: 64 - bits.ilog2(),
            shared_span: recording.tasks.shared_span(),
            shared_offsets: Box::new([false; _]),
        };
        for line in lines {
            if matches!(line.owner(), Owner::Shared(_)) {
                let start = (line.position % PAGE_BYTES) as usize;
                filter.shared_offsets[start..].iter_mut().take(line_size as usize).for_each(|holds| *holds = true);
            } else {
                let bit = filter.bit_of(line.position);
                filter.hashes[bit / 64] |= 1 << (bit % 64);
            }
        }
        filter
    }

    #[inline(always)]
    fn bit_of(&self, address: u64) -> usize {
        ((address & self.line_mask).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline(always)]
    pub fn may_hold(&self, address: u64) -> bool {
        let (bit, Range { start, end }) = (self.bit_of(address), &self.shared_span);
        // These are not short-circuited, since the CPU could predict none of them.
        let may_be_shared =
            (address.wrapping_sub(*start) < end - start) & self.shared_offsets[(address % PAGE_BYTES) as usize];
        may_be_shared | (self.hashes[bit / 64] >> (bit % 64) & 1 == 1)
    }
}
