#!/usr/bin/env python3
"""Makes one input of the benchmarks in a new folder, for example to profile percache on it.

A recording is written as FOLDER/perf.data, beside the program that its samples point into. For a machine, this prints
the variables that make a program run on it, to be given to `env`.
"""
import argparse
import atexit
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from timing import LOCAL, PERCACHE, ROOT, Environment, Unsupported, output, require, start

# Each with the number of counters in a core.
MACHINES = {"sapphire-rapids": 8, "zen4": 6}
HARDWARE = ["intel", "intel-spr", "amd", "spe"]
TIMER = "timer"
SAMPLES = 1_000_000
SAMPLES_PER_LINE = 10
SIX_EVENTS = "cycles,instructions,branches,branch-misses,cache-references,cache-misses"


@cache
def tools() -> Path:
    """Builds bench/generator, and gives the folder that has it and the two fake kernels."""
    target = ROOT / "target/bench/generator"
    command = [require("cargo", "It builds the generator of the inputs."), "build", "--quiet", "--locked", "--release",
               "--examples", "--manifest-path", str(ROOT / "bench/generator/Cargo.toml"), "--target-dir", str(target)]
    # The flags in .cargo/config.toml trade speed for size, and a slow fake kernel would add to both programs' times.
    if subprocess.run(command, stdin=subprocess.DEVNULL, env=os.environ | {"RUSTFLAGS": ""}, check=False).returncode:
        sys.exit("bench/generator could not be built.")
    return target / "release/examples"


def compiler() -> str:
    return require("cc", "It compiles the program that the samples point into.")


def generate(*arguments: object) -> str:
    return output(str(tools() / "generator"), *map(str, arguments))


def require_x86(reason: str) -> None:
    if platform.machine() != "x86_64":
        raise Unsupported(f"this is no x86-64 machine, and {reason}")


def write_machine(name: str, folder: Path) -> Environment:
    """Gives the variables that make a program run on it."""
    require_x86("only perf for x86-64 has the event tables of the described machines")
    cpu_id = generate("machine", name, folder).strip()
    # LD_PRELOAD cannot hold a path with a space in it, and the repository's path may have one.
    library = shutil.copy(tools() / "libfake_pmu.so", folder)
    return {"SYSFS_PATH": str(folder / "sys"), "PERF_CPUID": cpu_id, "LD_PRELOAD": str(library),
            "FAKE_PMU_COUNTERS": str(MACHINES[name])}


@cache
def machine(name: str | None) -> Environment:
    """The whole environment of a program on a described machine, or for None on the real one."""
    if name is None:
        return LOCAL
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return LOCAL | write_machine(name, Path(folder))


def write_recording(kind: str, folder: Path, samples: int = SAMPLES, lines: int | None = None) -> str:
    """Gives its path. `lines` is the number of cache lines in the heap of a hardware recording."""
    compiler()
    folder.mkdir(parents=True, exist_ok=True)
    if kind == TIMER:
        require_x86("the made-up timer samples have that architecture's registers")
        described = machine("sapphire-rapids")
        library = shutil.copy(tools() / "libfake_sampler.so", Path(described["LD_PRELOAD"]).parent)
        settings = [f"{name}={described[name]}" for name in ("SYSFS_PATH", "PERF_CPUID")]
        generate("timer", samples, folder.resolve(), "env", *settings, f"LD_PRELOAD={library}", PERCACHE)
    else:
        generate("hardware", kind, samples, lines or samples // SAMPLES_PER_LINE, folder.resolve())
    # Otherwise the kernel would write it to the disk during the measurements.
    with open(folder / "perf.data") as recording:
        os.fsync(recording)
    return recording.name


def write_counts(intervals: int, path: str) -> None:
    """A `stat record` file of six events for each L3 of zen4."""
    flags = f"-a --per-cache -I 1 --interval-count {intervals} -e {SIX_EVENTS}"
    output(PERCACHE, "stat", "record", "--quiet", "-o", path, *flags.split(), environment=machine("zen4"))


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*HARDWARE, TIMER, *MACHINES])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=positive, help=f"in a recording; {SAMPLES:,} by default")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists already")
    if options.name not in MACHINES:
        print(write_recording(options.name, options.folder, options.samples or SAMPLES))
    elif options.samples:
        parser.error("--samples is for a recording, and a machine has none")
    else:
        options.folder.mkdir(parents=True)
        print(shlex.join(f"{name}={value}" for name, value in write_machine(options.name, options.folder.resolve()).items()))


if __name__ == "__main__":
    start(main)
