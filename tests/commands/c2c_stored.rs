//! Recordings stand alone: their findings need neither the program nor the machine.
//!
//! The files in `tests/fixtures/samples-*` are never made again. They are real runs of `examples/false_sharing.rs`, and
//! of `generated.c` and `goroutines.go` in `checks/sharing`, whose binaries are gone. Those in `samples-1` hold
//! registers, and those in `samples-2` hold the accesses that the recorder worked out.
//!
//! Those in `samples-3` also hold layouts, the loops that `mem` judges, and the records of a JVM. They are runs of
//! `examples/slow_loop.rs`, `sharing/worker_stats.cc`, `locality/transpose.cc`, `locality/search_tree.go`,
//! `java/Slots.java` and `java/Chase.java` in `checks`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::export::Export;
use crate::support::*;

const GATE: &str = "c2c report --fail-on false-sharing";

fn stored_as(version: u32, name: &str) -> Recording {
    let path = format!("tests/fixtures/samples-{version}/{name}.data");
    Recording(fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap())
}

fn stored(name: &str) -> Recording {
    stored_as(1, name)
}

/// The only finding, and these keys of each of its accesses.
#[track_caller]
fn finding(name: &str, keys: &[&str]) -> (Value, Value) {
    let report = stored(name).percache("c2c report --format json").ok().json();
    let [line] = &report["lines"].as_array().unwrap()[..] else { panic!("{report}") };
    let accesses = line["accesses"].as_array().unwrap().iter();
    (line.clone(), accesses.map(|access| keys.iter().map(|&key| access[key].clone()).collect::<Value>()).collect())
}

#[test]
fn the_timer_and_ptrace_name_both_fields_and_measure_no_transfer() {
    for sampler in ["timer", "ptrace"] {
        let (line, accesses) = finding(sampler, &["offset", "size", "field", "source"]);
        let expected = json!([
            [0, 8, "false_sharing::COUNTERS.hits", "false_sharing.rs:20"],
            [8, 8, "false_sharing::COUNTERS.misses", "false_sharing.rs:24"]
        ]);
        assert_eq!(accesses, expected);
        assert!(
            line["verdict"] == "false-sharing" && line["region"] == "global" && line["transfers"].is_null(),
            "{line}"
        );
        let output = stored(sampler).percache(GATE).exits(3);
        output.says(&format!("Sampled by {sampler}")).says("give `misses` a cache line of its own").fits_the_screen();
    }
}

#[test]
fn a_recording_without_registers_names_the_same_fields() {
    for sampler in ["timer", "ptrace"] {
        let report = stored_as(2, sampler).percache(&format!("{GATE} --format json")).exits(3).json();
        let accesses = report["lines"][0]["accesses"].as_array().unwrap().iter();
        let named: Value = accesses.map(|access| json!([access["field"], access["source"]])).collect();
        let expected = json!([
            ["false_sharing::COUNTERS.hits", "false_sharing.rs:20"],
            ["false_sharing::COUNTERS.misses", "false_sharing.rs:24"]
        ]);
        assert_eq!((named, &report["programs"][0]["standing"]), (expected, &json!("judged")));
    }
}

/// These keys of the only item in a list.
#[track_caller]
fn keys_of_only(list: &Value, keys: &str) -> Value {
    let [item] = &list.as_array().unwrap()[..] else { panic!("{list}") };
    keys.split(' ').map(|key| item[key].clone()).collect()
}

#[test]
fn stored_types_and_a_jvms_records_name_false_sharing_on_the_heap() {
    let cases = [
        ("cpp-sharing", "Stats", ["Stats.short_words", "Stats.long_words"].repeat(2), "classify", "worker_stats.cc:18"),
        (
            "java-sharing",
            "long[]",
            vec!["long[90000]", "long[90001]", "long[90002]", "long[90003]"],
            "Slots.add",
            "Slots.java:7",
        ),
    ];
    for (name, type_name, fields, function, source) in cases {
        let lines = &stored_as(3, name).percache(&format!("{GATE} --format json")).exits(3).json()["lines"];
        assert_eq!(keys_of_only(lines, "verdict type region"), json!(["false-sharing", type_name, "heap"]));
        let accesses = lines[0]["accesses"].as_array().unwrap().iter();
        let named: Value = accesses.map(|it| json!([it["field"], it["function"], it["source"]])).collect();
        assert_eq!(named, Value::from_iter(fields.iter().map(|field| json!([field, function, source]))));
    }
    stored_as(3, "cpp-sharing").percache(GATE).exits(3).says("struct alignas(64) Stats {");
}

