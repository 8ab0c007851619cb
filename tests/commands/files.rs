//! How reports, exports and man pages are written: whole or not at all, and never over something else.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use crate::support::samples::{Samples, load};
use crate::support::*;

/// Each command that writes a report, writing to `out`. Every report is longer than 512 bytes.
fn reports(machine: &Machine) -> Vec<Run> {
    let counts = machine.record("-a -A -e cycles -I 1 --interval-count 2").recording();
    let samples = (0..40).fold(Samples::intel(), |samples, line| samples.add(load(0x7000_0000 + 64 * line))).file();
    let live = ["topology", "list", "doctor", "summary --format json -- true", "stat -a -A -e cycles true"];
    let mut runs: Vec<Run> = live.iter().map(|line| machine.percache(&line_with_output(line))).collect();
    runs.push(machine.percache("stat -o out -a -A -e cycles -I 1 --interval-count 2"));
    runs.push(machine.percache("compare -o out --format html -r 2 -e cycles true true"));
    runs.extend(["stat report -o out", "export -o out"].map(|line| counts.percache(line)));
    runs.extend(["mem report -D -o out", "c2c report --stdio -o out"].map(|line| samples.percache(line)));
    // The fake PMU's own log must not meet a limit on the size of files.
    runs.into_iter().map(|run| run.pmu("LOG", "/dev/null")).collect()
}

fn line_with_output(line: &str) -> String {
    let (command, flags) = line.split_once(' ').unwrap_or((line, ""));
    format!("{command} -o out {flags}")
}

/// What the run has made or left in its folder, apart from the test harness's own files.
pub fn left_by(output: &Output) -> Vec<String> {
    let mut names = output.names();
    names.retain(|name| ![".stdout", ".stderr", ".opens", ".data"].contains(&name.as_str()));
    names.sort();
    names
}

/// A prelude after which file permissions hold for root too. `None` if that cannot be had.
pub fn without_privileges() -> Option<&'static str> {
    const DROP: &str = "set -- setpriv --bounding-set=-all --inh-caps=-all \"$@\"";
    if own_status("CapEff").is_some_and(|mask| mask.bytes().all(|digit| digit == b'0')) {
        return Some(":");
    }
    let works = Command::new("sh").args(["-c", &format!("{DROP}; exec \"$@\""), "sh", "true"]).output();
    if !works.is_ok_and(|output| output.status.success()) {
        skip("root may write anywhere, and setpriv cannot take that away");
        return None;
    }
    Some(DROP)
}

/// A prelude that runs `script` and then percache in a folder that the test can inspect.
pub fn inside(folder: &Path, script: &str) -> String {
    format!("cd '{}'\n{script}", folder.display())
}

#[test]
fn a_full_disk_spares_the_old_report() {
    let machine = Machine::zen();
    for before in [":", "echo old >out", "echo old >out; ln out other"] {
        for run in reports(&machine) {
            let output = run.after_shell(&format!("{before}; ulimit -f 1")).exits(1);
            output.says("cannot write to out").says("Make room");
            assert_eq!(output.file("out").as_deref(), (before != ":").then_some("old\n"), "{output}");
            assert!(left_by(&output).iter().all(|name| ["out", "other", "perf.data"].contains(&name.as_str())));
        }
    }
}

#[test]
fn a_failed_run_leaves_no_file() {
    let (zen, pebs) = (Machine::zen(), Machine::with_pebs());
    let runs = [
        zen.percache("stat -o out -e cycles ./typo"),
        zen.percache("stat -o out --append -e cycles ./typo"),
        zen.percache("stat -o out -I 10 -e cycles ./typo"),
        zen.percache("stat -o out --format html -e cycles ./typo"),
        zen.percache("summary -o out ./typo"),
        zen.percache("compare -o out -e cycles true false"),
        pebs.sampled("c2c -o out -- ./typo"),
        pebs.sampled("mem -o out -- ./typo"),
    ];
    for run in runs {
        let output = run.exits(1);
        assert!(left_by(&output).is_empty(), "{output}");
    }
}

#[test]
fn a_killed_run_leaves_nothing_but_the_old_report() {
    let zen = Machine::zen();
    for (command, before) in [("summary", ":"), ("summary", "echo old >out"), ("stat -e cycles", ":")] {
        let run = zen.percache(&format!("{command} -o out")).after_shell(before);
        let mut running = run.script("echo started >&2; while kill -0 $PPID; do sleep 0.05; done").start();
        running.wait_for("started");
        let output = running.kill();
        let expected = (before != ":").then_some("old\n");
        assert_eq!((output.file("out").as_deref(), left_by(&output).len()), (expected, expected.iter().len()));
    }
}

