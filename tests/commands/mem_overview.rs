//! The default view of `mem report`.

use serde_json::{Value, json};

use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load, other_operation, store};

const HEAP: u64 = 0x7000_0000;

fn overview(samples: &Samples, flags: &str) -> Value {
    samples.file().percache(&format!("mem report --format json {flags}")).ok().json()
}

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

#[test]
fn percentiles_are_exact_for_each_level() {
    let samples = (1..=100).fold(Samples::intel(), |samples, cycles| samples.add(load(HEAP).from(L3).weight(cycles)));
    let samples = samples.repeat(100, load(HEAP).from(REMOTE_RAM).weight(950)).round();
    let report = overview(&samples, "");
    assert_eq!(
        (&report["schema"], &report["sampler"], &report["least_latency"]),
        (&json!(1), &json!("pebs"), &json!(30))
    );
    assert_eq!(column(&report["loads"]["levels"], "level"), json!(["L3", "remote RAM"]));
    assert_eq!(column(&report["loads"]["levels"], "share"), json!([0.5, 0.5]));
    let share = 5050.0 / 100_050.0;
    let expected = json!({"samples": 100, "share": share, "mean": 50.5, "p50": 50, "p90": 90, "p99": 99, "max": 100});
    assert_eq!(report["loads"]["levels"][0]["latency"], expected);
    assert_eq!((&report["loads"]["latency"]["p50"], &report["loads"]["latency"]["p90"]), (&json!(100), &json!(950)));
}

#[test]
fn a_weight_that_was_not_measured_is_no_latency() {
    let samples = Samples::amd().repeat(8, load(HEAP)).add(load(HEAP).from(RAM).weight(300)).add(store(HEAP));
    let samples = samples.repeat(5, other_operation());
    let report = overview(&samples, "");
    assert_eq!((&report["samples"], &report["other_operations"]), (&json!(15), &json!(5)));
    assert_eq!(report["loads"]["levels"][0]["latency"], Value::Null);
    assert_eq!((&report["loads"]["latency"]["p50"], &report["stores"]["latency"]), (&json!(300), &Value::Null));
    samples
        .file()
        .percache("mem report")
        .ok()
        .says("8 88.9% - - - - - - L1")
        .says("IBS measures the latency only of loads")
        .fits_the_screen();
}

#[test]
fn spe_stores_have_no_level_and_still_count() {
    let samples = Samples::spe().add(load(HEAP).from(SPE_PEER_CORE).weight(90)).repeat(2, store(HEAP).weight(20));
    let report = overview(&samples, "");
    assert_eq!(column(&report["loads"]["levels"], "level"), json!(["other core"]));
    assert_eq!(column(&report["stores"]["levels"], "level"), json!(["not reported"]));
    assert_eq!((&report["stores"]["samples"], &report["objects"][0]["stores"]), (&json!(2), &json!(2)));
}

fn load_levels(samples: Samples, sources: &[u64]) -> Value {
    let samples = sources.iter().fold(samples, |samples, &source| samples.add(load(HEAP).from(source)));
    column(&overview(&samples, "")["loads"]["levels"], "level")
}

#[test]
fn amds_own_l3_is_not_called_another_core() {
    assert_eq!(load_levels(Samples::amd(), &[ZEN3_COMPLEX, L3 | HITM]), json!(["L3", "L3, modified"]));
    assert_eq!(load_levels(Samples::intel(), &[L3 | HITM]), json!(["other core, HITM"]));
}

#[test]
fn the_snoop_tells_a_remote_cache_from_remote_ram_where_the_level_does_not() {
    let levels = load_levels(Samples::intel(), &[REMOTE_RAM | FORWARDED, REMOTE_RAM | HITM, REMOTE_RAM]);
    assert_eq!(levels, json!(["remote cache", "remote cache, HITM", "remote RAM"]));
    let before_skylake = 0x102 << 5 | 3 << 33 | 1 << 37;
    assert_eq!(load_levels(Samples::intel(), &[before_skylake]), json!(["remote RAM"]));
}

#[test]
fn spes_latency_filter_is_said_to_hide_stores_too() {
    let samples = Samples::spe().with_latency_filter().add(store(HEAP).weight(40));
    samples.file().percache("mem report").ok().says("stores quicker than 30 cycles");
}

#[test]
fn memory_without_names_is_grouped_by_region() {
    let samples = Samples::intel()
        .anonymous(PID, HEAP..HEAP + 4096)
        .map(PID, 0x8000..0x9000, 0, "rw-p", "[stack]")
        .map(PID, 0xa000..0xb000, 0, "rw-s", "/dev/shm/ring");
    let addresses = [HEAP, 0x8010, 0xa010, 0xffff_8880_0000_0000, 0x20];
    let samples = (0..).zip(addresses).fold(samples, |samples, (rank, at)| samples.add(load(at).weight(100 - rank)));
    let objects = &overview(&samples, "")["objects"];
    assert_eq!(column(objects, "region"), json!(["heap", "stack", "mapping", "kernel", "unknown"]));
    assert_eq!(objects[2]["file"], "ring");
}

