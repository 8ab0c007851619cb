#!/usr/bin/env python3
"""On every described machine, `stat -x,` and `stat -j` print perf's rows, apart from perf's faults.

Linked as `perf`, percache must also print nothing else, quote nothing, and exit with perf's status.
"""
import csv
import json
import re
import shlex
from functools import partial

from harness import PERCACHE, Check, difference, linked, machines, main, pretend

GROUPINGS = ["", "-A", "--no-merge", "--per-core", "--per-cluster", "--per-die", "--per-socket", "--per-node",
             "--per-cache", "--per-cache=L1", "--per-cache=L2", "--per-cache=L3"]
CORE_EVENTS = "cycles,instructions:u,{branch-misses,cache-misses},L1-dcache-load-misses,LLC-loads,cpu-clock,cs,r11"

# For each machine: a table event of the core, uncore events, and the groupings that are as wide as their PMUs.
SOCKET_WIDE = ["", "--no-merge", "--per-die", "--per-socket", "--per-node", "--per-cache"]
ZEN1 = ("ex_ret_instr", "l3_misses,amd_l3/event=0x04/", [*SOCKET_WIDE, "--per-cluster"])
MACHINES = {
    "zen1": ZEN1,
    "zen1-offline": ZEN1,
    "zen4": ("ex_ret_instr", "l3_lookup_state.l3_miss,umc_cas_cmd.rd,energy-pkg", SOCKET_WIDE[:-1]),
    "skylake-sp": ("mem_load_retired.l1_miss", "unc_cha_clockticks,cas_count_read,llc_misses.mem_read", SOCKET_WIDE),
    "sapphire-rapids": ("topdown-retiring", "{unc_cha_clockticks,unc_m_cas_count.rd},cha/event=2/", SOCKET_WIDE),
    "raptor-lake": ("inst_retired.any", "unc_m_cas_count_rd,unc_clock.socket", SOCKET_WIDE),
    # perf fails on this machine's PerPkg table events, so those are given by their terms.
    "no-cache-ids": ("inst_retired.any", "uncore_imc/event=0x4,umask=0x3/,energy-pkg", SOCKET_WIDE),
    "neoverse-n1": ("l1d_cache_refill", "hnf_cache_miss", SOCKET_WIDE),
    "kunpeng920": ("l1d_cache_rd", "flux_rd,rd_cpipe", SOCKET_WIDE),
    "power9": ("pm_ld_miss_l1", "hv_24x7/PM_PB_CYC,chip=1/", ["", "--no-merge"]),
}

OTHER_CASES = [
    ("zen1", "-e cycles,instructions,branches,branch-misses,cache-misses,cache-references,r1,r2,task-clock"),
    ("zen1", "--no-scale -a -e cycles,instructions,branches,branch-misses,cache-misses,cache-references,r1"),
    ("zen1", "-a --per-cache -e {cycles,instructions,branches,r1,r2,r3,r4,r5}:W"),
    ("zen1", "-e l3_misses"),
    ("zen1", "-e l3_misses,cycles"),
    ("zen1", "-C 1 --per-cache -e l3_misses,cycles"),
    ("zen1", "-C 0-5,48 --per-core -e cycles,cpu/event=0xc0,cmask=1,inv,name=idle/k"),
    ("zen1", "-C 0,1,48 -A -e cpu/event=0x76,percore/"),
    ("zen1", "-a -A --percore-show-thread -e cpu/event=0x76,percore/"),
    ("zen1", "-C 0 -A -e r1a,ex_ret_instr,cycles,cpu/cycles/,msr/tsc/"),
    ("zen1", "-C 0 -e l1d-loads,dTLB-misses,cpu/r1a/,4:0x76,0:0,mem:0x1000,CYCLES,Ex_Ret_Instr"),
    ("zen1", "-a --per-socket -e {cycles,l3_misses,cs},{cs,msr/tsc/,cycles}"),
    ("zen1", "-a -A -e cpu/cycles,cpu=3/,cs"),
    ("zen1", "-r 3 -e cycles,task-clock"),
    ("zen1", "--all-user -e cycles,{instructions:k,branches}:u"),
    ("zen1", "--summary -e cycles"),
    ("zen1", "--hide-zero-events -e dummy,cycles"),
    ("zen1", "-a -e num_cores,num_dies,num_packages,smt_on"),
    ("zen1-offline", "-C 2-9 --per-cache -e cycles"),
    ("raptor-lake", "-e cycles,instructions:u,L1-dcache-loads,r1a,mem-loads,cpu_core/cycles/,cycles/name=x/"),
    ("raptor-lake", "-e {instructions,branches}"),
    ("raptor-lake", "--hybrid-merge -e cycles,{instructions,branches}"),
    ("raptor-lake", "-a --per-socket --hybrid-merge -e cycles,data_read,imc_free_running/data_read/"),
    ("raptor-lake", "--cputype atom -e cycles,cs,cpu_core/cycles/"),
    ("raptor-lake", "-a --pmu-filter uncore_imc_0 -e unc_m_cas_count_rd"),
    ("raptor-lake", "-e topdown-retiring,cycles,topdown-bad-spec"),
    ("sapphire-rapids", "-e {instructions,topdown-retiring,slots}"),
    ("sapphire-rapids", "-e {instructions,slots},topdown-retiring"),
    ("skylake-sp", "-a --per-die -e uncore_cha_*/event=1/,c6-residency,uncore_imc_1/cas_count_read/"),
    ("kunpeng920", "-a -e hisi_sccl1_l3c/rd_cpipe/,hisi_sccl*_hha*/event=1/"),
]

