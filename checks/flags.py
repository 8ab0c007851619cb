#!/usr/bin/env python3
"""Each option in `perf stat -h` and `perf list -h`, in each spelling, has its effect or is refused by name."""
import json
import re
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import PERCACHE, Check, main, opens, perf, pretend, run

REFUSED = {
    "stat": {
        "--iostat": "",
        "--record-tpebs": "",
        "--smi-cost": "",
        "--tpebs-mode": "mean",
    },
    "list": {},
}


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    opened: list[dict[str, str]]
    files: dict[str, str]

    def each(self, key: str) -> set[str]:
        return {call[key] for call in self.opened}

    def all_have(self, flag: str) -> bool:
        return {flag in flags.split(",") for flags in self.each("flags")} == {True}


Test = Callable[[Outcome], object]


@dataclass
class Case:
    """`script` runs in an empty folder. `[@ VALUE]` stands for the option, and `$P` for `percache stat` or `list`.

    `effect` must hold with the option and must not hold without it. An option that only restates the default has
    its opposite before it.
    """
    script: str
    effect: Test
    machine: str | None = "zen1"


def says(pattern: str) -> Test:
    return lambda outcome: re.search(pattern, outcome.err, re.MULTILINE)


def prints(pattern: str) -> Test:
    return lambda outcome: re.search(pattern, outcome.out, re.MULTILINE)


def writes(name: str, pattern: str) -> Test:
    return lambda outcome: re.search(pattern, outcome.files.get(name, ""), re.MULTILINE)


def rows(label: str, count: int) -> Test:
    return lambda outcome: len(re.findall(f"^{label},", outcome.err, re.MULTILINE)) == count


def grouping(label: str, count: int) -> Case:
    return Case("$P -x, -a [@] -e cycles true", rows(label, count))


def attached(outcome: Outcome) -> bool:
    return outcome.each("pid") == {outcome.out.strip()}


def unscaled(outcome: Outcome) -> bool:
    """Under `pretend`, an event counts its logged rate in a whole run."""
    return int(outcome.err.split(",")[0]) < 0.9 * int(outcome.opened[0]["rate"])


ATTACH = "sleep 9 >/dev/null 2>&1 & echo $!; $P -e cycles [@ $!] true; status=$?; kill $!; exit $status"
MULTIPLEXED = "r1,r2,r3,r4,r5,r6,r7,r8,r9,ra"
# Enables the counters and waits for the answer, which never comes without the option.
CONTROLLED = "timeout 1 sh -c 'echo enable >ctl; head -c3 ack >answer'; true"

