//! What `c2c` makes of a JVM's own threads and of objects that move, in made-up recordings.

use serde::Serialize;
use serde_json::{Value, json};

use crate::support::samples::{PID, Samples, Spin};

const GATE: &str = "c2c report --fail-on false-sharing --format json";
/// Two threads of the program, and one of the JVM's.
const THREADS: [(u32, u32); 3] = [(PID, 101), (PID, 102), (PID, 103)];
const CONTENDING: Spin = Spin { milliseconds: 100, cpus: &[0, 1], stride: 8 };
const LIBRARY: &str = "/jdk/lib/server/libjvm.so";
const SECOND: u64 = 1_000_000_000;

fn jvm() -> Samples {
    jvm_of(Spin::ATOMIC_LOOP, LIBRARY)
}

fn jvm_of(code: [u8; 8], library: &str) -> Samples {
    let started = Samples::timer().looping(PID, "/jdk/bin/java", code).anonymous(PID, Spin::DATA);
    let started = started.map(PID, 0x50_0000..0x50_1000, 0, "r-xp", library);
    THREADS.iter().fold(started, |samples, &(_, tid)| samples.fork(PID, PID, tid)).comm(PID, 103, "C2 CompilerThre")
}

#[track_caller]
fn gate(samples: &Samples, status: i32) -> Value {
    samples.file().percache(GATE).exits(status).json()
}

/// The program's threads take turns on one CPU, while the compiler has the other.
fn crowded(milliseconds: u64, stride: u64) -> Samples {
    jvm().spin_as(&THREADS, Spin { milliseconds, cpus: &[0, 0, 1], stride })
}

#[test]
fn a_compiler_that_takes_a_cpu_excuses_only_a_short_run_without_a_shared_line() {
    let standing = |samples, status| gate(&samples, status)["programs"][0]["standing"].clone();
    assert_eq!(standing(crowded(40, 64), 0), "too-short");
    assert_eq!(standing(crowded(400, 64), 0), "too-short");
    assert_eq!(standing(crowded(600, 64), 4), "cannot-judge");
    let compiled = jvm().spin_as(&THREADS[2..], Spin { milliseconds: 40, cpus: &[1], stride: 0 });
    let in_turns = |stride| compiled.clone().spin_as(&THREADS[..2], Spin { milliseconds: 40, cpus: &[0, 0], stride });
    assert_eq!([standing(in_turns(64), 0), standing(in_turns(8), 4)], ["too-short", "cannot-judge"]);
}

#[test]
fn a_jvm_on_one_cpu_passes_only_if_it_is_brief_and_shares_no_line() {
    let compiled = jvm().spin_as(&THREADS[2..], Spin { milliseconds: 200, cpus: &[0], stride: 0 });
    for (milliseconds, stride, status) in [(40, 64, 0), (40, 8, 4), (100, 64, 4)] {
        gate(&compiled.clone().spin_as(&THREADS[..2], Spin { milliseconds, cpus: &[0, 0], stride }), status);
    }
}

#[test]
fn starting_and_compiling_do_not_dilute_the_cost_of_a_line() {
    let alone = Spin { milliseconds: 300, cpus: &[0], stride: 0 };
    let started = jvm().spin_as(&THREADS[..1], alone).fork(PID, PID, 104).comm(PID, 104, "Notification Th");
    let run = started.spin_as(&THREADS[2..], alone).spin_as(&THREADS[..2], Spin { milliseconds: 15, ..CONTENDING });
    let report = gate(&run, 3);
    assert!(report["lines"][0]["cost_percent"].as_f64().unwrap() > 90.0, "{report}");
}

#[test]
fn a_line_that_only_the_jvms_threads_share_is_left_out() {
    let report = gate(&jvm().comm(PID, 102, "GC Thread#0").spin_as(&THREADS[1..], CONTENDING), 0);
    assert_eq!(report["lines"], json!([]));
    assert!(report["notes"].to_string().contains("inside the JVM itself"), "{report}");
}

#[test]
fn a_thread_whose_name_only_starts_like_one_of_the_jvms_is_the_programs() {
    let named = jvm().comm(PID, 101, "ArchiveWorker-1").comm(PID, 102, "G1 importer");
    gate(&named.spin_as(&THREADS[..2], CONTENDING), 3);
}

#[test]
fn a_jvm_is_recognised_after_its_jdk_was_upgraded() {
    let upgraded = jvm_of(Spin::ATOMIC_LOOP, &format!("{LIBRARY} (deleted)")).comm(PID, 102, "GC Thread#0");
    assert_eq!(gate(&upgraded.spin_as(&THREADS[1..], CONTENDING), 0)["lines"], json!([]));
}

