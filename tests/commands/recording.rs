//! `stat record`, `stat report` and `topology -i`, where nothing goes wrong.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::recording::{STAT_CONFIG, set_word, word, words};
use crate::support::*;

const FORMATS: [&str; 4] = ["", "-x,", "-j", "--format json"];
const INTERVALS: &str = "-I 5 --interval-count 3";

/// In each format, the report on `reader` must be what the run printed.
fn assert_replays(machine: &Machine, reader: &Machine, lines: &[&str]) {
    for (line, format) in lines.iter().flat_map(|line| FORMATS.map(|format| (line, format))) {
        let live = machine.record(&format!("{format} {line}"));
        assert!(!live.lines().is_empty(), "{live}");
        assert_eq!(live.recording().report_on(reader, format).stderr, live.stderr, "{format} {line}");
    }
}

#[test]
fn every_grouping_replays_on_another_machine() {
    let groupings =
        ["", "-A", "--per-core", "--per-cache", "--per-cache=L2", "--per-die", "--per-socket", "--per-node"];
    let lines = groupings.map(|flag| format!("-a {flag} -e cycles,task-clock,amd_l3/event=4/,LLC-loads true"));
    assert_replays(&Machine::zen(), &Machine::hybrid(), &lines.each_ref().map(String::as_str));
}

#[test]
fn commands_intervals_and_repeats_replay() {
    let lines = [
        "true",
        "--per-cache -e cycles,duration_time true",
        "-r 3 -e cycles true",
        "-r 2 -I 5 --summary -e cycles sleep 0.02",
        "--no-scale -e r1,r2,r3,r4,r5,r6,r7,r8 true",
        &format!("-a --per-cache --cache-id sysfs {INTERVALS} -e cycles"),
        &format!("-C 0,9 -A {INTERVALS} --summary -e cycles"),
    ];
    assert_replays(&Machine::zen(), &Machine::power9(), &lines);
}

#[test]
fn a_run_without_events_replays() {
    let live = Machine::zen().record("--null true");
    assert_eq!(live.says("elapsed").recording().report("").ok().stderr, live.stderr);
}

#[test]
fn metrics_replay() {
    let lines = [
        "-a --per-cache -M cache true",
        "-a --per-socket -M cache --metric-only true",
        &format!("-C 0-3 --per-cache {INTERVALS} -M l2_mpki --metric-only"),
        "-r 2 -M l2_mpki true",
    ];
    assert_replays(&Machine::zen4(), &Machine::hybrid(), &lines);
}

#[test]
fn kinds_of_core_and_uncore_boxes_replay() {
    let lines = [
        "-e cycles true",
        "-a --per-cluster --hybrid-merge -e cycles true",
        "-a --no-merge -e uncore_imc/cas_count_read/ true",
    ];
    assert_replays(&Machine::hybrid(), &Machine::zen(), &lines);
}

#[test]
fn threads_replay() {
    let line = format!("--per-thread -t {} -e cycles true", std::process::id());
    assert_replays(&Machine::zen(), &Machine::hybrid(), &[&line]);
}

#[test]
fn the_threads_of_a_command_replay() {
    if kernel_allows("count-user") {
        let run = percache("stat record -x, --per-thread -e page-faults --").args(&[threads_program(), "a=9", "b=9"]);
        let live = run.ok();
        assert_eq!(live.says("a-").says("b-").recording().report("-x,").ok().stderr, live.stderr);
    }
}

#[test]
fn the_flags_that_shape_text_are_recorded_and_can_be_undone() {
    let live = Machine::zen().record("-r 2 --table --no-big-num -e instructions true");
    assert_eq!(live.recording().report("").ok().stderr, live.stderr);
    live.recording().report("-B --no-table").ok().says("12,012,000").never_says("individual");
}

#[test]
fn a_pipe_replays_and_the_command_keeps_off_it() {
    let (zen, reader) = (Machine::zen(), Machine::hybrid());
    let live = zen.record("-o - -a --per-cache -e cycles echo noise");
    assert_eq!(live.stderr, "noise\n");
    let expected = zen.percache("stat -x, -a --per-cache -e cycles true").ok().stderr;
    for flags in ["", "-i -"] {
        assert_eq!(live.recording().piped_to(&reader, &format!("stat report -x, {flags}")).ok().stderr, expected);
    }
    assert_eq!(live.recording().report("-x,").ok().stderr, expected);
    live.recording().piped_to(&reader, "stat report").ok().says("stats for 'pipe': 'system wide'");
}

#[test]
fn a_file_may_come_down_a_pipe() {
    let zen = Machine::zen();
    let live = zen.record("-a --per-die -e cycles true");
    assert_eq!(live.recording().piped_to(&zen, "stat report").ok().stderr, live.stderr);
}

