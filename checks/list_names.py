#!/usr/bin/env python3
"""On every described machine `list` names the events that perf names, and `stat -e` accepts them.

Metrics are left out. These differences are deliberate, and the first three go when percache is linked as `perf`:
- percache lists what cannot be opened here, and marks it "Unavailable" in `-j`. perf drops a table event whose PMU is
  absent, and a generic event that the CPU lacks.
- `cache` also picks the vendor's cache topics, and `pmu` leaves out the generic and tool events, which have
  categories of their own.
- The `idle-cycles-*` spellings count as deprecated, and perf's `-j` ignores `--deprecated`.
- perf's templates for raw events, and its `pmu//` for a PMU without events, are not names.
- Names are in lower case, and a table event has a bare name even if it lacks a description.
- An event of numbered boxes has one Unit without the number, except where the numbers are part of the PMU's name, as
  HiSilicon's are. perf gives each box for a sysfs event, and the table's pattern for a table event.
"""
import json
import re
from functools import cache, partial

from harness import PERCACHE, Check, linked, machines, main, pretend

SELECTORS = ["hw", "sw", "cache", "pmu", "l3*", "*miss*", "*cycles"]
GENERIC_TOPICS = {"legacy hardware", "legacy cache", "software", "tool"}
# Each event takes a descriptor on every CPU.
BATCH = 100
# A line of perf's `list --no-desc` is blank, a topic, or an event.
LINE = re.compile(r"|[^ ].*:|  \S+( OR \S+)?( +\[Kernel PMU event\])?")
TEMPLATE = re.compile(r"\[(Raw event descriptor|Hardware breakpoint)\]")

Entry = dict[str, str]


def listing(machine: str, program: str, *arguments: str) -> str:
    result = pretend(machine, program, "list", *arguments)
    if result.returncode:
        raise RuntimeError(f"{program} list {' '.join(arguments)}: {result.stderr}")
    return result.stdout


@cache
def entries(machine: str, program: str) -> list[Entry]:
    return json.loads(listing(machine, program, "-j"))


def events(machine: str, program: str) -> list[Entry]:
    return [entry for entry in entries(machine, program) if "Unit" in entry and is_name(entry.get("EventName", "//"))]


def is_name(text: str) -> bool:
    return not text.endswith("//") and not text.startswith("idle-cycles-")


def bare(name: str) -> str:
    """`pmu/NAME,term=?/` gives `name`."""
    return re.sub(r"^[^/]*/|[,/].*", "", name).lower()


def family(unit: str) -> str:
    """`hisi_sccl1_l3c0` and `hisi_sccl,l3c` are one family, as are `uncore_imc_0` and `uncore_imc`."""
    return re.sub(r"^(hisi_[a-z]+)\d+_(.*?)\d+$", r"\1,\2", re.sub(r"_\d+$", "", unit))


def same_sets(what: str, perfs: set[object], ours: set[object]) -> list[str]:
    return [f"{what}: only {program} has {len(extra)}, such as {sorted(map(str, extra))[:4]}"
            for program, extra in (("perf", perfs - ours), ("percache", ours - perfs)) if extra]


def unavailable(machine: str) -> set[str]:
    return {bare(entry["EventName"]) for entry in events(machine, PERCACHE) if "Unavailable" in entry}


def same_dump(machine: str, selector: str) -> list[str]:
    # perf's dump does not tell metrics from events, but its JSON does.
    metrics = {name for entry in entries(machine, "perf") if "MetricName" in entry
               for name in [entry["MetricName"], *entry.get("MetricGroup", "").split(";")]}
    metrics -= {entry["EventName"] for entry in events(machine, "perf")}
    topics = [(bare(entry["EventName"]), entry.get("Topic", "")) for entry in events(machine, "perf")]
    perfs, ours = ({bare(name) for name in listing(machine, program, "--raw-dump", selector).split()
                    if is_name(name) and name not in metrics} for program in ("perf", PERCACHE))
    if selector == "pmu":
        perfs -= {name for name, topic in topics if topic in GENERIC_TOPICS}
    if selector == "cache":
        perfs |= {name for name, topic in topics if topic.endswith("cache")}
    if not perfs and "*" not in selector:
        return [f"{selector}: perf listed nothing"]
    return same_sets(selector, {*perfs}, {*ours - (unavailable(machine) - perfs)})


