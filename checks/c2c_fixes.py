#!/usr/bin/env python3
"""The fix that `percache c2c` prints removes the false sharing. It needs two idle CPUs.

Each program is copied, built and sampled. Its worst finding's declaration is pasted into the copy, and what the fix asks
for in words is done as it is worded. The new build must have no false sharing that is more than minor.

Arguments pick the programs whose names hold one of them. RUNS is the number of runs of each (1).
"""
import csv
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import ROOT, SHARED, main_in_turn
from pasting import Edit, Finding, build, follow, read, report

RUNS = int(os.environ.get("RUNS", "1"))


def slots(array: str, declared: str, redeclared: str) -> list[Edit]:
    """Makes the new type the element type of an array, and reaches each element through its `value`."""
    use = rf"(?<!}} )\b{array}\[((?:[^][]|\[[^]]*\])*)\]"
    return [Edit("its element type", declared, redeclared.replace(array, "DECLARED")),
            Edit(f"{array}[i].value` for", use, rf"{array}[\1].value"),
            Edit("its element type", "DECLARED", array)]


# Pasting is enough for the other programs.
EDITS = {
    # This is no part of the fix. The program searches for a value that is not aligned, and there now is none.
    "arc_config": [Edit("repr(align(64))", r"cfg!\(padded\)", "true")],
    "bare_heap_array": slots("totals", r"long \*totals", "{type} *totals"),
    "interleaved_sweep": [Edit("from n * t / T up to n * (t + 1) / T", r"from = me, to = COUNT, step = 2",
                               "from = COUNT * me / 2, to = COUNT * (me + 1) / 2, step = 1")],
    "omp_block_beside_array": slots("seen", r"long seen\[2\]\[WIDTH\]", "{type} seen[2]"),
    "scratch_vectors": [Edit("the `value` of its own", r"<std::vector<long>> scratch", "<{type}> scratch"),
                        Edit("the `value` of its own", r"(scratch\[.*\]);", r"\1.value;")],
    "store_via_reloaded_pointer": slots("levels", r"double \*volatile levels", "{type} *volatile levels"),
}


def programs() -> Iterator[Path]:
    with open(SHARED / "hard-cases/truth.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    yield from (SHARED / "hard-cases" / row["file"] for row in rows if row["expect"] in ("false", "mixed"))
    yield from sorted((ROOT / "checks/layouts").glob("queue_*"))


def false_sharing(program: str) -> list[Finding]:
    return [line for line in report("c2c", program)["lines"] if line["verdict"] == "false-sharing" and not line["minor"]]


def check(source: Path) -> str:
    """Returns what was measured, or raises an error."""
    text = read(source)
    found = false_sharing(build(source.stem, source.suffix, text))
    if not found:
        raise RuntimeError("no false sharing was found")
    fixed = follow(text, found[0], EDITS.get(source.stem, []), elements="2")
    if left := false_sharing(build(f"{source.stem}-fixed", source.suffix, fixed)):
        raise RuntimeError(f"{left[0]['cost_percent']:.0f}% is left after: {found[0]['fix']}")
    return f"the false sharing of {found[0]['cost_percent']:.0f}% is gone"


if __name__ == "__main__":
    main_in_turn({source.name: partial(check, source) for source in programs()}, RUNS)
