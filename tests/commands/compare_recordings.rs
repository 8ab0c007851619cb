//! `compare` on two recordings, of counts or of samples.

use serde_json::{Value, json};

use crate::c2c_findings::{HEAP, SOURCE, duel, heap, program, table_duel};
use crate::compare::{names, row};
use crate::support::recording::{STAT, STAT_ROUND, set_word};
use crate::support::samples::{PID, Program, Samples, load, store};
use crate::support::{CYCLES, Machine, Output, Recording, Run, SECOND, assert_close, rate};

pub fn compare(before: &Recording, after: &Recording, flags: &str) -> Run {
    before.percache(&format!("compare {flags} perf.data new")).with_file("new", &after.0)
}

pub fn recorded(flags: &str) -> Recording {
    Machine::zen().record(&format!("{flags} -- true")).recording()
}

pub fn cycles(counts: &[u64]) -> Recording {
    runs_of("cycles", counts)
}

/// A run for each of these counts of the event.
fn runs_of(event: &str, counts: &[u64]) -> Recording {
    recorded(&format!("-e {event} -r {}", counts.len()))
        .edited(|parts| parts.bodies(STAT).zip(counts).for_each(|(body, &count)| set_word(body, 2, count)))
}

fn numbers<const N: usize>(object: &Value, keys: [&str; N]) -> [f64; N] {
    keys.map(|key| object[key].as_f64().unwrap_or_else(|| panic!("no {key} in {object}")))
}

#[test]
fn repeated_runs_give_an_interval_and_a_gate_its_verdict() {
    let (before, after) = (cycles(&[99_000, 100_000, 101_000]), cycles(&[108_500, 110_000, 111_500, 110_000]));
    let report = compare(&before, &after, "--format json --confidence 95").ok().json();
    let cycles = row(&report, "cycles");
    assert_close(&numbers(&cycles["before"], ["mean", "deviation", "min", "max"]), &[1e5, 1e3, 99e3, 101e3]);
    assert_close(&numbers(&cycles["change"], ["difference", "percent"]), &[1e4, 10.0]);
    // Welch's 4.9 degrees of freedom are rounded down.
    let margin = 2.776445 * (1e6 / 3.0 + 1.5e6 / 4.0_f64).sqrt();
    assert_close(&numbers(&cycles["change"]["difference_interval"], ["low", "high"]), &[1e4 - margin, 1e4 + margin]);

    let failed =
        compare(&before, &after, "--confidence 95 --fail-above wall-time=1e9 --fail-above cpu-cycles=9.9%").exits(3);
    failed.says("cycles 100,000 ±1.0% 110,000 ±1.1% +10.0% +7.6% to +12.5% higher").says("Passed: wall-time");
    failed.never_says("warning").fits_the_screen();
    compare(&before, &after, "--fail-above cycles=10%").ok();
    compare(&after, &before, "--fail-above cycles=0").ok().says("lower");
    let filed = compare(&after, &before, "--fail-below cycles=5 --format json -o report").exits(3);
    let gate = &serde_json::from_str::<Value>(&filed.file("report").unwrap()).unwrap()["gate"];
    assert_eq!((&gate["outcome"], &gate["limits"][0]["name"]), (&json!("failed"), &json!("cycles")));
    assert!(filed.stdout.is_empty() && filed.stderr.contains("FAILED: cycles changed by -9.1%"), "{filed}");
}

#[test]
fn noise_or_one_run_past_the_limit_cannot_be_judged() {
    let gated = |before: &[u64], after: &[u64]| compare(&cycles(before), &cycles(after), "--fail-above cycles=5%");
    gated(&[900, 1000, 1100], &[900, 1100, 1300])
        .exits(4)
        .says("+10.0%, which is above the limit of +5%, but the change is not significant");
    gated(&[1000], &[1100]).exits(4).says("One run gives no confidence interval").never_says("higher");
    gated(&[1000, 1000], &[1100]).exits(4);
    gated(&[1000], &[1040]).ok();
}

#[test]
fn a_true_zero_is_compared_and_one_that_a_hypervisor_may_have_made_is_not() {
    let gated = |event: &str, before: &[u64], after: &[u64]| {
        compare(&runs_of(event, before), &runs_of(event, after), &format!("--fail-above {event}=5%"))
    };
    gated("faults", &[0, 0, 0], &[50, 50, 50]).exits(3).says("changed by +50,");
    gated("faults", &[0, 0, 0], &[0, 0, 0]).ok().says("faults 0 0 0%");
    gated("cache-misses", &[50, 50, 50], &[0, 0, 0]).exits(1);
    // One run with a count shows that the event works here.
    gated("cache-misses", &[0, 60, 0], &[50, 50, 50]).exits(4).says("changed by +150.0%");
}

