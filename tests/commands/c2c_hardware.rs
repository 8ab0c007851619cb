//! What `c2c` can and cannot conclude from each kind of hardware's samples, program by program.

use serde_json::{Value, json};

use crate::c2c_findings::HEAP;
use crate::support::Output;
use crate::support::recording::string;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Sample, Samples, load, store};

const KUNPENG_920: u64 = 0x481f_d010;
const MILLISECOND: u64 = 1_000_000;

fn gate(samples: &Samples, status: i32) -> Output {
    samples.file().percache("c2c report --fail-on false-sharing").exits(status)
}

fn report(samples: &Samples) -> Value {
    samples.file().percache("c2c report --format json").ok().json()
}

/// A process with a heap and a second thread.
fn threaded(samples: Samples, pid: u32, name: &str) -> Samples {
    samples.exec(pid, name).anonymous(pid, HEAP..HEAP + 0x1000).fork(pid, pid, pid + 1)
}

/// Both threads of a process give this sample, each in a line of its own, once in each of so many milliseconds.
fn work(samples: Samples, pid: u32, cpus: [u32; 2], milliseconds: u64, access: impl Fn(u64) -> Sample) -> Samples {
    let start = 2000 * MILLISECOND;
    (0..milliseconds).fold(samples, |samples, step| {
        let of_thread =
            |index: u32| access(HEAP + 512 * u64::from(index + 1)).by(pid, pid + index).cpu(cpus[index as usize]);
        samples.at(start + step * MILLISECOND).add(of_thread(0)).add(of_thread(1))
    })
}

/// A program that shares nothing, and has samples enough to show it.
fn clean(samples: Samples) -> Samples {
    let samples = work(threaded(samples, PID, "clean"), PID, [0, 1], 100, load);
    work(samples, PID, [0, 1], 100, store)
}

/// Two threads each load their own word of one line, from this source.
fn neighbours(samples: Samples, source: u64) -> Samples {
    samples.repeat(40, load(HEAP).from(source)).repeat(40, load(HEAP + 8).from(source).by(PID, PID + 1).cpu(1))
}

fn with_their_stores(samples: Samples) -> Samples {
    samples.repeat(10, store(HEAP)).repeat(10, store(HEAP + 8).by(PID, PID + 1).cpu(1))
}

fn standings(report: &Value) -> Value {
    let programs = report["programs"].as_array().unwrap().iter();
    programs.map(|program| (program["name"].as_str().unwrap().to_owned(), program["standing"].clone())).collect()
}

#[test]
fn a_clean_program_with_samples_enough_passes_on_every_sampler() {
    for samples in [Samples::intel(), Samples::amd(), Samples::spe(), Samples::spe().with_latency_filter()] {
        let samples = clean(samples);
        gate(&samples, 0).says("No contended cache line was found");
        let program = &report(&samples)["programs"][0];
        assert_eq!(json!(["judged", "threads", "cpu_seconds"].map(|key| &program[key])), json!([true, 2, null]));
    }
}

#[test]
fn thirty_samples_of_several_threads_cannot_be_judged() {
    for samples in [Samples::intel(), Samples::amd(), Samples::spe()] {
        let samples = work(threaded(samples, PID, "app"), PID, [0, 1], 15, load);
        gate(&samples, 4).says("too few samples").never_says("No contended");
    }
}

#[test]
fn a_well_sampled_program_does_not_vouch_for_another() {
    let with_other =
        |cpus, milliseconds| work(threaded(clean(Samples::intel()), 200, "other"), 200, cpus, milliseconds, load);
    for (cpus, milliseconds, standing, status) in [
        ([2, 3], 300, "judged", 0),
        ([2, 3], 60, "cannot-judge", 4),
        ([2, 2], 300, "cannot-judge", 4),
        ([2, 3], 10, "too-short", 0),
    ] {
        let samples = with_other(cpus, milliseconds);
        assert_eq!(standings(&report(&samples)), json!({"clean": "judged", "other": standing}));
        gate(&samples, status);
    }
    gate(&with_other([2, 2], 300), 4)
        .says("In other: Too few samples were taken while threads ran in parallel: 0 of")
        .fits_the_screen();
    with_other([2, 2], 300).file().percache("c2c report --fail-on false-sharing --comm clean").ok();
}

#[test]
fn a_program_with_one_busy_thread_needs_no_parallel_samples() {
    let samples = threaded(Samples::intel(), PID, "app").add(load(HEAP + 64).by(PID, PID + 1));
    gate(&(0..100).fold(samples, |samples, step| samples.at((2000 + step) * MILLISECOND).add(load(HEAP))), 0);
}

#[test]
fn processes_that_write_to_the_same_memory_are_one_program() {
    let with_access = |access| {
        let sampled = |samples: Samples, pid| {
            samples
                .exec(pid, "app")
                .map(pid, HEAP..HEAP + 0x1000, 0, access, "/dev/shm/ring")
                .add(load(HEAP).by(pid, pid))
        };
        report(&[100, 200].into_iter().fold(Samples::intel(), sampled))["programs"][0]["pids"].clone()
    };
    assert_eq!([with_access("rw-s"), with_access("r--s")], [json!([100, 200]), json!([100])]);
}

#[test]
fn a_run_that_lost_most_of_its_samples_cannot_be_judged() {
    const AUX: u32 = 11;
    gate(&clean(Samples::intel()).lost(4), 0);
    let lossy = clean(Samples::intel()).lost(3600);
    gate(&lossy, 4).says("3600 records (90%) were lost");
    assert_eq!(standings(&report(&lossy)), json!({"clean": "cannot-judge"}));
    let truncated = crate::support::recording::words(&[0, 0, 1]);
    gate(&clean(Samples::spe()).sideband(AUX, 0, (PID, PID), &truncated), 4).says("lost to full buffers");
}

