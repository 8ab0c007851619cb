#!/usr/bin/env python3
"""Measures the CPU time that reading a JVM takes, and prints Markdown. A missed target is no failure. It needs a JDK on PATH.

All the reading is done by the recorder's thread `convert`. That also sorts the records and decodes the generated code, as
it would for a JVM that is not read, so its time is an upper bound.
"""
import argparse
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from timing import PERCACHE, output, print_row, require, start

SOURCES = sorted(map(str, (Path(__file__).resolve().parent.parent / "checks/java").glob("*.java")))
TARGET_PERCENT = 3


def shares(command: list[str], data: Path) -> tuple[float, float]:
    """The program's CPU seconds, and the percentage of those that the thread `convert` used."""
    data.unlink(missing_ok=True)
    recorder = subprocess.Popen([PERCACHE, "c2c", "record", "--sampler", "timer", "-o", str(data), "--", *command],
                                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    process, reading = Path(f"/proc/{recorder.pid}"), 0.0
    # An ended recorder is left unreaped, so that the time of its children can still be read.
    while not os.waitid(os.P_PID, recorder.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        with suppress(OSError):
            for task in (process / "task").iterdir():
                if (task / "comm").read_text() == "convert\n":
                    reading = max(reading, int((task / "schedstat").read_text().split()[0]) / 1e9)
        time.sleep(0.02)
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[13:15]
    if recorder.wait():
        raise SystemExit(f"{' '.join(command)} failed")
    seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return seconds, 100 * reading / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    for program in "javac", "java":
        require(program, "It is part of a JDK.")
    print_row("Program", "Its CPU time", "Reading it takes at most", "Target", "Holds")
    print_row("---", "---:", "---:", "---:", "---")
    with tempfile.TemporaryDirectory() as folder:
        javac, java = ["javac", "-d", folder, *SOURCES], ["java", "-cp", folder, "-Dmillis=1500"]
        output(*javac)
        programs = {
            "Two threads in a hot loop": [*java, "Handles"],
            "The same, with a collection every few milliseconds": [*java, "-Xmn32m", "Workers"],
            "A walk over a million objects": [*java, "Chase"],
            "`javac`, which runs thousands of methods": javac,
        }
        for name, command in programs.items():
            runs = [shares(command, Path(folder) / "data") for _ in range(rounds)]
            seconds, percent = (statistics.median(column) for column in zip(*runs))
            print_row(name, f"{seconds:.1f} s", f"{percent:.1f}%", f"{TARGET_PERCENT}%", "yes" if percent <= TARGET_PERCENT else "no")


if __name__ == "__main__":
    start(main)
