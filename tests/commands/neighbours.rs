//! `summary --neighbours`, on machines that bring their own cgroups.

use serde_json::{Value, json};

use crate::support::*;

const L3_MISSES: Code = (RAW, 0xdc43);

/// On the first L3, `batch/job` runs for less time than `web` and misses more. Only `db` is on the sixth.
pub const CGROUPS: [(&str, &str); 6] = [
    ("batch", ""),
    ("batch/job", "1:200:x4"),
    ("web", "0:100"),
    ("web/app", "0:400"),
    ("db", "10:500"),
    ("asleep", ""),
];

fn ranking(machine: &Machine, flags: &str, script: &str) -> Output {
    let run = machine.percache(&format!("summary --neighbours {flags}")).pmu("COUNTERS", 1000);
    run.pmu("VISITS", "17:600,10:400").script(script).ok()
}

/// Without the root, whose time comes from the real machine.
fn cgroups(report: &Value, cache: usize) -> Vec<Value> {
    let listed = report["neighbours"]["rows"][cache]["cgroups"].as_array().unwrap();
    listed.iter().filter(|row| row["cgroup"] != "/").cloned().collect()
}

fn column(rows: &[Value], key: &str) -> Value {
    rows.iter().map(|row| row[key].clone()).collect()
}

fn numbers(rows: &[Value], key: &str) -> Vec<f64> {
    serde_json::from_value(column(rows, key)).unwrap()
}

#[test]
fn each_cache_ranks_its_own_cgroups_and_no_work_counts_twice() {
    let zen4 = Machine::zen4().with_cgroups(&CGROUPS);
    let report = ranking(&zen4, "--format json", "true").json();
    let (ranked, first) = (&report["neighbours"], cgroups(&report, 0));
    assert_eq!((&ranked["ranked_by"], &ranked["miss_level"]), (&json!("misses"), &json!(3)));
    assert_eq!(column(ranked["rows"].as_array().unwrap(), "scope"), json!(["S0-D0-L3-ID0", "S1-D2-L3-ID10"]));
    assert_eq!(column(&first, "cgroup"), json!(["batch/job", "web/app", "web"]));
    assert_eq!(column(&first, "rest"), json!([false, false, true]));
    assert_close(&numbers(&first, "time"), &[0.2, 0.4, 0.1]);
    let misses = [(0.8, 1), (0.4, 0), (0.1, 0)].map(|(share, cpu)| share * rate(L3_MISSES, [cpu]));
    assert_close(&numbers(&first, "misses"), &misses);
    assert_close(&numbers(&first[..1], "mpki"), &[4e3 * rate(L3_MISSES, [1]) / rate(INSTRUCTIONS, [1])]);
    assert_eq!(column(&cgroups(&report, 1), "cgroup"), json!(["db"]));

    let text = ranking(&zen4, "-G /web/", "true");
    text.says("Cgroups on S0-D0-L3-ID0, by L3 misses:").says("web/app (target)").says("web (rest) (target)");
    text.never_says("job (target)").never_says("asleep").never_says("db").fits_the_screen();
}

#[test]
fn without_a_pmu_the_ranking_is_by_time_and_says_why() {
    let guest = Machine::zen4().without_pmus("amd_*").without_pmus("cpu").with_cgroups(&CGROUPS);
    let report = ranking(&guest, "--format json", "true").json();
    assert_eq!(column(&cgroups(&report, 0), "cgroup"), json!(["web/app", "batch/job", "web"]));
    assert_eq!(column(&cgroups(&report, 0), "misses"), json!([null, null, null]));
    assert!(report["neighbours"]["reason"].as_str().unwrap().contains("no core PMU"));
    ranking(&guest, "", "true").says("by time:").says("ranked by time alone");
}

#[test]
fn a_cpu_without_an_event_for_l3_misses_ranks_by_those_of_the_l2() {
    ranking(&Machine::zen().with_cgroups(&CGROUPS), "", "true").says("by L2 misses:");
}

