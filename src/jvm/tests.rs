use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use proptest::prelude::*;

use super::bytecode::{Action, ElementKind, actions};
use super::classes::{Classes, Part};
use super::made_up::{MadeUpJvm, read_damaged, run_pass};
use super::memory::{Numbers, Reader};
use super::tables::Tables;
use super::{JvmAccess, JvmSample, Starting, exports};
use crate::machine::maps;
use crate::perfdata::jvm::{JvmFact, Obstacle, Shape, is_jvm_library};
use crate::sorting::SortedSet;

/// The objects among some facts, as their starts and the names of their classes.
fn objects(facts: &[JvmFact]) -> Vec<(u64, &str)> {
    let (mut names, mut objects) = (HashMap::new(), Vec::new());
    for fact in facts {
        match fact {
            JvmFact::Class(class) => _ = names.insert(class.id, class.name.as_str()),
            JvmFact::Objects(listed) => objects.extend(listed.objects.iter().map(|it| (it.start, names[&it.class]))),
            _ => {}
        }
    }
    objects
}

#[test]
fn an_object_is_found_by_a_register_or_by_a_search() {
    let jvm = MadeUpJvm::new();
    let ([counters, array, statics], store) = (jvm.objects, jvm.stores[0]);
    for registers in [[counters / 8, array, statics], [0; 3]] {
        let [one, two, three] = registers;
        let accesses = [(store, counters + 24, one), (store, array + 808, two), (store, statics + 32, three)];
        let facts = run_pass(&mut jvm.follow().unwrap(), 1, 1, &accesses);
        assert_eq!(objects(&facts), [(counters, "app.Counters"), (array, "long[]"), (statics, "app.Counters")]);
        let has_statics = |fact: &JvmFact| matches!(fact, JvmFact::Class(class) if matches!(&class.shape, Shape::Statics { fields, .. } if fields[0].name == "total"));
        assert!(facts.iter().any(has_statics));
    }
}

#[test]
fn data_that_looks_like_a_header_names_nothing() {
    let jvm = MadeUpJvm::new();
    let (array, store) = (jvm.objects[1], jvm.stores[0]);
    jvm.image.put_object(array + 400, jvm.classes[0], 0);
    let found = |register| run_pass(&mut jvm.follow().unwrap(), 1, 1, &[(store, array + 416, register)]);
    assert_eq!(objects(&found(0)), []);
    assert_eq!(objects(&found(array)), [(array, "long[]")]);
}

#[test]
fn a_sample_from_before_a_collection_is_not_matched_with_what_lies_there_after_it() {
    let jvm = MadeUpJvm::new();
    let (mut follower, place) = (jvm.follow().unwrap(), jvm.objects[0]);
    let access = [(jvm.stores[0], place + 16, place)];
    run_pass(&mut follower, 5, 10, &[]);
    jvm.image.write(jvm.collections, &[1]);
    jvm.image.put_object(place, jvm.classes[1], 2);
    assert_eq!(objects(&run_pass(&mut follower, 15, 20, &access)), []);
    assert_eq!(objects(&run_pass(&mut follower, 19, 30, &access)), [], "the collection may have been after it");
    assert_eq!(objects(&run_pass(&mut follower, 25, 40, &access)), [(place, "long[]")]);
}

#[test]
fn a_collector_that_is_not_known_gives_methods_and_no_objects() {
    let jvm = MadeUpJvm::new();
    jvm.image.write(jvm.uses_g1, &[0]);
    let facts = run_pass(&mut jvm.follow().unwrap(), 1, 1, &[(jvm.stores[0], jvm.objects[0] + 16, jvm.objects[0])]);
    assert_eq!(objects(&facts), []);
    assert!(facts.iter().any(|fact| matches!(fact, JvmFact::Blob(blob) if blob.frame.method == "count")));
}

#[test]
fn a_freed_method_names_no_more_samples_although_its_header_is_still_there() {
    let jvm = MadeUpJvm::new();
    let (mut follower, object) = (jvm.follow().unwrap(), jvm.objects[0]);
    let mut names_site = |time, store| {
        let facts = run_pass(&mut follower, time, time, &[(store, object + 16, object)]);
        facts.iter().any(|fact| matches!(fact, JvmFact::Site(site) if site.address == store))
    };
    assert!(names_site(1, jvm.stores[0]));
    jvm.free_code();
    assert!(!names_site(2, jvm.stores[1]));
}

