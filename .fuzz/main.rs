//! Runs the target that `FUZZ_TARGET` names under libFuzzer, for `FUZZ_SECONDS` of CPU time.
//!
//! It differs from a plain libFuzzer program in two ways. Its limits are in CPU time, so a busy machine neither shortens
//! a run nor causes a false timeout. And it goes on after a panic, so one run finds many faults: the shortest input for
//! each place that panics is saved in the folder `FUZZ_FINDINGS`, with the message beside it.
#![no_main]

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, fs, panic, process, thread};

use cpu_time::ProcessTime;
use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target, fuzzer_mutate};
use percache::fuzz::{TARGETS, Target};

/// An input that takes longer than this counts as a hang.
const MAX_INPUT_TIME: Duration = Duration::from_secs(5);
/// Files of these targets are full of offsets, so an inserted byte would spoil all that follows.
const KEEP_LENGTH: [&str; 2] = ["perf_data", "elf"];

static TARGET: LazyLock<(&str, Target)> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.into_iter().find(|(known, _)| *known == name).expect("FUZZ_TARGET names a target")
});
/// The input that is being tried, and when it started.
static CURRENT: Mutex<Option<(Vec<u8>, ProcessTime)>> = Mutex::new(None);

fn save_finding(name: &str, message: &str) {
    let Some((input, _)) = &*CURRENT.lock().unwrap() else { return };
    let path = PathBuf::from(env::var_os("FUZZ_FINDINGS").unwrap_or_default()).join(name);
    if path.metadata().ok().is_none_or(|earlier| earlier.len() > input.len() as u64) {
        fs::write(&path, input).and_then(|()| fs::write(path.with_extension("txt"), message)).unwrap();
    }
}

fn save_panic(panic: &panic::PanicHookInfo) {
    let place = panic.location().map(|place| format!("{}-{}", place.file(), place.line())).unwrap_or_default();
    let name = place.rsplit("src/").next().unwrap_or_default().replace(".rs", "").replace(['/', '.'], "-");
    save_finding(&name, &format!("{panic}\n{}\n", std::backtrace::Backtrace::capture()));
}

fn watch_the_clock() {
    let limit = env::var("FUZZ_SECONDS").ok().and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
    while limit.is_none_or(|limit| ProcessTime::now().as_duration() < limit) {
        thread::sleep(Duration::from_millis(200));
        if CURRENT.lock().unwrap().as_ref().is_some_and(|(_, start)| start.elapsed() > MAX_INPUT_TIME) {
            save_finding(&format!("hang-{}", process::id()), "It took too long.\n");
            break;
        }
    }
    // On this signal libFuzzer prints its figures and exits.
    process::Command::new("/bin/sh").args(["-c", "kill -INT $PPID"]).status().unwrap();
}

fuzz_target!(
    init: {
        LazyLock::force(&TARGET);
        panic::set_hook(Box::new(save_panic));
        thread::spawn(watch_the_clock);
    },
    |bytes: &[u8]| -> Corpus {
        *CURRENT.lock().unwrap() = Some((bytes.to_vec(), ProcessTime::now()));
        let outcome = panic::catch_unwind(|| TARGET.1(bytes));
        *CURRENT.lock().unwrap() = None;
        if outcome.is_ok() { Corpus::Keep } else { Corpus::Reject }
    }
);

fuzz_mutator!(|bytes: &mut [u8], length: usize, max_length: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let edit_bytes = match TARGET.0 {
        "stored_names" | "own_records" => 8,
        "jvm_memory" => 4,
        _ => 0,
    };
    if KEEP_LENGTH.contains(&TARGET.0) && length > 0 && random.u8(..8) > 0 {
        let start = random.usize(..length);
        let window = &mut bytes[start..length.min(start + random.usize(1..=16))];
        fuzzer_mutate(window, window.len(), window.len());
        length
    } else if edit_bytes > 0 && length + edit_bytes <= max_length && random.bool() {
        // The input is a list of edits, and gets one more.
        random.fill(&mut bytes[length..length + edit_bytes]);
        length + edit_bytes
    } else {
        fuzzer_mutate(bytes, length, max_length)
    }
});
