//! The gate judges each program of a run by itself.
//!
//! The first tests use made-up timer recordings. The rest run on the real kernel, and assert only what holds however
//! busy the machine is.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::record_kernel::has_timer;
use crate::support::samples::{Samples, Spin};
use crate::support::*;

const GATE: &str = "c2c report --fail-on false-sharing";
const CLEAN: Spin = Spin { milliseconds: 100, cpus: &[0, 1], stride: 64 };
const FALSELY_SHARING: Spin = Spin { stride: 8, ..CLEAN };

/// The name and the standing of each program, sorted.
fn standings(report: &Value) -> Value {
    let standing = |program: &Value| {
        assert_eq!(program["judged"], program["reason"].is_null(), "{program}");
        format!("{} {}", program["name"].as_str().unwrap(), program["standing"].as_str().unwrap())
    };
    let mut all: Vec<String> = report["programs"].as_array().unwrap().iter().map(standing).collect();
    all.sort();
    all.dedup();
    json!(all)
}

fn after_a_clean_program(path: &str, spin: Spin) -> Samples {
    Samples::timer().spinner(100, "/app/clean").spin(100, CLEAN).spinner(200, path).spin(200, spin)
}

#[track_caller]
fn gate(samples: &Samples, status: i32) -> Value {
    standings(&samples.file().percache(&format!("{GATE} --format json")).exits(status).json())
}

#[test]
fn a_clean_program_does_not_vouch_for_one_that_was_confined_to_one_cpu() {
    let run = after_a_clean_program("/app/confined", Spin { cpus: &[1, 1], ..FALSELY_SHARING });
    assert_eq!(gate(&run, 4), json!(["clean judged", "confined cannot-judge"]));
    let output = run.file().percache(GATE).exits(4);
    output
        .says("Judged: clean. Cannot be judged: confined.")
        .says("In confined: Too few samples were taken while threads ran in parallel: 0 of")
        .fits_the_screen();
    run.file().percache(&format!("{GATE} --comm clean")).ok();
    let report = run.file().percache("c2c report --format json").ok().json();
    assert_eq!([0, 1].map(|index| report["programs"][index]["cpu_seconds"].clone()), [json!(0.2), json!(0.2)]);
}

#[test]
fn short_programs_and_those_with_one_busy_thread_pass() {
    let brief = after_a_clean_program("/app/brief", Spin { milliseconds: 20, cpus: &[1, 1], stride: 8 });
    assert_eq!(gate(&brief, 0), json!(["brief too-short", "clean judged"]));
    let alone = after_a_clean_program("/app/alone", Spin { cpus: &[0], ..CLEAN });
    assert_eq!(gate(&alone, 0), json!(["alone judged", "clean judged"]));
    let nothing_else = Samples::timer().spinner(100, "/bin/true").file();
    nothing_else.percache(GATE).ok().says("No program ran long enough").never_says("No contended");
}

#[test]
fn brief_threads_that_took_turns_on_one_line_cannot_pass() {
    let run = |stride| {
        let alone = Samples::timer().spinner(100, "/app/brief").spin_as(&[(100, 100)], Spin { cpus: &[0], ..CLEAN });
        alone.spin(100, Spin { milliseconds: 15, cpus: &[1, 1], stride })
    };
    assert_eq!(gate(&run(8), 4), json!(["brief cannot-judge"]));
    run(8).file().percache(GATE).exits(4).says("different bytes of one cache line").fits_the_screen();
    assert_eq!([64, 0].map(|stride| gate(&run(stride), 0)), [json!(["brief judged"]), json!(["brief judged"])]);
}

#[test]
fn a_little_parallel_time_does_not_make_a_line_minor_if_its_threads_took_turns_for_the_rest() {
    let threads = [(100, 101), (100, 102)];
    let met = Samples::timer().spinner(100, "/app/packed").spin(100, Spin { milliseconds: 30, ..FALSELY_SHARING });
    let packed = met.clone().spin_as(&threads, Spin { milliseconds: 400, cpus: &[1, 1], stride: 8 });
    assert_eq!(gate(&packed, 4), json!(["packed cannot-judge"]));
    let one_busy = met.spin_as(&threads[..1], Spin { milliseconds: 800, cpus: &[1], stride: 8 });
    assert_eq!(gate(&one_busy, 0), json!(["packed judged"]));
}

#[test]
fn a_program_whose_code_is_gone_cannot_pass() {
    let clean = Samples::timer().spinner(100, "/app/clean").spin(100, CLEAN);
    let run =
        clean.exec(200, "app.test").map(200, Spin::CODE, 0, "r-xp", "/deleted/app.test").spin(200, FALSELY_SHARING);
    assert_eq!(gate(&run, 4), json!(["app.test cannot-judge", "clean judged"]));
    run.file().percache(GATE).exits(4).says("/deleted/app.test, which was deleted or replaced");
    let undecodable = Samples::timer().exec(200, "jit").spin(200, FALSELY_SHARING);
    undecodable.file().percache(GATE).exits(4).says("800 of 800 samples are in code that could not be read");
}