#[test]
fn events_match_whatever_their_spelling_recorder_or_grouping() {
    let (before, after) =
        (recorded("-a -e cycles,faults"), recorded("-a --per-cache -e instructions,cpu-cycles").foreign());
    let report = compare(&before, &after, "--format json").ok().json();
    assert_eq!(names(&report), ["wall-time", "cycles", "faults", "instructions"]);
    assert_eq!((&row(&report, "cycles")["change"]["percent"], &report["warnings"]), (&json!(0.0), &json!([])));
    assert_eq!(row(&report, "faults")["reason"], "no value after, because it was not recorded.");
    assert_eq!(names(&compare(&before, &after, "--format json -e CYCLES").ok().json()), ["wall-time", "cycles"]);
    compare(&before, &after, "--fail-above faults=5").exits(1).says("faults, which was not counted");
    compare(&before, &after, "-e branches").exits(2).says("-e names branches");
    compare(&before, &after, "-r 5").exits(2).says("-r is for commands");
}

#[test]
fn metrics_are_those_recorded_or_named_and_can_be_gated() {
    let before = recorded("-M l1d_mpki -r 3");
    let after = Machine::zen().percache("stat record -M l1d_mpki -r 3 true").pmu("VISITS", "9:1000").ok().recording();
    let mpki = |recording: &Recording| recording.report("--format json").ok().metric_values("l1d_mpki")[0];
    let report = compare(&before, &after, "--format json").ok().json();
    let means = ["before", "after"].map(|side| row(&report, "l1d_mpki")[side]["mean"].as_f64().unwrap());
    assert_close(&means, &[mpki(&before), mpki(&after)]);
    compare(&after, &before, "--fail-above l1d_mpki=0.1").exits(3).fits_the_screen();
    compare(&before, &after, "-M l1d_miss_ratio").ok().says("l1d_miss_ratio").never_says("l1d_mpki");
}

#[test]
fn the_intervals_of_an_open_ended_run_are_compared_as_rates() {
    // Each interval of the fake PMU counts a second, and here it lasts one too.
    let watched = |count| {
        let recording = Machine::zen().record(&format!("-a -e cycles -I 10 --interval-count {count}")).recording();
        recording.foreign().edited(|parts| {
            for (body, seconds) in parts.bodies(STAT_ROUND).zip(1..) {
                body.truncate(16);
                set_word(body, 1, seconds * SECOND);
            }
        })
    };
    let (short, long) = (watched(4), watched(40));
    let rates = compare(&short, &long, "--format json").ok().json();
    assert_eq!((&rates["per"], &row(&rates, "cycles")["unit"]), (&json!("second"), &json!("/s")));
    let totals = compare(&short, &long, "--format json --per run").ok().json();
    assert_eq!(numbers(&row(&totals, "cycles")["change"], ["percent"]), [900.0]);
    assert_eq!(row(&totals, "cycles")["change"]["significant"], Value::Null);
    let per_second = row(&rates, "cycles");
    assert_close(&numbers(&per_second["after"], ["mean", "count"]), &[rate(CYCLES, 0..32), 10.0]);
    assert_eq!((&per_second["change"]["significant"], &rates["before"]["batches"]), (&json!(false), &json!(4)));
    assert_close(&numbers(&row(&rates, "wall-time")["after"], ["mean", "count"]), &[40.0, 1.0]);
    let command = recorded("-e cycles -I 1000");
    assert_eq!(compare(&command, &command, "--format json").ok().json()["per"], "run");
}

#[test]
fn unlike_recordings_are_refused_or_warned_of() {
    let before = recorded("-e cycles");
    compare(&before, &recorded("-e faults,duration_time"), "")
        .exits(1)
        .says("no event in common")
        .says("new has faults.");
    compare(&before, &recorded("-e cycles:u"), "").exits(1).says("Modifiers such as :u");
    compare(&before, &falsely_shared(HEAP).file(), "").exits(1).says("perf.data holds counts, and new holds samples");
    compare(&before, &recorded("-a -e cycles"), "").ok().says("warning: The targets differ");
    let elsewhere = Machine::hybrid().record("-e cycles true").recording();
    let output = compare(&before, &elsewhere, "").ok();
    assert!(output.stderr.contains("warning: The machines differ") && output.stdout.contains("cycles"), "{output}");
}

