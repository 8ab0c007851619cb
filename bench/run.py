#!/usr/bin/env python3
"""Times percache beside the perf on PATH, or $PERF, and prints Markdown tables.

A missed target is no failure, and neither is a case that this perf or this user cannot run. The exit status is 1 if
percache fails where it should work, or misses the false sharing that the timer recording holds.
"""
import argparse
import json
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import inputs
from inputs import HARDWARE, SIX_EVENTS, TIMER
from timing import (
    NOT_MEASURED,
    PERCACHE,
    CannotRun,
    Environment,
    Unsupported,
    Usage,
    gnu_time,
    holds,
    launch,
    output,
    peak_memory,
    perf,
    print_head,
    print_row,
    print_setting,
    start,
)

# perf's figure divided by percache's should be at least this, for each report on each kind of hardware.
REPORT_TIME_TARGETS, REPORT_MEMORY_TARGET = {"c2c": 100, "mem": 40}, 10
REPORT_RUNS = 7
QUICK_SAMPLES = 20_000
# The variables of bench/generator/program.c that the timer's report must name, with their verdicts.
PLANTED = {"workers": "false-sharing"}


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    take: Callable[[list[str], Environment], float]


WALL = Measure("wall time", "ms", lambda command, environment: launch(command, environment).wall_ms)
CPU = Measure("CPU time", "ms", lambda command, environment: launch(command, environment).cpu_ms)
MEMORY = Measure("peak memory", "MiB", peak_memory)


@dataclass(frozen=True)
class Case:
    """A command of `stat` or `list`, which is the same for both programs."""
    title: str
    arguments: str
    measure: Measure
    target: float
    machine: str | None = None
    runs: int = 21
    # If not 0, the command reads a recording of that many intervals.
    intervals: int = 0


def counting_cases(is_quick: bool) -> dict[str, Case]:
    start_up, top_down = "stat -e task-clock true", "stat -M TopdownL1,TopdownL2 true"
    intervals = f"stat -a --per-cache -I {1 if is_quick else 100} --interval-count 20 -e {SIX_EVENTS}"
    recorded = 10 if is_quick else 1000
    report = f"`stat report` of {recorded:,} intervals"
    return {
        "start-time": Case(f"`{start_up}`", start_up, WALL, 7, runs=101),
        "start-memory": Case(f"`{start_up}`", start_up, MEMORY, 3.5),
        "list-sapphire-rapids": Case("`list`", "list", WALL, 10, "sapphire-rapids"),
        "intervals-zen4": Case("20 intervals of `stat -a --per-cache`", intervals, CPU, 8, "zen4", runs=5),
        "list": Case("`list`", "list", WALL, 5),
        "top-down-sapphire-rapids": Case(f"`{top_down}`", top_down, WALL, 5, "sapphire-rapids"),
        "report-1000": Case(report, "stat report -i counts", WALL, 10, "zen4", runs=1, intervals=recorded),
        "report-1000-memory": Case(report, "stat report -i counts", MEMORY, 1, "zen4", runs=1, intervals=recorded),
    }


HEADLINE = ["start-time", "start-memory", "list-sapphire-rapids", "intervals-zen4", *REPORT_TIME_TARGETS, TIMER]


@dataclass
class Comparison:
    """One figure of both programs. Where one is missing, `reason` says why."""
    unit: str
    target: float
    theirs: float | None = None
    ours: float | None = None
    reason: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours if self.theirs and self.ours else 0

    def cells(self) -> list[str]:
        ratio = f"{self.ratio:.1f}x" if self.ratio else ""
        return [shown(self.theirs, self.unit), shown(self.ours, self.unit), ratio, f"{self.target:g}x"]


def shown(figure: float | None, unit: str) -> str:
    return "" if figure is None else f"{figure:,.{1 if figure < 100 else 0}f} {unit}"


