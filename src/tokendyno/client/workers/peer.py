"""What the coordinator knows of one worker during a point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tokendyno.client.workers.messages import Report
from tokendyno.client.workers.pool import PooledWorker
from tokendyno.core.results import ClientLoad


@dataclass(eq=False)
class Peer:
    process: PooledWorker
    slots: int  # its streams in a closed loop
    on_backlog: Callable[["Peer"], None]  # called when its socket has not taken all of a message
    report: Report = field(default_factory=Report)  # its last one
    last_message_s: float = 0
    client: ClientLoad | None = None  # once it is done
    assigned: int = 0  # draws
    delivered: int = 0  # samples received; a lost worker may have ended more

    @property
    def waiting(self) -> int:
        """The draws that it had not used at its last report, and those sent since."""
        return self.assigned - self.report.taken

    def send(self, message: object) -> int:
        """Returns its size in bytes."""
        size = self.process.link.send(message)
        if self.process.link.sending:
            self.on_backlog(self)
        return size


def shares(total: int, parts: int) -> Sequence[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]
