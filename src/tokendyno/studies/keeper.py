"""A small process between the study and one server. It writes the server's log without secrets, and stops the server
when its own standard input closes, which happens however the study ends, `kill -9` included.
"""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
import psutil
from msgspec import Struct

from tokendyno.core.secrets import scrub
from tokendyno.studies.stopping import MARKER_VARIABLE, Trail, stop

_LONGEST_LINE = 1 << 20


class Orders(Struct, frozen=True, kw_only=True):
    command: list[str]
    env: dict[str, str]
    log: str
    secrets: list[str]
    trail: Trail
    grace_s: float


class News(Struct, frozen=True):
    """A line on standard output: first the trail, and then how the server ended."""

    trail: Trail | None = None
    ended: str | None = None


def keep(orders: Orders) -> None:
    env = os.environ | {"PYTHONUNBUFFERED": "1"} | orders.env | {MARKER_VARIABLE: orders.trail.marker}
    # What is installed beside tokendyno, and tokendyno itself, is found though its environment was not activated.
    env["PATH"] = os.pathsep.join([*os.get_exec_path(env), sysconfig.get_path("scripts")])
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        server = subprocess.Popen(orders.command, env=env, start_new_session=True, **pipes)  # type: ignore[call-overload]
    except OSError as error:
        _tell(News(ended=f"could not be run ({orders.command[0]}: {error.strerror})"))
        return
    created = psutil.Process(server.pid).create_time()
    trail = Trail(orders.trail.marker, orders.trail.docker, server.pid, psutil.boot_time(), created)
    _tell(News(trail))
    copying = threading.Thread(target=_copy_log, args=[server.stdout, orders], daemon=True)
    copying.start()
    dismissed = threading.Event()
    threading.Thread(target=_wait_for_the_study, args=[dismissed], daemon=True).start()
    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(each, lambda *_: dismissed.set())
    # It is not reaped until the rest has been stopped, so that no other process can take its id meanwhile.
    while not dismissed.wait(0.05) and psutil.Process(server.pid).status() != psutil.STATUS_ZOMBIE:
        pass
    if not dismissed.is_set():
        _tell(News(ended="ended"))
    stop(trail, orders.grace_s)
    copying.join(2)
    if (status := server.poll()) is not None:
        _tell(News(ended=f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"))


def _wait_for_the_study(dismissed: threading.Event) -> None:
    while os.read(0, 1):
        pass
    dismissed.set()


def _tell(news: News) -> None:
    with suppress(OSError):  # the study may be gone
        os.write(1, msgspec.json.encode(news) + b"\n")


def _copy_log(output: IO[bytes], orders: Orders) -> None:
    """Each line begins with the seconds since the start. A full disk must not block the server."""
    began_s, rest = time.monotonic(), b""
    while True:
        data = os.read(output.fileno(), 65536)
        *lines, rest = re.split(rb"\r\n?|\n", rest + data)
        if not data or len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        stamp = f"[{time.monotonic() - began_s:9.3f}] "
        text = "".join(f"{stamp}{line.decode(errors='replace')}\n" for line in lines if line)
        with suppress(OSError), Path(orders.log).open("a", encoding="utf-8") as log:
            log.write(scrub(text, orders.secrets))
        if not data:
            return


if __name__ == "__main__":
    keep(msgspec.json.decode(sys.stdin.buffer.readline(), type=Orders))
