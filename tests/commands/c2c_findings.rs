//! The default view of `c2c report`, from hardware samples.

use serde_json::{Value, json};

use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Sample, Samples, Spin, load, store};

pub const HEAP: u64 = 0x7000_0000;

/// Each function is one instruction and a return, so that its address is that of its access.
pub const SOURCE: &str = "struct Stats { int hits, misses; };
struct Row { char pad[64]; struct Stats stats; char rest[56]; } table[4] __attribute__((aligned(64)));
void hit(void) { table[3].stats.hits = 0; }
void miss(void) { table[3].stats.misses = 0; }
struct Job { long done, total; };
void finish(struct Job *job, long done) { job->done = done; }
long total(struct Job *job) { return job->total; }
int peek_hits(void) { return table[3].stats.hits; }
int main(void) { return 0; }
";

/// `None` where the functions of [`SOURCE`] do not start with their access.
pub fn program(flags: &str) -> Option<Program> {
    program_of(SOURCE, flags)
}

/// The same for another source of that kind.
pub fn program_of(source: &str, flags: &str) -> Option<Program> {
    if !cfg!(target_arch = "x86_64") {
        crate::support::skip("the program's accesses are only known for x86-64");
        return None;
    }
    Program::compile(source, &format!("-O2 -fcf-protection=none {flags}"))
}

pub fn heap(samples: Samples) -> Samples {
    samples.exec(PID, "app").anonymous(PID, HEAP..HEAP + 0x1000).comm(PID, 101, "second")
}

/// The second thread writes, and the first reads what that took away.
pub fn duel(samples: Samples, write: Sample, read: Sample) -> Samples {
    samples.repeat(30, write.by(PID, 101).cpu(2)).repeat(20, read.from(L3 | HITM).weight(150))
}

pub fn table_duel(program: &Program) -> Samples {
    let stats = program.address("table") + 3 * 128 + 64;
    let (write, read) = (store(stats + 4).ip(program.address("miss")), load(stats).ip(program.address("peek_hits")));
    duel(Samples::intel().program(PID, program), write, read)
}

fn findings(samples: &Samples) -> Value {
    samples.file().percache("c2c report --format json").ok().json()
}

fn column(line: &Value, key: &str) -> Value {
    line["accesses"].as_array().unwrap().iter().map(|access| access[key].clone()).collect()
}

#[test]
fn the_distance_between_the_bytes_gives_the_verdict() {
    let verdict =
        |gap| findings(&duel(heap(Samples::intel()), store(HEAP + gap), load(HEAP)))["lines"][0]["verdict"].clone();
    assert_eq!([0, 4, 8].map(verdict), ["true-sharing", "unknown", "false-sharing"]);
    let undecided = duel(heap(Samples::intel()), store(HEAP + 4), load(HEAP));
    undecided.file().percache("c2c report").ok().says("UNKNOWN").says("sizes are unknown").never_says("Fix:");
}

#[test]
fn a_finding_has_its_threads_nodes_and_latency() {
    let samples = duel(heap(Samples::intel()), store(HEAP + 72), load(HEAP + 64)).repeat(50, load(HEAP + 256));
    let report = findings(&samples);
    assert_eq!((&report["schema"], &report["sampler"], &report["samples"]), (&json!(1), &json!("pebs"), &json!(100)));
    let line = &report["lines"][0];
    let keys = ["address", "pids", "region", "symbol", "percent", "nodes", "l3_caches", "transfers"];
    let transfers = json!({"count": 20, "remote": 0, "mean_latency": 150});
    assert_eq!(
        json!(keys.map(|key| &line[key])),
        json!(["0x70000040", [PID], "heap", null, 50.0, [0, 1], null, transfers])
    );
    let expected = json!([[0, 8], [null, null], [false, true], [[PID], [101]], [null, null]]);
    assert_eq!(json!(["offset", "size", "writes", "tids", "field"].map(|key| column(line, key))), expected);
    let text = samples.file().percache("c2c report").ok();
    text.says("FALSE SHARING, costs up to 97% of memory latency (estimate): heap of app").says("50% of the samples");
    text.says("101 second").says("150 cycles").fits_the_screen();
}

