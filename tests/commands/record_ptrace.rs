//! `--sampler ptrace` on the real kernel: the program must behave as it would untraced.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::record_kernel::{attach, with_busy_grandchild};
use crate::support::recording::word;
use crate::support::sampling::*;
use crate::support::*;

const TRACE: &str = "c2c record --sampler ptrace";

fn busy(arguments: &str) -> Output {
    percache(TRACE).args(&[busy_program()]).args(&arguments.split(' ').collect::<Vec<_>>()).run()
}

fn can_attach() -> bool {
    if std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0") {
        skip("Yama allows tracing only descendants");
        return false;
    }
    kernel_allows("sample-ptrace")
}

fn state_of(process: &str) -> char {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.trim())).unwrap();
    stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
}

#[test]
fn a_refusal_of_the_timer_names_its_fix_and_then_ptrace_with_its_risk() {
    if own_status("Seccomp").is_none() {
        return skip("this kernel has no seccomp");
    }
    let output = Machine::zen().percache("c2c -- echo started").pmu("SECCOMP", 1).exits(1);
    output.says("cut their system calls short").never_says("started").fits_the_screen();
    assert!(output.stderr.find("--cap-add PERFMON").unwrap() < output.stderr.find("--sampler ptrace").unwrap());
    percache(&format!("{TRACE} -a true")).exits(2).says("cannot be used with -a, -C and -G");
}

#[test]
fn the_samples_of_a_round_share_a_time_and_have_their_mappings() {
    if !kernel_allows("sample-ptrace") {
        return;
    }
    let recording = busy("2 sleep 1500").recording();
    let mut rounds: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    recording.records(SAMPLE).iter().for_each(|body| rounds.entry(word(body, 2)).or_default().push(word(body, 3)));
    if !rounds.values().any(|cpus| cpus.iter().any(|&cpu| cpu != cpus[0])) {
        return skip("two threads never had a CPU each");
    }
    assert!(recording.has_record_naming(MMAP2, busy_program()) && recording.has_record_naming(COMM, "counter"));
    recording.percache("c2c report").ok().never_says("of the run");
    let report = recording.percache("c2c report --format json").ok().json();
    assert!(report["sampler"] == "ptrace" && report["samples"] == recording.records(SAMPLE).len(), "{report}");
}

#[test]
fn the_first_rounds_come_sooner_unless_a_rate_is_given() {
    if !kernel_allows("sample-ptrace") {
        return;
    }
    for (rate, first_period) in [("", 1_000_000 / 6), ("-F 500", 2_000_000)] {
        let recording =
            percache(&format!("{TRACE} {rate}")).args(&[busy_program(), "2", "sleep", "500"]).ok().recording();
        let Some(first) = recording.records(SAMPLE).first().map(|body| word(body, 4)) else {
            return skip("two threads never had a CPU each");
        };
        assert_eq!(first, first_period);
    }
}

#[test]
fn a_thread_that_runs_alone_is_never_stopped() {
    if kernel_allows("sample-ptrace") {
        percache(TRACE).script("i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done").ok().says("Recorded 0 samples");
    }
}

#[test]
fn processes_that_have_one_thread_and_share_no_memory_are_never_stopped() {
    if kernel_allows("sample-ptrace") {
        // A stop shortens a read of /dev/zero, and dd counts a short block as one of its 400.
        let script = "dd if=/dev/zero bs=1M count=400 | dd bs=1M | wc -c; \
            count() { i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done; }; count & count & count & count; wait";
        let output = percache(TRACE).script(script).ok();
        assert_eq!(output.says("Recorded 0 samples").stdout.trim(), (400 << 20).to_string());
    }
}

#[test]
fn processes_that_share_memory_are_sampled_though_each_has_one_thread() {
    if !kernel_allows("sample-ptrace") {
        return;
    }
    let recording = busy("0 with-child 1500").recording();
    let sampled: BTreeSet<usize> = recording.records(SAMPLE).iter().map(|body| word(body, 1)).collect();
    if sampled.is_empty() && busy("2 sleep 1500").recording().records(SAMPLE).len() < 1000 {
        return skip("two threads seldom had a CPU each");
    }
    assert_eq!(sampled.len(), 2);
}

