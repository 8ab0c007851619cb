#!/usr/bin/env python3
"""The gate of `c2c` gives the right status around real build tools. It needs two idle CPUs, cargo and go.

Arguments pick the checks whose names hold one of them. Settings:
  RUNS     runs of each check (1), all of which must pass
  SAMPLER  timer (the default) or ptrace
"""
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

from harness import PERCACHE, run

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


def gate(expected: int, *command: str) -> dict[str, Any]:
    result = run(PERCACHE, "c2c", "--sampler", SAMPLER, "--fail-on", "false-sharing", "--format", "json", "--", *command)
    if result.returncode != expected:
        raise RuntimeError(f"status {result.returncode}: {result.stderr[-300:]} {result.stdout[:900]}")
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
    checks = [check for check in (clean_crate_that_compiles_first, go_test_that_shares_falsely, go_test_that_is_padded)
              if any(word in check.__name__ for word in sys.argv[1:] or [""])]
    failed = 0
    for check in checks:
        found = failures(check)
        failed += bool(found)
        print(f"{'FAIL ' if found else ''}{check.__name__}: {RUNS - len(found)} of {RUNS}", *found[:1], flush=True)
    print(f"c2c_gate: {len(checks) - failed} passed, {failed} failed")
    sys.exit(1 if failed or not checks else 0)


if __name__ == "__main__":
    main()
