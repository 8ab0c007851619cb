#!/usr/bin/env python3
"""Measures what the timer sampler adds to `xz` on two threads, and prints Markdown. A missed target is no failure."""
import argparse
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path

from inputs import positive
from timing import (
    NOT_MEASURED,
    PERCACHE,
    CannotRun,
    holds,
    launch,
    perf,
    print_head,
    print_row,
    print_setting,
    require,
    start,
)

XZ_FLAGS = ["-T2", "-1", "-c", "--block-size=1MiB"]
SHORT_SECONDS, LONG_SECONDS = 2, 60
# percache's default for a short run, as a period in nanoseconds.
PERIOD = "250000"


def xz() -> list[str]:
    return [require("xz", "It is the workload. On Debian its package is `xz-utils`."), *XZ_FLAGS]


def workload(seconds: float) -> list[str]:
    """xz on one file, given as often as fills that time."""
    Path("text").write_text("".join(f"{n * 7919 % 1000003} {n * n:x} line {n % 977}\n" for n in range(500_000)))
    once = min(launch([*xz(), "text"]).wall_ms for _ in range(3)) / 1e3
    return [*xz(), *["text"] * max(1, round(seconds / once))]


def added(recorders: list[list[str]], command: list[str], rounds: int) -> tuple[float, list[list[float]]]:
    """The plain wall time in ms, and for each recorder the percentages that it adds to wall and CPU time.

    Each recorded run is set against the plain runs before and after its round, since the machine's speed drifts.
    """
    def timed(prefix: list[str]) -> tuple[float, float]:
        if prefix:
            Path("data").unlink(missing_ok=True)
        usage = launch([*prefix, *command])
        return usage.wall_ms, usage.cpu_ms

    plain, ratios = [timed([])], []
    for _ in range(rounds):
        recorded = [timed(recorder) for recorder in recorders]
        plain.append(timed([]))
        ratios.append([[2 * run[clock] / (plain[-2][clock] + plain[-1][clock]) for clock in (0, 1)] for run in recorded])
    medians = [[100 * (statistics.median(one[which][clock] for one in ratios) - 1) for clock in (0, 1)]
               for which in range(len(recorders))]
    return statistics.median(wall for wall, _ in plain), medians


def row(name: str, figures: list[str], target: str, is_met: bool) -> None:
    print_row(name, *figures, target, holds(is_met))


def short(recorder: list[str], rounds: int) -> None:
    theirs = [perf(), "record", "-o", "data", "-e", "cpu-clock", "-c", PERIOD, "--user-regs", "--switch-events", "--"]
    try:
        launch([*theirs, "true"])
    except CannotRun as error:
        print_row("`perf record` adds", "", "", "", f"{NOT_MEASURED}: {error}")
        plain, (ours,) = added([recorder], workload(SHORT_SECONDS), rounds)
        row(f"`c2c record` adds to {plain / 1e3:.1f} s", [f"{part:.1f}%" for part in ours], "20%", max(ours) <= 20)
        return
    plain, (perfs, ours) = added([theirs, recorder], workload(SHORT_SECONDS), rounds)
    print_row(f"`perf record` adds to {plain / 1e3:.1f} s", *(f"{part:.1f}%" for part in perfs), "", "")
    row("`c2c record` adds", [f"{part:.1f}%" for part in ours], "20%", max(ours) <= 20)
    ratios = [own / other for own, other in zip(ours, perfs)]
    row("As a multiple of perf's", [f"{ratio:.2f}" for ratio in ratios], "1.25", max(ratios) <= 1.25)


def long(recorder: list[str], rounds: int) -> None:
    plain, (ours,) = added([recorder], workload(LONG_SECONDS), rounds)
    row(f"`c2c record` adds to {plain / 1e3:.0f} s", [f"{part:.1f}%" for part in ours], "5%", max(ours) <= 5)
    report = launch([PERCACHE, "c2c", "report", "-i", "data"])
    shares = [100 * time / plain for time in (report.wall_ms, report.cpu_ms)]
    row("`c2c report` takes, of that time", [f"{share:.1f}%" for share in shares], "10%", shares[0] < 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["short", "long"])
    parser.add_argument("--rounds", type=positive, help="15 short ones, or 3 long ones, by default")
    options = parser.parse_args()
    recorder = [PERCACHE, "c2c", "record", "--sampler", "timer", "-o", "data", "--"]
    xz()
    print_setting(with_perf=options.part == "short")
    print_head([""], ["Wall time", "CPU time", "Target"])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        short(recorder, options.rounds or 15) if options.part == "short" else long(recorder, options.rounds or 3)


if __name__ == "__main__":
    start(main)
