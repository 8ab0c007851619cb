#!/usr/bin/env python3
"""Times `c2c report` and `mem report` beside the reference perf, and prints Markdown. A missed target is no failure."""
import argparse
import os
import statistics
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from run import PERCACHE, environment_of, launch, output, perf, print_row, tool

# isort: split
# `run` puts this module's folder on the path.
from harness import SHARED

KINDS = ["intel", "intel-spr", "amd", "spe"]
# How many times perf's wall time and peak memory should be percache's.
TARGETS = {"c2c": (40, 10), "mem": (20, 10)}
SAMPLES, GROWTH, GROWTH_TARGET = 1_000_000, 10, 12
OWN_RUNS = 7


def make_recording(kind: str, samples: int, *options: str, name: str = "data") -> None:
    if not Path("program").exists():
        output("gcc", "-O2", "-g", "-no-pie", "-pthread", "-o", "program", str(SHARED / "workloads/atomic_counters.c"))
    output(tool("synth-recording"), "--kind", kind, "--samples", str(samples), "--binary", "program", *options, "-o", name)
    os.sync()


def report(program: str, command: str, recording: str = "data", destination: str = "report") -> tuple[float, float]:
    """The wall time in ms and the peak memory in MiB of one run."""
    Path("report").unlink(missing_ok=True)
    words = ["/usr/bin/time", "-f", "%M", "-o", "peak", program, command, "report", "--stdio", "-i", recording]
    return launch(words, environment_of(None), destination)[0], int(Path("peak").read_text()) / 1024


def median_report(program: str, command: str, runs: int) -> tuple[float, float]:
    times, peaks = zip(*(report(program, command) for _ in range(runs)))
    return statistics.median(times), statistics.median(peaks)


def compare(kinds: list[str], own: str, perf_runs: int) -> None:
    print_row("Report", "Kind", "perf", "percache", "Ratio", "Target", "perf", "percache", "Ratio", "Target", "Holds")
    print_row("---", "---", *["---:"] * 8, "---")
    for kind in kinds:
        make_recording(kind, SAMPLES)
        for command, targets in TARGETS.items():
            theirs, ours = median_report(perf(), command, perf_runs), median_report(own, command, OWN_RUNS)
            figures = list(zip(theirs, ours, targets, ["ms", "MiB"]))
            cells = [[f"{their:,.0f} {unit}", f"{our:,.0f} {unit}", f"{their / our:.0f}x", f"{target}x"]
                     for their, our, target, unit in figures]
            holds = all(their / our >= target for their, our, target, _ in figures)
            print_row(f"`{command}`", kind, *cells[0], *cells[1], "yes" if holds else "no")


def growth(own: str, command: str, destination: str) -> tuple[float, float]:
    """The median times of the short and the long recording, which take turns, since the machine's speed drifts."""
    rounds = [[report(own, command, name, destination)[0] for name in ("short", "long", "short")] for _ in range(5)]
    return statistics.median(time for times in rounds for time in times[::2]), statistics.median(times[1] for times in rounds)


def grow(kinds: list[str], own: str) -> None:
    """percache alone. By default a longer recording has more lines too, so a third one keeps their number."""
    print_row("Report", "Kind", "1 M", "10 M", "Growth", "Holds", "Into a file", "1 M", "10 M", "10 M on the lines of 1 M")
    print_row("---", "---", *["---:"] * 3, "---", *["---:"] * 4)
    sizes = {"short": (SAMPLES, SAMPLES // 10), "long": (GROWTH * SAMPLES, SAMPLES), "dense": (GROWTH * SAMPLES, SAMPLES // 10)}
    for kind in kinds:
        for name, (samples, lines) in sizes.items():
            make_recording(kind, samples, "--lines", str(lines), name=name)
        for command in TARGETS:
            (short, long), (short_kept, long_kept) = (growth(own, command, place) for place in (os.devnull, "report"))
            print_row(f"`{command}`", kind, f"{short:,.0f} ms", f"{long:,.0f} ms", f"{long / short:.1f}x",
                      "yes" if long / short <= GROWTH_TARGET else "no", f"{long_kept / short_kept:.1f}x",
                      *(f"{report(own, command, name, os.devnull)[1]:,.0f} MiB" for name in sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["perf", "growth"], help="beside perf on 1 M samples, or alone up to 10 M")
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"{', '.join(KINDS)}; all by default")
    parser.add_argument("--perf-runs", type=int, default=1, help="perf takes up to a minute a run")
    options = parser.parse_args()
    if set(options.kinds) - set(KINDS) or options.perf_runs < 1:
        parser.error(f"the kinds are {', '.join(KINDS)}, and perf runs at least once")
    own, kinds = os.path.abspath(PERCACHE), options.kinds or KINDS
    print(f"{output(perf(), '--version').strip()}, {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}\n", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        compare(kinds, own, options.perf_runs) if options.part == "perf" else grow(kinds, own)


if __name__ == "__main__":
    main()
