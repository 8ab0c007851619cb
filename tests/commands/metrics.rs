//! `stat -M`, the default metrics, and the `cache` group.

use serde_json::{Value, json};

use crate::support::*;

const A: Code = (RAW, 0x11);
const B: Code = (RAW, 0x22);
const C: Code = (RAW, 0x33);

/// Zen 4's terms of the `cache` group: accesses, the misses of each level, and fills from another cache.
const ZEN4: [Code; 5] = [(RAW, 0x0729), (RAW, 0xff43), (RAW, 0xde43), (RAW, 0xdc43), (RAW, 0x1443)];
const ZEN4_L3_MISSES: Code = (AMD_L3, 0x0104);
const ZEN4_L3_ACCESSES: Code = (AMD_L3, 0xff04);

fn own_metrics() -> Home {
    Home::on(Machine::zen()).with_entries(json!([
        {"EventName": "a", "EventCode": "0x11"},
        {"EventName": "b", "EventCode": "0x22"},
        {"EventName": "c", "EventCode": "0x33"},
        {"EventName": "l3", "EventCode": "0x44", "Unit": "L3PMC"},
        {"MetricName": "share", "MetricExpr": "a / b", "ScaleUnit": "100%", "MetricGroup": "Mine;Other",
         "MetricThreshold": "share > 0.4", "BriefDescription": "A as a share of B"},
        {"MetricName": "sum", "MetricExpr": "a + b + c", "MetricGroup": "Mine", "MetricThreshold": "sum < 1"},
        {"MetricName": "nested", "MetricExpr": "max(2 * share, 0) if #SMT_on else nowhere"},
        {"MetricName": "shape", "MetricExpr": "#num_packages * 1e6 + #num_dies * 1e4 + #num_cores * 100 + #num_cpus_online"},
        {"MetricName": "watched", "MetricExpr": "a", "MetricThreshold": "c > b"},
        {"MetricName": "apart", "MetricExpr": "a / b", "MetricConstraint": "NO_GROUP_EVENTS"},
        {"MetricName": "guarded", "MetricExpr": "d_ratio(a, b) + max(c, 0)"},
        {"MetricName": "undefined", "MetricExpr": "a / (b - b)"},
        {"MetricName": "absent", "MetricExpr": "a / nowhere"},
        {"MetricName": "mixed", "MetricExpr": "l3 / a"},
    ]))
}

fn share(cpus: impl IntoIterator<Item = u32> + Clone) -> f64 {
    100.0 * rate(A, cpus.clone()) / rate(B, cpus)
}

fn each_l3(value: impl Fn([u32; 4]) -> f64) -> Vec<f64> {
    (0..8).map(zen_l3_cpus).map(value).collect()
}

fn field(metrics: &[Value], key: &str) -> Vec<Value> {
    metrics.iter().map(|metric| metric[key].clone()).collect()
}

#[test]
fn a_metric_is_computed_from_the_sums_of_each_place() {
    let home = own_metrics();
    let cores = |first: u32, count: u32| (first..first + count).flat_map(|core| [core, core + 16]);
    for (flag, size) in [("", 16), ("--per-socket", 8), ("--per-die", 4), ("--per-node", 4), ("--per-cache", 2)]
        .into_iter()
        .chain([("--per-cache=L2", 1), ("--per-core", 1)])
    {
        let expected: Vec<f64> = (0..16 / size).map(|place| share(cores(place * size, size))).collect();
        assert_close(&home.stat(&format!("-a {flag} -M share")).metric_values("share"), &expected);
    }
    assert_close(&home.stat("-C 3,20 -A -M share").metric_values("share"), &[share([3]), share([20])]);
    assert_close(&home.stat("-M SHARE").metric_values("share"), &[share([0])]);
}

#[test]
fn every_format_shows_the_value_and_its_unit() {
    let (home, value) = (own_metrics(), share([0]));
    home.percache("stat -M share true").ok().says(&format!("# {value:.1} % share")).fits_the_screen();
    let csv = home.percache("stat -x, -M share true").ok();
    assert_eq!((csv.column(5)[0], csv.column(6)[0]), (&*format!("{value:.1}"), "%  share"));
    let line = &home.percache("stat -j -M share true").ok().json_lines()[0];
    assert_eq!((&line["metric-value"], &line["metric-unit"]), (&json!(format!("{value:.6}")), &json!("%  share")));
    assert_eq!(home.stat("-M share").metrics("share")[0]["unit"], "%");
}

