#!/usr/bin/env python3
"""`mem report` prints what perf prints, on made-up recordings of each sampler and on public ones."""
import csv
import json
import math
import re
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from harness import PERCACHE, SHARED, Check, difference, main, output, perf, run, tool

KINDS = ["intel", "intel-spr", "amd", "spe"]
SEEDS = [1, 2, 3]
SAMPLES = 2500
RECORDINGS = SHARED / "recordings"
VIEWS = ["", "-p", "--data-page-size", "-x,", "-q", "--percent-limit 0.2", "-s mem", "-s snoop,tlb,locked,blocked",
         "-s sym", "-s dso,sym", "-s sym -v", "-s +cpu", "-s symbol_daddr,dso_daddr,sym", "-s symbol_iaddr,symoff,addr",
         "-s pid,comm,tgid,cpu,socket", "-s srcline", "-s srcfile,dso_size,time", "-s phys_daddr",
         "-s weight,ins_lat,p_stage_cyc", "-s sample,sym", "-F overhead,sym", "-F sym,overhead -s dso", "-F mem,snoop",
         "-F overhead,op,cache,dtlb -s sym", "-s sym,cpu -x : -F +op,weight1",
         "-s sym -F +period,weight1,weight2,weight3,overhead_sys,overhead_us",
         "-s sym --show-total-period --show-cpu-utilization", "-s sym,dso,comm -c worker-4201", "-s sym,dso -S main",
         "-s dso,sym -d atomic_counters", "-s sym --pid 4300", "-s comm --tid 4201,4302 --percentage relative",
         "-s sym --time 5000.001,5000.02"]
# perf's `mem report` swallows these flags, and only its `report` obeys them.
FILTERS = ["-C 0,8-9", "-U"]
DUMPS = ["", "-p --data-page-size", "-x,", "-U"]

scratch = tempfile.TemporaryDirectory()
PROGRAM = str(Path(scratch.name) / "atomic_counters")


def synthetic(folder: str, kind: str, seed: int, has_binary: bool = True) -> str:
    path = str(Path(folder) / "perf.data")
    output(tool("synth-recording"), "--kind", kind, "--samples", str(SAMPLES), "--seed", str(seed), "-o", path,
           *(["--binary", PROGRAM] if has_binary else []))
    return path


def ours(path: str, flags: str) -> list[str]:
    return output(PERCACHE, "mem", "report", "-i", path, *flags.split()).splitlines()


def perfs_tables(kind: str, *command: str) -> list[str]:
    """Without perf's tips and, on SPE, with the `memory` table alone."""
    text = output(perf(), *command, "--stdio", *(["--itrace=M"] if kind == "spe" else []))
    return re.sub(r"# To display the perf.data header.*\n#\n|#\n# \(.*\)\n#\n$", "", text).splitlines()


