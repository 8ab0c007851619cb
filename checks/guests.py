#!/usr/bin/env python3
"""On real kernels in emulated machines, counts land in the right rows and agree with perf's.

A boot takes 10 to 20 s, so each guest boots once and runs all its steps. The checks read what the steps printed.
"""
import json
import re
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from harness import PERCACHE, ROOT, Check, difference, main, output, tool

Row = dict[str, Any]


@dataclass
class Guest:
    machine: str
    program: Callable[[Path], str]
    prelude: str
    steps: dict[str, str]
    lock: Lock = field(default_factory=Lock)
    files: dict[str, str] | None = None

    def boot(self) -> dict[str, str]:
        steps = (f"({step}\n) >'/out/{name}' 2>&1; echo $? >'/out/{name}.status'" for name, step in self.steps.items())
        with tempfile.TemporaryDirectory() as folder:
            results = Path(folder, "results")
            output(tool("guest"), self.machine, "--perf", "--with", self.program(Path(folder)), "--out", str(results),
                   "--timeout", "600", "--", "\n".join([self.prelude, *steps]))
            return {path.name: path.read_text() for path in results.iterdir()}

    def result(self, step: str) -> tuple[int, str]:
        with self.lock:
            if self.files is None:
                self.files = {}  # A boot that fails is not tried again for every check.
                self.files = self.boot()
        if not self.files:
            raise RuntimeError(f"guest {self.machine} did not run")
        return int(self.files[f"{step}.status"]), self.files[step]

    def text(self, step: str) -> str:
        status, text = self.result(step)
        if status:
            raise RuntimeError(f"{step} exited with {status}: {text[-600:]}")
        return text

    def objects(self, step: str) -> list[Row]:
        return [json.loads(line) for line in self.text(step).splitlines() if line.startswith("{")]

    def report(self, step: str) -> Row:
        return self.objects(step)[0]

    def rows(self, step: str) -> list[Row]:
        return self.report(step)["rows"]

    def counts(self, step: str) -> dict[str, float]:
        """By event, from `-j`, which perf has too."""
        return {row["event"]: float(row["counter-value"]) for row in self.objects(step)}


def expect(holds: bool, complaint: str) -> list[str]:
    return [] if holds else [complaint]


def show(figure: str) -> None:
    print(f"  {figure}\n", end="", flush=True)


def as_user(command: str) -> str:
    return f"su user -c {shlex.quote(command)}"


def script(*commands: str) -> str:
    return f"sh -ec {shlex.quote('; '.join(commands))}"


STAT = "percache stat --format json"

# Nothing else in the guest moves 777 bytes at a time, so these counts are exact even with -a.
WRITES = "-e syscalls:sys_enter_write --filter 'count == 777'"
GROUP = "-e '{syscalls:sys_enter_write,syscalls:sys_enter_read}' --filter 'count == 777'"
CGROUPS = "/sys/fs/cgroup"
L3_CPUS = [[0, 1], [2, 3], [4, 5], [6, 7]]


def writes(cpu: int, count: int, size: int = 777) -> str:
    return f"taskset -c {cpu} dd if=/dev/zero of=/dev/null bs={size} count={count} status=none"


def inside(cgroup: str, *commands: str) -> str:
    return script(f"echo $$ >{CGROUPS}/{cgroup}/cgroup.procs", *commands)


def paranoid(level: int) -> str:
    return f"sysctl -qw kernel.perf_event_paranoid={level}"


def hotplug(flags: str, comes_back: bool) -> str:
    online = "/sys/devices/system/cpu/cpu3/online"
    work = script(writes(3, 100), f"echo 0 >{online}", writes(2, 20), f"echo 1 >{online}" if comes_back else ":",
                  writes(6, 3))
    return f"{STAT} {flags} {work}; status=$?; echo 1 >{online}; exit $status"


# The flags, and whether the CPU comes back before the end.
HOTPLUGS = {
    "offline": (f"-a --per-cache {WRITES}", False),
    "offline and back": (f"-a --per-cache {WRITES}", True),
    "offline with a group": (f"-a --per-cache {GROUP}", False),
    "offline and back with a group": (f"-a --per-cache {GROUP}", True),
    "offline for a command": (f"--per-cache {GROUP}", False),
}
TWO_SIZES = script(writes(0, 40), writes(5, 17), writes(5, 300, size=5))
# Each cgroup skips a CPU of every socket, and the last writes are in none of them.
IN_CGROUPS = script(inside("web1", writes(0, 100), writes(3, 20), writes(6, 7)), inside("web2", writes(1, 31)),
                    inside("db", writes(4, 55)), writes(0, 1000))
