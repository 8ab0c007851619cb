#!/usr/bin/env python3
"""Recordings replay as they were seen, regroup as a live run would, and pass between percache and perf."""
import csv
import os
import random
import re
import shutil
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess

from harness import PERCACHE, SHARED, Check, difference, machines, main, output, perf, pretend, run

RECORDINGS = SHARED / "stat-recordings"
GROUPINGS = ["", "-A", "--no-merge", "--per-core", "--per-cluster", "--per-die", "--per-socket", "--per-node",
             "--per-cache", "--per-cache=L1", "--per-cache=L2", "--per-cache --cache-id=sysfs"]
FORMATS = ["", "-x,", "-j", "--format=json"]
EVENTS = "-e cycles,instructions:u,cs"
METRICS = "-M cache"
# These do not depend on the length of an interval, which differs from run to run.
TIMELESS_METRICS = "-M l1d_mpki,l2_miss_ratio,l3_mpki"
INTERVALS = "-I 10 --interval-count 2 --summary"

Rows = list[list[str]]


def printed(result: CompletedProcess[str]) -> list[str]:
    if result.returncode:
        raise RuntimeError(f"{' '.join(result.args)[-200:]} exited with {result.returncode}: {result.stderr[-400:]}")
    return (result.stdout + result.stderr).splitlines()


def rows(lines: list[str]) -> Rows:
    return [[field.strip() for field in row] for row in csv.reader(lines) if row and not row[0].startswith("#")]


# perf's own files.

def expected_rows(name: str) -> Rows:
    live = rows((RECORDINGS / f"{name}.live.txt").read_text().splitlines())
    return live or rows((RECORDINGS / f"{name}.report.txt").read_text().splitlines())


def replayed(name: str, *flags: str) -> list[str]:
    """On a machine unlike any that was recorded."""
    return printed(pretend("raptor-lake", PERCACHE, "stat", "report", "-x,", "-i", str(RECORDINGS / f"{name}.data"), *flags))


def by_cpu_sums(name: str, cpus_of_row: dict[str, list[int]]) -> list[tuple[str, str, int]]:
    """The running time of each event, which is exact, summed over the CPUs of each row."""
    times: dict[tuple[str, str], int] = defaultdict(int)
    per_cpu = rows(replayed(name, "-A"))
    for label, cpus in cpus_of_row.items():
        for row in per_cpu:
            times[label, row[3]] += int(row[4]) * (int(row[0].removeprefix("CPU")) in cpus)
    return [(*key, time) for key, time in times.items()]


def times_of(found: Rows) -> list[tuple[str, str, int]]:
    return [(row[0], row[4], int(row[5])) for row in found]


def replays(name: str) -> list[str]:
    expected, lines = expected_rows(name), replayed(name)
    actual, notes = rows(lines), [line for line in lines if line.startswith("#")]
    explained = {"arm-cache", "arm-cache-l1", "chiplet-cache-l4", "chiplet-cluster", "chiplet-pipe-cache"}
    if bool(notes) != (name in explained):
        return [f"the notes are {notes}"]
    if name.startswith("perf61"):
        # The metrics that 6.1 adds by itself are not in the file.
        expected, actual = ([row[:-2] for row in found] for found in (expected, actual))
    elif name == "arm-cache":
        # The file has no caches, and the live label is wrong. The machine's one L2 is its one die.
        expected = [["S0-D0", *row[1:]] for row in expected]
    elif name == "chiplet-cluster":
        # The file has no cluster ids.
        expected = [[row[0].replace("CLS65535", "CLS0"), *row[1:]] for row in expected]
    elif name == "arm-cache-l1":
        halves = {"S0-D0-L1-ID0": [0], "S0-D0-L1-ID1": [1]}
        totals = [sum(int(row[2]) for row in actual if row[4] == live[4]) for live in expected]
        return difference([*by_cpu_sums(name, halves)], [*times_of(actual)]) + difference([int(row[2]) for row in expected], [*totals])
    elif name == "chiplet-cgroup":
        # CPUs 3, 4, 5 and 7 hold counts, which perf drops. The file lacks the cgroup's name.
        ran_on = {"S0": [3], "S1": [4, 5, 7]}
        return difference([*by_cpu_sums(name, ran_on)], [*times_of(actual)]) + [f"{row} has no count" for row in actual if not float(row[2])]
    elif name == "chiplet-pipe-cache":
        # perf's pipe has no topology, so the rows are per CPU. They add up to what its own machine reported.
        caches = {f"S{cpu // 4}-D{cpu // 4}-L3-ID{cpu}": [cpu, cpu + 1] for cpu in range(0, 8, 2)}
        return difference([*times_of(expected)], [*by_cpu_sums(name, caches)]) + difference([*rows(replayed(name, "-A"))], [*actual])
    return difference([*expected], [*actual])


