use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

/// The task spends 600 ms in the first L3, and 400 ms in the sixth.
const VISITS: &str = "17:600,10:400";
const L1D_MISSES: Code = (RAW, 0xff43);
const FAULTS: Code = (1, 2);
const MIGRATIONS: Code = (1, 4);

fn summary(machine: &Machine, flags: &str) -> Output {
    machine.percache(&format!("summary {flags}")).pmu("VISITS", VISITS).ok()
}

#[track_caller]
fn numbers(rows: &Value, key: &str) -> Vec<f64> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap_or_else(|| panic!("{key} of {row}"))).collect()
}

fn l1d_mpki(cpus: impl IntoIterator<Item = u32> + Clone) -> f64 {
    1e3 * rate(L1D_MISSES, cpus.clone()) / rate(INSTRUCTIONS, cpus)
}

#[track_caller]
fn assert_two_visits(report: &Value) {
    let rows = &report["rows"];
    assert_close(&numbers(rows, "time_share"), &[0.6, 0.4]);
    assert_close(&numbers(rows, "time"), &[0.6, 0.4]);
    assert_close(&numbers(rows, "faults"), &[0.6 * rate(FAULTS, [17]), 0.4 * rate(FAULTS, [10])]);
    assert_close(&numbers(rows, "migrations"), &[0.6 * rate(MIGRATIONS, [17]), 0.4 * rate(MIGRATIONS, [10])]);
    assert_eq!((&rows[1]["scope"], &rows[1]["cpus"]), (&json!("S1-D2-L3-ID10"), &json!(zen_l3_cpus(5))));
    assert_eq!(report["idle"]["count"], 6);
}

#[test]
fn a_command_has_a_row_for_each_cache_that_it_used() {
    let zen4 = Machine::zen4();
    let run = |flags| zen4.percache(&format!("summary {flags} true")).unprivileged().pmu("VISITS", VISITS).ok();
    let report = run("--format json").json();
    assert_two_visits(&report);
    assert_close(&numbers(&report["rows"], "l1d_mpki"), &[l1d_mpki([17]), l1d_mpki([10])]);
    let l3_miss_ratio = |cpu| rate((RAW, 0xdc43), [cpu]) / rate((RAW, 0xde43), [cpu]);
    assert_close(&numbers(&report["rows"], "l3_miss_ratio"), &[17, 10].map(l3_miss_ratio));

    let text = run("");
    text.says("S0-D0-L3-ID0 0-1,16-17 60.0%").says("6 other L3 caches were not used.").fits_the_screen();
    text.says("User space only").says("from core events").says("l3_miss_latency: no value, because");
    run("--cache-id sysfs").says(&format!("S1-D2-L3-ID{} 10-11,26-27 40.0%", ZEN_L3_IDS[5]));
}

#[test]
fn the_report_leads_with_the_worst_cache_and_the_total() {
    // The cache of CPU 14 has almost no time, so it counts in the total but not in the median.
    let zen4 = Machine::zen4();
    let run = |flags| zen4.percache(&format!("summary {flags} true")).pmu("VISITS", "0:400,2:300,4:299,14:1").ok();
    let report = run("--format json").json();
    let (rows, total, worst) = (&report["rows"], &report["total"], &report["worst"]);
    let count = |event| [(0, 0.4), (2, 0.3), (4, 0.299), (14, 0.001)].map(|(cpu, time)| time * rate(event, [cpu]));
    let sum = |event| count(event).iter().sum::<f64>();
    let expected = [1.0, sum(FAULTS), 1e3 * sum(L1D_MISSES) / sum(INSTRUCTIONS)];
    assert_close(&["time", "faults", "l1d_mpki"].map(|key| total[key].as_f64().unwrap()), &expected);

    let rates = numbers(rows, "l3_mpki");
    let median = (rates[1] + rates[2]) / 2.0;
    assert_eq!((&worst["scope"], &worst["figure"]), (&rows[0]["scope"], &json!("l3_mpki")));
    assert_close(
        &["value", "median", "ratio"].map(|key| worst[key].as_f64().unwrap()),
        &[rates[0], median, rates[0] / median],
    );
    run("").says("No cache stands out: the highest L3 MPKI is").says("total 0-31 100.0%").fits_the_screen();
    run("--format html").says("No cache stands out").says("In total");

    let guest = zen4.without_pmus("amd_*").without_pmus("cpu");
    summary(&guest, "true").says("The busiest cache is S0-D0-L3-ID0: its share of the time is 60.0%, 1.5 times");
    guest.percache("summary true").pmu("VISITS", "0:9").ok().never_says("busiest").never_says("total 0-31");
}