#[test]
fn recordings_are_told_from_commands_and_never_overwritten() {
    let recording = recorded("-e cycles");
    recording.percache("compare perf.data true").exits(2).says("perf.data is a recording and 'true' is a command");
    recording.percache("compare perf.data").args(&["sleep 1"]).exits(2).says("is a command");
    recording.percache("compare perf.data typo").exits(1).says("typo cannot be opened");
    recording.percache("compare old.data new.data").exits(1).says("old.data cannot be opened");
    recording.percache("compare perf.data .").exits(1).says("cannot be read");
    compare(&recording, &Recording(b"text".to_vec()), "").exits(1).says("new is not a perf.data file");
    compare(&recording, &recording.cut(200), "").exits(1).says("new is cut short");
    compare(&recording, &recording, "").after_shell("chmod +x new").ok();
    compare(&recording, &recording, "-o ./new").exits(2).says("overwrite");
    let piped = recording.percache("compare - perf.data").after_shell("mkfifo pipe; cat perf.data >pipe & exec <pipe");
    piped.ok().says("before standard input");
}

fn falsely_shared(line: u64) -> Samples {
    duel(heap(Samples::intel()), store(line + 8), load(line))
}

fn job_duel(samples: Samples, program: &Program, line: u64) -> Samples {
    let (write, read) = (store(line).ip(program.address("finish")), load(line + 8).ip(program.address("total")));
    duel(samples.anonymous(PID, HEAP..HEAP + 0x1000), write, read)
}

fn lists(output: &Output) -> [Vec<String>; 3] {
    let name =
        |change: &Value| change["after"]["name"].as_str().or(change["before"]["name"].as_str()).unwrap().to_owned();
    ["new", "gone", "still_there"].map(|list| output.json()[list].as_array().unwrap().iter().map(name).collect())
}

#[test]
fn findings_are_matched_by_name_when_everything_has_moved() {
    let Some(old) = program("-g") else { return };
    let moved = format!("char first[4096] = {{1}}; int early(int n) {{ return first[n]; }}\n{SOURCE}");
    let Some(new) = Program::compile(&moved, "-O2 -fcf-protection=none -g") else { return };
    assert_ne!(old.address("table"), new.address("table"));
    let table = table_duel(&old).file();
    let both = job_duel(table_duel(&new), &new, HEAP + 64).file();
    let job = job_duel(Samples::intel().program(PID, &old), &old, HEAP + 512).file();
    let found = |before, after| lists(&compare(before, after, "--format json").ok());
    assert_eq!(found(&table, &both), [vec!["Job"], vec![], vec!["table"]]);
    assert_eq!(found(&both, &job), [vec![], vec!["table"], vec!["Job"]]);

    let failed = compare(&table, &both, "--fail-on false-sharing").exits(3);
    failed.says("New: 1 1. FALSE SHARING: Job (heap), 50.0% of samples Fields: Job.done, Job.total").fits_the_screen();
    failed.says("Gone: none").says("100.0% of samples before, 50.0% after").says("FAILED on new finding 1 (Job).");
    compare(&table, &both, "--fail-on false-sharing --threshold 51").ok().says("Below the threshold");
    compare(&both, &job, "--fail-on false-sharing").ok();
    compare(&table, &both, "--format html").ok().says("<h2>Still there</h2>").says("Job.done, Job.total");
}

#[test]
fn the_same_address_with_another_verdict_is_another_finding() {
    let (falsely, truly) = (falsely_shared(HEAP).file(), duel(heap(Samples::intel()), store(HEAP), load(HEAP)).file());
    compare(&truly, &falsely, "--fail-on false-sharing").exits(3).says("Gone: 1 1. TRUE SHARING");
    compare(&falsely, &falsely_shared(HEAP + 256).file(), "").ok().says("Still there: 1").says("have no name");
    compare(&falsely, &falsely, "--comm typo --fail-on false-sharing").exits(4).says("gone may still be there");
    compare(&falsely, &falsely, "--fail-above cycles=5").exits(2).says("Use --fail-on");
    compare(&falsely, &Samples::cycles().repeat(3, load(0)).file(), "").exits(1).says("new has no memory samples");
}

#[test]
fn a_rust_program_may_have_another_name_in_each_recording() {
    let recorded = |mangled: &str, name: &str| {
        let program =
            Program::compile(&format!("long {mangled}[8] __attribute__((aligned(64))) = {{1}}; int main() {{}}"), "")?;
        let (line, samples) = (program.address(mangled), Samples::intel().program(PID, &program).comm(PID, PID, name));
        Some((duel(samples, store(line + 8), load(line)).file(), program))
    };
    let Some((before, _binary)) = recorded("_ZN3old4HITSE", "old") else { return };
    for (mangled, name) in [("_ZN3new4HITSE", "new"), ("_ZN3old4HITSE", "copy")] {
        let (after, _binary) = recorded(mangled, name).unwrap();
        let [new, gone, still_there] = lists(&compare(&before, &after, "--format json").ok());
        assert!(new.is_empty() && gone.is_empty() && still_there[0].ends_with("::HITS"), "{name}: {new:?} {gone:?}");
    }
}
