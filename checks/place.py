#!/usr/bin/env python3
"""`place` picks one CPU for a program that shares falsely, and does not pin its padded twin. It needs two idle CPUs.

It also checks that `topology --measure` finds the L1 and the L2 within a factor of two, in under ten seconds. Arguments
pick the checks whose names hold one of them. RUNS is the number of tries of each (1), of which 9 in 10 must be right.
"""
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial

from corpus import built
from false_sharing import BUILT
from harness import PERCACHE, SHARED, output

RUNS = int(os.environ.get("RUNS", "1"))
SOURCE = SHARED / "workloads/heap_slots.c"

# A try returns whether it was right, and its figures.
Try = Callable[[], tuple[bool, str]]


def picks(expected: str | None, command: list[str]) -> tuple[bool, str]:
    report = json.loads(output(PERCACHE, "place", "--format", "json", "--", *command))
    changes = [f"{placement['name']} {placement['change_percent']:+.0f}%" for placement in report["placements"]
               if placement["change_percent"] is not None]
    return report["best"] == expected, f"{report['best'] or 'do not pin'} after {report['runs']} rounds: {changes}"


def finds_caches() -> tuple[bool, str]:
    start = time.monotonic()
    caches = json.loads(output(PERCACHE, "topology", "--measure", "--format", "json"))["measured"]["caches"]
    seconds = time.monotonic() - start
    ratios = [(cache["bytes"] or 0) / cache["advertised_bytes"] for cache in caches[:2]]
    is_right = seconds < 10 and len(ratios) == 2 and all(0.5 <= ratio <= 2 for ratio in ratios)
    return is_right, f"{[cache['bytes'] for cache in caches]} bytes in {seconds:.1f} s"


def passes(name: str, attempt: Try) -> bool:
    right = 0
    for _ in range(RUNS):
        is_right, figures = attempt()
        right += is_right
        print(f"{'ok  ' if is_right else 'MISS'} {name}: {figures}", flush=True)
    return 10 * right >= 9 * RUNS


def main() -> None:
    BUILT.mkdir(parents=True, exist_ok=True)
    checks: dict[str, Try] = {
        "shared": partial(picks, "one-cpu", built("place-shared", SOURCE)()),
        "padded": partial(picks, None, built("place-padded", SOURCE, "PADDED")()),
        "caches": finds_caches,
    }
    results = [passes(name, attempt) for name, attempt in checks.items()
               if any(word in name for word in sys.argv[1:] or [""])]
    print(f"place: {sum(results)} passed, {len(results) - sum(results)} failed")
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