/// Adds a variant of `JvmFact`, given by its number and its fields in their stored order.
fn with_fact(samples: Samples, variant: u32, fields: impl Serialize) -> Samples {
    const TEXT_POKE: u32 = 20;
    const USER: u16 = 2;
    let bytes = postcard::to_stdvec(&(PID, SECOND + 10_000, variant, fields)).unwrap();
    let mut body = [&3u64.to_ne_bytes()[..], &[0; 2], &(bytes.len() as u16).to_ne_bytes(), &bytes].concat();
    body.resize(body.len().next_multiple_of(8), 0);
    samples.sideband(TEXT_POKE, USER, (0, 0), &body)
}

/// Two threads contend in an object at one address for a while, and then in one at another. `epochs` has the number of
/// collections before each of the two phases. The threads write the fields at `offset` and 8 bytes further on.
fn two_phases(class: &str, epochs: [u32; 2], offsets: [u64; 2]) -> Samples {
    let (g1, instance) = (2u32, 0u32);
    let field = |name, offset: u32| (name, offset, ("long", 8u8, false), 0u8);
    let shape = (instance, 40u32, Vec::<String>::new(), vec![field("put", 16), field("taken", 24), field("lost", 32)]);
    let mut samples = with_fact(jvm(), 0, (g1, Spin::DATA, 0..0u64, false));
    samples = with_fact(samples, 2, (0u32, class, 12u32, shape));
    for ((phase, collections), offset) in (0..).zip(epochs).zip(offsets) {
        let (object, start) = (Spin::DATA.start + phase * 0x400, (2 + phase) * SECOND);
        let since = if epochs[0] == collections { 2 * SECOND } else { start };
        samples = with_fact(samples, 6, (collections, since, start + SECOND / 2, vec![(object, 40u64, 0u32)]));
        samples = samples.at(start).spin_at(object + offset, &THREADS[..2], CONTENDING);
    }
    samples
}

fn two_places(epochs: [u32; 2]) -> Value {
    gate(&two_phases("Pair", epochs, [16, 16]), 3)["lines"].clone()
}

#[test]
fn an_object_that_moves_is_one_finding_and_two_objects_are_two() {
    let (moved, two) = (two_places([0, 1]), two_places([0, 0]));
    assert_eq!([&moved, &two].map(|lines| lines.as_array().unwrap().len()), [1, 2]);
    assert_eq!([0, 1].map(|row| &moved[0]["accesses"][row]["field"]), ["Pair.put", "Pair.taken"]);
    let samples = |line: &Value| line["samples"].as_u64().unwrap();
    assert_eq!(samples(&moved[0]), samples(&two[0]) + samples(&two[1]));
}

#[test]
fn a_conflict_with_another_field_is_not_merged_into_that_of_a_moved_object() {
    let report = gate(&two_phases("Pair", [0, 1], [16, 24]), 3);
    assert_eq!(report["lines"].as_array().unwrap().len(), 2, "{report}");
}

/// Says that the loop's code is in a blob of this `BlobKind`.
fn with_blob(samples: Samples, kind: u32, class: &str, method: &str) -> Samples {
    with_fact(samples, 3, (0u32, Spin::CODE, kind, (class, method, None::<String>, None::<u32>)))
}

#[test]
fn the_baseline_entry_of_a_jdk_class_does_not_accept_all_its_objects() {
    let names_method = |class| {
        let samples = with_blob(two_phases(class, [0, 1], [16, 16]), 0, "app.Main", "run");
        gate(&samples, 3)["gate"].to_string().contains("Pair.put in Main.run")
    };
    assert_eq!(["java.util.Pair", "app.Pair"].map(names_method), [true, false]);
}

#[test]
fn only_plain_accesses_by_code_that_counts_are_the_jvms_profiling() {
    let (profiled, runtime) = (1, 2);
    // `incq (%rax)` with a prefix that does nothing, and a jump back to it.
    let plain = jvm_of([0x3e, 0x48, 0xff, 0x00, 0xeb, 0xfa, 0xcc, 0xcc], LIBRARY);
    let cases = [
        (&plain, runtime, "Interpreter", 0),
        (&plain, profiled, "run", 0),
        (&plain, runtime, "StubRoutines", 3),
        (&jvm(), profiled, "run", 3),
    ];
    for (jvm, kind, name, status) in cases {
        gate(&with_blob(jvm.clone(), kind, "", name).at(2 * SECOND).spin_as(&THREADS[..2], CONTENDING), status);
    }
}
