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
    // Without a grouping the rows are scaled as perf scales them, and only the total is exact.
    for flags in ["", "--hybrid-merge"] {
        assert_eq!(run(flags).json()["totals"][0]["value"], expected);
    }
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