#[test]
fn metric_only_has_a_column_for_each_metric_and_a_line_for_each_place() {
    let home = own_metrics();
    let run = |format| home.percache(&format!("stat {format} -C 0,8 --per-socket --metric-only -M Mine true")).ok();
    let figures =
        |cpu| (format!("{:.1}", share([cpu])), format!("{:.2}", [A, B, C].map(|e| rate(e, [cpu])).iter().sum::<f64>()));
    let ((share0, sum0), (share1, sum1)) = (figures(0), figures(8));
    run("").says(&format!("socket % share sum S0 {share0} {sum0} S1 {share1} {sum1}"));
    let lines = ["socket,ctrs,%  share,sum,", &format!("S0,1,{share0},{sum0},"), &format!("S1,1,{share1},{sum1},")];
    assert_eq!(run("-x,").lines(), lines);
    assert_eq!(run("-j").json_lines()[1], json!({"socket": "S1", "counters": 1, "%  share": share1, "sum": sum1}));
}

#[test]
fn intervals_and_repeats_have_their_own_values() {
    let (home, sum) = (own_metrics(), rate(A, [1]) + rate(B, [1]) + rate(C, [1]));
    let intervals = home.percache("stat --format json -C 1 -M sum -I 10 --interval-count 3").ok().json_lines();
    assert_eq!(intervals.iter().map(|line| line["metrics"][0]["value"].as_f64()).collect::<Vec<_>>(), [Some(sum); 3]);
    assert_close(&home.stat("-C 1 -r 3 -M sum").metric_values("sum"), &[sum]);
}

#[test]
fn formulas_use_other_metrics_and_the_machine_s_literals() {
    let output = own_metrics().stat("-M nested -M shape");
    assert_close(&output.metric_values("nested"), &[share([0]) / 50.0]);
    assert_eq!(output.metric_values("shape"), [2_04_16_32.0]);
}

#[test]
fn a_modifier_reaches_every_event() {
    let output = own_metrics().stat("-M Other:k");
    assert_close(&output.metric_values("share:k"), &[share([0])]);
    assert!(output.opens().iter().all(|open| open.has("exclude_user") && !open.has("exclude_kernel")), "{output}");
}

#[test]
fn a_threshold_is_judged_and_may_need_events_of_its_own() {
    let home = own_metrics();
    let output = home.stat("-M Mine");
    assert_eq!(["share", "sum"].map(|name| output.metrics(name)[0]["threshold"].clone()), ["bad", "good"]);
    assert_eq!(home.percache("stat -j -M share true").ok().json_lines()[0]["metric-threshold"], "bad");
    for (flag, events, verdict) in [("", 3, json!("bad")), ("--metric-no-threshold", 1, Value::Null)] {
        let output = home.stat(&format!("-M watched {flag}"));
        assert_eq!((output.opens().len(), &output.metrics("watched")[0]["threshold"]), (events, &verdict));
    }
}

#[test]
fn events_are_shared_and_grouped_unless_that_is_forbidden() {
    let home = own_metrics();
    for (flags, opened, leaders) in
        [("Mine", 3, 1), ("Mine --metric-no-merge", 5, 2), ("Mine --metric-no-group", 3, 3), ("share,apart", 4, 3)]
    {
        let output = home.stat(&format!("-C 0 -M {flags}"));
        let opens = output.opens();
        assert_eq!((opens.len(), opens.iter().filter(|open| !open.member).count()), (opened, leaders), "{flags}");
        assert_close(&output.metric_values("share"), &[share([0])]);
    }
}

#[test]
fn a_group_that_is_too_large_falls_apart_and_gives_an_estimate() {
    let output = own_metrics().percache("stat --format json -C 0 -M share true").pmu("COUNTERS", 1).ok();
    assert_close(&output.metric_values("share"), &[share([0])]);
    assert_eq!(output.metrics("share")[0]["coverage"], 0.5);
}

#[test]
fn a_counter_that_never_ran_gives_no_value_in_any_format() {
    let home = own_metrics();
    let run = |flags| {
        let line = format!("stat {flags} --per-socket -M guarded true");
        home.percache(&line).pmu("VISITS", "0:500:starved,8:500").ok()
    };
    let metrics = run("--format json").metrics("guarded");
    assert!(metrics[0]["reason"].as_str().unwrap().contains("never got a counter"));
    let counted = rate(A, [8]) / rate(B, [8]) + rate(C, [8]) / 2.0;
    assert_eq!(field(&metrics, "value"), [Value::Null, json!(counted)]);
    run("").says("# n/a guarded");
    run("--metric-only").says("S0 n/a S1");
    assert_eq!(run("-x,").column(7)[..4], ["", "", "", &format!("{counted:.2}")]);
    assert_eq!(run("-x, --metric-only").column(2), ["guarded", "", &format!("{counted:.2}")]);
    assert_eq!(run("-j").json_lines()[0]["metric-value"], "nan");
    assert_eq!(run("-j --metric-only").json_lines()[0]["guarded"], "none");
    home.percache("stat -M guarded true").pmu("VISITS", "0:1:starved").exits(1).says("guarded: no value, because");
}

