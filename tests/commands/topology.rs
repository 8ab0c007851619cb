use serde_json::{Value, json};

use crate::support::*;

fn topology(machine: &Machine) -> Value {
    machine.percache("topology --format json").ok().json()
}

fn caches(topology: &Value, level: u32, key: &str) -> Value {
    let of_level = topology["caches"].as_array().unwrap().iter().filter(|cache| cache["level"] == level);
    of_level.map(|cache| cache[key].clone()).collect()
}

fn zen_l3s() -> Value {
    (0..8).map(|l3| json!(zen_l3_cpus(l3))).collect()
}

#[test]
fn each_instance_is_listed_once_with_its_geometry() {
    let json = topology(&Machine::zen());
    assert_eq!(json["schema"], 1);
    assert_eq!(json["caches"].as_array().unwrap().len(), 3 * 16 + 8);
    assert_eq!((caches(&json, 3, "id"), caches(&json, 3, "cpus")), (json!(ZEN_L3_IDS), zen_l3s()));
    let l3 =
        json!({"type": "Unified", "id_reported": true, "size": 8 << 20, "line_size": 64, "sets": 8192, "ways": 16});
    for (key, value) in l3.as_object().unwrap() {
        assert_eq!(caches(&json, 3, key), json!(vec![value; 8]), "{key}");
    }
    let counts = ["sockets", "dies", "nodes", "cores", "cpus"].map(|key| json[key].as_array().unwrap().len());
    assert_eq!(counts, [2, 4, 4, 16, 32]);
}

#[test]
fn the_tree_shows_each_l3_and_fits_the_screen() {
    let output = Machine::zen().percache("topology").ok();
    output.says("2 sockets, 4 dies, 4 nodes, 16 cores, 32 CPUs");
    output.says("L3 8 MiB (L3-ID0, sysfs 4): CPUs 0-1,16-17").says("L3 8 MiB (L3-ID14, sysfs 18): CPUs 14-15,30-31");
    assert!(output.stderr.is_empty() && output.stdout.lines().all(|line| line.chars().count() <= 100), "{output}");
}

#[test]
fn contents_that_many_caches_have_are_listed_once() {
    let cores = |output: &Output| output.stdout.matches("core of").count();
    let output = Machine::zen().percache("topology").ok();
    assert_eq!(cores(output.says("Each of the 8 L3s holds: └─ 2 × L2 512 KiB")), 1);
    let output = Machine::zen().with_offline(&[3, 19]).percache("topology").ok();
    assert_eq!(cores(output.says("Each of the 7 L3s with nothing listed under them holds:")), 2);
}

#[test]
fn a_cache_has_the_name_that_its_rows_have() {
    let machine = Machine::zen();
    let [text, page] = ["text", "html"].map(|format| machine.percache(&format!("topology --format {format}")).ok());
    let summary = machine.percache("summary -- true").pmu("VISITS", "0:9,2:9,4:9,6:9,8:9,10:9,12:9,14:9").ok();
    let map = machine.percache("stat -a --per-core -e cycles --format html -o page -- true").ok().file("page").unwrap();
    for (l3, in_sysfs) in (0..8).zip(ZEN_L3_IDS) {
        let (first, cpus) = (2 * l3, format!("{}-{},{}-{}", 2 * l3, 2 * l3 + 1, 2 * l3 + 16, 2 * l3 + 17));
        let name = format!("L3 8 MiB (L3-ID{first}, sysfs {in_sysfs})");
        text.says(&format!("{name}: CPUs {cpus}")).says("first CPU");
        page.says(&name);
        assert!(map.contains(&format!("L3 of CPU {first}, 8 MiB")), "{map}");
        summary.says(&format!("L3-ID{first} {cpus}"));
    }
}

#[test]
fn without_id_files_caches_stay_apart_by_their_cpus() {
    let machine = Machine::zen().without_cpu_files("cache/index*/id");
    let json = topology(&machine);
    assert_eq!(caches(&json, 3, "cpus"), zen_l3s());
    assert_eq!((caches(&json, 3, "id"), caches(&json, 3, "id_reported")), (json!(vec![0; 8]), json!(vec![false; 8])));
    machine.percache("topology").ok().says("not reported");
}

#[test]
fn different_ids_are_different_caches_whatever_the_list_says() {
    let machine = Machine::zen().with_cpu_files("cache/index3/shared_cpu_list", "0-31");
    assert_eq!(caches(&topology(&machine), 3, "cpus"), zen_l3s());
    let expected: Vec<f64> = (0..8).map(|l3| rate(CYCLES, zen_l3_cpus(l3))).collect();
    assert_eq!(machine.stat("-a --per-cache -e cycles").values(), expected);
}

#[test]
fn an_l4_at_index4_is_the_last_level() {
    let machine = Machine::hybrid().with_l4();
    assert_eq!(caches(&topology(&machine), 4, "size"), json!([128 << 20]));
    machine.percache("topology").ok().says("L4 128 MiB");
    for (flag, scope) in [("", "S0-D0-L4-ID0"), ("=L4", "S0-D0-L4-ID0"), ("=L3", "S0-D0-L3-ID0")] {
        assert_eq!(machine.stat(&format!("-a --per-cache{flag} -e cpu-clock")).scopes(), [scope]);
    }
}

#[test]
fn missing_files_lose_only_their_own_facts() {
    let machine = ["size", "number_of_sets", "ways_of_associativity"]
        .iter()
        .fold(Machine::power9(), |machine, file| machine.without_cpu_files(&format!("cache/index3/{file}")));
    let json = topology(&machine);
    assert_eq!(caches(&json, 3, "cpus"), json!([[0, 1, 2, 3, 8, 9, 10, 11], [16, 17, 18, 19, 24, 25, 26, 27]]));
    assert_eq!((caches(&json, 3, "size"), caches(&json, 3, "line_size")), (json!([null, null]), json!([64, 64])));
    assert_eq!(machine.stat("-a --per-cache -e cycles").scopes(), ["S0-D0-L3-ID0", "S1-D0-L3-ID16"]);
    machine.percache("topology").ok().says("L3 2 ? 64 ? ?");
}

#[test]
fn offline_cpus_are_named_and_belong_to_no_cache() {
    let machine = Machine::zen().with_offline(&[0, 2, 3, 18, 19]);
    let json = topology(&machine);
    assert_eq!(json["offline"], json!([0, 2, 3, 18, 19]));
    assert_eq!(caches(&json, 3, "id"), json!([4, 6, 2, 20, 16, 22, 18]));
    assert_eq!(caches(&json, 3, "cpus")[0], json!([1, 16, 17]));
    machine.percache("topology").ok().says("Offline CPUs: 0,2-3,18-19");
}

#[test]
fn a_hybrid_shows_its_kinds_of_core_and_its_shared_l2() {
    let machine = Machine::hybrid();
    let json = topology(&machine);
    assert_eq!(caches(&json, 2, "cpus"), json!([[0, 1], [2, 3], [4, 5, 6, 7]]));
    assert_eq!(
        (&json["cpus"][3]["core_type"], &json["cpus"][4]["core_type"]),
        (&json!("cpu_core"), &json!("cpu_atom"))
    );
    machine.percache("topology").ok().says("cpu_core of 2 CPUs").says("4 × L1d 32 KiB, L1i 32 KiB, cpu_atom of 1 CPU");
}
