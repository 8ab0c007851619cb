//! A quick test of whether a virtual address can lie on one of a set of cache lines.
//!
//! A pass that looks at a few lines would otherwise decode every sample and resolve its address. This is a Bloom filter
//! with one hash: it never rules out an address on one of the lines, and it rules out most others. A line of shared
//! memory can have a different address in each process, so it is entered under all of them.

use foldhash::{HashMap, HashSet};

use super::{Owner, ResolvedAddress, Tasks};

const BITS_FOR_EACH_ADDRESS: usize = 32;
/// With more addresses than this, the filter would be too large to stay in a cache.
const MAX_ADDRESSES: usize = 1 << 19;

pub struct LineFilter {
    line_mask: u64,
    bits: Vec<u64>,
    /// Reduces a 64-bit hash to the number of a bit.
    shift: u32,
}

impl LineFilter {
    /// Returns `None` if the lines have too many addresses for a filter to help.
    pub fn new(tasks: &Tasks, lines: &mut dyn Iterator<Item = ResolvedAddress>, line_size: u64) -> Option<Self> {
        // The addresses that the first byte of each shared memory would have.
        let mut origins = HashMap::<u32, HashSet<u64>>::default();
        for (memory, mapping) in tasks.shared_mappings() {
            origins.entry(memory).or_default().insert(mapping.start.wrapping_sub(mapping.offset));
        }
        let mut addresses = Vec::new();
        for line in lines {
            match line.owner() {
                Owner::Shared(memory) => {
                    addresses.extend(origins.get(&memory)?.iter().map(|origin| origin.wrapping_add(line.position)));
                }
                Owner::Kernel | Owner::Process(_) => addresses.push(line.position),
            }
            if addresses.len() > MAX_ADDRESSES {
                return None;
            }
        }
        let bits = (addresses.len() * BITS_FOR_EACH_ADDRESS).max(4096).next_power_of_two();
        let mut filter = Self { line_mask: !(line_size - 1), bits: vec![0; bits / 64], shift: 64 - bits.ilog2() };
        for address in addresses {
            let bit = filter.bit_of(address);
            filter.bits[bit / 64] |= 1 << (bit % 64);
        }
        Some(filter)
    }

    #[inline(always)]
    fn bit_of(&self, address: u64) -> usize {
        ((address & self.line_mask).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline(always)]
    pub fn may_hold(&self, address: u64) -> bool {
        let bit = self.bit_of(address);
        self.bits[bit / 64] >> (bit % 64) & 1 == 1
    }
}
