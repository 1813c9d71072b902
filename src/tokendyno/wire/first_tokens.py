"""The streams that still wait for their first token, which a crowded loop reads out of turn.

A read has only the time of its last bytes, so a first token must be read before the second comes.
"""

from tokendyno.wire.poller import READ, new_poller


class FirstTokens:
    def __init__(self) -> None:
        self._poller = new_poller()
        self.awaited: set[int] = set()

    def expect(self, fd: int) -> None:
        self.awaited.add(fd)
        self._poller.register(fd, READ)

    def forget(self, fd: int) -> None:
        if fd in self.awaited:
            self.awaited.remove(fd)
            self._poller.unregister(fd)

    def ready(self) -> list[tuple[int, int]]:
        return self._poller.poll(0) if self.awaited else []

    def fileno(self) -> int:
        return self._poller.fileno()

    def close(self) -> None:
        self._poller.close()
