//! Groupings for one command, as an ordinary user.

use crate::support::*;

/// The task spends 600 ms in the first L3, and 400 ms in the sixth.
const VISITS: &str = "0:100,17:500,10:400";

fn per_cache(flags: &str, counters: u32, visits: &str) -> Output {
    let (zen, line) = (Machine::zen(), format!("stat --format json --per-cache {flags} true"));
    zen.percache(&line).unprivileged().pmu("COUNTERS", counters).pmu("VISITS", visits).ok()
}

fn expected(code: Code) -> [f64; 8] {
    let during = |cpu, milliseconds| rate(code, [cpu]) * milliseconds / 1000.0;
    [during(0, 100.0) + during(17, 500.0), 0.0, 0.0, 0.0, 0.0, during(10, 400.0), 0.0, 0.0]
}

#[test]
fn time_on_other_cpus_scales_nothing_and_an_unvisited_cache_is_zero() {
    let output = per_cache("-e cycles", 6, VISITS);
    assert_eq!(output.values(), expected(CYCLES));
    assert!(output.rows().iter().all(|row| row.status == "counted" && row.event == "cycles:u"), "{output}");
    assert!(output.opens().iter().all(|open| open.pid > 0 && open.has("inherit") && open.has("enable_on_exec")));
}

#[test]
fn every_grouping_sums_to_the_count_for_any_cpu() {
    let zen = Machine::zen();
    for flag in ["", "-A", "--per-core", "--per-cache=L2", "--per-cluster", "--per-die", "--per-socket", "--per-node"] {
        let run = zen.percache(&format!("stat --format json {flag} -e cycles true"));
        let output = run.unprivileged().pmu("VISITS", VISITS).ok();
        assert_eq!(output.values().iter().sum::<f64>(), expected(CYCLES).iter().sum::<f64>(), "{output}");
    }
}

#[test]
fn multiplexed_counts_are_scaled_by_the_time_on_each_cpu() {
    let output = per_cache("-e cycles,instructions", 1, VISITS);
    let both: Vec<f64> = expected(CYCLES).into_iter().zip(expected(INSTRUCTIONS)).flat_map(<[f64; 2]>::from).collect();
    assert_eq!(output.values(), both);
    assert_eq!((output.rows()[0].coverage, output.rows()[0].status.as_str()), (Some(0.5), "estimated"));
    assert_eq!(per_cache("--no-scale -e cycles,instructions", 1, VISITS).values()[0], both[0] / 2.0);
}

#[test]
fn a_visit_without_a_counter_lowers_coverage_and_is_never_zero() {
    let rows = per_cache("-e cycles", 6, "0:750,1:250:starved,10:5:starved").rows();
    assert_eq!((rows[0].coverage, rows[0].status.as_str()), (Some(0.75), "estimated"));
    assert_eq!((rows[5].value, rows[5].coverage, rows[5].status.as_str()), (None, Some(0.0), "not counted"));
    assert_eq!(rows[1].value, Some(0.0));
}

#[test]
fn the_cost_of_many_inherited_counters_is_stated() {
    let events = |count: u32| (1..=count).map(|code| format!("r{code:x}")).collect::<Vec<_>>().join(",");
    per_cache(&format!("-e {}", events(16)), 16, VISITS).says("copies 544 counters").says("-a or -G");
    per_cache(&format!("-e {}", events(2)), 16, VISITS).never_says("copies");
}
