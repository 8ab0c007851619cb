#!/usr/bin/env python3
"""On each described machine, and for each of perf's recordings, a page is well formed and has the figures of the JSON."""
import json
import tempfile
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

from harness import PERCACHE, SHARED, Check, machines, main, output, pretend, run, tool

EMPTY_TAGS = {"meta", "link", "input", "br", "wbr"}


class Page(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.open: list[str] = []
        self.texts: dict[str, list[str]] = {}
        self.problems = [] if text.endswith("</html>\n") else [f"no whole page: {text[-200:]}"]
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.open += [] if tag in EMPTY_TAGS else [tag]
        for name, value in ((name, value or "") for name, value in attrs):
            is_outside = name in ("src", "href") and not value.startswith(("#", "data:"))
            is_no_length = name in ("x", "y", "width", "height") and not value[:1].isdigit()
            if tag == "script" or is_outside or is_no_length or "NaN" in value:
                self.problems.append(f"<{tag} {name}={value[:40]}>")

    def handle_endtag(self, tag: str) -> None:
        if self.open.pop() != tag:
            self.problems.append(f"</{tag}> closes another element")

    def handle_data(self, data: str) -> None:
        self.texts.setdefault(self.open[-1] if self.open else "", []).append(data)

    def lacking(self, tag: str, wanted: list[str]) -> list[str]:
        found = {text.strip() for text in self.texts.get(tag, [])}
        return self.problems + [f"no <{tag}> has {text}" for text in wanted if text not in found]


def counts(document: str) -> list[str]:
    rows = json.loads(document.splitlines()[-1])["rows"]
    return [f"{row['value']:,}" for row in rows if isinstance(row["value"], int)]


def machine_pages(machine: str) -> list[str]:
    def percache(words: str) -> str:
        result = pretend(machine, PERCACHE, *words.split())
        return result.stdout or result.stderr

    caches = json.loads(percache("topology --format json"))["caches"]
    topology = Page(percache("topology --format html"))
    drawn = sum(line.count("L1d") + line.count("L1i") + line.startswith(("L2", "L3", "L4"))
                for line in topology.texts["text"])
    # The page has a wide and a narrow drawing.
    problems = topology.problems + ([] if drawn == 2 * len(caches) else [f"{drawn / 2} of {len(caches)} caches drawn"])
    scopes = [row["scope"] for row in json.loads(percache("summary -a --format json true"))["rows"]]
    problems += Page(percache("summary -a --format html true")).lacking("th", scopes)
    for grouping in ["--per-socket", "--per-cache", "--per-core", "-A"]:
        flags = f"-a {grouping} -e cycles,instructions -I 1 --interval-count 3 --summary"
        documents = [line for line in percache(f"stat --format json {flags}").splitlines() if '"rows":[]' not in line]
        problems += Page(percache(f"stat --format html {flags}")).lacking("td", counts(documents[-1]))
    return problems


def stat_recording(path: Path) -> list[str]:
    as_json, as_html = (run(PERCACHE, "stat", "report", "-i", str(path), "--summary", "--format", name)
                        for name in ("json", "html"))
    if as_json.returncode or as_html.returncode:
        return [] if as_json.returncode == as_html.returncode else [as_html.stderr[-300:]]
    return Page(as_html.stderr).lacking("td", counts(as_json.stderr))


def samples(kind: str) -> list[str]:
    with tempfile.NamedTemporaryFile() as file:
        output(tool("synth-recording"), "--kind", kind, "--samples", "20000", "-o", file.name)
        mem, mem_page, c2c, c2c_page = (output(PERCACHE, command, "report", "-i", file.name, "--format", name)
                                        for command in ("mem", "c2c") for name in ("json", "html"))
    levels = json.loads(mem)["loads"]["levels"]
    medians = [f"{level['latency']['p50']:,}" for level in levels if level["latency"]]
    headings = " ".join(Page(c2c_page).texts["h2"])
    absent = [f"no heading has {line['address']}" for line in json.loads(c2c)["lines"][:50] if line["address"] not in headings]
    return Page(mem_page).lacking("text", medians + [level["level"] for level in levels]) + Page(c2c_page).problems + absent


if __name__ == "__main__":
    checks: dict[str, Check] = {machine: partial(machine_pages, machine) for machine in machines()}
    checks |= {path.name: partial(stat_recording, path) for path in sorted((SHARED / "stat-recordings").glob("*.data"))}
    checks |= {f"samples-{kind}": partial(samples, kind) for kind in ("intel", "amd", "spe")}
    main(checks)
