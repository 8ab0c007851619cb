"""What the benchmarks share: they find the programs, time them, and print Markdown tables."""
import os
import platform
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "checks"))
import harness

ROOT = harness.ROOT
PERCACHE = os.path.abspath(harness.PERCACHE)
NOT_MEASURED = "not measured"

Environment = dict[str, str]
# Neither program may download debug information, or look at another machine than the case asks for.
LOCAL: Environment = {name: value for name, value in os.environ.items()
                      if name not in ("DEBUGINFOD_URLS", "SYSFS_PATH", "PERF_CPUID")} | {"LC_ALL": "C"}


class CannotRun(Exception):
    """A program failed. The message says why."""


class Unsupported(CannotRun):
    """An input cannot be made on this machine."""


def require(program: str, advice: str) -> str:
    """The path of a program that the benchmark cannot do without."""
    path = shutil.which(program)
    if not path:
        sys.exit(f"This benchmark needs {program}, which was not found. {advice}")
    return os.path.abspath(path)


@cache
def perf() -> str:
    path = require(os.environ.get("PERF") or "perf", "Install it (linux-perf on Debian), or set PERF to its path.")
    version = harness.run(path, "--version")
    if version.returncode or not version.stdout.startswith("perf version"):
        sys.exit(f"{path} does not work as perf. Set PERF to the path of one that does.\n{version.stderr}".strip())
    with open(path, "rb") as file:
        if file.read(2) == b"#!":
            sys.exit(f"{path} is a script, and its start would count as perf's time. Set PERF to the program that "
                     "it runs, such as /usr/lib/linux-tools/VERSION/perf on Ubuntu.")
    return path


@cache
def gnu_time() -> str:
    advice = "GNU time measures the peak memory. On Debian its package is `time`."
    path = require("time", advice)
    if "GNU" not in harness.run(path, "--version").stdout:
        sys.exit(f"{path} is not GNU time. {advice}")
    return path


@dataclass(frozen=True)
class Usage:
    wall_ms: float
    # With the time of the children that the command waited for.
    cpu_ms: float
    # Linux starts a process's peak at the size of its parent. So this is None unless the command outgrew Python.
    peak_mib: float | None


def failure(command: list[str], status: int, errors: str) -> CannotRun:
    lines = filter(None, (line.strip().removeprefix("Error:").strip() for line in errors.splitlines()))
    ending = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
    return CannotRun(f"`{Path(command[0]).name}` {ending}: {next(lines, 'it gave no reason')[:300]}")


def launch(command: list[str], environment: Environment = LOCAL, output: str = os.devnull) -> Usage:
    """Runs a command with no wrapper around it. posix_spawn copies none of Python's pages."""
    # The files are opened first, since emptying the last run's long report would count as this run's time.
    with open(os.devnull) as nothing, open(output, "w") as out, open(os.memfd_create("errors"), errors="replace") as errors:
        streams = [(os.POSIX_SPAWN_DUP2, file.fileno(), fd) for fd, file in enumerate([nothing, out, errors])]
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(command[0], command, environment, file_actions=streams), 0)
        elapsed = time.perf_counter() - start
        if status:
            errors.seek(0)
            raise failure(command, os.waitstatus_to_exitcode(status), errors.read())
    is_own_peak = usage.ru_maxrss > 2 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Usage(elapsed * 1e3, (usage.ru_utime + usage.ru_stime) * 1e3, usage.ru_maxrss / 1024 if is_own_peak else None)


def output(*command: str, environment: Environment = LOCAL) -> str:
    """What a command that is not timed prints."""
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          errors="replace", check=False)
    if done.returncode:
        raise failure(list(command), done.returncode, done.stderr)
    return done.stdout


def peak_memory(command: list[str], environment: Environment = LOCAL) -> float:
    """In MiB, from a run of its own under GNU time, which is a small parent."""
    with tempfile.NamedTemporaryFile("r") as report:
        launch([gnu_time(), "-f", "%M", "-o", report.name, *command], environment)
        return int(report.read()) / 1024


def print_row(*cells: str) -> None:
    print("|", " | ".join(cell.replace("|", "\\|") for cell in cells), "|", flush=True)


def print_head(left: Iterable[str], right: Iterable[str], last: Iterable[str] = ("Holds",)) -> None:
    """The headings of a table. The columns in `right` hold figures, and are aligned to the right."""
    columns = [(name, rule) for names, rule in [(left, "---"), (right, "---:"), (last, "---")] for name in names]
    print_row(*(name for name, _ in columns))
    print_row(*(rule for _, rule in columns))


def holds(condition: bool) -> str:
    return "yes" if condition else "no"


def print_setting(with_perf: bool) -> None:
    """Says what is measured, and on what."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    versions = [output(program, "--version").strip() for program in [PERCACHE, *([perf()] if with_perf else [])]]
    print(f"Measured with {' and '.join(versions)}, on {len(os.sched_getaffinity(0))} CPUs ({model}) at a load of "
          f"{os.getloadavg()[0]:.1f}.\n", flush=True)


def start(main: Callable[[], None]) -> None:
    """Runs a benchmark. One that cannot go on says why in a line."""
    if not {"-h", "--help"} & set(sys.argv):
        require(PERCACHE, "Run `cargo build --release`, or set PERCACHE to its path.")
    try:
        main()
    except CannotRun as error:
        sys.exit(f"{NOT_MEASURED}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
