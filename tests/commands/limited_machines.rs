//! The `cache` group on machines with few counters, missing events or a hypervisor.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::*;

const ARM: u32 = 30;
const MESH: u32 = 31;
const UNCORE: [u32; 2] = [40, 41];
const INTEL_FORMATS: &str = "event=config:0-7 umask=config:8-15,40-47 cmask=config:24-31 offcore_rsp=config1:0-63";

const SAPPHIRE_RAPIDS: &str = "GenuineIntel-6-8F-8";
const HASWELL: &str = "GenuineIntel-6-3F-2";
const NEOVERSE_V2: &str = "0x00000000410fd4f1";

/// Two sockets with SMT, and no PMU but the cores'.
fn intel(cpu_id: &str) -> Machine {
    Machine::zen().without_pmus("[ac]*").with_cpu_id(cpu_id).with_pmu("cpu", RAW, INTEL_FORMATS, &[])
}

fn intel_hybrid(cpu_id: &str) -> Machine {
    let machine = Machine::hybrid().with_cpu_id(cpu_id);
    machine.write("devices/cpu_core/format/umask", "config:8-15,40-47");
    machine
}

/// The architected events that Arm's driver lists.
const ARM_EVENTS: [(&str, &str); 6] = [
    ("events/l1d_cache_refill", "event=0x03"),
    ("events/l1d_cache", "event=0x04"),
    ("events/l2d_cache", "event=0x16"),
    ("events/l2d_cache_refill", "event=0x17"),
    ("events/ll_cache_rd", "event=0x36"),
    ("events/ll_cache_miss_rd", "event=0x37"),
];

/// Generic events go to the PMU of type 4 in the fake kernel, so a lone Arm core PMU has that type.
fn arm(cpu_id: &str) -> Machine {
    let files = [&ARM_EVENTS[..], &[("cpus", "0-31")]].concat();
    Machine::zen().without_pmus("[ac]*").with_cpu_id(cpu_id).with_pmu("armv8_pmuv3_0", RAW, "event=config:0-15", &files)
}

fn per_thousand(event: Code, cpus: impl IntoIterator<Item = u32> + Clone) -> f64 {
    1e3 * rate(event, cpus.clone()) / rate(INSTRUCTIONS, cpus)
}

/// A key of a metric that has one entry.
#[track_caller]
fn text(output: &Output, metric: &str, key: &str) -> String {
    output.metrics(metric)[0][key].as_str().unwrap_or_else(|| panic!("{key} of {metric}: {output}")).to_owned()
}

fn with_running_process(test: impl FnOnce(u32)) {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    test(child.id());
    drop(child.stdin.take());
    child.wait().unwrap();
}

#[test]
fn the_latency_of_an_l3_miss_is_the_same_whether_or_not_the_kernel_is_counted() {
    for machine in [intel(SAPPHIRE_RAPIDS), Machine::hybrid()] {
        // This is the frequency of the machine that runs the test, if it is an x86 one.
        let stated = machine.stat("-e system_tsc_freq,cs").rows()[0].value;
        assert_eq!(stated.is_some(), cfg!(target_arch = "x86_64"));
        let hertz = stated.unwrap_or(3e9);
        let nanoseconds = rate((RAW, 0x1020), [0]) / rate((RAW, 0x1021), [0]) / hertz * 1e9;
        let run = |flags| machine.percache(&format!("stat --format json {flags} true")).pmu("HALF_KERNEL", hertz);
        assert_close(&run("-M l3_miss_latency").ok().metric_values("l3_miss_latency"), &[nanoseconds]);
        for (output, name) in [
            (run("-M l3_miss_latency").unprivileged().ok(), "l3_miss_latency"),
            (run("--all-user -M l3_miss_latency").ok(), "l3_miss_latency"),
            (run("-M l3_miss_latency:u").ok(), "l3_miss_latency:u"),
            (run("-C 0 -M l3_miss_latency:k").ok(), "l3_miss_latency:k"),
        ] {
            match stated {
                Some(_) => assert_close(&output.metric_values(name), &[nanoseconds]),
                None => assert!(text(&output, name, "reason").contains("speed of the core clock"), "{output}"),
            }
        }
    }
}

