#!/usr/bin/env python3
"""On an emulated arm64 kernel, timer samples give the workloads' known bytes and fields.

The emulator has no caches and stalls nowhere, so this shows that the addresses are right, and nothing of accuracy.
The recordings are read on the host, which has neither their architecture nor their binaries.
"""
import json
import tempfile
from functools import partial
from pathlib import Path

from false_sharing import SILENT, Truth, alarm, miss, truths
from guests import build_for_arm
from harness import PERCACHE, main, output, tool

# Those that spend their time on the line even where sharing it costs nothing.
WORKLOADS = ["atomic_counters", "heap_slots", "plain_stores", "shared_mapping", "true_counter", "two_spinlocks"]
BUILDS = {"O2": ["-O2"], "O2-lse": ["-O2", "-march=armv8.1-a"], "O0": ["-O0", "-mno-outline-atomics"],
          "O2-padded": ["-O2", "-march=armv8.1-a", "-DPADDED"]}


def record(folder: Path) -> dict[str, Truth]:
    cases = {}
    for source, truth, has_twin in truths():
        for build, flags in BUILDS.items():
            if source.stem in WORKLOADS and (has_twin or "-DPADDED" not in flags):
                name = f"{source.stem}-{build}"
                output("aarch64-linux-gnu-gcc", *flags, "-g", "-pthread", str(source), "-o", str(folder / name))
                cases[name] = SILENT if "-DPADDED" in flags else truth
    programs = [word for path in [build_for_arm(folder), *(str(folder / name) for name in cases)] for word in ("--with", path)]
    # A workload's child outlives `timeout`, and could not be judged if it outlived the recording too.
    steps = [f"percache c2c record -q -F 2000 -o /out/{name} -- sh -c 'timeout 1 {name}; killall -q {name}'"
             for name in cases]
    output(tool("guest"), "arm", *programs, "--out", str(folder / "out"), "--timeout", "900", "--", "\n".join([*steps, "true"]))
    return cases


def judged(recording: Path, truth: Truth) -> list[str]:
    report = json.loads(output(PERCACHE, "c2c", "report", "--format", "json", "-i", str(recording)))
    return [problem for problem in (alarm(report, truth), miss(report, truth)) if problem]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main({name: partial(judged, Path(scratch, "out", name), truth) for name, truth in record(Path(scratch)).items()})
