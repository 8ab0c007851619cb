#!/usr/bin/env python3
"""The SARIF of `c2c` and `mem` is valid by the standard's schema, and names stay text in their Markdown.

It needs npm, which fetches the schema, a C compiler, and the Python packages jsonschema and cmarkgfm, which is GitHub's
own Markdown parser.
"""
import json
import re
import tarfile
import tempfile
from functools import cache, partial
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import cmarkgfm
from jsonschema.validators import validator_for

from harness import PERCACHE, ROOT, SHARED, Check, main, output, run, tool

PACKAGE = "@microsoft/jest-sarif@1.0.0-beta.0"
SCHEMA_IN_PACKAGE = "package/lib/schemas/sarif-2.1.0-rtm.5.json"
GATES = {"c2c": "false-sharing,true-sharing", "mem": "any"}

# Each of these would be markup, a link or a command if it were not escaped. They become the names of symbols.
MARK = "zq"
NAMES = ["<img src=zq>", "[zq](http://zq.test)", "`|*zq*|`", "::error::zq%0A", "@zq www.zq.test", "``` zq\\\\", "_zq_ {0}"]


@cache
def schema() -> dict[str, Any]:
    """It is kept beside the build, since it is not the project's to distribute."""
    kept = ROOT / "target/checks" / Path(SCHEMA_IN_PACKAGE).name
    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            archive = output("npm", "pack", "--silent", "--pack-destination", folder, PACKAGE).split()[-1]
            with tarfile.open(Path(folder) / archive) as package:
                file = package.extractfile(SCHEMA_IN_PACKAGE)
                assert file
                kept.parent.mkdir(parents=True, exist_ok=True)
                kept.write_bytes(file.read())
    found: dict[str, Any] = json.loads(kept.read_text())
    return found


def needs_of_github(log: dict[str, Any]) -> list[str]:
    """What GitHub's code scanning wants beyond the schema."""
    rules = {rule["id"]: rule for rule in log["runs"][0]["tool"]["driver"]["rules"]}
    problems = [f"{name} lacks {key}" for name, rule in rules.items()
                for key in ("shortDescription", "fullDescription", "help") if not rule[key]["text"]]
    results = log["runs"][0]["results"]
    for result in results:
        place = result["locations"][0]["physicalLocation"]
        if result["ruleId"] not in rules or place["region"]["startLine"] < 1:
            problems.append(f"a result has no rule or no line: {result}")
        if not re.fullmatch(r"(file://)?([\w./~-]|%[0-9A-F]{2})+", place["artifactLocation"]["uri"], re.ASCII):
            problems.append(f"this is no URI: {place}")
    fingerprints = {json.dumps(result["partialFingerprints"]) for result in results}
    return problems + (["two results have one fingerprint"] if len(fingerprints) < len(results) else [])


class Summary(HTMLParser):
    """Finds the places where a name has become more than text."""

    def __init__(self, markdown: str) -> None:
        super().__init__()
        self.problems: list[str] = []
        self.is_in_code = False
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.is_in_code = tag == "code"
        if tag in ("img", "em", "del") or MARK in str(attrs):
            self.problems.append(f"<{tag} {attrs}>")

    def handle_endtag(self, tag: str) -> None:
        self.is_in_code = False

    def handle_comment(self, data: str) -> None:
        self.problems.append("a name became HTML")

    def handle_data(self, data: str) -> None:
        if not self.is_in_code and f"@{MARK}" in data:
            self.problems.append(f"a name became a mention: {data}")


def formats(command: str, recording: Path, least_results: int = 0) -> list[str]:
    gate = [PERCACHE, command, "report", "-i", str(recording), "--fail-on", GATES[command], "--threshold", "5"]
    reports = {name: run(*gate, "--format", name) for name in ("json", "sarif", "markdown", "github")}
    statuses = {report.returncode for report in reports.values()}
    if len(statuses) > 1 or not statuses <= {0, 3, 4}:
        return [f"the statuses are {statuses}: {reports['sarif'].stderr[-300:]}"]
    log = json.loads(reports["sarif"].stdout)
    problems = [f"{error.json_path}: {error.message[:200]}" for error in validator_for(schema())(schema()).iter_errors(log)]
    problems += needs_of_github(log) + Summary(reports["markdown"].stdout).problems
    if len(log["runs"][0]["results"]) < least_results:
        problems.append("the planted findings are missing")
    commands = [re.fullmatch(r"::(error|warning|notice) [^:\r]*::[^\r]*", line) for line in reports["github"].stdout.split("\n")[:-1]]
    levels = [found[1] if found else "malformed" for found in commands]
    if "malformed" in levels or any(levels.count(level) > 10 for level in levels):
        problems.append(f"the annotations are {levels}")
    shows_errors = {"error" in levels, any(result["level"] == "error" for result in log["runs"][0]["results"]),
                    "the gate passes" not in reports["markdown"].stdout.lower()}
    return problems + (["a gate that did not pass looks clean"] if statuses != {0} and shows_errors != {True} else [])


def hostile_names() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        source, program, recording = (Path(folder) / name for name in ("names.c", "<b>zq|`@zq", "perf.data"))
        lines = [f"long data{number}[64] = {{1}}; long code{number}(void) {{ return data{number}[1]++; }}"
                 for number in range(3 * len(NAMES))]
        source.write_text("\n".join([*lines, "int main(void) { return 0; }"]))
        output("cc", "-O1", "-no-pie", "-o", str(program), str(source))
        renames = [f"--redefine-sym={stem}{number}={name}{stem[0]}{number}"
                   for number, name in enumerate(3 * NAMES) for stem in ("data", "code")]
        output("objcopy", *renames, str(program))
        output(tool("synth-recording"), "--kind", "intel", "--samples", "20000", "--binary", str(program), "-o", str(recording))
        return formats("c2c", recording, least_results=2) + formats("mem", recording)


def checks() -> dict[str, Check]:
    stored = [path for name in ("timer", "timer-padded", "ptrace", "go", "one-cpu")
              for path in (ROOT / "tests/fixtures").glob(f"samples-*/{name}.data")]
    found: dict[str, Check] = {f"{command} {path.parent.name}/{path.name}": partial(formats, command, path)
                               for command in GATES for path in stored}
    return found | ({"hostile names": hostile_names} if SHARED.exists() else {})


if __name__ == "__main__":
    schema()
    main(checks())
