//! The unwind table, which outlives stripping and gives the bounds of functions.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::Object;

use super::elf::Elf;

/// Sorted by start.
pub struct FunctionBounds(Vec<Range<u64>>);

impl FunctionBounds {
    pub fn read(elf: &Elf) -> Self {
        let mut bounds = Vec::new();
        if let (Ok(contents), Some(address)) = (elf.section(".eh_frame"), elf.section_address(".eh_frame")) {
            let mut table = EhFrame::new(&contents, elf.endian);
            table.set_address_size(if elf.headers().is_some_and(|file| file.is_64()) { 8 } else { 4 });
            let bases = BaseAddresses::default().set_eh_frame(address);
            let mut entries = table.entries(&bases);
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(function) = entry
                    && let Ok(function) = function.parse(EhFrame::cie_from_offset)
                {
                    bounds.push(function.initial_address()..function.end_address());
                }
            }
        }
        bounds.sort_by_key(|range| (range.start, range.end));
        Self(bounds)
    }

    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        let before = &self.0[..self.0.partition_point(|range| range.start <= address)];
        before.last().filter(|range| range.contains(&address)).cloned()
    }
}
