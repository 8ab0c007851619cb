//! Files that are no stat recording, or no longer a sound one.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::recording::*;
use crate::support::*;

const READERS: [&str; 2] = ["stat report -i perf.data", "topology -i perf.data"];

fn small() -> Recording {
    Machine::hybrid().record("-C 0,1 --per-cache -e task-clock true").recording()
}

#[track_caller]
fn assert_refused(recording: &Recording, problem: &str) {
    for line in READERS {
        recording.percache(line).exits(1).says(&format!("perf.data {problem}"));
    }
}

#[test]
fn what_is_not_a_recording_is_called_what_it_is() {
    assert_refused(&Recording(Vec::new()), "is empty");
    assert_refused(&Recording(b"x".to_vec()), "is not a perf.data file");
    assert_refused(&Recording(b"12000,,cycles,1000,100.00,,\n".repeat(9)), "is not a perf.data file");
    for command in ["stat report", "topology"] {
        percache(&format!("{command} -i .")).exits(1).says("is a directory");
        percache(&format!("{command} -i absent")).exits(1).says("absent cannot be opened");
        percache(&format!("{command} -i -")).exits(1).says("standard input is empty");
    }
    percache("stat report").exits(1).says("perf.data cannot be opened").says("percache stat record");
}

#[test]
fn the_other_byte_order_is_named() {
    let mut swapped = small();
    swapped.0[..104].chunks_mut(8).for_each(<[u8]>::reverse);
    assert_refused(&swapped, "was written on a machine of the other byte order");
}

#[test]
fn a_newer_format_is_named() {
    for to in ["perf.data", "-"] {
        let recording = Machine::hybrid().record(&format!("-o {to} -e task-clock true")).recording();
        let newer = recording.edited(|parts| parts.block[8..12].copy_from_slice(&2u32.to_ne_bytes()));
        assert_refused(&newer, "was written by a newer percache, in format 2");
    }
}

#[test]
fn a_sampling_recording_is_named() {
    let mut attr = vec![0; 128];
    attr[4..8].copy_from_slice(&128u32.to_ne_bytes());
    set_word(&mut attr, 2, 4000);
    let (magic, sample) = (u64::from_le_bytes(*b"PERFILE2"), (SAMPLE, words(&[0x40_1000])));
    let head = [words(&[magic, 104, 144, 104, 144, 0, 0, 0, 0, 0, 0, 0, 0]), attr.clone(), words(&[0, 0])].concat();
    let layouts =
        [(head.clone(), vec![sample.clone()]), (head, vec![]), (words(&[magic, 16]), vec![(ATTR, attr), sample])];
    for (head, records) in layouts {
        let recording = Parts { head, block: Vec::new(), records, features: BTreeMap::new() }.joined();
        recording.report("").exits(1).says("is a sampling recording").says("perf report");
    }
}

#[test]
fn a_damaged_block_gives_way_to_perfs_sections() {
    let recording = small();
    let damaged = [
        recording.edited(|parts| parts.block[100] ^= 1),
        recording.edited(|parts| parts.block[0] ^= 1),
        recording.with_json(|json| json["plan"] = json!(7)),
        recording.with_json(|json| json["plan"]["events"] = json!([])),
        recording.with_json(|json| json["machine"]["topology"]["cpus"].as_array_mut().unwrap().reverse()),
        recording.with_json(|json| json["machine"]["topology"]["cpus"][7]["number"] = json!(u32::MAX)),
        recording.with_json(|json| json["machine"]["topology"]["caches"][0]["cpus"] = json!([])),
    ];
    let whole = recording.report("-x,").ok();
    for recording in damaged {
        assert_eq!(recording.report("-x,").ok().says("own part of the recording is damaged").lines(), whole.lines());
    }
}

#[test]
fn names_of_any_length_are_printed() {
    let zen = Machine::zen4();
    let long = "n".repeat(70_000);
    let recording = zen.record(&format!("--per-thread -t {} -M l2_mpki true", std::process::id())).recording();
    let in_intervals = recording.edited(|parts| set_word(parts.first(STAT_CONFIG), 4, 100));
    let fields =
        ["events/0/name", "events/0/unit", "events/0/cgroup", "threads/0/name", "metrics/0/name", "metrics/0/unit"];
    for (recording, field) in [&recording, &in_intervals].into_iter().flat_map(|one| fields.map(|field| (one, field))) {
        let renamed =
            recording.with_json(|json| *json["plan"].pointer_mut(&format!("/{field}")).unwrap() = json!(long));
        assert!(renamed.report("").ok().stderr.contains(&long), "{field}");
        let has_column = !matches!(field, "events/0/name" | "events/0/unit");
        assert_eq!(renamed.report("--metric-only").ok().stderr.contains(&long), has_column, "{field}");
    }
    assert!(zen.record(&format!("-e cpu/event=1,name={long}/ true")).stderr.contains(&long));
}