#[test]
fn a_release_that_is_not_known_is_refused() {
    let jvm = MadeUpJvm::new();
    jvm.image.write(jvm.release, &[11]);
    assert_eq!(jvm.follow().err(), Some(Obstacle::Release(11)));
}

#[test]
fn each_store_gets_the_line_of_the_bytecode_that_writes_its_field() {
    let jvm = MadeUpJvm::new();
    let (object, [hits, misses]) = (jvm.objects[0], jvm.stores);
    let facts =
        run_pass(&mut jvm.follow().unwrap(), 1, 1, &[(hits, object + 16, object), (misses, object + 24, object)]);
    let lines = facts.iter().filter_map(|fact| match fact {
        JvmFact::Site(site) => Some((site.address, site.frames[0].line?, site.target?.offset)),
        _ => None,
    });
    // The only safepoint is on line 11.
    assert_eq!(lines.collect::<Vec<_>>(), [(hits, 10, 16), (misses, 11, 24)]);
}

#[test]
fn a_sample_in_the_interpreter_gets_the_line_of_its_bytecode() {
    let jvm = MadeUpJvm::new();
    jvm.interpret();
    let (stack_pointer, ip) = (0x9000, jvm.stores[0]);
    let line = |method: u64, register: u64| {
        let stack = [method, 0, 0, 0].map(u64::to_le_bytes).concat();
        let mut samples = [JvmSample {
            time: 1,
            not_before: 1,
            ip,
            registers: vec![jvm.objects[0], register],
            stack: &stack,
            stack_and_frame: Some((stack_pointer, stack_pointer + 24)),
            accesses: vec![JvmAccess { instruction: ip, address: Some(jvm.objects[0] + 16), may_wait: true }],
            callers: Vec::new(),
        }];
        let mut follower = jvm.follow().unwrap();
        follower.begin_pass();
        follower.read(&mut samples, || 1);
        let call = samples[0].callers.first()? - 1;
        follower.take_facts(true).into_iter().find_map(|(_, fact)| match fact {
            JvmFact::Blob(blob) if blob.addresses.contains(&call) => blob.frame.line,
            _ => None,
        })
    };
    // The stores are at 2 and 7. At 5, the interpreter has just stepped from the first to the next line.
    let (method, bytecodes) = (jvm.count.method, jvm.count.bytecodes);
    assert_eq!([2, 5, 7].map(|position| line(method, bytecodes + position)), [10, 10, 11].map(Some));
    assert_eq!([line(method, bytecodes + 11), line(jvm.classes[0], bytecodes + 2)], [None, None]);
}

#[test]
fn code_that_was_read_outlives_its_process() {
    let jvm = MadeUpJvm::new();
    let mut follower = jvm.follow().unwrap();
    let code = follower.code_around(jvm.stores[0]).unwrap();
    jvm.image.clear();
    follower.begin_pass();
    assert_eq!(follower.code_around(jvm.stores[1]), Some(code));
}

#[test]
fn numbers_and_switches_are_decoded() {
    let number = |bytes, excluded| Numbers { bytes, excluded }.unsigned();
    assert_eq!([number(&[191], 0), number(&[192, 1], 0), number(&[193, 2], 1)], [191, 256, 256].map(Some));
    assert_eq!([number(&[0], 1), number(&[200], 0)], [None, None]);
    // A `tableswitch` with two cases, whose padding and table look like `laload`. Then `lastore`, and a jump back.
    let code = [&[0, 170, 47, 47, 47, 47, 47, 47, 0, 0, 0, 4, 0, 0, 0, 5][..], &[47; 8], &[80, 167, 255, 232]].concat();
    assert_eq!(
        actions(&code),
        [(24, Action::Element { kind: ElementKind::Long, writes: true }), (25, Action::Loop(1))]
    );
}

