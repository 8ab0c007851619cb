//! Names the PLT stubs, through which a binary calls functions in other binaries.
//!
//! A stub has no symbol. It is decoded to find the slot of the global offset table that it jumps through, and that
//! slot's relocation names the function.

use foldhash::HashMap;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::elf::Elf;
use super::table::{Binding, Entry, SymbolType};

struct Stub {
    start: u64,
    size: u64,
    slot: u64,
}

pub fn stubs(file: &object::File<'_>, symbols: &[Entry]) -> Vec<Entry> {
    let mut stubs = HashMap::default();
    for section in [".plt", ".plt.sec", ".plt.got"].iter().filter_map(|name| file.section_by_name(name)) {
        let code = section.data().unwrap_or_default();
        let found = match file.architecture() {
            Architecture::X86_64 => x86_stubs(section.address(), code),
            Architecture::Aarch64 => arm_stubs(section.address(), code),
            _ => Vec::new(),
        };
        stubs.extend(found.into_iter().map(|stub| (stub.slot, stub)));
    }
    let mut functions: Option<HashMap<u64, &Entry>> = None;
    let named = file.dynamic_relocations().into_iter().flatten().filter_map(|(slot, relocation)| {
        let stub = stubs.remove(&slot)?;
        let name = match relocation.target() {
            RelocationTarget::Symbol(index) => file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?,
            // The relocation of an indirect function (IFUNC) has no symbol, only the address of its resolver.
            _ => {
                let by_start = || symbols.iter().map(|entry| (entry.start, entry)).collect();
                &*functions.get_or_insert_with(by_start).get(&relocation.addend().cast_unsigned())?.linker_name
            }
        };
        Some(Entry::new(format!("{name}@plt").as_bytes(), stub.start, stub.size, SymbolType::Function, Binding::Global))
    });
    named.collect()
}

/// The slots of `.got` that point into the binary itself, through which Rust calls functions of other crates.
pub fn linked_pointers(elf: &Elf) -> HashMap<u64, u64> {
    let Some(file) = elf.headers() else { return HashMap::default() };
    let Some(table) = file.section_by_name(".got") else { return HashMap::default() };
    let words = table.data().unwrap_or_default().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    let mut pointers: HashMap<u64, u64> =
        (0..).map(|number: u64| table.address().wrapping_add(number * 8)).zip(words).collect();
    for (slot, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if relocation.target() != RelocationTarget::Absolute {
            pointers.remove(&slot);
        } else if let Some(pointer) = pointers.get_mut(&slot) {
            *pointer = relocation.addend().cast_unsigned();
        }
    }
    pointers
}

/// A stub is `jmp *slot(%rip)`, perhaps after `endbr64` and a `bnd` prefix.
fn x86_stubs(address: u64, code: &[u8]) -> Vec<Stub> {
    let stub_at = |offset: usize| {
        let whole = &code[offset..];
        let rest = whole.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(whole);
        let rest = rest.strip_prefix(b"\xf2").unwrap_or(rest).strip_prefix(b"\xff\x25")?;
        let (displacement, rest) = rest.split_first_chunk()?;
        let start = address.wrapping_add(offset as u64);
        let length = (whole.len() - rest.len()) as u64;
        let slot = start.wrapping_add(length).wrapping_add_signed(i32::from_le_bytes(*displacement).into());
        let is_short = length <= 7 && matches!(rest, [0x66, 0x90, ..] | [0x90, ..]);
        Some(Stub { start, size: if is_short { 8 } else { 16 }, slot })
    };
    (0..code.len()).step_by(8).filter_map(stub_at).collect()
}

/// A stub starts with `adrp x16, page` and `ldr x17, [x16, offset]`.
fn arm_stubs(address: u64, code: &[u8]) -> Vec<Stub> {
    let words: Vec<u32> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let pairs = words.windows(2).enumerate();
    let stubs = pairs.filter(|(_, pair)| pair[0] & 0x9f00_001f == 0x9000_0010 && pair[1] & 0xffc0_03ff == 0xf940_0211);
    let stub = |(index, pair): (usize, &[u32])| {
        let start = address.wrapping_add(index as u64 * 4);
        let pages = ((pair[0] >> 5 & 0x7ffff) << 13 | (pair[0] >> 29 & 3) << 11).cast_signed() >> 11;
        let page = (start & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        Stub { start, size: 16, slot: page.wrapping_add(u64::from(pair[1] >> 10 & 0xfff) * 8) }
    };
    stubs.map(stub).collect()
}
