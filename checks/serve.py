#!/usr/bin/env python3
"""A real Prometheus scrapes `serve` and answers the documented queries; it leaks nothing and needs one capability."""
import json
import math
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import PERCACHE, ROOT, Check, machines, main, output, pretend, run, tool
from serving import Exporter, serving

DOC = (ROOT / "docs/monitoring.md").read_text()
UNIT = ROOT / "packaging/percache.service"
# More than the counters of any of these machines, so that they take turns.
EVENTS = "cycles,instructions,branches,branch-misses,cache-references,cache-misses,L1-dcache-loads,dTLB-load-misses"
FLEET = {
    "zen4": ("zen4", f"-e {EVENTS},LLC-loads"),
    "raptor-lake": ("raptor-lake", f"-e {EVENTS}"),
    "defaults": ("zen4", ""),
    "cgroup": ("zen1", "-e cpu-clock --for-each-cgroup /"),
}
# Prometheus, on loopback, must not be reached through a proxy.
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Series = tuple[dict[str, str], float]


def linted(machine: str) -> list[str]:
    problems = []
    for flags in ["", "-A -e cycles,duration_time,num_cpus", "--per-core -G /"]:
        with serving(machine, flags) as exporter:
            page = exporter.scrape()
        result = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True, text=True,
                                check=False)
        series = [line.rsplit(" ", 1)[0] for line in page.splitlines() if not line.startswith("#")]
        if result.returncode or result.stdout or result.stderr or len(series) != len(set(series)) or len(series) < 10:
            problems.append(f"{flags}: {len(series)} series, {len(set(series))} distinct; {result.stderr[:300]}")
    return problems


