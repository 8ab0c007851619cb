use crate::support::*;

#[test]
fn every_grouping_sums_to_the_global_count() {
    let flags =
        "-A --per-core --per-cluster --per-cache=L1 --per-cache=L2 --per-cache --per-die --per-socket --per-node";
    let machines = [
        (Machine::zen(), [32, 16, 4, 16, 16, 8, 4, 2, 4]),
        (Machine::zen().with_offline(&[0, 2, 3, 18, 19]), [27, 14, 4, 14, 14, 7, 4, 2, 4]),
        (Machine::hybrid(), [8, 6, 3, 6, 3, 1, 1, 1, 1]),
        (Machine::power9(), [16, 4, 2, 4, 2, 2, 2, 2, 2]),
    ];
    for (machine, row_counts) in machines {
        let total = rate((1, 2), machine.online());
        assert_eq!(machine.stat("-a -e page-faults").values(), [total]);
        for (flag, rows) in flags.split(' ').zip(row_counts) {
            let output = machine.stat(&format!("-a {flag} -e page-faults"));
            assert_eq!((output.values().len(), output.values().iter().sum()), (rows, total), "{output}");
        }
    }
}

#[test]
fn labels_have_the_raw_sysfs_numbers() {
    let (zen, power9) = (Machine::zen(), Machine::power9());
    let labels = [
        ("-A", "CPU29"),
        ("--per-core", "S1-D3-C5"),
        ("--per-cache=L2", "S1-D3-L2-ID13"),
        ("--per-cache", "S1-D3-L3-ID12"),
        ("--per-die", "S1-D3"),
        ("--per-socket", "S1"),
        ("--per-node", "N3"),
    ];
    for (flag, label) in labels {
        let output = zen.stat(&format!("-C 29 {flag} -e cycles"));
        assert_eq!((output.scopes(), output.values()), (vec![label.to_owned()], vec![rate(CYCLES, [29])]));
    }
    assert_eq!(power9.stat("-a --per-node -e cycles").scopes(), ["N0", "N8"]);
    assert_eq!(Machine::hybrid().stat("-C 5 --per-cluster -e cpu-clock").scopes(), ["S0-D0-CLS16"]);
}

#[test]
fn sysfs_ids_relabel_and_reorder_the_rows() {
    let output = Machine::zen().stat("-a --per-cache --cache-id=sysfs -e cycles");
    let order = [1, 0, 3, 2, 5, 4, 7, 6];
    assert_eq!(output.scopes(), order.map(|l3| format!("S{}-D{}-L3-ID{}", l3 / 4, l3 / 2, ZEN_L3_IDS[l3 as usize])));
    assert_eq!(output.values(), order.map(|l3| rate(CYCLES, zen_l3_cpus(l3))));
}

#[test]
fn sysfs_ids_that_are_missing_give_a_warning_and_first_cpus() {
    let output =
        Machine::zen().without_cpu_files("cache/index*/id").stat("-C 0-3 --per-cache --cache-id=sysfs -e cycles");
    assert_eq!(output.says("no cache IDs").scopes(), ["S0-D0-L3-ID0", "S0-D0-L3-ID2"]);
}

#[test]
fn only_the_first_cpu_label_moves_when_that_cpu_is_offline() {
    let machine = Machine::zen().with_offline(&[0]);
    assert_eq!(machine.stat("-C 16 --per-cache -e cycles").scopes(), ["S0-D0-L3-ID1"]);
    assert_eq!(machine.stat("-C 16 --per-cache --cache-id=sysfs -e cycles").scopes(), ["S0-D0-L3-ID4"]);
    assert_eq!(machine.stat("-C 0-1 -e cycles").says("CPU 0 is offline").values(), [rate(CYCLES, [1])]);
}

#[test]
fn a_cpu_that_goes_offline_keeps_its_counts_and_is_named() {
    let machine = Machine::zen();
    let run = machine.percache("stat --format json -C 30,31 --per-cache -e cycles");
    let output = run.script("echo 0-30 > \"$SYSFS_PATH/devices/system/cpu/online\"").ok();
    assert_eq!(output.says("CPU 31").says("offline").values(), [rate(CYCLES, [30, 31])]);
}

#[test]
fn percore_sums_the_threads_of_a_core() {
    let (zen, core) = (Machine::zen(), rate((RAW, 0x76), [1, 17]));
    let output = zen.stat("-C 1,17 -A -e cpu/event=0x76,percore/");
    assert_eq!((output.scopes(), output.values()), (vec!["S0-D0-C1".to_owned()], vec![core]));
    let output = zen.stat("-C 1,17 -A --percore-show-thread -e cpu/event=0x76,percore/");
    assert_eq!(output.scopes(), ["CPU1", "CPU17"]);
    assert_eq!(output.values(), [core, core]);
}
