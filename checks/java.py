#!/usr/bin/env python3
"""Runs Java programs with known sharing, and their twins, on each JDK and collector. It needs two idle CPUs.

JAVA_HOMES lists the JDKs, with colons between them; the default is the one on PATH. RUNS is the number of runs of each
case, of which nine in ten must pass, and no twin may ever fail the gate. SAMPLER can be `ptrace`. A case is run if its
name, such as `Stripes/21/Serial` or `Stripes-twin/21/Serial`, matches one of the arguments, which are regular expressions.

The two programs in `shared` run under every setting. The others run under every JDK and every collector, but not
under each pair of them, unless ALL is set.

Only the recording needs idle CPUs. `--record` stops after it, and `--judge` judges the recordings that it left in
target/checks/java/runs.
"""
import argparse
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import PERCACHE, ROOT, SHARED, output, run

RUNS = int(os.environ.get("RUNS", "1"))
SAMPLER = os.environ.get("SAMPLER", "timer")
BUILT = ROOT / "target/checks/java"
RECORDINGS = BUILT / "runs"
OWN = ROOT / "checks/java"
FOREIGN_ADVICE = re.compile(r"alignas|Alignas|repr\(|CachePadded|struct\b|aligned_alloc|`-g`")


@dataclass
class Truth:
    """`fields` are regular expressions, each of which some field must match. `lines` default to those marked `access`."""
    name: str
    fields: list[str]
    advice: str
    lines: tuple[int, ...] = ()
    verdict: str = "false-sharing"
    flags: tuple[str, ...] = ()

    def source(self) -> Path:
        return next(path for folder in (OWN, SHARED / "java") if (path := folder / f"{self.name}.java").exists())

    def places(self) -> set[str]:
        marked = [number for number, line in enumerate(self.source().read_text().splitlines(), 1) if line.endswith("// access")]
        return {f"{self.name}.java:{line}" for line in self.lines or marked}


GIVEN = [
    Truth("Positions", [r"Positions\$Queue\.put", r"Positions\$Queue\.taken"], "@Contended", (6, 7)),
    Truth("Stripes", [r"int\[32\]", r"int\[33\]"], "apart", (8,)),
]
FURTHER = [
    Truth("Statics", [r"Statics\.sent", r"Statics\.received"], "static"),
    Truth("Atomics", [r"AtomicLong\.value"], "subclass"),
    Truth("Handles", [r"Handles\$Ring\.head", r"Handles\$Ring\.tail"], "@Contended"),
    Truth("Updaters", [r"Updaters\$Stats\.hits", r"Updaters\$Stats\.misses"], "@Contended"),
    Truth("Slots", [r"long\[9000[02]\]", r"long\[9000[13]\]"], "apart"),
    Truth("Workers", [r"Workers\$Tally\.count"], "@Contended", flags=("-Xmn32m",)),
    Truth("Locks", [r"Object\.\(header\)"], "lock"),
    Truth("Cards", [r"\(card table\)"], "UseCondCardMark"),
    Truth("Shared", [r"Shared\$Padded\.value"], "LongAdder", verdict="true-sharing"),
    Truth("Chase", [r"Chase\$Node\.next"], "primitive"),
]


@dataclass
class Case:
    name: str
    truth: Truth
    is_twin: bool
    command: list[str]

    def tool(self) -> str:
        return "mem" if self.truth.name == "Chase" else "c2c"

    def recordings(self) -> list[Path]:
        return [RECORDINGS / f"{self.name.replace('/', '-')}-{number}.data" for number in range(RUNS)]


def jdks() -> dict[int, Path]:
    """The `bin` folder of each JDK, by its release."""
    javac = shutil.which("javac")
    folders = [Path(home) / "bin" for home in os.environ.get("JAVA_HOMES", "").split(":") if home]
    folders = folders or ([Path(javac).resolve().parent] if javac else [])
    found = {re.search(r'JAVA_VERSION="(\d+)', ((folder / "java").resolve().parents[1] / "release").read_text()): folder for folder in folders}
    return {int(match[1]): folder for match, folder in found.items() if match}


def compile_all(oldest: Path) -> None:
    sources = [*OWN.glob("*.java"), *(SHARED / "java").glob("*.java")]
    stamp = BUILT / "Pair.class"
    if not stamp.exists() or any(source.stat().st_mtime > stamp.stat().st_mtime for source in OWN.glob("*.java")):
        output(str(oldest / "javac"), "-d", str(BUILT), *map(str, sources))


def settings(release: int) -> dict[str, list[str]]:
    named = {name: [f"-XX:+Use{name}GC"] for name in ("G1", "Parallel", "Serial")}
    if release >= 25:
        named |= {f"{name}-compact": [*flags, "-XX:+UseCompactObjectHeaders"] for name, flags in named.items()}
    return named | {"G1-wide": ["-XX:+UseG1GC", "-XX:-UseCompressedOops"]}


