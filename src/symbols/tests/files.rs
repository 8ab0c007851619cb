//! Finding binaries and their debug information.

use std::fs;
use std::path::Path;

use super::{C, Program, open, path_at};
use crate::symbols::{Binary, ElfAddress, FileOffset, Kernel, Search, Unusable};

const WITH_ID: &str = "cc -g -O2 -Wl,--build-id=md5";

/// What a binary with all of its debug information says, by each of the routes.
struct Answers {
    table: ElfAddress,
    accesses: Vec<(ElfAddress, Option<u8>)>,
    line: u32,
}

impl Answers {
    fn of(program: &Program) -> Self {
        Self {
            table: program.symbol("table"),
            accesses: program.accesses(|name| name == "inlined"),
            line: program.line_with("// the call"),
        }
    }

    #[track_caller]
    fn check(&self, binary: &Binary) {
        assert_eq!(path_at(binary, self.table, 40, 8), "table[1].tally.hits");
        for &(address, size) in self.accesses.first().into_iter() {
            let frames = binary.frames(address);
            let functions: Vec<_> = frames.iter().map(|frame| frame.function.as_deref().unwrap()).collect();
            assert_eq!((functions, frames[1].line), (vec!["miss", "inlined"], Some(self.line)));
            assert!(frames[1].file.as_ref().is_some_and(|file| file.starts_with('/') && file.ends_with("/fields.c")));
            let field = binary.object_of(address).unwrap().field(0, size).unwrap();
            assert_eq!(field.path.to_string(), "book.rows[2].tally.misses");
        }
        assert_eq!(binary.problems(), [""; 0]);
    }
}

fn put(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::rename(from, to).unwrap();
}

#[test]
fn another_build_is_never_used() {
    let program = Program::build(C, WITH_ID).unwrap();
    let path = program.file("program");
    let id = Binary::build_id_of(&path).unwrap();
    let open = |id: &[u8]| Binary::open(&Search::default(), &path, Some(id), &[std::process::id()]).err();
    assert_eq!(open(&id), None);
    assert_eq!(open(&[&id[..], &[0; 4]].concat()), None);
    assert_eq!(
        open(&[7; 16]),
        Some(Unusable::OtherBuild { recorded: hex::encode([7; 16]), found: Some(hex::encode(&id)) })
    );
    assert!(open(&[&id[..], &[1; 4]].concat()).is_some());
    assert!(open(&id[..8]).is_some());
}

#[test]
fn only_regular_elf_files_are_read() {
    let program = Program::build(C, "cc -g -O2").unwrap();
    let failure = |name: &str| Binary::open(&Search::default(), &program.file(name), None, &[]).err();
    fs::write(program.file("empty"), "").unwrap();
    fs::write(program.file("cut"), &fs::read(program.file("program")).unwrap()[..200]).unwrap();
    assert_eq!(failure("absent"), Some(Unusable::Missing));
    assert_eq!(failure("."), Some(Unusable::NotRegular));
    assert_eq!([failure("empty"), failure("fields.c")], [Some(Unusable::NotElf), Some(Unusable::NotElf)]);
    assert!(matches!(failure("cut"), Some(Unusable::Corrupt(_))));
    assert_eq!(failure("program (deleted)"), None);
    if program.run("mkfifo pipe") {
        assert_eq!(failure("pipe"), Some(Unusable::NotRegular));
    }
}

#[test]
fn a_debug_link_is_followed_and_checked() {
    for command in [WITH_ID, "cc -g -O2 -Wl,--build-id=none"] {
        let program = Program::build(C, command).unwrap();
        let (answers, walk) = (Answers::of(&program), program.symbol("walk"));
        if !program.run("objcopy --only-keep-debug program program.dbg")
            || !program.run("objcopy --strip-all --add-gnu-debuglink=program.dbg program")
        {
            return;
        }
        answers.check(&program.open());
        put(&program.file("program.dbg"), &program.file(".debug/program.dbg"));
        answers.check(&program.open());

        let other = Program::build(C, &command.replace("-O2", "-O1")).unwrap();
        put(&other.file("program"), &program.file(".debug/program.dbg"));
        let binary = program.open();
        assert!(!binary.has_debug_info());
        assert!(binary.problems()[0].contains("program.dbg is another build"), "{:?}", binary.problems());
        assert_eq!(binary.function_at(ElfAddress(walk.0 + 4)).unwrap().0, walk);
    }
}