#[test]
fn lion_coves_hitm_is_a_transfer_though_perf_counts_a_miss() {
    let samples = with_their_stores(neighbours(clean(Samples::intel()), L3_MISS | HITM));
    gate(&samples, 3).says("80 loads from another core");
    samples.file().percache("c2c report --stats").ok().says("Load Local HITM : 0");
}

#[test]
fn an_spe_core_that_names_no_supplier_gives_inferred_findings_and_never_a_pass() {
    let samples = clean(Samples::spe_on(KUNPENG_920));
    gate(&samples, 4).says("SPE on this kind of core").says("--sampler timer");
    let missing = neighbours(samples, SPE_PEER_CORE);
    assert_eq!(report(&missing)["lines"], json!([]));
    let contended = with_their_stores(missing);
    gate(&contended, 3).says("The findings are inferred").never_says("from another core").fits_the_screen();
    let report = report(&contended);
    assert_eq!(json!([report["transfers"], report["lines"][0]["transfers"]]), json!([null, null]));
}

#[test]
fn zen_3_gives_inferred_findings_and_none_for_a_cores_own_l3_hits() {
    let zen3 = clean(Samples::amd().feature(9, &string("AuthenticAMD,25,1,1")));
    let own_hits = work(zen3.clone(), PID, [0, 1], 50, |address| load(address).from(ZEN3_COMPLEX));
    gate(&own_hits, 4).says("Zen 3");
    assert_eq!(report(&own_hits)["lines"], json!([]));
    gate(&with_their_stores(neighbours(zen3, ZEN3_COMPLEX)), 3).says("The findings are inferred");
}

#[test]
fn a_line_whose_stores_the_latency_filter_dropped_is_listed_and_does_not_pass() {
    let filtered = || Samples::spe().with_latency_filter();
    let kernel_store = store(0xffff_0000_0000_1000).ip(0xffff_8000_8001_0000);
    let only_loads = work(threaded(filtered(), PID, "app"), PID, [0, 1], 200, load).repeat(20, kernel_store);
    // The second program has slow stores elsewhere, which say nothing of the quick ones on the line.
    for samples in [only_loads, clean(filtered())] {
        let samples = neighbours(samples, SPE_PEER_CORE);
        gate(&samples, 4).says("UNKNOWN").says("latency filter drops stores").fits_the_screen();
        gate(&samples.add(store(HEAP)).add(store(HEAP + 8).by(PID, PID + 1).cpu(1)), 3);
    }
    // Without the filter, a line with no store is one that is only read.
    gate(&neighbours(clean(Samples::spe()), SPE_PEER_CORE), 0).says("No contended");
}

#[test]
fn without_its_filter_an_spe_sample_weighs_its_latency() {
    let quick = clean(Samples::spe()).repeat(9000, load(HEAP + 1024).weight(4));
    let slow = quick.repeat(40, load(HEAP).from(SPE_PEER_CORE).weight(200));
    let samples = slow.repeat(10, store(HEAP + 8).by(PID, PID + 1).cpu(1).weight(4));
    gate(&samples, 3);
    assert_eq!(report(&samples)["lines"][0]["percent"].as_f64().unwrap().round(), 18.0);
}

#[test]
fn on_amd_a_cores_own_modified_line_is_not_from_another_core() {
    let own = work(clean(Samples::amd()), PID, [0, 1], 50, |address| load(address).from(L3 | HITM));
    gate(&own, 0).says("0 loads from another core").says("No contended");
    own.file().percache("c2c report --stats").ok().says("Load Local HITM : 100");
    gate(&with_their_stores(neighbours(own, L3 | HITM)), 3).says(" 80 loads from another core");
}

#[test]
fn a_busy_line_without_a_verdict_does_not_pass() {
    let reads = neighbours(clean(Samples::intel()), L3 | HITM);
    gate(&reads, 4).says("has no verdict");
    // A thread that moves to another CPU takes a few of its own lines along.
    gate(&clean(Samples::intel()).repeat(3, load(HEAP + 512).from(L3 | HITM)), 0);
    // The kernel's lines are no part of the program.
    gate(&clean(Samples::intel()).repeat(20, load(0xffff_8880_0000_1000).from(L3 | HITM)), 0);
}

#[test]
fn a_setting_beside_plain_writes_is_falsely_shared_unless_its_threads_take_a_lock() {
    let by_both = |samples: Samples, count, sample: Sample| {
        samples.repeat(count, sample).repeat(count, sample.by(PID, PID + 1).cpu(1))
    };
    let written = by_both(threaded(Samples::intel(), PID, "app"), 60, store(HEAP));
    let unlocked = || by_both(written.clone(), 40, load(HEAP + 16).from(L3 | HITM));
    gate(&unlocked(), 3);
    gate(&by_both(unlocked(), 40, load(HEAP + 256).from(L3 | HITM | LOCKED)), 0);

    let written = by_both(threaded(Samples::spe(), PID, "app"), 60, store(HEAP).weight(20));
    let unlocked = || by_both(written.clone(), 40, load(HEAP + 16).from(SPE_PEER_CORE).weight(200));
    gate(&unlocked(), 3);
    gate(&by_both(unlocked(), 40, load(HEAP).from(SPE_PEER_CORE).weight(200).spe_atomic()), 0);

    let without_stores = by_both(threaded(Samples::spe(), PID, "app"), 60, load(HEAP).from(SPE_PEER_CORE).spe_atomic());
    gate(&by_both(without_stores, 40, load(HEAP + 16).from(SPE_PEER_CORE)), 4).says("may be a lock");
}
