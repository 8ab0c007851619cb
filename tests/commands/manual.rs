//! The manual's examples run, in the order of their page, on a fake machine with stand-ins for the workloads.

use std::fs;
use std::process::{Command, Stdio};

use crate::support::*;

/// These need a terminal, a client, a server, a signal, a file from elsewhere or several seconds. Their commands' own tests give
/// them those.
const LEFT_OUT: [&str; 7] = [
    "percache top",
    "percache serve",
    "percache tables",
    "# Ctrl-C",
    "topology --measure",
    "percache completions",
    "--debuginfod",
];

const STAND_INS: &str = r#"
    mkdir -p bin fleet && : >known-sharing.txt
    for program in server old new bin/make bin/cargo bin/java bin/sleep; do printf '#!/bin/sh\n' >$program && chmod +x $program; done
    PATH=$PWD/bin:$PATH
    sudo() { "$@"; }
    percache() { case $1 in mem | c2c) sh sampled "$@" ;; *) sh counted "$@" ;; esac; }
"#;

fn examples(page: &str) -> Vec<&str> {
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let is_run = |line: &&str| {
        line.trim_start_matches("sudo ").starts_with("percache ") && !LEFT_OUT.iter().any(|part| line.contains(part))
    };
    blocks.flat_map(str::lines).filter(is_run).collect()
}

#[test]
fn the_examples_run() {
    let (counting, sampling, mut run) = (Machine::zen(), Machine::with_pebs(), 0);
    for path in glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/*.md")).unwrap().map(Result::unwrap) {
        let (page, folder) = (fs::read_to_string(&path).unwrap(), tempfile::tempdir().unwrap());
        for (name, program) in [
            ("counted", counting.percache("").pmu("AFFINITY", "0-1")),
            ("sampled", sampling.sampled("").pmu("SAMPLES", 200)),
        ] {
            let script = format!("{} \"$@\"", program.into_script(folder.path()).trim_end());
            fs::write(folder.path().join(name), script).unwrap();
        }
        // Some examples read what another tool or page has recorded.
        let earlier = if page.contains("perf record -e") {
            "percache c2c record ./server"
        } else {
            "percache stat record -a -M cache ./server"
        };
        for line in Some(earlier).filter(|_| !examples(&page).is_empty()).into_iter().chain(examples(&page)) {
            let script = format!("{STAND_INS}\n{}", line.replace("4210", "$$"));
            let mut shell = Command::new("timeout");
            let output =
                shell.args(["60", "sh", "-c", &script]).current_dir(&folder).stdin(Stdio::null()).output().unwrap();
            // The fake sampler's samples always fail a gate.
            let is_gate = line.contains("--fail-on") || line.contains("--self-test");
            let complaint = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.code() == Some(if is_gate { 3 } else { 0 }),
                "{}: {line}\n{}\n{complaint}",
                path.display(),
                output.status
            );
            run += 1;
        }
    }
    assert!(run > 40, "only {run} examples were found");
}
