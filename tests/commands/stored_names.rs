//! A new recording holds the names of all that was sampled, so every view of it does without the binaries.

use std::fs;
use std::io::Write;

use parquet::file::reader::SerializedFileReader;
use parquet::record::{Field, Row};

use crate::support::samples::Program;
use crate::support::*;

/// One thread touches each page of a static array, and then keeps updating a struct on the heap.
const SOURCE: &str = "#include <stdlib.h>
#include <time.h>
struct Row { long hits; char rest[4088]; } table[300];
struct Job { long done, total; };
__attribute__((noinline)) void touch(int row) { table[row].hits++; }
__attribute__((noinline)) void work(struct Job *job) {
    for (int turn = 0; turn < 100000; turn++) __atomic_fetch_add(&job->total, 1, __ATOMIC_SEQ_CST);
}
int main(void) {
    struct Job *job = calloc(1, sizeof *job);
    for (int row = 0; row < 300; row++) touch(row);
    while (clock() < CLOCKS_PER_SEC / 5) work(job);
    return 0;
}
";
/// The bit of the file's header that says that it stores names.
const NAMES_BIT: usize = 8 * 72 + 200;

fn without_stored_names(recording: &Recording) -> Recording {
    let mut bytes = recording.0.clone();
    assert!(bytes[NAMES_BIT / 8] >> (NAMES_BIT % 8) & 1 == 1, "the recording stores no names");
    bytes[NAMES_BIT / 8] &= !(1 << (NAMES_BIT % 8));
    Recording(bytes)
}

fn exported_rows(recording: &Recording) -> Vec<Row> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&recording.percache("export -o out").ok().bytes("out")).unwrap();
    SerializedFileReader::new(file).unwrap().into_iter().map(Result::unwrap).collect()
}

/// Records the program, and returns what each view printed. Each must print the same from the binary alone as from the
/// recording alone.
fn views_without_the_binary(record: &str, views: &[&str]) -> Option<Vec<Output>> {
    let program = kernel_allows("sample-timer").then(|| Program::compile(SOURCE, "-g -O1"))??;
    let recording = percache(record).args(&[program.path.to_str().unwrap()]).ok().recording();
    let bare = without_stored_names(&recording);
    let from_binary: Vec<Output> = views.iter().map(|view| bare.percache(view).ok()).collect();
    fs::remove_file(&program.path).unwrap();
    let from_recording: Vec<Output> = views.iter().map(|view| recording.percache(view).ok()).collect();
    for ((view, expected), found) in views.iter().zip(&from_binary).zip(&from_recording) {
        assert_eq!(found.lines(), expected.lines(), "{view}");
        found.never_says("was not found");
    }
    Some(from_recording)
}

/// Records the program by timer, and returns the exported rows. They must be the same from the binary alone as from the
/// recording alone.
fn rows_without_the_binary(program: &Program) -> Vec<String> {
    let recording = percache("c2c record --sampler timer").args(&[program.path.to_str().unwrap()]).ok().recording();
    let rows = |recording: &Recording| Vec::from_iter(exported_rows(recording).iter().map(Row::to_string));
    let from_binary = rows(&without_stored_names(&recording));
    fs::remove_file(&program.path).unwrap();
    assert!(rows(&recording) == from_binary, "the rows differ");
    from_binary
}

#[test]
fn the_overview_and_perfs_tables_of_memory_samples_keep_their_names() {
    let views = ["mem report -v", "mem report --stdio --sort sym,srcline,symbol_daddr,typeoff", "mem report -D"];
    let Some(outputs) = views_without_the_binary("mem record -e page-faults -d -c 1", &views) else { return };
    outputs[0].says("table[].hits").says("touch");
    outputs[1].says("program.c:5").says("touch");
}

#[test]
fn a_timers_samples_are_exported_with_their_fields_though_nothing_is_contended() {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return skip("the timer decodes only x86-64 and arm64");
    }
    let flags = if cfg!(target_arch = "aarch64") { "-g -O1 -mno-outline-atomics" } else { "-g -O1" };
    let Some(program) = kernel_allows("sample-timer").then(|| Program::compile(SOURCE, flags)).flatten() else {
        return;
    };
    let from_binary = rows_without_the_binary(&program);
    let named = from_binary.iter().filter(|row| row.contains("\"Job.total\"") && row.contains("program.c:7")).count();
    assert!(2 * named > from_binary.len(), "{named} of {} rows", from_binary.len());
}

/// Takes a lock on the heap in the C library, and counts in a plain array.
const LOCKING_SOURCE: &str = "#include <pthread.h>
#include <stdlib.h>
#include <time.h>
struct Cache { long size; pthread_mutex_t lock; };
__attribute__((noinline)) void work(struct Cache *cache, long *totals) {
    for (int turn = 0; turn < 100000; turn++) {
        pthread_mutex_lock(&cache->lock);
        __atomic_fetch_add(&totals[turn & 7], 1, __ATOMIC_SEQ_CST);
        pthread_mutex_unlock(&cache->lock);
    }
}
int main(void) {
    struct Cache *cache = calloc(1, sizeof *cache);
    long *totals = calloc(8, sizeof *totals);
    while (clock() < CLOCKS_PER_SEC / 5) work(cache, totals);
    return 0;
}
";

#[test]
fn locks_and_plain_arrays_keep_their_names_when_the_binary_is_gone() {
    if !cfg!(target_arch = "x86_64") {
        return skip("only x86-64 has its atomics inline by default");
    }
    let compile = || Program::compile(LOCKING_SOURCE, "-g -O1 -pthread");
    let Some(program) = kernel_allows("sample-timer").then(compile).flatten() else { return };
    let rows = rows_without_the_binary(&program);
    for name in ["\"Cache.lock\"", "\"totals[]\""] {
        assert!(rows.iter().any(|row| row.contains(name)), "no row has {name}");
    }
    assert!(!rows.iter().any(|row| row.contains("__data")));
}

#[test]
fn the_code_in_an_old_recording_serves_every_sampled_address() {
    let bytes = fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/samples-1/timer.data")).unwrap();
    let recording = Recording(bytes);
    let in_report = &recording.percache("c2c report --format json").ok().json()["coverage"]["with_address"];
    let has_address =
        |row: &&Row| row.get_column_iter().any(|(name, value)| name == "address" && *value != Field::Null);
    assert_eq!((in_report, exported_rows(&recording).iter().filter(has_address).count()), (&900.into(), 900));
}
