#!/usr/bin/env python3
"""Each figure of `summary` equals one worked out here from the rates that `pretend` logs.

The encodings come from perf, and the formulas are written out again, so nothing is taken from percache's tables.
"""
import json
import math
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from harness import PERCACHE, SHARED, Check, expected_encodings, machines, main, opens, pretend

TOLERANCE = 1e-4
LIMITED = {path.stem: path for path in sorted((SHARED / "limited-machines").glob("*.txt"))}


def described(machine: str) -> str:
    """What `pretend` takes for it."""
    return str(LIMITED.get(machine, machine))


@cache
def tsc_gigahertz(machine: str) -> float | None:
    """A described machine states it only in its model's name."""
    stated = re.search(r"@ ([\d.]+)GHz", pretend(described(machine), "sh", "-c", 'cat "$PRETEND_DIR/cpuinfo"').stdout)
    return float(stated[1]) if stated else None


@cache
def encodings(machine: str) -> dict[str, set[tuple[str, int, int]]]:
    found: dict[str, set[tuple[str, int, int]]] = {}
    for name, pmu, _, config, config1, _ in expected_encodings(machine):
        found.setdefault(name, set()).add((pmu, int(config, 16), int(config1, 16)))
    return found


class Rates:
    """What was opened for some CPUs. A run lasts one second."""

    def __init__(self, machine: str, calls: list[dict[str, str]], cpus: list[int] | None) -> None:
        self.machine = machine
        counters = (call for call in calls if "rate" in call and (cpus is None or int(call["cpu"]) in cpus))
        self.counters = {(call["pmu"], int(call["type"]), int(call["config"], 16), int(call["config1"], 16),
                          call["cpu"]): int(call["rate"]) for call in counters}

    def where(self, test: Callable[[str, int, int, int], bool]) -> list[int]:
        return [rate for (pmu, kind, config, config1, _), rate in self.counters.items() if test(pmu, kind, config, config1)]

    def named(self, name: str) -> list[int]:
        return self.where(lambda pmu, kind, *configs: kind != 0 and (pmu, *configs) in encodings(self.machine)[name])

    def __call__(self, *names: str) -> int:
        return sum(sum(self.named(name)) for name in names)

    def raw(self, prefix: str, wanted: int, wanted1: int = 0) -> int:
        return sum(self.where(lambda pmu, kind, config, config1:
                              pmu.startswith(prefix) and kind != 0 and (config, config1) == (wanted, wanted1)))

    def generic(self, wanted: int, prefix: str = "") -> int:
        return sum(self.where(lambda pmu, kind, config, _: kind == 0 and config & 0xff == wanted and pmu.startswith(prefix)))

    def cpus_of(self, prefix: str) -> int:
        return len({cpu for pmu, *_, cpu in self.counters if pmu.startswith(prefix)})


Figures = dict[str, Callable[[], float]]


def levels(r: Rates, *terms: Callable[[], float] | None) -> Figures:
    """From L1d accesses, the misses of each level, and loads served by another cache."""
    accesses, l1, l2, l3, cross = terms
    figures: Figures = {}
    for name, count in [("l1d_mpki", l1), ("l2_mpki", l2), ("l3_mpki", l3), ("cross_cache_pki", cross)]:
        if count:
            figures[name] = partial(lambda count: 1000 * count() / r.generic(1), count)
    for name, misses, base in [("l1d_miss_ratio", l1, accesses), ("l2_miss_ratio", l2, l1), ("l3_miss_ratio", l3, l2)]:
        if misses and base:
            figures[name] = partial(lambda misses, base: misses() / base(), misses, base)
    return figures


def whole_l3(r: Rates, misses: Callable[[], float], accesses: Callable[[], float]) -> Figures:
    return {"l3_mpki": lambda: 1000 * misses() / r.generic(1), "l3_miss_ratio": lambda: misses() / accesses()}


def memory(read: Callable[[], float], written: Callable[[], float]) -> Figures:
    return {"memory_read_bandwidth": lambda: read() / 1e6, "memory_write_bandwidth": lambda: written() / 1e6,
            "memory_bandwidth": lambda: (read() + written()) / 1e6}


