#!/usr/bin/env python3
"""Measures the CPU time that reading a JVM takes, and prints Markdown. A missed target is no failure. It needs a JDK on PATH.

Each program is recorded twice: on the JDK as it is, and on a copy whose library has another name, so that percache does not
know it for a JVM. The difference in the recorder's CPU time is what the reading adds. That time is taken from the two
threads that the reading gives work: the one that empties the buffers, and `convert`, which also decodes generated code.
"""
import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from timing import PERCACHE, output, print_row, require, start

SOURCES = sorted(map(str, (Path(__file__).resolve().parent.parent / "checks/java").glob("*.java")))
TARGET_PERCENT = 3


def disguised(jdk: Path, folder: Path) -> Path:
    """Makes a JDK whose `libjvm.so` is a link to a file of another name. The kernel reports a mapping by the file's name."""
    shutil.copytree(jdk, folder, copy_function=os.symlink, ignore_dangling_symlinks=True)
    # The launchers and the library find the rest of the JDK from their own real paths.
    library = folder / "lib/server/libjvm.so"
    for link in (folder / "bin/java", folder / "bin/javac", library):
        original = link.resolve()
        link.unlink()
        shutil.copy(original, link)
    library.symlink_to(library.rename(library.with_name("libhotspot.so")))
    return folder


def shares(command: list[str], data: Path) -> tuple[float, float]:
    """The program's CPU seconds, and the recorder's time as a percentage of those."""
    data.unlink(missing_ok=True)
    recorder = subprocess.Popen([PERCACHE, "c2c", "record", "--sampler", "timer", "-o", str(data), "--", *command],
                                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    process, reading = Path(f"/proc/{recorder.pid}"), 0.0
    # An ended recorder is left unreaped, so that the time of its children can still be read.
    while not os.waitid(os.P_PID, recorder.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        with suppress(OSError):
            threads = {task: (task / "comm").read_text() for task in (process / "task").iterdir()}
            # Once `convert` has ended, the first thread goes on to store names, which it does for any program.
            counted = [process / "task" / str(recorder.pid), *(task for task, name in threads.items() if name == "convert\n")]
            nanoseconds = sum(int((task / "schedstat").read_text().split()[0]) for task in counted)
            reading = nanoseconds / 1e9 if len(counted) > 1 else reading
        time.sleep(0.02)
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[13:15]
    if recorder.wait():
        raise SystemExit(f"{' '.join(command)} failed")
    seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return seconds, 100 * reading / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    for program in "javac", "java":
        require(program, "It is part of a JDK.")
    jdk = Path(shutil.which("javac") or "javac").resolve().parents[1]
    print_row("Program", "Its CPU time", "Recorder, JVM not read", "Recorder, JVM read", "Reading adds", "Target", "Holds")
    print_row("---", *["---:"] * 5, "---")
    with tempfile.TemporaryDirectory() as folder:
        javac, java = ["javac", "-d", folder, *SOURCES], ["java", "-cp", folder, "-Dmillis=1500"]
        output(*javac)
        homes = (disguised(jdk, Path(folder) / "jdk"), jdk)
        programs = {
            "Two threads in a hot loop": [*java, "Handles"],
            "The same, with frequent collections": [*java, "-Xmn32m", "Workers"],
            "A walk over a million objects": [*java, "Chase"],
            "`javac`, which runs thousands of methods": javac,
        }
        for name, (launcher, *arguments) in programs.items():
            pairs = [[shares([str(home / "bin" / launcher), *arguments], Path(folder) / "data") for home in homes]
                     for _ in range(rounds)]
            (_, unread), (seconds, read) = ([statistics.median(column) for column in zip(*runs)] for runs in zip(*pairs))
            print_row(name, f"{seconds:.1f} s", f"{unread:.1f}%", f"{read:.1f}%", f"{read - unread:.1f}%", f"{TARGET_PERCENT}%",
                      "yes" if read - unread <= TARGET_PERCENT else "no")


if __name__ == "__main__":
    start(main)
