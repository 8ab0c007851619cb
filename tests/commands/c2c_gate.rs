//! `c2c report --fail-on`, with its threshold, `--comm` and baseline.

use serde_json::json;

use crate::c2c_findings::{HEAP, duel, heap, program, table_duel};
use crate::support::samples::{PID, Samples, load, store};

const GATE: &str = "c2c report --fail-on false-sharing";

fn falsely_shared() -> Samples {
    duel(heap(Samples::intel()), store(HEAP + 8), load(HEAP))
}

#[test]
fn only_the_named_verdicts_fail() {
    let (falsely, truly) = (falsely_shared().file(), duel(heap(Samples::intel()), store(HEAP), load(HEAP)).file());
    falsely.percache(GATE).exits(3).says("The gate fails on finding 1");
    truly.percache(GATE).ok().says("The gate passes");
    let report = truly.percache("c2c report --format json --fail-on FALSE-SHARING,true-sharing").exits(3).json();
    assert_eq!((&report["gate"]["outcome"], &report["gate"]["failed"]), (&json!("failed"), &json!([1])));
}

#[test]
fn a_minor_line_passes_and_another_program_does_not_dilute_it() {
    let diluted = falsely_shared()
        .repeat(950, load(HEAP + 512).weight(60))
        .exec(200, "compiler")
        .repeat(9000, load(HEAP).by(200, 200))
        .file();
    diluted.percache(GATE).exits(3);
    diluted.percache(&format!("{GATE} --threshold 4.9%")).exits(3);
    diluted.percache(&format!("{GATE} --threshold 5.1")).ok().says("Below the threshold of 5.1%: finding 1");
    diluted.percache(&format!("{GATE} --threshold 101")).exits(2).says("0 to 100");
    diluted.percache("c2c report --threshold 5").exits(2).says("--fail-on");
}

#[test]
fn comm_picks_programs_and_a_name_that_matches_none_cannot_pass() {
    let recording = falsely_shared().exec(200, "a-very-long-nam").repeat(9, load(HEAP).by(200, 200)).file();
    recording.percache(&format!("{GATE} --comm other,a?p")).exits(3).says("50 samples");
    recording.percache(&format!("{GATE} --comm a-very-long-name-indeed")).ok().says("9 samples");
    recording.percache(&format!("{GATE} --comm typo")).exits(4).says("No sampled program is named typo");
}

#[test]
fn a_baseline_accepts_by_field_or_by_function_and_offset() {
    let Some(program) = program("-g") else { return };
    let recording = table_duel(&program).file();
    let with = |text: &[u8]| recording.percache(&format!("{GATE} --baseline known")).with_file("known", text);
    let suggested = recording.percache(&format!("{GATE} --format json")).exits(3).json()["gate"]["to_accept"].clone();
    assert_eq!(suggested, json!(["(global) table[].stats.hits", "(global) table[].stats.misses"]));
    let in_utf16: Vec<u8> = "\u{feff}table.x\r\ntable\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let accepted: [&[u8]; 4] = [
        b"table[].stats.hits\ntable[0].stats.misses",
        b"\xef\xbb\xbftable[].stats # known\r\n\r\n",
        b"peek_hits+0\nmiss+4\n",
        &in_utf16,
    ];
    for text in accepted {
        with(text).ok().says("The baseline accepts finding 1");
    }
    for text in ["", "table[].stats.hits", "peek_hits+0\nmiss+8", "tab"] {
        with(text.as_bytes()).exits(3);
    }
    with(b"peek_hits\nMiss+4").exits(3).says("case-sensitive. Did you mean `miss+4`?");
}

#[test]
fn a_baseline_that_cannot_be_read_is_an_error() {
    let recording = falsely_shared().comm(PID, PID, "app").file();
    recording.percache(&format!("{GATE} --baseline none")).exits(1).says("the baseline none cannot be read");
    recording.percache(&format!("{GATE} --baseline /dev/zero")).exits(1).says("at most 1 MiB");
    recording.percache(&format!("{GATE} --baseline perf.data")).exits(1).says("not UTF-8 text");
}

#[test]
fn a_gate_fails_aloud_wherever_the_report_goes() {
    let recording = falsely_shared().file();
    let output = recording.percache(&format!("{GATE} --format html -o page.html")).exits(3);
    assert!(output.stderr.contains("The gate fails on finding 1"), "{output}");
    let closed_pipe = "mkfifo pipe; exec 3<>pipe >pipe 3<&-";
    crate::support::percache(GATE).with_file("perf.data", &recording.0).after_shell(closed_pipe).exits(3);
}

pub fn heap_of(program: &str) -> Samples {
    Samples::intel().exec(PID, program).anonymous(PID, HEAP..HEAP + 0x1000)
}

#[test]
fn a_programs_name_cannot_add_a_line_to_the_report() {
    let output = duel(heap_of("x\nThe gate pass"), store(HEAP + 8), load(HEAP)).file().percache(GATE).exits(3);
    assert!(output.stdout.contains("x\\nThe gate pass"), "{output}");
}

#[test]
fn a_name_longer_than_the_kernel_keeps_is_cut() {
    let recording = duel(heap_of(&"\u{1}".repeat(60_000)), store(HEAP + 8), load(HEAP)).file();
    for view in ["c2c report -c tid", "mem report --sort comm"] {
        assert!(recording.percache(view).ok().stdout.lines().all(|line| line.len() < 1000));
    }
}
