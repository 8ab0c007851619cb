//! Symbolizes addresses in the recorded kernel, from its `vmlinux` or from a list of symbols such as /proc/kallsyms.
//!
//! The kernel is loaded at a different address on each boot. A recording therefore gives the address of one known
//! symbol, the *anchor*, from which the shift is worked out. All addresses in this interface are the recorded ones.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::elf::{Elf, open_regular, unreadable};
use super::locate::{FileFinder, check_build, known_id};
use super::table::{Binding, Entry, SymbolTable, SymbolType};
use super::{Binary, ElfAddress, Search, Symbol, Unusable, Variable};
use crate::machine::kernel::build_id_in;

const MAX_LIST_BYTES: u64 = 256 << 20;
/// No function or variable is this large, so a longer gap is the end of the kernel or of a module.
const MAX_LISTED_SIZE: u64 = 32 << 20;

/// A symbol's name, and where it was during the recording.
type Anchor<'a> = Option<(&'a str, u64)>;

pub struct Kernel {
    source: KernelSymbols,
    /// Adding this to a recorded address, with wrapping, gives the address in `source`.
    shift: u64,
}

enum KernelSymbols {
    Image(Box<Binary>),
    List(SymbolTable),
}

impl Kernel {
    /// Uses the user's `vmlinux`, or else one that is installed, the running kernel's list, or perf's copy of a list.
    pub fn open(
        search: &Search,
        build_id: Option<&[u8]>,
        release: Option<&str>,
        anchor: Anchor<'_>,
    ) -> Result<Self, Unusable> {
        let (build_id, anchor) = (known_id(build_id), anchor.filter(|&(_, address)| address != 0));
        if let Some(path) = &search.vmlinux {
            let elf = Elf::open(path)?;
            build_id.map_or(Ok(()), |id| check_build(id, elf.build_id.as_deref()))?;
            return Self::from_image(Binary::new(elf, FileFinder::new(search, path, &[])), anchor);
        }
        let running = || Self::from_running(Path::new("/"), build_id, release, anchor);
        let Some(id) = build_id else { return running() };
        let name = release.unwrap_or_default();
        let images = [
            format!("/usr/lib/debug/boot/vmlinux-{name}"),
            format!("/usr/lib/debug/lib/modules/{name}/vmlinux"),
            format!("/lib/modules/{name}/build/vmlinux"),
        ];
        let image = images.iter().find_map(|path| Binary::open(search, Path::new(path), build_id, &[]).ok());
        if let Some(Ok(kernel)) = image.map(|image| Self::from_image(image, anchor)) {
            return Ok(kernel);
        }
        let cached = |path: &PathBuf| Self::from_list(path, anchor).ok();
        running().or_else(|reason| FileFinder::cached(id, &["kallsyms"]).iter().find_map(cached).ok_or(reason))
    }

    fn from_image(image: Binary, anchor: Anchor<'_>) -> Result<Self, Unusable> {
        let shift = shift_to(anchor, |name| image.address_named(name))?;
        Ok(Self { source: KernelSymbols::Image(Box::new(image)), shift })
    }

    pub(super) fn from_running(
        root: &Path,
        build_id: Option<&[u8]>,
        release: Option<&str>,
        anchor: Anchor<'_>,
    ) -> Result<Self, Unusable> {
        let running_id = std::fs::read(root.join("sys/kernel/notes")).ok().and_then(|notes| build_id_in(&notes));
        let is_running = match (build_id, running_id) {
            (Some(recorded), Some(running)) => check_build(recorded, Some(&running)).is_ok(),
            _ => std::fs::read_to_string(root.join("proc/sys/kernel/osrelease"))
                .is_ok_and(|running| Some(running.trim()) == release),
        };
        if is_running { Self::from_list(&root.join("proc/kallsyms"), anchor) } else { Err(Unusable::OtherKernel) }
    }

    fn from_list(path: &Path, anchor: Anchor<'_>) -> Result<Self, Unusable> {
        let mut text = Vec::new();
        open_regular(path)?.take(MAX_LIST_BYTES).read_to_end(&mut text).map_err(unreadable)?;
        let mut listed: Vec<(Entry, bool)> = String::from_utf8_lossy(&text).lines().filter_map(parse_line).collect();
        if listed.is_empty() {
            return Err(Unusable::Hidden);
        }
        let named = |name: &str| Some(listed.iter().find(|(entry, _)| *entry.linker_name == *name)?.0.start);
        let shift = shift_to(anchor, named)?;
        // After a reboot each module has moved by a different amount, so the modules' symbols cannot be used.
        listed.retain(|&(_, in_module)| shift == 0 || !in_module);
        Ok(Self {
            source: KernelSymbols::List(SymbolTable::new(listed.into_iter().map(|(entry, _)| entry).collect())),
            shift,
        })
    }

    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let address = address.wrapping_add(self.shift);
        let symbol = match &self.source {
            KernelSymbols::Image(image) => {
                image.symbol_at(ElfAddress(address)).filter(|_| image.holds(ElfAddress(address)))?
            }
            KernelSymbols::List(table) => {
                table.at(address).filter(|entry| address - entry.start < MAX_LISTED_SIZE)?.symbol()
            }
        };
        Some(Symbol { start: ElfAddress(symbol.start.0.wrapping_sub(self.shift)), ..symbol })
    }

    /// Returns the `vmlinux`, if there is one, and the ELF address in it of a recorded address.
    pub fn image_at(&self, address: u64) -> Option<(&Binary, ElfAddress)> {
        let KernelSymbols::Image(image) = &self.source else { return None };
        Some((image, ElfAddress(address.wrapping_add(self.shift))))
    }

    /// Without a `vmlinux`, any symbol in the list is taken for a variable.
    pub fn variable_at(&self, address: u64) -> Option<Variable> {
        if let Some((image, address)) = self.image_at(address) {
            let variable = image.variable_at(address)?;
            return Some(Variable { start: variable.start.wrapping_sub(self.shift), ..variable });
        }
        let Symbol { name, start, size } = self.symbol_at(address)?;
        Some(Variable { start: start.0, size, symbol: Some((name, 0)), language: None, object: None, place: None })
    }
}

fn shift_to(anchor: Anchor<'_>, address_of: impl Fn(&str) -> Option<u64>) -> Result<u64, Unusable> {
    let Some((name, recorded)) = anchor else { return Ok(0) };
    Ok(address_of(name).ok_or_else(|| Unusable::NoAnchor(name.to_owned()))?.wrapping_sub(recorded))
}

/// `ADDRESS TYPE NAME [MODULE]`. A reader without the right to see addresses gets zeros.
fn parse_line(line: &str) -> Option<(Entry, bool)> {
    let mut words = line.split_ascii_whitespace();
    let address = u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address != 0)?;
    let kind = match words.next()? {
        "T" | "t" | "W" | "w" => SymbolType::Function,
        "A" | "a" => return None,
        _ => SymbolType::Data,
    };
    let name = words.next().filter(|name| !name.starts_with('$'))?;
    Some((Entry::new(name.as_bytes(), address, 0, kind, Binding::Global), words.next().is_some()))
}
