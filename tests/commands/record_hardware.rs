//! What `mem record` and `c2c record` open on each kind of CPU, and that its samples reach the file.

use crate::support::sampling::*;
use crate::support::*;

const DUMMY: Code = (1, 9);
const CPU_CLOCK: Code = (1, 0);
/// Those of `tests/programs/fake_sampler.rs`.
const CODE: u64 = 0x40_0000;
const LINE: u64 = 0x7000_0000;

fn codes(output: &Output, cpu: i32) -> Vec<Code> {
    output.events_on(cpu).iter().map(|open| open.code()).collect()
}

/// Requires that this many events each gave the samples 0 to `count` on both CPUs.
#[track_caller]
fn assert_has_every_sample(recording: &Recording, events: usize, count: u64) {
    let mut found = recording.addresses();
    found.sort();
    let of_sample =
        |number| [LINE, LINE + 8].into_iter().flat_map(move |address| vec![(CODE + number, address); events]);
    assert!(found == (0..count).flat_map(of_sample).collect::<Vec<_>>(), "{} samples", found.len());
}

#[test]
fn each_kind_of_intel_core_gets_its_own_events() {
    let output = Machine::with_pebs().sampled("c2c record true").ok();
    assert_eq!(codes(&output, 0), [(RAW, 0x8203), (RAW, 0x1cd), (RAW, 0x2cd), DUMMY]);
    assert_eq!(codes(&output, 4), [(CPU_ATOM, 0x5d0), (CPU_ATOM, 0x6d0), DUMMY]);
    let [aux, loads, stores, dummy] = &output.events_on(0)[..] else { unreachable!() };
    assert_eq!(
        [aux, loads, stores].map(|open| (open.member, open.precise, open.config1)),
        [(false, 2, 0), (true, 3, 31), (false, 3, 0)]
    );
    // Only one counter gives precision 3, and the stores must have it to themselves.
    assert_eq!(output.events_on(4).iter().map(|open| open.precise).collect::<Vec<_>>(), [2, 3, 0]);
    assert_eq!(Machine::with_pebs().sampled("mem -t load record true").ok().events_on(4)[0].precise, 3);
    for name in ["freq", "inherit", "addr", "data_src", "weight_struct", "phys_addr", "cpu"] {
        assert!(loads.has(name) && stores.has(name) && loads.period == 4000, "{name}: {loads:?}");
    }
    assert!(dummy.has("mmap_data") && dummy.has("build_id") && !loads.has("mmap"));
}

#[test]
fn mem_records_only_what_it_is_asked_for() {
    let first = |flags: &str| Machine::with_pebs().sampled(&format!("mem {flags} true")).ok().events_on(4).remove(0);
    let plain = first("record");
    assert!(plain.has("weight_struct") && plain.has("addr") && !plain.has("phys_addr") && !plain.has("callchain"));
    for flags in ["-t store record", "rec --type=store", "record -e ldlat-stores", "record -e stores"] {
        assert!(first(flags).config == 0x6d0 && !first(flags).has("weight_struct"), "{flags}");
    }
    let full = first("-p record --data-page-size -g -U --ldlat 64 -c 1000");
    assert!(
        ["phys_addr", "data_page_size", "callchain", "exclude_kernel"].iter().all(|name| full.has(name)),
        "{full:?}"
    );
    assert_eq!((full.config1, full.period, full.has("freq")), (64 | 3, 1000, false));
    assert!(first("record -K").has("exclude_user") && first("record -t store -W").has("weight_struct"));
}