FILL = "dd if=/dev/zero of=/dev/null bs=1M count=1 status=none"
GROW = "awk 'BEGIN { for (i = 0; i < 20000; i++) a[i] = i }'"

RECORDED = [f"-a {grouping} -e cpu-clock,cs" for grouping in
            ("--per-cache", "--per-cache=L1", "--per-cache=L2", "--per-cache=L3", "--per-core", "--per-node")]
RECORDED.append("-a --per-cache -e sched:sched_switch,cs")


def recorded(flags: str) -> str:
    return f"percache stat record -x, -o /tmp/data {flags} sleep 0.1 && echo perf: && perf stat -x, report -i /tmp/data"


def spinning(root: str, cgroup: str, cpus: str) -> str:
    """It is pinned before it joins the cgroup, so the cgroup never runs anywhere else."""
    return f"taskset -c {cpus} " + script(f"echo $$ >{root}/{cgroup}/cgroup.procs", "while :; do :; done")


NEIGHBOURS = "percache summary -a --neighbours --format json"
NOISY = "tenants/batch/noisy"


def noisy_neighbour(root: str, before: str = ":") -> str:
    """Beside a cgroup that wakes now and then on the same L3, and one that is busy on another."""
    waking = script(f"echo $$ >{root}/tenants/quiet/cgroup.procs", "while :; do sleep 0.2; done")
    return f"""mkdir -p {root}/{NOISY} {root}/tenants/quiet {root}/other
        {spinning(root, NOISY, "4,5")} & jobs=$!
        {spinning(root, "other", "0")} & jobs="$jobs $!"
        taskset -c 4,5 {waking} & jobs="$jobs $!"
        sleep 1; ({before}; taskset -c 7 {NEIGHBOURS} sleep 3); status=$?; kill $jobs; wait; exit $status"""


# It exists only for the middle of the run.
PASSING = script(f"mkdir {CGROUPS}/passing", "sleep 2", f"timeout 2 {spinning(CGROUPS, 'passing', '2')} || :",
                 f"rmdir {CGROUPS}/passing", "sleep 1")
CROWD = f"cd {CGROUPS} && mkdir $(seq 300) && ulimit -n 256 || exit"
VERSION_1 = "/tmp/perf_event"

# Under each placement, it prints its own CPUs, and then the counts of enough busy processes to use all of them.
PLACED = script("grep Cpus_allowed_list /proc/self/status",
                f"{STAT} --per-cache -e task-clock " + script(f"for job in 1 2 3 4; do {GROW} & done", "wait"))
PLACING = Guest("chiplet", lambda _: PERCACHE, "", {
    "place": f"percache place -r 2 --show-output --format json -o /out/report {PLACED} && cat /out/report"})

CHIPLET = Guest("chiplet", lambda _: PERCACHE, f"""
    mkdir {CGROUPS}/web1 {CGROUPS}/web2 {CGROUPS}/db {CGROUPS}/confined
    echo 2,3,6 >{CGROUPS}/confined/cpuset.cpus""", {
    "level 3": f"{paranoid(3)}; " + as_user("percache stat -e page-faults true"),
    "pinned root": f"{STAT} -a --per-cache {WRITES} {writes(5, 500)}",
    # percache is pinned too, or the command would start on some other CPU.
    "pinned user": f"{paranoid(2)}; " + as_user(f"taskset -c 5 {STAT} --per-cache -e page-faults,task-clock {GROW}"),
    "pinned user perf": f"{paranoid(2)}; " + as_user(f"taskset -c 5 perf stat -j -e page-faults {GROW}"),
    "threads": f"{paranoid(2)}; " + as_user(f"{STAT} --per-thread -e page-faults {script(GROW, FILL, ':')}"),
    "threads perf": f"{paranoid(2)}; " + as_user(f"perf stat -j -e page-faults {script(GROW, FILL, ':')}"),
    # The kernel's own trace says what was opened.
    "cpuset": f"""cd /sys/kernel/tracing; echo 1 >events/syscalls/sys_enter_perf_event_open/enable
        {inside("confined", f"{STAT} -A {WRITES} {script(writes(2, 11), writes(6, 22))}")}
        echo 0 >events/syscalls/sys_enter_perf_event_open/enable; cat trace""",
    "filter": f"percache stat -j {WRITES} {TWO_SIZES}",
    "filter perf": f"perf stat -j {WRITES} {TWO_SIZES}",
    "cgroup": f"{STAT} -a --per-socket {WRITES} -G web1 {IN_CGROUPS}",
    "cgroup names": f"{STAT} -a {WRITES} --for-each-cgroup db,web1 {IN_CGROUPS}",
    "cgroup regex": f"{STAT} -a {WRITES} --for-each-cgroup '^web[0-9]$' {IN_CGROUPS}",
    **{f"recorded {number}": recorded(flags) for number, flags in enumerate(RECORDED)},
    "neighbours": noisy_neighbour(CGROUPS),
    "neighbours passing": f"{NEIGHBOURS} {PASSING}",
    "neighbours as a user": f"{paranoid(2)}; " + as_user("percache summary --neighbours true"),
    "neighbours in a crowd": noisy_neighbour(CGROUPS, CROWD),
    "neighbours in version 1": f"""mkdir {VERSION_1}; mount -t cgroup -o perf_event none {VERSION_1} || exit
        {noisy_neighbour(VERSION_1)}""",
    **{name: hotplug(*how) for name, how in HOTPLUGS.items()},
})


