//! Each note and each piece of advice is printed once, however many findings or streams it concerns.

use crate::mem_findings::{SCAN_OF_128, timed};
use crate::record_kernel::has_timer;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Samples, Spin, load};
use crate::support::*;

const HEAP: u64 = 0x7000_0000;
const GATE: &str = "c2c report --fail-on false-sharing";

/// Three cache lines. On each, two threads update the bytes at these offsets.
fn three_lines(offsets: &[[u64; 2]]) -> Recording {
    let mut samples = Samples::intel().exec(PID, "app").anonymous(PID, HEAP..HEAP + (1 << 20));
    for line in [HEAP, HEAP + 0x1_0000, HEAP + 0x5_0000] {
        for (offset, cpu) in offsets.iter().flat_map(|pair| pair.iter().zip(0..)) {
            let update = load(line + offset).ip(0x40_0000 + line - HEAP).from(L3 | HITM | LOCKED);
            samples = samples.repeat(60, update.by(PID, PID + cpu).cpu(cpu).weight(100));
        }
    }
    samples.file()
}

/// Three programs, each with two threads that run `code` on neighbouring bytes.
fn three_programs(code: [u8; 8], cpus: &'static [u32]) -> Recording {
    let spin = Spin { milliseconds: 100, cpus, stride: 8 };
    let add = |samples: Samples, pid| samples.looping(pid, "/bin/app", code).spin(pid, spin);
    [100, 200, 300].into_iter().fold(Samples::timer(), add).file()
}

/// nop; nop; mov %ecx,(%rax); and a jump back
const PLAIN_STORE: [u8; 8] = [0x90, 0x90, 0x89, 0x08, 0xeb, 0xfa, 0xcc, 0xcc];

#[test]
fn findings_with_the_same_fix_point_at_the_first() {
    let recording = three_lines(&[[0, 8]]);
    for format in ["text", "html", "markdown"] {
        let output = recording.percache(&format!("c2c report --format {format}")).ok();
        output.says_once("a cache line of its own");
        assert_eq!(output.stdout.matches("Follow the advice under finding 1.").count(), 2, "{output}");
    }
    let report = recording.percache("c2c report --format json").ok().json();
    assert!(report["lines"][2]["fix"].as_str().unwrap().contains("a cache line of its own"), "{report}");
}

#[test]
fn advice_on_true_sharing_and_on_minor_findings_is_given_once() {
    three_lines(&[[0, 0]]).percache("c2c report").ok().says("3. TRUE SHARING").says_once("Shard the data");
    let minor = three_programs(PLAIN_STORE, &[0, 1]).percache("c2c report").ok();
    minor.says("3. Minor false sharing").says_once("can stay as it is").fits_the_screen();
}

#[test]
fn mixed_sharing_is_explained_once() {
    let recording = three_lines(&[[0, 0], [0, 0], [16, 24]]);
    for format in ["text", "markdown"] {
        recording.percache(&format!("c2c report --format {format}")).ok().says_once("only a part of the cost");
    }
}

#[test]
fn the_tables_of_mem_have_one_legend() {
    let recording = timed(SCAN_OF_128, 600, |number| number * 1280 * 128 % (64 << 20)).file();
    recording.percache("mem report").ok().says("by function").says_once("The working set is").fits_the_screen();
}

#[test]
fn a_gate_speaks_once_where_markdown_and_standard_error_are_joined() {
    let gate = || three_lines(&[[0, 8]]).percache(&format!("{GATE} --format markdown"));
    gate().after_shell("exec 2>&1").exits(3).says_once("The gate fails on");
    let apart = gate().exits(3);
    assert!(apart.stdout.contains("The gate fails on") && apart.stderr.contains("The gate fails on"), "{apart}");
}

#[test]
fn a_gate_that_cannot_judge_gives_its_reason_once_wherever_the_report_goes() {
    let recording = three_programs(PLAIN_STORE, &[1, 1]);
    for flags in ["", "-o report.txt", "--format json -o report.json"] {
        recording.percache(&format!("{GATE} {flags}")).exits(4).says("cannot judge").says_once("two idle CPUs");
    }
}

#[test]
fn stat_gives_one_remedy_for_its_events_and_its_metrics() {
    let guest = Machine::zen4().without_pmus("amd_*").without_pmus("cpu");
    for flags in ["", "-x,", "-I 10"] {
        let run = guest.percache(&format!("stat -e cycles,task-clock -M cache {flags} sleep 0.03"));
        run.ok().says("Cannot count cycles").says("no value").says_once("task-clock still work");
    }
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn one_step_says_once_why_it_samples_by_timer() {
    let run = |flags: &str| Machine::zen().sampled(&format!("{flags} -- true")).ok();
    run("c2c").says_once("PMU");
    run("mem").says_once("PMU").says("in 0.00 s").never_says("Sampling by timer");
    run("c2c -o report.txt").says_once("Sampling by timer, since");
}

#[test]
fn one_step_reports_lost_samples_once() {
    if has_timer() {
        let burst = format!("kill -STOP $PPID; {} worker=3000; kill -CONT $PPID", threads_program());
        percache("mem -e page-faults -d -c 1 -m 1")
            .script(&burst)
            .ok()
            .says_once("note: Samples lost")
            .never_says("full buffers");
    }
}