# Runs in which percache departs from perf under its own name, and must not under perf's.
LINKED_CASES = [
    ("zen1", "-e cpu/event=0xc0,umask=0/,l3_misses,cycles true"),
    ("zen1", "-e {r1,r2,r3,r4,r5,r6,r7,r8},cs true"),
    ("zen1", "-C 0,1 -A -e {r1,r2,r3,r4,r5,r6,r7} true"),
    ("zen1", "-a --per-socket -e {r1,r2,r3,r4,r5,r6,r7} true"),
    ("zen1", "-e {cycles,LLC-loads,instructions},cs true"),
    ("zen1", "-e {LLC-loads,cycles},cs true"),
    ("zen1", "-e cycles --post false true"),
    ("zen1", "-e cycles false"),
    ("neoverse-n1", "-C 0 -e {r8:u,r8:u,r8:u,r8:u,r8:u,r8:u} true"),
    ("neoverse-n1", "-C 0 -e {r8:u,r8:u,r8:u,r8:u,r8:u,r8:u,r8:u,r8:u} true"),
    ("skylake-sp", "-C 1,2,30 -A -e cycles,power/energy-pkg/,uncore_imc/event=4,umask=3/ true"),
    ("skylake-sp", "-C 1,2,30 --per-core -e cycles,power/energy-pkg/,uncore_imc_0/cas_count_read/ true"),
    ("skylake-sp", "-C 1,30 -A -e unc_m_cas_count.rd true"),
    ("skylake-sp", "-a --per-core -M memory_bandwidth_read true"),
]

# Only their statuses are compared.
LINKED_ENDINGS = [
    "stat --delay 200 -e cycles true", "stat '-D 1' -e cycles true", "stat -I 100 -e cycles false",
    "stat -I 20 --interval-count 1 -e cycles sh -c 'sleep 0.5; exit 3'", "stat -e cycles sh -c 'kill -9 $$'",
    "stat -e cycles ./absent", "stat -e LLC-loads true", "stat -e {LLC-loads,cycles} true", "stat -e absent true",
    "stat -e absent/event=1/ true", "stat -M absent true", "stat --absent true", "stat -x, -j true", "stat -x, -B true",
    "stat --table true", "stat --interval-count 2 true", "stat --timeout 5 true", "stat -p 4194303",
    "stat -a -e cs -G absent true", "stat -a -e cs --for-each-cgroup absent true", "stat -o /absent/file true",
    "stat -a --per-cache=L9 true", "stat report -i absent", "stat report --absent", "list --absent", "list absent",
    "mem report -i absent", "c2c report -i absent", "c2c report --absent",
]


def rows(machine: str, program: str, style: str, flags: list[str], options: list[str]) -> list[str]:
    result = pretend(machine, program, "stat", style, *flags, "true", options=options)
    if result.returncode:
        raise RuntimeError(f"{program}: {result.stderr}")
    lines = [line for line in result.stderr.splitlines() if line and not line.startswith(("#", "WARNING"))]
    # perf leaves a comma in an event's name unquoted.
    return [",".join(fields) for fields in csv.reader(lines)] if style == "-x," else lines