proptest! {
    #![proptest_config(crate::seeded_cases())]
    #[test]
    fn damaged_memory_is_read_within_bounds(
        damage in prop::collection::vec((any::<u16>(), any::<u8>(), prop_oneof![Just(0), Just(255), any::<u8>()]), 1..40),
    ) {
        let bytes = damage.into_iter().flat_map(|(at, count, value)| [at as u8, (at >> 8) as u8, count, value]);
        let facts = read_damaged(&bytes.collect::<Vec<_>>());
        prop_assert!(facts.len() < 64 && postcard::to_stdvec(&facts).unwrap().len() < 1 << 20);
    }

    #[test]
    fn any_bytes_are_decoded_as_bytecodes(code in prop::collection::vec(any::<u8>(), 0..64)) {
        prop_assert!(actions(&code).is_sorted_by(|one, next| one.0 < next.0));
    }
}

/// The `bin` folders of the JDKs in `JAVA_HOMES`, or else that of the one on `PATH`.
fn jdks() -> Vec<PathBuf> {
    let folders = |name| std::env::var_os(name).map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    let on_path = || folders("PATH").into_iter().flatten().find(|folder| folder.join("javac").exists());
    let homes = folders("JAVA_HOMES").map(|homes| homes.iter().map(|home| home.join("bin")).collect());
    homes.unwrap_or_else(|| Vec::from_iter(on_path()))
}

/// The lines that `Offsets.java` would print for the classes that it names, from the reader's view of its process.
fn read_offsets(pid: u32, wanted: &SortedSet<&str>) -> Result<SortedSet<String>, Obstacle> {
    let library = maps::regions(pid).unwrap().into_iter().find(|region| is_jvm_library(&region.path)).unwrap();
    let exports = exports(&File::open(&library.path).unwrap(), library.start);
    let memory = || Box::new(File::open(format!("/proc/{pid}/mem")).unwrap());
    let vm = Starting::new(memory(), exports.clone()).into_vm()?;
    let tables = Tables::read(&Reader::new(memory()), &exports).unwrap();
    let follow = |structure: u64, member| vm.reader.pointer(structure, tables.offset(member).unwrap());
    let first_loader = vm.reader.pointer(tables.address("ClassLoaderDataGraph::_head")?, 0);
    let all = successors(first_loader, |&loader| follow(loader, "ClassLoaderData::_next")).flat_map(|loader| {
        successors(follow(loader, "ClassLoaderData::_klasses"), |&class| follow(class, "Klass::_next_link"))
    });
    let (mut classes, mut lines) = (Classes::default(), SortedSet::new());
    for address in all.filter(|&class| wanted.contains(vm.class_name(class).unwrap().as_str())) {
        for (part, word) in [(Part::Instance, "instance"), (Part::Statics, "static")] {
            let class = &classes.get(&vm, address, part).unwrap().class;
            let (Shape::Instance { fields, .. } | Shape::Statics { fields, .. }) = &class.shape else { panic!() };
            lines.extend(fields.iter().map(|field| format!("{} {word} {} {}", class.name, field.name, field.offset)));
        }
    }
    Ok(lines)
}

#[test]
fn field_offsets_agree_with_those_that_each_jvm_gives() {
    const OPEN: [&str; 2] = ["--add-exports=java.base/jdk.internal.misc=ALL-UNNAMED", "-XX:TieredStopAtLevel=1"];
    if jdks().is_empty() {
        eprintln!("SKIPPED: no JDK is on PATH or in JAVA_HOMES");
    }
    for jdk in jdks() {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/java/Offsets.java");
        let mut java = Command::new(jdk.join("java"));
        java.args(OPEN)
            .args(["--add-exports=java.base/jdk.internal.vm.annotation=ALL-UNNAMED", "-XX:-RestrictContended"]);
        let mut child = java.arg(source).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let printed = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let expected: SortedSet<String> = printed.take_while(|line| !line.is_empty()).collect();
        let classes: SortedSet<&str> = expected.iter().filter_map(|line| line.split(' ').next()).collect();
        let found = read_offsets(child.id(), &classes);
        drop(child.stdin.take());
        child.wait().unwrap();
        if let Err(Obstacle::Release(release)) = found {
            eprintln!("SKIPPED: JDK {release} is not one that percache reads");
            continue;
        }
        assert!(classes.len() >= 50);
        assert_eq!(found.unwrap(), expected, "{}", jdk.display());
    }
}