def zen1(r: Rates, wide: bool) -> Figures:
    figures = levels(r, partial(r, "all_dc_accesses"), partial(r, "l2_cache_accesses_from_dc_misses"),
                     partial(r, "l2_cache_misses_from_dc_misses"), None, None)
    return figures if not wide else figures | whole_l3(r, partial(r, "l3_misses"), partial(r, "l3_accesses")) | {
        "l3_miss_latency": lambda: 16 * r("xi_sys_fill_latency") / r("xi_ccx_sdp_req1.all_l3_miss_req_typs")
        / (r.raw("msr", 1) / r.raw("msr", 2) * r.raw("msr", 0) / (r.cpus_of("msr") * 1e9)),
        "memory_bandwidth": lambda: 64 * r(*(f"dram_channel_data_controller_{n}" for n in range(8))) / 1e6}


def zen4(r: Rates, wide: bool) -> Figures:
    fills = [partial(r.raw, "cpu", mask << 8 | 0x43) for mask in (0xff, 0xde, 0xdc, 0x14)]
    figures = levels(r, partial(r, "all_data_cache_accesses"), *fills)
    return figures if not wide else figures | whole_l3(
        r, partial(r, "l3_lookup_state.l3_miss"), partial(r, "l3_lookup_state.all_coherent_accesses_to_l3")) | memory(
        lambda: 64 * r("umc_cas_cmd.rd"), lambda: 64 * r("umc_cas_cmd.wr")) | {
        "l3_miss_latency": lambda: 10 * r("l3_xi_sampled_latency.all") / r("l3_xi_sampled_latency_requests.all")}


def core_latency(r: Rates, pmu: str, wide: bool) -> Figures:
    """A command is counted in user space only, where nothing but the time-stamp frequency gives the clock."""
    stated = tsc_gigahertz(r.machine)
    if not wide and not stated:
        return {}
    # Skylake has these events under other codes.
    waiting, misses = (0x1060, 0x10b0) if r.machine == "skylake-sp" else (0x1020, 0x1021)

    def gigahertz() -> float:
        tsc = stated if stated and not wide else r.raw("msr", 0) / (r.cpus_of("msr") * 1e9)
        return r.generic(0, pmu) / r.generic(9, pmu) * tsc

    return {"l3_miss_latency": lambda: r.raw(pmu, waiting) / r.raw(pmu, misses) / gigahertz()}


def channels(r: Rates, separator: str) -> Figures:
    return memory(lambda: 64 * r(f"unc_m_cas_count{separator}rd"), lambda: 64 * r(f"unc_m_cas_count{separator}wr"))


def xeon(r: Rates, wide: bool) -> Figures:
    skylake = r.machine == "skylake-sp"
    snoop = "mem_load_l3_hit_retired." + ("xsnp_hitm" if skylake else "xsnp_fwd")
    figures = levels(r, partial(r, "mem_inst_retired.all_loads"),
                     *(partial(r, f"mem_load_retired.l{level}_miss") for level in (1, 2, 3)),
                     partial(r, snoop, "mem_load_l3_miss_retired.remote_hitm"))
    if not wide:
        return figures | core_latency(r, "cpu", wide)

    def ticks() -> float:
        if skylake:
            return r.raw("uncore_cha", 0x2136, 0x4043300000000) / r.raw("uncore_cha", 0x2135, 0x4043300000000)
        return r("unc_cha_tor_occupancy.ia_miss_drd") / r("unc_cha_tor_inserts.ia_miss_drd")

    return figures | channels(r, ".") | {
        "l3_miss_latency": lambda: ticks() * 1e9 * len(r.named("unc_cha_clockticks")) / r("unc_cha_clockticks")}


def raptor_lake(r: Rates, wide: bool) -> Figures:
    figures = levels(r, partial(r, "mem_inst_retired.all_loads", "mem_uops_retired.all_loads"),
                     *(partial(r, f"mem_load_retired.l{n}_miss", f"mem_load_uops_retired.l{n}_miss") for n in (1, 2)),
                     partial(r, "mem_load_retired.l3_miss", "mem_load_uops_retired_misc.l3_miss"),
                     partial(r, "mem_load_l3_hit_retired.xsnp_hitm", "mem_load_uops_retired.hitm"))
    return figures | core_latency(r, "cpu_core", wide) | (channels(r, "_") if wide else {})


