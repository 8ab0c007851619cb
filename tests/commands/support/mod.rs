//! Fake machines, a fake PMU, and ways to run percache and read what it printed.
//!
//! bench/generator also compiles `encoding`, `machine` and `samples`, so those three must not run percache.

pub mod browser;
mod encoding;
mod home;
mod machine;
mod output;
mod programs;
pub mod recording;
mod run;
pub mod samples;
pub mod sampling;
pub mod tmux;

use std::io::Write;
use std::process::{Command, Stdio};

pub use self::home::Home;
pub use self::machine::{AMD_DF, AMD_L3, CPU_ATOM, HV_24X7, IMC, Machine, ZEN_L3_IDS, zen_l3_cpus};
pub use self::output::{Output, Row};
pub use self::programs::{busy_program, threads_program};
pub use self::recording::Recording;
pub use self::run::{Run, Running, percache, wait_until};

/// An event's type and config.
pub type Code = (u32, u64);

pub const RAW: u32 = 4;
pub const CYCLES: Code = (0, 0);
pub const INSTRUCTIONS: Code = (0, 1);
pub const SECOND: u64 = 1_000_000_000;

/// What the fake PMU counts in a second on these CPUs together.
pub fn rate((kind, config): Code, cpus: impl IntoIterator<Item = u32>) -> f64 {
    let on_cpu = |cpu| 12_000 * (config % 1009 * 1000 + u64::from(kind) * 50 + u64::from(cpu) + 1);
    cpus.into_iter().map(on_cpu).sum::<u64>() as f64
}

/// Equal but for rounding.
#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64]) {
    let close = |(got, expected): (&f64, &f64)| (got - expected).abs() <= 1e-6 * expected.abs();
    assert!(got.len() == expected.len() && got.iter().zip(expected).all(close), "got {got:?}, expected {expected:?}");
}

/// Whether `-G /` has a hierarchy to open. If not, says that the test is skipped.
pub fn has_cgroups() -> bool {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mounted = mounts.contains(" cgroup2 ") || mounts.contains("perf_event");
    if !mounted {
        skip("no cgroup hierarchy is mounted");
    }
    mounted
}

/// Unlike `eprintln!`, this gets past the harness's capture.
pub fn skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether a check of `doctor` passes on the real kernel. If not, says that the test is skipped.
pub fn kernel_allows(check: &str) -> bool {
    let (works, detail) = percache("doctor --format json").ok().check(check);
    if !works {
        skip(&detail);
    }
    works
}

/// A field of this process's `/proc/self/status`.
pub fn own_status(field: &str) -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// Attaches with `-p` or `-t` to a process that then exits. Gives the output and the process's ID.
pub fn attach_until_exit(machine: &Machine, command: &str, flag: &str) -> (Output, u32) {
    let mut target = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let mut running = machine.percache(&format!("{command} -x, -D 1 {flag} {} -e cycles", target.id())).start();
    running.wait_for("Events enabled");
    // It is left a zombie, as it would be by a parent that is busy.
    drop(target.stdin.take());
    let output = running.finish();
    target.wait().unwrap();
    (output, target.id())
}
