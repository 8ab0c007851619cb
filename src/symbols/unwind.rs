//! Finds the bounds of functions in the unwind table (`.eh_frame`), which even a stripped binary has.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, ParsedEhFrameHdr, UnwindSection};
use object::Object;

use super::elf::{Elf, Reader};
use crate::sorting::OrderBy;

pub enum FunctionBounds {
    /// The linker has added a sorted index, so a look-up reads only a few pages even of the largest library.
    Indexed { table: EhFrame<Reader>, index: ParsedEhFrameHdr<Reader>, bases: Box<BaseAddresses> },
    /// Static programs may lack the index. These are sorted by their starts.
    Listed(Vec<Range<u64>>),
}

impl FunctionBounds {
    pub fn read(elf: &Elf) -> Self {
        let section = |name| elf.section(name).ok().zip(elf.section_address(name));
        let Some((contents, address)) = section(".eh_frame") else { return Self::Listed(Vec::new()) };
        let address_size = if elf.headers().is_some_and(|file| file.is_64()) { 8 } else { 4 };
        let (mut table, bases) = (EhFrame::from(contents), BaseAddresses::default().set_eh_frame(address));
        table.set_address_size(address_size);
        if let Some((contents, address)) = section(".eh_frame_hdr") {
            let bases = bases.clone().set_eh_frame_hdr(address);
            let index = EhFrameHdr::from(contents).parse(&bases, address_size);
            if let Some(index) = index.ok().filter(|index| index.table().is_some()) {
                return Self::Indexed { table, index, bases: Box::new(bases) };
            }
        }
        let (mut bounds, mut entries) = (Vec::new(), table.entries(&bases));
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(function) = entry
                && let Ok(function) = function.parse(EhFrame::cie_from_offset)
            {
                bounds.push(function.initial_address()..function.end_address());
            }
        }
        bounds.order_by_key(|range| (range.start, range.end));
        Self::Listed(bounds)
    }

    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        match self {
            Self::Indexed { table, index, bases } => {
                let function = index.table()?.fde_for_address(table, bases, address, EhFrame::cie_from_offset).ok()?;
                Some(function.initial_address()..function.end_address())
            }
            Self::Listed(bounds) => {
                let before = &bounds[..bounds.partition_point(|range| range.start <= address)];
                before.last().filter(|range| range.contains(&address)).cloned()
            }
        }
    }
}
