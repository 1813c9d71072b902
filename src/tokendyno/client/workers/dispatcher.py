"""Hands a point's draws to the workers, in blocks and well ahead, so that no request waits for the coordinator."""

import itertools
import math
import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from tokendyno.client.prefetch import LONGEST_HEAD_START_S
from tokendyno.client.request_writer import Draw
from tokendyno.client.workers.messages import Draws, NoMore, Recall, Report
from tokendyno.client.workers.peer import Peer

_LEAST_AHEAD, _FEWEST_SESSIONS_AHEAD, _MOST_AHEAD, _BYTES_AHEAD = 512, 8, 20_000, 16 << 20  # for each worker
_REPORTS_AHEAD = 10  # in a closed loop, what a worker uses between so many reports
_SECONDS_AHEAD = 4.0  # in an open one
_A_MESSAGE, _BYTES_A_MESSAGE = 64, 1 << 18  # a worker reads one between two turns of its loop
_LONGEST_TURN_S = 0.002  # then the coordinator reads its workers again


class Dispatcher(ABC):
    def __init__(self, draws: Iterator[Draw], workers: Sequence[Peer], of_sessions: bool) -> None:
        self._draws = draws
        self._workers = workers
        self._least_ahead = _FEWEST_SESSIONS_AHEAD if of_sessions else _LEAST_AHEAD
        self.next_draw = next(draws, None)
        self._bytes_a_draw = len(pickle.dumps(self.next_draw))
        self._unsent: dict[Peer, list[Draw]] = {}
        self._said_no_more = False

    @abstractmethod
    def start(self) -> None:
        """Gives each worker its first draws, which it builds before the clock starts."""

    @abstractmethod
    def note(self, worker: Peer, report: Report) -> None:
        """Called before the report becomes the worker's last."""

    @abstractmethod
    def dispatch(self, elapsed_s: float) -> bool:
        """Works for a few milliseconds at most. Returns whether it has more to do at once."""

    def _assign(self, worker: Peer) -> None:
        assert self.next_draw
        unsent = self._unsent.setdefault(worker, [])
        unsent.append(self.next_draw)
        worker.assigned += 1
        if len(unsent) >= _A_MESSAGE or len(unsent) * self._bytes_a_draw >= _BYTES_A_MESSAGE:
            self._send(worker, self._unsent.pop(worker))
        self.next_draw = next(self._draws, None)

    def _send_assigned(self) -> None:
        for worker, draws in self._unsent.items():
            self._send(worker, draws)
        self._unsent.clear()

    def _send(self, worker: Peer, draws: list[Draw], recalled: bool = False) -> None:
        count = max(1, min(_A_MESSAGE, _BYTES_A_MESSAGE // self._bytes_a_draw))
        size = sum(worker.send(Draws(draws[at : at + count], recalled)) for at in range(0, len(draws), count))
        self._bytes_a_draw = max(1, size // len(draws))

    def _within_memory(self, draws: int) -> int:
        """A draw may hold a row of a dataset, with its images."""
        return min(draws, _MOST_AHEAD, _BYTES_AHEAD // self._bytes_a_draw + 1)

    def _say_no_more(self) -> None:
        self._said_no_more = True
        for worker in self._workers:
            worker.send(NoMore())


class AsNeeded(Dispatcher):
    """For a closed loop. At the end, a worker that runs out takes draws from the others, so no stream stands idle."""

    def __init__(self, draws: Iterator[Draw], workers: Sequence[Peer], of_sessions: bool) -> None:
        super().__init__(draws, workers, of_sessions)
        self._to_top_up: dict[Peer, int] = {}  # with the number of draws that each should hold
        self._recalled_for: dict[Peer, Peer] = {}  # by the worker that was asked
        self._should_share_out = False  # only after news, since it looks at every worker

    def start(self) -> None:
        """In waves of one draw for each stream, so that the point begins with its first draws."""
        workers, until_s = self._workers, time.monotonic() + LONGEST_HEAD_START_S
        wave = [worker for turn in range(workers[0].slots) for worker in workers if turn < worker.slots]
        while self.next_draw:
            for worker in wave:
                if self.next_draw:
                    self._assign(worker)
            if workers[0].waiting >= workers[0].slots + self._wanted(workers[0], 0) or time.monotonic() > until_s:
                break
        self._send_assigned()
        self._should_share_out = not self.next_draw

    def note(self, worker: Peer, report: Report) -> None:
        waiting = worker.assigned - report.taken
        wanted = self._wanted(worker, report.taken - worker.report.taken)
        if self.next_draw and waiting <= 0.75 * wanted:
            self._to_top_up[worker] = wanted
        if report.returned is not None:
            receiver = self._recalled_for.pop(worker)
            if report.returned:
                receiver.assigned += len(report.returned)
                self._send(receiver, report.returned, recalled=True)
        self._should_share_out |= waiting <= report.idle_slots or report.returned is not None

    def dispatch(self, elapsed_s: float) -> bool:
        if self.next_draw:
            self._top_up()
            if self.next_draw:
                return bool(self._to_top_up)
        if self._should_share_out and not self._said_no_more:
            self._should_share_out = False
            self._share_out_the_rest()
        return False

    def _wanted(self, worker: Peer, taken_since_last_report: int) -> int:
        return self._within_memory(max(self._least_ahead, 2 * worker.slots, _REPORTS_AHEAD * taken_since_last_report))

    def _top_up(self) -> None:
        if not self._to_top_up:
            return
        until_s = time.monotonic() + _LONGEST_TURN_S
        worker = min(self._to_top_up, key=lambda worker: worker.waiting)
        wanted = self._to_top_up[worker]
        while self.next_draw and worker.waiting < wanted and time.monotonic() < until_s:
            self._assign(worker)
        if worker.waiting >= wanted:
            del self._to_top_up[worker]
        self._send_assigned()

    def _share_out_the_rest(self) -> None:
        if not (self._recalled_for or any(worker.waiting for worker in self._workers)):
            self._say_no_more()
            return
        busy = {*self._recalled_for, *self._recalled_for.values()}
        free = sorted((worker for worker in self._workers if worker not in busy and not worker.client), key=_spare)
        for receiver, giver in zip(free, reversed(free), strict=True):
            if _spare(receiver) > 0 or _spare(giver) <= 0:
                break
            fair_share = _spare(giver) * receiver.slots // (receiver.slots + giver.slots)
            if count := max(-_spare(receiver), fair_share):
                self._recalled_for[giver] = receiver
                giver.send(Recall(count))


def _spare(worker: Peer) -> int:
    """Negative where it has streams without a request."""
    return worker.waiting - worker.report.idle_slots


class InTurn(Dispatcher):
    """For an open loop. Of n workers, each has every nth arrival."""

    def __init__(self, draws: Iterator[Draw], workers: Sequence[Peer], of_sessions: bool) -> None:
        super().__init__(draws, workers, of_sessions)
        self._turns = itertools.cycle(workers)
        self._worker = next(self._turns)
        self._round_every_s = min(1.0, len(workers) / 100)
        self._round_due_s = 0.0

    def start(self) -> None:
        self._assign_for(0, LONGEST_HEAD_START_S)
        self._send_assigned()

    def note(self, worker: Peer, report: Report) -> None:
        if report.taken == worker.assigned:
            self._round_due_s = 0

    def dispatch(self, elapsed_s: float) -> bool:
        if elapsed_s < self._round_due_s or self._said_no_more:
            return False
        finished = self._assign_for(elapsed_s, _LONGEST_TURN_S)
        if finished:
            self._round_due_s = elapsed_s + self._round_every_s
        first_due_s = next((draws[0].arrival_s for draws in self._unsent.values()), math.inf)
        if finished or first_due_s < elapsed_s + _SECONDS_AHEAD / 2:
            self._send_assigned()
        if not self.next_draw:
            self._say_no_more()
        return not finished

    def _assign_for(self, elapsed_s: float, longest_s: float) -> bool:
        """Returns whether the workers have enough."""
        until_s = time.monotonic() + longest_s
        least, most = self._within_memory(self._least_ahead), self._within_memory(_MOST_AHEAD)
        while self.next_draw:
            if self._worker.waiting >= (most if self._is_due_soon(self.next_draw, elapsed_s) else least):
                break
            if time.monotonic() > until_s:
                return False
            self._assign(self._worker)
            self._worker = next(self._turns)
        return True

    def _is_due_soon(self, draw: Draw, elapsed_s: float) -> bool:
        return draw.arrival_s < elapsed_s + _SECONDS_AHEAD
