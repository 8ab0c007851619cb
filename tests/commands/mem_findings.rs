//! The findings and the data profile of `mem`.

mod gate;

use serde_json::{Value, json};

use crate::record_kernel::has_timer;
use crate::support::recording::words;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, Spin, load};
use crate::support::*;

const HEAP: u64 = 0x7000_0000;
const MIB: u64 = 1 << 20;

/// Loops of x86-64 code. Each starts with `add ecx,[rax]`, which is two bytes long.
pub const SCAN_OF_128: &[u8] = &[0x03, 0x08, 0x48, 0x83, 0xe8, 0x80];
const SCAN_OF_4: &[u8] = &[0x03, 0x08, 0x48, 0x83, 0xc0, 0x04];
const SCAN_OF_4096: &[u8] = &[0x03, 0x08, 0x48, 0x05, 0x00, 0x10, 0, 0];
const SCAN_OF_40000: &[u8] = &[0x03, 0x08, 0x48, 0x05, 0x40, 0x9c, 0, 0];
/// It goes on with `mov rax,[rax+8]`.
const CHASE: &[u8] = &[0x03, 0x08, 0x48, 0x8b, 0x40, 0x08];
/// These end with `rdrand rax`.
const RANDOM: &[u8] = &[0x03, 0x08, 0x48, 0x0f, 0xc7, 0xf0];
const RANDOM_WITH_56: &[u8] = &[0x03, 0x08, 0x03, 0x48, 0x38, 0x48, 0x0f, 0xc7, 0xf0];
const RANDOM_WITH_120: &[u8] = &[0x03, 0x08, 0x03, 0x48, 0x78, 0x48, 0x0f, 0xc7, 0xf0];

fn scrambled(number: u64) -> u64 {
    fastrand::Rng::with_seed(number).u64(..)
}

/// The timer's samples of a thread that waits at the first instruction of a loop. `offset` gives each one's address.
pub fn timed(body: &[u8], count: u64, offset: impl Fn(u64) -> u64) -> Samples {
    const TEXT_POKE: u32 = 20;
    const USER: u16 = 2;
    let mut code = [body, &[0xeb, 0xfe - body.len() as u8]].concat();
    code.resize(28, 0xcc);
    let copy = [&words(&[Spin::CODE.start])[..], &0u16.to_ne_bytes(), &28u16.to_ne_bytes(), &code].concat();
    let started = Samples::timer().exec(PID, "app").map(PID, 0x40_0000..0x40_1000, 0, "r-xp", "/app");
    let mapped = started.map(PID, Spin::CODE, 0, "r-xp", "//anon").anonymous(PID, HEAP..HEAP + 512 * MIB);
    (0..count).fold(mapped.sideband(TEXT_POKE, USER, (PID, PID), &copy), |samples, number| {
        let (thread, time) = (u64::from(PID) << 32 | u64::from(PID), 5_000_000_000_000 + number * 250_000);
        samples.record(9, USER, &words(&[1, Spin::CODE.start + 2, thread, time, 0, 250_000, 2, HEAP + offset(number)]))
    })
}

fn report(samples: &Samples) -> Value {
    samples.file().percache("mem report --format json").ok().json()
}

fn patterns(report: &Value) -> Value {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["pattern"].clone()).collect()
}

fn anywhere(bytes: u64, element: u64) -> impl Fn(u64) -> u64 {
    move |number| scrambled(number) % (bytes / element) * element
}

#[test]
fn each_pattern_is_told_from_the_others() {
    let rising = |number| number * 1280 * 128 % (64 * MIB);
    type Addresses<'a> = &'a dyn Fn(u64) -> u64;
    let cases: [(&[u8], Addresses, Value); 8] = [
        (SCAN_OF_128, &rising, json!(["cold-bytes", 4, 64, 128])),
        (RANDOM_WITH_120, &anywhere(64 * MIB, 256), json!(["scattered-fields", 8, 128, null])),
        (RANDOM_WITH_56, &|number| anywhere(64 * MIB, 64)(number) + 32, json!(["straddle", 8, 128, null])),
        (SCAN_OF_40000, &anywhere(64 * MIB, 4), json!(["strided", 4, 64, 40000])),
        (CHASE, &anywhere(64 * MIB, 16), json!(["pointer-chase", 12, 64, null])),
        (RANDOM_WITH_56, &anywhere(64 * MIB, 64), json!(["random-access", 8, 64, null])),
        (SCAN_OF_4096, &anywhere(64 * 4096, 4096), json!(["set-conflict", 4, 64, 4096])),
        (SCAN_OF_4, &rising, json!(["streaming", 4, 4, 4])),
    ];
    for (code, offset, expected) in cases {
        let report = report(&timed(code, 600, offset));
        let found = &report["findings"][0];
        assert_eq!(json!([found["pattern"], found["bytes_used"], found["bytes_loaded"], found["stride"]]), expected);
        assert_eq!(found["fix"].is_null(), expected[0] == "streaming");
        assert!(found["percent"].as_f64() > Some(95.0) && found["points"].as_array().unwrap().len() == 256, "{found}");
        assert!(report["cannot_judge"].is_null() && report["loads"].is_null());
    }
}

