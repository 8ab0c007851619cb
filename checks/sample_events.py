#!/usr/bin/env python3
"""`mem record` and `c2c record` open what perf opens on each described machine, and both perfs read their files."""
import re
import signal
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import PERCACHE, SHARED, Check, difference, machines, main, opens, output, perf, pretend, run

# The bits of sample_type that say which event a sample is of. Either form will do.
IDENTITY = 1 << 6 | 1 << 16
# With -g on arm64, perf asks for the link register, which an SPE trace never gives.
USER_REGISTERS = 1 << 12
SPE_JITTER = 1 << 16
FLAGS = {"inherit", "exclude_user", "exclude_kernel", "freq", "enable_on_exec"}
TRACKING = {"mmap2", "mmap_data", "comm", "task"}
# SPE cannot show contention here, so `c2c` takes the timer unless it is told otherwise.
BLIND = {"kunpeng920"}
LINES = ["c2c record", "mem record"]
# The flags are tried on one machine of each kind.
KINDS = ["raptor-lake", "zen4", "neoverse-n1", "power9"]
LINES_WITH_FLAGS = ["mem -t load record --ldlat 64", "mem -t store record -p --data-page-size",
                    "c2c record -u -- -g -c 5000", "c2c record -k -- -a", "mem record -C 1"]


def opened(machine: str, program: str, line: str, options: tuple[str, ...] = ()) -> list[dict[str, str]] | None:
    """`None` if the recorder fails."""
    with tempfile.TemporaryDirectory() as folder:
        log, words = Path(folder, "log"), line.split()
        position = words.index("record") + 1
        words[position:position] = ["-o", f"{folder}/perf.data"]
        if machine in BLIND and program == PERCACHE:
            words[position:position] = ["--sampler", "hardware"]
        result = pretend(machine, program, *words, "true", options=["--log", str(log), *options])
        # perf tries the kernel out on itself, and with events that take no samples.
        calls = [call for call in opens(log.read_text().splitlines()) if call["pid"] != "0" and call["period"] != "0"]
        return None if result.returncode else [call for call in calls if "error" not in call]


def samplers(calls: list[dict[str, str]]) -> list[object]:
    configs = {call["id"]: call["config"] for call in calls}
    return [*sorted({(call["pmu"], call["config"], call["config1"], call["config2"], int(call["cpu"]), call["pid"] == "-1",
                    configs.get(call["leader"], ""), call["period"], call["precise"],
                    hex(int(call["sample_type"], 16) & ~IDENTITY & ~USER_REGISTERS), " ".join(sorted(FLAGS & set(call["flags"].split(",")))))
                     for call in calls if call["pmu"] != "software"})]


def as_intended(call: dict[str, str], line: str) -> dict[str, str]:
    """One of perf's events, with the changes that docs/internals/formats.md gives."""
    has_both_kinds = " -t " not in line
    if call["config"] == "0x8203" or call["config"] == "0x5d0" and has_both_kinds:
        return {**call, "precise": min(call["precise"], "2")}
    if call["pmu"].startswith("arm_spe") and line.startswith("c2c"):
        period = call["period"] if " -c " in line else "16384"
        return {**call, "config": hex(int(call["config"], 16) | SPE_JITTER), "config2": "0x0", "period": period}
    return call


def tracked_cpus(calls: list[dict[str, str]], flags: set[str]) -> set[str]:
    return {call["cpu"] for call in calls if flags <= set(call["flags"].split(","))}


def same_events(machine: str, line: str) -> list[str]:
    own = opened(machine, PERCACHE, line)
    if "--ldlat" in line and machine.startswith(("zen", "power")):
        return [] if own is None else ["--ldlat was taken by a CPU that has no threshold"]
    expected = opened(machine, "perf", line)
    if machine.startswith("zen") and (expected is None or " -u" in line or " -k" in line):
        # perf has no event for one kind of access on AMD, and does not ask for the software filter.
        wanted = "0x1" if " -u" in line or " -k" in line else "0x0"
        found = {(call["pmu"], call["config2"]) for call in own or [] if call["pmu"] != "software"}
        return difference([{("ibs_op", wanted)}], [found])
    if own is None or expected is None:
        return [f"{'percache' if own is None else 'perf'} failed"]
    unwatched = [f"CPU {cpu} does not report {sorted(flags)}" for flags in (TRACKING, {"context_switch"})
                 for cpu in tracked_cpus(expected, flags) - tracked_cpus(own, flags)]
    return difference(samplers([as_intended(call, line) for call in expected]), samplers(own)) + unwatched