#[test]
fn a_metric_without_a_value_gives_the_reason() {
    let home = own_metrics();
    let output = home.stat("-M share,undefined,absent");
    for (name, reason) in
        [("undefined", "its formula divides by a count that was 0."), ("absent", "this machine has no event nowhere.")]
    {
        assert_eq!(
            (&output.metrics(name)[0]["value"], &output.metrics(name)[0]["reason"]),
            (&Value::Null, &json!(reason))
        );
    }
    let text = home.percache("stat -C 0 --per-socket --metric-only -M share,absent true").ok();
    text.says(&format!("S0 {:.1} n/a", share([0])));
    home.percache("stat -M absent true").run().says("none of the metrics can be computed").says("no event nowhere");
    home.percache("stat -M shar true").run().says("unknown metric or metric group 'shar'").says("Did you mean share");
}

#[test]
fn a_metric_is_never_shown_below_the_scope_of_its_widest_event() {
    let output = own_metrics().stat("-a --per-core -M mixed,share");
    assert_close(&output.metric_values("mixed"), &each_l3(|cpus| rate((AMD_L3, 0x44), [cpus[0]]) / rate(A, cpus)));
    assert_eq!(output.metrics("mixed")[1]["scope"], "S0-D0-L3-ID2");
    assert_eq!(output.metrics("share").len(), 16);
}

#[test]
fn a_metric_is_computed_for_a_cgroup() {
    if has_cgroups() {
        let home = own_metrics();
        for flag in ["-G /", "--for-each-cgroup /"] {
            let output = home.stat(&format!("-a -M share {flag}"));
            assert_close(&output.metric_values("share"), &[share(0..32)]);
            assert_eq!(output.metrics("share")[0]["cgroup"], "/");
        }
    }
}

#[test]
fn list_shows_metrics_groups_and_formulas() {
    let home = own_metrics();
    home.percache("list metricgroup").ok().says("Mine").says("cache").never_says("share");
    home.percache("list --details Mine").ok().says("Mine: share [A as a share of B] [a / b] [share > 0.4] sum");
    home.percache("list metric").ok().says("l3_mpki").never_says("cache_l3_misses").never_says("a / b");
}

#[test]
fn topdown_takes_the_vendor_s_group_of_that_level() {
    let zen4 = Machine::zen4();
    let retiring = 100.0 * rate((RAW, 0xc1), 0..32) / (6.0 * rate((RAW, 0x76), 0..32));
    assert_close(&zen4.stat("-a --topdown").metric_values("retiring"), &[retiring]);
    zen4.percache("stat -a --topdown true").ok().says("% retiring").never_says("ex_ret_ops").fits_the_screen();
    zen4.stat("-a --td-level 2").metrics("retiring_microcode");
    zen4.percache("stat -a --td-level 3 true").exits(2).says("deepest level is 2");
    Machine::zen().percache("stat -a --topdown true").exits(1).says("this CPU's table has none");
}

#[test]
fn topdown_on_a_hybrid_has_a_value_for_each_kind_of_core() {
    let metrics = Machine::hybrid().stat("-a --topdown").metrics("tma_retiring");
    let big = metrics.iter().find(|metric| metric["pmu"] == "cpu_core").unwrap();
    let slots = [0x8000, 0x8100, 0x8200, 0x8300].map(|config| rate((RAW, config), 0..4));
    assert_close(&[big["value"].as_f64().unwrap()], &[100.0 * slots[0] / slots.iter().sum::<f64>()]);
    assert!(metrics.len() == 2 && field(&metrics, "pmu").contains(&json!("cpu_atom")), "{metrics:?}");
}

