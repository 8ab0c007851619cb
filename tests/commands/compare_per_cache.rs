//! `compare --per-cache`.

use serde_json::{Value, json};

use crate::compare::{names, row};
use crate::support::*;

const FIRST: &str = "cycles on S0-D0-L3-ID0";
const SIXTH: &str = "cycles on S1-D2-L3-ID10";

fn means(table: &Value, name: &str) -> [f64; 2] {
    ["before", "after"].map(|side| row(table, name)[side]["mean"].as_f64().unwrap())
}

#[test]
fn two_commands_get_a_row_for_each_cache_that_they_used() {
    let zen4 = Machine::zen4();
    let run = |flags: &str| {
        let line = format!("compare -r 3 -e cycles,user_time {flags} true true");
        zen4.percache(&line).pmu("VISITS", "17:600,10:400")
    };
    let report = run("--per-cache --format json").ok().json();
    let caches = &report["per_cache"];
    assert_eq!((names(caches), &caches["confidence"]), (vec![FIRST, SIXTH], &json!(99.5)));
    assert_eq!(row(caches, SIXTH)["scope"], "S1-D2-L3-ID10");
    let [first, sixth] = [0.6 * rate(CYCLES, [17]), 0.4 * rate(CYCLES, [10])];
    assert_close(
        &[means(caches, FIRST), means(caches, SIXTH), means(&report, "cycles")].concat(),
        &[first, first, sixth, sixth, first + sixth, first + sixth],
    );

    run("--per-cache=L2").ok().says("cycles on S0-D0-L2-ID1").says("99.5% interval").fits_the_screen();
    run("--per-cache --format html").ok().says("Changes for each cache").says(SIXTH);
    run("--per-cache=L4").exits(1).says("no L4 cache");
    assert!(run("--format json").ok().json().get("per_cache").is_none());
}

#[test]
fn work_that_moved_to_another_cache_shows_there_and_does_not_fail_the_gate() {
    let zen4 = Machine::zen4();
    let record = |flags: &str, visits| {
        zen4.percache(&format!("stat record -r 3 -e cycles {flags} true")).pmu("VISITS", visits).ok().recording()
    };
    let (before, after) = (record("--per-cache", "17:900,10:100"), record("--per-cache", "17:100,10:900"));
    let run = |after: &Recording, flags: &str| {
        before.percache(&format!("compare --per-cache {flags} perf.data after.data")).with_file("after.data", &after.0)
    };
    let caches = &run(&after, "--format json").ok().json()["per_cache"];
    assert_close(
        &[FIRST, SIXTH].map(|name| row(caches, name)["change"]["percent"].as_f64().unwrap()),
        &[-800.0 / 9.0, 800.0],
    );
    run(&after, "--fail-above cycles=50%").ok().says("The gate judges only the totals.");
    run(&record("", "17:900"), "").exits(1).says("after.data").says("Record with -a, or with a grouping");
}

#[test]
fn recordings_at_intervals_give_rates_for_each_cache() {
    let recording = Machine::zen4().record("-a -e cycles -I 1 --interval-count 4").recording();
    let report = recording.percache("compare --per-cache --format json perf.data perf.data").ok().json();
    let caches = &report["per_cache"];
    let sum: f64 = names(caches).into_iter().map(|name| means(caches, name)[0]).sum();
    assert_eq!((names(caches).len(), &caches["per"]), (8, &json!("second")));
    assert_close(&[sum], &means(&report, "cycles")[..1]);
}