STAT = {
    "--metrics": Case("$P [@ l2_miss_ratio] -e cs true", says(r"# +[\d.]+ l2_miss_ratio")),
    "--metric-only": Case("$P -x, [@] -M insn_per_cycle true", says(r"^instructions  insn_per_cycle,\n[\d.]+,$")),
    "--metric-no-group": Case("$P [@] -M insn_per_cycle true", lambda o: o.each("leader") == {"0"}),
    "--metric-no-merge": Case("$P -x, [@] -M l1d_mpki,l2_mpki true", says(r",instructions,(?s:.*),instructions,")),
    "--metric-no-threshold": Case("$P -j [@] -M tma_retiring true", lambda o: "heavy" not in o.err, "sapphire-rapids"),
    "--topdown": Case("$P [@] true", says(r"^ +%  tma_backend_bound"), "skylake-sp"),
    "--td-level": Case("$P --topdown [@ 2] true", says("tma_memory_bound"), "skylake-sp"),
    "--transaction": Case("$P [@] true", says("tsx_transactional_cycles"), "skylake-sp"),
    "--all-cpus": Case("$P [@] -e cycles true", lambda o: o.each("pid") == {"-1"} and len(o.each("cpu")) == 96),
    "--cpu": Case("$P [@ 1,4-5] -e cycles true", lambda o: o.each("cpu") == {"1", "4", "5"}),
    "--pid": Case(ATTACH, attached),
    "--tid": Case(ATTACH, attached),
    "--cgroup": Case("$P -a -e cycles [@ /] true", lambda o: o.all_have("cgroup")),
    "--for-each-cgroup": Case("$P -a -e cycles,cs [@ /] true", lambda o: o.all_have("cgroup")),
    "--no-inherit": Case("$P [@] -e cycles true", lambda o: o.opened and not o.all_have("inherit")),
    # The program's moves between CPUs show only in its system calls, which `pretend` would swallow.
    "--affinity": Case("strace -o calls -e trace=sched_setaffinity $P --no-affinity [@] -a -e cs true",
                       writes("calls", "^sched_setaffinity"), None),

    "--event": Case("$P -e r1b [@ r1a] true", lambda o: o.each("config") == {"0x1a", "0x1b"}),
    "--detailed": Case("$P -o plain true; cp $PRETEND_LOG before; : >$PRETEND_LOG; $P [@] true",
                       lambda o: len(o.opened) > len(o.files["before"].splitlines())),
    "--null": Case("$P [@] true", lambda o: not o.opened and "elapsed" in o.err),
    "--all-kernel": Case("$P [@] -e cycles true", lambda o: o.all_have("exclude_user")),
    "--all-user": Case("$P [@] -e cycles true", lambda o: o.all_have("exclude_kernel")),
    # The software events are clocks, which measure the command's time on that kind of core.
    "--cputype": Case("$P [@ atom] -e cycles true", lambda o: o.each("pmu") - {"software"} == {"cpu_atom"},
                      "raptor-lake"),
    "--pmu-filter": Case("$P -a [@ uncore_imc_1] -e unc_m_cas_count_rd true",
                         lambda o: o.each("pmu") == {"uncore_imc_1"}, "raptor-lake"),
    # The kernel applies a filter, so this one needs a real tracepoint.
    "--filter": Case("$P -x, -e syscalls:sys_enter_write [@ 'count == 777'] "
                     "dd if=/dev/zero of=/dev/null bs=777 count=12", rows("12", 1), None),

    "--delay": Case("$P -x, [@ 400] -e page-faults sh -c 'ls; exec sleep 0.6'", rows(r"\d", 1), None),
    "--interval-print": Case("$P -x, [@ 20] -e cycles sleep 0.3", says(r"^ *0\.\d{9},\d+,,cycles.*\n *0\.\d{9},")),
    "--interval-count": Case("$P -x, -I 20 [@ 3] -e cycles sleep 0.5", rows(r" *0\.\d{9}", 3)),
    # `script` supplies the terminal that this needs.
    "--interval-clear": Case('script -qec "$P -I 20 [@] -e cycles sleep 0.1" /dev/null', prints(r"\x1b\[2J")),
    "--summary": Case("$P -x, -I 20 [@] -e cycles sleep 0.1", rows(" *summary", 1)),
    "--no-csv-summary": Case("$P -x, -I 20 --summary [@] -e cycles sleep 0.1", says(r"^\d+,,cycles")),
    "--repeat": Case("$P [@ 3] -e cycles echo ran", lambda o: o.out == "ran\n" * 3 and "+-" in o.err),
    "--table": Case("$P -r 3 [@] -e cycles true", lambda o: len(re.findall(r"\([-+]\d+\.\d+\)", o.err)) == 3),
    "--timeout": Case("$P [@ 50] -e cycles sh -c 'sleep 0.5 & wait; echo finished'; true",
                      lambda o: not o.out and "cycles" in o.err),
    "--control": Case(f'mkfifo ctl ack; $P -x, [@ fifo:ctl,ack -D -1] -e cycles sh -c "{CONTROLLED}"',
                      lambda o: o.files.get("answer") == "ack" and rows(r"[1-9]\d*", 1)(o)),
    "--pre": Case("$P [@ 'echo hook'] -e cycles echo ran", lambda o: o.out == "hook\nran\n"),
    "--post": Case("$P [@ 'echo hook'] -e cycles echo ran", lambda o: o.out == "ran\nhook\n"),
    "--sync": Case("strace -o calls -e trace=sync $P [@] -e cycles true", writes("calls", r"^sync\(\)")),

    "--no-aggr": grouping(r"CPU\d+", 96),
    "--no-merge": grouping(r"CPU\d+", 96),
    "--per-core": grouping(r"S\d-D\d-C\d+", 48),
    "--per-cache": grouping(r"S\d-D\d-L3-ID\d+", 16),
    "--per-cluster": Case("$P -x, -C 0,3,4 [@] -e cycles true", rows(r"S\d+-D-?\d+-CLS\d+", 2), "kunpeng920"),
    "--per-die": Case("$P -x, -a [@] -e cycles true", rows(r"S\d-D\d", 2), "skylake-sp"),
    "--per-socket": grouping(r"S\d", 2),
    "--per-node": grouping(r"N\d", 8),
    "--per-thread": Case("$P -x, [@] -e cycles -p $$ true", rows(r"sh-\d+", 1)),
    "--percore-show-thread": Case("$P -x, -a -A [@] -e cpu/event=0x76,percore/ true", rows(r"CPU\d+", 96)),
    "--hybrid-merge": Case("$P -x, [@] -e cycles true", rows(r"\d+", 1), "raptor-lake"),
    "--hide-zero-events": Case("$P -x, [@] -e dummy,cycles true", lambda o: "cycles" in o.err and "dummy" not in o.err),
    "--scale": Case(f"$P -x, --no-scale [@] -e {MULTIPLEXED} true", lambda o: not unscaled(o)),

    "--big-num": Case("$P --no-big-num [@] -e cycles true", says(r"\d,\d{3} +cycles")),
    "--field-separator": Case("$P [@ ';'] -e cycles true", says(r"^\d+;;cycles;")),
    "--json-output": Case("$P [@] -e cycles true", lambda o: o.err[0] == "{" and json.loads(o.err)["counter-value"]),
    "--output": Case("$P [@ counts] -e cycles true", lambda o: writes("counts", "cycles")(o) and not o.err),
    "--append": Case("echo old >counts; $P -o counts [@] -e cycles true", writes("counts", r"(?s)\Aold\n.*cycles")),
    "--log-fd": Case("$P [@ 7] -e cycles true 7>counts", lambda o: writes("counts", "cycles")(o) and not o.err),
    "--verbose": Case("$P [@] -e r1a true", says("0x1a")),
    "--quiet": Case("$P [@] -e cycles echo ran", lambda o: o.opened and o.out == "ran\n" and not o.err),
}

