//! `tables import`, `status` and `remove`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const NEW_CPU: &str = "AuthenticAMD-99-1-0";
const ARCH: &str = "linux/tools/perf/pmu-events/arch";
const READS: Code = (RAW, 0x1f2a);

fn entries() -> Value {
    json!([
        {"EventName": "my.reads", "EventCode": "0x2a", "UMask": "0x1f", "BriefDescription": "Reads of mine"},
        {"MetricName": "my_rate", "MetricExpr": "my.reads / instructions", "ScaleUnit": "100%"},
    ])
}

/// Requires that [`entries`] are in effect.
#[track_caller]
fn assert_in_use(home: &Home) {
    let output = home.stat("-M my_rate");
    assert_close(&output.metric_values("my_rate"), &[100.0 * rate(READS, [0]) / rate(INSTRUCTIONS, [0])]);
}

fn names(home: &Home) -> Vec<Value> {
    let status = home.percache("tables status --format json").ok().json();
    status["imports"].as_array().unwrap().iter().map(|import| import["name"].clone()).collect()
}

fn with_kernel_tree(machine: Machine) -> Home {
    let home = Home::on(machine);
    let described =
        json!([{"EventName": "ex_ret_brn", "EventCode": "0xc2", "BriefDescription": "Words about branches"}]);
    let map = "Family-model,Version,Filename,EventType\nAuthenticAMD-23-1,v1,amdzen1,core\nAuthenticAMD-99-[0-9],v1,next,core\n";
    home.write("linux/Makefile", "VERSION = 9\nPATCHLEVEL = 1\nSUBLEVEL = 2\n")
        .write(&format!("{ARCH}/x86/mapfile.csv"), map)
        .write(&format!("{ARCH}/x86/amdzen1/branch.json"), described.to_string())
        .write(&format!("{ARCH}/x86/next/cache.json"), entries().to_string());
    home
}

fn pack(home: &Home, folder: &str) -> String {
    let name = format!("{folder}.tar");
    assert!(Command::new("tar").args(["-cf", &name, folder]).current_dir(home.path("")).status().unwrap().success());
    name
}

#[test]
fn a_kernel_tree_or_its_tarball_adds_a_new_cpu() {
    let home = with_kernel_tree(Machine::zen().with_cpu_id(NEW_CPU));
    for source in ["linux", ARCH, &pack(&home, "linux")] {
        home.percache("tables status").ok().says("uses no table").says("Nothing is imported");
        home.import(source).ok().says("kernel: 2 events and 1 metric").says("It applies to this CPU");
        assert_in_use(&home);
        let status = home.percache("tables status --format json").ok().json();
        assert_eq!(status["tables"], json!(["next"]));
        assert_eq!(status["imports"][0]["release"], if source == ARCH { Value::Null } else { json!("9.1.2") });
        home.percache("tables remove").ok().says("Removed kernel.");
    }
}

#[test]
fn a_kernel_tree_adds_descriptions_and_keeps_the_built_in_events() {
    let home = with_kernel_tree(Machine::zen());
    home.percache("list --desc ex_ret_brn").ok().says("percache tables import");
    home.import("linux").ok();
    home.percache("list --desc ex_ret_brn")
        .ok()
        .says("Words about branches")
        .says("ex_ret_brn_misp")
        .never_says("import");
}

#[test]
fn a_folder_with_a_map_is_for_the_cpus_that_it_names() {
    let home = Home::on(Machine::zen());
    home.write("mine/standard.json", json!([entries()[0]]).to_string());
    home.write("mine/model/cache.json", json!([{"ArchStdEvent": "MY.READS"}, entries()[1]]).to_string());
    home.write("mine/mapfile.csv", "GenuineIntel-6-B7,v1,model,core\n");
    home.import("mine").ok().says("It has no table for this CPU");
    home.percache("stat -e my.reads true").exits(2);
    for header in ["", "\u{feff}Family-model,Version,Filename,EventType\r\n", "# Mine\nCPU ID,Version,Folder,Type\n"] {
        home.write("mine/mapfile.csv", format!("{header}\"AuthenticAMD-23-(1|8)\", v1, model, core\r\n"));
        home.import("mine").ok().says("It applies to this CPU");
        assert_in_use(&home);
    }
}

#[test]
fn json_without_a_map_is_for_this_cpu_alone() {
    let home = Home::on(Machine::zen());
    home.write("mine/cache.json", entries().to_string()).write("mine/notes.txt", "Not JSON");
    for source in ["mine", "mine/cache.json", &pack(&home, "mine")] {
        home.import(source).ok().says("1 event and 1 metric");
        assert_in_use(&home);
        home.stat("-e ex_ret_brn");
        home.percache("stat -e my.reads true").env("PERF_CPUID", "AuthenticAMD-25-11-1").exits(2);
        home.percache("tables remove").ok();
    }
}

