//! What `c2c` makes of a JVM's own threads and of objects that move, in made-up recordings.

use serde_json::{Value, json};

use crate::support::samples::{PID, Samples, Spin};

const GATE: &str = "c2c report --fail-on false-sharing --format json";
/// Two threads of the program, and one of the JVM's.
const THREADS: [(u32, u32); 3] = [(PID, 101), (PID, 102), (PID, 103)];
const CONTENDING: Spin = Spin { milliseconds: 100, cpus: &[0, 1], stride: 8 };

fn jvm() -> Samples {
    let started = Samples::timer().spinner(PID, "/jdk/bin/java").anonymous(PID, Spin::DATA);
    let started = started.map(PID, 0x50_0000..0x50_1000, 0, "r-xp", "/jdk/lib/server/libjvm.so");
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
    assert!(report["notes"].to_string().contains("for its own work"), "{report}");
}
