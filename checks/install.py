#!/usr/bin/env python3
"""percache installs from git, from its crate and as static programs, and works outside the checkout.

Each check is a release build of the last commit, or for `static` of the work tree. Arguments pick checks by name.
"""
import json
import os
import re
import sys
import tarfile
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from harness import ROOT, Check, difference, main_in_turn, output, run, tool

MANIFEST = (ROOT / "Cargo.toml").read_text()
VERSION, OLDEST_RUST = (re.findall(rf'^{key} = "(.*)"', MANIFEST, re.MULTILINE)[0] for key in ("version", "rust-version"))
# Dependencies are built once for both routes.
INSTALL = ["cargo", "install", "--locked", "--root", "installed", "--target-dir", str(ROOT / "target/checks/install")]


def works(program: str) -> list[str]:
    """In an empty folder, with no tables but its own."""
    summary = json.loads(output(program, "summary", "--format", "json", "--", "true"))
    output(program, "stat", "record", "-e", "page-faults", "--", "true")
    faults = run(program, "stat", "report", "-x,", "-i", "perf.data").stderr.split(",")[0]
    found = json.loads(output(program, "c2c", "--format", "json", "--", program, "doctor", "--contend", "adjacent"))
    listed = output("env", "PERF_CPUID=AuthenticAMD-25-11-1", program, "list", "--raw-dump", "metric").split()
    return difference([True, True, ["false-sharing"], True],
                      [summary["rows"][0]["faults"] > 0, int(faults) > 0, [line["verdict"] for line in found["lines"]],
                       "all_l2_cache_misses" in listed])


def from_git() -> list[str]:
    output(*INSTALL, "--git", ROOT.as_uri())
    return works("installed/bin/percache")


def from_crate() -> list[str]:
    output("git", "clone", str(ROOT), "clone")
    output("cargo", "package", "--locked", "--no-verify", "--manifest-path", "clone/Cargo.toml", "--target-dir", "made")
    with tarfile.open(f"made/package/percache-{VERSION}.crate") as crate:
        crate.extractall(filter="data")
    output("rm", "-rf", "clone")
    output(*INSTALL, "--path", f"percache-{VERSION}")
    return works("installed/bin/percache")


def static() -> list[str]:
    output("env", f"CARGO={tool('cargo-arm')}", str(ROOT / "packaging/build"))
    dist, problems = ROOT / "target/dist", []
    for arch in "amd64", "arm64":
        output("dpkg-deb", "--extract", str(dist / f"percache_{VERSION}_{arch}.deb"), arch)
        if "NEEDED" in output("readelf", "--dynamic", f"{arch}/usr/bin/percache"):
            problems.append(f"the program for {arch} needs libraries")
        if not Path(f"{arch}/usr/share/man/man1/percache-c2c-report.1.gz").exists():
            problems.append(f"the package for {arch} lacks its man pages")
    counted = output(tool("guest"), "arm", "--with", "arm64/usr/bin/percache", "--",
                     "percache stat -x, -e instructions true 2>&1")
    instructions = re.findall(r"^(\d+),,instructions", counted, re.MULTILINE)
    problems += [] if instructions and int(instructions[0]) > 10_000 else [f"on arm64: {counted}"]
    return problems + works("amd64/usr/bin/percache")


def oldest_rust() -> list[str]:
    rust = Path.home() / f".cache/percache-rust-{OLDEST_RUST}"
    if not rust.exists():
        output("micromamba", "create", "-qy", "-p", str(rust), "-c", "conda-forge", f"rust={OLDEST_RUST}")
    output("env", f"PATH={rust}/bin:{os.environ['PATH']}", "cargo", "check", "--locked", "--all-targets",
           "--manifest-path", str(ROOT / "Cargo.toml"), "--target-dir", str(ROOT / "target/checks/oldest"))
    return []


def in_empty_folder(check: Check) -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if problems := check():
            raise RuntimeError("; ".join(problems))
    return "it works"


def main() -> None:
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("install: the trial of c2c needs two CPUs")
    main_in_turn({check.__name__: partial(in_empty_folder, check) for check in (from_git, from_crate, static, oldest_rust)})


if __name__ == "__main__":
    main()