#[test]
fn a_hidden_file_is_read_only_if_it_is_named() {
    let home = Home::on(Machine::zen());
    home.write("mine/cache.json", entries().to_string()).write("mine/._cache.json", "Not JSON");
    home.write(".own.json", entries().to_string());
    for source in ["mine", ".own.json"] {
        home.import(source).ok().says("1 event and 1 metric");
        assert_in_use(&home);
        home.percache("tables remove").ok();
    }
}

#[test]
fn the_latest_import_wins_until_it_is_removed() {
    let home = Home::on(Machine::zen());
    let code = || home.stat("-e ex_ret_brn").opens()[0].config;
    for (file, event) in [("first.json", 1), ("second.json", 2), ("first.json", 3)] {
        home.write(file, json!([{"EventName": "ex_ret_brn", "EventCode": event}]).to_string()).import(file).ok();
        assert_eq!(code(), event);
    }
    assert_eq!(names(&home), ["first", "second"]);
    home.percache("tables remove first third").exits(1).says("no import called 'third'");
    home.percache("tables remove first").ok();
    assert_eq!(code(), 2);
    home.percache("tables remove").ok().says("Removed second.");
    assert_eq!((code(), fs::read_dir(home.imports()).unwrap().count()), (0xc2, 0));
}

#[test]
fn json_as_people_save_it_reads_the_same() {
    let home = Home::on(Machine::zen());
    let clean = serde_json::to_string_pretty(&entries()).unwrap();
    for text in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace("0x2a", "0X2A").replace("0x1f", "0x1F"),
        clean.replace("\"0x2a\"", "42").replace("\"0x1f\"", "31"),
        clean.replace("UMask", "UMask ").replace("ScaleUnit", "\u{a0}ScaleUnit\u{200b}"),
        clean.replace("UMask", "u_mask").replace("ScaleUnit", "Scale Unit"),
        clean.replace("\"UMask\"", r#""Comment": "Mine", "SampleAfterValue": 2000003, "UMaskExt": "0x00", "UMask""#),
    ] {
        home.write("own.json", text).import("own.json").ok();
        assert_in_use(&home);
    }
}

