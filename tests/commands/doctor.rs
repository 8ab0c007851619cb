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
