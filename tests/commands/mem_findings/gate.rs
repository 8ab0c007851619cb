//! `mem --fail-on`, its formats for a pull request, and its findings in `compare`.

use serde_json::{Value, json};

use super::{CHASE, MIB, SCAN_OF_4, SCAN_OF_128, anywhere, timed};
use crate::support::samples::Samples;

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
