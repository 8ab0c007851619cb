//! L3 occupancy and memory bandwidth, from a made-up resctrl tree.

use std::fs;

use serde_json::{Value, json};

use crate::serve::Served;
use crate::support::tmux::Tmux;
use crate::support::*;

const MIB: u64 = 1 << 20;
const FIGURES: [&str; 3] = ["l3_occupancy", "l3_memory_bandwidth", "l3_local_bandwidth"];
const FILES: [&str; 3] = ["llc_occupancy", "mbm_total_bytes", "mbm_local_bytes"];
/// Each group's folder, and its occupancy in KiB. The L3 with the ID N has N KiB more.
const GROUPS: [(&str, u64); 4] =
    [("", 2048), ("batch", 4096), ("batch/mon_groups/job", 3072), ("mon_groups/web", 1024)];
const FIRST_TOTAL: u64 = 1_000_000;

/// The path of a group's file for the Nth L3, within sysfs.
fn file(group: &str, l3: usize, name: &str) -> String {
    format!("fs/resctrl/{group}/mon_data/mon_L3_{:02}/{name}", ZEN_L3_IDS[l3])
}

/// Its L3s' IDs have gaps, and are not in the order of their CPUs.
fn machine() -> Machine {
    let machine = Machine::zen4().with_cgroups(&[("web", "17:600")]);
    machine.write("fs/resctrl/info/L3_MON/mon_features", FILES.join("\n") + "\nmbm_total_bytes_config");
    machine.write("fs/resctrl/mon_data/mon_PERF_PKG_00/core_energy", "1.5");
    for (l3, (group, kib)) in (0..8).flat_map(|l3| GROUPS.map(|group| (l3, group))) {
        let counts = [(kib + u64::from(ZEN_L3_IDS[l3])) << 10, FIRST_TOTAL, FIRST_TOTAL];
        for (name, count) in FILES.into_iter().zip(counts) {
            machine.write(&file(group, l3, name), count.to_string());
        }
        // A node of sub-NUMA clustering, which its L3's files already include.
        machine.write(&file(group, l3, "mon_sub_L3_01/llc_occupancy"), "4096");
    }
    machine
}

/// The occupancy of the Nth L3: that of the two control groups.
fn occupancy(l3: usize) -> f64 {
    (6 * MIB + 2048 * u64::from(ZEN_L3_IDS[l3])) as f64
}

/// Runs `summary`, with a script that changes the tree between its two readings.
fn summary(machine: &Machine, flags: &str, script: &str) -> Output {
    machine.percache(&format!("summary {flags}")).script(&format!("cd {}; {script}", machine.sysfs())).ok()
}

fn set(group: &str, l3: usize, name: &str, text: impl std::fmt::Display) -> String {
    format!("echo {text} > {}; ", file(group, l3, name))
}

fn group<'a>(report: &'a Value, l3: usize, name: &str) -> &'a Value {
    report["resctrl"]["rows"][l3]["groups"].as_array().unwrap().iter().find(|it| it["group"] == name).unwrap()
}

#[test]
fn each_l3_gets_the_sum_of_the_control_groups_for_its_own_id() {
    let growth = [("", 1, 3), ("batch", 1, 9), ("batch/mon_groups/job", 1, 6), ("", 2, 1), ("batch", 2, 2)];
    let grow = |(group, event, units): (&str, usize, u64)| set(group, 5, FILES[event], FIRST_TOTAL + units * 1_000_000);
    let report = summary(&machine(), "-a --format json", &growth.map(grow).concat()).json();
    let value = |row: &Value, figure: usize| row[FIGURES[figure]].as_f64().unwrap();
    let rows = report["rows"].as_array().unwrap();
    assert_close(&Vec::from_iter(rows.iter().map(|row| value(row, 0))), &Vec::from_iter((0..8).map(occupancy)));
    assert_close(&[value(&report["total"], 0)], &[(0..8).map(occupancy).sum()]);

    let [root, batch, job] = ["/", "/batch", "/batch/mon_groups/job"].map(|name| group(&report, 5, name));
    assert_close(&[value(&rows[5], 1), value(&rows[4], 1)], &[value(root, 1) + value(batch, 1), 0.0]);
    assert_close(&[value(batch, 1) / value(batch, 2), value(root, 1) / value(root, 2)], &[4.5, 3.0]);
    // Each group is timed by its own readings, which lie within the run and at most a reading beside it.
    let seconds = 6.0 / value(job, 1);
    assert!(seconds > 0.0 && seconds < 60.0, "{seconds}");
    assert_eq!((&job["parent"], &job["share"]), (&json!("/batch"), &json!((3072.0 + 16.0) / 8192.0)));
}

