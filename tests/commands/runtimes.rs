//! JavaScript, Python and .NET programs, whose accesses are made by their runtime's code.

use serde_json::{Value, json};

use crate::c2c_findings::{HEAP, duel};
use crate::support::samples::{PID, Program, Samples, Spin, load, store};
use crate::support::*;

const CPUS: &[u32] = &[0, 1];
const GENERATED: u64 = 0x5000_0000;

#[track_caller]
fn has_no_native_advice(output: &Output) {
    for word in ["lignas", "repr(", "aligned_alloc", "compile it", "debug symbols"] {
        output.never_says(word);
    }
    output.fits_the_screen();
}

/// The program at `path` generates a loop in which two threads count `stride` bytes apart.
fn spinning(path: &str, stride: u64) -> Samples {
    let samples = Samples::timer().spinner(PID, path).anonymous(PID, Spin::DATA);
    samples.spin(PID, Spin { milliseconds: 600, cpus: CPUS, stride })
}

/// The folder stands for the recorded machine's root, so that no other process's map is found.
fn report(samples: &Samples, map: Option<&str>, flags: &str) -> Output {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("tmp")).unwrap();
    map.inspect(|map| std::fs::write(root.path().join(format!("tmp/perf-{PID}.map")), map).unwrap());
    samples.file().percache(&format!("c2c report --symfs {} {flags}", root.path().display())).ok()
}

#[test]
fn javascript_gets_the_spacing_of_its_indices_and_the_flag_that_names_its_code() {
    let samples = spinning("/opt/bin/node", 8);
    let unnamed = report(&samples, None, "");
    has_no_native_advice(unnamed.says("`SharedArrayBuffer`").says("`n * 8`").says("`node --perf-basic-prof`"));
    let map = format!("{:x} 20 JS:*countHits /app/main.js:5:19\n", Spin::CODE.start);
    report(&samples, Some(&map), "").says("countHits main.js:5").never_says("--perf-basic-prof");
    has_no_native_advice(report(&spinning("/opt/bin/node", 0), None, "").says("needs the same element"));
}

#[test]
fn python_gets_the_spacing_in_shared_memory_but_not_in_the_interpreters_own_data() {
    let python = "/opt/bin/python3.12";
    let samples = |access, memory| {
        let samples = Samples::intel().exec(PID, "python3").map(PID, 0x40_0000..0x40_1000, 0, "r-xp", python);
        let samples = samples.map(PID, HEAP..HEAP + 0x1000, 0, access, memory);
        duel(samples, store(HEAP + 8).ip(0x40_0010), load(HEAP).ip(0x40_0020))
    };
    let shared = report(&samples("rw-s", "/dev/shm/psm_1"), None, "");
    has_no_native_advice(shared.says("`multiprocessing` 64 bytes apart").says("`python -X perf`"));
    has_no_native_advice(report(&samples("rw-p", "[heap]"), None, "").says("the runtime's own data"));
}

#[test]
fn dotnet_gets_its_own_attributes_and_settings() {
    let samples = Samples::intel().exec(PID, "app").map(PID, 0x40_0000..0x40_1000, 0, "r-xp", "/opt/libcoreclr.so");
    let samples = samples.map(PID, GENERATED..GENERATED + 0x1000, 0, "r-xs", "/memfd:doublemapper (deleted)");
    let samples =
        duel(samples.anonymous(PID, HEAP..HEAP + 0x1000), store(HEAP + 8).ip(GENERATED), load(HEAP).ip(GENERATED));
    has_no_native_advice(report(&samples, None, "").says("`[FieldOffset]`").says("DOTNET_PerfMapEnabled=1"));
}

/// A lock that is exported, and two callers of it.
const LOCK: &str = "void lock(int *word) { __atomic_fetch_add(word, 1, __ATOMIC_SEQ_CST); }
void take_order(int *word) { lock(word); }
int main(void) { return 0; }";

/// Two threads in `lock`, which was called from `caller`.
fn locking(program: &Program, caller: u64) -> Samples {
    let samples = Samples::intel().with_call_chains().program(PID, program).anonymous(PID, HEAP..HEAP + 0x1000);
    let samples = samples.map(PID, GENERATED..GENERATED + 0x1000, 0, "r-xp", "//anon");
    let lock = program.address("lock");
    duel(samples, store(HEAP + 8).ip(lock).called_by(&[caller]), load(HEAP).ip(lock).called_by(&[caller]))
}

fn lock_program() -> Option<Program> {
    if !cfg!(target_arch = "x86_64") {
        skip("the program's accesses are only known for x86-64");
        return None;
    }
    Program::compile(LOCK, "-O1 -fno-inline -fcf-protection=none")
}

#[test]
fn an_access_in_a_builtin_is_charged_to_the_function_that_called_it() {
    let Some(mut program) = lock_program() else { return };
    let node = program.path.with_file_name("node");
    std::fs::rename(std::mem::replace(&mut program.path, node), &program.path).unwrap();
    let map = format!("{GENERATED:x} 100 JS:*countHits /app/main.js:5:19\n");
    let json = report(&locking(&program, GENERATED + 0x20), Some(&map), "--format json").json();
    let access: &Value = &json["lines"][0]["accesses"][0];
    assert_eq!(json!(["function", "source", "via"].map(|key| &access[key])), json!(["countHits", "main.js:5", "lock"]));
}

#[test]
fn a_lock_without_source_lines_is_shown_with_its_callers() {
    let Some(program) = lock_program() else { return };
    let samples = locking(&program, program.address("take_order") + 5);
    report(&samples, None, "").says("Callers: lock < take_order").fits_the_screen();
    report(&samples, None, "--format html").says("Callers").says("take_order");
    assert_eq!(report(&samples, None, "--format json").json()["lines"][0]["callers"], json!([["lock", "take_order"]]));
}
