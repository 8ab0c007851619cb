//! Finds which binary an address in a process belongs to, and its address within that binary.
//!
//! Most addresses lie in a mapping of the file, and the file offset leads to the ELF address. `.bss` is the exception:
//! past the file's last page it is an anonymous mapping, which the kernel may even merge with the heap. Such an address
//! is tried against the nearest code mapping below it, whose position tells where the whole binary was loaded.
//!
//! Binaries on disk and those described in a recording share this code, so that they cannot disagree.

use std::sync::{PoisonError, RwLock};

use foldhash::HashMap;

use super::Location;
use crate::recording::{FileId, Mapping, ProcessId, Tasks, is_kernel_address};
use crate::symbols::{ElfAddress, FileOffset, Segments};

/// No binary's `.bss` starts further than this from its code.
const MAX_BSS_DISTANCE: u64 = 4 << 30;

/// The mapping of a file through which an address may belong to that file.
#[derive(Clone, Copy)]
pub enum Placement {
    /// The mapping holds the address.
    Inside(Mapping),
    /// The address is in no file, and this is the nearest code below it.
    After(Mapping),
}

impl Placement {
    pub fn file(self) -> FileId {
        let (Self::Inside(mapping) | Self::After(mapping)) = self;
        mapping.file
    }

    /// `None` if the binary with these segments does not reach the address.
    pub fn elf_address(self, segments: &Segments, address: u64) -> Option<ElfAddress> {
        match self {
            Self::Inside(mapping) => segments.address_of(FileOffset(mapping.file_offset(address))),
            Self::After(code) => {
                let bias = segments.load_bias(code.start, FileOffset(code.offset), true)?;
                Some(ElfAddress(address.wrapping_sub(bias))).filter(|&address| segments.holds(address))
            }
        }
    }
}

pub struct Placements<'a> {
    tasks: &'a Tasks,
    /// For each anonymous mapping that was asked about, the nearest code below it. Finding that takes a linear search.
    code_below: RwLock<HashMap<(ProcessId, Mapping), Option<Mapping>>>,
}

impl<'a> Placements<'a> {
    pub fn new(tasks: &'a Tasks) -> Self {
        Self { tasks, code_below: RwLock::default() }
    }

    pub fn mapping(&self, at: Location) -> Option<&'a Mapping> {
        self.tasks.mapping(at.process, at.address, at.time)
    }

    /// `None` for the kernel, for anonymous shared memory, and where no binary is near.
    pub fn find(&self, at: Location) -> Option<Placement> {
        if is_kernel_address(at.address) {
            return None;
        }
        let code_below = |address: u64| {
            let code = self.tasks.code_below(at.process, address, at.time);
            code.filter(|code| address - code.start < MAX_BSS_DISTANCE).copied()
        };
        let code = match self.mapping(at) {
            Some(mapping) if mapping.has_file => return Some(Placement::Inside(*mapping)),
            Some(mapping) if mapping.shared_memory.is_some() => None,
            Some(mapping) => {
                let key = (at.process, *mapping);
                let known = self.code_below.read().unwrap_or_else(PoisonError::into_inner).get(&key).copied();
                known.unwrap_or_else(|| {
                    let code = code_below(mapping.start);
                    self.code_below.write().unwrap_or_else(PoisonError::into_inner).insert(key, code);
                    code
                })
            }
            None => code_below(at.address),
        };
        code.map(Placement::After)
    }
}