#[test]
fn all_user_takes_the_l3_figures_from_core_events() {
    let output = Machine::zen4().stat("-a --all-user -M l3_mpki");
    assert_close(&output.metric_values("l3_mpki"), &[per_thousand((RAW, 0xdc43), 0..32)]);
}

#[test]
fn two_arm_counters_give_every_figure_of_a_running_process() {
    let machine = arm(NEOVERSE_V2);
    let run = |line: String| machine.percache(&line).pmu("COUNTERS", 2).pmu("LAZY_LEADER", 1);
    with_running_process(|pid| {
        for target in [format!("-p {pid}"), format!("-t {pid}")] {
            let output = run(format!("stat --format json -M cache {target} true")).ok();
            for (name, event) in [("l1d_mpki", 0x42), ("l2_mpki", 0x52), ("l3_mpki", 0x37)] {
                assert_close(&output.metric_values(name), &[per_thousand((RAW, event), [0])]);
            }
        }
        run(format!("stat -e {{r1,r2,r3}} -p {pid} true")).exits(1).says("only its first 2 events fit");
        // A group that fits is kept, and an exec does not switch it on.
        let opens = run(format!("stat -e {{r1,r2}} -p {pid} true")).ok().opens();
        let kept = &opens[opens.len() - 2..];
        assert!(kept[1].member && !kept[0].has("enable_on_exec"), "{opens:?}");
    });
    let delayed = run("stat --format json -D 1 -M l1d_mpki sleep 0.2".to_owned()).ok();
    assert!(!delayed.stderr.contains("never got a counter"), "{delayed}");
}

#[test]
fn haswell_with_smt_is_given_no_group_that_needs_more_than_two_counters() {
    let haswell = intel(HASWELL);
    let run = |flags| haswell.percache(&format!("stat --format json {flags} true")).pmu("HALVED", 1);
    let output = run("-M cache").ok();
    for (name, event) in [("l1d_mpki", 0x08d1), ("l2_mpki", 0x10d1), ("l3_mpki", 0x20d1)] {
        assert_close(&output.metric_values(name), &[per_thousand((RAW, event), [0])]);
    }
    let changed_lines = per_thousand((RAW, 0x04d2), [0]) + per_thousand((RAW, 0x10d3), [0]);
    assert_close(&output.metric_values("cross_cache_pki"), &[changed_lines]);
    run("-e {r8d1,instructions,r10d1,r20d1}").exits(1).says("only its first 3 events fit");
    assert_eq!(run("-e {r8d1,instructions,r10d1}").ok().opens().iter().filter(|open| open.member).count(), 2);

    haswell.write("devices/system/cpu/smt/active", "0");
    assert_eq!(haswell.stat("-M l3_mpki,l1d_mpki,l2_mpki").opens().iter().filter(|open| !open.member).count(), 1);
}

#[test]
fn arm_cores_without_the_read_events_use_the_architected_ones() {
    let (v3, n3, unknown) = ("0x00000000410fd841", "0x00000000410fd8e0", "0x00000000410fdff0");
    for (cpu_id, l2_events) in [(v3, [0x17, 0x16]), (n3, [0x52, 0x50]), (unknown, [0x17, 0x16])] {
        let output = arm(cpu_id).stat("-M cache");
        for (level, [refills, accesses]) in [("l1d", [0x03, 0x04]), ("l2", l2_events), ("l3", [0x37, 0x36])] {
            assert_close(&output.metric_values(&format!("{level}_mpki")), &[per_thousand((RAW, refills), [0])]);
            let ratio = rate((RAW, refills), [0]) / rate((RAW, accesses), [0]);
            assert_close(&output.metric_values(&format!("{level}_miss_ratio")), &[ratio]);
        }
        assert_eq!(text(&output, "l1d_mpki", "basis"), "reads and writes, speculative ones too");
        assert!(text(&output, "cross_cache_pki", "reason").starts_with("percache knows no event"), "{output}");
    }
    assert_eq!(arm(v3).stat("-e l1d_cache_refill_rd").opens()[0].config, 0x42);
}