#[test]
fn stored_loops_give_the_patterns_of_mem() {
    let cases = [
        (
            "rust-scattered",
            json!([
                "scattered-fields",
                ["Order.price", "Order.quantity", "Order.discount"],
                "slow_loop.rs:32",
                null,
                24
            ]),
        ),
        ("cpp-strided", json!(["strided", ["source[][]"], "transpose.cc:17", 17600, 8])),
        (
            "go-chase",
            json!([
                "pointer-chase",
                ["main.Node.Left", "main.Node.Right", "main.Node.Key"],
                "search_tree.go:26",
                null,
                20
            ]),
        ),
        ("java-chase", json!(["pointer-chase", ["Chase$Node.next", "Chase$Node.weight"], "Chase.java:9", null, 12])),
    ];
    for (name, expected) in cases {
        let report = stored_as(3, name).percache("mem report --fail-on any --format json").exits(3).json();
        assert_eq!(keys_of_only(&report["findings"], "pattern fields source stride bytes_used"), expected);
        stored_as(3, name).percache(GATE).ok();
    }
    let report = stored_as(3, "rust-scattered").percache("mem report --format json").ok().json();
    let declaration = report["findings"][0]["declaration"]["text"].as_str().unwrap();
    assert!(declaration.contains("price: u64,\n    quantity: u64,\n    discount: u64,\n"), "{declaration}");
}

#[test]
fn export_names_the_samples_from_what_is_stored() {
    let cases = [
        ("rust-scattered", 403, ["slow_loop::revenue", "heap", "Order.quantity"]),
        ("cpp-strided", 415, ["transpose", "global", "source[][]"]),
        ("go-chase", 359, ["main.(*Node).has", "heap", "main.Node.Key"]),
        ("java-chase", 379, ["Chase.walk", "heap", "Chase$Node.next"]),
    ];
    for (name, samples, busiest) in cases {
        let rows = Export::of(&stored_as(3, name), "").rows("source_function region field");
        let count = rows.iter().filter(|row| **row == json!(busiest)).count();
        assert!(rows.len() == samples && count > samples / 2, "{name}: {count} of {}, {}", rows.len(), rows[200]);
    }
}

#[test]
fn a_damaged_batch_of_samples_cannot_pass() {
    // A recording of a clean program, in which a zstd frame is a batch of samples or, at the end, the stored names.
    let whole = stored_as(2, "timer-padded");
    whole.percache(GATE).ok();
    let first_frame = whole.0.windows(4).position(|bytes| bytes == [0x28, 0xb5, 0x2f, 0xfd]).unwrap();
    for offset in [0, 20, 40] {
        let mut damaged = whole.0.clone();
        damaged[first_frame + offset] ^= 0x10;
        Recording(damaged).percache(GATE).exits(4).says("samples are damaged");
    }
}

#[test]
fn silence_comes_with_its_evidence() {
    let output = stored("timer-padded").percache(GATE).ok();
    output.says("914 samples, 913 with an address, 2 threads, 90% of the run in parallel").says("No contended");
    stored("one-cpu").percache(GATE).exits(4).says("cannot be judged").never_says("No contended");
}

#[test]
fn generated_code_is_decoded_from_its_copy() {
    let (line, accesses) = finding("generated", &["field", "function"]);
    assert_eq!(
        (&line["verdict"], accesses),
        (&json!("false-sharing"), json!([["slots[0]", "count_up"], ["slots[1]", "count_up"]]))
    );
    let (line, accesses) = finding("generated-same-bytes", &["field", "tids"]);
    assert_eq!((&line["verdict"], accesses), (&json!("true-sharing"), json!([["slots[0]", [534, 535]]])));
}

