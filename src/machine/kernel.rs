//! Finds the addresses and build IDs of the running kernel and its modules, and the blocks of physical memory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;

use super::Machine;
use super::sysfs::Folder;

/// The address of `_text`. The kernel hides it from most users.
pub fn text_start() -> Option<u64> {
    // `_text` is near the start of the file, and reading all the symbols would take a tenth of a second.
    const MAX_LINES: usize = 20_000;
    let mut lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok).take(MAX_LINES);
    let line = lines.find(|line| line.ends_with(" _text"))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|&address| address != 0)
}

/// The names and addresses of the loaded modules, where those are not hidden.
pub fn modules() -> Vec<(String, Range<u64>)> {
    let module = |line: &str| {
        let [name, size, _, _, _, address, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let start = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok().filter(|&start| start != 0)?;
        Some((name.to_owned(), start..start.checked_add(size.parse().ok()?)?))
    };
    Folder::new("/proc").text("modules").unwrap_or_default().lines().filter_map(module).collect()
}

pub fn build_id_in(mut notes: &[u8]) -> Option<Vec<u8>> {
    const GNU_BUILD_ID: usize = 3;
    loop {
        let header = notes.split_off(..12)?.as_chunks().0;
        let [name_bytes, bytes, kind] = [0, 1, 2].map(|index| u32::from_ne_bytes(header[index]) as usize);
        let (name, contents) =
            (notes.split_off(..name_bytes.next_multiple_of(4))?, notes.split_off(..bytes.next_multiple_of(4))?);
        if kind == GNU_BUILD_ID && name == b"GNU\0" {
            return Some(contents[..bytes].to_vec());
        }
    }
}

impl Machine {
    /// Returns the build ID of the named module, or of the kernel itself.
    pub fn kernel_build_id(&self, module: Option<&str>) -> Option<Vec<u8>> {
        let file = module.map_or("kernel/notes".to_owned(), |name| format!("module/{name}/notes/.note.gnu.build-id"));
        build_id_in(&fs::read(self.sysfs.path().join(file)).ok()?)
    }

    /// The size of a block of physical memory.
    pub fn memory_block_bytes(&self) -> Option<u64> {
        u64::from_str_radix(&self.sysfs.text("devices/system/memory/block_size_bytes")?, 16).ok()
    }

    /// Returns the sorted numbers of a NUMA node's memory blocks. Pass `None` on a kernel without nodes, to get all.
    pub fn memory_blocks(&self, node: Option<u32>) -> Vec<u32> {
        let folder = node.map_or("memory".to_owned(), |node| format!("node/node{node}"));
        self.sysfs.join("devices/system").join(folder).numbered("memory")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_build_id_is_found_behind_other_notes() {
        let note = |name: &[u8], kind: u32, contents: &[u8], length: u32| {
            [&[4, length, kind].map(u32::to_ne_bytes).concat(), name, contents].concat()
        };
        let notes = [note(b"Xen\0", 3, b"abc\0", 3), note(b"GNU\0", 3, b"123456\0\0", 6)].concat();
        assert_eq!(build_id_in(&notes).unwrap(), b"123456");
        assert!((0..notes.len()).all(|length| build_id_in(&notes[..length]).is_none()));
    }
}
