#!/usr/bin/env python3
"""`percache mem` gives programs that miss the cache in a known way their pattern and fields, and their twins not.

The programs are in `checks/locality`, and in `shared/locality` where that exists. Their answers, in each folder's
truth.tsv, are model-labelled. They have one thread each, so the machine need not be idle.

Arguments pick the checks whose names hold one of them. Settings:
  RUNS     runs of each program (1). One run in ten may miss the pattern. No run may give false advice.
  SAMPLER  timer (the default) or ptrace
  BUILDS   a pattern for the builds, such as 'gcc-O2|rustc-O3|go' (all)
  SAVED    a folder of recordings. A run that has one there is judged on it, and any other is recorded to it.
"""
import csv
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from harness import PERCACHE, ROOT, SHARED, Check, main, output

RUNS = int(os.environ.get("RUNS", "1"))
SAMPLER = os.environ.get("SAMPLER", "timer")
SAVED = os.environ.get("SAVED")
OWN = ROOT / "checks/locality"
BUILT = ROOT / "target/checks/locality"

LEVELS = ("-O1", "-O2", "-O3")
BUILDS = {
    ".c": {f"{compiler}{level}": [compiler, level, "-g"] for compiler in ("gcc", "clang") for level in LEVELS},
    ".cc": {f"{name}{level}": [compiler, "-std=c++17", level, "-g"]
            for name, compiler in (("gcc", "g++"), ("clang", "clang++")) for level in LEVELS},
    ".rs": {f"rustc-O{level}": ["rustc", "--edition=2021", f"-Copt-level={level}", "-g"] for level in (2, 3)},
    ".go": {"go": ["go", "build"]},
    ".java": {"javac": ["javac", "-g"]},
}
TABLE_KIB = (16, 64, 256, 1024, 4096, 16384, 65536, 262144)

Report = dict[str, Any]
# Says what is wrong with one report, if anything.
Judge = Callable[[Report], str | None]


def command(name: str, source: Path, build: list[str], is_twin: bool) -> list[str]:
    """Builds a program unless it is up to date. One in Go or Java becomes its twin when it is given an argument."""
    built, is_java = BUILT / name, source.suffix == ".java"
    switch = {".rs": "--cfg=fixed", ".c": "-DFIXED", ".cc": "-DFIXED"}.get(source.suffix)
    if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
        BUILT.mkdir(parents=True, exist_ok=True)
        output(*build, *([switch] if switch and is_twin else []), "-d" if is_java else "-o", str(built), str(source))
    program = ["java", "-Xmn256m", "-cp", str(built), source.stem] if is_java else [str(built)]
    return [*program, *(["fixed"] if is_twin and not switch else [])]


def report(name: str, program: Callable[[], list[str]]) -> Report:
    if not SAVED:
        return dict(json.loads(output(PERCACHE, "mem", "--sampler", SAMPLER, "--format", "json", "--", *program())))
    recording = Path(SAVED) / f"{name}.data"
    if not recording.exists():
        recording.parent.mkdir(parents=True, exist_ok=True)
        output(PERCACHE, "mem", "record", "--sampler", SAMPLER, "-o", str(recording), "--", *program())
    return dict(json.loads(output(PERCACHE, "mem", "report", "--format", "json", "-i", str(recording))))


def described(found: Report) -> str:
    findings = [f"{it['pattern']} {it['percent']:.0f}% {it['object']} {it['fields']}" for it in found["findings"]]
    return "; ".join(findings) or found["cannot_judge"] or "no finding"


def has_pattern(pattern: str, fields: list[str], found: Report) -> str | None:
    """The worst fault must be the pattern, name every field, and have a fix."""
    worst = next((it for it in found["findings"] if it["pattern"] != "streaming"), None)
    if worst and worst["pattern"] == pattern and worst["fix"]:
        words = re.findall(r"\w+", " ".join([worst["object"], *worst["fields"]]))
        if all(field in words for field in fields):
            return None
    return f"expected {pattern} {fields}, got {described(found)}"


def lacks_pattern(pattern: str, found: Report) -> str | None:
    return f"the twin has {described(found)}" if any(it["pattern"] == pattern for it in found["findings"]) else None


def has_no_fault(allowed: list[str], found: Report) -> str | None:
    is_wrong = found["cannot_judge"] or any(it["pattern"] not in allowed or it["fix"] for it in found["findings"])
    return f"expected no advice, got {described(found)}" if is_wrong else None


def has_working_set(size: int, found: Report) -> str | None:
    estimate = found["profile"]["variables"][0]["working_set_bytes"]
    return None if size / 2 <= estimate <= size * 2 else f"the working set is {estimate}, not {size}"


def check(name: str, program: Callable[[], list[str]], judge: Judge, may_miss: bool) -> list[str]:
    problems = [problem for run in range(RUNS) if (problem := judge(report(f"{name}-{run}", program)))]
    return [f"{len(problems)} of {RUNS}: {problems[0]}"] if len(problems) > (RUNS // 10 if may_miss else 0) else []


def truths() -> Iterator[tuple[Path, dict[str, str]]]:
    for folder in filter(Path.exists, (SHARED / "locality", OWN)):
        with open(folder / "truth.tsv") as table:
            yield from ((folder / row["file"], row) for row in csv.DictReader(table, delimiter="\t"))


def checks() -> Iterator[tuple[str, Check]]:
    for source, row in truths():
        patterns, fields = row["patterns"].split(","), [] if row["fields"] == "-" else row["fields"].split(",")
        for build, flags in BUILDS[source.suffix].items():
            if not re.search(os.environ.get("BUILDS", ""), build):
                continue
            name, is_faulty = f"{source.stem}-{build}", "none" not in patterns
            judge = partial(has_pattern, patterns[0], fields) if is_faulty else partial(has_no_fault, patterns)
            yield name, partial(check, name, partial(command, name, source, flags, False), judge, is_faulty)
            if row["has_fixed_twin"] == "yes":
                twin, judge = f"{name}-fixed", partial(lacks_pattern, patterns[0])
                yield twin, partial(check, twin, partial(command, twin, source, flags, True), judge, False)
    for kib in TABLE_KIB:
        for order, extra in (("random", []), ("scan", ["scan"])):
            name = f"working_set-{order}-{kib}"
            program = partial(table_of_size, name, [str(kib), *extra])
            yield name, partial(check, name, program, partial(has_working_set, kib << 10), True)


def table_of_size(name: str, arguments: list[str]) -> list[str]:
    return [*command(name, OWN / "table_of_size.c", BUILDS[".c"]["gcc-O2"], False), *arguments]


if __name__ == "__main__":
    main(dict(checks()))
