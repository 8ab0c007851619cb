//! Names by address.

use super::{C, CPP, GO, Program, RUST, field_at, path_at};
use crate::symbols::demangle::demangle;
use crate::symbols::{Bits, Contents, ElfAddress, Language, Layout};

#[test]
fn c_globals_are_named_down_to_the_field() {
    for command in ["cc -g -O2", "cc -gdwarf-4 -O0 -no-pie", "cc -gdwarf-2 -O1", "clang -g -O2"] {
        let Some(program) = Program::build(C, command) else { continue };
        let binary = program.open();
        for (symbol, offset, size, path) in [
            ("table", 3 * 32 + 8, 8, "table[3].tally.hits"),
            ("table", 32 + 26, 1, "table[1].note[2]"),
            ("table", 4, 4, "table+0x4"),
            ("shelf", 272 + (2 * 5 + 3) * 4, 4, "shelf.grid[2][3]"),
            ("shelf", 360, 8, "shelf.ticket"),
            ("shelf", 368 + 8, 4, "shelf.lock"),
            ("odd", 8, 4, "odd.either.narrow"),
            ("odd", 8, 8, "odd.either.wide"),
            ("odd", 8, 2, "odd.either.narrow|wide"),
            ("odd", 16, 2, "odd.inner"),
            ("odd", 20, 4, "odd.one|other"),
            ("odd", 24, 1, "odd.ready|done"),
            ("odd", 25, 1, "odd.level"),
            ("plain", 4, 4, "plain"),
        ] {
            assert_eq!(path_at(&binary, program.symbol(symbol), offset, size), path, "{command}");
        }
        let local = if command.starts_with("clang") { "local_static.calls" } else { "calls.0" };
        if crate::symbols::elf::Elf::open(&program.file("program"))
            .unwrap()
            .bytes()
            .windows(local.len())
            .any(|bytes| bytes == local.as_bytes())
        {
            assert_eq!(path_at(&binary, program.symbol(local), 8, 8), "calls.misses");
        }
    }
}

#[test]
fn a_field_says_what_holds_it() {
    let program = Program::build(C, "cc -g -O2").unwrap();
    let field = field_at(&program.open(), ElfAddress(program.symbol("table").0 + 32 + 18), Some(2)).unwrap();
    assert_eq!(
        (&*field.path.name, field.member.as_deref(), field.owner_type.as_deref()),
        ("table", Some("misses"), Some("tally"))
    );
    assert_eq!((field.start, field.size, field.root_start), (-2, 8, Some(-50)));
    assert_eq!((field.array_element, field.element_size, field.language), (true, Some(32), Some(Language::C)));
}

#[test]
fn a_variable_has_the_whole_layout_of_its_type() {
    let text = "struct pair { short a; long b; };
        struct all { char tag; struct pair pairs[2][3]; struct all *next; unsigned low : 3, high : 9;
            union { int i; float f; } either; struct pair last; } __attribute__((aligned(64))) all;
        int main(void) { return 0; }";
    let program = Program::build(("all.c", text), "cc -g -O2").unwrap();
    let variable = program.open().variable_at(ElfAddress(program.symbol("all").0 + 100)).unwrap();
    assert_eq!((variable.start, variable.size), (program.symbol("all").0, 192));
    let layout = variable.object.unwrap().layout;
    let Contents::Record(record) = &layout.contents else { panic!("{layout:?}") };
    let members: Vec<_> =
        record.members.iter().map(|member| (member.name.as_deref().unwrap(), member.offset)).collect();
    let expected =
        [("tag", 0), ("pairs", 8), ("next", 104), ("low", 112), ("high", 112), ("either", 116), ("last", 120)];
    assert_eq!((members, layout.alignment), (expected.into(), Some(64)));
    let part = |number: usize| -> &Layout { &record.members[number].layout };
    let Contents::Array { element, lengths } = &part(1).contents else { panic!("{layout:?}") };
    assert!(std::ptr::eq(&**element, part(6)) && *lengths == [Some(2), Some(3)], "{layout:?}");
    assert_eq!(part(2).contents, Contents::Pointer { target: Some("all".into()) });
    assert_eq!(record.members[4].bits, Some(Bits { first: 3, count: 9 }));
    assert!(matches!(&part(5).contents, Contents::Record(either) if either.is_union));
}

