//! When a recording takes its name, and what becomes of the files that had it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::files::{inside, left_by, without_privileges};
use crate::support::*;

/// Waits until the recorder has given its file a name.
const UNTIL_NAMED: &str = "until [ -s perf.data ]; do sleep 0.01; done";

struct Recorders {
    counting: Machine,
    sampling: Machine,
    has_ptrace: bool,
}

impl Recorders {
    fn new() -> Self {
        Self { counting: Machine::zen(), sampling: Machine::with_pebs(), has_ptrace: kernel_allows("sample-ptrace") }
    }

    /// Every recorder, with these flags.
    fn each(&self, flags: &str) -> Vec<Run> {
        let mut runs = vec![self.counting.percache(&format!("stat record -e cycles {flags}"))];
        runs.extend(["c2c", "mem"].map(|tool| self.sampling.sampled(&format!("{tool} record {flags}"))));
        runs.extend(self.has_ptrace.then(|| percache(&format!("c2c record --sampler ptrace {flags}"))));
        runs
    }
}

#[track_caller]
fn assert_readable(bytes: Vec<u8>) {
    Recording(bytes).percache("topology -i perf.data").ok().says("CPU");
}

#[test]
fn a_command_that_cannot_start_costs_no_recording() {
    let recorders = Recorders::new();
    let mut runs = recorders.each("-- ./typo");
    if recorders.has_ptrace {
        let script = "sleep 1 & set -- \"$@\" --pid $! -- ./typo";
        let output = percache("c2c record --sampler ptrace").after_shell(script).exits(1);
        assert!(left_by(&output).is_empty(), "{output}");
    }
    runs.push(recorders.counting.percache("stat record -I 10 -e cycles ./typo"));
    for run in runs {
        let output = run.with_file("perf.data", b"good").with_file("perf.data.old", b"older").exits(1);
        output.says("cannot run './typo'");
        assert_eq!((output.bytes("perf.data"), output.bytes("perf.data.old")), (b"good".into(), b"older".into()));
        assert_eq!(left_by(&output), ["perf.data", "perf.data.old"]);
    }
    recorders.each("-- ./typo").into_iter().for_each(|run| assert!(left_by(&run.exits(1)).is_empty()));
}

#[test]
fn a_disk_without_room_for_the_header_costs_no_recording() {
    for run in Recorders::new().each("-- echo started") {
        let run = run.pmu("LOG", "/dev/null").with_file("perf.data", b"good").after_shell("ulimit -f 1");
        let output = run.exits(1);
        assert_eq!(output.says("cannot write the recording").never_says("started").bytes("perf.data"), b"good");
        assert_eq!(left_by(&output), ["perf.data"]);
    }
}

#[test]
fn a_second_recorder_is_refused_the_name_of_one_that_is_running() {
    let recorders = Recorders::new();
    for long in recorders.each("") {
        let folder = tempfile::tempdir().unwrap();
        let prelude = inside(folder.path(), ":");
        let script = format!("{UNTIL_NAMED}; echo named >&2; until [ -e stop ]; do sleep 0.01; done");
        let mut running = long.script(&script).after_shell(&prelude).start();
        running.wait_for("named");
        for short in recorders.each("-- echo started") {
            short.after_shell(&prelude).exits(1).says("another process is still writing to it").never_says("started");
        }
        fs::write(folder.path().join("stop"), "").unwrap();
        assert_eq!(running.finish().status, 0);
        assert_readable(fs::read(folder.path().join("perf.data")).unwrap());
        assert!(!folder.path().join("perf.data.old").exists());
        recorders.each("-- true").remove(0).after_shell(&prelude).ok();
    }
}

#[test]
fn a_recording_that_loses_its_name_takes_it_back() {
    const AS_PERF_DOES: &str = "mv perf.data perf.data.old; echo other >perf.data";
    let recorders = Recorders::new();
    let twice = format!("{AS_PERF_DOES}; {AS_PERF_DOES}");
    for (meddling, old) in [("rm perf.data", None), (AS_PERF_DOES, Some("other\n")), (&twice, Some("other\n"))] {
        for run in recorders.each("") {
            let output = run.script(&format!("{UNTIL_NAMED}; {meddling}")).ok();
            assert_readable(output.bytes("perf.data"));
            assert_eq!(output.file("perf.data.old").as_deref(), old);
            assert_eq!(left_by(&output).len(), 1 + old.iter().len());
        }
    }
    for run in recorders.each("-o folder/perf.data") {
        let run = run.after_shell("mkdir folder").script(&format!("cd folder; {UNTIL_NAMED}; cd ..; rm -r folder"));
        run.exits(1).says("cannot write the recording to folder/perf.data").never_says("Recorded");
    }
}

#[test]
fn a_link_stays_and_its_target_is_kept_as_old() {
    for run in Recorders::new().each("-o link -- true") {
        let output = run.after_shell("mkdir store; echo good >store/run; ln -s store/run link").ok();
        assert_readable(output.bytes("store/run"));
        assert_eq!(left_by(&output), ["link", "store"]);
        assert_eq!(
            (output.bytes("link"), output.bytes("store/run.old")),
            (output.bytes("store/run"), b"good\n".into())
        );
    }
}

#[test]
fn a_link_to_a_descriptor_is_never_renamed() {
    let recorders = Recorders::new();
    for (number, old) in [(1, "old"), (7, "old"), (1, ""), (7, "")] {
        for run in recorders.each("-o link -- echo printed") {
            let prelude = format!("printf '{old}' >log; ln -s /proc/self/fd/{number} link; exec {number}>>log");
            let output = run.after_shell(&prelude).ok();
            assert_eq!(left_by(output.says("printed")), ["link", "log"]);
            assert_readable(output.bytes("log").strip_prefix(old.as_bytes()).unwrap().to_vec());
        }
    }
}

#[test]
fn a_file_that_cannot_become_old_is_refused_before_the_run() {
    let recorders = Recorders::new();
    let refused = |flags: &str, prelude: &str, status: i32, reason: &str| {
        for run in recorders.each(flags) {
            let output = run.with_file("perf.data", b"good").after_shell(prelude).exits(status);
            assert_eq!(output.says(reason).never_says("started").never_says("Make room").bytes("perf.data"), b"good");
        }
    };
    refused("-- echo started", "mkdir perf.data.old", 1, "cannot be kept as perf.data.old");
    refused("-- sh perf.data.old", "echo 'echo started' >perf.data.old", 2, "the program perf.data.old");
}

#[test]
fn in_a_read_only_folder_only_an_empty_file_is_filled() {
    let (recorders, folder) = (Recorders::new(), tempfile::tempdir().unwrap());
    let Some(unprivileged) = without_privileges() else { return };
    let path = folder.path().join("perf.data");
    let prelude = inside(folder.path(), &format!("chmod 555 .; {unprivileged}"));
    for (first, second) in recorders.each("-- true").into_iter().zip(recorders.each("-- echo started")) {
        fs::write(&path, "").unwrap();
        first.after_shell(&prelude).ok();
        let recording = fs::read(&path).unwrap();
        second.after_shell(&prelude).exits(1).says("cannot be kept as perf.data.old").never_says("started");
        assert!(fs::read(&path).unwrap() == recording);
        assert_readable(recording);
    }
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
}
