//! Intervals, repeats, delays and hooks. The fake PMU adds one period a read, so no count depends on speed.

use crate::support::*;

fn periods(count: u32) -> String {
    (rate(CYCLES, [0]) * f64::from(count)).to_string()
}

#[test]
fn intervals_are_differences_and_the_summary_is_their_sum() {
    let output = Machine::zen().percache("stat -x, -C 0 -I 10 --interval-count 3 --summary -e cycles").ok();
    assert_eq!(output.column(1), [1, 1, 1, 3].map(periods));
    let stamps = output.column(0);
    assert_eq!(stamps[3].trim(), "summary");
    let times: Vec<f64> = stamps[..3].iter().map(|stamp| stamp.trim().parse().unwrap()).collect();
    assert!(times.is_sorted() && times[0] >= 0.01 && times[2] >= 0.03, "{output}");
}

#[test]
fn json_has_one_document_a_line_under_intervals() {
    let output = Machine::zen().percache("stat --format json -a --per-cache -I 10 --interval-count 2 -e cycles").ok();
    let documents = output.json_lines();
    assert_eq!(documents.len(), 2);
    for document in documents {
        assert_eq!(document["schema"], 1);
        assert_eq!(document["rows"][7]["value"].as_f64(), Some(rate(CYCLES, zen_l3_cpus(7))));
    }
}

#[test]
fn repeats_give_the_mean_and_hooks_surround_each_run() {
    let zen = Machine::zen();
    let run = zen.percache("stat -x, -r 3 -e cycles").args(&["--pre", "echo pre", "--post", "echo post"]);
    let output = run.script("echo run").ok();
    assert_eq!(output.stdout, "pre\nrun\npost\n".repeat(3));
    assert_eq!(output.lines(), [format!("{},,cycles,0.00%,{SECOND},100.00,,", periods(1))]);
}

#[test]
fn the_table_has_a_line_for_each_run() {
    let output = Machine::zen().percache("stat -r 4 --table -e cycles true").ok();
    output.says("(4 runs)").says("Table of individual measurements");
    assert_eq!(output.stderr.lines().filter(|line| line.contains(") #")).count(), 4, "{output}");
}

#[test]
fn a_failing_pre_hook_stops_the_run() {
    let output = Machine::zen().percache("stat --pre false -e cycles echo started").exits(1);
    assert_eq!(output.says("--pre").stdout, "");
}

#[test]
fn a_delay_holds_counting_back() {
    let zen = Machine::zen();
    let output = zen.percache("stat -x, -D 600000 -e cycles true").exits(1);
    output.never_says("Events enabled").says("<not counted>,,cycles").says("shorter");
    let output =
        zen.percache("stat -x, -D 10 -e cycles").script("until grep -q enabled .stderr; do sleep 0.01; done").ok();
    assert_eq!(output.column(0), [periods(1)]);
    assert!(!output.opens()[0].has("enable_on_exec"));
}

#[test]
fn a_timeout_ends_the_command_and_prints_the_counts() {
    let zen = Machine::zen();
    assert_eq!(zen.percache("stat -x, --timeout 20 -e cycles sleep 100").exits(128 + 15).column(0), [periods(1)]);
    assert_eq!(zen.percache("stat -x, --timeout 20 -C 0 -e cycles").ok().column(0), [periods(1)]);
}

#[test]
fn control_commands_switch_counting_and_are_acknowledged() {
    let zen = Machine::zen();
    let script = "for word in enable disable; do echo $word > ctl; head -c 5 ack; done";
    for (source, prelude) in [("fifo:ctl,ack", ""), ("fd:7,8", "exec 7<>ctl 8<>ack")] {
        let run = zen.percache(&format!("stat -x, -D -1 --control {source} -e cycles"));
        let output = run.after_shell(&format!("mkfifo ctl ack; {prelude}")).script(script).ok();
        assert_eq!(output.stdout, "ack\n\0ack\n\0");
        assert_eq!(output.says("Events enabled # Events disabled").column(0), [periods(1)]);
    }
}
