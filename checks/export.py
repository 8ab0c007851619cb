#!/usr/bin/env python3
"""DuckDB and Spark run the documented queries over a fleet's exports, and get the figures of the reports.

It needs the Python packages duckdb and pyspark. The argument `duckdb` or `spark` selects one engine.
"""
import json
import math
import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from harness import PERCACHE, ROOT, SHARED, Check, main, output, pretend, run, tool

QUERIES = dict(re.findall(r"```sql\n-- (.*?)\n(.*?)```", (ROOT / "docs/recordings.md").read_text(), re.DOTALL))
# More than the counters of any of these machines, so that they take turns.
EVENTS = "cycles,instructions,branches,branch-misses,cache-references,cache-misses,L1-dcache-loads,dTLB-load-misses"
MACHINES = {
    "zen4": f"-a -I 1 --interval-count 5 -e {EVENTS},l3_lookup_state.l3_miss,cpu-clock",
    "raptor-lake": f"-a -e {EVENTS},L1-icache-load-misses,iTLB-load-misses,branch-loads -M cache true",
    "neoverse-n1": f"--per-cache -e {EVENTS} true",
    "sapphire-rapids": "-a -e cycles,uncore_imc/cas_count_read/ true",
}
SAMPLERS = ["intel", "amd", "spe"]

Row = dict[str, Any]
Query = Callable[[str], list[Row]]

scratch, making = tempfile.TemporaryDirectory(), Lock()
FOLDER = Path(scratch.name)


def export(host: str, recording: str | Path) -> str:
    output(PERCACHE, "export", "-i", str(recording), "-o", str(FOLDER / f"fleet/{host}.parquet"), "--host", host)
    return str(recording)


@cache
def make_fleet() -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    """The recordings by host: of counts, of the hardware's samples, and of a timer's."""
    (FOLDER / "fleet").mkdir()
    counts, samples, timed = {}, {}, {}
    for machine, flags in MACHINES.items():
        pretend(machine, PERCACHE, "stat", "record", "-o", str(FOLDER / machine), *flags.split())
        counts[machine] = export(machine, FOLDER / machine)
    for name in ["arm-multiplexed", "chiplet-cache-interval", "chiplet-thread", "perf61-core"]:
        counts[name] = export(name, SHARED / f"stat-recordings/{name}.data")
    program = str(FOLDER / "atomic_counters")
    output("cc", "-O2", "-g", "-pthread", str(SHARED / "workloads/atomic_counters.c"), "-o", program)
    for kind in SAMPLERS:
        output(tool("synth-recording"), "--kind", kind, "--samples", "20000", "--binary", program,
               "-o", str(FOLDER / kind))
        samples[kind] = export(kind, FOLDER / kind)
    samples["weight-struct"] = export("weight-struct", SHARED / "recordings/weight-struct.data")
    for sampler in ["timer", "ptrace"]:
        output(PERCACHE, "c2c", "record", "--sampler", sampler, "-o", str(FOLDER / sampler), "--", program)
        timed[sampler] = export(sampler, FOLDER / sampler)
    return counts, samples, timed


def stat_rows(recording: str, grouping: str) -> list[Row]:
    """Of all intervals. An event that comes again in the same place and interval is a copy."""
    documents = run(PERCACHE, "stat", "report", "-i", recording, "--format", "json", grouping).stderr.splitlines()
    firsts = ({(row["event"], row["scope"]): row for row in reversed(json.loads(it)["rows"])} for it in documents)
    return [row for rows in firsts for row in rows.values() if row["value"] is not None]


def mismatches(title: str, expected: dict[Any, Any], actual: dict[Any, Any], tolerance: float = 0) -> list[str]:
    wrong = [key for key in {*expected, *actual}
             if not math.isclose(expected.get(key, -1), actual.get(key, -1), rel_tol=tolerance)]
    return [f"{title} {key}: expected {expected.get(key)}, got {actual.get(key)}" for key in wrong] \
        + [f"{title}: nothing to compare"] * (not expected)


def counts_agree(query: Query, recordings: dict[str, str]) -> list[str]:
    plain, in_units, caches = (defaultdict[Any, float](int) for _ in range(3))
    for host, recording in recordings.items():
        for row in stat_rows(recording, "--global"):
            (in_units if row["unit"] else plain)[host, row["event"]] += row["value"]
        for row in stat_rows(recording, "--per-cache") if host in MACHINES else []:
            if "cycles" in row["event"].split("/"):
                caches[host, row["scope"]] += row["value"]
    totals = [row for row in query(QUERIES["Totals by host"]) if row["total"] is not None]
    busiest = {(row["host"], "S{socket}-D{die}-L{cache_level}-ID{cache_id}".format(**row)): row["cycles"]
               for row in query(QUERIES["The busiest caches"]) if row["host"] in MACHINES}
    values = {(row["host"], row["event"]): row["in_units"] for row in totals if row["unit"]}
    multiplexed = {row["host"] for row in totals if row["coverage"] is not None and row["coverage"] < 0.99}
    return [
        *mismatches("total", plain, {(it["host"], it["event"]): it["total"] for it in totals if not it["unit"]}),
        *mismatches("value", in_units, values, 1e-9),
        *mismatches("cycles", caches, busiest),
        *(f"{host} was not multiplexed" for host in {"zen4", "raptor-lake", "neoverse-n1"} - multiplexed),
    ]