#[test]
fn a_report_that_is_added_in_part_is_taken_back() {
    let zen = Machine::zen();
    let run = zen.percache("stat -x, -o out --append -e cycles true").pmu("LOG", "/dev/null");
    let old = "x".repeat(500);
    let output = run.with_file("out", old.as_bytes()).after_shell("ulimit -f 1").exits(1);
    assert_eq!(output.file("out").unwrap(), old);

    let run = zen.percache("stat -x, -o out -C 0 -I 1 -e cycles").pmu("LOG", "/dev/null");
    let rows = run.after_shell("ulimit -f 1").exits(1).file("out").unwrap();
    assert!(rows.ends_with("100.00,,\n"), "{rows}");
}

#[test]
fn intervals_can_be_followed_and_no_other_run_takes_their_file() {
    let zen = Machine::zen();
    for before in [":", "echo old >out"] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let prelude = inside(folder.path(), before);
        let running = zen.percache("stat -x, -o out -C 0 -I 5 -e cycles").after_shell(&prelude).start();
        let rows = || fs::read_to_string(&path).unwrap_or_default().matches(",cycles,").count();
        wait_until(|| rows() > 2);
        let (file, seen) = (fs::metadata(&path).unwrap().ino(), rows());
        let second = zen.percache("stat -o out -e cycles echo started").after_shell(&inside(folder.path(), ":"));
        second.exits(1).says("another process is still writing to it").never_says("started");
        wait_until(|| rows() > seen);
        running.signal("INT");
        running.finish();
        assert!(fs::metadata(&path).unwrap().ino() == file && fs::read(&path).unwrap().starts_with(b"# started on"));
    }
    let early = zen.percache("stat -o out -I 600000 -e cycles").script("until [ -e out ]; do sleep 0.01; done");
    early.ok();
}

#[test]
fn a_report_spares_a_recording_that_was_begun_during_its_run() {
    let (zen, folder) = (Machine::zen(), tempfile::tempdir().unwrap());
    let prelude = inside(folder.path(), ":");
    let summary = zen.percache("summary -o out").script("echo started >&2; until [ -e out ]; do sleep 0.01; done");
    let mut summary = summary.after_shell(&prelude).start();
    summary.wait_for("started");
    let recorder = zen.percache("stat record -o out -C 0 -e cycles").after_shell(&prelude).start();
    assert_eq!(summary.finish().says("another process is still writing to it").status, 1);
    recorder.signal("INT");
    recorder.finish();
    Recording(fs::read(folder.path().join("out")).unwrap()).report("").ok().says("12,000 cycles");
}

#[test]
fn no_report_replaces_a_recording() {
    let (zen, pebs) = (Machine::zen(), Machine::with_pebs());
    let recording = zen.record("-e cycles true").recording();
    let mut runs = reports(&zen);
    runs.push(zen.percache("stat -o out --append -e cycles echo started"));
    runs.push(zen.percache("tables status -o out"));
    runs.extend(["c2c -o out -- echo started", "mem -o out -- echo started"].map(|line| pebs.sampled(line)));
    for run in runs {
        let output = run.with_file("out", &recording.0).exits(2);
        output.says("would overwrite a recording").says("add `record`").never_says("started").fits_the_screen();
        assert!(output.bytes("out") == recording.0);
    }
}

#[test]
fn no_output_replaces_the_program() {
    let (zen, pebs) = (Machine::zen(), Machine::with_pebs());
    let prelude = "mkdir bin; echo 'echo started' >bin/plain; printf '#!/bin/sh\\necho started\\n' >bin/script
        cp \"$(command -v env)\" bin/elf; chmod +x bin/*; ln -s bin/plain link; cp -r bin saved; PATH=$PATH:$PWD/bin";
    let cases = [
        ("bin/plain", "bin/plain"),
        ("link", "plain"),
        ("bin/plain", "env sh -e bin/plain"),
        ("bin/script", "env script"),
        ("bin/elf", "timeout 60 elf echo started"),
    ];
    for (victim, command) in cases {
        let counting = ["stat", "stat record", "summary"].map(|tool| zen.percache(tool));
        let sampling = ["c2c", "mem", "c2c record", "mem record"].map(|tool| pebs.sampled(tool));
        let words: Vec<&str> = ["-o", victim, "--"].into_iter().chain(command.split(' ')).collect();
        let compare = zen.percache("compare -o").args(&[victim, "true", &format!("{command} first")]);
        for run in counting.into_iter().chain(sampling).map(|run| run.args(&words)).chain([compare]) {
            let output = run.after_shell(prelude).exits(2);
            output.says("would overwrite").says("program").never_says("started");
            for name in ["plain", "script", "elf"] {
                assert!(output.bytes(&format!("bin/{name}")) == output.bytes(&format!("saved/{name}")), "{output}");
            }
        }
    }
    // An argument that only has the name of the output is no program.
    zen.percache("stat -o bench -e cycles echo bench").with_file("bench", b"old").ok();
}

#[test]
fn no_report_replaces_the_baseline() {
    let (pebs, samples) = (Machine::with_pebs(), Samples::intel().add(load(0x7000_0000)).file());
    let flags = "--fail-on false-sharing --baseline known -o ./known";
    for run in [samples.percache(&format!("c2c report {flags}")), pebs.sampled(&format!("c2c {flags} -- true"))] {
        let output = run.with_file("known", b"stats.hits\n").exits(2);
        assert_eq!(output.says("would overwrite the baseline").file("known").unwrap(), "stats.hits\n");
    }
}

