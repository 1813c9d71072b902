"""Progress on standard error: one line that redraws on a terminal, plain lines elsewhere.

Written by hand, because it is drawn from the timed loop, where a Rich display would cost milliseconds.
"""

import os
import sys
import time
from contextlib import suppress

from tokendyno.core.progress import Progress, Status
from tokendyno.core.quantities import format_seconds
from tokendyno.report.text import printable

_CLEAR_LINE = "\r\x1b[K"
_BAR_CELLS = 12


class StderrProgress(Progress):
    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._interval_s = 0.2 if self._live else 30.0
        self._shown_at = time.monotonic()

    def say(self, text: str) -> None:
        self._write(f"{printable(text)}\n")

    def update(self, status: Status) -> None:
        if time.monotonic() - self._shown_at < self._interval_s:
            return
        facts = f"{status.completed} done" + (f", {status.failed} failed" if status.failed else "")
        if status.point_left_s is not None and status.run_left_s is not None:
            facts += f", {format_seconds(round(status.point_left_s))} left"
            if status.run_left_s > status.point_left_s:
                facts += f" (run: {format_seconds(round(status.run_left_s))} or more)"
        if self._live:
            bar = ("#" * round(_BAR_CELLS * status.share_done)).ljust(_BAR_CELLS, ".")
            self._write(f"{status.label} [{bar}] {facts}"[: _columns() - 1])
        else:
            self.say(f"{status.label}: {facts}")

    def close(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        self._shown_at = time.monotonic()
        with suppress(OSError):  # a closed terminal is no reason to lose a run
            print(_CLEAR_LINE + text if self._live else text, end="", file=sys.stderr, flush=True)


def _columns() -> int:
    with suppress(OSError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 80
