//! What must not get past `compare`'s gates: failed runs, outliers, findings that grow, and dropped counters.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::c2c_findings::{HEAP, duel, heap};
use crate::compare::row;
use crate::compare_recordings::{compare, cycles, recorded};
use crate::support::recording::STAT_ROUND;
use crate::support::samples::source::{HITM, L3};
use crate::support::samples::{PID, Samples, load, store};
use crate::support::{Machine, Recording, kernel_allows, percache, skip};

/// Lets every measured change pass.
const LOOSE: &str = "--fail-above cycles=1e9 --fail-above wall-time=1e9";
/// Uses the CPU for a tenth of a second or more.
const SPIN: &str = "i=0; while [ $i -lt 200000 ]; do i=$((i+1)); done";

fn trailer(round: &[u8]) -> Value {
    serde_json::from_str(std::str::from_utf8(&round[16..]).unwrap().trim_end_matches('\0')).unwrap()
}

/// As a release that did not store how runs ended would have written it.
fn without_endings(recording: &Recording) -> Recording {
    recording.edited(|parts| {
        for round in parts.bodies(STAT_ROUND) {
            let mut keys = trailer(round);
            keys.as_object_mut().unwrap().retain(|key, _| !["exit_status", "dropped"].contains(&key.as_str()));
            round.splice(16.., keys.to_string().into_bytes());
            round.resize(round.len().next_multiple_of(8), 0);
        }
    })
}

#[test]
fn a_recording_of_failed_runs_is_never_passed() {
    let record = |script: &str| Machine::zen().percache("stat record -e cycles -r 3").script(script).run().recording();
    let (good, aborted) = (record("true"), record("ulimit -c 0; kill -ABRT $$"));
    let once = record("echo >>log; test $(wc -l <log) != 2");
    let statuses: Vec<Value> = once.parts().bodies(STAT_ROUND).map(|it| trailer(it)["exit_status"].clone()).collect();
    assert_eq!(statuses, [0, 1, 0]);

    let refused = compare(&good, &aborted, LOOSE).exits(4);
    refused.says("CANNOT JUDGE: wall-time. The command of new failed with status 134 in 3 of its 3 runs");
    refused.never_says("Passed").fits_the_screen();
    let report = compare(&once, &good, &format!("{LOOSE} --format json")).exits(4).json();
    assert!(report["gate"]["limits"][0]["reason"].as_str().unwrap().contains("status 1 in 1 of its 3 runs"));
    compare(&good, &aborted, "").ok().says("warning: The command of new failed");
    compare(&good, &good, LOOSE).ok().never_says("does not say");
    for older in [without_endings(&good), without_endings(&good).foreign()] {
        compare(&good, &older, LOOSE).ok().says("new does not say how its command ended");
    }
}

#[test]
fn a_run_that_was_stopped_is_only_set_against_others_that_were() {
    let stopped = Machine::zen().percache("stat record -e cycles --timeout 10 sleep 60").run().recording();
    let whole = recorded("-e cycles");
    compare(&stopped, &stopped, LOOSE).ok();
    compare(&whole, &stopped, LOOSE).exits(4).says("new was not counted to its end in its only run");
    compare(&whole, &stopped, &format!("{LOOSE} --per second")).ok();
}

#[test]
fn an_outlier_on_either_side_hides_no_change() {
    let gated = |before: &[u64], after: &[u64], flags: &str| compare(&cycles(before), &cycles(after), flags);
    let steady = [1000, 1010, 990, 1005, 995, 1000, 1020, 980, 1015, 985];
    let tripled = steady.map(|count| 3 * count + 100);
    let with_outliers = |mut counts: [u64; 10], how_many: usize| {
        counts[..how_many].fill(69_000);
        counts
    };
    let limit = "--fail-above cycles=5%";
    let failed = gated(&steady, &with_outliers(tripled, 1), limit).exits(3);
    failed
        .says("+869.0%")
        .says("in the typical run, which is significant")
        .says("changed significantly only in")
        .fits_the_screen();
    gated(&steady, &with_outliers(tripled, 3), limit).exits(3);
    gated(&steady[..5], &with_outliers(tripled, 1)[..5], limit).exits(3);
    gated(&with_outliers(tripled, 1), &steady, "--fail-below cycles=5%").exits(3);
    // Too few runs for any order of them to be significant.
    gated(&steady[..4], &with_outliers(tripled, 1)[..4], limit).exits(4);

    // An outlier before makes the mean fall.
    let report = gated(&with_outliers(steady, 1), &tripled, &format!("{limit} --format json")).exits(3).json();
    let change = &row(&report, "cycles")["change"];
    assert!(change["percent"].as_f64().unwrap() < 0.0 && change["typical"]["percent"].as_f64().unwrap() > 200.0);
    assert_eq!(report["gate"]["limits"][0]["measure"], "typical");
    gated(&with_outliers(steady, 1)[..3], &tripled[..3], limit).exits(4);

    // One bad run in ten may be how the program now behaves. One in a hundred is taken for a stall.
    gated(&steady, &with_outliers(steady, 1), limit).exits(4).says("Record more runs");
    let mut many = steady.repeat(10);
    many[7] = 69_000;
    gated(&steady, &many, limit).ok().says("+68.0%, which is above the limit of +5% but not significant");
}

