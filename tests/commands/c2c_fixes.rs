//! The fixes of `c2c`, and the declarations that come with them.

use serde_json::{Value, json};

use crate::c2c_findings::{HEAP, duel, heap};
use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load, store};

/// Each function is one instruction and a return, so that its address is that of its access.
const SOURCE: &str = "struct queue { long posted, served, wakeups, idle; char name[8]; };

_Alignas(64) struct queue queue;
void post(void) { queue.posted = 0; }
void serve(void) { queue.served = 0; }
void wake(void) { queue.wakeups = 0; }
void rest(void) { queue.idle = 0; }
_Alignas(64) long totals[2];
void add(long *total, long part) { *total += part; }
struct slot { long first, last; };
void begin(struct slot *slot, long value) { slot->first = value; }
void end(struct slot *slot, long value) { slot->last = value; }
struct __attribute__((packed)) frame { char kind; long sent, received; };
_Alignas(64) struct frame frame;
void send(long count) { frame.sent = count; }
void receive(long count) { frame.received = count; }
int main(void) { return 0; }
";

fn program() -> Option<Program> {
    if !cfg!(target_arch = "x86_64") {
        crate::support::skip("the program's accesses are only known for x86-64");
        return None;
    }
    Program::compile(SOURCE, "-O2 -g -fcf-protection=none")
}

/// Each access is an address, a function and a thread. All of them write, and find the line in the other's cache.
fn writers(program: &Program, accesses: &[(u64, &str, u32)]) -> Samples {
    let start = Samples::intel().program(PID, program).anonymous(PID, HEAP..HEAP + 0x1000);
    accesses.iter().fold(start, |samples, &(address, function, tid)| {
        let (ip, cpu) = (program.address(function), 2 * (tid - PID));
        let moved = load(address).ip(ip).by(PID, tid).cpu(cpu).from(L3 | HITM).weight(150);
        samples.repeat(30, store(address).ip(ip).by(PID, tid).cpu(cpu)).repeat(30, moved)
    })
}

fn worst(samples: &Samples) -> Value {
    samples.file().percache("c2c report --format json").ok().json()["lines"][0].clone()
}

fn assert_fix(line: &Value, has: &[&str], lacks: &[&str]) {
    let fix = line["fix"].as_str().unwrap();
    assert!(has.iter().all(|words| fix.contains(words)) && !lacks.iter().any(|words| fix.contains(words)), "{fix}");
}

#[test]
fn alternating_fields_are_grouped_by_writer_in_a_declaration() {
    let Some(program) = program() else { return };
    let queue = program.address("queue");
    let accesses =
        [(queue, "post", PID), (queue + 8, "serve", PID + 1), (queue + 16, "wake", PID), (queue + 24, "rest", PID + 1)];
    let samples = writers(&program, &accesses);
    let line = worst(&samples);
    assert_fix(&line, &["first `posted` and `wakeups`, then `served` and `idle`"], &["aligned_alloc", "byte"]);
    let text = "struct queue {\n    long posted;\n    long wakeups;\n    _Alignas(64) long served;\n    long idle;\n    char name[8];\n};\n";
    let declaration = &line["declaration"];
    assert_eq!(json!(["text", "form", "source"].map(|key| &declaration[key])), json!([text, "whole", "program.c:1"]));
    assert_eq!(declaration["layouts"][0]["size"], 128);
    let report = samples.file().percache("c2c report").ok();
    report.says("Replace the definition of `struct queue` (program.c:1) with:").says("by position").fits_the_screen();
    samples.file().percache("c2c report --format html").ok().says("_Alignas(64) long served;");
}

#[test]
fn an_array_of_sums_gets_an_element_type_or_a_local_variable() {
    let Some(program) = program() else { return };
    let totals = program.address("totals");
    let line = worst(&writers(&program, &[(totals, "add", PID), (totals + 8, "add", PID + 1)]));
    assert_fix(&line, &["`totals[i].value` for `totals[i]`", "local variable"], &["aligned_alloc"]);
    assert_eq!(line["declaration"]["text"], "struct totals_slot {\n    _Alignas(64) long value;\n};\n");
}

#[test]
fn the_end_of_one_object_and_the_start_of_the_next_are_not_taken_for_two_members() {
    let Some(program) = program() else { return };
    let line = worst(&writers(&program, &[(HEAP + 8, "end", PID), (HEAP + 16, "begin", PID + 1)]));
    assert_fix(&line, &["each `struct slot`", "`aligned_alloc(64, n * sizeof(struct slot))`"], &["local variable"]);
    assert_eq!(line["declaration"]["text"], "struct slot {\n    _Alignas(64) long first;\n    long last;\n};\n");
}

#[test]
fn a_packed_struct_gets_words_and_no_declaration() {
    let Some(program) = program() else { return };
    let frame = program.address("frame");
    let line = worst(&writers(&program, &[(frame + 1, "send", PID), (frame + 9, "receive", PID + 1)]));
    assert_fix(&line, &["give `received` a cache line of its own"], &[]);
    assert_eq!(line["declaration"], Value::Null);
}

#[test]
fn an_unknown_language_gets_no_words_of_c() {
    let line = worst(&duel(heap(Samples::intel()), store(HEAP + 8), load(HEAP)));
    assert_fix(&line, &["64 bytes of padding"], &["lign"]);
}

#[test]
fn a_minor_line_has_no_fix_unless_a_gate_fails_on_it_and_the_reader_is_sent_to_mem() {
    let busy = heap(Samples::intel()).repeat(6000, load(HEAP + 512).weight(150));
    let recording = duel(busy.clone(), store(HEAP + 8), load(HEAP)).file();
    recording
        .percache("c2c report")
        .ok()
        .says("Minor false sharing")
        .says("can stay as it is")
        .says("percache mem")
        .never_says("Fix:");
    recording.percache("c2c report --fail-on false-sharing --threshold 0").exits(3).says("Fix:");
    busy.file().percache("c2c report").ok().says("No contended cache line").says("percache mem");
}