#[test]
fn a_remote_hitm_that_perf_counts_twice_is_one_sample() {
    let samples =
        heap(Samples::intel()).repeat(10, store(HEAP).by(PID, 101)).repeat(10, load(HEAP).from(REMOTE_CACHE | HITM));
    let line = &findings(&samples)["lines"][0];
    assert_eq!(
        (&line["samples"], &line["transfers"]),
        (&json!(20), &json!({"count": 10, "remote": 10, "mean_latency": null}))
    );
}

#[test]
fn on_arm_a_store_without_a_level_is_a_writer_and_readers_alone_are_no_finding() {
    let readers = heap(Samples::spe())
        .repeat(20, load(HEAP).from(SPE_PEER_CORE))
        .repeat(20, load(HEAP).by(PID, 101).from(SPE_REMOTE));
    assert_eq!(findings(&readers.clone().add(store(HEAP + 512)))["lines"], json!([]));
    readers.file().percache("c2c report").ok().says("cannot be judged. No store was sampled");
    assert_eq!(findings(&readers.repeat(9, store(HEAP + 8).by(PID, 101)))["lines"][0]["verdict"], "false-sharing");
}

#[test]
fn a_dirty_line_whose_writer_was_not_sampled_is_unknown() {
    let read = load(HEAP).from(L3 | HITM);
    let samples = heap(Samples::amd()).repeat(10, read).repeat(10, read.by(PID, 101).cpu(1));
    assert_eq!(findings(&samples)["sampler"], "ibs");
    samples.file().percache("c2c report").ok().says("UNKNOWN").says("no sample shows which thread wrote");
}

#[test]
fn silence_from_a_cpu_that_cannot_see_transfers_is_not_a_clean_result() {
    let samples = heap(Samples::amd()).repeat(20, load(HEAP).from(L3));
    samples.file().percache("c2c report").ok().says("No contended cache line was found");
    let zen3 = samples.feature(9, &crate::support::recording::string("AuthenticAMD,25,1,1"));
    zen3.file().percache("c2c report --fail-on false-sharing").exits(4).says("Zen 3").never_says("No contended");
}

#[test]
fn a_global_is_named_down_to_its_field_and_the_instruction_gives_the_size() {
    let Some(program) = program("-g") else { return };
    let line = &findings(&table_duel(&program))["lines"][0];
    assert_eq!(
        json!(["verdict", "region", "symbol"].map(|key| &line[key])),
        json!(["false-sharing", "global", "table"])
    );
    let expected = json!([
        [4, 4],
        ["table[3].stats.hits", "table[3].stats.misses"],
        ["peek_hits", "miss"],
        ["program.c:8", "program.c:4"]
    ]);
    assert_eq!(json!(["size", "field", "function", "source"].map(|key| column(line, key))), expected);
    assert_eq!(
        line["fix"],
        "give `misses` a cache line of its own, apart from `hits` in `struct Stats`, with `_Alignas(64)`."
    );
}

#[test]
fn a_heap_object_is_named_by_the_instruction_that_touches_it() {
    let Some(program) = program("-g") else { return };
    let samples = Samples::intel().program(PID, &program).anonymous(PID, HEAP..HEAP + 0x1000);
    // The reader's code is unknown, so the writer names its bytes too.
    let line = &findings(&duel(samples, store(HEAP + 16).ip(program.address("finish")), load(HEAP + 24)))["lines"][0];
    assert_eq!(
        (&line["region"], &line["type"], column(line, "field")),
        (&json!("heap"), &json!("Job"), json!(["Job.done", "Job.total"]))
    );
    assert!(
        line["fix"].as_str().unwrap().contains("`total`") && line["fix"].as_str().unwrap().contains("aligned_alloc")
    );
}

#[test]
fn without_debug_information_the_setting_that_adds_it_is_named() {
    let Some(program) = program("") else { return };
    table_duel(&program)
        .file()
        .percache("c2c report")
        .ok()
        .says("`table` (global in program)")
        .says("compile it with `-g`");
}