#[test]
fn a_hot_load_whose_data_stays_in_the_cache_is_no_finding_but_has_its_working_set() {
    let block_by_block = |number| number / 50 * MIB + anywhere(64 << 10, 4)(number);
    assert_eq!(patterns(&report(&timed(RANDOM, 600, block_by_block))), json!([]));
    for code in [RANDOM, CHASE, SCAN_OF_128] {
        let report = report(&timed(code, 600, anywhere(16 << 10, 128)));
        assert_eq!((patterns(&report), &report["beyond_l2_percent"]), (json!([]), &json!(0.0)));
        let bytes = report["profile"]["variables"][0]["working_set_bytes"].as_u64().unwrap();
        assert!((4 << 10..=16 << 10).contains(&bytes), "{bytes}");
    }
}

#[test]
fn a_list_that_lies_in_order_is_no_chase_even_if_it_is_walked_between_two_samples() {
    for pass in [400.0, 1.4] {
        let place = |number| (number as f64 / pass).fract() * (8 * MIB) as f64 + (scrambled(number) % 200_000) as f64;
        let report = report(&timed(CHASE, 600, |number| {
            (place(number) as u64 + number * 300_000 * u64::from(pass > 9.0)) / 16 * 16
        }));
        assert_eq!(patterns(&report), json!(["streaming"]), "{pass}");
    }
}

#[test]
fn too_few_samples_and_undecodable_code_are_not_a_clean_bill() {
    let few = report(&timed(RANDOM, 5, anywhere(64 * MIB, 64)));
    assert!(few["cannot_judge"].as_str().unwrap().contains("too few samples: 5 of"));
    assert!(few["beyond_l2_percent"].is_null() && few["profile"]["variables"][0]["working_set"]["at_most"].is_null());
    let undecodable = timed(&[0x06; 8], 600, anywhere(64 * MIB, 64)).file().percache("mem report").ok();
    undecodable.says("Cannot judge the loops").says("could not be decoded").never_says("No loop was found");
    let lost = report(&timed(RANDOM, 600, anywhere(16 << 10, 64)).lost(5000));
    assert!(lost["cannot_judge"].as_str().unwrap().contains("were lost"));
}

