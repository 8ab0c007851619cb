//! The loadable segments, which relate file offsets, ELF addresses and runtime addresses.

use object::{Object, ObjectSection, ObjectSegment};

use super::elf::Elf;
use super::{ElfAddress, FileOffset};

const SMALLEST_PAGE: u64 = 4 << 10;
const LARGEST_PAGE: u64 = 64 << 10;

/// One `PT_LOAD` entry.
#[derive(Clone, Copy)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub align: u64,
    pub executable: bool,
}

pub struct Segments {
    pub list: Vec<Segment>,
    /// False for a separate debug file, whose segments have lost their contents.
    pub has_code: bool,
}

fn within(value: u64, start: u64, size: u64) -> bool {
    value.checked_sub(start).is_some_and(|distance| distance < size)
}

impl Segments {
    pub(super) fn read(elf: &Elf) -> Self {
        let Some(file) = elf.headers() else { return Self { list: Vec::new(), has_code: false } };
        let segments = file.segments().map(|segment| Segment {
            address: segment.address(),
            offset: segment.file_range().0,
            file_size: segment.file_range().1,
            memory_size: segment.size(),
            align: segment.align().max(1),
            executable: segment.permissions().executable(),
        });
        let has_code = file.section_by_name(".text").is_none_or(|text| text.file_range().is_some());
        let mut segments = Self { list: segments.collect(), has_code };
        if !has_code {
            let unbacked = [".relro_padding", ".bss"].iter().filter_map(|name| file.section_by_name(name));
            segments.restore_offsets(&unbacked.map(|section| section.address()).collect::<Vec<_>>());
        }
        segments
    }

    /// Works out the file offsets that a separate debug file has lost. It relies on linkers putting each segment at the
    /// first free offset that is congruent to its address, modulo its alignment.
    fn restore_offsets(&mut self, unbacked_starts: &[u64]) {
        let mut end = 0u64;
        for segment in &mut self.list {
            let unbacked = unbacked_starts.iter().find(|&&start| within(start, segment.address, segment.memory_size));
            segment.file_size = unbacked.map_or(segment.memory_size, |start| start - segment.address);
            segment.offset = end.saturating_add(segment.address.wrapping_sub(end) % segment.align);
            end = segment.offset.saturating_add(segment.file_size);
        }
    }

    /// An offset past the end of the writable segment's bytes gives an address in `.bss`.
    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<ElfAddress> {
        let backed = self.list.iter().find(|segment| within(offset, segment.offset, segment.file_size));
        let zeroed = || self.list.iter().rfind(|segment| within(offset, segment.offset, segment.memory_size));
        let segment = backed.or_else(zeroed)?;
        segment.address.checked_add(offset - segment.offset).map(ElfAddress)
    }

    /// Runtime address minus ELF address, wrapping, given one mapping of the file. It is `None` if the mapping could
    /// be of either of two segments that share a page of the file, as data mappings often could.
    pub fn load_bias(&self, mapping_start: u64, FileOffset(offset): FileOffset, executable: bool) -> Option<u64> {
        // The recorded machine's page size is not known, but it divides both numbers.
        let page = 1 << (mapping_start | offset | LARGEST_PAGE).trailing_zeros();
        let mut biases = self.list.iter().filter(|segment| segment.executable == executable).filter_map(|segment| {
            let lead = segment.offset % segment.align.min(page).max(SMALLEST_PAGE);
            let address = segment.address.wrapping_sub(segment.offset).wrapping_add(offset);
            within(offset, segment.offset - lead, segment.file_size.saturating_add(lead))
                .then(|| mapping_start.wrapping_sub(address))
        });
        let bias = biases.next()?;
        biases.all(|other| other == bias).then_some(bias)
    }

    pub fn holds(&self, ElfAddress(address): ElfAddress) -> bool {
        self.list.iter().any(|segment| within(address, segment.address, segment.memory_size))
    }

    /// Where an address is in the file, and how many of its segment's bytes start there.
    pub fn file_range_from(&self, address: u64) -> Option<(u64, u64)> {
        let segment = self.list.iter().find(|segment| within(address, segment.address, segment.file_size))?;
        let skipped = address - segment.address;
        Some((segment.offset.checked_add(skipped)?, segment.file_size - skipped))
    }
}