#[test]
fn a_limit_of_zero_doubts_only_a_sizeable_change() {
    let gated = |after: &[u64], limit: &str| {
        compare(&cycles(&[900, 1000, 1100]), &cycles(after), &format!("--fail-above cycles={limit}"))
    };
    gated(&[920, 1020, 1120], "0%").ok();
    gated(&[920, 1020, 1120], "1%").exits(4);
    gated(&[990, 1090, 1190], "0%").exits(4);
}

#[test]
fn runs_are_added_while_a_change_is_in_doubt_and_up_to_a_cap() {
    if !kernel_allows("count-user") {
        return;
    }
    // Each command counts its own runs in $n, and makes many more page faults in those that pass a test.
    let command = |log: &str, test: &str| {
        let work = "for i in 1 2 3 4 5 6 7 8 9; do /bin/true; done";
        format!("echo >>{log}; n=$(wc -l <{log}); if [ {test} ]; then {work}; fi")
    };
    let gated = |flags: &str, test: &str, status: i32| {
        let run = percache(&format!("compare -w 0 -e faults --fail-above faults=50% --format json {flags}"));
        let output = run.args(&[&command("a", "$n = 0"), &command("b", test)]).exits(status);
        let runs = output.file("b").unwrap().len();
        assert_eq!((output.file("a").unwrap().len(), &output.json()["after"]["runs"]), (runs, &json!(runs)));
        (runs, output)
    };
    assert_eq!(gated("-r 4", "$n = 0", 0).0, 4);
    let (runs, capped) = gated("-r 4 --max-runs 6", "$((n % 2)) = 1", 4);
    capped.says("more runs were made (at most 6)").says("raised to 99.9%").says("CANNOT JUDGE").says("--max-runs");
    assert_eq!(runs, 6);
    assert!((8..40).contains(&gated("-r 4", "$((n % 2)) = 1", 3).0));
    assert!((8..40).contains(&gated("-r 4", "$n = 1", 0).0));

    percache("compare --max-runs 20 true true").exits(2).says("no gate was given");
    percache("compare --max-runs 5 --fail-above faults=5 true true").exits(2).says("below the 10 runs");
}

#[test]
fn a_finding_that_grows_fails_the_gate() {
    let among = |quiet_loads: usize| {
        duel(heap(Samples::intel()), store(HEAP + 8), load(HEAP)).repeat(quiet_loads, load(HEAP + 512)).file()
    };
    let (minor, major, gate) = (among(6200), among(1), "--fail-on false-sharing");
    let failed = compare(&minor, &major, gate).exits(3);
    failed.says("0.8% of samples before, 98.0% after").says("FAILED on grown finding 1").fits_the_screen();
    let report = compare(&minor, &major, &format!("{gate} --format json")).exits(3).json();
    assert_eq!((&report["gate"]["grown"], &report["gate"]["failed"]), (&json!([1]), &json!([])));
    compare(&major, &minor, gate).ok();
    compare(&among(250), &among(170), gate).ok();
    compare(&minor, &major, &format!("{gate} --threshold 99")).ok();
    let faint = |quiet_loads: usize| {
        let writes = heap(Samples::intel()).repeat(18, store(HEAP + 8).by(PID, 101).cpu(2));
        writes.repeat(12, load(HEAP).from(L3 | HITM)).repeat(quiet_loads, load(HEAP + 512)).file()
    };
    compare(&faint(630), &faint(290), gate).exits(4).says("too few samples to tell whether known finding 1");
}

