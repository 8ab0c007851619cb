//! Looks up values by address, among ranges that may overlap.
//!
//! The ranges are sorted by their start, and each also stores the highest end of any range up to it. A lookup scans
//! backwards from the address, and stops once that highest end no longer reaches it.

use std::ops::Range;

use crate::sorting::OrderBy;

/// Values by address ranges, which may overlap.
pub struct RangeMap<T> {
    /// By start, each with the highest end so far.
    entries: Vec<(Range<u64>, u64, T)>,
}

impl<T: Copy> RangeMap<T> {
    pub fn new(ranges: impl IntoIterator<Item = (Range<u64>, T)>) -> Self {
        // Linkers move the code that they discard to address 0 or 1.
        let kept = ranges.into_iter().filter(|(range, _)| range.start > 1 && !range.is_empty());
        let mut entries: Vec<_> = kept.map(|(range, value)| (range, 0, value)).collect();
        // Of several equal ranges, the linker kept the code of the first. Lookups scan backwards, so it must sort last.
        entries.reverse();
        entries.order_by_number(|(range, ..)| range.start);
        let mut highest = 0;
        for (range, reach, _) in &mut entries {
            highest = range.end.max(highest);
            *reach = highest;
        }
        Self { entries }
    }

    /// Returns the values of all ranges that contain the address, beginning with the one that starts last.
    pub fn at(&self, address: u64) -> impl Iterator<Item = T> {
        let before = &self.entries[..self.entries.partition_point(|(range, ..)| range.start <= address)];
        let reaching = before.iter().rev().take_while(move |(_, reach, _)| *reach > address);
        reaching.filter(move |(range, ..)| range.end > address).map(|&(.., value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.entries.iter().map(|&(.., value)| value)
    }
}
