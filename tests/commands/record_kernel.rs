//! Recording on the real kernel, with page faults and the timer. Each test says so if it has to be skipped.

use std::process::{Command, Stdio};

use crate::support::recording::word;
use crate::support::sampling::*;
use crate::support::*;

const FAULTS: &str = "mem record -e page-faults -d -c 1";
const BLOCK_BYTES: u64 = 256 << 10;

fn lost(recording: &Recording) -> usize {
    recording.records(LOST).iter().map(|body| word(body, 1)).sum()
}

pub fn has_timer() -> bool {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        skip("the timer decodes only x86-64 and arm64");
        return false;
    }
    kernel_allows("sample-timer")
}

#[test]
fn every_page_fault_is_recorded_with_its_address_and_mappings() {
    if !kernel_allows("sample-timer") {
        return;
    }
    let recording = percache(FAULTS).args(&[threads_program(), "worker=300"]).ok().recording();
    let blocks: std::collections::BTreeSet<u64> =
        recording.addresses().iter().map(|(_, address)| address / BLOCK_BYTES).collect();
    assert!(blocks.len() >= 300 && lost(&recording) == 0, "{} blocks", blocks.len());
    assert!(recording.has_record_naming(MMAP2, threads_program()) && recording.has_record_naming(MMAP2, "//anon"));
    assert!(recording.has_record_naming(COMM, "worker"));
}

#[test]
fn what_a_full_ring_loses_is_counted() {
    if !kernel_allows("sample-timer") {
        return;
    }
    // The recorder is stopped while the faults happen, and again later, so the kernel can report only the first loss.
    let burst = format!("kill -STOP $PPID; {} worker=3000; kill -CONT $PPID", threads_program());
    let output = percache(&format!("{FAULTS} -m 1")).script(&format!("{burst}; sleep 0.5; {burst}")).ok();
    let recording = output.says("were lost to full buffers").recording();
    let (kept, lost) = (recording.records(SAMPLE).len(), lost(&recording));
    output.says(&format!("note: {lost} samples"));
    assert!(kept > 10 && lost > 1000 && kept == recording.addresses().len(), "{kept} kept, {lost} lost");
}

#[test]
fn a_killed_recorder_leaves_its_samples_and_its_machine() {
    if !kernel_allows("sample-timer") {
        return;
    }
    for flags in ["", "-z"] {
        let script = format!(
            "until [ -e perf.data ]; do sleep 0.01; done; \
             before=$(wc -c < perf.data); {} worker=2000; until [ $(wc -c < perf.data) -gt $((before + 4000)) ]; do sleep 0.1; done; \
             sleep 0.5; echo written >&2; while kill -0 $PPID; do sleep 0.1; done",
            threads_program()
        );
        let mut running = percache(&format!("{FAULTS} {flags}")).script(&script).start();
        running.wait_for("written");
        let recording = running.kill().recording();
        assert!(recording.addresses().len() > 50);
        recording.percache("mem report -D").ok().says("killed");
        recording.percache("topology -i perf.data").ok();
    }
}

#[test]
fn the_commands_status_is_the_recorders() {
    if !kernel_allows("sample-timer") {
        return;
    }
    assert!(!percache(FAULTS).script("kill -SEGV $$").exits(139).recording().addresses().is_empty());
    percache(&format!("{FAULTS} no-such-program")).exits(1).says("cannot run 'no-such-program'");
    percache(&format!("{FAULTS} -o /dev/full true")).exits(1).says("No space left on device");
    percache(&format!("{FAULTS} --pid 2147483647")).exits(1).says("there is no process 2147483647");
    let mut running = percache(FAULTS).script("echo started >&2; exec sleep 60").start();
    running.wait_for("started");
    running.signal("TERM");
    assert_eq!(running.finish().says("Recorded").status, 143);
}

#[test]
fn a_delay_leaves_out_samples_but_no_mapping() {
    if !kernel_allows("sample-timer") {
        return;
    }
    let output = percache(&format!("{FAULTS} -D 600000")).args(&[threads_program(), "worker=100"]).ok();
    let recording = output.says("the run ended before the delay did").recording();
    assert!(recording.records(SAMPLE).is_empty() && recording.has_record_naming(MMAP2, threads_program()));
}

