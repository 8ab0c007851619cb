//! `place`: the placements of described machines, and experiments on this one.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::html::page;
use crate::support::*;

fn numbers(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|number| number.as_u64().unwrap()).collect()
}

fn placements(report: &Value) -> &Vec<Value> {
    report["placements"].as_array().unwrap()
}

fn named<'a>(report: &'a Value, name: &str) -> &'a Value {
    placements(report).iter().find(|placement| placement["name"] == name).unwrap_or_else(|| panic!("{name}: {report}"))
}

/// Each placement as `name=0,1`, with those that have the same CPUs after a slash. `unpinned` has only their number.
fn listed(report: &Value) -> String {
    let one = |placement: &Value| {
        let names = [&placement["name"]].into_iter().chain(placement["same_as"].as_array().unwrap());
        let names = Vec::from_iter(names.map(|name| name.as_str().unwrap())).join("/");
        match numbers(&placement["cpus"]) {
            cpus if names.starts_with("unpinned") => format!("{names}:{}", cpus.len()),
            cpus => format!("{names}={}", Vec::from_iter(cpus.iter().map(u64::to_string)).join(",")),
        }
    };
    Vec::from_iter(placements(report).iter().map(one)).join(" ")
}

fn dry_run(machine: &Machine, allowed: &str, flags: &str) -> String {
    let run = |format: &str| machine.percache(&format!("place --dry-run {flags} {format}")).pmu("AFFINITY", allowed);
    run("").ok().says("would be tried").fits_the_screen();
    listed(&run("--format json").ok().json())
}

#[test]
fn placements_have_one_size_and_differ_in_what_they_share() {
    let zen = Machine::zen();
    assert_eq!(dry_run(&zen, "0-31", ""), "unpinned:32 one-cpu=0 one-cache=0,1 siblings=0,16 spread=0,4 one-node=0,2");
    assert_eq!(
        dry_run(&zen, "0-31", "--cpus 4"),
        "unpinned:32 one-cpu=0 one-cache/siblings=0,1,16,17 spread=0,4,8,12 one-node=0,1,2,3"
    );
    assert_eq!(
        dry_run(&Machine::hybrid(), "0-7", ""),
        "unpinned:8 one-cpu=0 one-cache/cpu_core=0,2 siblings=0,1 cpu_atom=4,5"
    );
}

#[test]
fn placements_stay_within_the_allowed_and_online_cpus() {
    let zen = Machine::zen().with_offline(&[5]);
    assert_eq!(dry_run(&zen, "3-7", ""), "unpinned:4 one-cpu=6 one-cache=6,7 spread=3,4 one-node=4,6");
    let too_large = zen.percache("place --dry-run --cpus 6").pmu("AFFINITY", "0-31").ok();
    too_large.says("Left out: one-cache, since it has room for 4 of the 6 CPUs");
}

#[test]
fn each_size_of_cache_is_tried_and_a_machine_without_caches_still_has_nodes() {
    let stacked = Machine::zen();
    for cpu in zen_l3_cpus(3) {
        stacked.write(&format!("devices/system/cpu/cpu{cpu}/cache/index3/size"), "98304K");
    }
    assert!(dry_run(&stacked, "0-31", "").contains(" one-cache=6,7 one-cache-8MiB=0,1 "));
    let bare = stacked.without_cpu_files("cache");
    assert!(dry_run(&bare, "0-31", "").ends_with("siblings=0,1,16,17 spread=0,4,8,12 one-node=0,1,2,3"));
}

#[test]
fn every_described_machine_gets_placements_that_are_what_their_names_say() {
    let pretend = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/bin/pretend");
    let Ok(list) = Command::new(&pretend).arg("--list").output() else {
        return skip("the described machines of ../shared are absent");
    };
    let names = String::from_utf8(list.stdout).unwrap();
    assert!(names.split_whitespace().count() >= 10, "{names}");
    for machine in names.split_whitespace() {
        let ask = |line: &str| -> Value {
            let mut command = Command::new(&pretend);
            let output = command.args([machine, "--", env!("CARGO_BIN_EXE_percache")]).args(line.split(' ')).output();
            serde_json::from_slice(&output.unwrap().stdout).unwrap_or_else(|_| panic!("{machine}: {line}"))
        };
        let (topology, report) = (ask("topology --format json"), ask("place --dry-run --format json"));
        let sets = |key: &str| -> Vec<BTreeSet<u64>> {
            let parts = topology[key].as_array().unwrap().iter().filter(|it| key != "caches" || it["level"] == 3);
            parts.map(|part| BTreeSet::from_iter(numbers(&part["cpus"]))).filter(|cpus| !cpus.is_empty()).collect()
        };
        let (cores, caches, nodes, kinds) = (sets("cores"), sets("caches"), sets("nodes"), sets("core_types"));
        let online: BTreeSet<u64> = cores.iter().flatten().copied().collect();
        let (size, mut offered) = (report["size"].as_u64().unwrap() as usize, BTreeSet::new());
        for placement in placements(&report) {
            let cpus = BTreeSet::from_iter(numbers(&placement["cpus"]));
            let used = |parts: &[BTreeSet<u64>]| parts.iter().filter(|part| !part.is_disjoint(&cpus)).count();
            for name in [&placement["name"]].into_iter().chain(placement["same_as"].as_array().unwrap()) {
                let name = name.as_str().unwrap();
                let is_right = match name {
                    "unpinned" => cpus == online,
                    "one-cpu" => cpus.len() == 1,
                    _ if cpus.len() != size || size < 2 => false,
                    "one-cache" => used(&caches) == 1,
                    "siblings" => used(&cores) < size,
                    "spread" => used(&caches) == size.min(caches.len()) && used(&nodes) == size.min(nodes.len()),
                    "one-node" => used(&nodes) == 1,
                    _ => used(&kinds) == 1 && used(&cores) == size,
                };
                assert!(is_right && cpus.is_subset(&online), "{machine}, {name}: {}", listed(&report));
                offered.insert(name);
            }
        }
        let expected = [
            ("one-cache", !caches.is_empty()),
            ("siblings", cores.len() < online.len()),
            ("spread", caches.len() > 1),
            ("one-node", nodes.len() > 1),
            ("cpu_atom", kinds.len() > 1),
        ];
        assert!(expected.iter().all(|(name, has)| offered.contains(name) == *has), "{machine}: {}", listed(&report));
    }
}