#[test]
fn each_d_adds_default_metrics() {
    let zen = Machine::zen();
    let names = ["insn_per_cycle", "l1d_miss_rate", "dtlb_miss_rate", "l1_prefetch_miss_rate"];
    // The counts of each ratio. A cache event's config is its cache, operation << 8 and result << 16.
    let ratios =
        [(INSTRUCTIONS, CYCLES), ((3, 0x1_0000), (3, 0)), ((3, 0x1_0003), (3, 3)), ((3, 0x1_0200), (3, 0x200))];
    for (level, flag) in ["", "-d", "-dd", "-ddd"].into_iter().enumerate() {
        let output = zen.percache(&format!("stat --format json {flag} true")).pmu("COUNTERS", 64).ok();
        let ((above, below), scale) = (ratios[level], if level == 0 { 1.0 } else { 100.0 });
        assert_close(&output.metric_values(names[level]), &[scale * rate(above, [0]) / rate(below, [0])]);
        // AMD has no LLC events.
        names[level + 1..].iter().chain(&["llc_miss_rate"]).for_each(|name| _ = output.never_says(name));
    }
    zen.stat("-e cycles").never_says("cs_per_second");
}

/// 2 sockets of 3 chips of 2 cores.
fn power9_with_six_chips() -> Machine {
    let power9 = Machine::power9();
    power9.write("devices/hv_24x7/interface/chipspersocket", "3");
    power9.write("devices/hv_24x7/events/CPM_CS_32MHZ_CYC", "domain=?,offset=0x30,core=?,lpar=0x0");
    power9
}

#[test]
fn per_chip_and_per_core_metrics_cover_the_whole_machine() {
    let power9 = power9_with_six_chips();
    for (name, label, count, config, scale) in [
        ("PowerBUS_Frequency", "chip", 6, 0x20_0000_0001, 2.5e-7),
        ("CPM_CS_32MHZ_CYC", "core", 12, 0x30_0000_0003, 1.0),
    ] {
        let output = power9.stat(&format!("-a -M {name}"));
        assert_eq!(output.json()["metrics"].as_array().unwrap().len() as u64, count);
        for number in 0..count {
            let instance = format!("{name}_{number}");
            assert_close(&output.metric_values(&instance), &[scale * rate((HV_24X7, config | number << 16), [0])]);
            let metric = &output.metrics(&instance)[0];
            assert_eq!(metric[label], number);
            assert!(metric.get("chip").is_some() != metric.get("core").is_some(), "{metric}");
        }
    }
}

#[test]
fn without_the_interface_files_there_is_one_instance() {
    let output = Machine::power9().without("devices/hv_24x7/interface").stat("-a -M PowerBUS_Frequency");
    assert_eq!(field(output.json()["metrics"].as_array().unwrap(), "name"), ["PowerBUS_Frequency_0"]);
}

#[test]
fn the_cache_group_of_a_command_comes_from_core_events() {
    let output =
        Machine::zen4().percache("stat --format json -M cache true").unprivileged().pmu("VISITS", "5:1000").ok();
    let ([accesses, l1, l2, l3, cross], thousands) = (ZEN4.map(|code| rate(code, [5])), rate(INSTRUCTIONS, [5]) / 1e3);
    for (name, value) in [
        ("l1d_mpki", l1 / thousands),
        ("l2_mpki", l2 / thousands),
        ("l3_mpki", l3 / thousands),
        ("cross_cache_pki", cross / thousands),
        ("l1d_miss_ratio", l1 / accesses),
        ("l2_miss_ratio", l2 / l1),
        ("l3_miss_ratio", l3 / l2),
    ] {
        assert_close(&output.metric_values(name), &[value]);
        assert_eq!(
            (&output.metrics(name)[0]["source"], &output.metrics(name)[0]["basis"]),
            (&json!("core"), &json!("demand"))
        );
    }
    let latency = &output.metrics("l3_miss_latency")[0];
    assert!(latency["value"].is_null() && latency["reason"].as_str().unwrap().contains("with -a"), "{latency}");
}

#[test]
fn the_cache_group_of_the_machine_uses_the_l3_pmu_if_there_is_one() {
    let output = Machine::zen4().stat("-a --per-cache -M cache");
    let of_l3 = |code, cpus: [u32; 4]| rate(code, [cpus[0]]);
    let latency = |cpus| of_l3((AMD_L3, 0x0303_c000_0000_3fac), cpus) / of_l3((AMD_L3, 0x0303_c000_0000_3fad), cpus);
    let ratio = |cpus| of_l3(ZEN4_L3_MISSES, cpus) / of_l3(ZEN4_L3_ACCESSES, cpus);
    let mpki = |cpus| 1e3 * of_l3(ZEN4_L3_MISSES, cpus) / rate(INSTRUCTIONS, cpus);
    assert_close(&output.metric_values("l3_mpki"), &each_l3(mpki));
    assert_close(&output.metric_values("l3_miss_ratio"), &each_l3(ratio));
    assert_close(&output.metric_values("l3_miss_latency"), &each_l3(|cpus| 10.0 * latency(cpus)));
    assert_eq!(field(&output.metrics("l3_mpki"), "source"), ["uncore"; 8]);

    let bare = Machine::zen4().without_pmus("amd_*");
    let output = bare.stat("-a --per-cache -M cache");
    assert_close(&output.metric_values("l3_miss_ratio"), &each_l3(|cpus| rate(ZEN4[3], cpus) / rate(ZEN4[2], cpus)));
    bare.percache("stat -a -M cache true").ok().says("from core events; demand.").says("sudo modprobe amd_uncore");
}