#[test]
fn the_command_s_status_is_passed_on_and_the_report_may_go_to_a_file() {
    let output = Machine::zen4().percache("summary -o out").script("exit 7").exits(7);
    assert!(output.stdout.is_empty() && output.file("out").unwrap().contains("L1d MPKI"), "{output}");
}

#[test]
fn a_running_process_is_split_in_the_same_way() {
    let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let output = summary(&Machine::zen4(), &format!("--format json -p {} true", child.id()));
    drop(child.stdin.take());
    child.wait().unwrap();
    assert_two_visits(&output.json());
    assert!(output.opens().iter().any(|open| open.pid == child.id() as i32));
}

#[test]
fn the_whole_machine_uses_the_l3_pmu() {
    let report = Machine::zen4().percache("summary --format json -a true").pmu("COUNTERS", 64).ok().json();
    let rows = report["rows"].as_array().unwrap();
    // On a host with as many CPUs, its own /proc/stat says which caches are idle.
    assert_eq!(rows.len() as u64 + report["idle"]["count"].as_u64().unwrap(), 8);
    for row in rows {
        let cpus: Vec<u32> = serde_json::from_value(row["cpus"].clone()).unwrap();
        let l3_mpki = 1e3 * rate((AMD_L3, 0x0104), [cpus[0]]) / rate(INSTRUCTIONS, cpus.clone());
        let value = |key: &str| row[key].as_f64().unwrap();
        assert_close(&[value("l1d_mpki"), value("l3_mpki")], &[l1d_mpki(cpus.clone()), l3_mpki]);
        if report["time_basis"] == "cycles" {
            assert_close(&[value("time_share")], &[rate(CYCLES, cpus) / rate(CYCLES, 0..32)]);
        }
    }
}

#[test]
fn a_figure_that_is_wider_than_a_cache_has_a_table_of_its_own() {
    let zen = Machine::zen().with_cpu_id("AuthenticAMD-23-31-0");
    let report = summary(&zen, "--format json -a true").json();
    assert_eq!([0, 1].map(|socket| &report["wider"][socket]["scope"]), ["S0", "S1"]);
    assert!(numbers(&report["wider"], "memory_bandwidth").iter().all(|&value| value > 0.0));
    assert!(report["rows"][0].get("memory_bandwidth").is_none());
    summary(&zen, "-a true").says("socket total MB/s S0").fits_the_screen();
}

#[test]
fn a_cgroup_is_named_and_counted_with_core_events() {
    if has_cgroups() {
        let zen4 = Machine::zen4();
        let output = summary(&zen4, "--format json -G / true");
        // The root holds the idle task, so its clock does not say where the work is.
        assert_ne!(output.json()["time_basis"], "running");
        summary(&zen4, "-G / true").says("Caches of cgroup '/'");
    }
    let output = summary(&Machine::zen4().with_cgroups(&[("web", VISITS)]), "--format json -G web true");
    assert_two_visits(&output.json());
    assert_close(&numbers(&output.json()["rows"], "l1d_mpki"), &[l1d_mpki([17]), l1d_mpki([10])]);
    assert!(output.opens().iter().all(|open| open.kind != AMD_L3));
}

#[test]
fn a_hybrid_has_one_row_for_both_kinds_of_core() {
    let output = Machine::hybrid().percache("summary --format json true").pmu("VISITS", "1:750,6:250").ok();
    let both = |config| 0.75 * rate((RAW, config), [1]) + 0.25 * rate((CPU_ATOM, config), [6]);
    assert_close(&numbers(&output.json()["rows"], "l2_miss_ratio"), &[both(0x10d1) / both(0x08d1)]);
}

#[test]
fn a_cache_where_no_counter_ran_keeps_its_row_and_has_no_figures() {
    let zen4 = Machine::zen4();
    let run = |flags| zen4.percache(&format!("summary {flags} true")).pmu("VISITS", "17:600,10:400:starved").ok();
    let report = run("--format json").json();
    assert_two_visits(&report);
    assert_eq!(report["rows"][1]["l1d_mpki"], Value::Null);
    run("").says("40.0% n/a n/a n/a");
}

#[test]
fn without_a_pmu_there_are_still_time_migrations_and_faults() {
    let guest = Machine::zen4().without_pmus("amd_*").without_pmus("cpu");
    let report = summary(&guest, "--format json true").json();
    assert_two_visits(&report);
    assert_eq!(report["absent"].as_array().unwrap().len(), 11);
    let text = summary(&guest, "true");
    text.says("CPUs time migrations faults").says("no value, because there is no core PMU").fits_the_screen();
}