def near(what: str, value: float, reference: float, tolerance: float) -> list[str]:
    error = value / reference - 1 if reference else float("inf")
    figure = f"{what}: {value:,.0f} against {reference:,.0f} ({error:+.2%})"
    show(figure)
    return expect(abs(error) <= tolerance, f"{figure}, beyond {tolerance:.0%}")


def refused_at_level_3() -> list[str]:
    status, text = CHIPLET.result("level 3")
    fixes = [line for line in text.splitlines() if line.endswith("sudo sysctl kernel.perf_event_paranoid=2")]
    return expect(status == 1 and len(fixes) == 1, f"status {status}: {text}")


def pinned_as_root() -> list[str]:
    found = [(row["cpus"], row["value"]) for row in CHIPLET.rows("pinned root")]
    show(f"chiplet, 500 writes on CPU 5, by L3: {[value for _, value in found]}")
    return difference([*zip(L3_CPUS, [0, 0, 500, 0])], [*found])


def placements_run_where_they_say() -> list[str]:
    *runs, report = PLACING.objects("place")
    lists = re.findall(r"Cpus_allowed_list:\s*(\S+)", PLACING.text("place"))
    problems = difference(["unpinned", "one-cpu", "one-cache", "spread", "one-node"],
                          [placement["name"] for placement in report["placements"]])
    for placement in report["placements"]:
        own = [run for run, cpus in zip(runs, lists) if cpu_numbers(cpus) == placement["cpus"]]
        used = [cpus for cpus in L3_CPUS
                if any(row["cpus"] == cpus and row["value"] for run in own for row in run["rows"])]
        planned = [cpus for cpus in L3_CPUS if set(cpus) & set(placement["cpus"])]
        show(f"chiplet, {placement['name']} on CPUs {placement['cpus']}: {len(own)} runs, on the L3s of {used}")
        is_right = len(own) == 3 and (used == planned or placement["name"] == "unpinned" and len(used) > 1)
        problems += expect(is_right and placement["caches"] == len(planned), f"{placement['name']} ran on {used}")
    return problems


def cpu_numbers(cpu_list: str) -> list[int]:
    ranges = [part.split("-") for part in cpu_list.split(",")]
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]


def pinned_as_user() -> list[str]:
    rows = CHIPLET.rows("pinned user")
    faults = [row["value"] for row in rows if row["event"].startswith("page-faults")]
    show(f"chiplet, a user's page faults on CPU 5, by L3: {faults}")
    # What was not counted is null, which is not 0.
    return (difference([(cpus, cpus != [4, 5], "counted") for cpus in L3_CPUS for _ in range(2)],
                       [(row["cpus"], row["value"] == 0, row["status"]) for row in rows])
            + near("chiplet, that row and perf's total", faults[2], sum(CHIPLET.counts("pinned user perf").values()), 0.1))


def threads_as_user() -> list[str]:
    faults = [(row["scope"].rsplit("-", 1)[0], row["value"]) for row in CHIPLET.rows("threads")]
    by_name = dict(faults)
    return (difference(["awk", "dd", "sh"], [*sorted(name for name, _ in faults)])
            + expect(by_name["awk"] > 2 * by_name["dd"] > 0, f"awk should fault far more than dd: {faults}")
            + near("chiplet, threads' page faults and perf's total", sum(by_name.values()),
                   sum(CHIPLET.counts("threads perf").values()), 0.1))