#[test]
fn a_small_file_cannot_claim_millions_of_counters() {
    let recording = Machine::zen().record("-C 0 -A -e r1,r2,r3,r4 true").recording();
    let claim = |refusal: Value| {
        recording.with_json(|json| {
            json["plan"]["threads"] = json!(vec![json!({"id": 1, "name": "t"}); 256]);
            for event in json["plan"]["events"].as_array_mut().unwrap() {
                (event["cpus"], event["refusal"]) = ((0..4096).collect(), refusal.clone());
            }
        })
    };
    let foreign = recording.foreign().edited(|parts| {
        parts.records.retain(|(kind, _)| *kind != STAT);
        *parts.first(CPU_MAP) = [2u16, 0, 0, 32_767].iter().flat_map(|field| field.to_ne_bytes()).collect();
        *parts.first(THREAD_MAP) = [words(&[32]), words(&[1, 0, 0]).repeat(32)].concat();
    });
    for recording in [claim(Value::Null), claim(json!("refused.")), foreign] {
        recording.report("").exits(1).says("is damaged").says("counters");
    }
}

#[test]
fn a_small_file_cannot_claim_millions_of_metric_values() {
    let recording = Machine::zen4().record("-C 0 -A -M l2_mpki true").recording().with_json(|json| {
        json["plan"]["metrics"] = json!(vec![json["plan"]["metrics"][0].clone(); 500]);
        json["plan"]["events"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|event| event["cpus"] = (0..32_768).collect());
    });
    recording.report("").exits(1).says("is damaged").says("metric");
}

#[test]
fn a_flood_of_notes_is_cut_off() {
    let recording = small().with_json(|json| json["notes"] = (0..200_000).map(|note| format!("note {note}")).collect());
    let report = recording.report("-x,").ok();
    assert!(report.says("task-clock").says("more notes").stderr.lines().count() < 2000);
}

#[test]
fn caches_cannot_nest_without_end() {
    let (recording, depth) = (small(), 64u32);
    let own = recording.with_json(|json| {
        let caches = json["machine"]["topology"]["caches"].as_array_mut().unwrap();
        for last in 0..depth {
            caches.push(caches[0].clone());
            caches.last_mut().unwrap()["cpus"] = (100..=100 + last).collect();
        }
    });
    own.percache("topology -i perf.data").ok().says("8 CPUs");
    let foreign = recording.foreign().edited(|parts| {
        let numbers = |numbers: &[u32]| numbers.iter().flat_map(|number| number.to_ne_bytes()).collect::<Vec<_>>();
        let cache = |level, last| {
            [numbers(&[level, 64, 64, 8]), string("Data"), string("32K"), string(&format!("100-{}", 100 + last))]
        };
        let caches = (0..depth).flat_map(|last| cache(1, last)).chain(cache(3, depth));
        parts.features.insert(CACHES, [numbers(&[1, depth + 1])].into_iter().chain(caches).flatten().collect());
    });
    foreign.percache("topology -i perf.data").ok().says("8 CPUs");
}

/// Between them they have every kind of record, section and saved field.
fn samples() -> Vec<Recording> {
    let (hybrid, zen) = (Machine::hybrid(), Machine::zen4());
    let intervals =
        "-a --per-cache=L2 -I 2 --interval-count 2 --summary -e task-clock,uncore_imc/cas_count_read/ -M l2_mpki";
    let outputs = [
        hybrid.record(intervals),
        hybrid.record(&format!("-o - {intervals}")),
        hybrid.record("-r 2 --table -e cycles,duration_time true"),
        zen.record("-C 0,16 -A -e cpu/event=1,percore/,amd_l3/event=4/,LLC-loads -M l2_mpki true"),
        zen.record(&format!("--per-thread -t {} -M l2_mpki true", std::process::id())),
    ];
    outputs.iter().map(Output::recording).collect()
}

