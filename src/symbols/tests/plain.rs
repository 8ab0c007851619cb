//! The names of plain arrays, containers and locks, against the comments in the programs.

use super::objects::names_by_line;
use super::{Program, Source};
use crate::sorting::SortedSet;
use crate::symbols::Label;

const ARRAYS: Source = ("arrays.c", include_str!("../../../tests/programs/names/arrays.c"));
const CONTAINERS: Source = ("containers.cc", include_str!("../../../tests/programs/names/containers.cc"));
const REGIONS: Source = ("regions.c", include_str!("../../../tests/programs/names/regions.c"));
const COLLECTIONS: Source = ("collections.rs", include_str!("../../../tests/programs/names/collections.rs"));
const SLICES: Source = ("slices.go", include_str!("../../../tests/programs/names/slices.go"));
const MAP_WALK: Source = ("walk.cc", "#include <set>\nstd::set<int> all;\nint main() { return *++all.begin(); }");

/// Checks each line that has a comment and some code. The names of plain variables are not judged, since unoptimised
/// code reads those everywhere. Nor is a known index, since the optimiser peels the first turns off a loop.
fn check(source: Source, command: &str) -> Option<Program> {
    let program = Program::build(source, command)?;
    let binary = program.open();
    if binary.arch().is_none() {
        eprintln!("skipped: this machine's instructions are not decoded");
        return None;
    }
    let mut names = names_by_line(&program, &binary, &|path| Some(path.without_indices().to_string()));
    let mut faults = Vec::new();
    for (number, line) in (1..).zip(source.1.lines()) {
        let (Some((_, comment)), Some(found)) = (line.split_once("// => "), names.remove(&number)) else { continue };
        let (needed, optional) = comment.split_once(" maybe ").unwrap_or((comment, ""));
        let is_expected = |name: &str| needed.split("; ").chain(optional.split("; ")).any(|other| other == name);
        let is_wrong = |name: &String| name.contains(['.', '[', '*']) && !is_expected(name);
        if needed.split("; ").any(|name| !found.contains(name)) || found.iter().any(is_wrong) {
            faults.push(format!("{}: {found:?}", line.trim()));
        }
    }
    assert!(faults.is_empty(), "with `{command}`:\n{}", faults.join("\n"));
    Some(program)
}

#[test]
fn c_arrays_go_by_their_variables() {
    for command in ["cc -g -O0", "cc -g -O2", "cc -g -O3", "clang -g -O0", "clang -g -O3"] {
        check(ARRAYS, command);
    }
}

#[test]
fn cpp_containers_are_named_in_the_users_terms() {
    for command in ["g++ -g -O0", "g++ -g -O2", "clang++ -g -O2"] {
        check(CONTAINERS, command);
    }
}

#[test]
fn rust_collections_are_named_in_debug_and_release_builds() {
    check(COLLECTIONS, "rustc --edition=2021 -g");
    check(COLLECTIONS, "rustc --edition=2021 -g -Copt-level=3");
}

#[test]
fn go_slices_and_mutexes_are_named() {
    check(SLICES, "go build");
}

#[test]
fn an_openmp_region_has_the_names_of_its_function_and_variables() {
    for compiler in ["cc -O0", "cc -O2", "clang -O0", "clang -O2", "g++ -O2"] {
        let Some(program) = check(REGIONS, &format!("{compiler} -g -fopenmp")) else { continue };
        let (binary, line) = (program.open(), program.line_with("seen[me] +="));
        let frames = program.accesses(|_| true).into_iter().filter_map(|(at, _)| binary.frames(at).into_iter().next());
        let functions: SortedSet<_> = frames.filter(|it| it.line == Some(line)).filter_map(|it| it.function).collect();
        assert_eq!(Vec::from_iter(functions), ["count (OpenMP region)"], "{compiler}");
    }
}

#[test]
fn the_c_library_says_only_where_in_a_lock_it_is() {
    let Some(program) = Program::build(ARRAYS, "cc -g -O2 -static") else { return };
    let binary = program.open();
    let accesses = program.accesses(|name| name.ends_with("pthread_mutex_lock"));
    let objects: Vec<_> = accesses.into_iter().filter_map(|(address, _)| binary.object_of(address)).collect();
    assert!(objects.iter().all(|object| object.label == Label::Argument && object.field(0, None).is_none()));
    let offsets: SortedSet<u64> = objects.iter().filter_map(|object| object.offset_in_argument()).collect();
    assert!(offsets.len() > 1 || binary.arch().is_none(), "{offsets:?}");
}

#[test]
fn the_cpp_librarys_walk_through_a_map_names_its_links() {
    let Some(program) = Program::build(MAP_WALK, "g++ -O1 -static-libstdc++") else { return };
    let binary = program.open();
    let accesses = program.accesses(|name| name == "std::_Rb_tree_increment");
    let fields = accesses.into_iter().filter_map(|(address, size)| binary.object_of(address)?.field(0, size));
    let names: SortedSet<String> = fields.map(|field| field.path.to_string()).collect();
    if binary.arch().is_some() {
        assert_eq!(Vec::from_iter(names), ["map::node.left", "map::node.parent", "map::node.right"]);
    }
}
