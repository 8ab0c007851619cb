"""The programs of the replay corpus, and where their recordings are kept.

Live sampling needs two idle CPUs and gives a different recording every time. The corpus records each program once,
with its raw registers, so that a change to the analysis can be judged on the same samples in seconds.
`record_corpus.py` makes it and `judge_corpus.py` reads it. It lies in `target/checks/corpus`, or in $CORPUS.
"""
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from false_sharing import SILENT, Program, Truth, built, hard_cases, kinds_of_cost, own_programs, sources, workloads
from harness import ROOT

FOLDER = Path(os.environ.get("CORPUS", ROOT / "target/checks/corpus"))
# The builds of each workload that the timer records. ptrace records only the first.
BUILDS = ("gcc-O2", "gcc-O0", "clang-O3")


@dataclass(frozen=True)
class Case:
    name: str
    program: Program
    truth: Truth
    sampler: str = "timer"

    @property
    def recording(self) -> Path:
        return FOLDER / f"{self.name}.data"


def all_cases() -> Iterator[Case]:
    for name, program, truth in workloads():
        build = next((build for build in BUILDS if re.search(f"-{build}(-padded)?$", name)), None)
        if build:
            yield Case(name, program, truth)
        if build == BUILDS[0]:
            yield Case(f"ptrace-{name}", program, truth, "ptrace")
    for name, program, truth in [*hard_cases(), *kinds_of_cost(), *own_programs()]:
        yield Case(name, program, truth)
    for source, row in sources("locality"):
        name = f"locality-{source.stem}"
        yield Case(name, built(name, source), SILENT)
        if row["has_fixed_twin"] == "yes":
            yield Case(f"{name}-fixed", built(f"{name}-fixed", source, "FIXED"), SILENT)


def chosen_cases() -> list[Case]:
    """The cases whose names hold one of the script's arguments, or all of them."""
    return [case for case in all_cases() if any(word in case.name for word in sys.argv[1:] or [""])]
