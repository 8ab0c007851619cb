//! The names in a finding: plain arrays, locks, the rows of one field, objects across two lines, and threads' stacks.

use serde_json::{Value, json};

use crate::c2c_findings::{HEAP, duel};
use crate::support::samples::source::{HITM, L3};
use crate::support::samples::{PID, Program, Samples, load, store};
use crate::support::skip;

/// Each function starts with its access. The two at the end stand in for the C library's, and `locked` is the address
/// that the call to one of them returns to.
const SOURCE: &str = r#"#line 1 "/usr/include/lock.h"
typedef struct { int _word, _count, _owner, _rest[7]; } mutex_t;
#line 2 "program.c"
struct Slot { mutex_t lock; long taken; };
struct Worker { long rounds; int buckets[14]; };
void pthread_mutex_take(mutex_t *lock), pthread_mutex_own(mutex_t *lock, int owner);
void add(long *totals, long me, long total) { totals[me] = total; }
long look(long *totals, long me) { return totals[me]; }
void fill(struct Worker *worker, long i, int count) { worker->buckets[i] = count; }
long rounds(struct Worker *worker) { return worker->rounds; }
long taken(struct Slot *slot) { return slot->taken; }
void enter(struct Slot *slot) { pthread_mutex_take(&slot->lock); __asm__ volatile("locked:"); }
int main(void) { return 0; }
#line 1 "/usr/include/lock.h"
__attribute__((noipa)) void pthread_mutex_take(mutex_t *lock) { lock->_word = 1; }
__attribute__((noipa)) void pthread_mutex_own(mutex_t *lock, int owner) { lock->_owner = owner; }
"#;

fn program() -> Option<Program> {
    if !cfg!(target_arch = "x86_64") {
        skip("the program's accesses are only known for x86-64");
        return None;
    }
    Program::compile(SOURCE, "-g -O2 -fcf-protection=none")
}

fn started(program: &Program) -> Samples {
    Samples::intel().program(PID, program).anonymous(PID, HEAP..HEAP + 0x1000)
}

fn lines(samples: &Samples) -> Value {
    samples.file().percache("c2c report --format json").ok().json()["lines"].clone()
}

fn rows(line: &Value, keys: &[&str]) -> Value {
    let row = |access: &Value| keys.iter().map(|&key| access[key].clone()).collect::<Value>();
    line["accesses"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_plain_array_goes_by_its_pointer() {
    let Some(program) = program() else { return };
    let (write, read) = (store(HEAP + 8).ip(program.address("add")), load(HEAP).ip(program.address("look")));
    let line = &lines(&duel(started(&program), write, read))[0];
    assert_eq!(rows(line, &["offset", "field"]), json!([[0, "totals[]"], [8, "totals[]"]]));
}

#[test]
fn the_field_after_an_indexed_array_keeps_its_name() {
    let Some(program) = program() else { return };
    let (write, read) = (store(HEAP + 28).ip(program.address("fill")), load(HEAP + 32).ip(program.address("rounds")));
    let line = &lines(&duel(started(&program), write, read))[0];
    assert_eq!(rows(line, &["field"]), json!([["Worker.buckets[]"], ["Worker.rounds"]]));
}

/// One thread takes the lock of the slot at an address, which writes two of its words.
fn locking(samples: Samples, program: &Program, slot: u64) -> Samples {
    [("pthread_mutex_take", 0), ("pthread_mutex_own", 8)].into_iter().fold(samples, |samples, (function, offset)| {
        let write = store(slot + offset).ip(program.address(function)).called_by(&[program.address("locked")]);
        samples.repeat(30, write.by(PID, 101).cpu(2))
    })
}

/// The other thread reads the count of the slot at an address.
fn counting(samples: Samples, program: &Program, slot: u64) -> Samples {
    samples.repeat(20, load(slot + 40).ip(program.address("taken")).from(L3 | HITM).weight(150))
}

#[test]
fn a_lock_is_one_row_with_the_users_name_and_line() {
    let Some(program) = program() else { return };
    let samples = locking(started(&program).with_call_chains(), &program, HEAP + 16);
    let line = &lines(&counting(samples, &program, HEAP - 32))[0];
    let expected = json!([[8, 8, "Slot.taken", "program.c:9"], [16, 12, "Slot.lock", "program.c:10"]]);
    assert_eq!(rows(line, &["offset", "size", "field", "source"]), expected);
}

#[test]
fn a_lock_across_two_lines_is_one_finding() {
    let Some(program) = program() else { return };
    let samples = locking(started(&program).with_call_chains(), &program, HEAP + 56);
    let samples = counting(counting(samples, &program, HEAP + 8), &program, HEAP + 56);
    let lines = lines(&samples);
    assert_eq!(lines.as_array().unwrap().len(), 1);
    let figures = ["address", "samples", "type"].map(|key| &lines[0][key]);
    assert_eq!(json!(figures), json!(["0x70000000", 100, "Slot"]));
    let expected = json!([[48, "Slot.taken"], [56, "Slot.lock"], [64, "Slot.lock"], [96, "Slot.taken"]]);
    assert_eq!(rows(&lines[0], &["offset", "field"]), expected);
    samples.file().percache("c2c report --format html").ok().says("The 128 bytes");
}

#[test]
fn neighbouring_lines_of_two_objects_stay_two_findings() {
    let Some(program) = program() else { return };
    let in_line = |samples, line: u64| counting(locking(samples, &program, line + 16), &program, line - 32);
    let samples = in_line(in_line(started(&program).with_call_chains(), HEAP + 64), HEAP + 128);
    let addresses: Vec<Value> =
        lines(&samples).as_array().unwrap().iter().map(|line| line["address"].clone()).collect();
    assert_eq!(addresses, ["0x70000040", "0x70000080"]);
}

#[test]
fn another_threads_stack_is_told_from_an_allocators_arena() {
    let region = |opened: std::ops::Range<u64>| {
        let reserved = Samples::intel().exec(PID, "app").map(PID, HEAP..HEAP + 0x80_1000, HEAP, "---p", "//anon");
        let last_line = opened.end - 64;
        lines(&duel(reserved.anonymous(PID, opened), store(last_line + 8), load(last_line)))[0]["region"].clone()
    };
    assert_eq!(region(HEAP + 0x1000..HEAP + 0x80_1000), "stack");
    assert_eq!(region(HEAP + 0x1000..HEAP + 0x2_2000), "heap");
}

#[test]
fn a_baseline_entry_with_the_tables_short_name_is_told_its_whole_name() {
    let recording = crate::support::Recording(include_bytes!("../fixtures/samples-1/timer.data").to_vec());
    let gate = |baseline: &str| {
        let run = recording.percache("c2c report --fail-on false-sharing --baseline known");
        run.with_file("known", baseline.as_bytes()).exits(3)
    };
    let output = gate("COUNTERS.hits");
    output.says("In place of `COUNTERS.hits`, write the whole name").says("false_sharing::COUNTERS.hits`.");
    gate("false-sharing: COUNTERS").says("write the whole name");
    gate("COUNTERS.hit\nhits\nCOUNT").says("match nothing").never_says("whole name");
}
