#!/usr/bin/env python3
"""`c2c --measure` is within 10 points of what the padded twin saves, on 9 in 10 programs. It needs two idle CPUs.

The programs are the workloads and hard cases that have a twin, but for those that are mixed or that spin. The twin's
saving is measured here too, because it depends on the machine. It is taken against the same unpinned runs that
`--measure` timed: a hypervisor moves virtual CPUs from second to second, and the cost of sharing with them.
Arguments pick the programs whose names hold one of them. RUNS is the number of tries of each program (1).
"""
import json
import os
import resource
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from corpus import built, sources
from false_sharing import BUILT
from harness import PERCACHE, output

RUNS = int(os.environ.get("RUNS", "1"))
TOLERANCE = 10
TWIN_RUNS = 3


def programs() -> Iterator[Path]:
    yield from (source for source, row in sources("workloads") if row["has_padded_twin"] == "yes")
    for source, row in sources("hard-cases"):
        if row["expect"] != "mixed" and "spinning" not in row["what_is_hard"]:
            yield source


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def twin_saving(plain_seconds: float, padded: list[str]) -> float:
    return 100 * (1 - statistics.median(cpu_seconds(padded) for _ in range(TWIN_RUNS)) / plain_seconds)


def agrees(name: str, plain: list[str], padded: list[str]) -> bool:
    measured = json.loads(output(PERCACHE, "c2c", "--measure", "--format", "json", "--", *plain))["measured"]
    saved, twin = measured["cpu_saved_percent"], twin_saving(measured["cpu_seconds"] or cpu_seconds(plain), padded)
    is_near = saved is not None and abs(saved - twin) <= TOLERANCE
    figure = measured["reason"] or f"{saved:4.0f} ({measured['low']:.0f} to {measured['high']:.0f})"
    print(f"{'ok  ' if is_near else 'MISS'} {name:28} twin {twin:4.0f}  measured {figure}", flush=True)
    return is_near


def main() -> None:
    BUILT.mkdir(parents=True, exist_ok=True)
    chosen = [source for source in programs() if any(word in source.stem for word in sys.argv[1:] or [""])]
    # Everything is built first, so that no compiler runs beside a measurement.
    cases = [(source.stem, built(f"measure-{source.stem}", source)(),
              built(f"measure-{source.stem}-padded", source, "PADDED")()) for source in chosen]
    results = [agrees(*case) for case in cases for _ in range(RUNS)]
    print(f"measure: {sum(results)} of {len(results)} within {TOLERANCE} points")
    sys.exit(0 if results and 10 * sum(results) >= 9 * len(results) else 1)


if __name__ == "__main__":
    main()