def confined_by_cpuset() -> list[str]:
    traced = re.findall(r"sys_perf_event_open\(.* cpu: (\w+)", CHIPLET.text("cpuset"))
    any_cpu = 0xffffffff
    opened = {int(cpu, 16) & any_cpu for cpu in traced} - {any_cpu}
    counted = [(row["scope"], row["value"]) for row in CHIPLET.rows("cpuset") if row["value"] != 0]
    return difference([2, 3, 6], [*sorted(opened)]) + difference([("CPU2", 11), ("CPU6", 22)], [*counted])


def perf_reads(step: str) -> list[str]:
    ours, theirs = (text.split() for text in CHIPLET.text(step).split("perf:"))
    return expect(len(ours) >= 4, f"too few rows: {ours}") + difference([*ours], [*theirs])


def filtered_tracepoint() -> list[str]:
    counts = [*CHIPLET.counts("filter perf").values(), *CHIPLET.counts("filter").values()]
    show(f"chiplet, a filtered tracepoint by perf and by percache: {counts}")
    return difference([57, 57], [*counts])


def chiplet_rows(step: str, key: str, expected: dict[str, int]) -> list[str]:
    return difference([*sorted(expected.items())], [*sorted((row[key], row["value"]) for row in CHIPLET.rows(step))])


def survives_hotplug(step: str) -> list[str]:
    report, flags = CHIPLET.report(step), HOTPLUGS[step][0]
    expected = [(cpus, count) for cpus, count in zip(L3_CPUS, [0, 120, 0, 3]) for _ in range(1 + (GROUP in flags))]
    said = any("offline" in note and re.search(r"\b3\b", note) for note in report["notes"])
    # A task's counters miss nothing while a CPU is away, so there is nothing to say of them.
    return (difference([*expected], [(row["cpus"], row["value"]) for row in report["rows"]])
            + expect(said or "-a" not in flags.split(), f"no note says that CPU 3 went offline: {report['notes']}"))


def rankings(step: str) -> dict[int, list[Row]]:
    """By the first CPU of each L3."""
    return {cache["cpus"][0]: cache["cgroups"] for cache in CHIPLET.report(step)["neighbours"]["rows"]}


def names_the_noisy_neighbour(step: str) -> list[str]:
    ranked = rankings(step)
    names = {cpu: [row["cgroup"] for row in rows] for cpu, rows in ranked.items()}
    first = ranked[4][0]
    show(f"chiplet, {step}: {first['cgroup']} used {first['cpus_used']:.3f} CPUs of its L3; all L3s: {names}")
    parents = {"tenants", "tenants/batch"} & {name for listed in names.values() for name in listed}
    said = any("most active" in note for note in CHIPLET.report(step)["notes"])
    return (difference([NOISY, "other"], [names[4][0], names[0][0]])
            + difference([4], [cpu for cpu, listed in names.items() if NOISY in listed])
            + expect(not parents, f"{parents} have no tasks of their own")
            + expect(0.7 < first["cpus_used"] < 1.05, f"one thread used {first['cpus_used']} CPUs")
            + expect(said == step.endswith("crowd"), "the note on descriptors is for a crowd alone"))


def passing_cgroup() -> list[str]:
    seen = [(cpu, row["time"]) for cpu, rows in rankings("neighbours passing").items()
            for row in rows if row["cgroup"] == "passing"]
    show(f"chiplet, a cgroup that was made, ran for up to 2 s and was removed, by L3: {seen}")
    return difference([(2, True)], [(cpu, 0.5 < time < 3) for cpu, time in seen])


def neighbours_refused() -> list[str]:
    status, text = CHIPLET.result("neighbours as a user")
    return expect(status == 1 and "sudo sysctl kernel.perf_event_paranoid=0" in text, f"status {status}: {text}")


def build_for_arm(folder: Path) -> str:
    output(tool("cargo-arm"), "build", "--manifest-path", f"{ROOT}/Cargo.toml", "--target-dir", f"{ROOT}/target")
    # The guest unpacks its files under emulation, where debug information costs seconds.
    program = str(folder / "percache")
    output("aarch64-linux-gnu-strip", "-o", program, f"{ROOT}/target/aarch64-unknown-linux-gnu/debug/percache")
    return program


def spin(cpu: int, turns: int) -> str:
    return f"taskset -c {cpu} awk 'BEGIN {{ for (i = 0; i < {turns}; i++) sum += i }}'"


# Uneven shares, so that scaling a CPU's count by the time on both cannot come out right.
MOVING = script(spin(0, 40_000), spin(1, 60_000), spin(0, 80_000))
# The PMU has six counters for instructions.
TOO_MANY = ",".join(["instructions:u"] * 10)

