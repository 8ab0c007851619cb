//! What keeps percache safe to run as root: private files, and workloads that inherit nothing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::support::*;

#[test]
fn a_recording_is_private_whatever_was_there() {
    let (counting, sampling, folder) = (Machine::zen(), Machine::with_pebs(), tempfile::tempdir().unwrap());
    let path = folder.path().join("perf.data");
    for before in [":", "touch perf.data", "echo old >perf.data"] {
        for run in
            [counting.percache("stat record -e cycles"), sampling.sampled("c2c record"), sampling.sampled("mem record")]
        {
            let prelude = format!("umask 0; cd '{}'; rm -f perf.data; {before}", folder.path().display());
            run.args(&["--", "true"]).after_shell(&prelude).ok();
            assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600, "after `{before}`");
        }
    }
}

#[test]
fn a_link_to_nothing_is_not_followed() {
    let output =
        Machine::zen().percache("stat record -e cycles true").after_shell("ln -s elsewhere perf.data").exits(1);
    assert_eq!(output.file("elsewhere"), None);
}

#[test]
fn no_workload_inherits_a_descriptor_mask_affinity_or_limit() {
    const STATE: &str = "ls /proc/self/fd; grep -E 'SigBlk|Cpus_allowed_list' /proc/self/status; ulimit -Sn";
    // The shell clears its own mask, so one of the programs runs without it.
    let probes = [&["sh", "-c", STATE][..], &["grep", "SigBlk", "/proc/self/status"]];
    let (counting, sampling) = (Machine::zen(), Machine::with_pebs());
    let without_caches = Machine::zen().without_cpu_files("cache");
    for probe in probes {
        let alone = Command::new("sh").args(["-c", "ulimit -Sn 50; exec \"$@\"", "sh"]).args(probe).output().unwrap();
        let runs = [
            counting.percache("stat record -a -r 2 --affinity -e r1,r2"),
            counting.percache("summary -o out"),
            without_caches.percache("summary -o out"),
            counting.percache("serve --listen 127.0.0.1:0"),
            sampling.sampled("c2c record"),
            sampling.sampled("mem record -a"),
        ];
        for run in runs {
            let output = run.args(&["--"]).args(probe).after_shell("ulimit -Sn 50").ok();
            let expected = String::from_utf8_lossy(&alone.stdout);
            assert!(
                !output.stdout.is_empty() && output.stdout.replace(&*expected, "").is_empty(),
                "{expected}{output}"
            );
        }
    }
}

#[test]
fn no_report_overwrites_its_recording() {
    let recording = Machine::zen().record("-a -e cycles true").recording();
    for command in ["topology", "stat report", "mem report", "c2c report", "export"] {
        let output = recording.percache(&format!("{command} -i perf.data -o ./perf.data")).exits(2);
        assert_eq!(output.says("would overwrite the recording").bytes("perf.data"), recording.0);
    }
}
