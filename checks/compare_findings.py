#!/usr/bin/env python3
"""`compare` matches the findings of real runs, whose addresses differ each time. It needs two idle CPUs."""
import json
import tempfile

from harness import PERCACHE, SHARED, main, output, run

# The runs before and after, the one list that is not empty, and the gate's status.
CASES = [("first", "second", "still_there", 0), ("first", "padded", "gone", 0), ("padded", "first", "new", 3)]
BUILDS = {"first": [], "second": ["-O1"], "padded": ["-DPADDED"]}


def check(workload: str, folder: str) -> list[str]:
    for name, flags in BUILDS.items():
        source = str(SHARED / "workloads" / f"{workload}.c")
        output("cc", "-O2", "-g", "-pthread", *flags, "-o", f"{folder}/{name}", source)
        output(PERCACHE, "c2c", "record", "-o", f"{folder}/{name}.data", "--", f"{folder}/{name}")
    problems = []
    for before, after, wanted, status in CASES:
        result = run(PERCACHE, "compare", "--format", "json", "--fail-on", "false-sharing",
                     f"{folder}/{before}.data", f"{folder}/{after}.data")
        report = json.loads(result.stdout)
        filled = [key for key in ("new", "gone", "still_there") if report[key]]
        if (filled, result.returncode) != ([wanted], status):
            problems.append(f"{workload}, {before} against {after}: {filled}, status {result.returncode}")
    return problems


def workloads() -> list[str]:
    """One after the other, since each needs both CPUs."""
    with tempfile.TemporaryDirectory() as folder:
        return [problem for workload in ("atomic_counters", "heap_slots") for problem in check(workload, folder)]


if __name__ == "__main__":
    main({"workloads": workloads})