#[test]
fn too_few_descriptors_give_totals_and_the_reason() {
    let zen4 = Machine::zen4();
    let run = zen4.percache("summary --format json").after_shell("ulimit -n 64").pmu("VISITS", "3:1000");
    let output = run.script("echo ran >> log").ok();
    assert_close(&numbers(&output.json()["rows"], "l1d_mpki"), &[l1d_mpki([3])]);
    output.says("These are totals").says("(ulimit -Hn) is 64");
    assert_eq!(output.file("log").unwrap(), "ran\n");
}

#[test]
fn without_caches_there_is_a_row_for_each_socket() {
    let output = summary(&Machine::zen4().without_cpu_files("cache"), "true");
    output.says("S0 0-7,16-23 60.0%").says("The kernel describes no caches");
}

#[test]
fn the_commands_output_stays_out_of_the_json() {
    let output = Machine::zen().percache("summary --format json echo hello").ok();
    assert_eq!((output.json()["schema"].as_u64(), output.stderr.contains("hello")), (Some(1), true));
}

#[test]
fn summary_counts_the_children_that_a_process_has_already_and_stat_says_that_it_does_not() {
    crate::record_kernel::with_busy_grandchild(|parent| {
        let run = |command: &str| Machine::zen().percache(&format!("{command} -p {parent} true")).ok();
        let tasks = |output: &Output| {
            output.opens().iter().map(|open| open.pid).filter(|&id| id > 0).collect::<std::collections::BTreeSet<_>>()
        };
        // Two shells, and a program with three threads.
        assert_eq!(tasks(run("summary").never_says("does not count")).len(), 5);
        let stat = run("stat -e cycles");
        stat.says("-p does not count child processes that are already running").fits_the_screen();
        assert_eq!(Vec::from_iter(tasks(&stat)), [parent as i32]);
    });
}

#[test]
fn a_sampled_run_says_how_much_waits_for_memory_and_what_to_run_next() {
    if !kernel_allows("sample-timer") {
        return;
    }
    let walk = ["perl", "-e", "$s = 'a' x 2e8; $n += vec($s, rand 2e8, 8) for 1..1e6; exit 7"];
    let report = percache("summary --sample always --format json --").args(&walk).exits(7).json();
    assert!(report["cpu_seconds"].as_f64().unwrap() > 0.01, "{report}");
    // On a busy machine a part of the run can be out of sight. A share is then missing, with its reason. The tests in
    // src/commands/waits.rs check the figures themselves, on stored recordings.
    let estimates = &report["estimates"];
    let share = |name: &str| {
        let percent = estimates[format!("{name}_percent")].as_f64();
        assert_eq!(percent.is_none(), estimates[format!("{name}_reason")].is_string(), "{report}");
        percent
    };
    assert!(share("beyond_l2").is_none_or(|percent| percent > 0.0), "{report}");
    assert!(share("contention").is_none_or(|percent| percent == 0.0), "{report}");
    assert!(report["next_command"].as_str().unwrap().starts_with("percache mem -- perl -e '$s = '\\''a"), "{report}");
}

#[test]
fn a_run_that_is_too_short_to_sample_has_no_shares() {
    if !kernel_allows("sample-timer") {
        return;
    }
    let estimates = &percache("summary --sample always --format json true").ok().json()["estimates"];
    assert!(estimates["beyond_l2_percent"].is_null() && estimates["beyond_l2_reason"].is_string(), "{estimates}");
    percache("summary --sample always true").ok().says("too large for L2 n/a:").fits_the_screen();
    // It waits until its input is closed.
    let mut sleeper = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let next = format!("percache mem -p {} -- sleep 0.05", sleeper.id());
    percache(&format!("summary --sample always -p {} sleep 0.05", sleeper.id())).ok().says(&next);
    sleeper.wait().unwrap();
}

#[test]
fn only_a_command_or_a_process_without_a_pmu_is_sampled_unasked() {
    let zen4 = Machine::zen4();
    let report = summary(&zen4, "--format json true").json();
    assert!(report["estimates"].is_null() && report["next_command"].is_null(), "{report}");
    assert_close(&[report["cpu_seconds"].as_f64().unwrap()], &[1.0]);
    zen4.percache("summary --sample always -a true").exits(2).says("is for a command or for --pid");
}
