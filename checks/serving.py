"""Starts `percache serve` on loopback and scrapes it, for its check and its benchmark."""
import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import PERCACHE, output, tool


@dataclass(frozen=True)
class Exporter:
    pid: int
    port: int

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def scrape(self) -> str:
        with self.connect() as connection, connection.makefile("rb") as answer:
            connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
            head, _, body = answer.read().decode().partition("\r\n\r\n")
        if not head.startswith("HTTP/1.1 200"):
            raise RuntimeError(f"a scrape got {head[:80]!r}")
        return body


def environment_of(machine: str) -> dict[str, str]:
    """What `pretend` would set, so that percache itself is the process that is started."""
    settings = output(tool("pretend"), machine, "--", "env", "-0").split("\0")[:-1]
    return dict(setting.split("=", 1) for setting in settings)


@contextmanager
def serving(machine: str | dict[str, str] | None, flags: str,
            launcher: tuple[str, ...] = (PERCACHE,)) -> Iterator[Exporter]:
    """Requires that SIGTERM ends it with status 0. `machine` is a name for `pretend`, or a whole environment."""
    environment = environment_of(machine) if isinstance(machine, str) else machine
    command = [*launcher, "serve", "--listen", "127.0.0.1:0", *flags.split()]
    with subprocess.Popen(command, env=environment, text=True,
                          stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            said = ""
            for line in process.stderr or []:
                said += line
                if ready := re.fullmatch(r"Serving http://127.0.0.1:(\d+)/metrics\n", line):
                    yield Exporter(process.pid, int(ready[1]))
                    break
        finally:
            process.terminate()
    if process.returncode:
        raise RuntimeError(f"serve {flags} exited with {process.returncode}: {said[-600:]}")