#[test]
fn links_are_followed_and_stay_links() {
    let machine = Machine::zen();
    for target in ["echo old >folder/target", ":"] {
        for run in reports(&machine) {
            let prelude = format!("mkdir folder; {target}; ln -s target folder/link; ln -s folder/link out");
            let output = run.after_shell(&prelude).run();
            // Like a recording, an export is private, and is not made wherever a stray link points.
            if target == ":" && output.to_string().starts_with("`percache export") {
                assert_eq!((output.says("does not exist").status, output.file("folder/target")), (1, None));
                continue;
            }
            assert!(output.status == 0 && output.bytes("folder/target").len() > 512, "{output}");
            output.write("folder/target", "changed");
            assert_eq!(output.file("out").unwrap(), "changed");
        }
    }
    machine.percache("topology -o out").after_shell("ln -s out out").exits(1).says("Too many levels");
    machine.percache("topology -o absent/").exits(1).says("Is a directory");
}

#[test]
fn a_descriptor_is_written_where_it_stands() {
    let machine = Machine::zen();
    for number in [1, 7] {
        for run in reports(&machine) {
            let prelude = format!("echo old >log; ln -s /proc/self/fd/{number} out; exec {number}>>log");
            let log = run.after_shell(&prelude).ok().bytes("log");
            assert!(log.starts_with(b"old\n") && log.len() > 512);
        }
    }
    let same_file = machine.percache("stat -o log -e cycles echo started").after_shell("exec >log").ok();
    let log = same_file.file("log").unwrap();
    assert!(log.starts_with("started\n") && log.contains("cycles"), "{log}");

    let input = machine.percache("topology -o /proc/self/fd/7").with_file("in", b"old").after_shell("exec 7<in");
    assert_eq!(input.exits(1).says("descriptor 7 is not open for writing").file("in").unwrap(), "old");
}

#[test]
fn a_fifo_gets_the_report_and_stays_a_fifo() {
    let pebs = Machine::with_pebs();
    for run in [pebs.percache("topology -o out"), pebs.sampled("c2c --stdio -o out -- true").pmu("SAMPLES", 300)] {
        let output = run.after_shell("mkfifo out; (cat out >copy; test -p out && : >done) &").ok();
        wait_until(|| output.file("done").is_some());
        assert!(output.bytes("copy").len() > 100, "{output}");
    }
}

#[test]
fn a_replaced_report_keeps_its_mode_its_other_names_and_its_readers() {
    let (machine, folder) = (Machine::zen(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name);
    let write =
        |script: &str| drop(machine.percache("topology -o out").after_shell(&inside(folder.path(), script)).ok());
    let mode = || fs::metadata(path("out")).unwrap().mode() & 0o777;
    write("umask 027");
    let report = fs::read_to_string(path("out")).unwrap();
    assert_eq!(mode(), 0o640);
    write("echo old >out; chmod 604 out");
    assert_eq!(mode(), 0o604);
    for old in ["echo old", "seq 100000"] {
        write(&format!("{old} >out; ln -f out other"));
        assert_eq!(fs::read_to_string(path("other")).unwrap(), report);
    }
    fs::remove_file(path("other")).unwrap();
    // As a Python program does with the NamedTemporaryFile that it gives to -o.
    for old in ["", "old"] {
        fs::write(path("out"), old).unwrap();
        let held = fs::File::open(path("out")).unwrap();
        write(":");
        assert_eq!(std::io::read_to_string(held).unwrap(), report);
    }
}

#[test]
fn it_is_the_file_that_must_be_writable_and_not_its_folder() {
    let (machine, folder) = (Machine::zen(), tempfile::tempdir().unwrap());
    let Some(unprivileged) = without_privileges() else { return };
    let (locked, target) = (folder.path().join("locked"), folder.path().join("locked/target"));
    fs::create_dir(&locked).unwrap();
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&locked, fs::Permissions::from_mode(0o555)).unwrap();
    for run in reports(&machine) {
        fs::write(&target, "old").unwrap();
        run.after_shell(&format!("ln -s '{}' out; {unprivileged}", target.display())).ok();
        assert!(fs::metadata(&target).unwrap().len() > 512);
    }
    fs::set_permissions(&locked, fs::Permissions::from_mode(0o755)).unwrap();
    for run in reports(&machine) {
        let output = run.after_shell(&format!("echo old >out; chmod 444 out; {unprivileged}")).exits(1);
        assert_eq!(output.says("Permission denied").file("out").unwrap(), "old\n");
    }
}

#[test]
fn a_full_disk_spares_the_old_man_pages() {
    let output = percache("man .").with_file("percache-summary.1", b"old").after_shell("ulimit -f 1").exits(1);
    assert_eq!(output.says("File too large").file("percache-summary.1").unwrap(), "old");
    assert_eq!(left_by(&output), ["percache-summary.1"]);
}