#[test]
fn regrouping_equals_a_live_run_with_that_grouping() {
    let (zen, reader) = (Machine::zen4(), Machine::power9());
    let groupings = "--global,-A,--per-core,--per-cache=L1,--per-cache=L2,--per-cache,--per-cache --cache-id sysfs,\
        --per-cluster,--per-die,--per-socket,--per-node";
    for counted in ["-a -e cycles,amd_l3/event=4/ -M l2_mpki true", "-e cycles,instructions true"] {
        let run = |line: String| zen.percache(&line).pmu("VISITS", "0:250,9:750").ok();
        let recording = run(format!("stat record --per-socket {counted}")).recording();
        for flags in groupings.split(',') {
            let live = run(format!("stat -x, {flags} {counted}"));
            assert_eq!(
                recording.report_on(&reader, &format!("-x, {flags}")).lines(),
                live.lines(),
                "{flags} {counted}"
            );
        }
    }
}

#[test]
fn cache_labels_are_as_recorded_unless_given() {
    let recording = Machine::zen().record("-C 0 --per-cache --cache-id sysfs -e cycles true").recording();
    assert_eq!(recording.report("-x,").ok().column(0), [format!("S0-D0-L3-ID{}", ZEN_L3_IDS[0])]);
    assert_eq!(recording.report("-x, --cache-id cpu").ok().column(0), ["S0-D0-L3-ID0"]);
}

#[test]
fn a_grouping_that_the_data_cannot_support_is_refused_with_the_reason() {
    let zen = Machine::zen();
    let (command, system) = (zen.record("-e cycles true").recording(), zen.record("-a -e cycles true").recording());
    let cases = [
        (&command, "--per-cache", "not kept separately for each CPU"),
        (&command, "-A", "not kept separately for each CPU"),
        (&system, "--per-thread", "threads were not counted separately"),
        (&system, "--per-cache=L4", "its machine has no L4"),
        (&system.foreign(), "--per-cluster", "perf does not record clusters"),
    ];
    for (recording, flag, reason) in cases {
        recording.report(flag).exits(1).says("perf.data cannot be grouped by").says(reason).never_says("cycles");
    }
}

#[test]
fn a_metric_is_computed_from_events_that_were_recorded_without_it() {
    let home = Home::on(Machine::zen()).with_entries(json!([
        {"EventName": "a", "EventCode": "0x11"},
        {"EventName": "b", "EventCode": "0x22"},
        {"MetricName": "share", "MetricExpr": "a / b"},
    ]));
    let report = |events: &str| {
        let recording = home.percache(&format!("stat record -a -e {events} true")).ok().recording();
        home.percache("stat report --format json --per-cache -M share").with_file("perf.data", &recording.0).run()
    };
    let expected: Vec<f64> = (0..8).map(zen_l3_cpus).map(|l3| rate((RAW, 0x11), l3) / rate((RAW, 0x22), l3)).collect();
    for events in ["a,b", "cycles,B,cpu/event=0x11/"] {
        assert_close(&report(events).metric_values("share"), &expected);
    }
    report("a,cycles").says("b was not recorded").never_says("a was not recorded");
    report("a:u,b").says("a was not recorded");
}

#[test]
fn a_built_in_metric_comes_from_the_recorded_cpu_and_not_the_readers() {
    let (zen, reader) = (Machine::zen4(), Machine::hybrid());
    let live = zen.stat("-a --per-die -M branch_misprediction_ratio");
    let recording = zen.record("-a -e ex_ret_brn,ex_ret_brn_misp true").recording();
    let report = recording.report_on(&reader, "--format json --per-die -M branch_misprediction_ratio");
    assert_close(
        &report.metric_values("branch_misprediction_ratio"),
        &live.metric_values("branch_misprediction_ratio"),
    );
    recording.report("-M no_such_metric").exits(2).says("no_such_metric");
    recording.report("--metric-only").exits(2).says("Name some with -M");
}

#[test]
fn a_recorded_formula_needs_no_table() {
    let home = Home::on(Machine::zen()).with_entries(json!([{"MetricName": "twice", "MetricExpr": "2 * cycles"}]));
    let recording = home.percache("stat record -C 0 -M twice true").ok().recording();
    for flags in ["", "-M twice"] {
        let report = recording.report(&format!("--format json {flags}")).ok();
        assert_eq!(report.metric_values("twice"), [2.0 * rate(CYCLES, [0])]);
    }
}