def ordinary_user(machine: str) -> list[str]:
    calls = opened(machine, PERCACHE, "c2c record", ("--user",)) or []
    hardware = [call for call in calls if call["pmu"] != "software" and "exclude_kernel" in call["flags"]]
    return [] if hardware else ["no hardware event was opened for user space"]


def perf_reads_header(machine: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        pretend(machine, PERCACHE, "c2c", "record", "-o", f"{folder}/perf.data", "true")
        header = output(perf(), "report", "--header-only", "-I", "-i", f"{folder}/perf.data")
        statistics = output(perf(), "c2c", "report", "--stats", "-i", f"{folder}/perf.data")
    wanted = ["# arch :", "# cpuid :", "# event : name =", "# node0 cpu list", "Total records"]
    return [f"perf printed no '{text}'" for text in wanted if text not in header + statistics]


def every_option() -> list[str]:
    """Each is taken or refused by name, and none is unknown."""
    problems = []
    for match in re.finditer(r"^ +(?:-(\w), )?(--[\w-]+)( <)?", run(perf(), "record", "-h").stderr, re.MULTILINE):
        letter, name, has_value = match.groups()
        for flag in [name, *([f"-{letter}"] if letter else [])]:
            words = [PERCACHE, "c2c", "record", "--dry-run", "--", flag, *(["1"] if has_value else []), "true"]
            result = pretend("skylake-sp", *words)
            if "unexpected argument" in result.stderr or result.returncode not in (0, 2):
                problems.append(f"{flag}: {result.stderr.strip()}")
            elif result.returncode and not any(text in result.stderr for text in (name, flag, "unknown event", "'1'")):
                problems.append(f"{flag} was refused without its name: {result.stderr.strip()}")
    return problems


def samples_read(reader: str, path: str) -> int:
    return len(output(reader, "script", "-i", path, "-G", "-F", "tid,ip").splitlines())


def perf_reads(reader: str, flags: str) -> list[str]:
    """On this kernel. Each view must work, and `script` must give every sample."""
    program = perf() if reader == "7.3" else "perf"
    with tempfile.TemporaryDirectory() as folder:
        path, workload = f"{folder}/perf.data", f"{folder}/counters"
        output("gcc", "-O2", "-pthread", "-o", workload, str(SHARED / "workloads/atomic_counters.c"))
        line = f"{PERCACHE} {flags} -- sh -c 'ls -l /usr/bin; {workload}'"
        result = run("sh", "-c", f"{line} > {path}" if "-o -" in flags else f"cd {folder}; {line}")
        count = re.search(r"Recorded ([\d,]+)", result.stderr)
        if not count:
            return [result.stderr]
        views = ["report --stdio"] + (["mem report -D", "c2c report --stdio"] if "-e" in flags and "-o -" not in flags else [])
        for view in views:
            output(program, *view.split(), "-i", path)
        return difference([int(count[1].replace(",", ""))], [samples_read(program, path)])


def perf_reads_killed(reader: str) -> list[str]:
    program = perf() if reader == "7.3" else "perf"
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/perf.data"
        words = [PERCACHE, "c2c", "record", "-e", "page-faults", "-c", "1", "-z", "-o", path, "cat"]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as recorder:
            time.sleep(2)
            recorder.send_signal(signal.SIGKILL)
            recorder.wait()
        output(program, "c2c", "report", "--stats", "-i", path)
        own = len(output(PERCACHE, "mem", "report", "-D", "-q", "-i", path).splitlines())
        return difference([own], [samples_read(program, path)]) if own else ["the file has no sample"]


RECORDINGS = ["mem record -e page-faults -d -c 1", "c2c record -e page-faults -c 1 -m 1 -g -z",
              "c2c record -e page-faults,minor-faults -a", "mem record -e page-faults -c 1 -o -",
              "c2c record --sampler timer", "c2c record --sampler timer -z -o -", "c2c record --sampler ptrace"]

CHECKS: dict[str, Check] = {
    "options": every_option,
    **{f"{machine}: {line}": partial(same_events, machine, line) for machine in machines()
       for line in LINES + (LINES_WITH_FLAGS if machine in KINDS else [])},
    **{f"{machine}: ordinary user": partial(ordinary_user, machine) for machine in machines()},
    **{f"{machine}: header": partial(perf_reads_header, machine) for machine in machines()},
    **{f"perf {reader} reads {flags}": partial(perf_reads, reader, flags) for reader in ("7.3", "6.1") for flags in RECORDINGS},
    **{f"perf {reader} reads a killed recorder's file": partial(perf_reads_killed, reader) for reader in ("7.3", "6.1")},
}

if __name__ == "__main__":
    main(CHECKS)
