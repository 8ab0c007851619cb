#!/usr/bin/env python3
"""`percache c2c` gives programs whose sharing is known the right verdict, bytes and fields. It needs two idle CPUs.

Arguments pick the checks whose names hold one of them. Settings:
  RUNS     runs of each program (1). The timer may miss 1 run in 20, and ptrace 1 in 10. No false alarm may occur.
  SAMPLER  timer (the default) or ptrace
  BUILDS   a pattern for the C builds, such as 'gcc-O2$' (all)
"""
import csv
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from harness import PERCACHE, ROOT, SHARED, output, run

RUNS = int(os.environ.get("RUNS", "1"))
SAMPLER = os.environ.get("SAMPLER", "timer")
BUILT = ROOT / "target/checks/sharing"
OWN = ROOT / "checks/sharing"

BUILDS = {f"{compiler}{level}": [compiler, level, "-g"]
          for compiler in ("gcc", "clang") for level in ("-O0", "-O1", "-O2", "-O3")} | {
    "gcc-O2-no-pie": ["gcc", "-O2", "-g", "-fno-pie", "-no-pie"],
    "clang-O2-no-pie": ["clang", "-O2", "-g", "-fno-pie", "-no-pie"],
    "gcc-O2-stripped": ["gcc", "-O2", "-s"],
}


@dataclass(frozen=True)
class Truth:
    # "false", "mixed" or "true" for the worst line, "none" for no line, "not false" for no false sharing, and
    # "harmless" for none that fails the default gate.
    verdict: str
    # A variable's name, or a region.
    where: str | None = None
    offsets: tuple[int, ...] = ()
    fields: tuple[str, ...] = ()
    # Its threads may never run at once.
    is_serial: bool = False
    # The worst line must cost at least this percentage.
    least_cost: float = 0
    # Its false sharing has true sharing beside it in some runs.
    may_be_mixed: bool = False


SILENT = Truth("none")
NOT_FALSE = Truth("not false")
HARMLESS = Truth("harmless")
# What a program must cost whose padded twin is much faster.
COSTLY = 20

# Builds a program if need be, and returns its command.
Program = Callable[[], list[str]]


def compiled(name: str, *command: str, arguments: tuple[str, ...] = ()) -> list[str]:
    output(*command, "-o", str(BUILT / name))
    return [str(BUILT / name), *arguments]