def arm(r: Rates, wide: bool) -> Figures:
    # These two are not in every Arm table, so they are given by the architecture's numbers.
    last_level = whole_l3(r, partial(r.raw, "armv8", 0x37), partial(r.raw, "armv8", 0x36))
    figures = levels(r, partial(r, "l1d_cache_rd"), partial(r, "l1d_cache_refill_rd"), partial(r, "l2d_cache_refill_rd"),
                     None, None) | {"l2_miss_ratio": lambda: r("l2d_cache_refill_rd") / r("l2d_cache_rd")}
    if not wide:
        return figures | (last_level if r.raw("armv8", 0x37) else {})
    if r.machine == "neoverse-n1":
        return figures | whole_l3(r, partial(r, "hnf_cache_miss"), partial(r, "hnf_slc_sf_cache_access")) | {
            "memory_bandwidth": lambda: 64 * r("hnf_mc_reqs") / 1e6}
    return figures | whole_l3(r, lambda: r("rd_cpipe") - r("rd_hit_cpipe"), partial(r, "rd_cpipe")) | memory(
        lambda: 32 * r("flux_rd"), lambda: 32 * r("flux_wr"))


def power9(r: Rates, wide: bool) -> Figures:
    def ports(*offsets: int) -> float:
        return 1.6e-2 * 1e6 * sum(r.where(lambda pmu, _, config, __: pmu == "hv_24x7" and config >> 32 in offsets))

    names = ["pm_ld_ref_l1", "pm_ld_miss_l1", "pm_data_from_l2miss", "pm_data_from_l3miss"]
    figures = levels(r, *(partial(r, name) for name in names),
                     partial(r, "pm_data_from_on_chip_cache", "pm_data_from_off_chip_cache"))
    return figures if not wide else figures | memory(partial(ports, 0x118, 0x120, 0x138, 0x140),
                                                     partial(ports, 0x128, 0x130, 0x148, 0x150))


# perf has no table for some of the limited machines, so their events are given by the vendors' numbers.

def intel_guest(r: Rates, wide: bool) -> Figures:
    remote = 0x10d3 if r.machine == "haswell-smt" else 0x04d3
    figures = levels(r, *(partial(r.raw, "cpu", config) for config in (0x81d0, 0x08d1, 0x10d1, 0x20d1)),
                     lambda: r.raw("cpu", 0x04d2) + r.raw("cpu", remote))
    return figures if r.machine == "haswell-smt" else figures | core_latency(r, "cpu", wide)


def lunar_lake(r: Rates, wide: bool) -> Figures:
    def both(big: int, small: int) -> Callable[[], float]:
        return lambda: r.raw("cpu_core", big) + r.raw("cpu_atom", small)

    big = partial(r.raw, "cpu_core")
    figures = levels(r, both(0x81d0, 0x81d0), both(0x08d1, 0x40d1), both(0x10d1, 0x80d1), None, None) | {
        "l3_mpki": lambda: 1000 * big(0x20d1) / r.generic(1, "cpu_core"),
        "l3_miss_ratio": lambda: big(0x20d1) / big(0x10d1),
        "cross_cache_pki": lambda: 1000 * big(0x04d2) / r.generic(1, "cpu_core")}
    traffic = memory(lambda: 64 * r.raw("uncore_imc", 0x22), lambda: 64 * r.raw("uncore_imc", 0x23))
    return figures | core_latency(r, "cpu_core", wide) | (traffic if wide else {})


def neoverse(l1d: tuple[int, int], l2: tuple[int, int], has_hnf: bool, r: Rates, wide: bool) -> Figures:
    """Each level is its accesses and its refills."""
    def core(config: int) -> Callable[[], float]:
        return partial(r.raw, "armv8", config)

    def mesh(event: int) -> Callable[[], float]:
        return partial(r.raw, "arm_cmn", event << 16 | 5)

    figures = levels(r, core(l1d[0]), core(l1d[1]), core(l2[1]), None, None) | {
        "l2_miss_ratio": lambda: core(l2[1])() / core(l2[0])()}
    if wide and has_hnf:
        return figures | whole_l3(r, mesh(1), mesh(2)) | {"memory_bandwidth": lambda: 64 * mesh(0xd)() / 1e6}
    return figures | whole_l3(r, core(0x37), core(0x36))


L1D_READS, L2_READS, L1D_ALL, L2_ALL = (0x40, 0x42), (0x50, 0x52), (0x04, 0x03), (0x16, 0x17)

