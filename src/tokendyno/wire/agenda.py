"""What the loop does between its reads: timers first, and then chores."""

import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable

_LONGEST_TURN_NS = 1_000_000
_NO_TIMER_NS = 2**63 - 1


class Agenda:
    def __init__(self) -> None:
        self.chores: deque[Callable[[], None]] = deque()
        self.timers: list[tuple[int, int, Callable[[], None]]] = []  # a heap
        self._timer_numbers = itertools.count()

    @property
    def next_timer_ns(self) -> int:
        return min(self.timers[0][0], _NO_TIMER_NS) if self.timers else _NO_TIMER_NS

    def later(self, chore: Callable[[], None]) -> None:
        self.chores.append(chore)

    def at(self, due_ns: int, action: Callable[[], None]) -> None:
        heapq.heappush(self.timers, (due_ns, next(self._timer_numbers), action))

    def cancel_timers(self) -> None:
        self.timers.clear()

    def do_what_is_due(self) -> None:
        """For a millisecond: when a whole wave ends at once, sending all of the next would let unread events merge."""
        timers, chores = self.timers, self.chores
        until_ns = (now_ns := time.monotonic_ns()) + _LONGEST_TURN_NS
        while now_ns < until_ns:
            if timers and timers[0][0] <= now_ns:
                heapq.heappop(timers)[2]()
            elif chores:
                chores.popleft()()
            else:
                return
            now_ns = time.monotonic_ns()
