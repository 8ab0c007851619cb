//! The event syntax, from the command line to the kernel.

use crate::support::*;

#[test]
fn each_form_of_event_reaches_the_kernel_with_its_code() {
    let zen = Machine::zen();
    let forms = [
        ("branch-misses", (0, 5)),
        ("cs", (1, 3)),
        ("L1-dcache-load-misses", (3, 0x1_0000)),
        ("dTLB-stores", (3, 0x103)),
        ("r1a8", (RAW, 0x1a8)),
        ("cpu/event=0x1c2,umask=3,edge,inv,cmask=2/", (RAW, 0x1_0284_03c2)),
        ("cpu/config=0x1234/", (RAW, 0x1234)),
        ("EX_RET_INSTR", (RAW, 0xc0)),
    ];
    for (event, code) in forms {
        assert_eq!(zen.stat(&format!("-e {event}")).values(), [rate(code, [0])], "{event}");
    }
    let watch = &zen.stat("-e mem:0x1000/8:w").opens()[0];
    assert_eq!((watch.kind, watch.config1, watch.config2), (5, 0x1000, 8));
}

#[test]
fn modifiers_set_their_flags() {
    let zen = Machine::zen();
    let cases = [
        ("-e cycles:u", "exclude_kernel", "exclude_user"),
        ("-e cycles:k", "exclude_user", "exclude_kernel"),
        ("-e cycles:uk", "exclude_hv", "exclude_kernel"),
        ("-e cpu/event=0x76/u", "exclude_kernel", "exclude_user"),
        ("-e {cycles,instructions}:k", "exclude_user", "exclude_kernel"),
        ("-e cycles:G", "exclude_host", "exclude_guest"),
        ("-e cycles:H", "exclude_guest", "exclude_host"),
        ("-e cycles:I", "exclude_idle", "exclude_user"),
        ("-e cycles:D", "pinned", "exclusive"),
        ("-e cycles:e", "exclusive", "pinned"),
        ("-e cycles:pp", "precise_2", "precise_1"),
        ("--all-user -e cycles", "exclude_kernel", "exclude_user"),
        ("--all-kernel -e cycles", "exclude_user", "exclude_kernel"),
        ("-i -e cycles", "enable_on_exec", "inherit"),
    ];
    for (flags, set, clear) in cases {
        let opens = zen.stat(flags).opens();
        assert!(!opens.is_empty() && opens.iter().all(|open| open.has(set) && !open.has(clear)), "{flags}: {opens:?}");
    }
}

#[test]
fn a_group_is_opened_together_and_each_member_keeps_its_count() {
    let output = Machine::zen().stat("-C 3 -e {cycles,instructions},r10");
    assert_eq!(output.opens().iter().map(|open| open.member).collect::<Vec<_>>(), [false, true, false]);
    assert_eq!(output.values(), [CYCLES, INSTRUCTIONS, (RAW, 0x10)].map(|code| rate(code, [3])));
}

#[test]
fn a_weak_group_that_is_too_large_takes_turns() {
    let output = Machine::zen().percache("stat --format json -a -e {r1,r2,r3,r4}:W true").pmu("COUNTERS", 2).ok();
    assert_eq!(output.values(), [1, 2, 3, 4].map(|config| rate((RAW, config), 0..32)));
    assert!(output.rows().iter().all(|row| row.coverage == Some(0.5)), "{output}");
}

#[test]
fn a_name_term_names_the_row() {
    let rows = Machine::zen().stat("-e cpu/event=0x76,name=ticks/ -e instructions/name=work/").rows();
    assert_eq!([&rows[0].event, &rows[1].event], ["ticks", "work"]);
}

#[test]
fn tool_events_open_nothing_and_are_counted_once() {
    let zen = Machine::zen().with_offline(&[5]);
    let output =
        zen.percache("stat --format json -a -e duration_time,num_cpus,num_cpus_online,num_packages sleep 0.05").ok();
    let (values, elapsed) = (output.values(), output.json()["elapsed"].as_f64().unwrap());
    assert!(values[0] >= 0.05e9 && (values[0] / 1e9 - elapsed).abs() < 1e-3, "{output}");
    assert_eq!(values[1..], [32.0, 31.0, 2.0]);
    assert!(output.opens().is_empty());
}

#[test]
fn generic_cache_events_say_what_they_count_on_zen() {
    let output = Machine::zen4().percache("stat -e cache-misses,LLC-load-misses true").ok();
    output.says("L2 misses").says("<not supported> LLC-load-misses").says("ls_dmnd_fills_from_sys");
}

#[test]
fn a_cpu_without_a_table_still_counts_generic_raw_and_sysfs_events() {
    let machine = Machine::zen().with_cpu_id("NewVendor-99-1-0");
    machine.write("devices/cpu/events/widgets", "event=0x42");
    let expected = [CYCLES, (RAW, 0xc0), (RAW, 0x42)].map(|code| rate(code, [0]));
    assert_eq!(machine.stat("-e cycles,rc0,widgets").values(), expected);
    machine.percache("stat -e sprockets true").exits(1).says("no event table matches this CPU");
}