#[test]
fn symfs_holds_binaries_and_debug_files_by_build_id() {
    let program = Program::build(C, WITH_ID).unwrap();
    let (answers, id) = (Answers::of(&program), Binary::build_id_of(&program.file("program")).unwrap());
    let addresses = |binary: &Binary| {
        Vec::from_iter((0..0x5000).step_by(8).map(|offset| binary.segments().address_of(FileOffset(offset))))
    };
    let expected = addresses(&program.open());
    if !program.run("objcopy --only-keep-debug program debug") || !program.run("strip program") {
        return;
    }
    let search = Search { symfs: Some(program.file("root")), ..Search::default() };
    let open = || Binary::open(&search, Path::new("/srv/app"), Some(&id), &[]).unwrap();
    let name = format!("root/usr/lib/debug/.build-id/{}/{}.debug", hex::encode(&id[..1]), hex::encode(&id[1..]));
    put(&program.file("debug"), &program.file(&name));
    // The debug file alone has everything but the code.
    assert_eq!(addresses(&open()), expected);
    assert_eq!(path_at(&open(), answers.table, 40, 8), "table[1].tally.hits");
    assert!(answers.accesses.iter().all(|&(address, _)| open().function_at(address).is_none()));
    // With no build id to check, a file outside the folder could be anything.
    assert_eq!(Binary::open(&search, &program.file("program"), None, &[]).err(), Some(Unusable::Missing));
    put(&program.file("program"), &program.file("root/srv/app"));
    answers.check(&open());
}

#[test]
fn compressed_sections_are_read() {
    let program = Program::build(C, "cc -g -O2").unwrap();
    for format in ["zlib", "zlib-gnu", "zstd"] {
        if program.run(&format!("objcopy --compress-debug-sections={format} program {format}")) {
            Answers::of(&program).check(&open(&program.file(format)));
        }
    }
}

#[test]
fn a_file_shared_by_dwz_is_read() {
    for flags in ["", " --dwarf-5"] {
        let program = Program::build(C, "cc -g -O2").unwrap();
        fs::copy(program.file("program"), program.file("twin")).unwrap();
        if !program.run(&format!("dwz{flags} -m shared -M shared program twin")) {
            return;
        }
        Answers::of(&program).check(&program.open());
        fs::remove_file(program.file("shared")).unwrap();
        let binary = program.open();
        assert_eq!(path_at(&binary, program.symbol("table"), 40, 8), "table+0x28");
        assert_eq!(binary.problems(), ["the debug file shared was not found"]);
    }
}

#[test]
fn split_units_are_read_loose_and_packed() {
    for (command, packer) in [("cc -gdwarf-4", "dwp"), ("cc -gdwarf-5", ""), ("clang -gdwarf-5", "llvm-dwp")] {
        let Some(program) = Program::build(C, &format!("{command} -O2 -gsplit-dwarf -c")) else { continue };
        put(&program.file("program"), &program.file("fields.o"));
        assert!(program.run("cc -o program fields.o"));
        let answers = Answers::of(&program);
        answers.check(&program.open());
        let is_packed = !packer.is_empty() && program.run(&format!("{packer} -e program -o program.dwp"));
        fs::remove_file(program.file("program.dwo")).unwrap();
        let binary = program.open();
        if is_packed {
            answers.check(&binary);
        } else {
            assert_eq!(path_at(&binary, answers.table, 40, 8), "table+0x28");
            assert!(binary.problems()[0].contains("program.dwo is missing"));
        }
    }
}