#[test]
fn an_earlier_file_is_kept_as_old() {
    let zen = Machine::zen();
    let run = |events| zen.percache(&format!("stat record -o run -e {events} true")).with_file("run", b"earlier");
    let output = run("cycles").with_file("run.old", b"earliest").ok();
    assert_eq!(output.file("run.old").unwrap(), "earlier");
    Recording(output.bytes("run")).report("").ok().says("12,000 cycles");
    let refused = run("no-such-event").exits(2);
    assert_eq!((refused.file("run").unwrap().as_str(), refused.file("run.old")), ("earlier", None));
}

#[test]
fn a_report_never_replaces_its_recording() {
    let recording = Machine::zen().record("-e cycles true").recording();
    for flags in ["-o perf.data", "-o ./perf.data --append"] {
        assert!(recording.report(flags).exits(2).says("-i").recording().0 == recording.0);
    }
    assert!(recording.report("-o text").ok().file("text").unwrap().contains("cycles"));
}

#[test]
fn the_grouping_interval_and_level_are_in_stat_config() {
    let mut parts = Machine::zen().record(&format!("-C 0 --per-cache=L2 {INTERVALS} -e cycles")).recording().parts();
    assert_eq!(*parts.first(STAT_CONFIG), words(&[4, 0, 5, 1, 5, 2, 1, 3, 2]));
}

#[test]
fn an_unknown_stat_config_tag_is_a_warning() {
    let live = Machine::zen().record("-x, -a --per-cache -e cycles true");
    let recording = live.recording().edited(|parts| {
        let config = parts.first(STAT_CONFIG);
        let count = word(config, 0) as u64;
        set_word(config, 0, count + 1);
        config.extend(words(&[77, 1]));
    });
    assert_eq!(recording.report("-x,").ok().says("unknown STAT_CONFIG tag, 77").lines(), live.lines());
}

#[test]
fn topology_shows_the_recorded_machine() {
    let reader = Machine::power9();
    for machine in [Machine::zen().with_offline(&[31]), Machine::hybrid()] {
        for (to, format) in [("perf.data", "text"), ("perf.data", "json"), ("-", "json")] {
            let recording = machine.record(&format!("-o {to} -e cycles true")).recording();
            let shown = recording.piped_to(&reader, &format!("topology -i - --format {format}")).ok();
            assert_eq!(shown.stdout, machine.percache(&format!("topology --format {format}")).ok().stdout);
        }
    }
}

#[test]
fn topology_reads_perfs_sections_or_says_that_there_are_none() {
    let zen = Machine::zen();
    let show =
        |to| zen.record(&format!("-o {to} -e cycles true")).recording().foreign().percache("topology -i perf.data");
    show("perf.data").ok().says("2 sockets, 4 dies, 4 nodes, 16 cores, 32 CPUs").says("Cache IDs are not reported");
    show("-").exits(1).says("does not describe its machine");
}

/// These files are never made again: a later version must go on reading them.
#[test]
fn recordings_of_format_1_still_replay() {
    if cfg!(target_endian = "big") {
        return skip("the recordings are little-endian");
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/recording-1");
    let cases = [
        ("per-cache", "stat report", "per-cache.txt"),
        ("per-cache", "stat report -x, --per-cache=L2 --cache-id sysfs", "per-cache-l2.csv"),
        ("per-cache", "topology -i perf.data", "topology.txt"),
        ("command", "stat report", "command.txt"),
        ("pipe", "stat report", "pipe.txt"),
    ];
    for (name, line, expected) in cases {
        let output = Recording(fs::read(folder.join(format!("{name}.data"))).unwrap()).percache(line).ok();
        let then = fs::read_to_string(folder.join(expected)).unwrap();
        let now = if expected == "topology.txt" { with_both_cache_numbers(then) } else { then };
        assert_eq!(output.stdout + &output.stderr, now, "{expected}");
    }
}

/// When the fixture was made, `topology` gave only a cache's number in sysfs.
fn with_both_cache_numbers(drawing: String) -> String {
    let renamed = drawing
        .replace("8 MiB id 4", "8 MiB (L3-ID0, sysfs 4)")
        .replace("8 MiB id 0", "8 MiB (L3-ID2, sysfs 0)")
        .replace("512 KiB id 0", "512 KiB (L2-ID0, sysfs 0)")
        .replace("512 KiB id 1", "512 KiB (L2-ID1, sysfs 1)")
        .replace("512 KiB id 2", "512 KiB (L2-ID2, sysfs 2)")
        .replace("core of 1 CPU: CPU 2", "core of 1\n        CPU: CPU 2");
    renamed
        + "The number after ID is a cache's first CPU, as in the rows of `stat`, `summary` and `top`.\n\
           With `--cache-id sysfs`, those rows use the cache's ID from sysfs instead.\n"
}