const PROGRAM: &str = "struct slot { long hits, misses; } table[1024];
struct node { long key, value; };
long read_value(struct node *node) { return node->value; }
int main(void) { return table[3].hits; }";

fn of_program(program: &Program) -> Samples {
    let (table, main) = (program.address("table"), program.address("main"));
    Samples::intel()
        .program(PID, program)
        .anonymous(PID, HEAP..HEAP + 4096)
        .add(load(table + 16 * 3 + 8).ip(main).from(L3 | HITM).weight(200))
        .add(load(table + 16 * 900 + 8).ip(main).weight(40))
        .add(load(HEAP + 8).ip(program.address("read_value")).weight(50))
}

#[test]
fn functions_fields_and_heap_types_are_named() {
    let Some(program) = Program::compile(PROGRAM, "-g -O2 -fcf-protection=none") else { return };
    let report = overview(&of_program(&program), "");
    assert_eq!(column(&report["functions"], "function"), json!(["main", "read_value"]));
    assert_eq!(column(&report["functions"], "source"), json!(["program.c:4", "program.c:3"]));
    assert_eq!(report["functions"][0]["main_level"], "other core, HITM");
    assert_eq!((&report["objects"][0]["name"], &report["objects"][0]["loads"]), (&json!("table[].misses"), &json!(2)));
    // Elsewhere the function may not start with its load.
    if cfg!(target_arch = "x86_64") {
        assert_eq!(report["objects"][1]["name"], "node.value");
        of_program(&program).file().percache("mem report -s typeoff").ok().says("1 node +0x8 (value)");
        of_program(&program).file().percache("mem report -T").ok().says("Data Type").says("N/A N/A node");
    }
}

#[test]
fn a_program_without_debug_info_gets_symbols_and_advice() {
    let Some(program) = Program::compile(PROGRAM, "-O2") else { return };
    let output = of_program(&program).file().percache("mem report").ok();
    output.says("main (program)").says("HITM table ").says("compile it with `-g`").fits_the_screen();
}

#[test]
fn another_build_gives_no_names_and_says_so() {
    let Some(program) = Program::compile(PROGRAM, "-g -O2") else { return };
    let samples = of_program(&program).without_feature(2).build_id(program.path.to_str().unwrap(), &[7; 20]);
    for view in ["", "--stdio", "-D"] {
        samples.file().percache(&format!("mem report {view}")).ok().says("is another build").never_says("read_value");
    }
}

#[test]
fn long_lists_are_cut_and_long_names_wrapped() {
    let samples = (0..20).fold(Samples::intel(), |samples, number| {
        let (start, path) = (0x10_0000 * (number + 1), format!("/lib/\x1b{}{number}.so", "x".repeat(120)));
        samples.map(PID, start..start + 4096, 0, "r-xp", &path).add(load(HEAP).ip(start).weight(50))
    });
    let output = samples.file().percache("mem report -q").ok();
    output.says("(15 of 20; -v lists all)").never_says("\x1b").fits_the_screen();
    samples.file().percache("mem report -q -v").ok().never_says("-v lists all");
    assert_eq!(overview(&samples, "")["functions"].as_array().unwrap().len(), 20);
}

#[test]
fn what_is_wrong_with_a_recording_is_said_in_every_view() {
    let whole = Samples::intel().lost(7).record(4242, 0, &[0; 8]).repeat(50, load(HEAP).weight(40)).pipe();
    for view in ["", "--stdio", "-D"] {
        let output = whole.cut(whole.0.len() - 30).percache(&format!("mem report {view} -o out")).ok();
        output.says("cut short").says("lost while recording: 7").says("unknown type (4242)");
        // The notes stay out of the file. Only the default view's own verdict speaks of the missing part there.
        let file = output.file("out").unwrap();
        assert!(output.stdout.is_empty() && !file.contains("Copy the file again"), "{output}");
        assert_eq!(file.contains("cut short"), view.is_empty(), "{file}");
    }
}

#[test]
fn other_samples_are_refused_by_all_but_the_dump() {
    let recording = Samples::cycles().repeat(3, load(0)).file();
    for view in ["", "--stdio", "--format json"] {
        recording
            .percache(&format!("mem report {view}"))
            .exits(1)
            .says("no memory samples")
            .says("3 samples of cycles");
    }
    assert_eq!(
        recording.percache("mem report -D -q").ok().stdout,
        "100 100 0x1000 0x0 0 0x1e05080021 ???:???\n".repeat(3)
    );
}