def same_tables(kind: str, seed: int, has_binary: bool, views: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path, problems = synthetic(folder, kind, seed, has_binary), []
        # perf crashes when it splits the overhead of SPE samples.
        for flags in [flags for flags in views if kind != "spe" or not re.search(r"-F .*\b(op|mem)\b", flags)]:
            expected = perfs_tables(kind, "mem", "report", "-i", path, *flags.split())
            problems += [f"{flags}: {problem}" for problem in difference([*expected], [*ours(path, f"--stdio {flags}")])]
        for flags in FILTERS if has_binary else []:
            expected = perfs_tables(kind, "report", "--mem-mode", "-n", "-i", path, *flags.split())
            problems += [f"{flags}: {problem}" for problem in difference([*expected], [*ours(path, f"--stdio {flags}")])]
        return problems


def perfs_dump(path: str, flags: str) -> list[str]:
    """With the first row as the others are."""
    lines = output(perf(), "mem", "report", "-D", "-i", path, *flags.split()).splitlines()
    if len(lines) > 1 and "-x" not in flags:
        fields = lines[1].split(maxsplit=8 if "-p" in flags else 6)
        fields[3] = "0x" + fields[3].removeprefix("0x016")
        for position in 2, 3, -2:
            fields[position] = hex(int(fields[position], 16))
        lines[1] = " ".join(fields)
    return lines


def same_dump(kind: str, seed: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path, problems = synthetic(folder, kind, seed), []
        for flags in DUMPS:
            expected, actual = perfs_dump(path, flags), ours(path, f"-D {flags}")
            if kind == "spe":  # Its clock is coarse, and perf has no fixed order for equal times.
                expected, actual = sorted(expected), sorted(actual)
            problems += [f"{flags}: {problem}" for problem in difference([*expected], [*actual])]
        return problems


def overview_follows_dump(kind: str, seed: int) -> list[str]:
    """The counts and percentiles of the default view, worked out again from perf's rows."""
    with tempfile.TemporaryDirectory() as folder:
        path = synthetic(folder, kind, seed)
        rows = [line.split() for line in perfs_dump(path, "")[1:]]
        report = json.loads(ours(path, "--format json")[0])
        expected: list[object] = [len(rows)]
        actual: list[object] = [report["samples"]]
        for name, flag, bit in ("loads", "load", 2), ("stores", "store", 4):
            own = [row for row in rows if int(row[5], 16) & bit]
            timed = sorted(int(row[4]) for row in own if row[4] != "0")
            functions = Counter(row[6].split(":")[1] for row in own)
            latency = report[name]["latency"]
            expected += [len(own)] * 4 + [sorted(functions.items())]
            expected += [timed[math.ceil(len(timed) * percent / 100) - 1] for percent in (50, 90, 99, 100) if timed]
            actual += [len(ours(path, f"-D -q -t {flag}")), report[name]["samples"],
                       sum(level["samples"] for level in report[name]["levels"]),
                       sum(data[name] for data in report["objects"]),
                       sorted((entry["function"] or "???", entry[name]) for entry in report["functions"] if entry[name])]
            actual += [latency[key] for key in ("p50", "p90", "p99", "max") if latency]
        return difference(expected, actual)


def without_symbols(line: str) -> str:
    """perf takes symbols from the reading machine, whatever the build, and names its own copy of the vDSO."""
    return re.sub(r"/tmp/perf-vdso\S+", "[vdso]", line.rsplit(":", 1)[0])


def public(name: str, notes: str) -> list[str]:
    path, stated = str(RECORDINGS / name), re.search(r"mem report -D: (\d+) rows", notes)
    rows = ours(path, "-D")[1:]
    problems = difference([int(stated[1])], [len(rows)]) if stated else [] if rows else ["no rows"]
    if stated:
        expected = perfs_dump(path, "")[1:]
        problems += difference([*sorted(map(without_symbols, expected))], [*sorted(map(without_symbols, rows))])
    has_memory_samples = "mem report works" in notes
    for flags in [], ["--stdio"]:
        result = run(PERCACHE, "mem", "report", "-i", path, *flags)
        if result.returncode != (not has_memory_samples) or ("no memory samples" in result.stderr) == has_memory_samples:
            problems.append(f"{flags} exited with {result.returncode}: {result.stderr[:200]}")
    return problems


def real_samples() -> list[str]:
    path, flags = str(RECORDINGS / "weight-struct.data"), "-s local_weight,mem,dso,dso_daddr,snoop,tlb,locked,comm,cpu"
    # Or perf would stretch the recorded kernel to the size of the running one.
    expected = perfs_tables("intel", "mem", "report", "-i", path, "--kallsyms", "/dev/null", *flags.split())
    return difference([*expected], [*ours(path, flags)])


def checks() -> dict[str, Check]:
    found: dict[str, Check] = {"tables weight-struct": real_samples}
    for kind in KINDS:
        found[f"tables {kind} without a binary"] = partial(same_tables, kind, 4, False, ["", "-s sym", "-s srcline"])
        for turn, seed in enumerate(SEEDS):
            views = ["", *VIEWS[1:][turn::len(SEEDS)]]
            found[f"tables {kind} seed {seed}"] = partial(same_tables, kind, seed, True, views)
            found[f"dump {kind} seed {seed}"] = partial(same_dump, kind, seed)
            found[f"overview {kind} seed {seed}"] = partial(overview_follows_dump, kind, seed)
    with open(RECORDINGS / "SOURCES.tsv") as sources:
        for name, *_, notes in list(csv.reader(sources, delimiter="\t"))[1:]:
            found[f"public {name}"] = partial(public, name, notes)
    return found


if __name__ == "__main__":
    output("gcc", "-O2", "-g", "-no-pie", "-pthread", "-o", PROGRAM, str(SHARED / "workloads/atomic_counters.c"))
    main(checks())
