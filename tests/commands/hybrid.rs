use crate::support::*;

const BIG: Code = (0, (RAW as u64) << 32);
const SMALL: Code = (0, (CPU_ATOM as u64) << 32);

#[test]
fn each_kind_has_a_row_and_the_total_has_the_typed_name() {
    let (machine, counts) = (Machine::hybrid(), [rate(BIG, 0..4), rate(SMALL, 4..8)]);
    let output = machine.stat("-a -e cycles");
    for (name, count) in ["cpu_core/cycles/", "cpu_atom/cycles/"].into_iter().zip(counts) {
        assert_eq!(output.rows().iter().find(|row| row.event == name).unwrap().value, Some(count));
    }
    let total = &output.json()["totals"][0];
    assert_eq!((total["event"].as_str(), total["value"].as_f64()), (Some("cycles"), Some(counts[0] + counts[1])));
    assert_eq!(machine.stat("-a --hybrid-merge -e cycles").values(), [counts[0] + counts[1]]);
    assert_eq!(machine.stat("-a --cputype atom -e cycles").values(), [counts[1]]);
}

#[test]
fn time_on_the_other_kind_of_core_is_not_multiplexing() {
    let machine = Machine::hybrid();
    for flags in ["", "--per-cache=L2", "--hybrid-merge"] {
        let run = machine.percache(&format!("stat --format json {flags} -e cycles:u true"));
        let output = run.unprivileged().pmu("VISITS", "1:750,6:250").ok();
        let (total, expected) = (&output.json()["totals"][0], rate(BIG, [1]) * 0.75 + rate(SMALL, [6]) * 0.25);
        assert_eq!((total["value"].as_f64(), total["coverage"].as_f64()), (Some(expected), Some(1.0)), "{output}");
    }
}

#[test]
fn time_on_the_other_kind_of_core_does_not_inflate_a_command() {
    let (machine, expected) = (Machine::hybrid(), rate(BIG, [1]) * 0.75 + rate(SMALL, [6]) * 0.25);
    let run = |flags| {
        machine.percache(&format!("stat --format json {flags} -e cycles true")).pmu("VISITS", "1:750,6:250").ok()
    };
    assert_eq!(run("--per-cache=L2").values().iter().sum::<f64>(), expected);
    for flags in ["", "--hybrid-merge"] {
        let output = run(flags);
        assert_eq!(output.json()["totals"][0]["value"], expected);
        assert_eq!(output.values().iter().sum::<f64>(), expected);
        assert!(output.rows().iter().all(|row| row.status == "counted"), "{output}");
    }
}

#[test]
fn a_row_is_scaled_only_for_the_time_that_it_waited_on_its_own_kind_of_core() {
    let (machine, misses) = (Machine::hybrid(), rate((RAW, 0x20d1), [1]));
    let run = |flags| machine.percache(&format!("stat {flags} true")).pmu("VISITS", "1:750,6:250");
    // Only the big cores have this event.
    for events in ["", ",cycles"] {
        let output = run(format!("--format json -e mem_load_retired.l3_miss{events}")).ok();
        assert_eq!((output.values()[0], &*output.rows()[0].status), (0.75 * misses, "counted"));
    }
    let shared = run("--format json -e cycles,branches".to_owned()).pmu("COUNTERS", 1).ok();
    assert_close(&shared.values()[..2], &[0.25 * rate(SMALL, [6]), 0.75 * rate(BIG, [1])]);
    assert_eq!(shared.rows()[0].coverage, Some(0.5));
    // perf's format keeps perf's scaling.
    assert_eq!(run("-x, -e mem_load_retired.l3_miss".to_owned()).ok().column(0), [misses.to_string()]);
}

#[test]
fn a_group_is_split_between_the_kinds() {
    let opens = Machine::hybrid().stat("-C 0,4 -e {cycles,instructions}").opens();
    let mut seen: Vec<_> = opens.iter().map(|open| (open.cpu, open.config, open.member)).collect();
    seen.sort();
    assert_eq!(seen, [(0, BIG.1, false), (0, BIG.1 + 1, true), (4, SMALL.1, false), (4, SMALL.1 + 1, true)]);
}

#[test]
fn topdown_events_are_led_by_slots() {
    let machine = Machine::hybrid();
    for events in ["cpu_core/topdown-retiring/", "cpu_core/topdown-retiring/,cpu_core/slots/"] {
        let output = machine.stat(&format!("-C 0 -e {events}"));
        let opens: Vec<_> = output.opens().iter().map(|open| (open.config, open.member)).collect();
        assert_eq!(opens, [(0x400, false), (0x8000, true)]);
        assert!(output.values().contains(&rate((RAW, 0x8000), [0])), "{output}");
    }
}

#[test]
fn topdown_events_with_other_filters_get_slots_of_their_own() {
    let machine = Machine::hybrid();
    for second in ["topdown-be-bound/k", "topdown-retiring/u"] {
        let output = machine.stat(&format!("-C 0 -e cpu_core/topdown-retiring/u,cpu_core/{second}"));
        let leaders: Vec<_> =
            output.opens().iter().filter(|open| !open.member).map(|open| open.has("exclude_user")).collect();
        assert_eq!(leaders, [false, second.ends_with('k')]);
    }
}

/// Two kinds of Arm core, in the shape of the hybrid.
fn big_little() -> Machine {
    let machine = Machine::hybrid().without_pmus("cpu_*").with_cpu_id("0x00000000410fd0b0");
    let machine = machine.with_pmu("armv8_cortex_a76", 30, "event=config:0-15", &[("cpus", "0-3")]);
    machine.with_pmu("armv8_cortex_a55", 31, "event=config:0-15", &[("cpus", "4-7")])
}

#[test]
fn an_old_arm_driver_gets_architected_events_for_generic_ones() {
    let output = big_little().percache("stat -C 0,4 -e cycles,instructions true").pmu("NO_EXTENDED_TYPES", 1).ok();
    let mut codes: Vec<_> = output.opens().iter().map(|open| open.code()).collect();
    codes.sort_unstable();
    assert_eq!(codes, [(30, 0x08), (30, 0x11), (31, 0x08), (31, 0x11)]);
}

#[test]
fn arm_is_made_to_count_a_groups_leader_against_its_size() {
    let opens = big_little().stat("-C 0 -e {armv8_cortex_a76/event=1/,armv8_cortex_a76/event=2/}").opens();
    assert!(opens[0].has("enable_on_exec") && opens[0].has("disabled"));
}

#[test]
fn an_uncore_box_counts_for_the_cpus_that_its_driver_lists() {
    let files = [("cpumask", "0"), ("associated_cpus", "0-3")];
    let machine = big_little().without_cpu_files("cache").with_pmu("arm_dsu_0", 32, "event=config:0-15", &files);
    let opened = |cpu| {
        machine.stat(&format!("-C {cpu} -e cs,arm_dsu_0/event=1/")).opens().iter().any(|open| open.code() == (32, 1))
    };
    assert_eq!([3, 4].map(opened), [true, false]);
}