def cases(found: dict[int, Path]) -> Iterator[Case]:
    for number, truth in enumerate([*(GIVEN if SHARED.exists() else []), *FURTHER]):
        for turn, (release, folder) in enumerate(found.items(), number):
            usable = [(name, flags) for name, flags in settings(release).items() if truth.name != "Cards" or "G1" not in name]
            for name, flags in usable if truth in GIVEN or "ALL" in os.environ else [usable[turn % len(usable)]]:
                java = [str(folder / "java"), *flags, *truth.flags, "-cp", str(BUILT)]
                yield Case(f"{truth.name}/{release}/{name}", truth, False, [*java, truth.name])
                if truth.name != "Chase":
                    twin = ["-XX:+UseCondCardMark", truth.name] if truth.name == "Cards" else [truth.name, "apart"]
                    yield Case(f"{truth.name}-twin/{release}/{name}", truth, True, [*java, *twin])


def wrong_names(truth: Truth, fields: set[str], sources: set[str], fix: str) -> list[str]:
    problems = [f"no field is {wanted}: {fields}" for wanted in truth.fields if not any(re.fullmatch(wanted, it) for it in fields)]
    # Each field has a line of its own, where there are as many lines as fields.
    if len(sources & truth.places()) < min(len(truth.fields), len(truth.places())):
        problems.append(f"the lines are {sources}, not {truth.places()}")
    if truth.advice not in fix or FOREIGN_ADVICE.search(fix):
        problems.append(f"the advice is: {fix}")
    return problems


def judge_sharing(truth: Truth, report: dict[str, Any]) -> list[str]:
    lines = report["lines"]
    if not lines or lines[0]["verdict"] != truth.verdict:
        return [f"the verdicts are {[line['verdict'] for line in lines]} ({report.get('cannot_judge')})"]
    busy = [access for access in lines[0]["accesses"] if access["samples"] * 20 >= lines[0]["samples"]]
    fields, sources = ({access[key] for access in lines[0]["accesses"] if access[key]} for key in ("field", "source"))
    problems = wrong_names(truth, fields, sources, lines[0]["fix"] or "")
    problems += [f"{access['field']} is put at {access['source']}" for access in busy
                 if access["writes"] and access["source"] not in truth.places()]
    # Several objects can take several lines, but one object that moves is one finding.
    if len(truth.fields) > 1 and sum(fields & {access["field"] for access in line["accesses"]} != set() for line in lines) > 1:
        problems.append("the finding is split")
    return problems


def record(case: Case) -> None:
    for path in case.recordings():
        path.unlink(missing_ok=True)
        output(PERCACHE, case.tool(), "record", "--sampler", SAMPLER, "-o", str(path), "--", *case.command)


def problems_in(case: Case, recording: Path) -> list[str]:
    report = (PERCACHE, case.tool(), "report", "-i", str(recording), "--format", "json")
    if case.tool() == "mem":
        first = json.loads(output(*report))["findings"][0]
        fields = {field if "$" in field else f"{first['object']}.{field}" for field in first["fields"]}
        return wrong_names(case.truth, fields, {first["source"]}, first["fix"] or "")
    gate = run(*report, "--fail-on", "false-sharing" if case.is_twin else case.truth.verdict)
    if case.is_twin:
        return [f"the gate exits with {gate.returncode}: {gate.stderr}"] if gate.returncode else []
    return judge_sharing(case.truth, json.loads(gate.stdout)) + ["it passes the gate"] * (gate.returncode == 0)


def judge(case: Case) -> bool:
    def attempt(recording: Path) -> list[str]:
        try:
            return problems_in(case, recording)
        except (RuntimeError, ValueError, KeyError, IndexError) as error:
            return [repr(error)]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        misses = {path: problems for path, problems in zip(case.recordings(), pool.map(attempt, case.recordings())) if problems}
    for path, problems in misses.items():
        print(f"miss {path.name}: {'; '.join(problems)}")
    passes = len(misses) * 10 <= RUNS and not (case.is_twin and misses)
    print(f"{'ok  ' if passes else 'FAIL'} {case.name}: {RUNS - len(misses)} of {RUNS}", flush=True)
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--record", action="store_true")
    steps.add_argument("--judge", action="store_true")
    arguments, found = parser.parse_args(), jdks()
    if not found:
        sys.exit("java: no JDK is on PATH or in JAVA_HOMES")
    chosen = [case for case in cases(found) if any(re.search(name, case.name) for name in arguments.names)]
    if not chosen:
        sys.exit("java: no case has such a name")
    if not arguments.judge:
        compile_all(found[min(found)])
        RECORDINGS.mkdir(exist_ok=True)
        for case in chosen:
            record(case)
    if not arguments.record:
        passed = sum(map(judge, chosen))
        print(f"java: {passed} passed, {len(chosen) - passed} failed")
        sys.exit(passed < len(chosen))


if __name__ == "__main__":
    main()