#[test]
fn a_hybrid_adds_up_both_kinds_of_core() {
    let hybrid = Machine::hybrid().with_cgroups(&[("both", "1:300,6:200")]);
    let run = hybrid.percache("summary --neighbours --format json true").pmu("COUNTERS", 1000);
    let rows = cgroups(&run.ok().json(), 0);
    assert_close(&numbers(&rows, "time"), &[0.5]);
    assert!(numbers(&rows, "misses")[0] > 0.3 * rate((RAW, 0x20d1), [1]), "{rows:?}");
}

#[test]
fn a_cgroup_that_comes_and_goes_during_the_run_has_a_row() {
    let zen4 = Machine::zen4().without_pmus("amd_*").without_pmus("cpu").with_cgroups(&[]);
    // Each opening of the cgroups' counters on CPU 31 follows a reading of those that were open.
    let script = r#"cd "$SYSFS_PATH/fs/cgroup"
        last() { grep -c '"cpu":31' "$FAKE_PMU_LOG"; }
        for name in brief later; do
            before=$(last); mkdir ../new; echo 0:300 >../new/visits; mv ../new $name
            while [ "$(last)" = "$before" ]; do sleep 0.02; done
        done
        rm -r brief"#;
    let report = ranking(&zen4, "--format json", script).json();
    let mut names: Vec<String> = serde_json::from_value(column(&cgroups(&report, 0), "cgroup")).unwrap();
    names.sort();
    assert_eq!(names, ["brief", "later"]);
}

#[test]
fn with_too_few_descriptors_some_cgroups_are_counted_and_a_note_says_so() {
    let zen4 = Machine::zen4().without_pmus("amd_*").without_pmus("cpu").with_cgroups(&[("z-busy", "0:900")]);
    zen4.write("fs/cgroup/z-busy/cgroup.procs", "7");
    (0..300).for_each(|number| zen4.write(&format!("fs/cgroup/idle{number}/visits"), ""));
    let run = zen4.percache("summary --neighbours --format json true").after_shell("ulimit -n 400");
    let output = run.ok();
    assert_eq!(column(&cgroups(&output.json(), 0), "cgroup"), json!(["z-busy"]));
    output.says("most active of 301 cgroups are counted").says("(ulimit -Hn) is 400");
}

#[test]
fn in_a_container_the_root_is_counted_and_the_host_has_a_row() {
    let zen4 = Machine::zen4().with_cgroups(&[(".", "0:300")]);
    zen4.write("fs/cgroup/cgroup.type", "domain");
    let report = ranking(&zen4, "--format json", "true").json();
    let rows = report["neighbours"]["rows"][0]["cgroups"].as_array().unwrap();
    assert_close(&[rows.iter().find(|row| row["cgroup"] == "/").unwrap()["time"].as_f64().unwrap()], &[0.3]);
}

#[test]
fn hostile_and_long_names_stay_text_and_whole() {
    let (hostile, long) = ("a\x1b]0;x\x07\u{202e}\"<b>", "0123456789".repeat(20) + "-end");
    let zen4 = Machine::zen4().with_cgroups(&[(hostile, "0:300"), (&long, "0:100")]);
    assert_eq!(column(&cgroups(&ranking(&zen4, "--format json", "true").json(), 0), "cgroup"), json!([hostile, long]));
    let text = ranking(&zen4, "", "true");
    text.says(r#"a\u{1b}]0;x\u{7}\u{202e}"<b>"#).fits_the_screen();
    assert!(text.stdout.split_whitespace().collect::<String>().contains(&long), "{text}");
}

#[test]
fn the_page_has_the_same_ranking() {
    let zen4 = Machine::zen4().with_cgroups(&CGROUPS).with_cgroups(&[("<img src=x>", "0:50")]);
    let page = ranking(&zen4, "--format html", "true").stdout;
    let places = ["Cgroups, by L3 misses", "batch/job", "web/app", "&lt;img src=x&gt;"].map(|text| page.find(text));
    assert!(places[0].is_some() && places.is_sorted() && !page.contains("<img"), "{places:?}");
}

#[test]
fn an_ordinary_user_is_told_the_fix_before_the_command_runs() {
    let zen4 = Machine::zen4().with_cgroups(&CGROUPS);
    let output = zen4.percache("summary --neighbours").unprivileged().script("echo ran >log").exits(1);
    output.says("the cgroups cannot be ranked").says("sudo");
    assert_eq!(output.file("log"), None);
}