ARM = Guest("arm", build_for_arm, paranoid(2), {
    "instructions": f"percache stat -j -e instructions,instructions:u {MOVING}",
    "instructions perf": f"perf stat -j -e instructions,instructions:u {MOVING}",
    "multiplexed": as_user(f"{STAT} -A -e {TOO_MANY} {MOVING}"),
    "cache files": "ls /sys/devices/system/cpu/cpu0/cache/index*/",
    "caches": "for i in /sys/devices/system/cpu/cpu*/cache/index*; do echo $(cat $i/level $i/shared_cpu_list); done",
    "per cache": f"{STAT} --per-cache -e instructions:u {MOVING}",
    "large group": f"percache stat -e '{{{TOO_MANY}}}' true",
})


def instructions_as_perf() -> list[str]:
    ours, perfs = ARM.counts("instructions"), ARM.counts("instructions perf")
    return [problem for event in ("instructions", "instructions:u")
            for problem in near(f"arm, {event} by percache and by perf", ours[event], perfs[event], 0.02)]


def multiplexed_sums() -> list[str]:
    rows, whole = ARM.rows("multiplexed"), ARM.counts("instructions")["instructions:u"]
    by_cpu = [[row["value"] or 0 for row in rows if row["scope"] == cpu] for cpu in ("CPU0", "CPU1")]
    sums = [sum(values) for values in zip(*by_cpu)]
    return (difference([10], [len(sums)])
            + expect(all(0 < row["coverage"] < 0.9 for row in rows), "some row was not multiplexed")
            + expect(min(map(min, by_cpu)) > whole / 5, f"the command did not show on both CPUs: {by_cpu}")
            + near("arm, the worst of 10 multiplexed sums and the plain count",
                   max(sums, key=lambda total: abs(total - whole)), whole, 0.05))


def caches_without_sizes() -> list[str]:
    caches = {(int(level), cpus) for level, cpus in map(str.split, ARM.text("caches").splitlines())}
    last = max(caches)[0]
    expected = sorted((last, int(re.split("[-,]", cpus)[0]), False) for level, cpus in caches if level == last)
    rows = ARM.rows("per cache")
    return (expect(not {"size", "id"} & set(ARM.text("cache files").split()), "this guest now has sizes or IDs")
            + difference([*expected], [tuple(map(row["cache"].get, ("level", "first_cpu", "id_reported")))
                                       for row in rows])
            + near("arm, the sum over caches and the plain count", sum(row["value"] for row in rows),
                   ARM.counts("instructions")["instructions:u"], 0.02))


def group_too_large() -> list[str]:
    status, text = ARM.result("large group")
    said = all(words in " ".join(text.split()) for words in ("group", "counters", ":W"))
    return expect(status == 1 and said, f"status {status}: {text}")


CHECKS: dict[str, Check] = {
    # The first two start both guests at once.
    "arm instructions": instructions_as_perf,
    "chiplet pinned as root": pinned_as_root,
    "chiplet pinned as a user": pinned_as_user,
    "chiplet refusal at level 3": refused_at_level_3,
    "chiplet threads as a user": threads_as_user,
    "chiplet placements": placements_run_where_they_say,
    "chiplet cpuset": confined_by_cpuset,
    "chiplet filtered tracepoint": filtered_tracepoint,
    "chiplet cgroup per socket": partial(chiplet_rows, "cgroup", "scope", {"S0": 120, "S1": 7}),
    "chiplet cgroups by name": partial(chiplet_rows, "cgroup names", "cgroup", {"db": 55, "web1": 127}),
    "chiplet cgroups by regex": partial(chiplet_rows, "cgroup regex", "cgroup", {"web1": 127, "web2": 31}),
    **{f"chiplet {step}": partial(names_the_noisy_neighbour, step)
       for step in ("neighbours", "neighbours in a crowd", "neighbours in version 1")},
    "chiplet neighbours that come and go": passing_cgroup,
    "chiplet neighbours refused to a user": neighbours_refused,
    **{f"chiplet CPU {step}": partial(survives_hotplug, step) for step in HOTPLUGS},
    **{f"chiplet perf reads {flags}": partial(perf_reads, f"recorded {number}") for number, flags in enumerate(RECORDED)},
    "arm multiplexing": multiplexed_sums,
    "arm caches without sizes": caches_without_sizes,
    "arm group too large": group_too_large,
}

if __name__ == "__main__":
    main(CHECKS)