def same_rows(machine: str, flags: list[str], options: list[str]) -> list[str]:
    problems = []
    for style in ("-x,", "-j"):
        expected, actual = (rows(machine, program, style, flags, options) for program in ("perf", PERCACHE))
        problems += difference([*expected], [*actual]) if expected else ["perf printed no rows"]
    return problems


def same_when_linked(machine: str, words: list[str]) -> list[str]:
    """Every line that percache prints is compared. Of perf's, only its warnings about the CPUs of a PMU are dropped."""
    problems = []
    for style in ("-x,", "-j"):
        perfs, ours = (pretend(machine, program, "stat", style, *words, options=["--fixed-clock"])
                       for program in ("perf", linked()))
        expected = [line for line in perfs.stderr.splitlines() if not line.startswith("WARNING")]
        problems += difference([perfs.returncode, *expected], [ours.returncode, *ours.stderr.splitlines()])
    return problems


def same_status_when_linked(line: str) -> list[str]:
    perfs, ours = (pretend("zen1", program, *shlex.split(line)).returncode for program in ("perf", linked()))
    return difference([perfs], [ours])


def power9_caches(flags: list[str]) -> list[str]:
    """perf loses this machine's caches. Each is one core's, so perf's rows for cores stand in."""
    expected = rows("power9", "perf", "-x,", [re.sub("per-cache.*", "per-core", flag) for flag in flags], [])
    actual = rows("power9", PERCACHE, "-x,", flags, [])
    return difference([row.split(",", 1)[1] for row in expected], [row.split(",", 1)[1] for row in actual])


def counted_once(machine: str, events: str, grouping: list[str]) -> list[str]:
    """Under any grouping or CPU list that covers the machine, uncore rows add up to perf's total."""
    def total(program: str, flags: list[str]) -> int:
        found = map(json.loads, rows(machine, program, "-j", [*flags, "-e", events], []))
        return round(sum(float(row["counter-value"]) for row in found))

    return difference([total("perf", ["-a"])], [total(PERCACHE, ["-C", "0-999", *grouping])])


def l3_event_by_name_and_by_terms() -> list[str]:
    named, spelt = ([(row["cache"], row["counter-value"])
                     for row in map(json.loads, rows("zen1", PERCACHE, "-j", ["-a", "--per-cache", "-e", event], []))]
                    for event in ("l3_request_g1.caching_l3_cache_accesses", "amd_l3/event=0x01,umask=0x80/"))
    return difference([16, *named], [len(spelt), *spelt])


def all_checks() -> dict[str, Check]:
    checks: dict[str, Check] = {"zen1 L3 event by name and by terms": l3_event_by_name_and_by_terms}
    for machine in machines():
        core, uncore, wide = MACHINES[machine]
        for grouping in GROUPINGS:
            flags = ["-a", *grouping.split(), "-e", f"{CORE_EVENTS},{core}"]
            lost_caches = machine == "power9" and "cache" in grouping
            check = partial(power9_caches, flags) if lost_caches else partial(same_rows, machine, flags, [])
            checks[f"{machine} core {grouping}"] = check
            flags = ["-a", *grouping.split(), "-e", uncore]
            check = partial(same_rows, machine, flags, []) if grouping in wide else \
                partial(counted_once, machine, uncore, grouping.split())
            checks[f"{machine} uncore {grouping}"] = check
            if grouping not in wide and not lost_caches:
                checks[f"{machine} linked uncore {grouping}"] = partial(same_when_linked, machine, [*flags, "true"])
        for options in ([], ["--user"]):
            checks[f"{machine} command {options}"] = partial(same_rows, machine, ["-e", CORE_EVENTS], options)
    for machine, case in OTHER_CASES:
        checks[f"{machine} {case}"] = partial(same_rows, machine, case.split(), [])
    for machine, case in LINKED_CASES:
        checks[f"{machine} linked {case}"] = partial(same_when_linked, machine, case.split())
    for line in LINKED_ENDINGS:
        checks[f"linked status of {line}"] = partial(same_status_when_linked, line)
    return checks


if __name__ == "__main__":
    main(all_checks())
