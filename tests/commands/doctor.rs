use crate::support::*;

#[test]
fn root_can_count_everything_on_a_whole_machine() {
    let output = Machine::zen().percache("doctor --format json").ok();
    for name in ["count-user", "count-kernel", "count-cpus", "hardware", "uncore", "sample-timer"] {
        assert!(output.check(name).0, "{name}: {output}");
    }
    assert_eq!([output.check("event-table").1, output.check("caches").1], ["amdzen1", "8 L3"]);
    assert_eq!(output.json()["schema"], 1);
}

#[test]
fn an_ordinary_user_can_count_only_their_own_programs() {
    let output = Machine::zen().percache("doctor --format json").unprivileged().ok();
    let works = ["count-user", "hardware", "count-kernel", "count-cpus", "uncore"].map(|name| output.check(name).0);
    assert_eq!(works, [true, true, false, false, false]);
}

#[test]
fn each_gap_comes_with_its_fix() {
    let zen = Machine::zen().without_pmus("amd_*").without_cpu_files("cache/index*/id");
    let output = zen.percache("doctor").after_shell("ulimit -n 64").ok();
    output.says("sudo modprobe amd_uncore").says("without instance IDs").says("--ulimit nofile=");
    assert!(output.stdout.lines().all(|line| line.chars().count() <= 100), "{output}");
}

#[test]
fn a_seccomp_filter_is_named() {
    if own_status("Seccomp").is_none() {
        return skip("this kernel has no seccomp");
    }
    let (works, detail) = Machine::zen().percache("doctor --format json").pmu("SECCOMP", 1).ok().check("count-user");
    assert!(!works && detail.contains("--cap-add PERFMON"), "{detail}");
}

fn trial(output: &Output, name: &str) -> (String, String) {
    let report = output.json();
    let trial = report["trials"].as_array().unwrap().iter().find(|trial| trial["name"] == name).unwrap();
    ["outcome", "detail"].map(|key| trial[key].as_str().unwrap().to_owned()).into()
}

#[test]
fn the_self_test_is_not_fooled_by_simulated_counts() {
    let zen = Machine::zen4().with_cpu_files("cache/index3/size", "4096K");
    let output = zen.percache("doctor --self-test --format json").exits(3);
    let (outcome, detail) = trial(&output, "misses-memory");
    assert!(outcome == "disagrees" && detail.contains("expected 0.5 to 2"), "{output}");
    assert_eq!(trial(&output, "sharing-hardware").0, "not-tested");
}

#[test]
fn a_self_test_that_can_test_nothing_says_why_and_does_not_pass() {
    if std::process::Command::new("taskset").arg("--version").output().is_err() {
        return skip("taskset is not installed");
    }
    let first_cpu = own_status("Cpus_allowed_list").unwrap().split([',', '-']).next().unwrap().to_owned();
    let zen = Machine::zen().without_cpu_files("cache");
    let output =
        zen.percache("doctor --self-test").after_shell(&format!("taskset -pc {first_cpu} $$ >/dev/null")).exits(4);
    output
        .says("too few cache sizes")
        .says("it takes two CPUs")
        .says("Agree: 0. Disagree: 0. Not tested: 4.")
        .fits_the_screen();
}

#[test]
fn every_error_that_it_explains_points_to_it() {
    const POINTER: &str = "`percache doctor`";
    let (zen, bare) = (Machine::zen(), Machine::zen().without_pmus("amd_*").without_cpu_files("cache"));
    let runs = [
        zen.percache("stat -a -e cycles true").unprivileged(),
        zen.percache("summary -a true").unprivileged(),
        zen.percache("summary --neighbours true").unprivileged(),
        zen.percache("serve --listen 127.0.0.1:0").unprivileged(),
        zen.percache("compare -e cycles true true").pmu("ERRNO", 13),
        zen.percache("stat -a -e cycles true").after_shell("ulimit -n 20"),
        zen.percache("mem --sampler hardware true"),
        zen.percache("c2c true").pmu("ERRNO", 13),
        bare.percache("stat -a -e amd_l3/event=1/ true"),
        bare.percache("stat --per-cache -e cycles true"),
        percache("topology").env("SYSFS_PATH", "absent"),
        percache("stat -e l3_misses true").env("PERF_CPUID", "Unknown-1-1-1"),
    ];
    for run in runs {
        let output = run.exits(1);
        assert_eq!(output.stderr.matches(POINTER).count(), 1, "{output}");
    }
    zen.percache("stat -e cycles ./absent").exits(1).never_says(POINTER);
}
