"""The sessions that hold a slot: which of their requests comes next, when it is due, and building it in time."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from tokendyno.core.samples import Request, Session
from tokendyno.wire.agenda import Agenda
from tokendyno.wire.exchange import Exchange

_LOOK_AGAIN_NS = 2_000_000  # for a body that was not ready when it was due
_LEAST_PAUSE_AFTER_FAILURE_NS = 50_000_000  # or instant refusals would become a flood


class _Progress:
    """Of one session. The lists have an entry for each step."""

    def __init__(self, session: Session, replica: int) -> None:
        self.session, self.replica = session, replica
        self.unsent = [len(step.after) for step in session.steps]  # of the steps that it waits for
        self.unanswered = list(self.unsent)
        self.free_at_ns = [0] * len(session.steps)  # the end of the last answer that it waits for
        self.followers: list[list[int]] = [[] for _ in session.steps]
        for index, step in enumerate(session.steps):
            for earlier in step.after:
                self.followers[earlier].append(index)
        self.bodies: dict[int, Future[Request]] = {}
        self.answers_left = len(session.steps)


class LiveSessions:
    """A step is built once all that it waits for have been sent, on a thread of its own, so that reads go on."""

    def __init__(
        self, agenda: Agenda, send: Callable[[Request, int, int], None], may_send_at: Callable[[int], bool]
    ) -> None:
        """`send` takes a request, the time at which it was due, and its replica."""
        self._agenda, self._send, self._may_send_at = agenda, send, may_send_at
        self._live: dict[int | None, _Progress] = {}  # by the number in their requests' tags
        self._builder = ThreadPoolExecutor(1, "session-builder")
        self._overdue: list[tuple[_Progress, int, int]] = []

    def __contains__(self, exchange: Exchange) -> bool:
        return exchange.request.tags.conversation in self._live

    def begin(self, first: Request, due_ns: int, replica: int) -> None:
        assert first.session
        progress = self._live[first.tags.conversation] = _Progress(first.session, replica)
        for index, request in enumerate([first, *first.session.opening]):
            step = (request.tags.turn or 1) - 1
            progress.bodies[step] = Future()
            progress.bodies[step].set_result(request)
            # A session that waited for a slot under a cap owes that wait once, on its first request.
            start_ns = due_ns if index == 0 else time.monotonic_ns()
            self._schedule(progress, step, start_ns + _pause_ns(progress, step))
        first.session.opening.clear()

    def go_on(self, exchange: Exchange) -> bool:
        """Schedules the steps that waited for this answer, even if it failed. False if it was the session's last."""
        tags = exchange.request.tags
        progress = self._live[tags.conversation]
        least_pause_ns = _LEAST_PAUSE_AFTER_FAILURE_NS if exchange.error else 0
        for step in progress.followers[(tags.turn or 1) - 1]:
            progress.unanswered[step] -= 1
            progress.free_at_ns[step] = max(progress.free_at_ns[step], exchange.ended_ns)
            if not progress.unanswered[step]:
                pause_ns = max(least_pause_ns, _pause_ns(progress, step))
                self._schedule(progress, step, progress.free_at_ns[step] + pause_ns)
        progress.answers_left -= 1
        if not progress.answers_left:
            del self._live[tags.conversation]
        return progress.answers_left > 0

    def close(self) -> None:
        self._builder.shutdown(wait=False, cancel_futures=True)
        self._live.clear()
        self._overdue.clear()

    def _schedule(self, progress: _Progress, step: int, due_ns: int) -> None:
        if self._may_send_at(due_ns):
            self._agenda.at(due_ns, partial(self._send_step, progress, step, due_ns))

    def _send_step(self, progress: _Progress, step: int, due_ns: int) -> None:
        if not self._may_send_at(due_ns):
            return
        if not progress.bodies[step].done():
            if not self._overdue:
                self._agenda.at(time.monotonic_ns() + _LOOK_AGAIN_NS, self._send_overdue)
            self._overdue.append((progress, step, due_ns))
            return
        self._send(progress.bodies.pop(step).result(), due_ns, progress.replica)
        for follower in progress.followers[step]:
            progress.unsent[follower] -= 1
            if not progress.unsent[follower]:
                progress.bodies[follower] = self._builder.submit(progress.session.request, follower)

    def _send_overdue(self) -> None:
        """They keep their due times, so that the wait shows as the client's lateness."""
        overdue, self._overdue = self._overdue, []
        for progress, step, due_ns in overdue:
            self._send_step(progress, step, due_ns)


def _pause_ns(progress: _Progress, step: int) -> int:
    return int(progress.session.steps[step].pause_s * 1e9)
