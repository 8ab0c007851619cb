//! The manual's examples run, in the order of their page, on a fake machine with stand-ins for the workloads.

mod links;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::*;

/// An example that contains one of these cannot run here. The tests of each command provide what it needs.
const LEFT_OUT: [&str; 9] = [
    "percache top",       // needs a terminal
    "percache serve",     // needs a client
    "tables import",      // needs a file to import
    "tables remove",      // needs an earlier import
    "# Ctrl-C",           // needs a signal
    "topology --measure", // takes several seconds
    "--debuginfod",       // needs a server
    "--type Order",       // needs a program with that type
    "-G tenants/",        // needs that cgroup
];

const STAND_INS: &str = r#"
    mkdir -p bin fleet && : >known-sharing.txt
    for program in server old new bench pages bin/make bin/cargo bin/java bin/node bin/sleep; do
        [ -e $program ] || { printf '#!/bin/sh\n' >$program && chmod +x $program; }
    done
    PATH=$PWD/bin:$PATH HOME=$PWD
    sudo() { "$@"; }
    percache() { case $1 in mem | c2c) sh sampled "$@" ;; *) sh counted "$@" ;; esac; }
    perf() { percache c2c record ./server; }
    source() { cat; }
"#;

/// The commands of a page: the lines of its `sh` blocks, and the lines after a `$ ` prompt in its other blocks.
fn examples(page: &str) -> Vec<&str> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let commands = blocks.flat_map(|(language, body)| {
        body.lines().filter_map(move |line| if language == "sh" { Some(line) } else { line.strip_prefix("$ ") })
    });
    let is_run = |line: &&str| {
        let command = line.trim_start_matches("sudo ");
        (command.starts_with("percache ") || command.starts_with("perf record "))
            && !LEFT_OUT.iter().any(|part| line.contains(part))
    };
    commands.filter(is_run).collect()
}

fn allowed_statuses(line: &str) -> &'static [i32] {
    if line.contains("c2c --fail-on") || line.contains("--self-test") {
        // The fake sampler's samples always show false sharing.
        &[3]
    } else if line.contains("--fail-") {
        // The outcome of these gates depends on a workload that is only a stand-in here.
        &[0, 3, 4]
    } else {
        &[0]
    }
}

/// Runs one example in `folder`, and says what went wrong.
fn failure_of(line: &str, folder: &Path) -> Option<String> {
    let script = format!("{STAND_INS}\n{}", line.replace("4210", "$$"));
    let mut shell = Command::new("timeout");
    let output = shell.args(["60", "sh", "-c", &script]).current_dir(folder).stdin(Stdio::null()).output().unwrap();
    let is_allowed = output.status.code().is_some_and(|status| allowed_statuses(line).contains(&status));
    (!is_allowed).then(|| format!("{line}\n{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn the_examples_run() {
    let (counting, sampling) = (Machine::zen(), Machine::with_pebs());
    let (mut failures, mut run) = (Vec::new(), 0);
    for path in links::files("README.md docs/**/*.md") {
        let (page, folder) = (fs::read_to_string(&path).unwrap(), tempfile::tempdir().unwrap());
        for (name, program) in [
            ("counted", counting.percache("").pmu("AFFINITY", "0-1")),
            ("sampled", sampling.sampled("").pmu("SAMPLES", 200)),
        ] {
            let script = format!("{} \"$@\"", program.into_script(folder.path()).trim_end());
            fs::write(folder.path().join(name), script).unwrap();
        }
        for line in examples(&page) {
            failures.extend(failure_of(line, folder.path()).map(|failure| format!("{}: {failure}", path.display())));
            run += 1;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(run > 70, "only {run} examples were found");
}
