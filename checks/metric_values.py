#!/usr/bin/env python3
"""Every metric of the vendors' tables has perf's value on the described machines, globally and per cache."""
import json
import math
import re
from collections import defaultdict
from functools import cache, partial

from harness import PERCACHE, Check, machines, main, output, pretend, tool

# Metrics in one call of perf, which is few enough for the usual limit on open files.
BATCH = 12
# perf's build generates these; they are not in the JSON tables.
GENERATED = re.compile(r"lpm_|iotlb_")
# Scaling rounds each counter down, and how far it scales depends on which events share the counters.
TOLERANCE = 1e-4

Values = dict[tuple[str, str], list[float]]


@cache
def names(machine: str) -> list[str]:
    listed = {line.split("\t")[0] for line in output(tool("expected-encodings"), machine, "--metrics").splitlines()}
    return sorted(name for name in listed if not GENERATED.match(name))


def values(machine: str, program: str, flags: list[str], metrics: list[str]) -> Values | None:
    """By place and name; a hybrid has a value for each kind of core. None if the program refuses."""
    result = pretend(machine, program, "stat", "-j", "-a", "--metric-no-threshold", *flags, "-M", ",".join(metrics),
                     "true", options=["--fixed-clock"])
    if result.returncode:
        return None
    found: Values = defaultdict(list)
    for row in (json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")):
        if row.get("metric-unit") and math.isfinite(value := float(row["metric-value"])):
            found[row.get("cache", ""), row["metric-unit"].split()[-1]].append(value)
    return found


def perf_values(machine: str, flags: list[str], metrics: list[str]) -> Values:
    """perf refuses a whole list for one metric that it cannot resolve, so such a list is split."""
    found = values(machine, "perf", flags, metrics)
    if found is not None or len(metrics) == 1:
        return found or {}
    half = len(metrics) // 2
    return perf_values(machine, flags, metrics[:half]) | perf_values(machine, flags, metrics[half:])


def compare(machine: str, flags: list[str]) -> list[str]:
    problems, compared = [], 0
    for start in range(0, len(names(machine)), BATCH):
        batch = names(machine)[start:start + BATCH]
        expected, actual = perf_values(machine, flags, batch), values(machine, PERCACHE, flags, batch) or {}
        for (place, name), wanted in expected.items():
            got = actual.get((place, name), [])
            compared += 1
            if not all(any(math.isclose(one, other, rel_tol=TOLERANCE, abs_tol=2e-4) for other in got) for one in wanted):
                problems.append(f"{name} {place}: perf {wanted}, percache {got}")
    seen = {}
    for problem in problems: seen.setdefault(problem.split()[0].rstrip(":"), problem)
    print(machine, flags, compared, len(problems), *seen.values(), sep="\n   ", flush=True)
    return []


if __name__ == "__main__":
    checks: dict[str, Check] = {}
    for machine in machines():
        for flags in ([], ["--per-cache"]):
            checks[f"{machine} {flags}"] = partial(compare, machine, flags)
    main(checks)