def verdict(*comparisons: Comparison) -> str:
    reasons = [comparison.reason for comparison in comparisons if comparison.reason]
    return f"{NOT_MEASURED}: {reasons[0]}" if reasons else holds(all(it.ratio >= it.target for it in comparisons))


class Benchmark:
    """Takes the measurements, in the current folder."""

    def __init__(self, samples: int, runs: int | None) -> None:
        self.samples, self.runs = samples, runs
        self.has_failed = False
        self.recording = cache(lambda kind: inputs.write_recording(kind, Path(kind), samples))

    def blame(self, error: CannotRun) -> str:
        """Returns the reason for a missing figure of percache's."""
        self.has_failed |= not isinstance(error, Unsupported)
        return str(error)

    def count(self, case: Case) -> Comparison:
        result, runs = Comparison(case.measure.unit, case.target), self.runs or case.runs
        theirs, ours = ([program, *case.arguments.split()] for program in (perf(), PERCACHE))
        try:
            environment = inputs.machine(case.machine)
            if case.intervals and not Path("counts").exists():
                inputs.write_counts(case.intervals, "counts")
        except CannotRun as error:
            result.reason = self.blame(error)
            return result
        # The two take turns, so that a change in load falls on both. A first round warms the page cache.
        their_figures, our_figures = [], []
        for _ in range(runs + (runs > 1)):
            try:
                if not result.reason:
                    their_figures.append(case.measure.take(theirs, environment))
            except CannotRun as error:
                result.reason = str(error)
            try:
                our_figures.append(case.measure.take(ours, environment))
            except CannotRun as error:
                # The real kernel may refuse both programs.
                result.reason = result.reason if result.reason and not case.machine else self.blame(error)
                return result
        result.ours = statistics.median(our_figures[-runs:])
        result.theirs = None if result.reason else statistics.median(their_figures[-runs:])
        return result

    def report(self, command: list[str]) -> Usage:
        Path("report").unlink(missing_ok=True)
        usage = launch(command, output="report")
        # A perf that cannot decode the samples still exits with 0.
        with open("report", errors="replace") as report:
            if "--stdio" in command and not re.search(rf"Total records +: +{self.samples}\n|# Samples: [1-9]", report.read(8192)):
                raise CannotRun(f"`{Path(command[0]).name}` did not report the recording's samples")
        return usage

    def time_and_memory(self, command: list[str], runs: int) -> tuple[float, float]:
        """The median wall time and the peak memory of a report that is written into a file."""
        usages = [self.report(command) for _ in range(runs)]
        return statistics.median(usage.wall_ms for usage in usages), usages[-1].peak_mib or peak_memory(command)

    def compare_report(self, name: str, kind: str) -> tuple[Comparison, Comparison]:
        """perf takes up to a minute, so it runs only once."""
        time, memory = Comparison("ms", REPORT_TIME_TARGETS[name]), Comparison("MiB", REPORT_MEMORY_TARGET)
        try:
            arguments = [name, "report", "--stdio", "-i", self.recording(kind)]
            time.ours, memory.ours = self.time_and_memory([PERCACHE, *arguments], self.runs or REPORT_RUNS)
        except CannotRun as error:
            time.reason = self.blame(error)
            return time, memory
        try:
            time.theirs, memory.theirs = self.time_and_memory([perf(), *arguments], 1)
        except CannotRun as error:
            time.reason = str(error)
        return time, memory

    def find_planted(self, recording: str) -> None:
        lines = json.loads(output(PERCACHE, "c2c", "report", "--format", "json", "-i", recording))["lines"]
        found = {line["symbol"]: line["verdict"] for line in lines if not line["minor"]}
        if found != PLANTED:
            raise CannotRun(f"`percache c2c report` found {found}, and the recording holds {PLANTED}")

    def timer_rows(self) -> list[list[str]]:
        try:
            recording = self.recording(TIMER)
            self.find_planted(recording)
        except CannotRun as error:
            return [["All", f"{NOT_MEASURED}: {self.blame(error)}", ""]]
        rows = []
        for program, arguments, runs in [(PERCACHE, "c2c report", REPORT_RUNS), (PERCACHE, "mem report", REPORT_RUNS),
                                         (perf(), "report --stdio", 1)]:
            title = f"`{'percache' if program == PERCACHE else 'perf'} {arguments}`"
            try:
                wall, peak = self.time_and_memory([program, *arguments.split(), "-i", recording], min(runs, self.runs or runs))
                rows.append([title, shown(wall, "ms"), shown(peak, "MiB")])
            except CannotRun as error:
                rows.append([title, f"{NOT_MEASURED}: {self.blame(error) if program == PERCACHE else error}", ""])
        return rows


