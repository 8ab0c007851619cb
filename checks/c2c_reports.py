#!/usr/bin/env python3
"""Compares `c2c report` with perf's on made-up recordings, and checks the verdicts on their planted lines.

perf merges two processes' private copies of a line, and counts changes of physical address rather than
lines (docs/c2c.md). So "PA cnt" is left out, and tables are compared in full on recordings from which the
second process has been taken out. On the untouched ones, only the lines that perf merged are left out.
"""
import json
import os
import re
import struct
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path
from threading import Lock

from call_chains import with_call_chains
from harness import PERCACHE, SHARED, Check, difference, main, output, perf, run, tool

KINDS = ["intel", "intel-spr", "amd", "spe"]
VARIANTS = ["intel-lion-cove", "intel-sierra", "amd-own-dirty", "amd-zen3", "spe-kunpeng", "spe-few-stores"]
BLIND = ["amd-zen3", "spe-kunpeng"]
FAILED, CANNOT_JUDGE = 3, 4
SEEDS = range(1, 1 + int(os.environ.get("SEEDS", "3")))
FLAGS = ["", "-d lcl", "-d rmt", "-d peer", "-d tot", "-N", "-NN", "-c tid", "-c pid,iaddr", "-c dso,tid,iaddr",
         "--double-cl", "--show-all", "--full-symbols", "--no-source"]
CHAIN_FLAGS = ["", "-g", "-g callee", "-g fractal,callee", "-g none", "-g graph,0,caller,function,count"]
PARENT, CHILD = 4200, 4300
FOLDER = tempfile.TemporaryDirectory()
MAKING = Lock()


@cache
def program() -> str:
    path = f"{FOLDER.name}/atomic_counters"
    output("gcc", "-O2", "-g", "-no-pie", "-pthread", "-o", path, str(SHARED / "workloads/atomic_counters.c"))
    return path


def recording(kind: str, seed: int, has_binary: bool, samples: int = 20_000) -> Path:
    path = Path(FOLDER.name, f"{kind}-{seed}-{has_binary}-{samples}.data")
    with MAKING:
        if not path.exists():
            binary = ["--binary", program()] if has_binary else []
            output(tool("synth-recording"), "--kind", kind, "--samples", str(samples), "--seed", str(seed), *binary,
                   "-o", str(path))
    return path


def as_one_process(path: Path, copy: Path) -> Path:
    """Makes the child's threads the parent's, by changing every pid that stands before one of their tids."""
    data = path.read_bytes()
    for tid in range(CHILD, CHILD + 4):
        data = data.replace(struct.pack("<II", CHILD, tid), struct.pack("<II", PARENT, tid))
        for creator in PARENT, CHILD:
            data = data.replace(struct.pack("<4I", CHILD, creator, tid, creator), struct.pack("<4I", PARENT, PARENT, tid, PARENT))
    copy.write_bytes(data)
    return copy


def without_address_counts(report: str) -> list[str]:
    report = re.sub(r"(?m)^( +\d+ +0x[0-9a-f]+ +\S+) +\d+", r"\1", report)
    return re.sub(r"(?m)^((?: +[\d.]+%){5} +0x[0-9a-f]+ +\S+) +\d+", r"\1", report).splitlines()


def reports(path: Path, flags: str) -> list[list[str]]:
    commands = ([reader, "c2c", "report", "--stdio", "-i", str(path), *flags.split()] for reader in (perf(), PERCACHE))
    return [without_address_counts(output(*command)) for command in commands]


def whole_report(kind: str, seed: int, flags: str, has_chains: bool = False) -> list[str]:
    with tempfile.NamedTemporaryFile() as copy:
        path = as_one_process(recording(kind, seed, True), Path(copy.name))
        if has_chains:
            with_call_chains(path, path)
        expected, actual = reports(path, flags)
    # perf calls the rest of a call graph a function, and an inlined one. Its share of no misses is not a number.
    return difference([row.replace("[...] (inlined)", "[...]").replace("-nan", " 0.0") for row in expected], [*actual])


def by_line(report: list[str]) -> dict[str, list[str]]:
    """The rows of both tables for each address, without the index."""
    lines: dict[str, list[str]] = {}
    address = ""
    for row in report[report.index("#") :]:
        if numbered := re.match(r" +\d+( .*?(0x[0-9a-f]+).*)", row):
            address, row = numbered[2], numbered[1]
        if address and re.search(r"0x", row):
            lines.setdefault(address, []).append(row)
    return lines


def two_processes(kind: str, seed: int) -> list[str]:
    """The program's data and the kernel's lock are all that perf merges."""
    expected, actual = reports(recording(kind, seed, True), "")
    block = expected.index("")
    wanted, got = ({address: rows for address, rows in by_line(report).items() if int(address, 16) >= 1 << 32}
                   for report in (expected, actual))
    assert len(wanted) >= 6, wanted
    return difference([*expected[:block], *wanted.items()], [*actual[:block], *got.items()])