#[test]
fn processes_that_share_memory_are_one_program() {
    let on = |cpus: [u32; 2]| {
        let shared = Samples::timer().spinner(100, "/app/pair").map(100, Spin::DATA, 0, "rw-s", "/dev/shm/pair");
        shared.fork(100, 101, 101).spin_as(&[(100, 100), (101, 101)], Spin { cpus: &cpus, ..CLEAN })
    };
    assert_eq!(gate(&on([0, 1]), 0), json!(["pair judged"]));
    assert_eq!(gate(&on([0, 0]), 4), json!(["pair cannot-judge"]));
}

#[test]
fn programs_that_use_one_file_in_turn_are_judged_apart() {
    let program = |samples: Samples, pid, path, spin| {
        samples.spinner(pid, path).map(pid, 0x9000..0xa000, 0, "rw-s", "/tmp/scratch").spin(pid, spin).exit(pid)
    };
    let first = program(Samples::timer(), 100, "/app/clean", CLEAN);
    let both = program(first, 200, "/app/confined", Spin { cpus: &[1, 1], ..FALSELY_SHARING });
    assert_eq!(gate(&both, 4), json!(["clean judged", "confined cannot-judge"]));
}

#[test]
fn threads_that_wait_for_each_other_have_nothing_to_contend_with() {
    let start = || Samples::timer().spinner(100, "/app/serial");
    let work = |samples: Samples, tid, cpu, milliseconds| {
        samples.spin_as(&[(100, tid)], Spin { milliseconds, cpus: &[cpu], stride: 8 })
    };
    for worker_cpu in [0, 1] {
        let around_a_worker =
            work(work(work(start(), 100, 0, 30).fork(100, 100, 101), 101, worker_cpu, 60), 100, 0, 10);
        assert_eq!(gate(&around_a_worker, 0), json!(["serial judged"]));
    }
    let in_turn = (101..104).fold(start(), |samples, tid| work(samples.fork(100, 100, tid), tid, 0, 40));
    assert_eq!(gate(&in_turn, 0), json!(["serial judged"]));

    // These were started together, and only the single CPU made them take turns.
    let started = (101..104).fold(start(), |samples, tid| samples.fork(100, 100, tid));
    assert_eq!(gate(&(101..104).fold(started, |all, tid| work(all, tid, 0, 40)), 4), json!(["serial cannot-judge"]));
    let brief = (101..200).fold(start(), |samples, tid| work(samples.fork(100, 100, tid), tid, 0, 2));
    assert_eq!(gate(&brief, 4), json!(["serial cannot-judge"]));
}

#[test]
fn a_pipe_that_ends_early_does_not_pass_even_between_two_records() {
    if has_timer() {
        let whole = percache("c2c record --sampler timer -o - true").after_shell("exec >perf.data").ok().recording();
        whole.percache(GATE).ok();
        let mut end = 16;
        let ends = std::iter::from_fn(|| {
            end += usize::from(u16::from_ne_bytes(whole.0.get(end + 6..end + 8)?.try_into().unwrap()));
            Some(end)
        });
        // The last two records are the end mark and the end of its round.
        let ends: Vec<usize> = ends.collect();
        whole.cut(ends[ends.len() - 3]).percache(GATE).exits(4).says("cut short");
    }
}

#[test]
fn a_recording_that_could_not_be_written_whole_does_not_pass() {
    if !has_timer() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for blocks in (64..=160).step_by(24) {
        let file = folder.path().join(blocks.to_string()).to_str().unwrap().to_owned();
        let record = percache(&format!("c2c record --sampler timer -o {file} --"));
        let record = record.after_shell(&format!("trap '' XFSZ; ulimit -f {blocks}"));
        record.args(&[busy_program(), "1", "until-used", "5000"]).exits(1).says("cannot write");
        percache(&format!("{GATE} -i {file}")).exits(4).says("cut short");
    }
}

#[test]
fn lost_samples_and_a_missing_end_cannot_pass() {
    let clean = Samples::timer().spinner(100, "/app/clean").spin(100, CLEAN);
    clean.clone().lost(20).file().percache(GATE).ok();
    clean.clone().lost(7200).file().percache(GATE).exits(4).says("7200 records (90%) were lost");
    let long = Spin { milliseconds: 1000, ..CLEAN };
    after_a_clean_program("/app/long", long).lost(400).file().percache(GATE).exits(4);
    let whole = clean.pipe();
    whole.cut(whole.0.len() - 4).percache(GATE).exits(4).says("cut short");
}

