"""A non-blocking socket that reports when its bytes arrived, under TLS and through a proxy too."""

import errno
import os
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress

from tokendyno.wire.clock import stamp_now
from tokendyno.wire.kernel_timestamps import STAMP_SPACE, ask_for_timestamps
from tokendyno.wire.poller import READ, WRITE
from tokendyno.wire.route import Route

_READ_SIZE = 65536
_TLS_RECORD_SIZE = 16384
_NOTHING = memoryview(b"")


class Connection:
    __slots__ = (
        "_outbox", "_recvmsg", "_route", "_socket", "connect_ns", "fd", "replica", "served", "stamp", "started_ns",
    )  # fmt: skip

    def __init__(self, route: Route, replica: int, kernel_timestamps: bool) -> None:
        self._route, self.replica = route, replica
        self._socket = socket.socket(route.family)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if kernel_timestamps:
            ask_for_timestamps(self._socket)
        self._recvmsg = self._socket.recvmsg
        self._outbox = _NOTHING
        self.fd = self._socket.fileno()
        self.stamp = stamp_now()  # of the last read
        self.started_ns = time.monotonic_ns()
        self.connect_ns: int | None = None  # None until it is open
        self.served = 0

    def open(self) -> Iterator[int]:
        """Yields the readiness that it waits for, until the connection is open. Raises OSError."""
        failure = self._socket.connect_ex(self._route.address)
        if failure == errno.EINPROGRESS:
            yield WRITE
            failure = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if failure:
            raise OSError(failure, os.strerror(failure))
        yield from self._secure()
        self.connect_ns = time.monotonic_ns() - self.started_ns

    def _secure(self) -> Iterator[int]:
        yield from ()

    def seal(self, payload: bytes) -> bytes:
        """What to put on the socket for a payload."""
        return payload

    def send(self, sealed: bytes) -> bool:
        self._outbox = memoryview(sealed)
        return self.flush()

    def flush(self) -> bool:
        """Whether everything has been handed to the kernel."""
        try:
            # An empty slice would keep the whole request in memory.
            self._outbox = self._outbox[self._socket.send(self._outbox) :] or _NOTHING
        except BlockingIOError:
            return False
        except OSError:
            self._outbox = _NOTHING  # the next read gives the server's reply, or the end
        return not self._outbox

    @property
    def sending(self) -> bool:
        return bool(self._outbox)

    def receive(self) -> bytes | None:
        """What has arrived: None for nothing, and no bytes at the end of the connection."""
        try:
            data, ancillary, _, _ = self._recvmsg(_READ_SIZE, STAMP_SPACE)
        except BlockingIOError:
            return None
        except OSError:
            data, ancillary = b"", []
        self.stamp = ancillary[0][2] if ancillary else stamp_now()
        return data

    def close(self) -> None:
        self._socket.close()


class TlsConnection(Connection):
    """Decrypts in memory, because a TLS socket would hide the kernel's stamps."""

    __slots__ = ("_incoming", "_outgoing", "_tls")

    def _secure(self) -> Iterator[int]:
        assert self._route.tls
        if self._route.proxy:
            yield from self._tunnel()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = self._route.tls.wrap_bio(self._incoming, self._outgoing, server_hostname=self._route.url.host)
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                yield from self._send_all(self._outgoing.read())
                yield READ
                self._incoming.write(self._receive_while_opening())
        yield from self._send_all(self._outgoing.read())

    def _tunnel(self) -> Iterator[int]:
        yield from self._send_all(self._route.tunnel_request())
        answer = b""
        while b"\r\n\r\n" not in answer and len(answer) < _READ_SIZE:
            yield READ
            answer += self._receive_while_opening()
        status = answer.split(b"\r\n")[0].partition(b" ")[2]
        if not status.startswith(b"200"):
            raise OSError(f"the proxy answered {status[:80].decode(errors='replace')}")

    def _send_all(self, data: bytes) -> Iterator[int]:
        done = not data or self.send(data)
        while not done:
            yield WRITE
            done = self.flush()

    def _receive_while_opening(self) -> bytes:
        data = Connection.receive(self)
        if data == b"":
            raise OSError("closed during the TLS handshake")
        return data or b""

    def seal(self, payload: bytes) -> bytes:
        self._tls.write(payload)
        return self._outgoing.read()

    def receive(self) -> bytes | None:
        data = Connection.receive(self)
        if not data:
            return data
        self._incoming.write(data)
        plain = b""
        try:
            while self._incoming.pending:
                record = self._tls.read(_TLS_RECORD_SIZE)
                if not record:
                    return self._end_after(plain)
                plain += record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            return self._end_after(plain)
        return plain or None

    def _end_after(self, plain: bytes) -> bytes:
        """TLS has ended: make the next read say so, whether or not the peer also closes the socket."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        return plain
