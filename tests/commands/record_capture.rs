//! What the timer and ptrace store while they record: the right build's accesses, and none of the program's data.
//!
//! These run on the real kernel. They assert on the rows of `export`, which do not need the threads to run in parallel.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use crate::export::Export;
use crate::record_kernel::has_timer;
use crate::support::sampling::{SAMPLE, SWITCH};
use crate::support::*;

const RECORD: &str = "c2c record --sampler timer";

/// Counts in the field `NAME` for a tenth of a second of CPU time. With an argument, it first deletes its own file.
const COUNTER: &str = "#include <time.h>\n#include <unistd.h>\nstruct { long NAME; } totals;\n\
    int main(int count, char **words) { if (count > 1) unlink(words[0]);\n\
    while (clock() < CLOCKS_PER_SEC / 10) for (int i = 0; i < 100000; i++) __sync_fetch_and_add(&totals.NAME, 1); }\n";

fn has_compiler() -> bool {
    let found = Command::new("cc").arg("--version").stdout(Stdio::null()).status().is_ok();
    if !found {
        skip("there is no C compiler");
    }
    found
}

/// Records a script, in whose folder `old` and `new` are two builds of the counter with different field names.
fn record_builds(link_flags: &str, record_flags: &str, script: &str) -> Output {
    let build =
        format!("for name in old new; do cc -O2 -g {link_flags} -DNAME=${{name}}_field -o $name counter.c; done");
    let run = percache(&format!("{RECORD} {record_flags}")).with_file("counter.c", COUNTER.as_bytes());
    run.after_shell(&build).script(script).ok()
}

/// The fields that the samples waited for, in the order in which they first did.
fn fields(recording: &Recording) -> Vec<String> {
    let (rows, mut seen) = (Export::of(recording, "").rows("field"), BTreeSet::new());
    let names = rows.iter().filter_map(|row| row[0].as_str()?.strip_prefix("totals."));
    names.filter(|name| seen.insert(*name)).map(str::to_owned).collect()
}

#[test]
fn a_binary_that_is_deleted_or_replaced_during_the_run_is_read_as_it_was() {
    if !has_timer() || !has_compiler() {
        return;
    }
    for link_flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        for replace in ["mv new app", "cp new app"] {
            let output =
                record_builds(link_flags, "", &format!("cp old app; ./app; {replace}; ./app; rm -f old new app"));
            assert_eq!(fields(&output.recording()), ["old_field", "new_field"], "{link_flags}, {replace}");
        }
        let output = record_builds(link_flags, "", "./old delete-itself");
        assert_eq!(fields(&output.recording()), ["old_field"], "{link_flags}");
    }
}

#[test]
fn a_later_build_without_an_id_never_lends_its_names() {
    if !has_timer() || !has_compiler() {
        return;
    }
    // A pipe stores no names, so they can come only from the file.
    let output = record_builds("-Wl,--build-id=none", "-o -", "./old; echo \"$PWD\" >folder");
    let folder = std::path::PathBuf::from(output.file("folder").unwrap().trim());
    assert_eq!(fields(&output.recording()), ["old_field"]);
    std::fs::copy(folder.join("new"), folder.join("old")).unwrap();
    assert_eq!(fields(&output.recording()), [""; 0]);
    output.recording().percache("export -o out").ok().says("old is another build");
}

#[test]
fn a_server_whose_file_was_upgraded_is_read_as_it_runs() {
    if !has_timer() {
        return;
    }
    let start = format!(
        "cp {} server; ./server 1 until-told >/dev/null 2>&1 & until [ -s started ]; do sleep 0.01; done; \
         cp {} new; mv new server; set -- \"$@\" --pid $! -- sleep 0.5",
        busy_program(),
        threads_program()
    );
    let output = percache(RECORD).after_shell(&start).ok();
    output.write("stop", "");
    wait_until(|| output.file("stopped").is_some());
    let variables = Export::of(&output.recording(), "").rows("variable");
    assert!(variables.iter().any(|row| row[0].as_str().is_some_and(|name| name.ends_with("COUNTERS"))), "{output}");
}

/// Whether a recording has the two markers that `busy 0 secrets 7` holds: on its stack, and in a register.
fn has_secrets(recording: &Recording) -> [bool; 2] {
    let has = |marker: u64| memchr::memmem::find(&recording.0, &(marker + 7).to_ne_bytes()).is_some();
    [0x5354_4143_4b21_2100, 0x5245_4749_5354_2100].map(has)
}

#[test]
fn the_stack_and_the_registers_stay_out_of_the_file_unless_they_are_asked_for() {
    if !has_timer() {
        return;
    }
    let record = |flags: &str| percache(&format!("{RECORD} {flags}")).args(&[busy_program(), "0", "secrets", "7"]).ok();
    assert_eq!(has_secrets(&record("--keep-registers").recording()), [true, true]);
    for flags in ["", "-o -"] {
        let recording = record(flags).recording();
        assert_eq!(has_secrets(&recording), [false, false], "{flags}");
        assert!(recording.percache("c2c report --format json").ok().json()["samples"].as_u64() > Some(100));
    }
    let script =
        format!("{} 0 secrets 7; sleep 0.5; echo done >&2; while kill -0 $PPID; do sleep 0.1; done", busy_program());
    let mut running = percache(RECORD).script(&script).start();
    running.wait_for("done");
    let killed = running.kill().recording();
    assert_eq!(has_secrets(&killed), [false, false]);
    assert!(killed.percache("c2c report --format json").ok().json()["samples"].as_u64() > Some(100));
    percache("mem record --sampler hardware --keep-registers true").exits(2).says("hardware samples hold no registers");
}

#[test]
fn a_recording_takes_at_most_120_bytes_a_sample() {
    if !has_timer() {
        return;
    }
    let recording = percache(RECORD).args(&[busy_program(), "2", "until-used", "1000"]).ok().recording();
    let (bytes, samples) = (recording.0.len(), recording.records(SAMPLE).len());
    assert!(bytes <= 120 * samples && recording.records(SWITCH).is_empty(), "{bytes} bytes for {samples} samples");
}

#[test]
fn raw_and_stored_samples_of_one_program_show_the_same_accesses() {
    if !has_timer() || !has_compiler() {
        return;
    }
    let hottest = |flags| {
        let recording = record_builds("-no-pie", flags, "./old").recording();
        let rows = Export::of(&recording, "").rows("ip address size operation is_atomic field function");
        let count = |row: &&serde_json::Value| rows.iter().filter(|other| other == row).count();
        rows.iter().max_by_key(count).unwrap().clone()
    };
    let stored = hottest("");
    assert_eq!(stored[5], "totals.old_field");
    assert_eq!(stored, hottest("--keep-registers"));
}