@contextmanager
def prometheus(exporters: dict[str, Exporter]) -> Iterator[Callable[[str], list[Series]]]:
    """Gives a way to query it, once it has scraped each exporter a few times."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def query(text: str) -> list[Series]:
        with LOCAL.open(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text})}") as answer:
            return [(row["metric"], float(row["value"][1])) for row in json.load(answer)["data"]["result"]]

    def is_ready() -> bool:
        try:
            return len(query("sum_over_time(up[5m]) >= 3")) == len(exporters)
        except OSError:
            return False

    targets = [{"targets": [f"127.0.0.1:{it.port}"], "labels": {"instance": name}} for name, it in exporters.items()]
    job = {"job_name": "percache", "scrape_interval": "3s", "static_configs": targets}
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        Path(folder, "config").write_text(json.dumps({"scrape_configs": [job]}))
        flags = [f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data",
                 f"--web.listen-address={address}"]
        with subprocess.Popen(["prometheus", *flags], stderr=log) as server:
            try:
                deadline = time.monotonic() + 120
                while not is_ready():
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"Prometheus scraped too little: {Path(log.name).read_text()[-600:]}")
                    time.sleep(0.5)
                yield query
            finally:
                server.terminate()


def stat(instance: str, flags: str) -> Any:
    """One simulated second, which is also what each scrape adds."""
    machine, events = FLEET[instance]
    command = f"stat -a --format json {events or '-M cache -e cpu-clock,cpu-migrations,page-faults'} {flags} true"
    return json.loads(pretend(machine, PERCACHE, *command.split()).stderr)


def of_event(report: Any, event: str) -> list[Any]:
    return [row for row in report["rows"] if event in row["event"].split("/")]


def mismatches(title: str, expected: dict[str, float], actual: dict[str, float]) -> list[str]:
    same = expected.keys() == actual.keys() and all(math.isclose(expected[key], actual[key], rel_tol=1e-4)
                                                    for key in expected)
    return [] if expected and same else [f"{title}: expected {str(expected)[:300]}, got {str(actual)[:300]}"]


def documented_queries() -> list[str]:
    queries = re.findall(r"```promql\n(.*?)```", DOC, re.DOTALL)
    with ExitStack() as stack:
        exporters = {name: stack.enter_context(serving(*setup)) for name, setup in FLEET.items()}
        query = stack.enter_context(prometheus(exporters))
        # Simulated time passes by the scrape, so each rate is divided by that of one counter's clock.
        pace = "on (instance) group_left min by (instance) (rate(percache_event_enabled_seconds_total[1m]) " \
               "/ percache_event_enabled_seconds_total * on (instance) group_left sum_over_time(up[1h]))"
        rates, estimates, coverage, ipc, worst, busy, missing = queries
        per_second = {text: query(f"({text}) / {pace}") for text in (rates, estimates, busy)}
        answers = {text: query(text) for text in queries}
        failed_scrapes = query("min_over_time(up[1h]) == 0")

    def values(rows: list[Series], instance: str, key: str) -> dict[str, float]:
        return {key.format(**labels): value for labels, value in rows if labels["instance"] == instance}

    problems = [f"no answer to {text.splitlines()[0]}" for text, rows in answers.items() if not rows]
    problems += [f"a scrape of {labels['instance']} failed" for labels, _ in failed_scrapes]
    cache = "S{socket}-D{die}-L{cache_level}-ID{cache_id}"
    for instance in ["zen4", "raptor-lake"]:
        report = stat(instance, "--per-cache --hybrid-merge")
        expected = {row["scope"]: row["value"] for row in of_event(report, "instructions")}
        problems += mismatches(f"{instance} rates", expected, values(per_second[rates], instance, cache))
        problems += mismatches(f"{instance} estimates", expected, values(per_second[estimates], instance, cache))
        cycles = sum(row["value"] for row in of_event(report, "cycles"))
        problems += mismatches("IPC", {"": sum(expected.values()) / cycles}, values(answers[ipc], instance, ""))
    shares = {row["event"]: row["coverage"] for row in stat("zen4", "")["rows"] if row["value"] is not None}
    problems += mismatches("coverage", shares, values(answers[coverage], "zen4", "{event}"))
    problems += [] if max(shares.values()) < 1 else ["zen4's events were not multiplexed"]
    metrics = [row for row in stat("defaults", "--per-cache")["metrics"] if row["name"] == "l3_mpki"]
    highest = {row["scope"]: row["value"] for row in sorted(metrics, key=lambda row: -row["value"])[:5]}
    problems += mismatches("worst caches", highest, values(answers[worst], "defaults", cache))
    cpus = {f"/ {row['scope'].split('ID')[1]}": row["counters"] for row in stat("cgroup", "--per-cache")["rows"]}
    problems += mismatches("busy CPUs", cpus, values(per_second[busy], "cgroup", "{cgroup} {cache_id}"))
    return problems + mismatches("missing", {"LLC-loads": 1}, {it["event"]: value for it, value in answers[missing]})


def footprint(exporter: Exporter) -> tuple[int, int]:
    """KiB of its own memory, and descriptors, once the last client has left."""
    time.sleep(0.3)
    status = Path(f"/proc/{exporter.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]), len(os.listdir(f"/proc/{exporter.pid}/fd"))


def flat(machine: str | None) -> list[str]:
    with serving(machine, "") as exporter:
        footprints = []
        for scrapes in (2000, 10_000):
            for _ in range(scrapes):
                exporter.scrape()
            footprints.append(footprint(exporter))
    (memory, descriptors), (memory_after, descriptors_after) = footprints
    figures = f"{memory} to {memory_after} KiB, {descriptors} to {descriptors_after} descriptors"
    print(f"10,000 scrapes of {machine or 'this machine'}: {figures}")
    # The allocator may keep one more page of metrics. A leak of 32 bytes a scrape is more than that.
    return [] if memory_after - memory <= 300 and descriptors_after == descriptors else [figures]


def rude_clients() -> list[str]:
    """Every slot is held, by clients that say nothing, half a request, or that never read."""
    request, problems = b"GET /metrics HTTP/1.1\r\n\r\n", []
    with serving("zen1", "") as exporter:
        _, descriptors = footprint(exporter)
        for said in (b"", request[:10], request):
            with ExitStack() as holders:
                for _ in range(400):
                    holders.enter_context(exporter.connect()).sendall(said)
                start = time.monotonic()
                exporter.scrape()
                # Waiting for a slot would take the five seconds that a client has to ask in.
                problems += [f"a scrape waited for clients that said {said!r}"] * (time.monotonic() - start > 4)
                problems += ["more than 128 connections are open"] * (footprint(exporter)[1] > descriptors + 128)
        return problems + ["connections were left open"] * (footprint(exporter)[1] != descriptors)


def one_capability() -> list[str]:
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    if os.geteuid() != 0 or not 0 < paranoid <= 2:
        print("SKIPPED the capability: it needs root, and a perf_event_paranoid of 1 or 2")
        return []
    capability = "+" + re.findall(r"^AmbientCapabilities=CAP_(\w+)$", UNIT.read_text(), re.MULTILINE)[0].lower()
    nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--no-new-privs")
    holding = (f"--bounding-set=-all,{capability}", f"--inh-caps=-all,{capability}", f"--ambient-caps={capability}")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program = shutil.copy(PERCACHE, folder)
        without = run("timeout", "20", *nobody, program, "serve", "--listen", "127.0.0.1:0").returncode
        problems = [f"without the capability the status is {without}"] * (without != 1)
        for flags in ["", "--for-each-cgroup /"]:
            with serving(None, flags, (*nobody, *holding, program)) as exporter:
                status = Path(f"/proc/{exporter.pid}/status").read_text()
                counts = re.findall(r'^percache_event_raw_total{event="cpu-clock",.* (\S+)$', exporter.scrape(), re.MULTILINE)
            problems += ["it holds more than CAP_PERFMON"] * (f"CapEff:\t{1 << 38:016x}" not in status)
            problems += [f"{flags}: nothing was counted"] * (not sum(map(float, counts)))
    return problems


def unit() -> list[str]:
    """systemd accepts it, and its filter lets through each system call that `serve` makes."""
    text = UNIT.read_text()
    with tempfile.TemporaryDirectory() as folder:
        copy, calls = Path(folder, UNIT.name), Path(folder, "calls")
        copy.write_text(text.replace("/usr/local/bin/percache", os.path.abspath(PERCACHE)))
        verified = run("systemd-analyze", "verify", str(copy))
        # With -D the tracer is a grandchild, so the signal at the end reaches percache.
        traced = ("strace", "-D", "-o", str(calls), PERCACHE)
        with serving(None, "--affinity --for-each-cgroup ^/$", traced) as exporter:
            time.sleep(1.1)
            exporter.scrape()
            exporter.scrape()
        made = set(re.findall(r"^(\w+)\(", calls.read_text(), re.MULTILINE))
    allowed, pending = set(), re.findall(r"^SystemCallFilter=(.*)$", text, re.MULTILINE)[0].split()
    while pending:
        allowed.add(name := pending.pop())
        if name.startswith("@"):
            listed = re.findall(r"^ +(@?[\w-]+)$", output("systemd-analyze", "syscall-filter", name), re.MULTILINE)
            pending += set(listed) - allowed
    problems = [verified.stderr[:600]] if verified.returncode or UNIT.name in verified.stderr else []
    return problems + [f"{call} is filtered out" for call in made - allowed] + ["no trace"] * ("accept4" not in made)


GUEST_SCRIPT = """
job=/sys/fs/cgroup/job; mkdir $job
$program serve -e cpu-clock -G job -e cpu-clock 2>/log & served=$!
scrape() { sleep 1.2; echo "== $1"; wget -qO- http://127.0.0.1:9890/metrics | grep ^percache_event_raw; }
settle() { scrape -; scrape -; scrape "$1 before"; }
work() { sh -c "echo \\$\\$ >$job/cgroup.procs; exec taskset -c 2 timeout 0.5 yes" >/dev/null 2>&1; }
online() { echo $1 >/sys/devices/system/cpu/cpu2/online; }
ip link set lo up; until grep -q Serving /log; do sleep 0.2; kill -0 $served || { cat /log; exit 1; }; done
online 0; settle offline; scrape "offline after"
online 1; settle online; work; scrape "online after"
online 0; online 1; settle blink; work; scrape "blink after"
rmdir $job; mkdir $job; settle remade; work; scrape "remade after"
kill $served; wait $served
"""


def guest() -> list[str]:
    """On a real kernel, CPU 2 leaves and returns, and a cgroup is made anew. CPUs 2 and 3 share an L3."""
    script = f"program={Path(PERCACHE).name}{GUEST_SCRIPT}"
    text = output(tool("guest"), "chiplet", "--with", PERCACHE, "--timeout", "300", "--", script)
    pages = [(title, {series: float(value) for series, value in re.findall(r"^(\S+) ([\d.]+)$", body, re.MULTILINE)})
             for title, body in re.findall(r"== (.*)\n([^=].*(?:\npercache.*)*)", text)]
    problems = [f"{series} fell, or changed its labels, at {title}"
                for (_, earlier), (title, page) in pairwise(pages)
                for series in {*earlier, *page} if page.get(series, -1) < earlier.get(series, math.inf)]

    def gain(step: str, cache: int, in_cgroup: bool) -> float:
        before, after = dict(pages)[f"{step} before"], dict(pages)[f"{step} after"]
        return sum(after[it] - before[it] for it in after if f'cache_id="{cache}"' in it and ("job" in it) == in_cgroup)

    for step, cpus in [("offline", 1), ("online", 2), ("blink", 2), ("remade", 2)]:
        counted = 2 * gain(step, 2, False) / gain(step, 0, False)
        problems += [f"{step}: {counted:.2f} CPUs were counted, not {cpus}"] * (abs(counted - cpus) > 0.3)
        problems += [f"{step}: the cgroup's work was missed"] * (cpus == 2 and gain(step, 2, True) < 100)
    return problems


CHECKS: dict[str, Check] = {
    "guest": guest,
    "prometheus queries": documented_queries,
    "flat zen4": partial(flat, "zen4"),
    "flat here": partial(flat, None),
    "rude clients": rude_clients,
    "capability": one_capability,
    "unit": unit,
    **{f"promtool {machine}": partial(linted, machine) for machine in machines()},
}

if __name__ == "__main__":
    main(CHECKS)
