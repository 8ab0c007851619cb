#!/usr/bin/env python3
"""Every metric of the vendors' tables has perf's value on the described machines, globally and per cache."""
import json
import math
import os
import re
from collections import defaultdict
from functools import cache, partial

from harness import PERCACHE, Check, difference, machines, main, output, pretend, tool

# Metrics in one call of perf, which is few enough for the usual limit on open files.
BATCH = 12
# perf's build generates these; they are not in the JSON tables.
GENERATED = re.compile(r"lpm_|iotlb_")
# Scaling rounds each counter down, and how far it scales depends on which events share the counters.
TOLERANCE = 1e-4

# Every Nth metric is enough to catch a fault in the language, and much quicker.
STRIDE = int(os.environ.get("METRIC_STRIDE", "1"))
# Metrics whose value is not perf's, and why.
DIFFERENT = {
    "cpu_operating_frequency": "perf takes the time-stamp frequency of a described machine to be 0",
    "smi_cycles": "on a hybrid, perf sets one kind of core's cycles against every CPU's",
}
# On Skylake, perf counts these without their TOR filter. event_encodings.py checks the encodings.
UNFILTERED = re.compile(r"llc_(code|data)_read_(mpi_)?demand_plus|numa_reads_addressed_|tma_info_system_mem_(parallel_reads|read_latency)")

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
            place = next((row[key] for key in ("cache", "core", "die", "socket", "node") if key in row), "")
            found[place, row["metric-unit"].split()[-1]].append(value)
    return found


def perf_values(machine: str, flags: list[str], metrics: list[str]) -> Values:
    """perf refuses a whole list for one metric that it cannot resolve, so such a list is split."""
    found = values(machine, "perf", flags, metrics)
    if found is not None or len(metrics) == 1:
        return found or {}
    half = len(metrics) // 2
    return perf_values(machine, flags, metrics[:half]) | perf_values(machine, flags, metrics[half:])


def counterparts(actual: Values, place: str, name: str) -> list[float]:
    """Where perf files a wide PMU under one cache, percache shows the metric at the PMU's own scope."""
    wider = (values for (own, known), values in actual.items()
             if known == name and (not own or place.startswith(own + "-")))
    return actual.get((place, name)) or next(wider, [])


def compare(machine: str, flags: list[str]) -> list[str]:
    # perf loses this machine's caches. Each is one core's, so cores stand in.
    flags = ["--per-core"] if flags and machine == "power9" else flags
    alike = [name for name in names(machine) if not (machine == "skylake-sp" and UNFILTERED.match(name))]
    chosen = [name for name in alike if name not in DIFFERENT][::STRIDE]
    problems, compared = [], 0
    for start in range(0, len(chosen), BATCH):
        batch = chosen[start:start + BATCH]
        expected, actual = perf_values(machine, flags, batch), values(machine, PERCACHE, flags, batch) or {}
        for (place, name), wanted in expected.items():
            got = counterparts(actual, place, name)
            compared += 1
            if not all(any(math.isclose(one, other, rel_tol=TOLERANCE, abs_tol=2e-4) for other in got) for one in wanted):
                problems.append(f"{name} {place}: perf {wanted}, percache {got}")
    print(f"{machine} {' '.join(flags)}: {compared} values compared", flush=True)
    return problems if compared else ["perf gave no values"]


def instances(metric: str, key: str, count: int) -> list[str]:
    result = pretend("power9", PERCACHE, "stat", "--format", "json", "-M", metric, "true")
    found = sorted((row[key], row["name"], row["value"] > 0) for row in json.loads(result.stderr)["metrics"])
    return difference([(number, f"{metric}_{number}", True) for number in range(count)], [*found])


def default_rows(machine: str, flags: list[str]) -> list[str]:
    """Plain `stat` shows the same events and metrics as perf's."""
    def shown(program: str) -> list[object]:
        lines = pretend(machine, program, "stat", "-j", *flags, "true", options=["--fixed-clock"]).stderr.splitlines()
        rows = [json.loads(line) for line in lines if line.startswith("{")]
        return [*sorted({(key, row[key]) for row in rows for key in ("event", "metric-unit") if row.get(key)})]

    return difference(shown("perf"), shown(PERCACHE))


if __name__ == "__main__":
    checks: dict[str, Check] = {
        "power9 chips": partial(instances, "PowerBUS_Frequency", "chip", 2),
        "power9 cores": partial(instances, "CPM_CS_32MHZ_CYC", "core", 8),
    }
    for machine in machines():
        for flags in ([], ["--per-cache"]):
            checks[f"{machine} values {flags}"] = partial(compare, machine, flags)
        for flags in ([], ["-a", "-d"], ["-ddd"]):
            checks[f"{machine} defaults {flags}"] = partial(default_rows, machine, flags)
    main(checks)