#[test]
fn whatever_goes_wrong_gives_a_reason_and_never_a_number() {
    let machine = machine();
    machine.write(&file("batch", 0, FILES[1]), "Unavailable");
    let script = [
        set("batch", 0, FILES[1], 2 * FIRST_TOTAL),
        set("batch", 1, FILES[1], "Unassigned"),
        set("batch", 2, FILES[1], "Error"),
        format!("rm {}; ", file("batch", 3, FILES[1])),
        set("batch", 4, FILES[1], FIRST_TOTAL - 1),
        set("batch/mon_groups/job", 5, FILES[1], "Error"),
        set("batch", 6, FILES[1], "12abc"),
    ];
    let report = summary(&machine, "-a --format json", &script.concat()).json();
    let reasons = ["Unavailable", "Unassigned", "Error", "missing", "fell", "dropped out", "does not hold a number"];
    for (l3, reason) in reasons.into_iter().enumerate() {
        for row in [group(&report, l3, "/batch"), &report["resctrl"]["rows"][l3]] {
            assert!(
                row[FIGURES[1]].is_null() && row["reasons"][FIGURES[1]].as_str().unwrap().contains(reason),
                "{row}"
            );
        }
        assert_eq!(json!(FIGURES.map(|name| &report["rows"][l3][name])), json!([occupancy(l3), null, 0.0]));
        assert_eq!(group(&report, l3, "/")[FIGURES[1]], 0.0);
    }
    assert_eq!((&report["rows"][7][FIGURES[1]], &report["total"][FIGURES[1]]), (&json!(0.0), &Value::Null));
}

#[test]
fn a_group_that_comes_or_goes_leaves_the_occupancy_and_takes_the_bandwidth() {
    for (script, gone, reason) in [("rm -r batch", 4096 + 4, "removed"), ("cp -r batch new", -4096 - 4, "added")] {
        let report = summary(&machine(), "-a --format json", &format!("cd fs/resctrl; {script}")).json();
        let row = &report["resctrl"]["rows"][0];
        assert_eq!(json!(FIGURES.map(|name| &row[name])), json!([occupancy(0) - f64::from(gone << 10), null, null]));
        assert!(row["reasons"][FIGURES[1]].as_str().unwrap().contains(reason), "{row}");
    }
}

#[test]
fn the_text_and_the_page_list_the_groups_with_their_reasons() {
    let machine = machine();
    machine.write(&file("mon_groups/web", 0, FILES[0]), "Error");
    machine.write("fs/resctrl/info/L3_MON/mbm_total_bytes_config", "0=0x7f;2=0x33");
    fs::rename(format!("{}/fs/resctrl/batch", machine.sysfs()), format!("{}/fs/resctrl/<b>\x1b", machine.sysfs()))
        .unwrap();
    let text = summary(&machine, "-a", "");
    text.says("L3 used MiB").says(r"S0-D0-L3-ID0 /<b>\u{1b} 4.0 50.0% 0 0").says("3 largest groups").fits_the_screen();
    let page = summary(&machine, "-a --format html", "");
    page.says("L3 used MiB").says("/&lt;b&gt;").never_says("/<b>");
    for output in [text, page] {
        output.says("/mon_groups/web on S0-D0-L3-ID0 is missing, because resctrl says Error");
        output.says("mbm_total_bytes_config was changed");
    }
}

#[test]
fn a_command_is_not_charged_with_the_whole_cache_but_its_neighbours_are_listed() {
    let machine = machine();
    assert_eq!(summary(&machine, "--format json", "").json()["resctrl"], Value::Null);
    let run = |flags: &str| machine.percache(&format!("summary -G web --neighbours {flags} true")).ok();
    let report = run("--format json").json();
    assert!(report["rows"][0].get(FIGURES[0]).is_none());
    assert_eq!(group(&report, 0, "/mon_groups/web")[FIGURES[0]], f64::from((1024 + 4) << 10));
    run("").says("S0-D0-L3-ID0 /mon_groups/web 1.0 12.5% 0 0").fits_the_screen();
}