#[test]
fn dwarf_call_graphs_are_answered_with_the_nearest_callers() {
    if kernel_allows("sample-ptrace") {
        percache(&format!("{TRACE} --call-graph dwarf true")).ok().says("Each finding still shows its nearest callers");
    }
}

#[test]
fn it_attaches_to_the_children_that_a_process_has_already() {
    if can_attach() {
        let output = with_busy_grandchild(|parent| percache(&format!("{TRACE} -p {parent} -- sleep 0.3")).ok());
        assert!(output.recording().has_record_naming(COMM, "counter1"), "{output}");
    }
}

#[test]
fn every_signal_arrives() {
    if kernel_allows("sample-ptrace") {
        assert_eq!(busy("2 signals 200").stdout, "200\n");
        percache(TRACE).script("kill -SEGV $$").exits(139);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_wait_neither_fails_nor_lasts_for_ever() {
    if kernel_allows("sample-ptrace") {
        assert_eq!(busy("0 waits 15").stdout, "0\n");
        // A stopped thread can take the signal that woke another, which then fails without a stop of its own.
        let failures: u32 = busy("2 waits 30").stdout.trim().parse().unwrap();
        assert!(failures < 15, "{failures}");
    }
}

#[test]
fn a_stopped_program_stays_stopped_until_it_is_continued() {
    if kernel_allows("sample-ptrace") {
        let script = "sh -c 'echo > ready; kill -STOP $$; echo second' & until [ -e ready ]; do sleep 0.01; done; \
            sleep 0.3; echo first; while kill -CONT $! && ! grep -q second .stdout; do sleep 0.01; done";
        assert_eq!(percache(TRACE).script(script).run().stdout, "first\nsecond\n");
    }
}

#[test]
fn a_thread_may_run_a_new_program() {
    if kernel_allows("sample-ptrace") {
        let output = busy("2 exec");
        assert!(output.status == 9 && output.recording().has_record_naming(COMM, "sh\0"), "{output}");
        percache(&format!("{TRACE} no-such-program")).exits(1).says("cannot run 'no-such-program'");
    }
}

#[test]
fn more_threads_than_descriptors_are_followed() {
    if kernel_allows("sample-ptrace") {
        let run = percache(TRACE).args(&[busy_program(), "24", "sleep", "200"]).after_shell("ulimit -n 40");
        assert_eq!(run.ok().recording().records(FORK).len(), 24);
    }
}

#[test]
fn a_killed_tracer_leaves_the_program_running() {
    if !kernel_allows("sample-ptrace") {
        return;
    }
    for wait in [0, 30, 250] {
        let running = percache(TRACE).args(&[busy_program(), "2", "until-told"]).start();
        wait_until(|| running.file_length("started") > 0);
        std::thread::sleep(Duration::from_millis(wait));
        let output = running.kill();
        assert!(!"tT".contains(state_of(&output.file("started").unwrap())));
        output.write("stop", "");
        wait_until(|| output.file("stopped").is_some());
        output.recording().percache("c2c report").ok();
    }
}

#[test]
fn what_outlives_the_command_is_let_go() {
    if kernel_allows("sample-ptrace") {
        let script = format!("{} 1 until-told & until [ -s started ]; do sleep 0.01; done", busy_program());
        let output = percache(TRACE).script(&script).ok();
        output.write("stop", "");
        wait_until(|| output.file("stopped").is_some());
    }
}

#[test]
fn it_attaches_to_every_thread_and_ends_with_the_process() {
    if !can_attach() {
        return;
    }
    let start = Instant::now();
    let recording = attach("--sampler ptrace", |bytes| bytes > 20_000 || start.elapsed().as_secs() > 1).recording();
    assert_eq!([FORK, EXIT].map(|kind| recording.records(kind).len()), [2, 3]);
}
