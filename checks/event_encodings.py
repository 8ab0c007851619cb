#!/usr/bin/env python3
"""Every table event of every described machine reaches the kernel as it does from perf."""
import tempfile
from functools import partial

from harness import PERCACHE, Check, expected_encodings, machines, main, opens, pretend

# Few enough events that their counters fit the usual limit on open files.
BATCH = 40
FIELDS = ("pmu", "type", "config", "config1", "config2")


def corrected(machine: str, row: list[str]) -> tuple[str, ...]:
    """perf leaves the filters of Skylake's TOR events in the half of config1 that the driver drops."""
    name, pmu, kind, config, config1, config2 = row
    if machine == "skylake-sp" and pmu.startswith("uncore_cha") and int(config, 16) & 0xff in (0x35, 0x36):
        config1 = hex(int(config1, 16) << 32)
    return name, pmu, kind, config, config1, config2


def encodings(machine: str) -> list[str]:
    expected = {corrected(machine, row) for row in expected_encodings(machine)}
    names = sorted({row[0] for row in expected})
    actual: set[tuple[str, ...]] = set()
    for start in range(0, len(names), BATCH):
        batch = names[start:start + BATCH]
        # No table sets config3, so it carries each event's position to the log.
        events = ",".join(f"{name}/config3={position}/" for position, name in enumerate(batch, 1))
        with tempfile.NamedTemporaryFile("r") as log:
            result = pretend(machine, PERCACHE, "stat", "-a", "--quiet", "-e", events, "true",
                             options=["--log", log.name])
            if result.returncode:
                return [result.stderr]
            calls = opens(log)
        actual |= {(batch[int(call["config3"], 16) - 1], *(call[field] for field in FIELDS)) for call in calls}
    if not expected:
        return ["perf gave no encodings"]
    return [f"missing {row}" for row in sorted(expected - actual)] + [f"extra {row}" for row in sorted(actual - expected)]


if __name__ == "__main__":
    checks: dict[str, Check] = {machine: partial(encodings, machine) for machine in machines()}
    main(checks)