#[test]
fn calls_to_libraries_are_named_by_their_stubs() {
    for command in ["cc -g -O2", "cc -O2 -fcf-protection -Wl,-z,ibtplt", "aarch64-linux-gnu-gcc -O2"] {
        let Some(program) = Program::build(C, command) else { continue };
        let binary = program.open();
        let Some(arch) = binary.arch() else { continue };
        let (start, code) = binary.function_at(program.symbol("locked")).unwrap();
        let function = crate::disasm::Function::decode(arch, start.0, code);
        let target = function.instructions().iter().find_map(|instruction| match instruction.flow {
            crate::disasm::Flow::Call(target) => target,
            _ => None,
        });
        assert_eq!(binary.symbol_at(ElfAddress(target.unwrap())).unwrap().name, "pthread_mutex_lock@plt", "{command}");
    }
}

#[test]
fn this_process_is_found_in_its_own_mappings() {
    static ZEROED: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    let path = std::env::current_exe().unwrap();
    let binary = open(&path);
    let code = this_process_is_found_in_its_own_mappings as fn() as usize as u64;
    let mut bias = None;
    let mappings: Vec<(u64, FileOffset, bool)> = fs::read_to_string("/proc/self/maps")
        .unwrap()
        .lines()
        .filter(|line| line.ends_with(path.to_str().unwrap()))
        .map(|line| {
            let words: Vec<&str> = line.split([' ', '-']).filter(|word| word.len() > 4).collect();
            let number = |word: usize| u64::from_str_radix(words[word], 16).unwrap();
            let (start, offset) = (number(0), number(2));
            if (start..number(1)).contains(&code) {
                bias = binary.segments().address_of(FileOffset(offset + code - start)).map(|address| code - address.0);
            }
            (start, FileOffset(offset), line.split(' ').nth(1).unwrap().contains('x'))
        })
        .collect();
    // The file is also mapped as data, by the binary that was opened above.
    for (start, offset, executable) in
        mappings.into_iter().filter(|(start, ..)| binary.holds(ElfAddress(start.wrapping_sub(bias.unwrap()))))
    {
        let found = binary.segments().load_bias(start, offset, executable);
        assert!(found == bias || found.is_none() && !executable, "{start:#x}");
    }
    let name = |address: u64| binary.symbol_at(ElfAddress(address - bias.unwrap())).unwrap().name;
    assert!(name(code).ends_with("::this_process_is_found_in_its_own_mappings"));
    assert!(name(ZEROED.as_ptr() as u64).ends_with("::ZEROED"));
    assert!(binary.holds(ElfAddress(ZEROED.as_ptr() as u64 - bias.unwrap())) && !binary.holds(ElfAddress(u64::MAX)));
}

#[test]
fn a_vmlinux_is_checked_and_relocated() {
    const MOVED: u64 = 0xffff_ffff_8100_0000;
    let program = Program::build(C, WITH_ID).unwrap();
    let search = Search { vmlinux: Some(program.file("program")), ..Search::default() };
    let id = Binary::build_id_of(&program.file("program")).unwrap();
    let at = |name: &str| program.symbol(name).0 + MOVED;
    let kernel = Kernel::open(&search, Some(&id), None, Some(("main", at("main")))).unwrap();
    let symbol = kernel.symbol_at(at("walk") + 1).unwrap();
    assert_eq!((&*symbol.name, symbol.start.0), ("walk", at("walk")));
    assert!(kernel.image_at(at("walk")).is_some_and(|(image, address)| image.frames(address)[0].line.is_some()));
    let field = kernel.variable_at(at("table") + 40).unwrap().field(at("table") + 40, None).unwrap();
    assert_eq!(field.path.to_string(), "table[1].tally.hits");
    assert!(matches!(Kernel::open(&search, Some(&[1; 20]), None, None), Err(Unusable::OtherBuild { .. })));
    assert_eq!(
        Kernel::open(&search, None, None, Some(("_text", MOVED))).err(),
        Some(Unusable::NoAnchor("_text".into()))
    );
}
