//! The entries that a failing gate prints: they accept the next run of the same program, and no other finding.

use serde_json::{Value, json};

use crate::c2c_findings::{HEAP, duel};
use crate::support::Recording;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load, store};

const GATE: &str = "c2c report --fail-on false-sharing";

const SOURCE: &str = "struct { long a, b, c, d; char rest[32]; } s __attribute__((aligned(64)));
void set_a(void) { s.a = 0; }
void set_b(void) { s.b = 0; }
long get_a(void) { return s.a; }
long get_c(void) { return s.c; }
long get_d(void) { return s.d; }
void set(long *slot) { *slot = 0; }
long get(long *slot) { return *slot; }
void put(long *slot) { *slot = 1; }
int main(void) { return 0; }
";

fn program(flags: &str) -> Option<Program> {
    crate::c2c_findings::program_of(SOURCE, flags)
}

/// Each use is a function that is named after its field, and its samples. Each has a thread of its own.
fn uses(program: &Program, uses: &[(&str, usize)]) -> Samples {
    (101..).zip(uses).fold(Samples::intel().program(PID, program), |samples, (tid, &(function, count))| {
        let address = program.address("s") + 8 * u64::from(function.as_bytes()[4] - b'a');
        let sample =
            if function.starts_with("set") { store(address) } else { load(address).from(L3 | HITM).weight(150) };
        samples.repeat(count, sample.ip(program.address(function)).by(PID, tid).cpu(tid % 4))
    })
}

fn on_heap(program: &Program, writer: &str, offset: u64) -> Recording {
    let samples = Samples::intel().program(PID, program).anonymous(PID, HEAP..HEAP + 0x1000);
    duel(samples, store(HEAP + offset + 8).ip(program.address(writer)), load(HEAP + offset).ip(program.address("get")))
        .file()
}

fn gate(recording: &Recording, flags: &str, baseline: &str, status: i32) -> Value {
    let run = recording.percache(&format!("{GATE} --format json --baseline known {flags}"));
    run.with_file("known", baseline.as_bytes()).exits(status).json()["gate"].clone()
}

fn printed(recording: &Recording, flags: &str) -> String {
    let gate = gate(recording, flags, "", 3);
    gate["to_accept"].as_array().unwrap().iter().map(|entry| format!("{}\n", entry.as_str().unwrap())).collect()
}

#[test]
fn unnamed_data_is_accepted_wherever_malloc_puts_it_but_not_in_another_function() {
    let Some(program) = program("") else { return };
    let baseline = printed(&on_heap(&program, "set", 0), "");
    assert_eq!(baseline, "(heap) in get\n(heap) in set\n");
    gate(&on_heap(&program, "set", 0x130), "", &baseline, 0);
    gate(&on_heap(&program, "put", 0), "", &baseline, 3);
}

#[test]
fn the_entry_of_a_global_does_not_accept_what_a_function_of_that_name_touches() {
    let renamed = SOURCE.replace("void set(", "void s(").replace("} s ", "} other ").replace(" s.", " other.");
    let (Some(first), Some(later)) = (program(""), crate::c2c_findings::program_of(&renamed, "")) else { return };
    let known = uses(&first, &[("set_a", 200), ("get_c", 200)]).file();
    let baseline = printed(&known, "") + "(heap) in get\n";
    gate(&known, "", &baseline, 0);
    gate(&on_heap(&later, "s", 0), "", &baseline, 3);
    // An entry that is only a name still stands for anything of that name.
    gate(&on_heap(&later, "s", 0), "", "s\n(heap) in get", 0);
}

#[test]
fn a_baseline_can_come_down_a_pipe() {
    let Some(program) = program("") else { return };
    let recording = on_heap(&program, "set", 0);
    let with = |entries: &str| {
        // The program opens the pipe anew, as it does for the shell's `<(...)`. A second read would find it empty.
        let run = recording.percache(&format!("{GATE} --baseline /dev/fd/3"));
        run.after_shell(&format!("exec 3<<END\n{entries}\nEND"))
    };
    with("(heap) in get\n(heap) in set").ok().says("The baseline accepts finding 1");
    with("(heap) in get").exits(3);
}

#[test]
fn a_marginal_read_is_neither_printed_nor_required_and_a_busy_one_is_both() {
    let Some(program) = program("-g") else { return };
    let with_reads = |reads| uses(&program, &[("set_a", 500), ("get_c", 400), ("get_d", reads)]).file();
    let baseline = printed(&with_reads(15), "");
    assert_eq!(baseline, "(global) s.a\n(global) s.c\n");
    gate(&with_reads(55), "", &baseline, 0);
    assert_eq!(
        gate(&with_reads(100), "", &baseline, 3)["to_accept"],
        json!(["(global) s.a", "(global) s.c", "(global) s.d"])
    );
}

#[test]
fn a_known_field_with_a_new_quiet_neighbour_is_a_new_finding() {
    let Some(program) = program("-g") else { return };
    gate(&uses(&program, &[("get_c", 1000), ("set_a", 10)]).file(), "", "s.a\ns.c", 0);
    gate(&uses(&program, &[("get_c", 1000), ("set_b", 10)]).file(), "", "s.a\ns.c", 3);
    gate(&uses(&program, &[("set_a", 1000), ("get_d", 30)]).file(), "--threshold 0", "s.a\ns.c", 3);
}

#[test]
fn an_entry_for_true_sharing_does_not_accept_false_sharing() {
    let Some(program) = program("-g") else { return };
    let (both, truly) = ("--fail-on true-sharing", uses(&program, &[("set_a", 100), ("get_a", 100)]).file());
    let baseline = printed(&truly, both);
    assert_eq!(baseline, "true-sharing: (global) s.a\n");
    gate(&truly, both, &baseline, 0);
    gate(&uses(&program, &[("set_a", 100), ("get_c", 100)]).file(), both, &(baseline + "s.c"), 3);
}

#[test]
fn a_finding_near_the_threshold_gets_entries_beside_one_that_fails() {
    let Some(program) = program("") else { return };
    let samples = uses(&program, &[("set_a", 200), ("get_c", 200)]).anonymous(PID, HEAP..HEAP + 0x1000);
    let recording =
        duel(samples, store(HEAP + 8).ip(program.address("set")), load(HEAP).ip(program.address("get"))).file();
    let cost = recording.percache("c2c report --format json").ok().json()["lines"][1]["cost_percent"].as_f64().unwrap();
    let outcome = |factor: f64| gate(&recording, &format!("--threshold {}", cost * factor), "", 3);
    assert_eq!(outcome(1.5)["to_accept"], json!(["(global) s", "(heap) in get", "(heap) in set"]));
    assert_eq!((&outcome(1.5)["near_threshold"], &outcome(4.1)["to_accept"]), (&json!([2]), &json!(["(global) s"])));
}

#[test]
fn entries_that_match_nothing_are_reported_and_fail_nothing() {
    let Some(program) = program("-g") else { return };
    let recording = uses(&program, &[("set_a", 100), ("get_c", 100)]).file();
    let baseline = "s.a\ns.b\ns.c # known\nold+8\n";
    assert_eq!(gate(&recording, "", baseline, 0)["unmatched"], json!(["s.b", "old+8"]));
    for format in ["text", "html", "sarif", "markdown", "github"] {
        let run = recording.percache(&format!("{GATE} --baseline known --format {format}"));
        let output = run.with_file("known", baseline.as_bytes()).ok();
        assert!(
            output.stdout.contains("2 entries of the baseline match nothing") && output.stdout.contains("old+8"),
            "{output}"
        );
    }
}
