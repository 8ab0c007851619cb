#!/usr/bin/env python3
"""The gate of `c2c` gives the right status around real build tools. It needs two idle CPUs, cargo and go.

The `baseline` checks print a baseline for a cargo workspace once, with one test at a time, as the manual advises.
It must accept RUNS runs of a later build in each way of running the tests, and must not accept a test that is new.

Arguments pick the checks whose names hold one of them. Settings:
  RUNS     runs of each check (1), all of which must pass
  SAMPLER  timer (the default) or ptrace
"""
import atexit
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from typing import Any

from harness import PERCACHE, output, run

RUNS = int(os.environ.get("RUNS", "1"))
SAMPLER = os.environ.get("SAMPLER", "timer")

CLEAN_CRATE = """
/// ```
/// assert_eq!(clean::count(10), 20);
/// ```
pub fn count(times: u64) -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    #[repr(align(128))]
    struct Padded(AtomicU64);
    let counters = [Padded(0.into()), Padded(0.into())];
    std::thread::scope(|scope| {
        for counter in &counters {
            scope.spawn(move || (0..times).for_each(|_| _ = counter.0.fetch_add(1, Relaxed)));
        }
    });
    counters.iter().map(|counter| counter.0.load(Relaxed)).sum()
}

#[test]
fn long() { assert_eq!(count(20_000_000), 40_000_000); }

#[test]
fn short() { assert_eq!(count(1), 2); }
"""

GO_TEST = """
package metrics

import ("sync"; "sync/atomic"; "testing")

type Metrics struct { requests int64; _ [PADDING]byte; errors int64 }

var totals Metrics

func TestCount(t *testing.T) {
    var group sync.WaitGroup
    for _, counter := range []*int64{&totals.requests, &totals.errors} {
        group.Add(1)
        go func(counter *int64) {
            defer group.Done()
            for i := 0; i < 50000000; i++ { atomic.AddInt64(counter, 1) }
        }(counter)
    }
    group.Wait()
}
"""

# Each test works for a fixed time, so that it is as long on a slow machine as on a fast one.
TOGETHER = """
fn together(work: impl Fn(usize) + Sync) {
    let (start, work) = (std::time::Instant::now(), &work);
    std::thread::scope(|scope| for thread in 0..4 {
        scope.spawn(move || while start.elapsed().as_millis() < 250 { (0..10_000).for_each(|_| work(thread)) });
    });
}
"""

WORKSPACE = {
    "counters": """
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Histogram { buckets: Vec<AtomicU64> }

impl Histogram {
    pub fn add(&self, bucket: usize) { self.buckets[bucket].fetch_add(1, Relaxed); }
}

#[test]
fn in_a_struct() {
    let histogram = Histogram { buckets: (0..4).map(|_| AtomicU64::new(0)).collect() };
    together(|thread| histogram.add(thread));
}

#[test]
fn in_a_local() {
    let totals: Vec<AtomicU64> = (0..4).map(|_| AtomicU64::new(0)).collect();
    together(|thread| _ = totals[thread].fetch_add(1, Relaxed));
    println!("{totals:?}");
}

#[test]
#[ignore]
fn added_later() {
    let totals: Vec<AtomicU64> = (0..4).map(|_| AtomicU64::new(0)).collect();
    together(|thread| _ = totals[thread].fetch_add(2, Relaxed));
}
""",
    "shards": """
use std::sync::Mutex;

#[derive(Default)]
pub struct Shard { hits: u64, bytes: u64 }
pub struct Cache { shards: Vec<Mutex<Shard>> }

impl Cache {
    pub fn touch(&self, key: usize) {
        let mut shard = self.shards[key].lock().unwrap();
        shard.hits += 1;
        shard.bytes += key as u64;
    }
}

#[test]
fn of_structs() {
    let cache = Cache { shards: (0..4).map(|_| Mutex::default()).collect() };
    together(|thread| cache.touch(thread));
}

#[test]
fn of_numbers() {
    let sums: Vec<Mutex<u64>> = (0..4).map(|_| Mutex::new(0)).collect();
    together(|thread| *sums[thread].lock().unwrap() += 1);
    println!("{sums:?}");
}
""",
}
MODES = {"plain": [], "quiet": ["-q"], "nocapture": ["--", "--nocapture"], "one_test_at_a_time": ["--", "--test-threads=1"]}