def same_pairs(machine: str) -> list[str]:
    def pairs(found: list[Entry]) -> set[object]:
        return {(bare(entry["EventName"]), family(entry["Unit"])) for entry in found}

    perfs, ours = pairs(events(machine, "perf")), events(machine, PERCACHE)
    marked = pairs([entry for entry in ours if "Unavailable" in entry])
    return same_sets("-j", perfs, pairs(ours) - (marked - perfs)) if perfs else ["perf listed nothing"]


def same_names(machine: str) -> list[str]:
    return same_pairs(machine) + [problem for selector in SELECTORS for problem in same_dump(machine, selector)]


def same_when_linked(machine: str, selector: str, options: list[str]) -> list[str]:
    """Compares the events of `list --no-desc`, which is what programs parse, and requires each line to have a shape
    that perf's lines have."""
    def lines(program: str) -> list[str]:
        return pretend(machine, program, "list", "--no-desc", selector, options=options).stdout.splitlines()

    def names(found: list[str]) -> set[object]:
        first_words = (line.split()[0] for line in found if line.startswith(" ") and not TEMPLATE.search(line))
        return {bare(word) for word in first_words if not word.endswith("//")}

    perfs, ours = lines("perf"), lines(linked())
    odd_lines = [f"{selector}: perf has no line like {line!r}" for line in ours if not LINE.fullmatch(line)]
    return odd_lines + same_sets(selector, names(perfs), names(ours)) if perfs else [f"{selector}: perf listed nothing"]


def sysfs_spelling(machine: str) -> list[str]:
    """`bare` hides how a sysfs event is spelt, but a script that hands it to `-e` needs the PMU: `msr/tsc/`."""
    def from_json(program: str) -> set[object]:
        return {entry["EventName"] for entry in events(machine, program) if entry["Unit"] in ("msr", "power")}

    def from_dump(program: str) -> set[object]:
        return from_json("perf") & {*listing(machine, program, "--raw-dump", "msr").split()}

    if not from_dump("perf"):
        return ["perf listed no msr event"]
    return (same_sets("-j", from_json("perf"), from_json(PERCACHE))
            + same_sets("--raw-dump", from_dump("perf"), from_dump(PERCACHE)))


def accepted(machine: str) -> list[str]:
    names = sorted(set(listing(machine, PERCACHE, "--raw-dump", "pmu").split()))
    problems = [] if names else ["percache listed nothing"]
    for start in range(0, len(names), BATCH):
        batch = names[start:start + BATCH]
        result = pretend(machine, PERCACHE, "stat", "--format", "json", "-a", "-e", ",".join(batch), "true")
        if result.returncode:
            problems.append(f"status {result.returncode}: {result.stderr[:300]}")
            continue
        rows = json.loads(result.stderr[result.stderr.index('{"schema"'):].splitlines()[0])["rows"]
        shown = {bare(row["event"]) for row in rows}
        problems += [f"{name} has no row" for name in batch if bare(name) not in shown]
        problems += [f"{row['event']}: {row['reason']}" for row in rows if "supported" in row["status"]]
    return problems


def all_checks() -> dict[str, Check]:
    checks: dict[str, Check] = {f"{machine} names": partial(same_names, machine) for machine in machines()}
    for machine in machines():
        for selector in ("hw", "sw", "cache", "pmu"):
            checks[f"{machine} linked {selector}"] = partial(same_when_linked, machine, selector, [])
    checks["zen1 linked pmu for a user"] = partial(same_when_linked, "zen1", "pmu", ["--user"])
    checks["zen1 spelling of sysfs events"] = partial(sysfs_spelling, "zen1")
    for machine in ("zen1", "raptor-lake", "kunpeng920"):
        checks[f"{machine} accepted by stat"] = partial(accepted, machine)
    return checks


if __name__ == "__main__":
    main(all_checks())