#[test]
fn goroutines_that_swap_threads_share_falsely() {
    let (line, accesses) = finding("go", &["field", "tids"]);
    assert_eq!(accesses, json!([["main.Metrics.requests", [538, 540]], ["main.Metrics.errors", [538, 540]]]));
    let fix = line["fix"].as_str().unwrap();
    assert!(fix.starts_with("give `errors` a cache line of its own") && fix.contains("`_ [64]byte`"), "{fix}");
}

#[test]
fn c2c_and_export_agree_on_the_addresses_of_every_fixture() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let versions = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let versions = versions.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("samples-"));
    let mut counts = BTreeMap::new();
    for path in versions.flat_map(|version| fs::read_dir(version).unwrap()).map(|entry| entry.unwrap().path()) {
        let recording = Recording(fs::read(&path).unwrap());
        let (report, rows) =
            (recording.percache("c2c report --format json").ok().json(), Export::of(&recording, "").rows("address"));
        // An event that gives addresses itself has no coverage, and an address in every sample.
        let in_report = report["coverage"]["with_address"].as_u64().or(report["samples"].as_u64()).unwrap();
        let in_export = rows.iter().filter(|row| row[0].is_u64()).count() as u64;
        assert_eq!((rows.len() as u64, in_export), (report["samples"].as_u64().unwrap(), in_report), "{path:?}");
        counts.insert(
            path.iter().rev().take(2).map(|part| part.to_string_lossy()).collect::<Vec<_>>().join(" of "),
            in_export,
        );
    }
    assert_eq!([counts["generated.data of samples-1"], counts["timer.data of samples-1"]], [779, 900]);
}

#[test]
fn mem_keeps_its_names_too() {
    let output = stored("page-faults").percache("mem report -v").ok();
    output.says("84 other samples").says("std::rt::lang_start_internal (rt.rs:152)");
}

#[test]
fn a_new_recording_outlives_a_rebuild_and_a_deletion() {
    if !kernel_allows("sample-timer") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("busy").to_str().unwrap().to_owned();
    let copy = percache("c2c record --sampler timer").after_shell(&format!("cp '{}' '{program}'", busy_program()));
    let recording = copy.args(&[&program, "2", "until-used", "1000"]).ok().recording();
    let report = || recording.percache("c2c report --format json").ok().json();
    // Each sample has its names, whether or not the threads had a CPU each.
    let names = || (report()["lines"].clone(), Export::of(&recording, "").rows("function variable"));
    let before = names();
    let is_counters = |name: &Value| name.as_str().is_some_and(|name| name.ends_with("COUNTERS"));
    assert!(before.1.iter().any(|row| row[0].is_string() && is_counters(&row[1])));
    assert!(is_counters(&before.0[0]["symbol"]) || report()["cannot_judge"].is_string(), "{}", report());
    fs::copy(threads_program(), &program).unwrap();
    assert!(names() == before);
    fs::remove_file(&program).unwrap();
    assert!(names() == before);
}

#[test]
fn a_stripped_copy_does_not_take_the_names_from_its_original() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("stripped").to_str().unwrap().to_owned();
    let strip = std::process::Command::new("strip").args(["-o", &copy, busy_program()]).status();
    if !strip.is_ok_and(|status| status.success()) {
        return skip("strip is not installed");
    }
    if kernel_allows("sample-timer") {
        let script = format!("{} 2 until-used 300; {copy} 2 until-used 100", busy_program());
        let recording = percache("c2c record --sampler timer").script(&script).ok().recording();
        let rows = Export::of(&recording, "").rows("variable");
        assert!(rows.iter().any(|row| row[0].as_str().is_some_and(|name| name.ends_with("COUNTERS"))));
    }
}

#[test]
fn asking_for_perfs_tables_of_timed_samples_gives_the_findings_and_a_note() {
    for name in ["timer", "ptrace"] {
        let (recording, note) = (stored(name), format!("{name} samples do not have the HITMs"));
        let plain = recording.percache("c2c report").ok();
        plain.says("FALSE SHARING").never_says(&note);
        for flags in ["--stdio", "--stats", "-NN -c pid,iaddr --full-symbols --stdio"] {
            let output = recording.percache(&format!("c2c report {flags}")).ok();
            assert_eq!(output.says(&note).fits_the_screen().stdout, plain.stdout);
        }
    }
}
