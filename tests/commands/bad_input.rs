//! Each mistake gets its own message, with the fix, and the command never starts.

use crate::support::*;

fn paranoid() -> Option<i32> {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
}

#[test]
fn a_misspelt_event_gets_the_nearest_names() {
    let zen = Machine::zen();
    let cases = [
        ("instrucions", "instructions"),
        ("l3_lookup_state.all_l3_req_types", "l3_lookup_state.all_l3_req_typs"),
        ("cpu/evnt=1/", "event"),
        ("amd_l4/event=1/", "amd_l3"),
    ];
    for (typed, meant) in cases {
        let output = zen.percache(&format!("stat -e {typed} echo started")).exits(2);
        assert_eq!(output.says(&format!("Did you mean {meant}")).stdout, "");
    }
}

#[test]
fn an_event_of_another_cpu_is_called_that() {
    Machine::zen().percache("stat -e mem_load_retired.l3_miss true").exits(2).says("another CPU").says("amdzen1");
}

#[test]
fn a_missing_driver_is_named() {
    let zen = Machine::zen().without_pmus("amd_*");
    for event in ["l3_lookup_state.all_l3_req_typs", "amd_l3/event=4/"] {
        zen.percache(&format!("stat -a -e {event} true")).exits(1).says("amd_l3").says("modprobe amd_uncore");
    }
}

#[test]
fn a_cache_level_that_the_machine_lacks_is_refused() {
    let output = Machine::zen().percache("stat -a --per-cache=L4 -e cycles echo started").exits(1);
    assert_eq!(output.says("no L4 cache").says("L1, L2, L3").stdout, "");
    let bare = Machine::zen().without_cpu_files("cache");
    bare.percache("stat --per-cache -e cycles true").exits(1).says("no caches").says("--per-core");
}

#[test]
fn a_group_too_large_for_the_counters_is_refused() {
    let output = Machine::zen().percache("stat -e {r1,r2,r3} true").pmu("COUNTERS", 2).exits(1);
    output.says("too large").says("first 2 events").says(":W");
}

#[test]
fn a_group_too_large_is_refused_for_an_ordinary_user_too() {
    let zen = Machine::zen();
    zen.percache("stat -e {r1,r2,r3} true").unprivileged().pmu("COUNTERS", 2).exits(1).says("too large");
}

#[test]
fn too_few_descriptors_names_the_limit() {
    let output = Machine::zen().percache("stat -a -e r1,r2,r3 true").after_shell("ulimit -n 64").exits(1);
    output.says("too few file descriptors").says("is 64").says("prlimit").never_says("not supported");
}

#[test]
fn too_little_privilege_names_the_setting() {
    let zen = Machine::zen();
    let cases = [("-a -e cycles", 0), ("-e amd_l3/event=4/", 0), ("-e cycles:k", 1)];
    for (flags, needed) in cases {
        let output = zen.percache(&format!("stat {flags} true")).unprivileged().exits(1);
        // The advice follows the real setting, which no test can change.
        match paranoid() {
            Some(level) if level > needed => output.says(&format!("sudo sysctl kernel.perf_event_paranoid={needed}")),
            Some(_) => output.says("sudo"),
            None => output.says("CONFIG_PERF_EVENTS"),
        };
    }
}

#[test]
fn a_seccomp_filter_is_named_with_the_container_flag() {
    if own_status("Seccomp").is_none() {
        return skip("this kernel has no seccomp");
    }
    let zen = Machine::zen();
    zen.percache("stat -e task-clock true").pmu("SECCOMP", 1).exits(1).says("seccomp").says("--cap-add PERFMON");
}

#[test]
fn a_run_in_which_nothing_could_be_counted_fails() {
    let zen = Machine::zen();
    zen.percache("stat -e cycles true").pmu("VISITS", "0:10:starved").exits(1).says("nothing was counted");
    zen.percache("stat -C 99 -e cycles true").exits(1).says("CPU 99").says("0-31");
    let guest = zen.without_pmus("cpu");
    guest.percache("stat -e cycles true").exits(1).says("no core PMU").says("task-clock");
    guest.percache("stat -e cycles,task-clock true").ok().says("<not supported> cycles");
}

#[test]
fn a_hybrid_run_in_which_nothing_could_be_counted_fails() {
    let hybrid = Machine::hybrid();
    hybrid
        .percache("stat -e cycles true")
        .pmu("VISITS", "0:10:starved,4:10:starved")
        .exits(1)
        .says("nothing was counted");
}

#[test]
fn no_refusal_is_a_bare_errno() {
    use libc::{E2BIG, EACCES, EBUSY, EINVAL, ENODEV, ENOENT, ENOSPC, ENOSYS, EOPNOTSUPP, EPERM};
    let zen = Machine::zen();
    for errno in [EPERM, ENOENT, E2BIG, EACCES, EBUSY, ENODEV, EINVAL, ENOSPC, ENOSYS, EOPNOTSUPP] {
        let output = zen.percache("stat -e r76 echo started").pmu("ERRNO", errno).exits(1);
        assert_eq!(output.says("Cannot count r76").never_says("os error").stdout, "");
    }
}

#[test]
fn malformed_events_are_usage_errors() {
    let zen = Machine::zen();
    for event in ["{cycles", "cycles}", "{}", "cpu/event=1", "cpu/umask=0x100/", "cycles:z", "cycles,,cs", "mem:x", "é"]
    {
        let output = zen.percache(&format!("stat -e {event} echo started")).exits(2);
        assert_eq!(output.says(event).stdout, "");
    }
}

#[test]
fn wrong_and_unsupported_flags_are_refused_by_name() {
    let zen = Machine::zen();
    let cases = [
        ("--per-cach=L9", "L1, L2, L3 and L4"),
        ("--per-cahce", "--per-cache"),
        ("-C 3-1", "3-1"),
        ("--interval-count 2", "--interval-print"),
        ("--table", "-r"),
        ("-D -1", "--control"),
        ("--control pipe:3", "fifo:PATH"),
        ("--cputype atom", "atom"),
        ("--filter pid==1", "tracepoint"),
        ("--bpf-counters", "needs BPF"),
        ("--pfm-events x", "needs libpfm"),
        ("--record-tpebs", "needs TPEBS"),
        ("--iostat", "--iostat is not supported"),
    ];
    for (flags, phrase) in cases {
        zen.percache(&format!("stat -e cycles {flags} -- true")).exits(2).says(phrase);
    }
}

#[test]
fn a_process_that_does_not_exist_is_named() {
    // Above the largest pid_max.
    Machine::zen().percache("stat -e cycles -p 99999999").exits(1).says("no process 99999999");
}

#[test]
fn a_control_descriptor_that_is_not_open_is_called_that() {
    let zen = Machine::zen();
    zen.percache("stat --control fd:7 -e cycles true").after_shell("exec 7>&-").exits(1).says("7 is not open");
}

#[test]
fn a_format_that_would_go_nowhere_is_refused() {
    let zen = Machine::zen();
    zen.percache("stat record --format html -o page.html true").exits(2).says("percache stat report --format html");
}

#[test]
fn a_prefix_keeps_its_meaning_when_a_longer_flag_joins_it() {
    Machine::zen().percache("stat --co fifo:absent true").exits(1).says("absent");
}
