#!/usr/bin/env python3
"""Each declaration that `percache mem` proposes compiles, removes its finding, and makes the program no slower.

Each program is copied, built and sampled. The declaration is pasted into the copy, and the steps that go with it are
taken as they are worded. A program counts as slower if its best CPU time rises by more than a twentieth.

Arguments pick the programs whose names hold one of them. RUNS is the number of runs of each (1). It needs an idle CPU.
"""
import os
import resource
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness import ROOT, SHARED, main_in_turn, output
from pasting import Edit, Finding, build, follow, read, report

RUNS = int(os.environ.get("RUNS", "1"))
# How often each build is timed, at most. The first pair of runs is enough if the new build wins it.
TIMINGS = 4
NOISE = 1.05


@dataclass(frozen=True)
class Case:
    source: Path
    pattern: str
    arguments: tuple[str, ...] = ()
    # The length of the program's array, for an allocation that has to be written again.
    elements: str = ""
    edits: list[Edit] = field(default_factory=list)

    @property
    def name(self) -> str:
        return "-".join([self.source.name, *self.arguments])


def second_array(declared: str, second: str, name: str) -> list[Edit]:
    """Adds the array of cold parts, and reaches the cold fields through it."""
    return [Edit("a second array of the same length", rf"({declared}.*\n)", rf"\1{second}\n"),
            Edit(f"`{name}[i].", r"orders\[0\]\.note", f"{name}[0].note"),
            # A scan never calls the other loop, so that is cut down to what still compiles.
            Edit("each use that has to change", r".*order\.quantity.*\n", "")]


def cases() -> Iterator[Case]:
    shared, own = SHARED / "locality", ROOT / "checks/layouts"
    yield Case(shared / "cold_payload.c", "cold-bytes", elements="SESSIONS")
    yield Case(shared / "scattered_fields.c", "scattered-fields", elements="ORDERS")
    yield Case(shared / "straddle.c", "straddle", elements="(RECORDS + 1)",
               edits=[Edit("start the first at a multiple of 64", r" \+ SKEW\)", ")")])
    for suffix, edits in [
        ("cc", second_array("std::vector<Order> orders", "std::vector<{type}> orders_cold(orders.size());", "orders_cold")),
        ("rs", [*second_array("let mut orders", "let orders_cold = vec![{type}::default(); orders.len()];", "orders_cold"),
                Edit("the same `derive`", r"(#\[repr\(C\)\]\nstruct OrderCold)", r"#[derive(Clone, Default)]\n\1")]),
        ("go", second_array("orders := make", "ordersCold := make([]{type}, len(orders))", "ordersCold")),
    ]:
        yield Case(own / f"orders.{suffix}", "scattered-fields", ("visit",))
        yield Case(own / f"orders.{suffix}", "cold-bytes", ("scan",), edits=edits)
        yield Case(own / f"orders.{suffix}", "straddle", ("span",))


def cpu_seconds(*command: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def findings(case: Case, program: str) -> list[Finding]:
    return [found for found in report("mem", program, *case.arguments)["findings"] if found["pattern"] == case.pattern]


def check(case: Case) -> str:
    """Returns what was measured, or raises an error."""
    text = read(case.source)
    old = build(case.name, case.source.suffix, text)
    found = findings(case, old)
    if not found or not found[0]["declaration"]:
        raise RuntimeError(f"no declaration was proposed for {case.pattern}")
    new = build(f"{case.name}-fixed", case.source.suffix, follow(text, found[0], case.edits, case.elements))
    if left := findings(case, new):
        raise RuntimeError(f"{case.pattern} still has {left[0]['percent']:.0f}%")
    before = after = float("inf")
    for _ in range(TIMINGS):
        before, after = min(before, cpu_seconds(old, *case.arguments)), min(after, cpu_seconds(new, *case.arguments))
        if after <= before:
            break
    if after > before * NOISE:
        raise RuntimeError(f"it is slower: {before:.2f} s before, {after:.2f} s after")
    return f"{case.pattern} is gone; {before:.2f} s before, {after:.2f} s after"


if __name__ == "__main__":
    main_in_turn({case.name: partial(check, case) for case in cases()}, RUNS)
