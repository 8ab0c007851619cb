"""The programs of the replay corpus, and where their recordings are kept.

Live sampling needs two idle CPUs and gives a different recording every time. The corpus records each program once,
with its raw registers, so that a change to the analysis can be judged on the same samples in seconds.
`record_corpus.py` makes it and `judge_corpus.py` reads it. It lies in `target/checks/corpus`, or in $CORPUS.
"""
import csv
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from false_sharing import SILENT, Program, Truth, compiled, own_programs, workloads
from harness import ROOT, SHARED

FOLDER = Path(os.environ.get("CORPUS", ROOT / "target/checks/corpus"))
# The builds of each workload that the timer records. ptrace records only the first.
BUILDS = ("gcc-O2", "gcc-O0", "clang-O3")


@dataclass(frozen=True)
class Case:
    name: str
    program: Program
    # None for a hard case, whose verdict is only compared with an earlier one.
    truth: Truth | None
    sampler: str = "timer"

    @property
    def recording(self) -> Path:
        return FOLDER / f"{self.name}.data"


def sources(folder: str) -> Iterator[tuple[Path, dict[str, str]]]:
    with open(SHARED / folder / "truth.tsv") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            yield SHARED / folder / row["file"], row


def built(name: str, source: Path, twin: str | None = None) -> Program:
    """`twin` is the name of the setting that selects the fixed version of the program."""
    if source.suffix == ".rs":
        command = ["rustc", "--edition=2021", "-O", "-g", *([f"--cfg={twin.lower()}"] if twin else [])]
    else:
        compiler = "gcc" if source.suffix == ".c" else "g++"
        command = [compiler, "-O2", "-g", "-pthread", "-fopenmp", *([f"-D{twin}"] if twin else [])]
    return partial(compiled, name, *command, str(source))


def all_cases() -> Iterator[Case]:
    for name, program, truth in workloads():
        build = next((build for build in BUILDS if re.search(f"-{build}(-padded)?$", name)), None)
        if build:
            yield Case(name, program, truth)
        if build == BUILDS[0]:
            yield Case(f"ptrace-{name}", program, truth, "ptrace")
    for name, program, truth in own_programs():
        yield Case(name, program, truth)
    for source, _ in sources("hard-cases"):
        name = f"hard-{source.stem}"
        yield Case(name, built(name, source), None)
        yield Case(f"{name}-padded", built(f"{name}-padded", source, "PADDED"), None)
    for source, row in sources("locality"):
        name = f"locality-{source.stem}"
        yield Case(name, built(name, source), SILENT)
        if row["has_fixed_twin"] == "yes":
            yield Case(f"{name}-fixed", built(f"{name}-fixed", source, "FIXED"), SILENT)


def chosen_cases() -> list[Case]:
    """The cases whose names hold one of the script's arguments, or all of them."""
    return [case for case in all_cases() if any(word in case.name for word in sys.argv[1:] or [""])]
