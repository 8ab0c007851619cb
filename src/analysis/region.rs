//! Tells which kind of memory an address lies in.

use crate::program::{Location, Symbolizer};
use crate::recording::is_kernel_address;
use crate::report::findings::Region;

/// Returns the kind of memory, and the name of its file if it has one. `is_on_stack` says that an instruction reached
/// the address through its stack pointer.
pub fn region_of(symbolizer: &Symbolizer, data: Location, is_on_stack: bool) -> (Region, Option<String>) {
    let tasks = &symbolizer.recording.tasks;
    let owner = || symbolizer.owner(data);
    match symbolizer.mapping(data) {
        _ if is_kernel_address(data.address) => (Region::Kernel, None),
        _ if symbolizer.jvms.is_managed(data) => (Region::Heap, None),
        Some(mapping)
            if mapping.shared_memory.is_some() || mapping.has_file && !tasks.is_program(tasks.file(mapping.file)) =>
        {
            let name = if mapping.has_file { symbolizer.file_name(mapping.file) } else { "shared memory".to_owned() };
            (Region::Mapping, Some(name))
        }
        _ if owner().is_some() => (Region::Global, owner()),
        _ if is_on_stack || symbolizer.is_in_stack(data) => (Region::Stack, None),
        Some(_) => (Region::Heap, None),
        None => (Region::Unknown, None),
    }
}