#[test]
fn a_timers_report_claims_no_level_or_latency_and_refuses_the_flags_that_need_one() {
    let recording = timed(CHASE, 600, anywhere(64 * MIB, 16)).file();
    for format in ["text", "html"] {
        let output = recording.percache(&format!("mem report --format {format}")).ok();
        output.says("Fix:").says("heap memory").never_says("cycles").never_says("local RAM");
    }
    recording.percache("mem report").ok().says("1. POINTER CHASE, 100% of time").fits_the_screen();
    for flag in ["--stdio", "--sort mem", "--type-profile", "--phys-data", "--percent-limit 1"] {
        let name = flag.split(' ').next().unwrap();
        recording.percache(&format!("mem report {flag}")).exits(1).says(name).says("only a PMU measures");
    }
    for flags in ["-D", "-D -x,"] {
        let output = recording.percache(&format!("mem report {flags}")).exits(1);
        assert_eq!(output.says("-D needs").says("percache export").stdout, "");
    }
    assert_eq!(patterns(&recording.percache("mem report -t store --format json").ok().json()), json!([]));
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn without_a_pmu_mem_takes_the_timer_and_refuses_what_only_tunes_a_pmu() {
    Machine::zen().sampled("mem record true").unprivileged().ok().says("Sampling by timer");
    percache("mem --sampler timer --stdio -- echo started").exits(2).says("--stdio needs a PMU").never_says("started");
    Machine::zen().sampled("mem record --ldlat 50 true").exits(2).says("--ldlat needs a PMU").fits_the_screen();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn hardware_samples_are_weighted_by_their_latency_and_come_above_the_overview() {
    let source = r#"struct row { int key; char text[124]; } rows[500000]; int counts[8000000];
        __attribute__((noinline)) int scan(long count) {
            int sum = 0;
            for (long i = 0; i < count; i++) __asm__ volatile("at_scan: addl %1, %0" : "+r"(sum) : "m"(rows[i].key));
            return sum;
        }
        __attribute__((noinline)) int probe(unsigned *picks) {
            int sum = 0;
            while (*picks) __asm__ volatile("at_probe: addl %1, %0" : "+r"(sum) : "m"(counts[*picks++]));
            return sum;
        }
        int main(void) { return 0; }"#;
    let Some(program) = Program::compile(source, "-g -O1") else { return };
    let samples = (0..400).fold(Samples::intel().program(PID, &program), |samples, number| {
        let row = load(program.address("rows") + number * 1200 * 128).ip(program.address("at_scan"));
        let count = load(program.address("counts") + anywhere(32_000_000, 4)(number)).ip(program.address("at_probe"));
        samples.add(row.from(L3).weight(100)).add(count.from(REMOTE_RAM).weight(300))
    });
    let report = report(&samples);
    let brief = |found: &Value| json!([found["pattern"], found["percent"], found["fields"], found["function"]]);
    assert_eq!(brief(&report["findings"][0]), json!(["random-access", 75.0, ["counts[]"], "probe"]));
    assert_eq!(brief(&report["findings"][1]), json!(["cold-bytes", 25.0, ["rows[].key"], "scan"]));
    assert_eq!((&report["weighted_by"], &report["loads"]["samples"]), (&json!("latency"), &json!(800)));
    let text = samples.file().percache("mem report").ok().stdout;
    assert!(text.rfind("Fix: ").unwrap() < text.find("Loads, by where").unwrap(), "{text}");
}

#[test]
fn a_lone_thread_is_judged_by_timer_and_by_ptrace_and_the_recording_needs_no_binary() {
    // It runs until it has had its CPU time, so a busy machine changes nothing.
    let source = "#include <stdlib.h>
        #include <time.h>
        struct node { long weight; struct node *next; char rest[48]; };
        __attribute__((noinline)) long weigh(struct node *node) { return node->weight; }
        int main(void) {
            struct node *nodes = calloc(1 << 19, sizeof *nodes), *node = nodes;
            for (unsigned i = 0; i < 1 << 19; i++) nodes[i].next = &nodes[(i * 1664525 + 1013904223) % (1 << 19)];
            long sum = 0;
            for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 2;)
                for (int step = 0; step < 99991; step++, node = node->next) sum += weigh(node);
            return sum;
        }";
    let Some(program) = has_timer().then(|| Program::compile(source, "-g -O1")).flatten() else { return };
    let record = |sampler| percache(&format!("mem record --sampler {sampler}")).args(&[program.path.to_str().unwrap()]);
    if kernel_allows("sample-ptrace") {
        let by_ptrace = record("ptrace").ok().recording().percache("mem report --format json").ok().json();
        assert!(by_ptrace["with_address"].as_u64() > Some(0), "{by_ptrace}");
        assert!(!by_ptrace["cannot_judge"].to_string().contains("runs alone"), "{by_ptrace}");
        let of_c2c = percache("c2c record --sampler ptrace").args(&[program.path.to_str().unwrap()]).ok().recording();
        of_c2c.percache("mem report --fail-on any").exits(4).says("does not sample a thread while it runs alone");
    }
    let recording = record("timer").ok().recording();
    let with_binary = recording.percache("mem report --format json").ok().json();
    std::fs::remove_file(&program.path).unwrap();
    assert_eq!(recording.percache("mem report --format json").ok().json(), with_binary);
    let found = &with_binary["findings"][0];
    assert_eq!((&found["pattern"], &found["fields"][0]), (&json!("pointer-chase"), &json!("node.next")), "{found}");
    recording.percache("c2c report").ok();
}