def gate(expected: int, *command: str, baseline: Path | None = None) -> dict[str, Any]:
    flags = ["--sampler", SAMPLER, "--fail-on", "false-sharing", *(["--baseline", str(baseline)] if baseline else [])]
    result = run(PERCACHE, "c2c", *flags, "--format", "json", "--", *command)
    if result.returncode != expected:
        raise RuntimeError(f"status {result.returncode}: {result.stderr[-600:]} {result.stdout[:900]}")
    report: dict[str, Any] = json.loads(result.stdout)
    return report


def clean_crate_that_compiles_first() -> None:
    Path("src").mkdir(exist_ok=True)
    Path("Cargo.toml").write_text('[package]\nname = "clean"\nedition = "2021"\n[workspace]\n')
    Path("src/lib.rs").write_text(CLEAN_CRATE)
    shutil.rmtree("target", ignore_errors=True)
    standings = {(program["name"].split("-")[0], program["standing"]) for program in gate(0, "cargo", "test")["programs"]}
    if ("clean", "judged") not in standings:
        raise RuntimeError(f"the test was not judged: {standings}")


def go_test(padding: int, expected: int) -> dict[str, Any]:
    Path("go.mod").write_text("module metrics\ngo 1.19\n")
    Path("metrics_test.go").write_text(GO_TEST.replace("PADDING", str(padding)))
    return gate(expected, "go", "test", "-count=1", ".")


def go_test_that_shares_falsely() -> None:
    fields = {access["field"] for access in go_test(0, 3)["lines"][0]["accesses"]}
    if not fields >= {"metrics.totals.requests", "metrics.totals.errors"}:
        raise RuntimeError(f"the fields are {fields}")


def go_test_that_is_padded() -> None:
    go_test(120, 0)


def build_workspace(folder: Path, version: int) -> list[str]:
    """Returns the command that tests it. Each version has other line numbers, and other hashes in its files' names."""
    (folder / "Cargo.toml").write_text(
        f'[workspace]\nmembers = {list(WORKSPACE)}\nresolver = "2"\n[profile.release]\ndebug = true\n')
    for name, source in WORKSPACE.items():
        (folder / name / "src").mkdir(parents=True, exist_ok=True)
        (folder / name / "Cargo.toml").write_text(
            f'[package]\nname = "{name}"\nversion = "0.{version}.0"\nedition = "2021"\n[lib]\ndoctest = false\n')
        (folder / name / "src/lib.rs").write_text("\n" * version + source + "#[cfg(test)]" + TOGETHER)
    command = ["cargo", "test", "--release", "--manifest-path", str(folder / "Cargo.toml")]
    output(*command, "--no-run")
    return command


@cache
def workspace_and_baseline() -> tuple[list[str], Path]:
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    entries = gate(3, *build_workspace(folder, 1), *MODES["one_test_at_a_time"])["gate"]["to_accept"]
    print("The baseline:", *entries, sep="\n    ", flush=True)
    if any(re.search(r"\+\d|\[\d|-[0-9a-f]{6}", entry) for entry in entries):
        raise RuntimeError("an entry has an offset, an index or a hash")
    (folder / "baseline").write_text("\n".join(entries))
    return build_workspace(folder, 2), folder / "baseline"


def baseline_accepts(mode: list[str]) -> None:
    command, baseline = workspace_and_baseline()
    if not gate(0, *command, *mode, baseline=baseline)["gate"]["accepted"]:
        raise RuntimeError("the gate passed only because it found nothing")


def baseline_stops_a_new_finding() -> None:
    command, baseline = workspace_and_baseline()
    gate(3, *command, "-p", "counters", "added_later", "--", "--ignored", baseline=baseline)


def failures(check: Callable[[], None]) -> list[str]:
    found = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for _ in range(RUNS):
            try:
                check()
            except RuntimeError as error:
                found.append(str(error))
    return found


def main() -> None:
    """One at a time, since each needs the CPUs to itself."""
    plain = (clean_crate_that_compiles_first, go_test_that_shares_falsely, go_test_that_is_padded, baseline_stops_a_new_finding)
    known: dict[str, Callable[[], None]] = {check.__name__: check for check in plain}
    known |= {f"baseline_{name}": partial(baseline_accepts, mode) for name, mode in MODES.items()}
    checks = {name: check for name, check in known.items() if any(word in name for word in sys.argv[1:] or [""])}
    failed = 0
    for name, check in checks.items():
        found = failures(check)
        failed += bool(found)
        print(f"{'FAIL ' if found else ''}{name}: {RUNS - len(found)} of {RUNS}", *found[:1], flush=True)
    print(f"c2c_gate: {len(checks) - failed} passed, {failed} failed")
    sys.exit(1 if failed or not checks else 0)


if __name__ == "__main__":
    main()
