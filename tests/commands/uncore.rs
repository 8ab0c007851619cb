use crate::support::*;

const L3_ACCESSES: Code = (AMD_L3, 0x8001);
const BY_NAME: &str = "l3_request_g1.caching_l3_cache_accesses";

#[test]
fn an_l3_event_is_opened_once_for_each_l3_by_name_or_by_code() {
    let zen = Machine::zen();
    for event in [BY_NAME, "amd_l3/event=0x01,umask=0x80/"] {
        let output = zen.stat(&format!("-a --per-cache -e {event}"));
        assert_eq!(output.values(), [0, 2, 4, 6, 8, 10, 12, 14].map(|cpu| rate(L3_ACCESSES, [cpu])));
        assert_eq!(output.opens().len(), 8);
        output.never_says("wider");
    }
}

#[test]
fn the_l3_events_of_family_17h_have_their_documented_codes() {
    let events = [
        (BY_NAME, 0x01, 0x80),
        ("l3_lookup_state.all_l3_req_typs", 0x04, 0xff),
        ("l3_comb_clstr_state.other_l3_miss_typs", 0x06, 0xfe),
        ("l3_comb_clstr_state.request_miss", 0x06, 0x01),
        ("xi_sys_fill_latency", 0x90, 0x00),
        ("xi_ccx_sdp_req1.all_l3_miss_req_typs", 0x9a, 0x3f),
    ];
    for machine in [Machine::zen(), Machine::zen().with_cpu_id("AuthenticAMD-23-31-0")] {
        let output = machine.stat(&format!("-C 0 -e {}", events.map(|(name, ..)| name).join(",")));
        let codes: Vec<Code> = output.opens().iter().map(|open| open.code()).collect();
        assert_eq!(codes, events.map(|(_, event, umask)| (AMD_L3, umask << 8 | event)));
    }
}

#[test]
fn a_zen4_event_fills_the_slice_and_core_fields() {
    let opens = Machine::zen4().stat("-C 0 -e l3_xi_sampled_latency.all").opens();
    assert_eq!(opens[0].code(), (AMD_L3, 0x0303_c000_0000_3fac));
}

#[test]
fn a_cpu_list_counts_each_l3_that_it_touches_once() {
    let zen = Machine::zen();
    for (cpus, readers) in [("0-3,16-19", vec![0, 2]), ("17", vec![0]), ("1,31", vec![0, 14])] {
        let output = zen.stat(&format!("-C {cpus} -e {BY_NAME}"));
        assert_eq!(output.opens().len(), readers.len(), "{output}");
        assert_eq!(output.values(), [rate(L3_ACCESSES, readers)]);
    }
}

#[test]
fn a_narrower_grouping_uses_the_scope_of_the_pmu_and_says_so() {
    let zen = Machine::zen();
    for flag in ["--per-core", "--per-cache=L2", "-A"] {
        let output = zen.stat(&format!("-C 0-3 {flag} -e {BY_NAME}"));
        assert_eq!(output.says("whole L3").scopes(), ["S0-D0-L3-ID0", "S0-D0-L3-ID2"]);
    }
    let output = zen.stat("-a --per-cache -e amd_df/event=0x107/");
    assert_eq!(output.says("whole socket").scopes(), ["S0", "S1"]);
    assert_eq!(output.values(), [0, 8].map(|cpu| rate((AMD_DF, 0x1_0000_0007), [cpu])));
}

#[test]
fn a_wider_grouping_sums_its_l3s() {
    let output = Machine::zen().stat(&format!("-a --per-socket -e {BY_NAME}"));
    assert_eq!(output.values(), [rate(L3_ACCESSES, [0, 2, 4, 6]), rate(L3_ACCESSES, [8, 10, 12, 14])]);
}

#[test]
fn a_command_with_only_uncore_events_is_counted_system_wide() {
    let output = Machine::zen().stat(&format!("-e {BY_NAME}"));
    assert_eq!(output.says("system-wide").values(), [rate(L3_ACCESSES, (0..16).step_by(2))]);
}

#[test]
fn beside_a_core_event_an_uncore_event_asks_for_all_cpus() {
    let rows = Machine::zen().stat(&format!("-e cycles,{BY_NAME}")).says("with -a").rows();
    assert_eq!((rows[0].value, rows[1].value), (Some(rate(CYCLES, [0])), None));
}

#[test]
fn boxes_are_summed_and_scaled_unless_kept_apart() {
    let (machine, boxes) = (Machine::hybrid(), IMC.map(|kind| rate((kind, 0x304), [0]) * 64.0 / 1048576.0));
    for event in ["uncore_imc/cas_count_read/", "imc/cas_count_read/", "uncore_imc_*/cas_count_read/", "cas_count_read"]
    {
        let rows = machine.stat(&format!("-a -e {event}")).rows();
        assert_eq!((rows.len(), rows[0].counters, rows[0].unit.as_str()), (1, 2, "MiB"), "{event}");
        assert_eq!(rows[0].value, Some(boxes[0] + boxes[1]));
    }
    assert_eq!(machine.stat("-a --no-merge -e cas_count_read").values(), boxes);
}

#[test]
fn per_package_events_need_no_die_id() {
    let hybrid = Machine::hybrid().without_cpu_files("topology/die_id");
    assert_eq!(hybrid.stat("-a -e unc_m_clockticks").values(), [rate((IMC[0], 1), [0]) + rate((IMC[1], 1), [0])]);

    let zen = Machine::zen().without_cpu_files("topology/die_id");
    zen.write("devices/amd_l3/events/whole", "event=0x01,umask=0x80");
    zen.write("devices/amd_l3/events/whole.per-pkg", "1");
    assert_eq!(zen.stat("-a --per-socket -e amd_l3/whole/").values(), [0, 8].map(|cpu| rate(L3_ACCESSES, [cpu])));
}

#[test]
fn a_hypervisor_count_is_not_filed_under_the_first_socket() {
    let power9 = Machine::power9();
    let output = power9.stat("-a --per-socket -e hv_24x7/PM_PB_CYC,chip=1/");
    assert_eq!(output.says("whole machine").scopes(), ["all"]);
    assert_eq!(output.values(), [rate((HV_24X7, 0x20_0001_0001), [0])]);
    power9.percache("stat -a -e hv_24x7/PM_PB_CYC/ true").exits(2).says("needs a value for 'chip'");
}

#[test]
fn an_l3_pmu_keeps_its_scope_under_an_l4() {
    let output = Machine::zen().with_l4().stat(&format!("-C 1,3 --per-cache=L3 -e {BY_NAME}"));
    assert_eq!(output.values(), [0, 2].map(|cpu| rate(L3_ACCESSES, [cpu])));
}