#[test]
fn a_cache_metric_of_user_space_comes_from_core_events() {
    let output = Machine::zen4().stat("-a -M l3_mpki:u");
    assert_eq!(field(&output.metrics("l3_mpki:u"), "source"), ["core"]);
}

#[test]
fn the_boxes_of_a_pmu_share_one_refusal() {
    let output = Machine::hybrid().percache("stat -a -e cycles,uncore_imc/event=1/u true").ok();
    assert_eq!(output.stderr.matches("Cannot count").count(), 1, "{}", output.stderr);
}

#[test]
fn on_a_hybrid_each_term_is_summed_over_both_kinds_of_core() {
    let hybrid = Machine::hybrid();
    let misses =
        |big: &[u32], small: &[u32]| rate((RAW, 0x08d1), big.to_vec()) + rate((CPU_ATOM, 0x08d1), small.to_vec());
    let loads =
        |big: &[u32], small: &[u32]| rate((RAW, 0x81d0), big.to_vec()) + rate((CPU_ATOM, 0x81d0), small.to_vec());
    let ratio = |big: &[u32], small: &[u32]| misses(big, small) / loads(big, small);
    let (big, small) = ([0, 1, 2, 3], [4, 5, 6, 7]);
    assert_close(&hybrid.stat("-a -M l1d_miss_ratio").metric_values("l1d_miss_ratio"), &[ratio(&big, &small)]);
    let per_l2 = [ratio(&big[..2], &[]), ratio(&big[2..], &[]), ratio(&[], &small)];
    assert_close(&hybrid.stat("-a --per-cache=L2 -M l1d_miss_ratio").metric_values("l1d_miss_ratio"), &per_l2);
    let command = hybrid.percache("stat --format json -M l1d_miss_ratio true").pmu("VISITS", "1:500,6:500").ok();
    assert_close(&command.metric_values("l1d_miss_ratio"), &[ratio(&[1], &[6])]);
}

#[test]
fn memory_bandwidth_is_for_a_socket_whatever_the_grouping() {
    let output = Machine::hybrid().stat("-a --per-core -M cache");
    let seconds = output.rows().iter().find(|row| row.event == "duration_time").unwrap().value.unwrap() / 1e9;
    let megabytes = |config| 64.0 * (rate((IMC[0], config), [0]) + rate((IMC[1], config), [0])) / 1e6;
    let (read, written) = (megabytes(0x22), megabytes(0x23));
    for (name, size) in [("read_bandwidth", read), ("write_bandwidth", written), ("bandwidth", read + written)] {
        assert_close(&output.metric_values(&format!("memory_{name}")), &[size / seconds]);
        assert_eq!(field(&output.metrics(&format!("memory_{name}")), "scope"), ["S0"]);
    }
    assert_eq!(output.metrics("l1d_mpki").len(), 6);
}

#[test]
fn long_names_give_up_their_padding_to_fit_the_screen() {
    let (hybrid, zen4) = (Machine::hybrid(), Machine::zen4());
    hybrid.percache("stat -a --per-cache -M cache true").pmu("COUNTERS", 64).ok().fits_the_screen();
    hybrid.percache("stat -a -d true").ok().fits_the_screen();
    zen4.percache("stat -a --per-cache -M cache -I 10 --interval-count 1").pmu("COUNTERS", 64).ok().fits_the_screen();
}

#[test]
fn per_thread_takes_a_command_that_starts_no_thread() {
    if kernel_allows("count-user") {
        let output = percache("stat --format json --per-thread -M page_faults_per_second:u true").ok();
        assert_eq!(output.metric_values("page_faults_per_second:u").len(), 1);
    }
}

#[test]
fn a_metric_that_uses_a_per_core_metric_has_its_instances() {
    let entries = json!([{"MetricName": "twice", "MetricExpr": "2 * CPM_CS_32MHZ_CYC", "AggregationMode": "PerCore"}]);
    let output = Home::on(power9_with_six_chips()).with_entries(entries).stat("-a -M twice");
    assert_close(&output.metric_values("twice_11"), &[2.0 * rate((HV_24X7, 0x30_000b_0003), [0])]);
}
