//! The targets that read a program: its file, its machine code, and the memory of its JVM.

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use object::{Object as _, ObjectSection, ObjectSymbol};

use super::saved;
use crate::analysis::advice;
use crate::disasm::walk::{Lead, Walker};
use crate::disasm::{Arch, Function, Interrupted, Recovery, Registers, ReturnAddress, return_addresses};
use crate::symbols::{Binary, ElfAddress, FileOffset, Object};

/// These keep a run short, so that the fuzzer makes many.
const MAX_ADDRESSES: usize = 48;
const MAX_ACCESSES: usize = 6;
const MAX_INSTRUCTIONS: usize = 64;

/// An ELF file, with its symbols, DWARF, MiniDebugInfo and Go table. It is asked all that a report would ask.
pub fn elf(bytes: &[u8]) {
    let Ok(binary) = Binary::from_file(saved(bytes, "").as_file(), Path::new("/nonexistent/program"), 0) else {
        return;
    };
    let headers = object::File::parse(bytes).expect("it has been parsed once");
    let symbols = headers.symbols().chain(headers.dynamic_symbols()).filter(|symbol| symbol.size() > 0);
    let text = headers.section_by_name(".text").map_or(0, |section| section.address());
    let in_text = (0..8).map(|step| text.wrapping_add(24 * step));
    for start in in_text.chain(symbols.map(|symbol| symbol.address())).take(MAX_ADDRESSES) {
        black_box(binary.segments().address_of(FileOffset(start)));
        black_box(binary.segments().load_bias(0x7000_0000, FileOffset(start & !0xfff), true));
        assert!(binary.symbol_at(ElfAddress(start)).is_none_or(|symbol| symbol.start.0 <= start));
        match binary.function_at(ElfAddress(start)).zip(binary.arch()) {
            Some(((entry, code), arch)) => ask_about_code(&binary, &Function::decode(arch, entry.0, code), start),
            None => [0, 24, 300].into_iter().for_each(|offset| ask_about_data(&binary, start.wrapping_add(offset))),
        }
    }
    black_box((binary.stated_debug_package(), binary.problems()));
}

fn ask_about_code(binary: &Binary, function: &Function, start: u64) {
    black_box(binary.frames(ElfAddress(start)));
    let accesses = function.instructions().iter().filter(|it| it.address >= start && it.memory().next().is_some());
    for address in accesses.take(MAX_ACCESSES).map(|instruction| ElfAddress(instruction.address)) {
        black_box(binary.frames(address));
        binary.object_of(address).inspect(ask_about_object);
    }
}

fn ask_about_data(binary: &Binary, address: u64) {
    if let Some(variable) = binary.variable_at(ElfAddress(address)) {
        black_box(variable.field(address, Some(4)));
        variable.object.inspect(ask_about_object);
    }
}

fn ask_about_object(object: &Object) {
    for delta in [-8, 0, 8] {
        assert!(object.field(delta, Some(8)).is_none_or(|field| field.start <= 0));
        black_box(object.surely_holds(delta));
    }
    black_box((object.unit(), object.offset_in_argument()));
    black_box(advice::present_layout(&object.layout, advice::type_name(&object.layout).unwrap_or_default()));
}

/// A function that is decoded, emulated, unwound and searched for loops, as if a sample had stopped at each
/// instruction. One byte picks the architecture and the address, and four words fill the registers and the stack.
pub fn machine_code(bytes: &[u8]) {
    let Some(([choice, words @ ..], code)) = bytes.split_first_chunk::<33>() else { return };
    let arch = if choice & 1 == 0 { Arch::X86_64 } else { Arch::Arm64 };
    let start = [0x1000, 0, u64::MAX - 63, 1 << 63][usize::from(choice >> 1 & 3)];
    let bias = if choice & 8 == 0 { 0 } else { 0x5555_0000_0000 };
    let values = words.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    let (registers, stack) = (Registers::from_perf(arch, u64::MAX, values.cycle()), words.repeat(4));

    let function = Arc::new(Function::decode(arch, start, code));
    black_box(Function::decode_excerpt(arch, start, code, start.wrapping_add(code.len() as u64 / 2)));
    let function_at = |address: u64| {
        (address.wrapping_sub(bias).wrapping_sub(start) < code.len() as u64).then(|| (function.clone(), bias))
    };
    let (mut recovery, mut walker) = (Recovery::new(32), None::<Walker>);
    for address in function.instructions().iter().take(MAX_INSTRUCTIONS).map(|instruction| instruction.address) {
        let sampled = Interrupted { ip: address.wrapping_add(bias), registers: &registers, stack: &stack };
        let accesses = recovery.accesses(&function, bias, sampled).expect("an instruction starts there");
        assert!(accesses.iter().filter(|access| access.blamed).count() <= 1);
        let caller = |(ReturnAddress::Checked(address) | ReturnAddress::Unchecked(address))| address;
        let callers: Vec<u64> = return_addresses(arch, sampled, function_at).take(4).map(caller).collect();
        black_box(recovery.with_awaited_stores((&function, bias), &callers, &mut { function_at }));
        black_box(Lead::to(&function, address).map(|lead| lead.address(&registers, Some, |from, _| Some(!from))));

        let walks = walker.as_ref().and_then(|walker| walker.walks(address)).or_else(|| {
            walker = Walker::around(Function::clone(&function), address);
            walker.as_ref()?.walks(address)
        });
        assert!(walks.and_then(|walks| walks.access).is_none_or(|walk| walk.spans.is_sorted_by_key(|it| it.offset)));
    }
}

/// Changes to the memory of a made-up JVM, which is then read as the recorder would.
pub fn jvm_memory(bytes: &[u8]) {
    black_box(crate::jvm::made_up::read_damaged(bytes));
}