FAMILIES: dict[str, Callable[[Rates, bool], Figures]] = {
    "zen1": zen1, "zen1-offline": zen1, "zen4": zen4, "skylake-sp": xeon, "sapphire-rapids": xeon,
    "raptor-lake": raptor_lake, "neoverse-n1": arm, "kunpeng920": arm, "power9": power9,
    # Sandy Bridge has no events for the misses of loads.
    "no-cache-ids": lambda r, wide: channels(r, ".") if wide else {},
    "intel-vm": intel_guest, "haswell-smt": intel_guest, "lunar-lake": lunar_lake,
    "arm-two-counters": partial(neoverse, L1D_READS, L2_READS, False),
    "cmn-hns": partial(neoverse, L1D_READS, L2_READS, False),
    "neoverse-n3": partial(neoverse, L1D_ALL, L2_READS, True),
    "neoverse-v3": partial(neoverse, L1D_ALL, L2_ALL, True),
}


def summary(machine: str, wide: bool) -> list[str]:
    with tempfile.NamedTemporaryFile("r") as log:
        options = ["--fixed-clock", "--log", log.name] + ([] if wide else ["--user"])
        result = pretend(described(machine), PERCACHE, "summary", "--format", "json", *(["-a"] if wide else []), "true",
                         options=options)
        calls = opens(log)
    if result.returncode:
        return [result.stderr]
    report: dict[str, Any] = json.loads(result.stdout)
    problems, shown = [], set()
    for row in report["rows"] + report["wider"]:
        expected = FAMILIES[machine](Rates(machine, calls, row.get("cpus")), wide)
        for metric in row["metrics"]:
            name, value = metric["name"], metric["value"]
            shown.add(name)
            if name not in expected or value is None or not math.isclose(value, expected[name](), rel_tol=TOLERANCE):
                problems.append(f"{row['scope']} {name}: {value}, not {expected[name]() if name in expected else None}")
    wanted = set(FAMILIES[machine](Rates(machine, calls, None), wide))
    absent = {metric["name"] for metric in report["absent"] if metric["reason"] and metric["value"] is None}
    if shown != wanted or len(shown | absent) != 11:
        problems.append(f"shows {sorted(shown)} and explains {sorted(absent)}; expected to show {sorted(wanted)}")
    if not math.isclose(sum(row["time_share"] for row in report["rows"]), 1):
        problems.append("the shares of time do not add up to 1")
    return problems


def cache_group(machine: str, flags: list[str], options: list[str]) -> dict[str, Any]:
    result = pretend(described(machine), PERCACHE, "stat", "--format", "json", "-M", "cache", *flags, "true",
                     options=options)
    if result.returncode:
        raise RuntimeError(result.stderr)
    report: dict[str, Any] = json.loads(result.stderr)
    return report


def has_values(machine: str, flags: list[str], options: list[str], wanted: set[str]) -> list[str]:
    """Exactly these metrics have a value, and no row is a zero."""
    report = cache_group(machine, flags, options)
    shown = {metric["name"] for metric in report["metrics"] if metric["value"] is not None}
    zeros = [f"{row['event']} is a measured 0" for row in report["rows"] if row["value"] == 0]
    return zeros + ([f"shows {sorted(shown)}, not {sorted(wanted)}"] if shown != wanted else [])


def half_kernel(is_user: bool) -> list[str]:
    """Its L3 misses take 100 ns. It states no time-stamp frequency, so a user can be given no figure."""
    metrics = cache_group("intel-vm", [], ["--half-kernel"] + ["--user"] * is_user)["metrics"]
    latency = next(metric for metric in metrics if metric["name"] == "l3_miss_latency")
    if is_user:
        return [] if latency["value"] is None and "core clock" in latency["reason"] else [str(latency)]
    return [] if math.isclose(latency["value"] or 0, 100, rel_tol=TOLERANCE) else [str(latency)]


if __name__ == "__main__":
    checks: dict[str, Check] = {f"{machine} {'-a' if wide else 'command'}": partial(summary, machine, wide)
                                for machine in [*machines(), *LIMITED] for wide in (True, False)}
    inner = {"l1d_mpki", "l2_mpki", "l1d_miss_ratio", "l2_miss_ratio"}
    checks |= {
        "intel-vm half-kernel root": partial(half_kernel, False),
        "intel-vm half-kernel user": partial(half_kernel, True),
        "intel-vm only": partial(has_values, "intel-vm", [], ["--only", "c0,3c,300"], set()),
        "intel-vm withhold": partial(has_values, "intel-vm", [], ["--withhold", "20d1,4d2,4d3,1020,1021"], inner),
        "arm-two-counters -p": partial(has_values, "arm-two-counters", ["-p", str(os.getppid())], [],
                                       inner | {"l3_mpki", "l3_miss_ratio"}),
    }
    main(checks)