#[test]
fn a_letter_means_what_it_does_to_perf_on_each_side_of_the_dashes() {
    let (machine, own) = (Machine::with_marked_events(), std::process::id() as i32);
    let first = |line: &str| machine.sampled(line).ok().events_on(0).remove(0);
    assert!(first("c2c record -k true").has("exclude_user") && first("c2c record -u -- true").has("exclude_kernel"));
    assert!(first("c2c record -- -k mono true").has("use_clockid"));
    let passed = first("c2c record -u -- -F 99 -g -a -z3 -- true -a");
    assert_eq!(
        (passed.pid, passed.period, passed.has("callchain"), passed.has("exclude_kernel")),
        (-1, 99, true, true)
    );
    for line in [format!("c2c record -t {own} true"), format!("mem record -- -t {own} true")] {
        assert!(first(&line).pid == own && !first(&line).has("enable_on_exec"), "{line}");
    }
    machine.sampled("c2c record -- echo -g -z3 record").ok().says("-g -z3 record");
    machine.sampled("mem record -o report echo -p").ok().says("-p").bytes("report");
}

#[test]
fn chosen_cpus_are_sampled_and_all_are_watched_for_mappings() {
    let output = Machine::with_pebs().sampled("c2c record -C 5-6 true").ok();
    assert_eq!(output.sampled_cpus(|open| open.code() != DUMMY && open.pid == -1), [5, 6]);
    assert_eq!(output.sampled_cpus(|open| open.has("mmap")), [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn power_has_neither_precision_nor_a_threshold() {
    let machine = Machine::with_marked_events();
    let output = machine.sampled("c2c record true").ok();
    assert_eq!(codes(&output, 8), [(RAW, 0x34_3404_01e0), (RAW, 0x34_3c04_01e0)]);
    assert!(output.events_on(8).iter().all(|open| open.precise == 0) && output.events_on(8)[0].has("mmap"));
    machine.sampled("c2c record -l 50 true").exits(2).says("--ldlat is not available on POWER");
}

#[test]
fn ibs_filters_in_software_and_takes_only_some_thresholds() {
    let machine = Machine::with_ibs();
    let only = |flags: &str| {
        let [event] = &machine.sampled(&format!("mem record {flags} true")).ok().events_on(0)[..] else {
            panic!("{flags}")
        };
        (event.code(), event.config1, event.config2)
    };
    assert_eq!([only(""), only("-U"), only("--ldlat 256")], [((IBS, 0), 0, 0), ((IBS, 0), 0, 1), ((IBS, 0), 256, 0)]);
    machine.sampled("c2c record -l 256 true").ok().says("IBS samples no stores");
    machine.sampled("mem -t load record true").ok().says("both are recorded");
    machine.sampled("c2c record -l 30 true").exits(2).says("Give 128 to 2048");
    machine.sampled("c2c record -c 100 true").exits(2).says("Give -c 144 or more");
    let old = machine.without("devices/ibs_op/caps").without("devices/ibs_op/format/*");
    old.sampled("c2c record -l 256 true").exits(2).says("from Zen 5 on");
    old.sampled("mem record --sampler hardware true")
        .unprivileged()
        .exits(1)
        .says("IBS cannot sample only user space")
        .fits_the_screen();
}

#[test]
fn spe_has_a_fixed_period_and_a_dummy_that_follows_tasks() {
    let machine = Machine::with_spe();
    let output = machine.sampled("mem record true").ok();
    let [spe, dummy] = &output.events_on(31)[..] else { panic!("{output}") };
    assert_eq!((spe.code(), spe.config2, spe.period, dummy.code()), ((SPE, 0x6_0000_0003), 30, 1024, DUMMY));
    assert!(dummy.has("context_switch") && dummy.has("mmap_data") && dummy.has("exclude_kernel"));
    for (kind, config, latency) in [("load", 0x2_0000_0003, 30), ("store", 0x4_0000_0003, 0)] {
        let spe = machine.sampled(&format!("mem -t {kind} record true")).ok().events_on(0).remove(0);
        assert_eq!((spe.config, spe.config2), (config, latency));
    }
    machine.sampled("c2c record -F 100 true").exits(2).says("takes no frequency");
}

#[test]
fn c2c_on_spe_keeps_the_quick_stores_that_a_latency_filter_would_drop() {
    let machine = Machine::with_spe();
    machine.write("devices/arm_spe_0/format/jitter", "config:16");
    let spe = machine.sampled("c2c record true").ok().events_on(0).remove(0);
    assert_eq!((spe.config, spe.config2, spe.period), (0x6_0001_0003, 0, 16384));
    let output = machine.sampled("c2c record --ldlat 50 true").ok();
    let spe = output.says("SPE drops nearly all stores too").events_on(0).remove(0);
    assert_eq!((spe.config2, spe.period), (50, 1024));
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn c2c_takes_the_timer_where_the_hardware_cannot_see_contention() {
    let (zen3, kunpeng) =
        (Machine::with_ibs().with_cpu_id("AuthenticAMD-25-1-1"), Machine::with_spe().with_cpu_id("0x00000000481fd010"));
    for (machine, pmu, reason) in [(&zen3, IBS, "IBS on Zen 3"), (&kunpeng, SPE, "SPE on this kind of core")] {
        let output = machine.sampled("c2c record true").ok();
        assert_eq!(codes(output.says(&format!("Sampling by timer, since {reason}")), 0), [CPU_CLOCK; 2]);
        for line in ["c2c record --sampler hardware true", "mem record true"] {
            assert_eq!(codes(&machine.sampled(line).ok(), 0)[0].0, pmu, "{line}");
        }
    }
    // A core that reports snoops needs no table of its data sources.
    kunpeng.write("devices/arm_spe_0/caps/event_filter", "0x00a0080a");
    assert_eq!(codes(&kunpeng.sampled("c2c record true").ok(), 0)[0].0, SPE);
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn an_ordinary_user_gets_call_chains_of_user_space() {
    for machine in [Machine::zen(), Machine::with_pebs(), Machine::with_ibs()] {
        for flags in ["-g", "-g -D 1", "-g --all-user"] {
            let output = machine.sampled(&format!("c2c record {flags} true")).unprivileged().ok();
            assert!(output.never_says("SELinux").events_on(0)[0].has("callchain"), "{output}");
        }
    }
    let machine = Machine::with_pebs();
    assert!(!machine.sampled("c2c record -g true").ok().events_on(0)[0].has("exclude_callchain_kernel"));
    machine.sampled("c2c record -g --kernel-callchains true").unprivileged().exits(1).says("cannot sample");
}

#[test]
fn root_is_never_told_to_use_sudo() {
    let output =
        Machine::with_pebs().sampled("mem record --sampler hardware --all-user true").pmu("ERRNO", 13).exits(1);
    let is_root = own_status("Uid").unwrap().split_whitespace().nth(1) == Some("0");
    if !is_root {
        return skip("this user is not root");
    }
    output.never_says("with sudo");
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn dwarf_call_graphs_are_recorded_by_frame_pointers_with_a_note() {
    let (pebs, without_pmu) = (Machine::with_pebs(), Machine::zen());
    for (machine, line) in [
        (&pebs, "c2c record --call-graph dwarf"),
        (&pebs, "c2c record -- --call-graph dwarf,8192"),
        (&pebs, "mem record --call-graph=dwarf,65528"),
        (&without_pmu, "c2c record --call-graph dwarf,8192"),
    ] {
        let output = machine.sampled(&format!("{line} true")).ok();
        output.says("recording callers by frame pointers instead").fits_the_screen();
        assert!(output.events_on(0)[0].has("callchain"), "{output}");
    }
    pebs.sampled("c2c record --call-graph fp true").ok().never_says("instead");
    Machine::with_spe().sampled("c2c record --call-graph dwarf true").ok().says("SPE gives no call chains");
}

#[test]
fn an_ordinary_user_gets_user_space_and_is_told() {
    for machine in [Machine::with_pebs(), Machine::with_ibs(), Machine::with_spe(), Machine::with_marked_events()] {
        let output = machine.sampled("c2c record true").unprivileged().ok();
        output.says("Sampling user space only, and without physical addresses").never_says("timer").fits_the_screen();
        assert!(output.opens().iter().all(|open| open.has("exclude_kernel") && !open.has("phys_addr")));
        for flags in ["-K", "-p", "-a"] {
            machine
                .sampled(&format!("mem record --sampler hardware {flags} true"))
                .unprivileged()
                .exits(1)
                .says("percache doctor");
        }
    }
}

#[test]
fn an_older_cpu_or_kernel_gets_what_it_can_take() {
    let machine = Machine::with_pebs();
    let output = machine.sampled("mem record true").pmu("PRECISE", 2).pmu("OLD", 1).pmu("SAMPLES", 5).ok();
    let loads = &output.events_on(4)[0];
    assert!(loads.precise == 2 && loads.has("weight") && output.opens().iter().all(|open| !open.has("build_id")));
    assert_has_every_sample(&output.recording(), 2, 5);
    machine.sampled("mem record --sampler hardware true").pmu("PRECISE", 0).exits(1).says("refused precise samples");
}

#[test]
fn samples_survive_a_ring_that_wraps_many_times() {
    let machine = Machine::with_pebs();
    for flags in ["-m 1", "-m 1 -z", "-m 1 -o -", "-m 1 -z9 -o -"] {
        let output = machine.sampled(&format!("c2c record {flags} true")).pmu("SAMPLES", 1500).ok();
        assert_has_every_sample(&output.says("Recorded 6,000 samples").recording(), 2, 1500);
    }
}

#[test]
fn a_trace_survives_a_buffer_that_wraps_and_fills() {
    let machine = Machine::with_spe();
    for flags in ["", "-z", "-o -"] {
        let output = machine.sampled(&format!("c2c record -m ,8K {flags} true")).pmu("SAMPLES", 4000).ok();
        output.says("of Arm SPE trace").says("gaps, where its buffer was full");
        assert_has_every_sample(&output.recording(), 1, 4000);
    }
}

#[test]
fn buffers_shrink_to_what_may_be_locked_unless_their_size_is_given() {
    let run = |flags: &str| {
        Machine::with_spe().sampled(&format!("mem record {flags} true")).pmu("LOCKED", 200).pmu("SAMPLES", 9).run()
    };
    assert_has_every_sample(&run("").recording(), 1, 9);
    assert_eq!(run("-m 4M").says("ulimit -l").status, 1);
}

#[test]
fn one_step_reports_what_it_has_recorded_and_leaves_no_file() {
    let machine = Machine::with_pebs();
    let run = |flags: &str, script| machine.sampled(flags).script(script).pmu("SAMPLES", 300);
    let output = run("c2c --format json", "echo noise; exit 5").exits(5);
    let report = output.json();
    assert_eq!((&report["sampler"], &report["lines"][0]["verdict"]), (&"pebs".into(), &"false-sharing".into()));
    assert!(output.file("perf.data").is_none() && output.stderr.contains("noise"));
    run("c2c --fail-on false-sharing", "exit 5").exits(3);
    assert!(run("c2c --stdio -o out", "true").ok().file("out").unwrap().contains("Shared Data Cache Line Table"));
    assert_eq!(run("mem -t load --format json", "true").ok().json()["samples"], 600);
    run("c2c -o absent/out", "echo started").exits(1).never_says("started");
    machine.sampled("c2c -g").exits(2).says("there is nothing to sample");
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn c2c_turns_to_the_timer_and_says_so_and_mem_does_not() {
    let output = Machine::zen().sampled("c2c record -l 50 true").ok();
    output.says("Sampling by timer, since no PMU samples memory").says("--ldlat has no effect on the timer");
    let [fast, slow] = &output.events_on(0)[..] else { panic!("{output}") };
    assert!(
        fast.code() == CPU_CLOCK && fast.period == 250_000 && slow.period > 1_000_000 && !slow.has("enable_on_exec")
    );
    for name in ["inherit", "exclude_kernel", "regs_user", "context_switch", "mmap_data", "use_clockid", "period"] {
        assert!(fast.has(name) && slow.has(name), "{name}");
    }
    assert_eq!(Machine::zen().sampled("c2c record -F 1000 true").ok().events_on(0).len(), 1);
    let pebs = Machine::with_pebs();
    pebs.sampled("c2c record true").pmu("ERRNO", 16).ok().says("Sampling by timer, since").says("cannot be opened");
    assert_eq!(codes(&pebs.sampled("c2c record --sampler timer true").ok(), 0), [CPU_CLOCK; 2]);
    pebs.sampled("c2c record --sampler timer -k true").exits(2).says("--all-kernel needs a PMU");
    for line in [
        "mem record -K",
        "mem --sampler hardware --",
        "c2c record --sampler hardware",
        "c2c record -k",
        "c2c record -e ldlat-loads",
    ] {
        Machine::zen()
            .sampled(&format!("{line} true"))
            .exits(1)
            .says("There is no PMU that samples memory")
            .fits_the_screen();
    }
}

#[test]
fn what_cannot_be_had_is_refused_by_name_before_the_command_runs() {
    let machine = Machine::with_pebs();
    let cases = [
        ("c2c record -b", "-b/--branch-any is not supported"),
        ("mem record -u root", "--uid is not supported"),
        ("c2c record -- --threads=core", "--threads is not supported"),
        ("c2c --overwrite", "--overwrite is not supported"),
        ("c2c record --call-graph lbr", "--call-graph lbr is not supported"),
        ("c2c record --call-graph dwarf,lots", "Give 1 to 65528 bytes"),
        ("mem record --call-graph dwarf,0", "Give 1 to 65528 bytes"),
        ("mem record -e spe-load", "This one has ldlat-loads, ldlat-stores"),
        ("mem record -e duration_time", "can only be counted"),
        ("mem record -e cycels", "Did you mean cycles"),
        ("mem record -t store --ldlat 9", "only stores are sampled"),
        ("mem record --sampler timer --ldlat 9", "--ldlat needs a PMU"),
        ("c2c record --sampler ibs", "whose sampler is 'pebs'"),
        ("c2c record -m 99999G", "up to 4G"),
        ("c2c record -F 0", "give a positive number"),
        ("c2c record -D -1", "Add --control"),
    ];
    for (line, complaint) in cases {
        let output = machine.sampled(&format!("{line} echo started")).exits(2);
        output.says(complaint);
        assert!(output.stdout.is_empty() && output.file("perf.data").is_none(), "{output}");
    }
}

#[test]
fn the_memory_events_are_listed_under_perfs_names() {
    Machine::with_ibs().sampled("mem record -e list").ok().says("mem-ldst : available");
    Machine::with_spe()
        .sampled("c2c record -v -e list")
        .ok()
        .says("spe-store arm_spe_0/ts_enable=1,pa_enable=1,store_filter=1/");
    assert!(Machine::with_pebs().sampled("mem record --dry-run echo started").ok().stdout.is_empty());
}

#[test]
fn a_full_disk_keeps_the_samples_that_fit() {
    let machine = Machine::with_pebs();
    let run = machine.sampled("c2c record sleep 60").pmu("SAMPLES", 5000).after_shell("ulimit -f 200");
    let output = run.exits(1);
    output.says("cannot write the recording to perf.data: File too large").says("What was written is kept");
    assert!((500..3000).contains(&output.recording().addresses().len()));
}

#[test]
fn stat_report_points_to_the_right_commands() {
    for flags in ["", "-o -"] {
        let recording = Machine::with_ibs().sampled(&format!("mem record {flags} true")).ok().recording();
        recording.report("").exits(1).says("`percache mem report`, `percache c2c report`");
    }
}
