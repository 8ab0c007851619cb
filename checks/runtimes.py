#!/usr/bin/env python3
"""`percache c2c` names the function of a Node program, and gives JavaScript and Python their own advice.

It needs two idle CPUs. Arguments pick the checks whose names hold one of them. RUNS is the number of runs of each (1),
of which one in ten may miss. No false alarm, and no advice for another language, may occur.
"""
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import PERCACHE, ROOT

RUNS = int(os.environ.get("RUNS", "1"))
JAVASCRIPT = str(ROOT / "checks/sharing/shared_counters.js")
PYTHON = str(ROOT / "checks/sharing/shared_counters.py")
FOREIGN_ADVICE = ("lignas", "repr(", "aligned_alloc")


@dataclass(frozen=True)
class Case:
    command: tuple[str, ...]
    # The verdict of the worst line, or None if there must be no false sharing.
    verdict: str | None
    # What its JSON must hold.
    phrases: tuple[str, ...] = ()


CASES = {
    "node": Case(("node", "--perf-basic-prof", JAVASCRIPT, "1"), "false-sharing",
                 ('"function": "countHits"', "shared_counters.js:5", "SharedArrayBuffer", "n * 16")),
    "node-no-map": Case(("node", JAVASCRIPT, "1"), "false-sharing", ("SharedArrayBuffer", "--perf-basic-prof")),
    "node-one-counter": Case(("node", JAVASCRIPT, "0"), "true-sharing", ("same element",)),
    "node-spaced": Case(("node", JAVASCRIPT, "16"), None),
    "python": Case((sys.executable, PYTHON, "1"), "false-sharing", ("multiprocessing", "n * 8", "-X perf")),
    "python-spaced": Case((sys.executable, PYTHON, "8"), None),
}


def run_once(case: Case) -> tuple[str | None, str | None]:
    """Returns an alarm and a miss, if there were any."""
    # Node leaves its logs in the working folder.
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([PERCACHE, "c2c", "--sampler", "timer", "--format", "json", "-o", "report", "--", *case.command],
                       cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)
        report = json.loads(Path(folder, "report").read_text())
    if "--perf-basic-prof" in case.command:
        Path(f"/tmp/perf-{report['programs'][0]['pids'][0]}.map").unlink(missing_ok=True)
    lines = report["lines"]
    if any(word in json.dumps(lines) for word in FOREIGN_ADVICE):
        return "advice for another language", None
    if case.verdict is None:
        alarms = [line["address"] for line in lines if line["verdict"] == "false-sharing" and not line.get("minor")]
        return f"false sharing at {alarms[0]}" if alarms else None, report["cannot_judge"]
    if not lines or lines[0]["verdict"] != case.verdict:
        return None, f"the verdicts are {[line['verdict'] for line in lines]}"
    text = json.dumps([lines[0], report["notes"]])
    return None, next((f"no {phrase}" for phrase in case.phrases if phrase not in text), None)


def main() -> None:
    passed = failed = 0
    for name, case in CASES.items():
        if not any(word in name for word in sys.argv[1:] or [""]):
            continue
        if not shutil.which(case.command[0]):
            print(f"SKIPPED {name}: {case.command[0]} is not installed")
            continue
        outcomes = [run_once(case) for _ in range(RUNS)]
        alarms, misses = ([outcome[kind] for outcome in outcomes if outcome[kind]] for kind in (0, 1))
        is_passed = not alarms and len(misses) <= RUNS // 10
        if alarms or misses:
            print(f"{'note' if is_passed else 'FAIL'} {name}: {len(alarms)} alarms and {len(misses)} misses in {RUNS}: "
                  f"{(alarms + misses)[0]}", flush=True)
        passed, failed = passed + is_passed, failed + (not is_passed)
    print(f"runtimes: {passed} passed, {failed} failed")
    sys.exit(1 if failed or not passed else 0)


if __name__ == "__main__":
    main()