#[test]
fn the_toolchain_is_left_out_unless_it_is_what_was_asked_about() {
    let confined = after_a_clean_program("/toolchain/bin/rustc", Spin { cpus: &[1, 1], ..CLEAN });
    assert_eq!(gate(&confined, 0), json!(["clean judged", "rustc toolchain"]));
    let sharing = after_a_clean_program("/toolchain/bin/rustc", FALSELY_SHARING).file();
    sharing.percache(GATE).ok().says("Not judged, as part of the toolchain: finding 1");
    sharing.percache(&format!("{GATE} --comm rustc")).exits(3);
    let compare = |flags: &str| {
        let before = after_a_clean_program("/toolchain/bin/rustc", CLEAN).file();
        let run = percache(&format!("compare --fail-on false-sharing {flags} before.data after.data"));
        run.with_file("before.data", &before.0).with_file("after.data", &sharing.0)
    };
    compare("").ok().says("Findings in the toolchain are left out: 1");
    compare("--comm rustc").exits(3);
    Samples::timer().spinner(200, "/toolchain/bin/rustc").spin(200, FALSELY_SHARING).file().percache(GATE).exits(3);
}

/// Runs a script under the gate with each sampler that works here.
fn live_gates(script: &str) -> impl Iterator<Item = Run> {
    let samplers =
        ["timer", "ptrace"].into_iter().filter(|name| has_timer() && kernel_allows(&format!("sample-{name}")));
    let script = script.replace("BUSY", busy_program());
    samplers.map(move |name| {
        percache(&format!("c2c --sampler {name} --fail-on false-sharing --format json")).script(&script)
    })
}

#[test]
fn an_ordinary_script_passes_even_if_it_leaves_a_sleeper_behind() {
    for run in live_gates("sleep 5 >/dev/null 2>&1 & ls / | sort | wc -l; sleep 0.5") {
        let report = run.ok().json();
        assert!(standings(&report).as_array().unwrap().contains(&json!("sort too-short")), "{report}");
    }
}

#[test]
fn a_program_on_one_cpu_does_not_pass() {
    let cpu = own_status("Cpus_allowed_list").unwrap().split([',', '-']).next().unwrap().to_owned();
    for run in live_gates(&format!("taskset -c {cpu} BUSY 2 until-used 300")) {
        let output = run.exits(4);
        assert!(standings(&output.json()).as_array().unwrap().contains(&json!("busy cannot-judge")), "{output}");
    }
}

#[test]
fn a_program_whose_threads_were_not_sampled_does_not_pass() {
    if has_timer() {
        let gate = percache("c2c --sampler timer --no-inherit --fail-on false-sharing --");
        gate.args(&[busy_program(), "2", "until-used", "200"]).exits(4).says("Sample all of its threads");
    }
}

#[test]
fn a_program_that_is_left_running_does_not_pass() {
    for run in live_gates("BUSY 1 sleep 2000 >/dev/null 2>&1 &") {
        run.exits(4).says("still busy when the command ended");
    }
    if has_timer() {
        let script = format!("{} 1 sleep 2000 >/dev/null 2>&1 &", busy_program());
        percache("mem --sampler timer --fail-on any --")
            .script(&script)
            .exits(4)
            .says("still busy when the command ended");
    }
}

#[test]
fn a_program_that_the_kernel_hides_does_not_pass() {
    if !has_timer() {
        return;
    }
    // The kernel treats a program that may not be read as it treats a setuid one. Root may read anything.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let hidden = folder.path().join("hidden");
    assert!(std::process::Command::new("cp").arg(busy_program()).arg(&hidden).status().unwrap().success());
    let is_root =
        std::os::unix::fs::chown(&hidden, Some(65534), None).is_ok() && own_status("Uid").unwrap().starts_with('0');
    std::fs::set_permissions(&hidden, PermissionsExt::from_mode(if is_root { 0o4755 } else { 0o111 })).unwrap();
    let dumps_setuid = std::fs::read_to_string("/proc/sys/fs/suid_dumpable").is_ok_and(|value| value.trim() == "1");
    if dumps_setuid || is_root && own_status("NoNewPrivs").as_deref() == Some("1") {
        return skip("this system does not hide a privileged program");
    }
    let (gate, hidden) = ("c2c --sampler timer --fail-on false-sharing", hidden.to_str().unwrap());
    let as_command = percache(gate).args(&["--", hidden, "2", "until-used", "400"]);
    for run in [as_command, percache(gate).script(&format!("{hidden} 2 until-used 400; true"))] {
        run.exits(4)
            .says("The kernel does not let this user sample the program")
            .never_says("no context switch records");
    }
    percache(gate).script(&format!("{hidden} 0 sleep 50; true")).ok();
}
