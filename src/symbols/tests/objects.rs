//! Names by instruction, against the comments in the programs.

use super::{C, CPP, GO, Program, RUST, Source};
use crate::field_path::FieldPath;
use crate::sorting::{SortedMap, SortedSet};
use crate::symbols::{Binary, Language};

/// The names on each line of the program's own source, as `shown` prints them. Every line with an access is listed.
pub fn names_by_line(
    program: &Program,
    binary: &Binary,
    shown: &dyn Fn(FieldPath) -> Option<String>,
) -> SortedMap<u32, SortedSet<String>> {
    let is_wanted = |name: &str| match program.source.0.rsplit_once('.') {
        Some((stem, "rs")) => name.contains(&format!("{stem}::")) || name.contains("__rust_begin_short_backtrace"),
        Some((_, "go")) => name.starts_with("main."),
        _ => true,
    };
    let mut names: SortedMap<u32, SortedSet<String>> = SortedMap::new();
    for (address, size) in program.accesses(is_wanted) {
        let own = binary.frames(address).into_iter().find(|frame| !frame.is_library);
        let line = own
            .filter(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with(program.source.0)))
            .and_then(|frame| frame.line);
        let field = binary.object_of(address).and_then(|object| object.field(0, size));
        if let Some(line) = line {
            names.entry(line).or_default().extend(field.and_then(|field| shown(field.path)));
        }
    }
    names
}

/// A comment lists names that must all be found. After "or" comes one that will do instead, and after "maybe" one that
/// may be found too. Any other name is wrong.
fn check(source: Source, command: &str) {
    let Some(program) = Program::build(source, command) else { return };
    let binary = program.open();
    if binary.arch().is_none() {
        return eprintln!("skipped: this machine's instructions are not decoded");
    }
    // Plain local variables and the stack's own traffic are left out.
    let is_member = |path: &String| path.contains('.') || path == "current";
    let mut names = names_by_line(&program, &binary, &|path| Some(path.to_string()).filter(is_member));
    let mut faults = Vec::new();
    for (number, line) in (1..).zip(source.1.lines()) {
        let Some((_, comment)) = line.split_once("// => ") else { continue };
        let (comment, optional) = comment.split_once(" maybe ").unwrap_or((comment, ""));
        let mut found = names.remove(&number).unwrap_or_default();
        found.retain(|name| name != optional && !name.starts_with("closure."));
        let set =
            |list: &str| list.split(' ').filter(|&name| name != "nothing").map(str::to_owned).collect::<SortedSet<_>>();
        if !comment.split(" or ").any(|list| set(list) == found) {
            faults.push(format!("{}: {found:?}", line.trim()));
        }
    }
    assert!(faults.is_empty(), "with `{command}`:\n{}", faults.join("\n"));
    assert_eq!(binary.problems(), [""; 0]);
}

#[test]
fn c_fields_are_named_at_every_level_of_optimisation() {
    for flags in ["-O0", "-O1", "-O2", "-O3 -no-pie -fno-pie", "-Os -gdwarf-4", "-O2 -flto"] {
        check(C, &format!("cc -g {flags}"));
    }
}

#[test]
fn clang_and_arm64_give_the_same_names() {
    for command in ["clang", "aarch64-linux-gnu-gcc"] {
        for flags in ["-O0", "-O2"] {
            check(C, &format!("{command} -g {flags}"));
        }
    }
}

#[test]
fn cpp_members_are_named_through_the_library() {
    for command in
        ["g++ -g -O0", "g++ -g -O2", "g++ -g -O2 -gdwarf-4 -fdebug-types-section", "clang++ -g -O0", "clang++ -g -O2"]
    {
        check(CPP, command);
    }
}

#[test]
fn rust_fields_are_named_in_debug_and_release_builds() {
    check(RUST, "rustc -g");
    check(RUST, "rustc -g -Copt-level=3");
}

#[test]
fn go_fields_are_named() {
    check(GO, "go build");
}

#[test]
fn one_access_names_its_neighbours() {
    let program = Program::build(C, "cc -g -O2").unwrap();
    let binary = program.open();
    let neighbours = |function: &str, path: &str, deltas: &[i64]| -> Vec<Option<String>> {
        let mut objects =
            program.accesses(|name| name == function).into_iter().filter_map(|(address, _)| binary.object_of(address));
        let object = objects.find(|object| object.field(0, None).unwrap().path.to_string() == path).unwrap();
        assert_eq!(object.field(0, None).unwrap().language, Some(Language::C));
        deltas.iter().map(|&delta| Some(object.field(delta, None)?.path.to_string())).collect()
    };
    if binary.arch().is_none() {
        return eprintln!("skipped: this machine's instructions are not decoded");
    }
    let some = |path: &str| Some(path.to_owned());
    assert_eq!(
        neighbours("thread", "tally.misses", &[-8, 7, 8, -9, i64::MIN, i64::MAX]),
        [some("tally.hits"), some("tally.misses"), None, None, None, None]
    );
    // In an array, the next element follows. Four bytes after `id` is padding.
    assert_eq!(
        neighbours("stride", "row_t.tally.hits", &[24, -24, -4]),
        [some("row_t.id"), some("row_t.tally.misses"), None]
    );
    assert_eq!(
        neighbours("indexed", "book.rows[].tally.misses", &[-8, 16]),
        [some("book.rows[].tally.hits"), some("book.rows[].id")]
    );
}

#[test]
fn frames_lead_from_an_inlined_atomic_to_the_users_line() {
    let program = Program::build(RUST, "rustc -g -Copt-level=3").unwrap();
    let binary = program.open();
    let all = program.accesses(|name| name == "structs::main").into_iter().map(|(address, _)| binary.frames(address));
    let Some(frames) = all
        .into_iter()
        .find(|frames| frames.iter().any(|frame| frame.function.as_deref() == Some("structs::Meter::hit")))
    else {
        return assert!(binary.arch().is_none(), "no access is in the inlined method");
    };
    assert!(frames[0].is_library, "{frames:?}");
    let own: Vec<_> = frames.iter().filter(|frame| !frame.is_library).map(|frame| frame.line.unwrap()).collect();
    assert_eq!(own, [program.line_with("self.hits"), program.line_with("shared.hit()")]);
}
