//! `mem --fail-on`, its formats for a pull request, and its findings in `compare`.

use serde_json::{Value, json};

use super::{CHASE, HEAP, MIB, SCAN_OF_4, SCAN_OF_128, anywhere, timed};
use crate::support::recording::words;
use crate::support::samples::{PID, Samples, Spin};

fn scan(code: &[u8], count: u64) -> Samples {
    timed(code, count, |number| number * 1280 * 128 % (64 * MIB))
}

fn chase() -> Samples {
    timed(CHASE, 1000, anywhere(64 * MIB, 16))
}

#[test]
fn only_the_named_patterns_fail_and_any_leaves_out_streaming() {
    let (cold, dense) = (scan(SCAN_OF_128, 1000).file(), scan(SCAN_OF_4, 1000).file());
    cold.percache("mem report --fail-on strided,COLD-BYTES").exits(3).says("The gate fails on finding 1");
    cold.percache("mem report --fail-on strided").ok().says("The gate passes");
    let report = cold.percache("mem report --fail-on any --format json").exits(3).json();
    assert_eq!((&report["gate"]["outcome"], &report["gate"]["failed"]), (&json!("failed"), &json!([1])));
    dense.percache("mem report --fail-on any").ok();
    dense.percache("mem report --fail-on streaming").exits(3);
    cold.percache("mem report --fail-on stride").exits(2).says("strided");
    cold.percache("mem report --fail-on any -D").exits(2).says("--fail-on is for findings");
    cold.percache("mem report --threshold 5").exits(2).says("--fail-on");
}

#[test]
fn a_run_that_shows_too_little_never_passes() {
    let unreadable = timed(&[0x06; 6], 1000, anywhere(64 * MIB, 16));
    for samples in [scan(SCAN_OF_4, 50), scan(SCAN_OF_4, 1000).lost(5000), unreadable] {
        let report =
            |format| samples.file().percache(&format!("mem report --fail-on strided --format {format}")).exits(4);
        report("text").says("The gate cannot judge this run");
        report("github").says("::error title=percache mem did not judge the run::");
        report("markdown").says("## percache mem: the run was not judged");
        assert_eq!(report("sarif").json()["runs"][0]["invocations"][0]["executionSuccessful"], false);
    }
}

#[test]
fn two_kinds_of_unseen_time_add_up_to_a_run_that_cannot_be_judged() {
    // After the scan comes a loop of `mov rax,[rax]; rdrand rax`, whose addresses are lost. The code in `/app` cannot
    // be decoded, because that file is missing.
    let code = [SCAN_OF_4, &[0xeb, 0xf8, 0x48, 0x8b, 0x00, 0x48, 0x0f, 0xc7, 0xf0, 0xeb, 0xf7]].concat();
    let gate = |lost: usize, undecoded: usize| {
        let ips = [vec![Spin::CODE.start + 11; lost], vec![0x40_0010; undecoded]].concat();
        let samples = (1000..).zip(ips).fold(scan(&code, 1000), |samples, (number, ip)| {
            let (thread, time) = (u64::from(PID) << 32 | u64::from(PID), 5_000_000_000_000 + number * 250_000);
            samples.record(9, 2, &words(&[1, ip, thread, time, 0, 250_000, 2, HEAP]))
        });
        samples.file().percache("mem report --fail-on strided")
    };
    gate(80, 0).ok();
    gate(0, 70).ok();
    gate(80, 70).exits(4).says("7% of the program's time");
}

#[test]
fn a_finding_has_an_alert_in_each_format_and_a_plain_scan_has_none() {
    let report = |samples: &Samples, format| samples.file().percache(&format!("mem report --format {format}")).ok();
    let result = &report(&chase(), "sarif").json()["runs"][0]["results"][0];
    assert_eq!((&result["ruleId"], &result["level"]), (&json!("pointer-chase"), &json!("warning")));
    report(&chase(), "github").says("::warning title=Pointer chase::Pointer chase in heap memory");
    report(&chase(), "markdown").says("## percache mem: 1 finding to look at").says("Fix:");
    assert_eq!(report(&scan(SCAN_OF_4, 1000), "github").stdout, "");
    report(&scan(SCAN_OF_4, 1000), "markdown").says("nothing to fix").says("no fault");
}

#[test]
fn compare_lists_patterns_as_new_gone_or_still_there() {
    let compare = |before: &Samples, after: &Samples, format: &str| {
        let run = before.file().percache(&format!("compare perf.data after.data --format {format}"));
        run.with_file("after.data", &after.file().0).ok()
    };
    let lists = |before: &Samples, after: &Samples| {
        let changes = compare(before, after, "json").json()["mem"].clone();
        let pattern =
            |change: &Value| change[if change["after"].is_null() { "before" } else { "after" }]["pattern"].clone();
        json!(
            ["new", "gone", "still_there"]
                .map(|list| Vec::from_iter(changes[list].as_array().unwrap().iter().map(pattern)))
        )
    };
    let cold = scan(SCAN_OF_128, 1000);
    assert_eq!(lists(&cold, &chase()), json!([["pointer-chase"], ["cold-bytes"], []]));
    assert_eq!(lists(&cold, &scan(SCAN_OF_128, 800)), json!([[], [], ["cold-bytes"]]));
    assert_eq!(lists(&cold, &scan(SCAN_OF_4, 1000)), json!([[], ["cold-bytes"], []]));
    for format in ["text", "html"] {
        compare(&cold, &chase(), format).says("Loops that wait for memory").says("POINTER CHASE").says("COLD BYTES");
    }
    compare(&cold, &scan(SCAN_OF_4, 50), "text").says("one that seems gone may still be there").fits_the_screen();
}