# percache's files, on the described machines.

def views(seed: str) -> list[tuple[str, str]]:
    """Every grouping in every format, or with VIEW_STRIDE=N, an Nth of them that differs from check to check."""
    everything = [(grouping, style) for grouping in GROUPINGS for style in FORMATS]
    return random.Random(seed).sample(everything, len(everything) // int(os.environ.get("VIEW_STRIDE", "1")))


def stat(machine: str, flags: str) -> CompletedProcess[str]:
    """Intervals need a clock that runs."""
    return pretend(machine, PERCACHE, "stat", *flags.split(), options=[] if INTERVALS in flags else ["--fixed-clock"])


def report(flags: str) -> CompletedProcess[str]:
    """On this machine, which is none of the described ones."""
    return run(PERCACHE, "stat", "report", *flags.split())


def replay_equals_live(machine: str, counting: str) -> list[str]:
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        for grouping, style in views(machine + counting):
            live = stat(machine, f"record -o {folder}/data -a {grouping} {style} {counting}")
            found = difference([*printed(live)], [*printed(report(f"-i {folder}/data {style}"))])
            problems += [f"{grouping} {style}: {problem}" for problem in found]
    return problems


def without_times(lines: list[str]) -> list[str]:
    """A described machine counts the same in every run, but the clock is real."""
    return [re.sub(r'\d+\.\d{9}|"(interval|elapsed|runs|user|system)":\[?[\d.e-]+', "TIME", line) for line in lines]


def regrouped_equals_live(machine: str, counting: str) -> list[str]:
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        printed(stat(machine, f"record -o {folder}/data -a {counting}"))
        for grouping, style in views(counting + machine):
            live = stat(machine, f"-a {grouping} {style} {counting}")
            again = report(f"-i {folder}/data {grouping} {style}")
            found = difference([*without_times(printed(live))], [*without_times(printed(again))])
            problems += [f"{grouping} {style}: {problem}" for problem in found]
    return problems


def perf_reads(program: str, flags: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        live = run(PERCACHE, "stat", "record", "-x,", "-o", f"{folder}/data", *flags.split(), "sleep", "0.02")
        theirs = run(program, "stat", "-x,", "report", "-i", f"{folder}/data")
    # perf 6.1 warns of AGGR_LEVEL, and adds metrics of its own.
    theirs.stderr = theirs.stderr.replace("unknown stat config term 3\n", "")
    return difference([row[:-2] for row in rows(printed(live))], [row[:-2] for row in rows(printed(theirs))])


def checks() -> dict[str, Check]:
    found: dict[str, Check] = {f"perf's {path.stem}": partial(replays, path.stem) for path in sorted(RECORDINGS.glob("*.data"))}
    for machine in machines():
        for counting in (f"{EVENTS} true", f"{METRICS} true", f"{EVENTS} {INTERVALS}", f"{TIMELESS_METRICS} {INTERVALS}"):
            found[f"replay {machine} {counting}"] = partial(replay_equals_live, machine, counting)
            found[f"regroup {machine} {counting}"] = partial(regrouped_equals_live, machine, counting)
    old_perf = shutil.which("perf")
    readers = {perf(): ["-a", "-a -A", "-a --per-socket", "-a --per-die", "-a --per-core", "-a --per-node", "-a --per-cache=L2", ""]}
    if old_perf and " 6.1." in output(old_perf, "--version"):
        readers[old_perf] = readers[perf()][:4] + [""]
    else:
        print("SKIPPED perf 6.1 as a reader: `perf` is not that release")
    for program, cases in readers.items():
        for flags in cases:
            found[f"{Path(program).parent} perf reads {flags}"] = partial(perf_reads, program, f"{flags} -e cpu-clock,cs,faults")
    return found


if __name__ == "__main__":
    main(checks())
