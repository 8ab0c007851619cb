#!/usr/bin/env python3
"""percache knows each option that perf documents for `mem` and `c2c`: it runs with it, or refuses it by name.

That those which run have their effect is shown by the comparisons of reports and events, and by `cargo test`.
"""
import re
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

from harness import PERCACHE, Check, main, output, tool

# A manual's sections, and the command line in which their options stand.
SECTIONS = [
    ("c2c", "RECORD OPTIONS", "c2c record {} -- true"),
    ("c2c", "REPORT OPTIONS", "c2c report {}"),
    ("mem", "COMMON OPTIONS", "mem {} record -- true"),
    ("mem", "COMMON OPTIONS", "mem {} report"),
    ("mem", "RECORD OPTIONS", "mem record {} -- true"),
    ("mem", "REPORT OPTIONS", "mem report {}"),
]
# By the long name, for the options that take a value.
VALUES = {
    "--event": "ldlat-loads", "--ldlat": "50", "--vmlinux": "perf.data", "--input": "perf.data", "--coalesce": "tid",
    "--display": "lcl", "--disassembler-style": "intel", "--objdump": "objdump", "--type": "load", "--cpu": "0",
    "--sort": "mem", "--fields": "overhead,mem", "--field-separator": ",",
}
FOLDER = tempfile.TemporaryDirectory()


@cache
def recording() -> bytes:
    output(tool("synth-recording"), "--kind", "intel", "--samples", "500", "-o", f"{FOLDER.name}/perf.data")
    return Path(FOLDER.name, "perf.data").read_bytes()


def options(manual: str, section: str) -> list[list[str]]:
    """Each option's spellings, the long one last."""
    source = Path(output(tool("reference"), "source").strip(), f"tools/perf/Documentation/perf-{manual}.txt")
    text = re.split(r"\n[A-Z0-9 ]+\n-{4,}\n", source.read_text().split(f"\n{section}\n")[1])[0]
    return [re.findall(r"(?m)^-[-\w]+", group) for group in re.findall(r"(?m)(?:^-[-\w].*::\n)+", text)]


def known(line: str, spelling: str, long_name: str) -> list[str]:
    words = line.format(f"{spelling} {VALUES.get(long_name, '')}").split()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "perf.data").write_bytes(recording())
        # A described machine has the events, though no buffers to fill.
        extra = ["--dry-run"] if "record" in words else []
        at = words.index("--") if extra else len(words)
        result = subprocess.run([tool("pretend"), "skylake-sp", "--", PERCACHE, *words[:at], *extra, *words[at:]],
                                cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    is_refused = result.returncode == 2 and long_name in result.stderr and "not supported" in result.stderr
    return [] if result.returncode == 0 or is_refused else [f"status {result.returncode}: {result.stderr[:300]}"]


def checks() -> dict[str, Check]:
    recording()
    return {line.format(spelling): partial(known, line, spelling, spellings[-1])
            for manual, section, line in SECTIONS for spellings in options(manual, section) for spelling in spellings}


if __name__ == "__main__":
    main(checks())