#[test]
fn an_event_that_one_kind_of_arm_core_lacks_is_not_set_against_both_kinds() {
    let mut machine = Machine::hybrid().without_pmus("cpu_*").with_cpu_id("0x00000000410fdff0");
    for (name, kind, cpus, events) in [("armv8_big", ARM, "0-3", 6), ("armv8_little", MESH, "4-7", 4)] {
        machine =
            machine.with_pmu(name, kind, "event=config:0-15", &[&ARM_EVENTS[..events], &[("cpus", cpus)]].concat());
    }
    let output = machine.stat("-a -M l1d_miss_ratio,l3_mpki");
    let both = |event| rate((ARM, event), 0..4) + rate((MESH, event), 4..8);
    assert_close(&output.metric_values("l1d_miss_ratio"), &[both(0x03) / both(0x04)]);
    assert_eq!(output.metrics("l3_mpki")[0]["value"], Value::Null);
}

#[test]
fn cgroups_on_arm_are_ranked_by_their_misses() {
    let machine = arm(NEOVERSE_V2).with_cgroups(&[("long", "0:600"), ("missing", "0:300:x3")]);
    let report = machine.percache("summary --format json -G long --neighbours true").ok().json();
    let ranking = &report["neighbours"];
    assert_eq!((&ranking["ranked_by"], &ranking["miss_level"]), (&"misses".into(), &3.into()), "{ranking}");
    let names = ranking["rows"][0]["cgroups"].as_array().unwrap().iter().filter_map(|row| row["cgroup"].as_str());
    assert_eq!(names.filter(|name| *name != "/").collect::<Vec<_>>(), ["missing", "long"]);
}

#[test]
fn a_mesh_that_refuses_its_table_s_events_leaves_the_l3_to_the_cores() {
    let files = [("cpumask", "0"), ("identifier", "43c02")];
    let machine = arm(NEOVERSE_V2).with_pmu("arm_cmn_0", MESH, "type=config:0-15 eventid=config:16-26", &files);
    assert_eq!(text(&machine.stat("-a -M cache"), "l3_mpki", "source"), "uncore");
    let refusing = || machine.percache("stat --format json -a -M cache true").pmu("REFUSE", "10005,20005,d0005").ok();
    let output = refusing();
    assert_close(&output.metric_values("l3_mpki"), &[per_thousand((RAW, 0x37), 0..32)]);
    assert_eq!(text(&output, "memory_bandwidth", "reason"), "this machine's arm_cmn PMU does not count hnf_mc_reqs.");

    machine.write("devices/arm_cmn_0/events/hns_mc_reqs_local_all", "type=0x200,eventid=0xd");
    assert_megabytes(&refusing(), "memory_bandwidth", &[64.0 * rate((MESH, 0xd_0200), [0])]);
}

#[test]
fn a_hybrid_whose_small_cores_lack_an_event_gives_the_big_cores_figure() {
    let thousands = rate((0, u64::from(RAW) << 32 | 1), 0..4) / 1e3;
    let (lunar, arrow, panther) = ("GenuineIntel-6-BD-1", "GenuineIntel-6-C6-2", "GenuineIntel-6-CC-0");
    for cpu_id in [lunar, arrow, panther] {
        let output = intel_hybrid(cpu_id).stat("-a -M cache");
        assert_close(&output.metric_values("cross_cache_pki"), &[rate((RAW, 0x04d2), 0..4) / thousands]);
        assert_eq!(text(&output, "cross_cache_pki", "basis"), "demand, changed lines only, big cores only");
        assert_eq!(text(&output, "l2_mpki", "basis"), "demand");
        assert_eq!(text(&output, "l3_mpki", "basis") == "demand", cpu_id != lunar);
    }
    let output = intel_hybrid(lunar).stat("-a -M cache");
    assert_close(&output.metric_values("l3_mpki"), &[rate((RAW, 0x20d1), 0..4) / thousands]);
    assert_close(&output.metric_values("l3_miss_ratio"), &[rate((RAW, 0x20d1), 0..4) / rate((RAW, 0x10d1), 0..4)]);

    let nova = intel_hybrid("GenuineIntel-18-1-0").stat("-a -M cache");
    assert_close(&nova.metric_values("l3_mpki"), &[rate((RAW, 0x01d6), 0..4) / thousands]);
    assert_eq!(text(&nova, "l1d_mpki", "basis"), "demand, big cores only");
}

