//! Events that open and read 0, as under a hypervisor that filters them.

use serde_json::Value;

use crate::support::*;

/// The generic instructions, cycles and reference cycles.
const FIXED_COUNTERS: &str = "0,1,9";
/// The L3 misses, the two kinds of cross-core hit, and the two events of the latency.
const BEYOND_L2: &str = "20d1,4d2,4d3,1020,1021";

fn guest() -> Machine {
    let formats = "event=config:0-7 umask=config:8-15 cmask=config:24-31";
    Machine::zen().without_pmus("[ac]*").with_cpu_id("GenuineIntel-6-8F-8").with_pmu("cpu", RAW, formats, &[])
}

fn stat(flags: &str, setting: &str, configs: &str) -> Output {
    guest().percache(&format!("stat --format json {flags} true")).pmu(setting, configs).ok()
}

#[track_caller]
fn assert_withheld(entry: &Value) {
    let reason = entry["reason"].as_str().unwrap_or("");
    assert!(entry["value"].is_null() && reason.contains("hypervisor"), "{entry}");
}

fn statuses(output: &Output) -> Vec<String> {
    output.rows().into_iter().map(|row| row.status).collect()
}

#[test]
fn with_only_the_fixed_counters_no_cache_figure_or_row_is_a_zero() {
    for flags in ["-M cache", "-a --per-cache -M cache", "-r 2 -M cache:u"] {
        let output = stat(flags, "ONLY", FIXED_COUNTERS);
        let json = output.json();
        let on_cores = json["metrics"].as_array().unwrap().iter().filter(|metric| metric["source"] == "core");
        assert!(on_cores.clone().count() >= 7, "{output}");
        on_cores.for_each(assert_withheld);
        assert!(output.rows().iter().all(|row| row.value != Some(0.0)), "{output}");
    }
}

#[test]
fn an_event_that_all_code_causes_shows_that_every_zero_is_withheld() {
    let output = stat("-e instructions,branches,arith.div_active", "ONLY", FIXED_COUNTERS);
    assert_eq!(statuses(&output), ["counted", "not counted", "not counted"]);
    assert_withheld(&output.json()["rows"][1]);
    let text = guest().percache("stat true").pmu("ONLY", FIXED_COUNTERS).ok();
    text.says("<not counted> branches").says("hypervisor").fits_the_screen();
}

#[test]
fn withheld_misses_leave_the_other_levels_their_figures() {
    let output = stat("-M cache", "WITHHOLD", BEYOND_L2);
    for name in ["l3_mpki", "l3_miss_ratio", "cross_cache_pki", "l3_miss_latency"] {
        assert_withheld(&output.metrics(name)[0]);
    }
    assert!(output.rows().iter().all(|row| row.value != Some(0.0)), "{output}");
    assert_close(&output.metric_values("l2_miss_ratio"), &[rate((RAW, 0x10d1), [0]) / rate((RAW, 0x08d1), [0])]);

    let summary = guest().percache("summary true").pmu("WITHHOLD", BEYOND_L2).ok();
    summary
        .says("L2 MPKI")
        .never_says("L3 MPKI")
        .says("cpu/mem_load_retired.l3_miss/ never rose above 0")
        .fits_the_screen();
}

#[test]
fn linked_as_perf_the_rows_are_perf_s_zeros() {
    let machine = guest();
    let run = || machine.percache("stat -x, -e branches true").pmu("ONLY", FIXED_COUNTERS);
    assert_eq!(run().ok().column(0), ["<not counted>"]);
    assert_eq!(run().under_the_name_perf().ok().column(0), ["0"]);
}

#[test]
fn a_recording_keeps_what_was_withheld() {
    let recording = guest().percache("stat record -M l3_mpki true").pmu("WITHHOLD", BEYOND_L2).ok().recording();
    assert_withheld(&recording.report("--format json").ok().metrics("l3_mpki")[0]);
}

#[test]
fn a_zero_that_is_to_be_expected_stays_a_count() {
    // No other socket held a line, and the program made no division.
    let output = stat("-e arith.div_active -M cross_cache_pki", "WITHHOLD", "4d3,10009b0");
    assert_eq!(output.rows().iter().filter(|row| row.value == Some(0.0)).count(), 2, "{output}");
    let expected = 1e3 * rate((RAW, 0x04d2), [0]) / rate(INSTRUCTIONS, [0]);
    assert_close(&output.metric_values("cross_cache_pki"), &[expected]);
    // Nothing ran in user space on this CPU.
    assert_eq!(stat("-C 0 -e instructions:u,branches:u", "WITHHOLD", "1,4").values(), [0.0; 2]);
    // The event counts in one cgroup, so the other's 0 is real.
    let machine = guest().with_cgroups(&[("busy", "0:500"), ("quiet", "0:500:x0")]);
    let output = machine.stat("-C 0 --for-each-cgroup busy,quiet -e mem_load_retired.l3_miss");
    assert_eq!(output.values(), [rate((RAW, 0x20d1), [0]) / 2.0, 0.0]);
}