def truths() -> Iterator[tuple[Path, Truth, bool]]:
    """Each workload's source, and whether it has a padded twin."""
    with open(SHARED / "workloads/truth.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    for row in rows:
        cells = {key: [] if text == "-" else text.split(",") for key, text in row.items()}
        source = SHARED / "workloads" / row["file"]
        truth = Truth(row["verdict"], next(iter(cells["symbol"]), None), tuple(map(int, cells["offsets"])),
                      tuple(cells["fields"]), is_serial=source.stem in ("one_cpu", "phases"))
        yield source, truth, row["has_padded_twin"] == "yes"


def workloads() -> Iterator[tuple[str, Program, Truth]]:
    for source, truth, has_twin in truths():
        for build, flags in BUILDS.items():
            if not re.search(os.environ.get("BUILDS", ""), build):
                continue
            name, command = f"{source.stem}-{build}", [*flags, "-pthread", str(source)]
            named = replace(truth, where=None, fields=()) if "-s" in flags else truth
            yield name, partial(compiled, name, *command), named
            if has_twin:
                yield f"{name}-padded", partial(compiled, f"{name}-padded", *command, "-DPADDED"), SILENT


def sources(folder: str) -> Iterator[tuple[Path, dict[str, str]]]:
    with open(SHARED / folder / "truth.tsv") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            yield SHARED / folder / row["file"], row


def built(name: str, source: Path, twin: str | None = None, compiler: str = "gcc -O2") -> Program:
    """`twin` is the name of the setting that selects the fixed version of the program."""
    if source.suffix == ".rs":
        command = ["rustc", "--edition=2021", "-O", "-g", *([f"--cfg={twin.lower()}"] if twin else [])]
    else:
        driver, *flags = compiler.split()
        driver = driver if source.suffix == ".c" else {"gcc": "g++", "clang": "clang++"}[driver]
        command = [driver, *flags, "-g", "-pthread", "-fopenmp", *([f"-D{twin}"] if twin else [])]
    return partial(compiled, name, *command, str(source))


def with_twin(name: str, source: Path, truth: Truth, compiler: str = "gcc -O2") -> Iterator[tuple[str, Program, Truth]]:
    yield name, built(name, source, None, compiler), truth
    if "padded" in source.read_text().lower():
        yield f"{name}-padded", built(f"{name}-padded", source, "PADDED", compiler), HARMLESS


def hard_cases() -> Iterator[tuple[str, Program, Truth]]:
    for source, row in sources("hard-cases"):
        fields = tuple(re.findall(r"\w+", row["fields"]))
        truth = HARMLESS if row["expect"] == "harmless" else Truth(row["expect"], fields=fields, least_cost=COSTLY)
        yield from with_twin(f"hard-{source.stem}", source, truth)


def go(padding: int, *flags: str, name: str = "goroutines", arguments: tuple[str, ...] = ()) -> list[str]:
    folder = BUILT / f"{name}-{padding}-{len(flags)}"
    folder.mkdir(exist_ok=True)
    source = (OWN / f"{name}.go").read_text() + f"\nconst padding = {padding}\n"
    (folder / "main.go").write_text(source)
    output("go", "build", *flags, "-o", str(folder / name), str(folder / "main.go"))
    return [str(folder / name), *arguments]


def kinds_of_cost() -> Iterator[tuple[str, Program, Truth]]:
    """Programs in which the wait lands away from the shared line, is no cost at all, or has two causes."""
    costly, true = Truth("false", least_cost=COSTLY), Truth("true")
    for source, truth, compilers in [
        ("seq_cst_store.rs", costly, ["rustc"]),
        ("stats_under_lock.rs", costly, ["rustc"]),
        ("store_then_unlock.c", costly, ["gcc -O2", "gcc -O0", "clang -O3"]),
        ("heap_store_then_unlock.cc", costly, ["gcc -O2", "clang -O3"]),
        ("store_then_mfence.c", costly, ["gcc -O2", "clang -O3"]),
        ("stop_flag.c", costly, ["gcc -O2"]),
        ("busy_heartbeat.c", costly, ["gcc -O2", "clang -O3"]),
        ("crowd.c", costly, ["gcc -O2"]),
        ("cyclic_loop.c", costly, ["gcc -O3"]),
        ("shared_pointer.cc", Truth("mixed", least_cost=COSTLY), ["gcc -O2"]),
        ("paused_wait.c", HARMLESS, ["gcc -O2", "gcc -O0", "clang -O3"]),
        ("spin_loop_wait.rs", HARMLESS, ["rustc"]),
        ("read_lock.c", true, ["gcc -O2"]),
        ("guarded_data.c", true, ["gcc -O2", "clang -O3", "gcc -O2 -DSPIN"]),
    ]:
        for compiler in compilers:
            yield from with_twin(f"kind-{Path(source).stem}-{compiler.replace(' ', '')}", OWN / source, truth, compiler)
    for kind, truth in [("store", costly), ("moving", costly), ("locks", costly), ("one_lock", true)]:
        program = partial(go, name="go_sharing", arguments=(kind,))
        yield f"kind-go-{kind}", partial(program, 0), truth
        if truth == costly:
            yield f"kind-go-{kind}-padded", partial(program, 120), HARMLESS


def cargo(name: str, source: str, dependency: str, *arguments: str) -> list[str]:
    folder = BUILT / name
    folder.mkdir(exist_ok=True)
    (folder / "Cargo.toml").write_text(
        f'[package]\nname = "{source}"\nedition = "2021"\n[workspace]\n[dependencies]\n{dependency}\n'
        f'[[bin]]\nname = "{source}"\npath = "{OWN / source}.rs"\n[profile.release]\ndebug = true\n')
    output("cargo", "build", "--release", "--manifest-path", str(folder / "Cargo.toml"),
           "--target-dir", str(folder / "target"))
    return [str(folder / "target/release" / source), *arguments]


def published_queue() -> list[str]:
    return cargo("queue", "array_queue", 'crossbeam-queue = "=0.3.12"')


def unpadded_queue() -> list[str]:
    published_queue()
    metadata = output("cargo", "metadata", "--format-version=1", "--manifest-path", str(BUILT / "queue/Cargo.toml"))
    manifest = next(package["manifest_path"] for package in json.loads(metadata)["packages"]
                    if package["name"] == "crossbeam-queue")
    copy = BUILT / "crossbeam-queue"
    shutil.copytree(Path(manifest).parent, copy, dirs_exist_ok=True)
    source = copy / "src/array_queue.rs"
    source.write_text(re.sub(r"CachePadded(?:<(\w+)>|::new)", r"\1", source.read_text()))
    return cargo("unpadded-queue", "array_queue", f'crossbeam-queue = {{ path = "{copy}" }}')


def own_programs() -> Iterator[tuple[str, Program, Truth]]:
    for level in ("0", "2"):
        c, cpp = (["gcc", f"-O{level}", "-g", "-pthread"], ["g++", "-std=c++17", f"-O{level}", "-g", "-pthread"])
        rust = ["rustc", "--edition=2021", f"-Copt-level={level}", "-g"]
        for source, compiler, pad, truth in [
            ("worker_stats.cc", cpp, "-DPADDED", Truth("false", "heap")),
            ("mutexes.cc", cpp, "-DPADDED", Truth("false", "locks", (0, 40), ("orders", "stock"))),
            # Unoptimised, it is a blind spot.
            ("linked_list.c", [*c, "-O2"], "-DPADDED", Truth("false", "nodes", (0, 8), ("next", "stamp"))),
            ("scoped.rs", rust, "--cfg=padded", Truth("false", "stack", (0, 8))),
        ]:
            name, command = f"own-{Path(source).stem}-O{level}", [*compiler, str(OWN / source)]
            yield name, partial(compiled, name, *command), truth
            yield f"{name}-padded", partial(compiled, f"{name}-padded", *command, pad), SILENT
        for name, command, argument, truth in [
            (f"own-one_mutex-O{level}", [*cpp, str(OWN / "mutexes.cc")], "one", Truth("true", "locks")),
            (f"own-generated-O{level}", [*c, str(OWN / "generated.c")], "8", Truth("false", "slots", (0, 8))),
            (f"own-generated-O{level}-padded", [*c, str(OWN / "generated.c")], "128", SILENT),
            (f"own-neighbours-O{level}", [*c, str(OWN / "neighbours.c")], "", SILENT),
            (f"own-handover-O{level}", [*c, str(OWN / "handover.c")], "6000", NOT_FALSE),
        ]:
            yield name, partial(compiled, name, *command, arguments=(argument,)), truth
    yield "own-go", partial(go, 0), Truth("false", None, (0, 8))
    yield "own-go-stripped", partial(go, 0, "-ldflags=-s -w"), Truth("false", None, (0, 8))
    yield "own-go-padded", partial(go, 120), SILENT


def on_text(*command: str) -> list[str]:
    """The command runs on some 60 MB of varied lines, and its output is dropped."""
    text = BUILT / "text"
    if not text.exists():
        text.write_text("".join(f"{n * 7919 % 1000003} {n * n:x} line {n % 977}\n" for n in range(2_200_000)))
    return ["sh", "-c", 'exec "$@" >/dev/null', "sh", *(word.replace("TEXT", str(text)) for word in command)]


def real_programs() -> Iterator[tuple[str, Program, Truth]]:
    for version, locks, truth in [("0.8.17", "97", Truth("false", "LOCKS")), ("0.8.18", "67", SILENT)]:
        name = f"real-crossbeam-{version}"
        yield name, partial(cargo, name, "atomic_cell", f'crossbeam-utils = "={version}"', locks), truth
    yield "real-queue", published_queue, NOT_FALSE
    yield "real-queue-unpadded", unpadded_queue, Truth("false", fields=("head", "tail"), may_be_mixed=True)
    stress = ["stress-ng", "--quiet", "--cacheline", "2", "--cacheline-method", "atomicinc", "--timeout", "1"]
    yield "real-stress-ng", lambda: stress, Truth("false")
    for command in ["xz -T2 -0 -c TEXT", "zstd -T2 -7 -c TEXT", "pigz -p2 -c TEXT", "sort --parallel=2 -S1G TEXT",
                    r"rg -j2 -c \w{5}\s\w+9\s" + " TEXT" * 6]:
        yield f"real-{command.split()[0]}", partial(on_text, *command.split()), SILENT


def alarm(report: dict[str, Any], truth: Truth) -> str | None:
    forbidden = {"none": ("false-sharing", "true-sharing", "unknown"), "not false": ("false-sharing",)}
    for line in report["lines"]:
        is_costly = line["verdict"] == "false-sharing" and (line["cost_percent"] >= 10 or not line["minor"])
        if line["verdict"] in forbidden.get(truth.verdict, ()) or truth == HARMLESS and is_costly:
            return f"{line['verdict']} in {line['symbol'] or line['address']}, which costs {line['cost_percent']:.1f}%"
    return None


def miss(report: dict[str, Any], truth: Truth) -> str | None:
    if report["cannot_judge"] and not truth.is_serial:
        return str(report["cannot_judge"])
    if not any(program["judged"] for program in report["programs"]) and not truth.is_serial:
        return "it was too short to be judged"
    if truth.verdict not in ("false", "mixed", "true"):
        return None
    if not report["lines"]:
        return "nothing found"
    line = report["lines"][0]
    offsets = {access["offset"] for access in line["accesses"]}
    paths = [line["symbol"], line["type"], *(access["field"] for access in line["accesses"])]
    fields = {part for path in paths for part in re.findall(r"\w+", path or "")}
    verdict = "mixed" if line["mixed"] else line["verdict"].removesuffix("-sharing")
    names = {line["region"], (line["symbol"] or "").split("::")[-1]}
    for is_right, problem in [
        (verdict == truth.verdict or truth.may_be_mixed and verdict == "mixed", f"the verdict is {verdict}"),
        (line["cost_percent"] >= truth.least_cost, f"it costs {line['cost_percent']:.1f}%"),
        (truth.where is None or truth.where in names, f"it is in {sorted(names)}"),
        (offsets >= set(truth.offsets), f"the offsets are {sorted(offsets)}"),
        (fields >= set(truth.fields), f"the fields are {sorted(fields)}"),
    ]:
        if not is_right:
            return problem
    return None


def passes(name: str, program: Program, truth: Truth) -> bool:
    command, kept = program(), BUILT / "report.json"
    alarms: list[str] = []
    misses: list[str] = []
    for _ in range(RUNS):
        kept.unlink(missing_ok=True)
        result = run(PERCACHE, "c2c", "--sampler", SAMPLER, "--format", "json", "-o", str(kept), "--", *command)
        if result.returncode:
            raise RuntimeError(f"status {result.returncode}: {result.stderr[-600:]}")
        report = json.loads(kept.read_text())
        alarms += filter(None, [alarm(report, truth)])
        misses += filter(None, [miss(report, truth)])
    is_passed = not alarms and len(misses) <= RUNS // (10 if SAMPLER == "ptrace" else 20)
    if alarms or misses:
        print(f"{'note' if is_passed else 'FAIL'} {name}: {len(alarms)} alarms and {len(misses)} misses in {RUNS}: "
              f"{(alarms + misses)[0]}", flush=True)
    return is_passed


def main() -> None:
    """One at a time, unlike the other checks: each needs the CPUs to itself."""
    BUILT.mkdir(parents=True, exist_ok=True)
    cases = [case for case in [*workloads(), *hard_cases(), *kinds_of_cost(), *own_programs(), *real_programs()]
             if any(word in case[0] for word in sys.argv[1:] or [""])]
    failed = 0
    for name, program, truth in cases:
        try:
            failed += not passes(name, program, truth)
        except (RuntimeError, OSError, ValueError, KeyError) as error:
            failed += 1
            print(f"FAIL {name}: {error!r}", flush=True)
    print(f"false_sharing: {len(cases) - failed} passed, {failed} failed")
    sys.exit(1 if failed or not cases else 0)


if __name__ == "__main__":
    main()