#[test]
fn cputype_confines_every_term_of_a_cache_metric() {
    for (kind, pmu, cpus) in [("core", RAW, 0..4), ("atom", CPU_ATOM, 4..8)] {
        let output = Machine::hybrid().stat(&format!("-a --cputype {kind} -M l1d_mpki"));
        let thousands = rate((0, u64::from(pmu) << 32 | 1), cpus.clone()) / 1e3;
        assert_close(&output.metric_values("l1d_mpki"), &[rate((pmu, 0x08d1), cpus) / thousands]);
    }
}

#[track_caller]
fn assert_megabytes(output: &Output, metric: &str, bytes: &[f64]) {
    let seconds = output.rows().iter().find(|row| row.event == "duration_time").unwrap().value.unwrap() / 1e9;
    assert_close(&output.metric_values(metric), &bytes.iter().map(|bytes| bytes / 1e6 / seconds).collect::<Vec<_>>());
}

#[test]
fn grace_has_the_bandwidth_of_each_socket() {
    let mut grace = arm(NEOVERSE_V2);
    for (socket, cpu) in ["0", "8"].into_iter().enumerate() {
        let files =
            [("cpumask", cpu), ("events/cmem_rd_data", "event=0x1a5"), ("events/cmem_wr_total_bytes", "event=0x1db")];
        grace = grace.with_pmu(&format!("nvidia_scf_pmu_{socket}"), UNCORE[socket], "event=config:0-32", &files);
    }
    let output = grace.stat("-a --per-socket -M cache");
    let each = |event, size: f64| [size * rate((UNCORE[0], event), [0]), size * rate((UNCORE[1], event), [8])];
    let (read, written) = (each(0x1a5, 32.0), each(0x1db, 1.0));
    assert_megabytes(&output, "memory_read_bandwidth", &read);
    assert_megabytes(&output, "memory_write_bandwidth", &written);
    assert_megabytes(&output, "memory_bandwidth", &[read[0] + written[0], read[1] + written[1]]);
}

#[test]
fn older_intel_clients_have_the_bandwidth_that_their_driver_names() {
    for (cpu_id, pmu, plural) in
        [("GenuineIntel-6-9E-9", "uncore_imc", "s"), ("GenuineIntel-6-8C-1", "uncore_imc_free_running_0", "")]
    {
        let (reads, writes) = (format!("events/data_read{plural}"), format!("events/data_write{plural}"));
        let scale = format!("{reads}.scale");
        let files = [("cpumask", "0"), (&*reads, "event=0x01"), (&*writes, "event=0x02"), (&*scale, "6.103515625e-5")];
        let output = intel(cpu_id).with_pmu(pmu, UNCORE[0], "event=config:0-7", &files).stat("-a -M cache");
        assert_megabytes(&output, "memory_read_bandwidth", &[64.0 * rate((UNCORE[0], 1), [0])]);
        assert_megabytes(&output, "memory_write_bandwidth", &[64.0 * rate((UNCORE[0], 2), [0])]);
    }
}

#[test]
fn skylake_s_tor_filters_are_in_the_bits_that_the_driver_keeps() {
    let formats = "event=config:0-7 umask=config:8-15 filter_tid=config1:0-8 filter_opc0=config1:41-50";
    for cpu_id in ["GenuineIntel-6-55-4", "GenuineIntel-6-55-7"] {
        let machine = intel(cpu_id).with_pmu("uncore_cha_0", UNCORE[0], formats, &[("cpumask", "0")]);
        let filters = |flags| {
            let opens = machine.stat(&format!("-a {flags}")).opens();
            opens.iter().filter(|open| open.kind == UNCORE[0]).map(|open| open.config1).collect::<Vec<_>>()
        };
        assert_eq!(filters("-e unc_cha_tor_inserts.ia_miss_drd,unc_cha_tor_occupancy.ia_miss_drd"), [0x40433 << 32; 2]);
        assert_eq!(filters("-e unc_cha_tor_inserts.io_miss_itom/filter_tid=3/"), [0x49033 << 32 | 3]);
        assert_eq!(filters("-M llc_code_read_mpi_demand_plus_prefetch"), [0x12cc_0233 << 32]);
        assert_eq!(filters("-e cha/event=0x35,umask=0x21,config1=0x40433/"), [0x40433]);
        machine.percache("list --details unc_cha_tor_inserts.ia_miss_drd").ok().says("config1=0x4043300000000");
    }
}