#[test]
fn without_debug_information_the_symbol_is_all() {
    let program = Program::build(C, "cc -O2").unwrap();
    let (binary, table, walk) = (program.open(), program.symbol("table"), program.symbol("walk"));
    assert_eq!([path_at(&binary, table, 0, 8), path_at(&binary, table, 24, 8)], ["table", "table+0x18"]);
    assert_eq!(binary.variable_at(walk), None);
    assert_eq!(binary.object_of(walk), None);
    let frames = binary.frames(walk);
    assert_eq!((frames.len(), frames[0].function.as_deref(), frames[0].line), (1, Some("walk"), None));
    assert_eq!(binary.language(walk), Some(Language::C));
}

#[test]
fn cpp_paths_stop_at_what_the_user_wrote() {
    for command in ["g++ -g", "clang++ -g"] {
        let Some(program) = Program::build(CPP, command) else { continue };
        let (binary, spare) = (program.open(), program.symbol("shop::Till::spare"));
        let last = binary.symbol_at(spare).unwrap().size - 8;
        let paths = [0, 16, 36, last].map(|offset| path_at(&binary, spare, offset, 4).replace("shop::Till::spare", ""));
        assert_eq!(paths, [".references", ".refunds", ".lock", ".coins[3]"], "{command}");
        assert_eq!(path_at(&binary, program.symbol("shop::baskets"), 56, 8), "shop::baskets[2].price");
    }
}

#[test]
fn rust_paths_stop_at_what_the_user_wrote() {
    let program = Program::build(RUST, "rustc -g").unwrap();
    let (binary, meter) = (program.open(), program.symbol("structs::METER"));
    let mut paths: Vec<String> =
        (0..24).map(|word| path_at(&binary, meter, word * 8, 8).replace("structs::METER", "")).collect();
    paths.retain(|path| !path.starts_with('+'));
    paths.dedup();
    assert_eq!(
        paths,
        [
            ".hits",
            ".misses",
            ".books",
            ".books.owed",
            ".books.paid",
            ".pair.0",
            ".pair.1",
            ".state",
            ".state.Busy.jobs"
        ]
    );
}

#[test]
fn a_stripped_go_program_keeps_its_functions_and_lines() {
    let Some(program) = Program::build(GO, "go build") else { return };
    let (full, accesses) = (program.open(), program.accesses(|name| name == "main.count" || name == "runtime.main"));
    if !program.run("strip -o stripped program") {
        return;
    }
    let stripped = super::open(&program.file("stripped"));
    assert!(!stripped.has_debug_info());
    for (address, _) in accesses {
        let (expected, found) = (full.frames(address), stripped.frames(address));
        assert_eq!((&found[0].file, found[0].line), (&expected[0].file, expected[0].line));
        assert_eq!(found[0].function, expected.last().unwrap().function);
        assert_eq!(found[0].is_library, found[0].function.as_deref() == Some("runtime.main"));
        assert_eq!(stripped.function_at(address).unwrap().0, full.function_at(address).unwrap().0);
        assert_eq!(stripped.language(address), Some(Language::Go));
    }
}

#[test]
fn names_are_demangled_without_parameters_or_hashes() {
    for (mangled, name) in [
        ("_ZN4shop4Till3addEil", "shop::Till::add"),
        ("_ZNK4shop4Till3getEv", "shop::Till::get"),
        ("_ZN4shop4Till3addEil.cold", "shop::Till::add"),
        ("_Znwm@plt", "operator new@plt"),
        ("_ZN3app4work17h0123456789abcdefE.llvm.42", "app::work"),
        ("_RNvCs1234_3app4work", "app::work"),
        ("_Zebra", "_Zebra"),
        ("work.part.0", "work.part.0"),
    ] {
        assert_eq!(demangle(mangled), name);
    }
}