def print_tables(benchmark: Benchmark, cases: dict[str, Case], names: list[str], kinds: list[str]) -> None:
    """Prints each row as soon as it is known."""
    reports = {}
    if set(names) != {TIMER}:
        print_head(["Case", "Machine", "Measure"], ["perf", "percache", "Ratio", "Target"])
    for name in names:
        if name in cases:
            case, result = cases[name], benchmark.count(cases[name])
            print_row(case.title, case.machine or "local", case.measure.name, *result.cells(), verdict(result))
        elif name != TIMER:
            reports[name] = {kind: benchmark.compare_report(name, kind) for kind in kinds}
            # A kind that was not measured has no ratio, and so counts as the slowest.
            kind, (time, _) = min(reports[name].items(), key=lambda item: item[1][0].ratio)
            print_row(f"`{name} report --stdio`, the lowest ratio", kind, WALL.name, *time.cells(), verdict(time))
    if reports:
        print(f"\nThe reports on {benchmark.samples:,} hardware samples, with their wall time and their peak memory:\n")
        print_head(["Report", "Kind"], ["perf", "percache", "Ratio", "Target"] * 2)
        for name, results in reports.items():
            for kind, (time, memory) in results.items():
                print_row(f"`{name}`", kind, *time.cells(), *memory.cells(), verdict(time, memory))
    if TIMER in names:
        print(f"\nThe reports on {benchmark.samples:,} timer samples of 64 threads:\n")
        print_head(["Report"], ["Wall time", "Peak memory"], [])
        for row in benchmark.timer_rows():
            print_row(*row)


def main() -> None:
    others = [name for name in counting_cases(False) if name not in HEADLINE]
    known = HEADLINE + others
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="CASE",
                        help=f"by default {', '.join(HEADLINE)}; the others are {', '.join(others)}; or `all`")
    parser.add_argument("--kind", action="append", choices=HARDWARE, help="the hardware for c2c and mem; all by default")
    parser.add_argument("--runs", type=inputs.positive, help="in place of each case's own number; perf's reports run once")
    parser.add_argument("--samples", type=inputs.positive, help=f"in each recording; {inputs.SAMPLES:,} by default")
    parser.add_argument("--quick", action="store_true", help="one run on small inputs, only to see that the cases work")
    options = parser.parse_args()
    if unknown := set(options.names) - {*known, "all"}:
        parser.error(f"no case is named {', '.join(sorted(unknown))}; the cases are {', '.join(known)}")
    names = known if "all" in options.names else [name for name in known if name in (options.names or HEADLINE)]
    samples = options.samples or (QUICK_SAMPLES if options.quick else inputs.SAMPLES)
    if TIMER in names and samples < QUICK_SAMPLES:
        parser.error(f"the case timer needs at least {QUICK_SAMPLES} samples, or its 64 threads cannot be judged")

    # A missing program is reported now, and not after a minute of measuring.
    cases = counting_cases(options.quick)
    gnu_time()
    if set(names) - set(cases):
        inputs.compiler()
    print_setting(with_perf=True)
    benchmark = Benchmark(samples, options.runs or (1 if options.quick else None))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print_tables(benchmark, cases, names, options.kind or HARDWARE)
    sys.exit(1 if benchmark.has_failed else 0)


if __name__ == "__main__":
    start(main)
