//! The mappings of one address space over time.
//!
//! The kernel reports each new mapping, but never that one has ended. The mapping of an address at some time is
//! therefore the latest one until then that covers it.
//!
//! A program may map the same range very many times, which would make a search through a list slow. The mappings are
//! kept in a segment tree instead. Its leaves are the gaps between all start and end addresses, and each mapping is
//! listed in the few nodes that together cover its range. A lookup walks from the address's leaf to the root, searches
//! each node's list by time, and takes the latest mapping that it finds.

use std::ops::Range;

/// A position in the recording's list of mapped files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The file offset that is mapped at `start`.
    pub offset: u64,
    pub time: u64,
    pub file: FileId,
    /// A number that is the same for all mappings of the same shared memory. `None` for a private mapping.
    pub shared_memory: Option<u32>,
    pub is_writable: bool,
    pub is_executable: bool,
    /// Whether it has a file on disk, as opposed to a name such as `//anon` or `[heap]`.
    pub has_file: bool,
}

impl Mapping {
    #[inline(always)]
    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

/// The addresses and times for which the result of a lookup stays the same, so that it can be cached.
#[derive(Clone, Debug)]
pub(super) struct Validity {
    pub addresses: Range<u64>,
    pub times: Range<u64>,
}

impl Validity {
    pub const ALWAYS: Self = Self { addresses: 0..u64::MAX, times: 0..u64::MAX };
}

/// The mappings of one process or of the kernel, indexed by a segment tree.
#[derive(Debug, Default)]
pub(super) struct AddressSpace {
    /// Sorted by time.
    pub mappings: Vec<Mapping>,
    /// Every address at which a mapping starts or ends, sorted.
    edges: Vec<u64>,
    /// The nodes of the tree. Each lists, by time, the mappings that cover all of its range but not all of its
    /// parent's.
    nodes: Vec<Vec<u32>>,
}

impl AddressSpace {
    pub fn new(mappings: Vec<Mapping>) -> Self {
        let mut edges: Vec<u64> = mappings.iter().flat_map(|mapping| [mapping.start, mapping.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        let mut nodes = vec![Vec::new(); 2 * edges.len()];
        for (index, mapping) in (0..).zip(&mappings) {
            let leaf = |address| edges.len() + edges.partition_point(|&edge| edge < address);
            let mut low = leaf(mapping.start);
            let mut high = leaf(mapping.end);
            while low < high {
                if low % 2 == 1 {
                    nodes[low].push(index);
                }
                if high % 2 == 1 {
                    nodes[high - 1].push(index);
                }
                (low, high) = (low.div_ceil(2), high / 2);
            }
        }
        Self { mappings, edges, nodes }
    }

    /// Returns the mapping of an address at `time`, and narrows `validity` to where the result is the same.
    pub fn find(&self, address: u64, time: u64, validity: &mut Validity) -> Option<&Mapping> {
        let Validity { addresses, times } = validity;
        let above = self.edges.partition_point(|&edge| edge <= address);
        addresses.end = addresses.end.min(self.edges.get(above).copied().unwrap_or(u64::MAX));
        let below = above.checked_sub(1)?;
        addresses.start = addresses.start.max(self.edges[below]);
        let mut node = self.edges.len() + below;
        let mut latest = None;
        while node > 0 {
            let covering = &self.nodes[node];
            let later = covering.partition_point(|&index| self.mappings[index as usize].time <= time);
            if let Some(&next) = covering.get(later) {
                times.end = times.end.min(self.mappings[next as usize].time);
            }
            latest = latest.max(covering[..later].last().copied());
            node /= 2;
        }
        let found = &self.mappings[latest? as usize];
        times.start = times.start.max(found.time);
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]
        #[test]
        fn the_latest_covering_mapping_is_found_wherever_the_answer_is_said_to_hold(
            spans in prop::collection::vec((0..24u64, 0..12u64), 0..12),
            (address, time) in (0..40u64, 0..8u64),
        ) {
            let mapping = |(index, &(start, length)): (u32, &(u64, u64))| Mapping {
                start,
                end: start + length,
                offset: 0,
                time: 1 + u64::from(index) / 2,
                file: FileId(index),
                shared_memory: None,
                is_writable: false,
                is_executable: false,
                has_file: false,
            };
            let (space, mut validity) = (AddressSpace::new((0..).zip(&spans).map(mapping).collect()), Validity::ALWAYS);
            let found = space.find(address, time, &mut validity);
            prop_assert!(validity.addresses.contains(&address) && validity.times.contains(&time));
            for address in validity.addresses.take(40) {
                for time in validity.times.clone().take(8) {
                    let covers = |it: &&Mapping| (it.start..it.end).contains(&address) && it.time <= time;
                    prop_assert_eq!(found, space.mappings.iter().rfind(covers));
                }
            }
        }
    }
}
