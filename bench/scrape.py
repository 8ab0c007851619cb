#!/usr/bin/env python3
"""Times a scrape of `serve` beside one interval of `stat -I`, and prints a Markdown table of medians.

A missed target is no failure.
"""
import argparse
import statistics
import time
from pathlib import Path

from inputs import SIX_EVENTS, machine, positive
from timing import PERCACHE, holds, launch, print_head, print_row, print_setting, start

# isort: split
# `timing` puts this module's folder on the path.
from serving import serving

MACHINE = "zen4"
ALLOWANCE_MS = 5
CASES = {"default": "-M cache -e cpu-clock,cpu-migrations,page-faults", "six-events": f"-e {SIX_EVENTS}"}
# Only a scrape that comes a second after the last one also works out the metrics, and looks for new CPUs.
PAUSE = 1.05


def interval_cost(flags: str) -> float:
    """The CPU time of one interval in ms, as the difference between a long run and a short one."""
    def cpu_time(intervals: int) -> float:
        arguments = f"stat -a --per-cache -I 10 --interval-count {intervals} {flags}".split()
        return launch([PERCACHE, *arguments], machine(MACHINE)).cpu_ms
    return statistics.median((cpu_time(101) - cpu_time(1)) / 100 for _ in range(5))


def scrape_cost(flags: str, runs: int) -> tuple[float, float, int]:
    """The client's wait and the server's CPU time in ms, and the bytes of a page."""
    with serving(machine(MACHINE), flags) as exporter:
        def used() -> float:
            return int(Path(f"/proc/{exporter.pid}/schedstat").read_text().split()[0]) / 1e6

        def scrape() -> tuple[float, float]:
            before, began = used(), time.perf_counter()
            exporter.scrape()
            waited = time.perf_counter() - began
            time.sleep(PAUSE)
            return waited * 1e3, used() - before

        # The first only warms the server up.
        wall, cpu = map(statistics.median, zip(*[scrape() for _ in range(runs + 1)][1:]))
        return wall, cpu, len(exporter.scrape())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=positive, default=15, help="scrapes in each case, a second apart")
    options = parser.parse_args()
    print_setting(with_perf=False)
    print_head(["Case", "Flags"], ["Page", "Interval, CPU", "Scrape, CPU", "Scrape, wall", "Target"])
    for name, flags in CASES.items():
        interval, (wall, cpu, size) = interval_cost(flags), scrape_cost(flags, options.runs)
        target = interval + ALLOWANCE_MS
        times = (f"{ms:.2f} ms" for ms in (interval, cpu, wall, target))
        print_row(name, f"`{flags}`", f"{size / 1024:.0f} KiB", *times, holds(max(wall, cpu) <= target))


if __name__ == "__main__":
    start(main)
