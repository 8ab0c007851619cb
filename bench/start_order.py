#!/usr/bin/env python3
"""Rewrites start-up.ld from the functions that a release build runs for `stat -e task-clock true`. It needs x86-64.

Run it when the benchmark of stat's start has slipped, and then build again. An outdated list costs only some speed.

To find the functions, it starts percache under ptrace, puts a breakpoint at the start of every function, and takes each
one away when it is hit. Tools such as valgrind will not do, since the counters fail under them and other code runs.
"""
import ctypes
import os
import platform
import re
import signal
import sys
from collections import defaultdict
from pathlib import Path

from timing import PERCACHE, ROOT, harness

HEADING = """/* Puts the functions that `stat` runs side by side, so that the kernel maps fewer pages of the program.
   bench/start_order.py writes this file, and build.rs uses it. */
"""
TRACEME, PEEKUSER, POKEUSER, CONT, DETACH, SETOPTIONS = 0, 3, 6, 7, 17, 0x4200
TRACE_FORK_AND_EXEC, EXEC_EVENT = 0x12, 4
# The offset of the instruction pointer among the registers.
RIP = 128
BREAKPOINT = b"\xcc"

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def names_by_address() -> dict[int, set[str]]:
    """A function has several names if equal ones were merged, and its section has any one of them."""
    names = defaultdict(set)
    for address, name in re.findall(r"^(\w+) [tTW] (\S+)$", harness.output("nm", PERCACHE), re.MULTILINE):
        names[int(address, 16)].add(name)
    return names


def replace_byte(pid: int, address: int, new: bytes) -> bytes:
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        old = os.pread(memory.fileno(), 1, address)
        os.pwrite(memory.fileno(), new, address)
    return old


def executed(functions: list[int]) -> set[int]:
    """Those of the addresses that percache reaches, or its child before that becomes the command."""
    percache = os.fork()
    if not percache:
        ptrace(TRACEME, 0, 0, 0)
        os.execv(PERCACHE, [PERCACHE, "stat", "-e", "task-clock", "true"])
    os.waitpid(percache, 0)
    ptrace(SETOPTIONS, percache, 0, TRACE_FORK_AND_EXEC)
    base = int(Path(f"/proc/{percache}/maps").read_text().split("-")[0], 16)
    first_bytes = {base + address: replace_byte(percache, base + address, BREAKPOINT) for address in functions}
    reached: set[int] = set()
    ptrace(CONT, percache, 0, 0)
    while True:
        pid, status = os.wait()
        if not os.WIFSTOPPED(status):
            if status or pid != percache:
                sys.exit("`percache stat` failed, so start-up.ld is left as it is.")
            return reached
        cause, event = os.WSTOPSIG(status), status >> 16
        if cause == signal.SIGTRAP and not event:
            address = ptrace(PEEKUSER, pid, RIP, 0) - 1
            replace_byte(pid, address, first_bytes[address])
            ptrace(POKEUSER, pid, RIP, address)
            reached.add(address - base)
        passed_on = 0 if cause in (signal.SIGTRAP, signal.SIGSTOP) else cause
        ptrace(DETACH if event == EXEC_EVENT else CONT, pid, 0, passed_on)


def pattern(name: str) -> str:
    """Leaves out the hashes and numbers in a symbol's name, which differ from one build to the next."""
    if name.startswith("_R"):
        return re.sub(r"Cs[0-9A-Za-z]+_|B[0-9A-Za-z]{1,2}_|(\.\d+)?$", "*", name).replace("**", "*")
    return re.sub(r"17h[0-9a-f]{16}E.*", "17h*", name)


def main() -> None:
    if platform.machine() != "x86_64":
        sys.exit("This needs x86-64. The list that it makes there serves other machines too.")
    functions = names_by_address()
    wanted = {name for address in executed(list(functions)) for name in functions[address]}
    # All instances of a generic function have one pattern, and most of them are not wanted. So the wanted ones come
    # first, by their full names. Those names hold for one compiler only; with another, the patterns at the end apply.
    unwanted = {pattern(name) for names in functions.values() for name in names - wanted if name.startswith("_ZN")}
    ambiguous = unwanted & set(map(pattern, wanted))
    first = {name.partition("E.")[0] + "*" if pattern(name) in ambiguous else pattern(name) for name in wanted}
    rules = "".join(f"*(.text*.{name})\n" for name in [*sorted(first), *sorted(ambiguous)])
    script = f"SECTIONS {{ .text : {{\n*crt*.o(.text)\n{rules}*(.text .text.*)\n}} }} INSERT BEFORE .fini;\n"
    (ROOT / "start-up.ld").write_text(HEADING + script)
    print(f"start-up.ld lists {len(first)} functions.")


if __name__ == "__main__":
    main()
