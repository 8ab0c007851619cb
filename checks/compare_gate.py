#!/usr/bin/env python3
"""On the real kernel, `compare --fail-above` lets an unchanged program pass and stops a worse one.

$TRIES (200) sets how often each comparison is made. At most 1 in 20 may go wrong, and status 4 is wrong too.
"""
import json
import os
import tempfile
from collections.abc import Callable
from functools import partial

from harness import PERCACHE, ROOT, SHARED, main, output, run

TRIES = int(os.environ.get("TRIES", "200"))
FOLDER = tempfile.TemporaryDirectory()
PAGES = f"{FOLDER.name}/pages"
FAILED = 3
CANNOT_JUDGE = 4
# No rise is allowed at all, so only the test of significance stands between noise and a failure.
STRICT = [f"--fail-above={name}=0%" for name in ("wall-time", "task-clock", "page-faults")]


def faults(pages: int) -> float:
    result = run(PERCACHE, "stat", "-r", "20", "-e", "page-faults", "--format", "json", PAGES, str(pages))
    return float(json.loads(result.stderr)["rows"][0]["value"])


def a_tenth_more(pages: int) -> int:
    return pages + round(faults(pages) / 10)


def commands(name: str, before: int, after: int) -> list[str]:
    return [f"{PAGES} {before}", f"{PAGES} {after}"]


def recordings(name: str, before: int, after: int) -> list[str]:
    files = [f"{FOLDER.name}/{name} {side}" for side in ("before", "after")]
    for file, pages in zip(files, (before, after)):
        output(PERCACHE, "stat", "record", "-r", "10", "-e", "page-faults", "-o", file, PAGES, str(pages))
    return files


def gate(name: str, operands: Callable[[str, int, int], list[str]], pages: int, rises: bool,
         flags: list[str]) -> list[str]:
    after = a_tenth_more(pages) if rises else pages
    statuses = [run(PERCACHE, "compare", *flags, *operands(name, pages, after)).returncode for _ in range(TRIES)]
    if others := set(statuses) - {0, FAILED, CANNOT_JUDGE}:
        return [f"exit statuses {others}"]
    passed, failed, unjudged = (statuses.count(status) for status in (0, FAILED, CANNOT_JUDGE))
    print(f"{name}: of {TRIES}, {passed} passed, {failed} failed and {unjudged} could not be judged", flush=True)
    wrong = TRIES - (failed if rises else passed)
    return [f"wrong in {wrong} of {TRIES} tries"] if 20 * wrong > TRIES else []


def perfs_recordings() -> list[str]:
    """Each equals itself, and has the totals that `stat report` prints."""
    problems = []
    files = sorted((SHARED / "stat-recordings").glob("*.data"))
    for file in files:
        report = json.loads(output(PERCACHE, "compare", "--format", "json", "--per", "run", str(file), str(file)))
        printed = run(PERCACHE, "stat", "report", "-i", str(file), "--global", "--summary", "--format", "json").stderr
        totals = {row["event"]: row["value"] for row in json.loads(printed.splitlines()[-1])["rows"]}
        for row in report["rows"][1:]:
            expected = totals[row["name"]] / (1000 if row["unit"] == "s" else 1)
            if abs(row["after"]["mean"] - expected) > 1e-9 * expected or row["change"]["percent"] != 0:
                problems.append(f"{file.name}: {row}, expected {expected}")
    return problems if files else ["there are no recordings"]


if __name__ == "__main__":
    output("cc", "-O1", "-o", PAGES, str(ROOT / "checks/compare_pages.c"))
    GATES = {
        "same command": (commands, 500, False, STRICT),
        "same recordings": (recordings, 500, False, ["--fail-above=page-faults=0%"]),
        "10% more faults": (commands, 500, True, ["--fail-above=page-faults=5%"]),
        "10% more faults in a tiny program": (commands, 1, True, ["--fail-above=page-faults=5%"]),
        "10% more faults in recordings": (recordings, 500, True, ["--fail-above=page-faults=5%"]),
    }
    main({name: partial(gate, name, *case) for name, case in GATES.items()} | {"perf's files": perfs_recordings})
