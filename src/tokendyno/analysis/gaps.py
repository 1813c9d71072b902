"""The statistics of all gaps between tokens, exactly, without holding them all at once.

Each batch of samples counts its gaps in narrow buckets. The sum of those counts shows which bucket holds each wanted
rank, and one pass over the token times finds the value inside it.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from tokendyno.core.results import Stats
from tokendyno.core.samples import Floats, Integers

_DROPPED_BITS = 12  # of a 32-bit float, which leaves buckets 0.05% wide
_GAPS_SORTED_AT_ONCE = 1 << 18


class GapSummary(Struct, frozen=True):
    """Of one batch."""

    count: int = 0
    zeros: int = 0
    mean: float = 0.0
    squares: float = 0.0  # of the differences from the mean
    buckets: bytes = b""  # those that are not empty, and then the count of each; 32-bit integers


def summarise_gaps(requests_ms: Sequence[Floats]) -> GapSummary:
    """From the token times of each request."""
    gaps = np.concatenate([np.empty(0), *(times[1:] - times[:-1] for times in requests_ms)])
    if not len(gaps):
        return GapSummary()
    mean = float(gaps.mean())
    return GapSummary(
        count=len(gaps),
        zeros=int(np.count_nonzero(gaps == 0)),
        mean=mean,
        squares=float(np.square(gaps - mean).sum()),
        buckets=np.array(np.unique(_buckets(gaps), return_counts=True), "<i4").tobytes(),
    )


class GapTotals:
    """Of a point."""

    def __init__(self) -> None:
        self.count = 0
        self.zeros = 0
        self._mean = 0.0
        self._squares = 0.0
        self._first_bucket = 0
        self._counts = np.zeros(0, np.int64)  # from the lowest bucket that was seen to the highest

    def add(self, batch: GapSummary) -> None:
        if not batch.count:
            return
        buckets, counts = np.frombuffer(batch.buckets, "<i4").astype(np.int64).reshape(2, -1)
        self._make_room(int(buckets[0]), int(buckets[-1]))
        self._counts[buckets - self._first_bucket] += counts
        # Chan's formulas for the mean and the variance of two sets together.
        share = batch.count / (self.count + batch.count)
        difference = batch.mean - self._mean
        self._mean += difference * share
        self._squares += batch.squares + difference**2 * self.count * share
        self.count += batch.count
        self.zeros += batch.zeros

    def stats(self, blocks: Iterable[tuple[Floats, Integers]]) -> Stats:
        """Each block is the token times of some requests, one after another, and where each request's times end."""
        if not self.count:
            return Stats()
        places = (self.count - 1) * np.array([0.5, 0.9, 0.95, 0.99])
        ranks = np.array([np.floor(places), np.ceil(places)], dtype=np.int64)
        wanted = np.unique(np.searchsorted(self._counts.cumsum(), ranks, side="right"))
        values, repeats = _distinct_gaps(blocks, (wanted + self._first_bucket).tolist())
        others = self._counts.copy()
        others[wanted] = 0
        passed_over = others.cumsum()[_buckets(values) - self._first_bucket]
        low, high = values[np.searchsorted(passed_over + repeats.cumsum(), ranks, side="right")]
        percentiles = low + (high - low) * (places - ranks[0])
        return Stats(self._mean, math.sqrt(self._squares / self.count), *percentiles.tolist())

    def at_least(self, rank: int) -> float:
        """The gap at this rank from the shortest, rounded down to its bucket. It is zero in place of a negative one."""
        bucket = self._first_bucket + int(np.searchsorted(self._counts.cumsum(), rank, side="right"))
        return float(np.int32(max(0, bucket) << _DROPPED_BITS).view(np.float32))

    def _make_room(self, lowest: int, highest: int) -> None:
        if not self.count:
            self._first_bucket = lowest
        before = max(0, self._first_bucket - lowest)
        after = max(0, highest + 1 - self._first_bucket - len(self._counts))
        if before or after:
            self._counts = np.pad(self._counts, (before, after))
            self._first_bucket -= before


def _distinct_gaps(blocks: Iterable[tuple[Floats, Integers]], buckets: list[int]) -> tuple[Floats, Floats]:
    """The values in these buckets, in order, and how often each occurs."""
    found = np.empty(0), np.empty(0)
    unsorted: list[Floats] = []
    unsorted_count = 0
    for times, ends in blocks:
        gaps = times[1:] - times[:-1]
        own_buckets = _buckets(gaps)
        is_wanted = own_buckets == buckets[0]
        for bucket in buckets[1:]:
            is_wanted |= own_buckets == bucket
        is_wanted[ends[(ends > 0) & (ends < len(times))] - 1] = False  # from one request to the next
        unsorted.append(gaps.compress(is_wanted))
        unsorted_count += len(unsorted[-1])
        if unsorted_count >= max(_GAPS_SORTED_AT_ONCE, 4 * len(found[0])):
            found = _merged(*found, unsorted)
            unsorted = []
            unsorted_count = 0
    return _merged(*found, unsorted)


def _merged(values: Floats, repeats: Floats, more: list[Floats]) -> tuple[Floats, Floats]:
    new_values, new_repeats = np.unique(np.concatenate([np.empty(0), *more]), return_counts=True)
    values, places = np.unique(np.concatenate([values, new_values]), return_inverse=True)
    return values, np.bincount(places, np.concatenate([repeats, new_repeats])).astype(np.float64)


def _buckets(values: Floats) -> "np.typing.NDArray[np.int32]":
    """Bucket numbers, ordered as the values are. A float's bits count up with it; a negative one's count down."""
    bits = values.astype(np.float32)
    bits += 0  # turns -0 into 0
    numbers = bits.view(np.int32)
    numbers ^= (numbers >> 31) & 0x7FFFFFFF
    numbers >>= _DROPPED_BITS
    return numbers