#[test]
fn a_binary_of_another_build_is_never_used_and_symfs_finds_the_right_one() {
    let (Some(recorded), Some(rebuilt)) = (program("-g"), program("-g -Dtable=other")) else { return };
    let (recording, root) = (table_duel(&recorded).file(), tempfile::tempdir().unwrap());
    let kept = root.path().join(recorded.path.strip_prefix("/").unwrap());
    std::fs::create_dir_all(kept.parent().unwrap()).unwrap();
    std::fs::copy(&recorded.path, kept).and_then(|_| std::fs::copy(&rebuilt.path, &recorded.path)).unwrap();
    recording.percache("c2c report").ok().says("is another build").says("global in program").never_says("other[3]");
    recording
        .percache("c2c report --symfs")
        .args(&[root.path().to_str().unwrap()])
        .ok()
        .says("table[3].stats.hits")
        .never_says("another build");
}

#[test]
fn a_copy_in_the_symfs_folder_comes_before_a_stripped_file_at_the_recorded_path() {
    let same_id = "-Wl,--build-id=0x0123456789abcdef0123456789abcdef01234567";
    let (Some(recorded), Some(stripped)) = (program(&format!("-g {same_id}")), program(&format!("-s {same_id}")))
    else {
        return;
    };
    let (recording, folder) = (table_duel(&recorded).file(), tempfile::tempdir().unwrap());
    let kept = folder.path().join(recorded.path.file_name().unwrap());
    std::fs::copy(&recorded.path, kept).and_then(|_| std::fs::copy(&stripped.path, &recorded.path)).unwrap();
    recording.percache("c2c report").ok().never_says("stats.hits");
    recording.percache("c2c report --symfs").args(&[folder.path().to_str().unwrap()]).ok().says("table[3].stats.hits");
}

#[test]
fn a_cache_that_cannot_be_searched_is_not_reported_as_a_debug_file() {
    let Some(program) = program("-Wl,--build-id") else { return };
    // Unlike a folder's mode, a link to itself stops root too.
    let report = table_duel(&program).file().percache("c2c report").env("PERF_BUILDID_DIR", "closed");
    report.after_shell("ln -s closed closed").ok().says("FALSE SHARING").never_says("cannot be read");
}

#[test]
fn names_from_the_recording_stay_text() {
    let samples = duel(heap(Samples::intel()).comm(PID, 101, "\x1b[2Jx\ny"), store(HEAP + 8), load(HEAP));
    for flags in ["", "-c tid"] {
        samples.file().percache(&format!("c2c report {flags}")).ok().says("\\u{1b}[2Jx\\ny").never_says("\x1b");
    }
}

#[test]
fn in_a_container_an_spe_sample_belongs_to_the_thread_on_its_cpu() {
    const SWITCH: u32 = 14;
    let by_the_hosts_number = load(HEAP).by(90_001, 90_001).cpu(0);
    let samples = heap(Samples::spe()).sideband(SWITCH, 0, (PID, PID), &[]).add(by_the_hosts_number);
    samples.file().percache("mem report -D -q -x,").ok().says(&format!("{PID},{PID},"));
}

#[test]
fn past_the_limit_on_lines_the_busiest_are_kept_and_a_note_says_what_was_dropped() {
    const BUFFER: u64 = 0x1_0000_0000;
    let start = heap(Samples::intel()).anonymous(PID, BUFFER..2 * BUFFER);
    let flood = (0..210_000).fold(start, |samples, line| samples.add(load(BUFFER + 64 * line).from(L3 | HITM)));
    // The contended line turns up only when the table is full.
    let file = flood.repeat(600, store(HEAP + 8).by(PID, 101).cpu(2)).repeat(600, load(HEAP).from(L3 | HITM)).file();
    let report = file.percache("c2c report --format json").ok().json();
    let lines = report["lines"].as_array().unwrap();
    let summary = |line: &Value| json!([line["address"], line["verdict"], line["transfers"]["count"]]);
    assert_eq!(lines.iter().map(summary).collect::<Vec<_>>(), [json!(["0x70000000", "false-sharing", 600])]);
    let notes = report["notes"].to_string();
    assert!(notes.contains("More than 200000 cache lines moved") && notes.contains("of the 210600 loads"), "{notes}");
    file.percache("c2c report --stdio").ok().says("0x70000000").says("More than 200000 cache lines moved");
}

