#!/usr/bin/env python3
"""Measures how the timer's recorder and its report grow with the length of a run, and prints Markdown.

The recorder attaches to the workload instead of starting it, so that the memory and the CPU time that the kernel
reports for the recorder are its own. A missed target is no failure.
"""
import argparse
import json
import os
import subprocess
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from inputs import positive
from timing import PERCACHE, CannotRun, gnu_time, holds, output, print_head, print_row, print_setting, require, start

SOURCE = Path(__file__).resolve().with_suffix(".c")
GROWTH, GROWTH_TARGET_MIB, CPU_TARGET_PERCENT, SIZE_TARGET_BYTES = 10, 32, 3, 120


@dataclass(frozen=True)
class Figures:
    recorder_mib: float
    report_mib: float
    recorder_cpu_percent: float
    bytes_per_sample: float


def own_usage(command: list[str]) -> tuple[float, float, str]:
    """A command's peak memory in MiB, its CPU seconds, and its output."""
    text = output(gnu_time(), "-f", "%M %U %S", "-o", "usage", *command)
    kib, user, system = map(float, Path("usage").read_text().split())
    return kib / 1024, user + system, text


def measure(workload: str, seconds: int) -> Figures:
    program = subprocess.Popen(["./long_run", workload, str(seconds)])
    try:
        recorder_mib, recorder_seconds, _ = own_usage(
            [PERCACHE, "c2c", "record", "--sampler", "timer", "-o", "data", "--pid", str(program.pid)])
    except CannotRun:
        program.kill()
        raise
    _, _, usage = os.wait4(program.pid, 0)
    report_mib, _, report = own_usage([PERCACHE, "c2c", "report", "-i", "data", "--format", "json"])
    return Figures(recorder_mib, report_mib, 100 * recorder_seconds / (usage.ru_utime + usage.ru_stime),
                   Path("data").stat().st_size / json.loads(report)["samples"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=positive, default=6, help="of the short run; the long one is ten times that")
    seconds, compiler = parser.parse_args().seconds, require("cc", "It compiles the workload.")
    gnu_time()
    print_setting(with_perf=False)
    print_head(["Workload", "Figure"], [f"{seconds} s", f"{GROWTH * seconds} s", "Target"])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        output(compiler, "-O2", "-g", "-pthread", "-o", "long_run", str(SOURCE))
        for workload in ("ping-pong", "stream"):
            short, long = (measure(workload, length) for length in (seconds, GROWTH * seconds))
            for name, unit, first, second, target, limit in [
                ("The recorder's peak memory", " MiB", short.recorder_mib, long.recorder_mib,
                 f"+{GROWTH_TARGET_MIB}", short.recorder_mib + GROWTH_TARGET_MIB),
                ("The report's peak memory", " MiB", short.report_mib, long.report_mib,
                 f"+{GROWTH_TARGET_MIB}", short.report_mib + GROWTH_TARGET_MIB),
                ("The recorder's CPU time, of the program's", "%", short.recorder_cpu_percent,
                 long.recorder_cpu_percent, str(CPU_TARGET_PERCENT), CPU_TARGET_PERCENT),
                ("The file's size for each sample", " B", short.bytes_per_sample, long.bytes_per_sample,
                 str(SIZE_TARGET_BYTES), SIZE_TARGET_BYTES),
            ]:
                print_row(workload, name, f"{first:.1f}{unit}", f"{second:.1f}{unit}", f"{target}{unit}",
                          holds(second <= limit))


if __name__ == "__main__":
    start(main)
