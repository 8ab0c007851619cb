//! `c2c --measure`. The fake sampler makes the findings, and the repeats really run.

use std::path::Path;

use serde_json::Value;

use crate::html::page;
use crate::place::{IS_PINNED, has_two_cpus};
use crate::support::*;

/// Returns a shell command that uses so many milliseconds of CPU time in so many threads, however busy the machine is.
fn work(threads: u32, milliseconds: u32) -> String {
    format!("'{}' {threads} until-used {milliseconds}", busy_program())
}

fn measure(flags: &str, script: &str) -> Output {
    Machine::with_pebs().sampled(&format!("c2c --measure=2 {flags}")).pmu("SAMPLES", 200).script(script).run()
}

#[track_caller]
fn reason(output: &Output) -> String {
    let measured = &output.json()["measured"];
    assert_eq!(["cpu_saved_percent", "low", "high"].map(|key| &measured[key]), [&Value::Null; 3], "{output}");
    measured["reason"].as_str().unwrap().to_owned()
}

#[test]
fn it_is_refused_by_name_where_there_is_no_command_to_repeat() {
    let lines = ["-p 1", "-a -- true", "-C 0 true", "--tui true", "--stdio true", "record true", "report"];
    for line in lines {
        assert!(percache(&format!("c2c --measure {line}")).exits(2).says("--measure").stdout.is_empty());
    }
    percache("c2c record --measure true").exits(2).says("--measure is not for `record`");
    percache("c2c --measure=1 true").exits(2);
}

#[test]
fn the_saving_is_the_fall_in_cpu_time_and_the_repeats_print_nothing() {
    if !has_two_cpus() {
        return;
    }
    let script = format!("if {IS_PINNED}; then {}; else {}; fi", work(1, 50), work(1, 400));
    let output = measure("--measure=3 --format json", &script);
    let measured = &output.json()["measured"];
    let [low, saved, high] = ["low", "cpu_saved_percent", "high"].map(|key| measured[key].as_f64().unwrap());
    assert!(low <= saved && saved <= high && (50.0..95.0).contains(&saved), "{output}");
    assert_eq!(output.stderr.lines().filter(|line| ["50", "400"].contains(line)).count(), 1, "{output}");
}

#[test]
fn a_command_that_fails_is_not_measured_and_every_format_says_why() {
    if !has_two_cpus() {
        return;
    }
    let failed = measure("--format json", "echo >>runs; exit 9");
    assert!(reason(&failed).contains("status 9") && failed.status == 9 && failed.file("runs").unwrap() == "\n");
    let script = format!("if {IS_PINNED}; then echo '<cramped>' >&2; exit 5; fi; {} >/dev/null", work(1, 60));
    assert!(reason(&measure("--format json", &script)).contains("status 5 on one CPU"));
    assert!(page(&measure("--format html -q", &script)).contains("&lt;cramped&gt;"));
    for format in ["text", "markdown", "sarif", "github"] {
        measure(&format!("--format {format}"), "exit 9").says("could not be measured");
    }
    let gated = measure("--fail-on false-sharing", &script);
    assert_eq!(gated.says("The gate judges the findings").fits_the_screen().status, 3);
}

#[test]
fn a_command_that_never_ends_on_one_cpu_is_ended_with_all_its_processes() {
    if !has_two_cpus() {
        return;
    }
    let hang = "setsid sleep 600 & echo $! >daemon; sleep 600 & echo $! >child; wait";
    let output = measure("--format json", &format!("if {IS_PINNED}; then {hang}; fi; {}", work(1, 60)));
    assert!(reason(&output).contains("did not finish within"), "{output}");
    for name in ["daemon", "child"] {
        assert!(!Path::new(&format!("/proc/{}", output.file(name).unwrap().trim())).exists(), "{output}");
    }
}

#[test]
fn the_repeats_read_the_same_file_and_keep_the_pools_of_runtimes() {
    if !has_two_cpus() {
        return;
    }
    let script = format!("echo $(cat) $GOMAXPROCS $OMP_NUM_THREADS >>runs; {}", work(1, 60));
    let machine = Machine::with_pebs();
    let run = machine
        .sampled("c2c --measure=2")
        .pmu("SAMPLES", 200)
        .with_file("input", b"skipped\ndata\n")
        .env("OMP_NUM_THREADS", 77);
    let output = run.after_shell("unset GOMAXPROCS; exec <input; read first").script(&script).ok();
    let repeat = format!("data {} 77\n", std::thread::available_parallelism().unwrap());
    assert!(output.file("runs").unwrap().starts_with(&format!("data 77\n{}", repeat.repeat(4))), "{output}");
}

#[test]
fn threads_that_take_turns_are_pointed_out() {
    if has_two_cpus() {
        // With the pause, it uses less CPU time than one CPU could give.
        let script = format!("{} >/dev/null; sleep 0.2", work(2, 150));
        measure("--measure=3", &script).says("hardly ran at the same time");
    }
}