LIST = {
    "--desc": Case("$P --no-desc [@] task-clock", prints(r"^ +\[\w+ ")),
    "--json": Case("$P [@] task-clock", lambda o: o.out[0] == "[" and json.loads(o.out)[0]["EventName"]),
    "--output": Case("$P [@ names] sw", lambda o: writes("names", "task-clock")(o) and not o.out),
    "--long-desc": Case("$P [@] cas_count_read", prints("uncore_imc_1/cas_count_read/"), "skylake-sp"),
    "--debug": Case("$P [@] sw", says("AuthenticAMD")),
    "--deprecated": Case("$P [@] l2_lines_out", prints("l2_lines_out.useless_pref"), "skylake-sp"),
    "--details": Case("$P [@] ex_ret_instr", prints("event=0xc0")),
    "--unit": Case("$P [@ amd_l3] pmu", lambda o: "l3_misses" in o.out and "ex_ret_instr" not in o.out),
}
CASES = {"stat": STAT, "list": LIST}


def attempt(command: str, case: Case, spelling: str | None) -> Outcome:
    script = re.sub(r"\[@(.*?)\]", lambda option: spelling + option[1] if spelling else "", case.script)
    with tempfile.TemporaryDirectory() as folder:
        shell = ("sh", "-c", f"cd {folder}; " + script.replace("$P ", f"{shlex.quote(PERCACHE)} {command} "))
        log = Path(folder, "log")
        log.touch()
        result = pretend(case.machine, *shell, options=["--log", str(log)]) if case.machine else run(*shell)
        files = {path.name: path.read_text() for path in Path(folder).iterdir() if path.is_file()}
    return Outcome(result.returncode, result.stdout, result.stderr, opens(files["log"].splitlines()), files)


def works(command: str, case: Case, spellings: list[str]) -> list[str]:
    problems = []
    for spelling in [*spellings, None]:
        outcome = attempt(command, case, spelling)
        shown = repr((outcome.out + outcome.err)[:300])
        if outcome.status:
            problems.append(f"status {outcome.status} with {spelling or 'no option'}: {shown}")
        elif bool(case.effect(outcome)) != bool(spelling):
            problems.append(f"{spelling} had no effect: {shown}" if spelling else f"holds without the option: {shown}")
    return problems


def refused(command: str, value: str, spellings: list[str]) -> list[str]:
    problems = []
    case = Case(f"$P [@ {value}] -e cycles echo ran" if command == "stat" else f"$P [@ {value}]", bool)
    for spelling in spellings:
        outcome = attempt(command, case, spelling)
        # The parser's complaint about an unknown option also names it, with the same status.
        if outcome.status != 2 or outcome.out or f"{spellings[-1]} is not supported" not in outcome.err:
            problems.append(f"{spelling}: status {outcome.status}: {outcome.err[:300]!r}")
    return problems


def options_of(command: str) -> dict[str, list[str]]:
    """The spellings of each option in perf's help, the long one last."""
    result = run(perf(), command, "-h")
    entries = re.findall(r"^ {4,8}(-.*)", result.stdout + result.stderr, re.MULTILINE)
    found = [re.findall(r"^-\w(?=, )|(?:^|(?<=^-\w, ))--?[\w-]+", entry) for entry in entries]
    return {spellings[-1]: spellings for spellings in found}


def all_checks() -> dict[str, Check]:
    checks: dict[str, Check] = {}
    for command, cases in CASES.items():
        options, refusals = options_of(command), REFUSED[command]
        for option in {**options, **cases, **refusals}:
            if option not in options:
                check: Check = lambda: ["perf's help has no such option"]
            elif option in cases:
                check = partial(works, command, cases[option], options[option])
            elif option in refusals:
                check = partial(refused, command, refusals[option], options[option])
            else:
                check = lambda: ["there is no case for this option"]
            checks[f"{command} {option}"] = check
    return checks


if __name__ == "__main__":
    main(all_checks())