def samples_agree(query: Query, measured: dict[str, str], timed: dict[str, str]) -> list[str]:
    levels, objects, functions = Counter[Any](), Counter[Any](), Counter[Any]()
    totals, latencies = {}, {}
    for host, recording in measured.items():
        report = json.loads(output(PERCACHE, "mem", "report", "-i", recording, "--format", "json", "-v"))
        totals[host] = report["samples"]
        for operation in ["load", "store"]:
            for level in report[f"{operation}s"]["levels"]:
                levels[host, operation, level["level"]] = level["samples"]
                if level["latency"]:
                    latencies[host, operation, level["level"]] = level["latency"]["mean"]
        for counter, key, rows in [(objects, "name", report["objects"]), (functions, "function", report["functions"])]:
            for row in rows:
                counter[host, row[key]] += row["loads"] + row["stores"] + row["others"]
    problems = []
    fields = {(row["object"], row["source"]) for row in query(QUERIES["The costliest data"])}
    for host, recording in timed.items():
        report = json.loads(output(PERCACHE, "c2c", "report", "-i", recording, "--format", "json"))
        if host == "ptrace" and not report["samples"]:
            print("SKIPPED ptrace: two threads never ran at once")
            continue
        totals[host] = report["samples"]
        own = {row["field"] for row in query(f"SELECT DISTINCT field FROM fleet WHERE host = '{host}'")}
        problems += [f"{host}: the fields are {own}"] * (not {"counters.hits", "counters.misses"} & own)
        accesses = [access for line in report["lines"] for access in line["accesses"] if access["samples"]]
        problems += [f"{host}: {it['field']} at {it['source']} is not in the export" for it in accesses
                     if it["field"] not in own or (it["field"], it["source"]) not in fields]

    rows, sums = query(QUERIES["Samples by level"]), Counter[str]()
    for row in rows:
        sums[row["host"]] += row["samples"]
    by_level = {(row["host"], row["operation"], row["level"]): row for row in rows
                if row["host"] in measured and row["operation"] != "other"}

    def counted(name: str) -> dict[Any, int]:
        text = f"SELECT host, {name} AS name, count(*) AS n FROM fleet WHERE level IS NOT NULL GROUP BY host, {name}"
        return {(row["host"], row["name"]): row["n"] for row in query(text)}

    means = {key: row["mean_latency"] for key, row in by_level.items() if row["mean_latency"]}
    highest = query("SELECT max(ip) AS ip FROM fleet")[0]["ip"]
    return [
        *problems,
        *mismatches("samples", totals, sums),
        *mismatches("level", levels, {key: row["samples"] for key, row in by_level.items()}),
        *mismatches("latency", latencies, means, 1e-9),
        *mismatches("object", objects, counted("coalesce(field, variable, data_type)")),
        *mismatches("function", functions, counted("function")),
        *[f"the highest address is {highest}, which is not the kernel's"] * (not 2**63 < highest < 2**64),
    ]


def duckdb_engine() -> Query:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})

    def query(text: str) -> list[Row]:
        cursor = connection.execute(text)
        return [dict(zip((column[0] for column in cursor.description), row)) for row in cursor.fetchall()]
    return query


def spark_engine() -> Query:
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    session = SparkSession.Builder().master("local[1]").config(map={
        "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false", "spark.sql.shuffle.partitions": "1", "spark.log.level": "ERROR",
    }).getOrCreate()
    return lambda text: [row.asDict() for row in session.sql(text).collect()]


def agrees(name: str, engine: Callable[[], Query]) -> list[str]:
    with making:
        counts, samples, timed = make_fleet()
    query = engine()
    query(QUERIES[name])
    return counts_agree(query, counts) + samples_agree(query, samples, timed)


CHECKS: dict[str, Check] = {
    "duckdb": partial(agrees, "DuckDB", duckdb_engine),
    "spark": partial(agrees, "Spark", spark_engine),
}

if __name__ == "__main__":
    # The documented glob is relative.
    PERCACHE = os.path.abspath(PERCACHE)
    os.chdir(FOLDER)
    main(CHECKS)
