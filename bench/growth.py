#!/usr/bin/env python3
"""Measures how percache's reports grow on a recording of ten times the length, and prints Markdown.

perf is left out, because it takes minutes on the long recordings. A missed target is no failure.
"""
import argparse
import os
import shutil
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path

import inputs
from timing import PERCACHE, gnu_time, holds, launch, peak_memory, print_head, print_row, print_setting, start

GROWTH, TARGET, ROUNDS = 10, 12, 5
COUNTS = "counts"


def times(command: list[str], short: str, long: str, destination: str) -> tuple[float, float]:
    """The median times on both recordings. They take turns, since the machine's speed drifts."""
    def timed(recording: str) -> float:
        Path("report").unlink(missing_ok=True)
        return launch([*command, recording], output=destination).wall_ms

    before, longs, after = zip(*([timed(short), timed(long), timed(short)] for _ in range(ROUNDS)))
    return statistics.median(before + after), statistics.median(longs)


def print_hardware(kind: str, samples: int) -> None:
    """A longer recording normally has more cache lines too, so a third one keeps their number."""
    lines = samples // inputs.SAMPLES_PER_LINE
    sizes = {"short": (samples, lines), "long": (GROWTH * samples, GROWTH * lines), "dense": (GROWTH * samples, lines)}
    recordings = [inputs.write_recording(kind, Path(kind, name), *size) for name, size in sizes.items()]
    for name in "c2c", "mem":
        command = [PERCACHE, name, "report", "--stdio", "-i"]
        short, long = times(command, recordings[0], recordings[1], os.devnull)
        short_kept, long_kept = times(command, recordings[0], recordings[1], "report")
        peaks = (f"{peak_memory([*command, recording]):,.0f} MiB" for recording in recordings)
        print_row(f"`{name}`", kind, f"{short:,.0f} ms", f"{long:,.0f} ms", f"{long / short:.1f}x",
                  f"{long_kept / short_kept:.1f}x", *peaks, holds(long / short <= TARGET))
    shutil.rmtree(kind)


def print_counts() -> None:
    peaks = []
    for intervals in 1000, GROWTH * 1000:
        inputs.write_counts(intervals, COUNTS)
        peak = peak_memory([PERCACHE, "stat", "report", "-i", COUNTS], inputs.machine("zen4"))
        peaks.append(f"{peak:.1f} MiB at {intervals:,} intervals")
        Path(COUNTS).unlink()
    print(f"\nThe peak memory of `stat report` is {' and '.join(peaks)}.")


def main() -> None:
    known = [*inputs.HARDWARE, COUNTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RECORDING", help=f"{', '.join(known)}; all by default")
    parser.add_argument("--samples", type=inputs.positive, default=inputs.SAMPLES, help="in the short recordings")
    options = parser.parse_args()
    if set(options.names) - set(known):
        parser.error(f"the recordings are {', '.join(known)}")
    names = options.names or known
    gnu_time()
    print_setting(with_perf=False)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if kinds := [kind for kind in inputs.HARDWARE if kind in names]:
            print_head(["Report", "Kind"], ["Short", "Long", "Growth", "Into a file", "Short", "Long", "Long, same lines"])
        for kind in kinds:
            print_hardware(kind, options.samples)
        if COUNTS in names:
            print_counts()


if __name__ == "__main__":
    start(main)