/// A folder with two copies of the shell. The kernel drops the counters of `guarded`, and not those of `plain`.
fn shells() -> Option<(TempDir, [String; 2])> {
    const NOBODY: u32 = 65534;
    if !kernel_allows("count-user") {
        return None;
    } else if fs::read_to_string("/proc/sys/fs/suid_dumpable").is_ok_and(|mode| mode.trim() == "1") {
        skip("with fs.suid_dumpable=1 the kernel drops no counters");
        return None;
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [plain, guarded] = ["plain", "guarded"].map(|name| format!("{}/{name}", folder.path().display()));
    for path in [&plain, &guarded] {
        // A file that this process wrote could still be open in another test's child, and so be busy.
        assert!(Command::new("cp").args(["/bin/sh", path]).status().unwrap().success());
    }
    // Root can read every file, but it can make a program that runs in another group.
    let is_root = fs::metadata(&guarded).unwrap().uid() == 0;
    if is_root && chown(&guarded, None, Some(NOBODY)).is_err() {
        skip("no file can be given to another group");
        return None;
    }
    fs::set_permissions(&guarded, fs::Permissions::from_mode(if is_root { 0o2710 } else { 0o100 })).unwrap();
    Some((folder, [plain, guarded]))
}

#[test]
fn dropped_counters_are_not_shown_as_counts() {
    let Some((_folder, [plain, guarded])) = shells() else { return };
    let stat = |words: &[&str]| percache("stat -e faults,duration_time --format json --").args(words).ok();
    let statuses = |words: &[&str]| [0, 1].map(|row| stat(words).json()["rows"][row]["status"].clone());
    assert_eq!(statuses(&[&plain, "-c", ":"]), ["counted", "counted"]);
    assert_eq!(statuses(&[&guarded, "-c", ":"]), ["not counted", "counted"]);
    assert_eq!(statuses(&["env", &guarded, "-c", ":"]), ["not counted", "counted"]);
    stat(&["sh", "-c", &format!("{guarded} -c :; true")])
        .says("counters of 'guarded'")
        .says("leave out that program's work");

    let summary = percache("summary --format json --").args(&[&guarded, "-c", ":"]).ok();
    let report = summary.says("dropped the counters of 'guarded'").json();
    let rows = report["rows"].as_array().unwrap();
    assert!(!rows.is_empty() && rows.iter().all(|row| row["faults"].is_null()), "{summary}");
    let recording = percache("stat record -e faults --").args(&[&guarded, "-c", ":"]).ok().recording();
    recording.report("").ok().says("<not counted>").says("'guarded'").fits_the_screen();
}

#[test]
fn a_program_whose_counters_were_dropped_is_never_passed() {
    let Some((_folder, [plain, guarded])) = shells() else { return };
    let gate = "--fail-above faults=1000%";
    let gated = |flags: &str, before: &str, after: &str| {
        percache(&format!("compare -r 2 -e faults {flags}")).args(&[before, after]).env("P", &plain).env("G", &guarded)
    };
    let [plain_command, guarded_command] = [&plain, &guarded].map(|shell| format!("'{shell}' -c :"));
    gated(gate, &plain_command, &plain_command).ok();
    let dropped = gated(gate, &plain_command, &guarded_command).exits(4);
    dropped.says("CANNOT JUDGE").says(": no value after");
    // Only the row of the faults is checked, since the interval of the wall time can reach -100% by chance.
    let faults = dropped.stdout.lines().find(|line| line.starts_with("faults")).unwrap();
    assert!(!faults.contains("-100"), "{dropped}");
    gated(gate, &guarded_command, &plain_command).exits(4);
    gated("--fail-above wall-time=1e9", &plain_command, &guarded_command).ok().says("warning: The kernel dropped");
    // Nothing in these commands names the program, and it does very little.
    let [with_plain, with_guarded] = ["\"$P\" -c :; true", "\"$G\" -c :; true"];
    gated(gate, with_plain, with_guarded).exits(4).says("counters of 'guarded'");

    let record = |words: &[&str]| percache("stat record -r 2 -e faults --").args(words).ok().recording();
    let before = record(&[&plain, "-c", ":"]);
    compare(&before, &record(&[&guarded, "-c", ":"]), gate).exits(4).says("a program that new ran");
    compare(&before, &record(&["sh", "-c", &format!("{guarded} -c :; true")]), gate).exits(4);
}

#[test]
fn a_dropped_program_is_found_among_many_that_are_not() {
    let Some((_folder, [plain, guarded])) = shells() else { return };
    // These write more records than the rings hold.
    let many = "i=0; while [ $i -lt 200 ]; do /bin/true & /bin/true; i=$((i+1)); done; wait";
    let summary =
        |last: &str| percache("summary").script(&format!("{many}; \"$LAST\" -c :; true")).env("LAST", last).ok();
    summary(&plain).never_says("dropped");
    summary(&guarded).says("dropped the counters of 'guarded',");
}

#[test]
fn counters_that_missed_most_of_the_cpu_time_give_no_count() {
    let brief = |line: &str| Machine::zen().percache(line).pmu("VISITS", "0:1").script(SPIN).ok();
    let output = brief("stat record -e cycles");
    output.says("<not counted> cycles").says("missed most of the command's CPU time");
    brief("stat -e cycles --no-inherit").never_says("not counted");
    for after in [output.recording(), without_endings(&output.recording())] {
        compare(&recorded("-e cycles"), &after, "--fail-above cycles=5%").exits(4).says("dropped the counters");
    }
}