#[test]
fn what_cannot_be_compared_is_refused_at_once() {
    let zen = Machine::zen();
    let run = |line: &str, allowed: &str| zen.percache(line).pmu("AFFINITY", allowed);
    let one_cpu = run("place touch ran", "5").exits(1);
    assert_eq!(one_cpu.says("only CPU 5 may be used").file("ran"), None);
    run("place --cpus 5 true", "0-3").exits(2).says("more than the 4 CPUs");
    run("place", "0-3").exits(2).says("no command");
    run("place -r 1 true", "0-3").exits(2);
    run("place ./absent", "0-3").exits(1).says("cannot run './absent'");
    run("place", "0-3").script("echo broken >&2; exit 7").exits(1).says("status 7").says("| broken");
}

#[test]
fn cache_figures_are_shown_or_explained_and_times_need_no_perf_events() {
    let zen4 = Machine::zen4();
    let run = |flags: &str| zen4.percache(&format!("place -r 2 {flags} -- true")).pmu("AFFINITY", "0-3");
    let report = run("--format json").ok().json();
    let figures = named(&report, "spread")["figures"].as_array().unwrap();
    for name in ["wall-time", "l2_mpki", "l3_mpki", "cross_cache_pki"] {
        assert!(figures.iter().any(|row| row["name"] == name && row["change"].is_object()), "{name}: {report}");
    }
    run("").ok().says("cross_cache_pki").fits_the_screen();
    assert!(page(&run("--format html").ok()).contains("Wall time against unpinned"));
    let refused = run("").pmu("ERRNO", 13).ok();
    refused.says("Not counted: cpu-migrations, context-switches, l2_mpki").says("user_time").fits_the_screen();
}

/// A shell condition that holds if the command is confined to one CPU.
pub const IS_PINNED: &str = "grep -q 'Cpus_allowed_list:[^,-]*$' /proc/self/status";

/// If not, says that the test is skipped.
pub fn has_two_cpus() -> bool {
    let has_two = own_status("Cpus_allowed_list").is_some_and(|cpus| cpus.contains([',', '-']));
    if !has_two {
        skip("it takes two CPUs");
    }
    has_two
}

#[test]
fn a_command_that_fails_under_one_placement_is_reported_there() {
    if !has_two_cpus() {
        return;
    }
    let run = |script: &str| percache("place -r 2 --format json").script(script).ok().json();
    let report = run(&format!("if {IS_PINNED}; then echo '<cramped>' >&2; exit 5; fi"));
    let failure = named(&report, "one-cpu")["failure"].as_str().unwrap();
    assert!(failure.contains("status 5") && failure.contains("<cramped>"), "{report}");
    assert!(named(&report, "one-cpu")["seconds"].is_null() && named(&report, "unpinned")["seconds"].is_f64());

    let report = run(IS_PINNED);
    assert_eq!([&report["baseline"], &report["best"]], ["one-cpu"; 2]);
    let cpu = &named(&report, "one-cpu")["cpus"][0];
    assert_eq!(report["settings"]["systemd"], format!("AllowedCPUs={cpu}"));
}

#[test]
fn no_process_outlives_its_run_and_an_earlier_child_is_left_alone() {
    if !has_two_cpus() {
        return;
    }
    let script = "[ -e left ] || { setsid sleep 60 & echo $! >left; }";
    let output = percache("place -r 2").after_shell("sleep 60 & echo $! >earlier").script(script).ok();
    let [left, earlier] = ["left", "earlier"].map(|name| output.file(name).unwrap().trim().to_owned());
    assert!(!Path::new(&format!("/proc/{left}")).exists(), "{output}");
    assert!(Command::new("sh").args(["-c", &format!("kill {earlier}")]).status().unwrap().success());
    output.says("leaves processes running");
}
