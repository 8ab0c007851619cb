"""What the checks share. The comparisons with perf need the `shared` folder beside the repository."""
import atexit
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
PERCACHE = os.environ.get("PERCACHE", str(ROOT / "target/release/percache"))

# A check returns what is wrong, if anything.
Check = Callable[[], list[str]]
# A check also fails by raising one of these, as it does when a command fails or prints something unexpected.
FAULTS = (RuntimeError, ValueError, KeyError, IndexError, ZeroDivisionError)


def tool(name: str) -> str:
    return str(SHARED / "bin" / name)


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False,
                          env={**os.environ, "LC_ALL": "C"})


def output(*command: str) -> str:
    result = run(*command)
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)[:200]} exited with {result.returncode}: {result.stderr[-600:]}")
    return result.stdout


@cache
def perf() -> str:
    return output(tool("reference"), "perf").strip()


@cache
def linked() -> str:
    """A link to percache that is named `perf`."""
    link = Path(tempfile.mkdtemp()) / "perf"
    atexit.register(shutil.rmtree, link.parent)
    link.symlink_to(Path(PERCACHE).resolve())
    return str(link)


@cache
def machines() -> list[str]:
    return output(tool("pretend"), "--list").split()


def expected_encodings(machine: str) -> list[list[str]]:
    """perf takes seconds to give them, so they are kept beside the build for the other checks."""
    kept = ROOT / "target/checks" / f"{machine}-{output(perf(), '--version').split()[-1]}.tsv"
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=kept.parent, delete=False) as fresh:
            fresh.write(output(tool("expected-encodings"), machine))
        os.replace(fresh.name, kept)
    return [line.split("\t") for line in kept.read_text().splitlines()]


def pretend(machine: str, *command: str, options: Iterable[str] = ()) -> subprocess.CompletedProcess[str]:
    return run(tool("pretend"), machine, *options, "--", *command)


def opens(log: Iterable[str]) -> list[dict[str, str]]:
    """The calls of perf_event_open in a log that `pretend` wrote."""
    return [dict(field.split("=", 1) for field in line.split()) for line in log]


def difference(expected: list[object], actual: list[object]) -> list[str]:
    """Names the first place where two lists part."""
    for position, (wanted, got) in enumerate(zip([*expected, None], [*actual, None])):
        if wanted != got:
            return [f"row {position} of {len(expected)}: expected {wanted}, got {got}"]
    return []


def chosen(names: Iterable[str]) -> list[str]:
    """The names that hold one of the arguments, or all of them."""
    return [name for name in names if any(word in name for word in sys.argv[1:] or [""])]


def finish(total: int, failed: int) -> NoReturn:
    print(f"{Path(sys.argv[0]).stem}: {total - failed} passed, {failed} failed")
    sys.exit(1 if failed or not total else 0)


def main(checks: dict[str, Check]) -> None:
    """Runs the chosen checks side by side. With CHECK_STRIDE=N, it runs an Nth of them, always the same ones."""
    def attempt(name: str) -> list[str]:
        try:
            return checks[name]()
        except FAULTS as error:
            return [repr(error)]

    names, failed = chosen(checks), 0
    if (stride := int(os.environ.get("CHECK_STRIDE", "1"))) > 1:
        # The checks come in regular patterns, so every Nth could be of the same kind.
        kept = set(random.Random(0).sample(names, math.ceil(len(names) / stride)))
        print(f"SKIPPED {len(names) - len(kept)} of {len(names)} checks, because CHECK_STRIDE is {stride}")
        names = [name for name in names if name in kept]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, problems in zip(names, pool.map(attempt, names)):
            failed += bool(problems)
            for problem in problems[:5]:
                print(f"FAIL {name}: {problem}", flush=True)
    finish(len(names), failed)


def main_in_turn(checks: Mapping[str, Callable[[], str]], runs: int = 1) -> None:
    """Runs the chosen checks one at a time, for those that need the CPUs to themselves.

    Each returns what it measured, or raises an error.
    """
    names, failed = chosen(checks) * runs, 0
    for name in names:
        try:
            print(f"ok   {name}: {checks[name]()}", flush=True)
        except FAULTS as error:
            failed += 1
            print(f"FAIL {name}: {error if isinstance(error, RuntimeError) else repr(error)}", flush=True)
    finish(len(names), failed)