const LINES: [&str; 12] = [
    "stat report",
    "stat report",
    "stat report -x, -A",
    "stat report -j --per-core",
    "stat report --format json --per-cache --cache-id sysfs",
    "stat report --metric-only",
    "stat report -M l2_mpki --per-socket",
    "stat report -vv --per-thread",
    "stat report -A --percore-show-thread --summary",
    "stat report --global --hybrid-merge",
    "topology -i perf.data",
    "topology -i perf.data --format json",
];

/// Running percache fails the test on a panic, a signal or a hang, and it aborts at the memory cap.
fn survives<Change: Strategy>(
    samples: &[Recording],
    change: Change,
    apply: impl Fn(&Recording, Change::Value) -> Recording,
) {
    let cases = std::env::var("PROPTEST_CASES").map_or(200, |cases| cases.parse().unwrap());
    let seed = RngSeed::Fixed(0x5eed);
    let config = Config { cases, rng_seed: seed, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let result =
        TestRunner::new(config).run(&(0..samples.len(), select(&LINES[..]), change), |(sample, line, change)| {
            let output = apply(&samples[sample], change).percache(line).run();
            let explained = matches!(output.status, 1 | 2) && output.stderr.contains("percache: ");
            prop_assert!(output.status == 0 || explained, "{output}");
            Ok(())
        });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

fn with_foreign(samples: Vec<Recording>) -> Vec<Recording> {
    samples.into_iter().flat_map(|sample| [sample.foreign(), sample]).collect()
}

fn extreme() -> impl Strategy<Value = u64> {
    let edges = [
        0,
        1,
        2,
        7,
        255,
        32_767,
        65_535,
        1 << 24,
        (1 << 31) - 1,
        (1 << 32) - 1,
        1 << 40,
        1 << 63,
        u64::MAX - 7,
        u64::MAX,
    ];
    select(edges.to_vec())
}

/// A place, a width in bytes, and a value.
type Overwrite = (Index, usize, u64);

fn overwrite() -> impl Strategy<Value = Overwrite> {
    (any::<Index>(), select(vec![1, 2, 4, 8]), prop_oneof![3 => extreme(), 1 => any::<u64>()])
}

fn write_over(bytes: &mut [u8], (place, width, value): Overwrite) {
    if bytes.len() >= width {
        let start = place.index(bytes.len() / width) * width;
        bytes[start..start + width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

#[test]
fn any_bytes_may_be_changed_or_cut_off() {
    let change = (prop::collection::vec(overwrite(), 1..8), prop::option::weighted(0.3, any::<Index>()));
    survives(&with_foreign(samples()), change, |sample, (overwrites, cut)| {
        let mut changed = sample.cut(cut.map_or(sample.0.len(), |cut| cut.index(sample.0.len())));
        overwrites.into_iter().for_each(|overwrite| write_over(&mut changed.0, overwrite));
        changed
    });
}

#[test]
fn the_header_may_hold_any_sizes() {
    survives(&with_foreign(samples()), (select(vec![104, 400]), overwrite()), |sample, (length, overwrite)| {
        let mut changed = sample.clone();
        write_over(&mut changed.0[8..length], overwrite);
        changed
    });
}

#[test]
fn records_and_features_may_hold_anything() {
    let change = prop::collection::vec((0..7, any::<Index>(), any::<Index>(), overwrite()), 1..4);
    survives(&with_foreign(samples()), change, |sample, changes| {
        sample.edited(|parts| {
            for (action, kind, which, overwrite) in changes {
                // By kind first, or nearly every change would be to a STAT.
                let kind = *kind.get(&[ATTR, THREAD_MAP, CPU_MAP, STAT_CONFIG, STAT, STAT_ROUND, EVENT_UPDATE]);
                let of_kind: Vec<usize> = (0..parts.records.len()).filter(|&at| parts.records[at].0 == kind).collect();
                let record = if of_kind.is_empty() { which.index(parts.records.len()) } else { *which.get(&of_kind) };
                let feature = which.index(parts.features.len().max(1));
                let body = parts.features.values_mut().nth(feature).filter(|_| action < 2);
                let (body, place) = (body.unwrap_or(&mut parts.records[record].1), overwrite.0);
                match action {
                    // Counts come first.
                    0 => write_over(body.chunks_mut(24).next().unwrap_or_default(), overwrite),
                    1..4 => write_over(body, overwrite),
                    4 => body.truncate(place.index(body.len() + 1)),
                    5 => _ = parts.records.remove(record),
                    _ => parts.records.insert(place.index(parts.records.len()), parts.records[record].clone()),
                }
            }
        })
    });
}

/// The JSON pointers of all values, by their path without positions, so that long lists do not crowd out the rest.
fn collect_fields(value: &Value, pointer: String, path: String, fields: &mut BTreeMap<String, Vec<String>>) {
    for (key, child) in value.as_object().into_iter().flatten() {
        collect_fields(child, format!("{pointer}/{key}"), format!("{path}/{key}"), fields);
    }
    for (position, child) in value.as_array().into_iter().flatten().enumerate() {
        collect_fields(child, format!("{pointer}/{position}"), format!("{path}/*"), fields);
    }
    fields.entry(path).or_default().push(pointer);
}

/// Mostly of the same type, so that the block is still accepted.
fn changed_value(value: &Value, choice: Index, number: u64) -> Value {
    let texts = ["", "/", "a/b", "{", ",", "é/é:é", "\u{1b}[2J\n", "cpu_atom", "Uncore", "HybridCore", "Thread", "Cpu"];
    let text = json!(choice.get(&texts));
    let options = match value {
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Number(old) if old.is_f64() => vec![json!(0.0), json!(-1e308), json!(1e308), json!(1e-308)],
        Value::Number(_) => vec![json!(number), json!(number % 40), json!(number as i32), Value::Null],
        Value::String(_) => vec![text.clone(), text.clone(), text, json!("é".repeat(66_000)), Value::Null],
        Value::Array(items) => {
            let (reversed, doubled) =
                (items.iter().rev().cloned().collect(), items.iter().chain(items).cloned().collect());
            vec![json!([]), reversed, doubled, json!(items.get(1..)), json!([number % 40]), Value::Null]
        }
        Value::Null | Value::Object(_) => {
            let level = json!({"Cache": {"Level": number % 6}});
            vec![Value::Null, json!(number), text, json!([number % 40]), level, json!("Thread"), json!("Socket")]
        }
    };
    options[choice.index(1009) % options.len()].clone()
}

#[test]
fn the_saved_plan_and_machine_may_hold_anything() {
    let change = prop::collection::vec((any::<[Index; 3]>(), extreme()), 1..4);
    survives(&samples(), change, |sample, changes| {
        sample.with_json(|json| {
            for ([path, which, choice], number) in changes {
                let mut fields = BTreeMap::new();
                collect_fields(json, String::new(), String::new(), &mut fields);
                let pointers = fields.values().nth(path.index(fields.len())).unwrap();
                let value = json.pointer_mut(which.get(pointers).as_str()).unwrap();
                *value = changed_value(value, choice, number);
            }
        })
    });
}

#[test]
fn a_metric_may_point_at_events_and_steps_that_do_not_exist() {
    let recording = Machine::zen4().record("-C 0 --per-cache -M l2_mpki true").recording();
    let far = usize::MAX;
    let cases = [
        ("/metrics/0/formula", json!([{"Input": {"Count": far}}])),
        ("/metrics/0/formula", json!([{"Binary": ["Add", far, 0]}])),
        ("/metrics/0/formula", json!([])),
        ("/events/0/origin", json!(far)),
    ];
    for (pointer, value) in cases {
        let changed = recording.with_json(|json| {
            *json["plan"].pointer_mut(pointer).unwrap() = value;
            json["plan"]["metrics"][0]["anchor"] = json!(far - 1);
            json["plan"]["metrics"][0]["threshold"] = json!([{"Input": {"Boxes": far - 2}}]);
        });
        assert_eq!(changed.report("--format json").ok().metrics("l2_mpki")[0]["value"], Value::Null, "{pointer}");
    }
}

#[test]
fn a_metric_is_looked_for_among_events_of_any_name() {
    let recording = Machine::zen4().record("-C 0 -e cycles true").recording();
    let (nested, unclosed) = ("{".repeat(70_000), format!("cpu/{}", "é".repeat(70_000)));
    for name in ["", ",", "{}", "/", "a//:", "cpu/name/", &nested, &unclosed] {
        let renamed = recording.with_json(|json| json["plan"]["events"][0]["name"] = json!(name));
        renamed.report("-M branch_misprediction_ratio").run().says("was not recorded");
    }
}