def planted(kind: str, seed: int) -> list[str]:
    """The lines of `add_hot_lines` and the kernel's lock, by the last digits of their addresses."""
    both, parent, child = (PARENT, CHILD), (PARENT,), (CHILD,)
    false, true = "false-sharing", "true-sharing"
    expected = Counter([
        ("global", 0x000, parent, false), ("global", 0x040, parent, true), ("global", 0x080, parent, false),
        ("global", 0x0C0, parent, false), ("global", 0x0C0, child, false),
        ("heap", 0x100, parent, true), ("heap", 0x200, parent, false), ("heap", 0x240, parent, false),
        ("heap", 0x000, parent, false), ("heap", 0x000, child, false),
        ("mapping", 0x040, both, false), ("kernel", 0x0C0, both, true),
    ])
    report = json.loads(output(PERCACHE, "c2c", "report", "--format", "json", "-i", str(recording(kind, seed, False, 50_000))))
    worst = report["lines"][: len(expected)]
    found = Counter((line["region"], int(line["address"], 16) % 4096, tuple(line["pids"]), line["verdict"]) for line in worst)
    sampler = {"amd": "ibs", "spe": "spe"}.get(kind.split("-")[0], "pebs")
    return difference([sampler, 50_000, *sorted(expected)], [report["sampler"], report["samples"], *sorted(found.elements())])


def gate(kind: str, seed: int, samples: int) -> list[str]:
    """Planted lines fail the gate wherever the samples show them. Where they cannot, the run is not judged."""
    result = run(PERCACHE, "c2c", "report", "--fail-on", "false-sharing", "-i", str(recording(kind, seed, False, samples)))
    return difference([CANNOT_JUDGE if samples < 100 or kind == "spe-few-stores" else FAILED], [result.returncode])


def nothing_shared(kind: str) -> list[str]:
    path = f"{FOLDER.name}/{kind}-nothing-shared.data"
    output(tool("synth-recording"), "--kind", kind, "--samples", "20000", "--nothing-shared", "-o", path)
    result = run(PERCACHE, "c2c", "report", "--fail-on", "false-sharing", "--format", "json", "-i", path)
    report, overview = json.loads(result.stdout), output(PERCACHE, "mem", "report", "-i", path)
    expected = [CANNOT_JUDGE, [], None, False] if kind in BLIND else [0, [], 0, False]
    return difference([*expected], [result.returncode, report["lines"], report["transfers"], "other core" in overview])


def public_recording(row: list[str]) -> list[str]:
    """It is reported on, or its samples are counted in the refusal."""
    result = run(PERCACHE, "c2c", "report", "--stats", "-i", str(SHARED / "recordings" / row[0]))
    found = re.search(r"Total records +: +(\d+)|no memory samples: it holds (\d+) sample", " ".join(f"{result.stdout} {result.stderr}".split()))
    known = re.search(r"(\d+) samples", row[6])
    count = int(found[1] or found[2]) if found else 0
    if count == 0 or known and count != int(known[1]) or re.search("cut short|damaged|malformed|unknown", result.stderr):
        return [f"expected {known and known[0]}, got {count}: {result.stderr}"]
    return []


def real_samples() -> list[str]:
    path = str(SHARED / "recordings/weight-struct.data")
    expected, actual = (output(reader, "c2c", "report", "--stats", "-i", path).splitlines() for reader in (perf(), PERCACHE))
    return difference([row.replace("-nan", " 0.0") for row in expected], [*actual])


def checks() -> dict[str, Check]:
    all_checks: dict[str, Check] = {"real samples": real_samples}
    for kind in KINDS:
        for seed in SEEDS:
            all_checks[f"two processes {kind} {seed}"] = partial(two_processes, kind, seed)
            all_checks[f"planted {kind} {seed}"] = partial(planted, kind, seed)
            for flags in FLAGS if seed == 1 else [""]:
                all_checks[f"tables {kind} {seed} {flags}"] = partial(whole_report, kind, seed, flags)
    for kind in VARIANTS:
        all_checks[f"tables {kind}"] = partial(whole_report, kind, 1, "")
        if kind != "spe-few-stores":
            all_checks[f"planted {kind}"] = partial(planted, kind, 1)
    for kind in KINDS + VARIANTS:
        all_checks[f"gate {kind} nothing shared"] = partial(nothing_shared, kind)
        for samples in (30, 20_000):
            all_checks[f"gate {kind} {samples} samples"] = partial(gate, kind, 1, samples)
    for flags in CHAIN_FLAGS:
        all_checks[f"chains {flags}"] = partial(whole_report, "intel", 1, flags, True)
    for row in (SHARED / "recordings/SOURCES.tsv").read_text().splitlines()[1:]:
        all_checks[f"public {row.split()[0]}"] = partial(public_recording, row.split("\t"))
    return all_checks


if __name__ == "__main__":
    main(checks())