#[test]
fn what_the_cpu_does_not_monitor_or_sysfs_does_not_identify_is_said() {
    let machine = machine();
    machine.write("fs/resctrl/info/L3_MON/mon_features", FILES[0]);
    summary(&machine, "-a", "").says("this CPU does not monitor it").never_says("memory MB/s");
    summary(&machine.without_cpu_files("cache/index*/id"), "-a", "").says("has no ID in sysfs").never_says("L3 used");
}

#[test]
fn top_shows_the_caches_their_sums_and_their_groups() {
    let machine = machine();
    let Some(tmux) = Tmux::start(machine.percache("top -I 100").pmu("COUNTERS", 1000)) else { return };
    tmux.resize(200, 40).sees("L3 used MiB").press("<").sees("by name").sees(">S0-D0-L3-ID0 ").sees(" 6.0 0 ");
    tmux.press("Enter").sees("u resctrl groups").press("u").sees("Groups of resctrl on S0-D0-L3-ID0");
    tmux.sees(">/batch 4.0 50.0% 0 0").sees("/mon_groups/web 1.0 12.5% 0 0");
    machine.write(&file("batch", 0, FILES[1]), "Unassigned");
    tmux.sees(">/batch 4.0 50.0% n/a 0").sees("/batch lacks a figure, because resctrl says Unassigned");
    tmux.press("Escape").sees(" 6.0 n/a ").sees("S0-D0-L3-ID0 has no l3_memory_bandwidth, because");
    tmux.press("g").sees("16 cores").sees("S0-D0-L3-ID0: ").sees("L3 used MiB 6.0");
    tmux.press("g g g g").sees("2 sockets").sees(" 24.0 n/a ").sees(" 24.1 0 ");
}

#[test]
fn serve_has_a_series_for_each_cache_and_group_or_else_the_reason() {
    let machine = machine();
    let served = Served::on(&machine, "-a -e cycles");
    machine.write(&file("batch", 0, FILES[1]), "Error");
    machine.write(&file("", 1, FILES[2]), (2 * FIRST_TOTAL).to_string());
    let page = served.scrape().0;
    let l3 = |first_cpu| format!(r#"socket="0",die="0",cache_level="3",cache_id="{first_cpu}""#);
    assert_eq!(page[&format!("l3_occupancy_bytes{{{}}}", l3(2))], occupancy(1));
    let web = format!(r#"l3_group_occupancy_bytes{{{},group="/mon_groups/web",kind="monitoring"}}"#, l3(2));
    assert_eq!(page[&web], MIB as f64);
    assert!(page[&format!("l3_local_bytes_per_second{{{}}}", l3(2))] > FIRST_TOTAL as f64 / 60.0);
    assert!(!page.contains_key(&format!("l3_memory_bytes_per_second{{{}}}", l3(0))));
    let missing: Vec<&String> = page.keys().filter(|series| series.starts_with("l3_missing")).collect();
    assert!(
        missing.len() == 2 && missing.iter().all(|it| it.contains(&l3(0)) && it.contains("says Error")),
        "{missing:?}"
    );
    served.stop();
}

#[test]
fn doctor_says_how_to_mount_it() {
    let check = |machine: &Machine| machine.percache("doctor --format json").ok().check("resctrl");
    assert_eq!(check(&machine()), (true, format!("resctrl has {}", FILES.join(", "))));
    let bare = Machine::zen4();
    assert!(matches!(check(&bare), (false, why) if why.contains("offers no resctrl")));
    fs::create_dir_all(format!("{}/fs/resctrl", bare.sysfs())).unwrap();
    let advice = "resctrl is not mounted. Mount it with `sudo mount -t resctrl resctrl /sys/fs/resctrl`";
    assert_eq!(check(&bare), (false, advice.to_owned()));
    bare.write("fs/resctrl/info/L3/cbm_mask", "ffff");
    assert!(matches!(check(&bare), (false, why) if why.contains("cannot monitor")));
}
