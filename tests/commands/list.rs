use serde_json::Value;

use crate::support::*;

fn names(machine: &Machine, words: &str) -> Vec<String> {
    machine.percache(&format!("list --raw-dump {words}")).ok().stdout.split_whitespace().map(str::to_owned).collect()
}

fn entry(output: &Output, name: &str) -> Value {
    let found = output.json().as_array().unwrap().iter().find(|entry| entry["EventName"] == name).cloned();
    found.unwrap_or_else(|| panic!("no {name}: {output}"))
}

#[test]
fn categories_and_globs_pick_their_own_events() {
    let zen = Machine::zen();
    let cases = [
        ("hw", "instructions", "task-clock"),
        ("sw", "task-clock", "instructions"),
        ("cache", "l3_lookup_state.all_l3_req_typs", "ex_ret_instr"),
        ("pmu", "ex_ret_instr", "task-clock"),
        ("L3_*", "l3_comb_clstr_state.request_miss", "ex_ret_instr"),
        ("hw sw", "page-faults", "ex_ret_instr"),
    ];
    for (words, wanted, unwanted) in cases {
        let names = names(&zen, words);
        assert!(names.contains(&wanted.into()) && !names.contains(&unwanted.into()), "{words}: {names:?}");
    }
    zen.percache("list instrucions").ok().says("Did you mean instructions");
}

#[test]
fn dumped_names_are_accepted_by_stat() {
    let machine = Machine::hybrid();
    let names = names(&machine, "--unit uncore_imc pmu");
    assert!(names.contains(&"unc_m_clockticks".into()), "{names:?}");
    assert_eq!(machine.stat(&format!("-a -e {}", names.join(","))).values().len(), names.len());
}

#[test]
fn json_gives_the_unit_the_encoding_and_the_scale() {
    let lookups = entry(&Machine::zen().percache("list -j l3_lookup*").ok(), "l3_lookup_state.all_l3_req_typs");
    assert_eq!([&lookups["Unit"], &lookups["Encoding"]], ["amd_l3", "amd_l3/event=0x4,umask=0xff/"]);
    assert!(lookups["Unavailable"].is_null());
    let reads = entry(&Machine::hybrid().percache("list -j cas_count_read").ok(), "uncore_imc/cas_count_read/");
    assert!(reads["ScaleUnit"].as_str().unwrap().ends_with("MiB"), "{reads}");
}

#[test]
fn what_cannot_be_opened_is_marked_with_the_reason() {
    let zen = Machine::zen();
    zen.percache("list LLC-loads").ok().says("unavailable: not on this CPU");
    zen.percache("list l3_lookup*").unprivileged().ok().says("unavailable: not permitted");
    zen.percache("list ex_ret_instr").unprivileged().ok().says("ex_ret_instr").never_says("unavailable");
    zen.without_pmus("amd_*").percache("list l3_lookup*").ok().says("unavailable: no PMU").says("modprobe amd_uncore");
}

#[test]
fn every_amd_l3_event_has_a_description() {
    let mut machine = Machine::zen4();
    for model in ["23-1-2", "23-31-0", "25-1-1", "25-11-1", "26-2-1", "26-50-0"] {
        machine = machine.with_cpu_id(&format!("AuthenticAMD-{model}"));
        let json = machine.percache("list -j --unit amd_l3").ok().json();
        let events: Vec<_> = json.as_array().unwrap().iter().filter(|entry| entry["EventName"].is_string()).collect();
        assert!(events.len() >= 6, "{model}: {json}");
        assert!(events.iter().all(|event| event["BriefDescription"].is_string()), "{model}: {json}");
    }
}

#[test]
fn descriptions_can_be_dropped_and_encodings_shown() {
    let (zen, name) = (Machine::zen(), "xi_sys_fill_latency");
    let description = entry(&zen.percache(&format!("list -j {name}")).ok(), name)["BriefDescription"].take();
    let description = description.as_str().unwrap();
    zen.percache(&format!("list {name}")).ok().says(description).never_says("event=0x90");
    zen.percache(&format!("list --no-desc --details {name}")).ok().never_says(description).says("amd_l3/event=0x90/");
}

#[test]
fn the_table_follows_the_cpu_even_of_another_architecture() {
    let names = names(&Machine::power9(), "pmu");
    assert!(names.contains(&"pm_ld_miss_l1".into()) && !names.contains(&"ex_ret_instr".into()));
}

#[test]
fn the_details_of_a_cache_metric_lead_to_its_events() {
    let (zen, command) = (Machine::zen(), "stat -M l2_mpki true");
    zen.percache("list --details l2_mpki").ok().says("cache_l2_misses").says(&format!("`percache {command}`"));
    zen.percache("list l2_mpki").ok().never_says(command);
    zen.percache(command).ok().says("l2_cache_misses_from_dc_misses").never_says("cache_l2_misses");
}