/// Records a process that is running already, until the recording has samples, and then lets it end.
pub fn attach(flags: &str, is_enough: impl Fn(u64) -> bool) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(busy_program());
    let mut target = command.args(["2", "until-told"]).current_dir(&folder).stdout(Stdio::null()).spawn().unwrap();
    wait_until(|| folder.path().join("started").exists());
    let mut running = percache(&format!("c2c record {flags} -p {}", target.id())).start();
    running.wait_for("Ctrl-C ends it");
    let before = running.file_length("perf.data");
    wait_until(|| is_enough(running.file_length("perf.data") - before));
    std::fs::write(folder.path().join("stop"), "").unwrap();
    let output = running.finish();
    assert!(target.wait().unwrap().success() && output.status == 0, "{output}");
    output
}

#[test]
fn the_timer_attaches_to_every_thread_and_ends_with_the_process() {
    if !has_timer() {
        return;
    }
    let recording = attach("--sampler timer --switch-events", |bytes| bytes > 20_000).recording();
    assert!(recording.has_record_naming(MMAP2, busy_program()) && recording.has_record_naming(MMAP2, "[stack]"));
    assert!(!recording.records(SWITCH).is_empty() && recording.has_record_naming(COMM, "counter1"));
    let report = recording.percache("c2c report --format json").ok().json();
    assert!(report["sampler"] == "timer" && report["samples"] == recording.records(SAMPLE).len(), "{report}");
}

#[test]
fn the_timer_slows_down_on_a_long_run_in_inherited_threads_too() {
    if !has_timer() {
        return;
    }
    let recording =
        percache("c2c record --sampler timer").args(&[busy_program(), "1", "sleep", "5500"]).ok().recording();
    let mut samples: Vec<(usize, usize)> =
        recording.records(SAMPLE).iter().map(|body| (word(body, 2), word(body, 4))).collect();
    samples.sort();
    let (first, last) = (samples[0].1, samples[samples.len() - 1].1);
    assert!(last > 1_000_000 && first < last, "periods {first} and {last}");
}

/// Gives `measure` the ID of an idle shell, whose child's child is running two busy threads.
pub fn with_busy_grandchild<T>(measure: impl FnOnce(u32) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "(\"$0\" 2 until-told & wait) & wait", busy_program()]);
    let mut parent = command.current_dir(&folder).stdout(Stdio::null()).spawn().unwrap();
    wait_until(|| folder.path().join("started").exists());
    let result = measure(parent.id());
    std::fs::write(folder.path().join("stop"), "").unwrap();
    assert!(parent.wait().unwrap().success());
    result
}

#[test]
fn the_children_that_a_process_has_already_are_sampled_unless_inheritance_is_off() {
    if !has_timer() {
        return;
    }
    with_busy_grandchild(|parent| {
        let record = |line: &str| percache(&format!("{line} --pid {parent} -- sleep 0.5")).ok().recording();
        for line in ["c2c record --sampler timer", "mem record -e cpu-clock"] {
            let recording = record(line);
            assert!(
                recording.records(SAMPLE).len() > 10 && recording.has_record_naming(MMAP2, busy_program()),
                "{line}"
            );
        }
        assert!(record("c2c record --sampler timer --no-inherit").records(SAMPLE).is_empty());
    });
}

#[test]
fn percache_does_not_sample_itself_as_a_child_of_its_target() {
    if has_timer() {
        let mut run = Command::new("sh");
        let script = "\"$0\" c2c record --sampler timer -o - -p $$ -- sleep 0.1; exit $?";
        let output = run.args(["-c", script, env!("CARGO_BIN_EXE_percache")]).output().unwrap();
        assert!(output.status.success());
        // Each process that is sampled has the mapping of its stack recorded.
        assert_eq!(memchr::memmem::find_iter(&output.stdout, b"[stack]").count(), 1);
    }
}
