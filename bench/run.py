#!/usr/bin/env python3
"""Times percache beside the reference perf, and prints a Markdown table of medians. A missed target is no failure."""
import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "checks"))
from harness import PERCACHE, output, perf, tool

Environment = dict[str, str]


def launch(command: list[str], environment: Environment, output_file: str = os.devnull) -> tuple[float, float]:
    """The wall and CPU time of a command and its children, in ms. posix_spawn copies none of Python's pages."""
    silence = [(os.POSIX_SPAWN_OPEN, fd, path, os.O_RDWR | os.O_CREAT, 0o600)
               for fd, path in enumerate([os.devnull, output_file, os.devnull])]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, environment, file_actions=silence), 0)
    elapsed = time.perf_counter() - start
    if status:
        raise RuntimeError(f"{shlex.join(command)} exited with {os.waitstatus_to_exitcode(status)}")
    return elapsed * 1e3, (usage.ru_utime + usage.ru_stime) * 1e3


def peak_memory(command: list[str], environment: Environment) -> float:
    """In MiB. A process's peak starts from its parent's size, so the parent has to be something small."""
    launcher = shutil.which("time")
    if not launcher:
        raise RuntimeError("measuring memory needs GNU time: apt-get install time")
    with tempfile.NamedTemporaryFile("r") as report:
        launch([launcher, "-f", "%M", "-o", report.name, *command], environment)
        return int(report.read()) / 1024


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    take: Callable[[list[str], Environment], float]


WALL = Measure("wall time", "ms", lambda command, environment: launch(command, environment)[0])
CPU = Measure("CPU time", "ms", lambda command, environment: launch(command, environment)[1])
MEMORY = Measure("peak memory", "MiB", peak_memory)


@dataclass(frozen=True)
class Case:
    name: str
    arguments: str
    measure: Measure
    # perf's figure divided by percache's should be at least this.
    target: float
    # An x86 machine for `pretend`. On the others perf is emulated, and its figures mean nothing.
    machine: str | None = None
    # Where perf needs other arguments.
    perf_arguments: str | None = None
    # A shell command to run first, in the empty folder where the case runs. It sees $PERF, $PERCACHE and the machine.
    setup: str | None = None
    runs: int = 21


SIX_EVENTS = "cycles,instructions,branches,branch-misses,cache-references,cache-misses"


def recording(intervals: int) -> str:
    """Both read percache's file, since perf 7.3 cannot read its own."""
    return f'"$PERCACHE" stat record --quiet -o data -a --per-cache -I 1 --interval-count {intervals} -e {SIX_EVENTS}'


GROWTH = "report-growth"

CASES = [
    Case("start-time", "stat -e task-clock true", WALL, 5, runs=101),
    Case("start-memory", "stat -e task-clock true", MEMORY, 3),
    Case("list", "list", WALL, 5),
    Case("list-sapphire-rapids", "list", WALL, 5, "sapphire-rapids"),
    Case("intervals-zen4", f"stat -a --per-cache -I 100 --interval-count 10 -e {SIX_EVENTS}", CPU, 5, "zen4", runs=7),
    Case("top-down-sapphire-rapids", "stat -M TopdownL1,TopdownL2 true", WALL, 5, "sapphire-rapids"),
    Case("report-1000", "stat report -i data", WALL, 10, "zen4", setup=recording(1000), runs=3),
    Case("report-1000-memory", "stat report -i data", MEMORY, 1, "zen4", setup=recording(1000), runs=1),
]


def environment_of(machine: str | None) -> Environment:
    """What `pretend` would set, so that its own start is not measured."""
    if machine is None:
        return {**os.environ, "LC_ALL": "C"}
    settings = output(tool("pretend"), machine, "--", "env", "-0").split("\0")[:-1]
    return dict(setting.split("=", 1) for setting in settings)


def medians(case: Case, programs: list[str], runs: int) -> list[float]:
    environment = environment_of(case.machine)
    if case.setup:
        subprocess.run(case.setup, shell=True, check=True, stdout=sys.stderr,
                       env={**environment, "PERF": programs[0], "PERCACHE": programs[1]})
    commands = [[program, *shlex.split(arguments)]
                for program, arguments in zip(programs, [case.perf_arguments or case.arguments, case.arguments])]
    # The two take turns, so that a change in load falls on both. The first round only warms the page cache.
    rounds = [[case.measure.take(command, environment) for command in commands] for _ in range(runs + 1)]
    return [statistics.median(figures) for figures in zip(*rounds[1:])]


def results(case: Case, programs: list[str], runs: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        try:
            theirs, ours = medians(case, programs, runs)
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(f"{case.name}: {error}", file=sys.stderr)
            return ["", "", "", f"{case.target:g}x", "not measured"]
    unit, ratio = case.measure.unit, theirs / ours
    return [f"{theirs:.1f} {unit}", f"{ours:.1f} {unit}", f"{ratio:.1f}x", f"{case.target:g}x",
            "yes" if ratio >= case.target else "no"]


def print_growth(program: str) -> None:
    """percache alone, since perf takes minutes over the longer recording."""
    peaks = []
    for intervals in (1000, 10000):
        case = Case(GROWTH, "stat report -i data", MEMORY, 1, "zen4", setup=recording(intervals))
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            peaks.append(f"{medians(case, [program, program], 1)[1]:.1f} MiB at {intervals:,} intervals")
    print(f"\n{GROWTH}: the peak memory of `stat report` is {' and '.join(peaks)}.")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    known = [*(case.name for case in CASES), GROWTH]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"{', '.join(known)}; all by default")
    parser.add_argument("--runs", type=int, help="runs of each program, in place of the case's own number")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no case is named {', '.join(sorted(unknown))}; the cases are {', '.join(known)}")
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")

    programs = [perf(), os.path.abspath(PERCACHE)]
    print(f"{output(perf(), '--version').strip()}, {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}\n")
    print_row("Case", "Command", "Machine", "Measure", "perf", "percache", "Ratio", "Target", "Holds")
    print_row(*["---"] * 4, *["---:"] * 4, "---")
    for case in CASES:
        if case.name in (options.names or known):
            print_row(case.name, f"`{case.arguments}`", case.machine or "local", case.measure.name,
                      *results(case, programs, options.runs or case.runs))
    if GROWTH in (options.names or known):
        print_growth(programs[1])


if __name__ == "__main__":
    main()