#[test]
fn a_broken_table_is_located_and_leaves_the_earlier_import_whole() {
    let home = Home::on(Machine::zen()).with_entries(entries());
    let second = |entry: Value| json!([entries()[0], entry]).to_string();
    let metric = |key: &str, value: &str| {
        let mut entry = json!({"MetricName": "bad", "MetricExpr": "1"});
        entry[key] = value.into();
        second(entry)
    };
    let event = |key: &str, value: &str| second(json!({"EventName": "bad", "EventCode": "0x2a", key: value}));
    let brackets = format!("{}1{}", "(".repeat(5000), ")".repeat(5000));
    for (text, place, problem) in [
        ("[\n {\"EventName\": \"a\",}\n]".to_owned(), "", "at line 2 column 20"),
        ("{}".to_owned(), "", "must be a list of entries"),
        ("[".repeat(100_000), "", "recursion limit"),
        (second(json!(5)), " entry 2:", "not a JSON object"),
        (second(json!({"EventName": "bad", "EventCode": "2g"})), " entry 2 (bad):", "EventCode is '2g'"),
        (second(json!({"EventName": "bad", "EventCod": "0x2a"})), " entry 2 (bad):", "Did you mean EventCode?"),
        (second(json!({"EventName": "bad"})), " entry 2 (bad):", "it has no EventCode"),
        (event("UMsak", "0x1"), " entry 2 (bad):", r#"the key "UMsak" is unknown. Did you mean UMask?"#),
        (event("Units", "L3PMC"), " entry 2 (bad):", "Did you mean Unit?"),
        (
            event("Edge", "1"),
            " entry 2 (bad):",
            r#""Edge" is unknown, and its value may be part of the event's encoding"#,
        ),
        (event("EventCode ", "0x2b"), " entry 2 (bad):", "are the same key, with different values"),
        (metric("ScaleUnits", "100%"), " entry 2 (bad):", "Did you mean ScaleUnit?"),
        (metric("MetricExpr", "a + * b"), " entry 2 (bad):", "at position 5, before '* b'"),
        (metric("MetricThreshold", "bad >"), " entry 2 (bad): MetricThreshold:", "at position 6"),
        (metric("AggregationMode", "PerSocket"), " entry 2 (bad): AggregationMode:", "PerSocket"),
        (metric("MetricExpr", "1 if 1 else BAD"), " entry 2 (bad):", "bad refers to itself"),
        (metric("MetricExpr", &brackets), " entry 2 (bad):", "nesting deeper than 64"),
    ] {
        home.write("own.json", text).import("own.json").exits(1).says(&format!("own.json:{place}")).says(problem);
        assert_in_use(&home);
    }
    home.write("own.json", "[]").import("own.json").exits(1).says("holds no events or metrics");
    home.write("junk.tar", "Not an archive").import("junk.tar").exits(1).says("cannot unpack");
    home.import("nowhere").exits(1).says("cannot read");
    assert_eq!(names(&home), ["own"]);
}

#[test]
fn a_new_field_in_a_kernel_tree_stops_only_the_events_that_have_it() {
    let home = with_kernel_tree(Machine::zen().with_cpu_id(NEW_CPU));
    let novel = json!([{"EventName": "novel", "EventCode": "0x2a", "LaneMask": "0x3"}]);
    home.write(&format!("{ARCH}/x86/next/other.json"), novel.to_string()).import("linux").ok();
    assert_in_use(&home);
    home.percache("stat -e novel true").exits(2).says("lanemask");
}

#[test]
fn a_broken_map_gives_the_line() {
    let home = Home::on(Machine::zen());
    for (line, problem) in [
        ("AuthenticAMD-23-1;v1;model;core", "it must read PATTERN,VERSION,FOLDER,TYPE"),
        ("AuthenticAMD-23-(1,v1,model,core", "the pattern must match a CPU model"),
        ("AuthenticAMD-23-1,v1,modle,core", "there is no folder 'modle'"),
    ] {
        home.write("mine/mapfile.csv", format!("Family-model,Version,Filename,EventType\n{line}\n"));
        home.import("mine").exits(1).says(&format!("mapfile.csv: line 2: {problem}"));
    }
}

#[test]
fn a_broken_file_in_a_tarball_is_named_by_its_place_there() {
    let home = Home::on(Machine::zen());
    home.write("mine/cache.json", "[5]");
    home.import(&pack(&home, "mine")).exits(1).says("mine.tar/mine/cache.json: entry 1");
}

#[test]
fn metrics_may_nest_32_deep() {
    let home = Home::on(Machine::zen());
    let chain = |length: u32| {
        let formula = |level| if level == length { "1".to_owned() } else { format!("m{0} + m{0}", level + 1) };
        let link = |level| json!({"MetricName": format!("m{level}"), "MetricExpr": formula(level)});
        home.write("own.json", (1..=length).map(link).collect::<Value>().to_string()).import("own.json")
    };
    chain(32).ok();
    chain(33).exits(1).says("entry 1 (m1): m1 nests more than 32 metrics");
    assert_eq!(home.stat("-M m1").metric_values("m1"), [2f64.powi(31)]);
}

#[test]
fn a_cycle_through_two_imports_is_refused_before_the_command_runs() {
    let home = Home::on(Machine::zen()).with_entries(json!([{"MetricName": "hen", "MetricExpr": "egg"}]));
    home.write("other.json", json!([{"MetricName": "egg", "MetricExpr": "hen"}]).to_string()).import("other.json").ok();
    let output = home.percache("stat -M hen").script("touch ran").run();
    assert!(output.says("hen -> egg -> hen").status != 0 && output.file("ran").is_none(), "{output}");
}

#[test]
fn a_killed_import_leaves_the_earlier_one_whole() {
    let home = with_kernel_tree(Machine::zen().with_cpu_id(NEW_CPU));
    home.import("linux").ok();
    let import = |source: &str, prelude: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{prelude}; exec \"$0\" tables import {source}"), env!("CARGO_BIN_EXE_percache")]);
        let output = shell.current_dir(home.path("")).env("XDG_DATA_HOME", home.path("data")).output().unwrap();
        assert_eq!(output.status.code(), None, "{output:?}");
        assert_in_use(&home);
    };
    // It dies while it unpacks, and then of SIGXFSZ while it writes its tables.
    import(&pack(&home, "linux"), r"printf '#!/bin/sh\nkill -KILL $PPID' > tar; chmod +x tar; PATH=$PWD:$PATH");
    let long = json!([{"EventName": "other", "EventCode": 1, "BriefDescription": "word ".repeat(2000)}]);
    home.write(&format!("{ARCH}/x86/next/cache.json"), long.to_string());
    import("linux", "ulimit -c 0; ulimit -f 1");

    home.import("linux").ok();
    assert_eq!(fs::read_dir(home.imports()).unwrap().count(), 2, "a link and its folder, and nothing left over");
}

/// Users keep their imports across upgrades, so this fixture must never be regenerated.
#[test]
fn an_import_of_format_1_is_still_read() {
    let home = Home::on(Machine::zen());
    fs::create_dir_all(home.imports()).unwrap();
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/import-1"), home.imports().join("mine")).unwrap();
    assert_in_use(&home);
    home.percache("tables status").ok().says("mine: 2 events and 2 metrics").says("It applies to this CPU");
    home.percache("list my.reads").ok().says("Reads of mine");
    let output = home.stat("-C 0 -M Mine");
    assert_close(&output.metric_values("my_bytes"), &[64e-6 * rate((AMD_L3, 0x0104), [0])]);
    assert_eq!(
        (&output.metrics("my_bytes")[0]["unit"], &output.metrics("my_bytes")[0]["threshold"]),
        (&json!("MB"), &json!("bad"))
    );
}

#[test]
fn an_import_of_a_later_format_is_set_aside() {
    let home = Home::on(Machine::zen()).with_entries(entries());
    let manifest = home.imports().join("own/import.json");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("\"format\":1", "\"format\":999")).unwrap();
    home.percache("tables status").ok().says("a newer percache made it");
    home.percache("stat -e my.reads true").exits(2);
}
