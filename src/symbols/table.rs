//! Reads a binary's symbol tables, and looks symbols up by address.
//!
//! Where several symbols start at one address, the best name is kept. A symbol without a size is taken to reach to the
//! next one.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SymbolKind, SymbolScope};

use super::demangle::demangle;
use super::elf::{Elf, bounded_text};
use super::{ElfAddress, Symbol, plt};
use crate::sorting::OrderBy;

/// How far back a look-up goes for a symbol that encloses later ones.
const MAX_NESTED: usize = 16;
const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolType {
    Function,
    Data,
    Label,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    Weak,
    Local,
    Global,
}

pub struct Entry {
    pub start: u64,
    pub size: u64,
    /// False where the size is only the distance to the next symbol.
    pub is_sized: bool,
    pub kind: SymbolType,
    pub linker_name: Box<str>,
    binding: Binding,
    name: OnceLock<Box<str>>,
}

impl Entry {
    pub fn new(name: &[u8], start: u64, size: u64, kind: SymbolType, binding: Binding) -> Self {
        let linker_name = bounded_text(name).into();
        Self { start, size, is_sized: size > 0, kind, linker_name, binding, name: OnceLock::new() }
    }

    pub fn name(&self) -> &str {
        self.name.get_or_init(|| demangle(&self.linker_name).into())
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size)
    }

    pub fn symbol(&self) -> Symbol {
        Symbol { name: self.name().to_owned(), start: ElfAddress(self.start), size: self.size }
    }

    /// Whether this is a better name for an address than an alias that the file lists earlier. The order of
    /// preference is perf's, so that the two tools' rows can be compared.
    fn displaces(&self, earlier: &Self) -> bool {
        if !earlier.is_sized || !self.is_sized {
            return !earlier.is_sized;
        }
        let rank = |entry: &Self| {
            let name = entry.name();
            let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
            (entry.kind != SymbolType::Label, entry.binding, Reverse(underscores), name.len())
        };
        self.linker_name != earlier.linker_name && rank(self) > rank(earlier)
    }
}

pub struct SymbolTable(Vec<Entry>);

impl SymbolTable {
    pub fn new(mut all: Vec<Entry>) -> Self {
        all.order_by_number(|entry| entry.start);
        let mut entries: Vec<Entry> = Vec::with_capacity(all.len());
        for entry in all {
            match entries.last_mut() {
                Some(last) if last.start == entry.start => {
                    if entry.displaces(last) {
                        *last = entry;
                    }
                }
                Some(last) if !last.is_sized => {
                    last.size = entry.start - last.start;
                    entries.push(entry);
                }
                _ => entries.push(entry),
            }
        }
        if let Some(last) = entries.last_mut().filter(|last| !last.is_sized) {
            last.size = PAGE + last.start.wrapping_neg() % PAGE;
        }
        Self(entries)
    }

    pub fn at(&self, address: u64) -> Option<&Entry> {
        self.covering(address).next()
    }

    /// The symbol that says that it covers an address, passing over labels inside it.
    pub fn sized_at(&self, address: u64) -> Option<&Entry> {
        self.covering(address).find(|entry| entry.is_sized)
    }

    fn covering(&self, address: u64) -> impl Iterator<Item = &Entry> {
        let before = &self.0[..self.0.partition_point(|entry| entry.start <= address)];
        before.iter().rev().take(MAX_NESTED).filter(move |entry| address - entry.start < entry.size)
    }
}

/// The functions, variables and labels of a binary and its separate debug file.
pub fn read_symbols(binary: &Elf, debug: Option<&Elf>) -> Vec<Entry> {
    let Some(file) = binary.headers() else { return Vec::new() };
    let debug = debug.and_then(Elf::headers).filter(|debug| debug.symbol_table().is_some());
    let full = debug.as_ref().unwrap_or(&file);
    let mut entries: Vec<Entry> = full.symbols().filter_map(|symbol| entry_of(full, &symbol)).collect();
    entries.extend(file.dynamic_symbols().filter_map(|symbol| entry_of(&file, &symbol)));
    let stubs = plt::stubs(&file, &entries);
    entries.extend(stubs);
    entries
}

fn entry_of(file: &object::File<'_>, symbol: &object::Symbol<'_, '_>) -> Option<Entry> {
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    let SectionFlags::Elf { sh_flags, .. } = section.flags() else { return None };
    let name = symbol.name_bytes().ok()?;
    // Arm marks where code and data start with `$x` and `$d`.
    if !sh_flags.contains(object::elf::SHF_ALLOC) || matches!(name, [] | [b'$', _] | [b'$', _, b'.', ..]) {
        return None;
    }
    let takes_labels = || section.name().is_ok_and(|name| name.contains("text") || name.contains("data"));
    let kind = match symbol.kind() {
        SymbolKind::Text => SymbolType::Function,
        SymbolKind::Data => SymbolType::Data,
        SymbolKind::Unknown if symbol.scope() != SymbolScope::Linkage && takes_labels() => SymbolType::Label,
        _ => return None,
    };
    let binding = match (symbol.is_weak(), symbol.is_local()) {
        (true, _) => Binding::Weak,
        (_, true) => Binding::Local,
        _ => Binding::Global,
    };
    Some(Entry::new(name, symbol.address(), symbol.size(), kind, binding))
}
