"""Opens connections without blocking, keeps the idle ones, and finds one for each request."""

from collections.abc import Callable, Iterator, Sequence

from tokendyno.wire.connection import Connection, TlsConnection
from tokendyno.wire.exchange import Exchange
from tokendyno.wire.poller import READ, WRITE, Poller
from tokendyno.wire.route import Route


class ConnectionPool:
    """Each exchange that it takes goes to `on_open` with its connection, or to `on_failure` with the reason."""

    def __init__(
        self,
        routes: Sequence[Route],
        poller: Poller,
        kernel_timestamps: bool,
        on_open: Callable[[Connection, Exchange], None],
        on_failure: Callable[[Exchange, str], None],
    ) -> None:
        self._routes = routes
        self._poller = poller
        self._kernel_timestamps = kernel_timestamps
        self._on_open = on_open
        self._on_failure = on_failure
        self._connections: dict[int, Connection] = {}
        self._opening: dict[int, Iterator[int]] = {}
        self._idle: list[dict[int, Connection]] = [{} for _ in routes]
        self._waiting: dict[int, Exchange] = {}  # for their connection to open

    def __len__(self) -> int:
        return len(self._connections)

    @property
    def is_opening(self) -> bool:
        return bool(self._opening)

    @property
    def has_waiting_requests(self) -> bool:
        return bool(self._waiting)

    def take(self, exchange: Exchange) -> None:
        if idle := self._idle[exchange.replica]:
            self._on_open(idle.popitem()[1], exchange)
        else:
            self.connect(exchange.replica, exchange)

    def connect(self, replica: int, exchange: Exchange | None = None) -> None:
        route = self._routes[replica]
        try:
            connection = (TlsConnection if route.tls else Connection)(route, replica, self._kernel_timestamps)
        except OSError as error:
            if exchange:
                self._on_failure(exchange, str(error.strerror))
            return
        self._connections[connection.fd] = connection
        self._opening[connection.fd] = connection.open()
        if exchange:
            self._waiting[connection.fd] = exchange
        self._poller.register(connection.fd, WRITE)
        self._go_on_opening(connection)

    def serve(self, fd: int, polled_ns: int) -> None:
        """Sees to a ready socket that has no request in flight."""
        if not (connection := self._connections.get(fd)):
            return
        if fd not in self._opening:
            if connection.receive() is not None:  # idle, and closed or talking out of turn
                self.drop(fd)
        elif connection.started_ns < polled_ns:  # or the poll was of an earlier socket with this number
            self._go_on_opening(connection)

    def put_back(self, connection: Connection) -> None:
        self._idle[connection.replica][connection.fd] = connection

    def drop(self, fd: int) -> None:
        self._poller.unregister(fd)
        self._opening.pop(fd, None)
        connection = self._connections.pop(fd)
        self._idle[connection.replica].pop(fd, None)
        connection.close()

    def drop_unopened(self) -> None:
        for fd in list(self._opening):
            self.drop(fd)

    def give_up_if_started_before(self, time_ns: int) -> None:
        for fd in list(self._waiting):
            if self._connections[fd].started_ns < time_ns:
                self._give_up(fd, "the connection did not open in time")

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _go_on_opening(self, connection: Connection) -> None:
        fd = connection.fd
        try:
            awaited = next(self._opening[fd], None)
        except OSError as error:
            self._give_up(fd, str(error.strerror or error))
            return
        self._poller.modify(fd, awaited or READ)
        if awaited:
            return
        del self._opening[fd]
        if fd in self._waiting:
            self._on_open(connection, self._waiting.pop(fd))
        else:
            self.put_back(connection)

    def _give_up(self, fd: int, message: str) -> None:
        exchange = self._waiting.pop(fd, None)
        self.drop(fd)
        if exchange:
            self._on_failure(exchange, message)