#[test]
fn a_long_run_is_judged_by_a_parallel_phase_at_its_start_and_not_if_its_threads_only_take_turns() {
    let cannot_judge = |parallel_samples: usize| {
        let first = load(HEAP);
        let second = load(HEAP + 64).by(PID, 101).cpu(2);
        let start = heap(Samples::intel()).repeat(parallel_samples / 2, first).repeat(parallel_samples / 2, second);
        // Each sample has a slice of 10 ms to itself, and there are more slices than a process keeps.
        let turn =
            |samples: Samples, slice: u64| samples.at(slice * 10_000_000).add([first, second][slice as usize % 2]);
        findings(&(200..30_000).fold(start, turn))["cannot_judge"].clone()
    };
    assert_eq!(cannot_judge(200), Value::Null);
    let reason = cannot_judge(198).to_string();
    assert!(reason.contains("in parallel: 198 of the 200"), "{reason}");
}

#[test]
fn a_hardware_cost_says_what_it_rests_on_and_ranks_the_findings() {
    let with_latencies = |[first, second]: [u32; 2]| {
        let line = |samples: Samples, address, count, cycles| {
            let read = load(address).from(L3 | HITM).weight(cycles);
            samples.repeat(30, store(address + 8).by(PID, 101).cpu(2)).repeat(count, read)
        };
        let report = findings(&line(line(heap(Samples::intel()), HEAP, 40, first), HEAP + 64, 20, second));
        ["address", "cost_basis", "waiting_percent"].map(|key| report["lines"][0][key].clone())
    };
    assert_eq!(json!(with_latencies([50, 400])), json!(["0x70000040", "latency", null]));
    assert_eq!(json!(with_latencies([0, 0])), json!(["0x70000000", "samples", null]));
}

#[test]
fn a_count_beside_fields_that_are_only_read_is_mixed() {
    let samples = [(PID, 0), (101, 2)].into_iter().fold(heap(Samples::intel()), |samples, (tid, cpu)| {
        let moved = |address, lock| load(address).from(L3 | HITM | lock).by(PID, tid).cpu(cpu).weight(100);
        // Stores are sampled too, so a lock's release would show.
        samples.repeat(30, moved(HEAP, LOCKED)).repeat(30, moved(HEAP + 8, 0)).repeat(5, store(HEAP + 512))
    });
    let line = &findings(&samples)["lines"][0];
    let groups = Value::from_iter(line["groups"].as_array().unwrap().iter().map(|it| it["truly_shared"].clone()));
    assert_eq!(json!([line["verdict"], line["mixed"], groups]), json!(["false-sharing", true, [true, false]]));
    samples.file().percache("c2c report").ok().says("FALSE SHARING (MIXED)").says("only a part of the cost");
}

#[test]
fn plain_stores_are_minor_until_a_fence_waits_for_them() {
    let gate = |code| {
        let spin = Spin { milliseconds: 100, cpus: &[0, 1], stride: 8 };
        let samples = Samples::timer().looping(PID, "/bin/app", code).spin(PID, spin);
        samples.file().percache("c2c report --fail-on false-sharing")
    };
    // nop; nop; mov %ecx,(%rax); and a jump back
    let plain = gate([0x90, 0x90, 0x89, 0x08, 0xeb, 0xfa, 0xcc, 0xcc]).ok();
    plain.says("Minor false sharing, costs up to 0.0% of CPU time (estimate)").fits_the_screen();
    // nop; mfence; mov %ecx,(%rax); and a jump back
    let fenced = gate([0x90, 0x0f, 0xae, 0xf0, 0x89, 0x08, 0xeb, 0xf8]).exits(3);
    fenced.says("FALSE SHARING, costs up to 100% of CPU time (estimate)").fits_the_screen();
}
