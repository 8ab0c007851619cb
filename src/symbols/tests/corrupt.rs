//! A corrupt file costs names, and never a panic or a hang.

use std::ops::Range;
use std::path::Path;

use object::{Object, ObjectSection};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use super::{C, Program, path_at};
use crate::symbols::elf::Elf;
use crate::symbols::locate::FileFinder;
use crate::symbols::{Binary, ElfAddress, FileOffset, Search};

fn binary_of(bytes: Vec<u8>) -> Option<Binary> {
    let path = Path::new("/nonexistent/program");
    Some(Binary::new(Elf::parse(path, bytes.into()).ok()?, FileFinder::new(&Search::default(), path, &[])))
}

/// The sections whose names start with a prefix.
fn sections(bytes: &[u8], prefix: &str) -> Vec<Range<usize>> {
    let file = object::File::parse(bytes).unwrap();
    let ranges = file
        .sections()
        .filter(|section| section.name().unwrap().starts_with(prefix))
        .filter_map(|section| section.file_range());
    ranges.filter(|&(_, size)| size > 0).map(|(start, size)| start as usize..(start + size) as usize).collect()
}

#[test]
fn changed_bytes_cost_only_names() {
    let program = Program::build(C, "cc -g -O2").unwrap();
    let bytes = std::fs::read(program.file("program")).unwrap();
    let code = program.accesses(|name| ["inlined", "indexed", "loaded", "walk", "on_stack", "locked"].contains(&name));
    let data = ["table", "shelf", "odd"].map(|name| program.symbol(name).0);
    // The file's headers, and each section. Types and locations have the most to go wrong.
    let headers = [0..0x400, bytes.len() - 0x900..bytes.len()];
    let parts =
        ["", ".debug_", ".debug_info", ".debug_info", ".debug_abbrev", ".text"].map(|prefix| sections(&bytes, prefix));
    let parts: Vec<&[Range<usize>]> = parts.iter().map(Vec::as_slice).chain([&headers[..]]).collect();
    let run = prop_oneof![prop::collection::vec(any::<u8>(), 1..3), Just(vec![0xff; 8]), Just(vec![0; 8])];
    let changes = (any::<[Index; 2]>(), prop::collection::vec((any::<Index>(), run), 1..12));
    let outcome = TestRunner::new(crate::seeded_cases()).run(&changes, |([kind, part], changes)| {
        let (mut bytes, part) = (bytes.clone(), part.get(parts[kind.index(parts.len())]));
        for (position, run) in changes {
            bytes[part.start + position.index(part.len())..].iter_mut().zip(run).for_each(|(byte, new)| *byte = new);
        }
        let Some(binary) = binary_of(bytes) else { return Ok(()) };
        for &(address, size) in code.iter().step_by(2) {
            binary.frames(address);
            binary.segments().address_of(FileOffset(address.0));
            binary.segments().load_bias(0x7000_0000, FileOffset(address.0 & !0xfff), true);
            let field = binary.object_of(address).and_then(|object| object.field(8, size));
            prop_assert!(field.is_none_or(|field| field.start <= 0));
        }
        for address in data.iter().flat_map(|start| [0, 8, 24, 300].map(|offset| ElfAddress(start + offset))) {
            prop_assert!(super::field_at(&binary, address, Some(4)).is_none_or(|field| field.start <= 0));
            prop_assert!(binary.symbol_at(address).is_none_or(|symbol| symbol.start <= address));
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn corrupt_dwarf_is_reported_and_leaves_the_symbols() {
    let program = Program::build(C, "cc -g -O2").unwrap();
    let mut bytes = std::fs::read(program.file("program")).unwrap();
    let info = sections(&bytes, ".debug_info").remove(0);
    bytes[info.start + 12..info.end].fill(0x7f);
    let binary = binary_of(bytes).unwrap();
    assert_eq!(path_at(&binary, program.symbol("table"), 40, 8), "table+0x28");
    assert_eq!(binary.frames(program.symbol("walk"))[0].function.as_deref(), Some("walk"));
    let problems = binary.problems();
    assert!(problems.len() == 1 && problems[0].contains("/nonexistent/program is corrupt"), "{problems:?}");
}

#[test]
fn nested_unions_do_not_multiply_without_end() {
    let levels = (1..=18).map(|level| format!("union u{level} {{ union u{0} a, b; }};\n", level - 1));
    let text = format!(
        "union u0 {{ int a, b; }};\n{}union u18 deep;\nint main(void) {{ return 0; }}\n",
        String::from_iter(levels)
    );
    let program = Program::build(("unions.c", text.leak()), "cc -g -O2").unwrap();
    assert_eq!(path_at(&program.open(), program.symbol("deep"), 0, 4), "deep");
}
