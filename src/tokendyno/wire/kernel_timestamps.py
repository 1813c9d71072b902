"""Has the kernel record when each socket's bytes arrive, and finds out whether it does."""

import os
import socket
import sys
import time
from functools import cache

from tokendyno.wire.clock import TIMESPEC

STAMP_SPACE = socket.CMSG_SPACE(TIMESPEC.size)
_SO_TIMESTAMPNS = 35  # Linux; Python's socket module has no name for it
_LONGEST_WAIT_S = 2.0
_RETRY_S = 0.001


def kernel_timestamps_available() -> bool:
    is_wanted = os.environ.get("TOKENDYNO_KERNEL_TIMESTAMPS") != "0"
    return is_wanted and sys.platform == "linux" and sys.maxsize > 2**32 and _switch_on()


def ask_for_timestamps(receiver: socket.socket) -> None:
    receiver.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


@cache
def _switch_on() -> bool:
    """Linux begins to stamp some milliseconds after the machine's first socket asks, and stops with the last one."""
    try:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_connection(listener.getsockname(), _LONGEST_WAIT_S) as receiver,
            listener.accept()[0] as sender,
        ):
            ask_for_timestamps(receiver)
            if not _wait_for_a_timestamp(sender, receiver):
                return False
            receiver.detach()  # it stays open, so stamping stays on until this process ends
    except OSError:
        return False
    return True


def _wait_for_a_timestamp(sender: socket.socket, receiver: socket.socket) -> bool:
    sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Tries are counted, not timed, so that a pause of this process does not use them up.
    for _ in range(round(_LONGEST_WAIT_S / _RETRY_S)):
        sender.sendall(b"x")
        _, ancillary, _, _ = receiver.recvmsg(1, STAMP_SPACE)
        if ancillary:
            return True
        time.sleep(_RETRY_S)
    return False
