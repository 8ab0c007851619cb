//! A stored section comes from outside. Whatever it holds may cost names, but never a panic or a hang.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::*;
use crate::program::tests::{Run, answers};
use crate::program::{Reason, Symbolizer};
use crate::symbols::{MAX_LAYOUT_DEPTH, Search};

fn json_of(section: &[u8]) -> Value {
    unpack(&section[4..], MAX_JSON_BYTES).unwrap()
}

fn section_of(version: u32, json: &Value) -> Vec<u8> {
    [&version.to_le_bytes()[..], &zstd::bulk::compress(json.to_string().as_bytes(), 1).unwrap()].concat()
}

/// The numbers and flags in a document.
fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(values) => values.iter_mut().flat_map(leaves).collect(),
        Value::Object(values) => values.values_mut().flat_map(leaves).collect(),
        Value::Number(_) | Value::Bool(_) => vec![value],
        Value::Null | Value::String(_) => Vec::new(),
    }
}

/// Changes a few numbers and flags of a real section at a time, and asks everything about each location.
fn survives_changes(version: u32, json: &Value, recording: &Recording, locations: &[Location]) {
    let number =
        prop_oneof![3 => 0..12u64, 1 => select(vec![64, 255, u32::MAX.into(), 1 << 63, u64::MAX - 1, u64::MAX])];
    let opened = std::cell::Cell::new(0);
    let changes = prop::collection::vec((any::<Index>(), number), 1..10);
    let outcome = TestRunner::new(crate::seeded_cases()).run(&changes, |changes| {
        let mut json = json.clone();
        let mut leaves = leaves(&mut json);
        for (index, number) in changes {
            let leaf = &mut **index.get_mut(&mut leaves);
            *leaf = leaf.as_bool().map_or(json!(number), |flag| json!(!flag));
        }
        let Ok(stored) = read_section(&section_of(version, &json), recording) else { return Ok(()) };
        opened.set(opened.get() + 1);
        for &at in locations {
            answers(&*stored, at);
            _ = stored.field_at(at, Some(4));
            let code = stored.code(at).map(|code| at.address.wrapping_sub(code.start) < code.bytes.len() as u64);
            prop_assert_ne!(code, Ok(false));
            prop_assert_ne!(
                stored.symbol(at).map(|symbol| at.address.wrapping_sub(symbol.start) < symbol.size),
                Ok(false)
            );
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(opened.get() > 100, "only {} sections opened, so the lookups were hardly tried", opened.get());
}

#[test]
fn changed_numbers_cost_only_names() {
    let run = Run::new("-g");
    let data = [0, 68, 72, 100_000].map(|offset| run.at(0, "table", offset));
    let locations: Vec<Location> =
        run.bytes_of(0, "finish").chain(run.bytes_of(0, "sum")).step_by(3).chain(data).collect();
    survives_changes(VERSION, &json_of(&run.section(true)), &run.recording(), &locations);
}

#[test]
fn changed_numbers_in_version_1_cost_only_names() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/samples-1/go.data");
    let recording = Recording::open(std::fs::File::open(path).unwrap(), None).unwrap();
    let parts = recording.fold(Vec::new, |locations, sample, locator| {
        let (process, time) = (locator.process(sample), sample.time);
        locations.extend([0, 6].map(|back| Location { process, address: sample.ip - back, time }));
    });
    let mut locations = parts.unwrap().concat();
    locations.sort_by_key(|at| at.address);
    locations.dedup_by_key(|at| at.address);
    survives_changes(1, &json_of(&recording.features.0[&features::NAMES]), &recording, &locations);
}

#[test]
fn a_type_may_not_contain_itself_or_nest_without_end() {
    let run = Run::new("-g");
    let (recording, mut json) = (run.recording(), json_of(&run.section(false)));
    let mut opens_with = |count: usize, element: fn(usize) -> usize| {
        let array = |number| json!({"contents": {"array": {"element": element(number), "lengths": [1]}}});
        json["layouts"] = [json!({"contents": "scalar"})].into_iter().chain((1..count).map(array)).collect();
        read_section(&section_of(VERSION, &json), &recording).is_ok()
    };
    assert!(opens_with(MAX_LAYOUT_DEPTH, |number| number - 1));
    assert!(!opens_with(MAX_LAYOUT_DEPTH + 1, |number| number - 1));
    assert!(!opens_with(2, |number| number));
}

#[test]
fn a_section_that_is_cut_too_large_or_newer_is_set_aside_for_the_binary() {
    let run = Run::new("-g");
    let (section, finish) = (run.section(false), run.at(0, "finish", 0));
    let padded = pack(&[vec![b' '; MAX_JSON_BYTES], json_of(&section).to_string().into_bytes()].concat()).unwrap();
    for bad in [&section[..section.len() / 2], &section[..3], &padded, &section_of(VERSION + 1, &json_of(&section))] {
        let mut recording = run.recording();
        recording.features.0.insert(features::NAMES, bad.to_vec());
        let program = Symbolizer::new(&recording, Search::default());
        assert_eq!(program.symbol(finish).map(|symbol| symbol.name), Ok::<_, Reason>("finish".to_owned()));
        assert!(matches!(&program.notes()[..], [note] if note.contains("damaged")), "{:?}", program.notes());
    }
}
