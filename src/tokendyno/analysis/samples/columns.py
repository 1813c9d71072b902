"""A point's samples as columns, in the order of their starts. They wait on disk, and are read one at a time."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from tokendyno.analysis.gaps import GapTotals
from tokendyno.analysis.samples.batch import Private, Text
from tokendyno.core.samples import Floats, Integers, Mask
from tokendyno.core.spool import Spool

_ROWS_AT_ONCE = 1 << 13
_VALUES_AT_ONCE = 1 << 16  # these fit in a core's cache
_text_decoder = msgspec.msgpack.Decoder(Text)


class ColumnFile:
    """Named arrays of one length. One whose values are all the same takes no room."""

    def __init__(self, spool: Spool, length: int) -> None:
        self._spool = spool
        self.length = length
        self._offsets: dict[str, int] = {}
        self._constants: dict[str, float] = {}

    def write(self, name: str, values: Floats) -> None:
        bits = values.view(np.int64)  # by which NaN equals NaN
        if (bits == bits[:1]).all():
            self._offsets.pop(name, None)
            self._constants[name] = float(values[0]) if len(values) else np.nan
            return
        self._offsets[name] = len(self._spool)
        for first in range(0, len(values), _VALUES_AT_ONCE):
            self._spool.append(values[first : first + _VALUES_AT_ONCE].tobytes())

    def read(self, name: str, first: int, stop: int) -> Floats:
        if name not in self._offsets:
            return np.full(stop - first, self._constants[name])
        values = np.empty(stop - first)
        self._spool.read_into(values.view(np.uint8).data, self._offsets[name] + 8 * first)
        return values

    def is_blank(self, name: str) -> bool:
        return name not in self._offsets and bool(np.isnan(self._constants[name]))


@dataclass(frozen=True)
class Stored:
    """All that is kept of a point's samples."""

    columns: ColumnFile
    labels: list[str]
    gaps: GapTotals  # of the completed requests
    batches: Spool
    private: Spool


class Samples:
    """All of a point's samples, or a selection. `samples[name]` is a new array of a column that `rows.py` names."""

    def __init__(self, stored: Stored, first: int = 0, stop: int | None = None, mask: "Mask | None" = None) -> None:
        self.stored = stored
        self._first = first
        self._stop = stored.columns.length if stop is None else stop
        self._mask = mask
        self._length = self._stop - first if mask is None else int(np.count_nonzero(mask))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Floats:
        if self._mask is None:
            return self.stored.columns.read(name, self._first, self._stop)
        values = np.empty(len(self))
        filled = 0
        for block in self.blocks(_VALUES_AT_ONCE):
            whole = self.stored.columns.read(name, block._first, block._stop)
            values[filled : filled + len(block)] = whole[block._mask]
            filled += len(block)
        return values

    def where(self, keep: Mask) -> "Samples":
        if keep.all():
            return self
        if self._mask is not None:
            among_all = self._mask.copy()
            among_all[self._mask] = keep
            keep = among_all
        return Samples(self.stored, self._first, self._stop, keep)

    @cached_property
    def _succeeded(self) -> Mask:
        return ~self.has("error")

    @property
    def completed(self) -> "Samples":
        return self.where(self._succeeded)

    def has(self, name: str) -> Mask:
        """For each sample, whether it has a value in this column."""
        return np.zeros(len(self), bool) if self.stored.columns.is_blank(name) else ~np.isnan(self[name])

    def or_zero(self, name: str) -> Floats:
        values = self[name]
        values[np.isnan(values)] = 0
        return values

    def total(self, name: str) -> int | None:
        """Of the counts that are known. None if none is."""
        return int(self.or_zero(name).sum()) if self.has(name).any() else None

    def arrivals_s(self) -> Floats:
        """In an open loop, when each was due. Otherwise, its start."""
        arrivals_s = self.or_zero("wait_ms")
        arrivals_s /= -1000
        arrivals_s += self["start_s"]
        return arrivals_s

    def first_turns(self) -> "Samples":
        """Also those that belong to no conversation."""
        return self.where(~(self["turn"] > 1))

    def by_conversation(self) -> tuple[Integers, Mask]:
        """The order that puts each conversation's samples together, and which of them, in that order, begin one.

        A sample that belongs to no conversation is one of its own.
        """
        numbers = self["conversation"]
        order = np.argsort(numbers, kind="stable")
        numbers = numbers[order]
        return order, np.append(True, numbers[1:] != numbers[:-1])

    def first(self) -> "Samples":
        return self.every(len(self))

    def every(self, step: int) -> "Samples":
        keep = np.zeros(len(self), bool)
        keep[:: max(1, step)] = True
        return self.where(keep)

    def is_labelled(self, name: str, label: str) -> Mask:
        codes = self.stored.labels
        return self[name] == codes.index(label) if label in codes else np.zeros(len(self), bool)

    def labels(self, name: str) -> list[str]:
        """The distinct ones in this column, in the order in which they first appear."""
        found: dict[float, None] = {}
        for block in self.blocks() if not self.stored.columns.is_blank(name) else ():
            found |= dict.fromkeys(block[name][block.has(name)].tolist())
        return [self.stored.labels[int(code)] for code in found]

    def blocks(self, rows: int | None = None) -> Iterator["Samples"]:
        """Its samples in order, at most so many at a time."""
        rows = rows or _ROWS_AT_ONCE
        for first in range(self._first, self._stop, rows):
            if block := self._between(first, min(first + rows, self._stop)):
                yield block

    def blocks_of_events(self, events: int = _VALUES_AT_ONCE, rows: int | None = None) -> Iterator["Samples"]:
        """Blocks that have about so many token times at most."""
        for block in self.blocks(rows):
            counts = self.stored.columns.read("events", block._first, block._stop)
            cuts = block._first + _cuts_after(events, counts)
            for first, stop in zip([block._first, *cuts.tolist()], [*cuts.tolist(), block._stop], strict=True):
                if smaller := self._between(first, stop):
                    yield smaller

    def _between(self, first: int, stop: int) -> "Samples":
        mask = None if self._mask is None else self._mask[first - self._first : stop - self._first]
        return Samples(self.stored, first, stop, mask)

    def token_times(self) -> tuple[Floats, Integers]:
        """Those of all its samples, one after another, and where each sample's times end. For a block."""
        return self._read_times(self["times_at"].astype(np.int64), self["events"].astype(np.int64))

    def token_times_as_stored(self) -> Iterator[tuple[Floats, Integers]]:
        """As `token_times`, a block at a time, for a caller that needs no order. It takes far fewer reads."""
        for block in self.blocks(_VALUES_AT_ONCE):
            offsets = block["times_at"].astype(np.int64)
            order = np.argsort(offsets)
            counts = block["events"].astype(np.int64)[order]
            cuts = _cuts_after(_VALUES_AT_ONCE, counts)
            yield from map(self._read_times, np.split(offsets[order], cuts), np.split(counts, cuts))

    def _read_times(self, offsets: Integers, counts: Integers) -> tuple[Floats, Integers]:
        ends = counts.cumsum()
        times = np.empty(int(counts.sum()), "<f8")
        target = times.view(np.uint8).data
        # Samples that lie side by side in a batch are read at once.
        run_starts = np.flatnonzero(np.append(True, offsets[1:] != (offsets + 8 * counts)[:-1]))
        bounds = [*(8 * (ends - counts)[run_starts]).tolist(), len(target)]
        for index, offset in enumerate(offsets[run_starts].tolist()):
            self.stored.batches.read_into(target[bounds[index] : bounds[index + 1]], offset)
        return times, ends

    def each_token_ms(self) -> Iterator[Floats]:
        for offset, count in self.each("times_at", "events"):
            yield np.frombuffer(self.stored.batches.read(int(offset), 8 * int(count)), "<f8")

    def each_text(self) -> Iterator[Text]:
        for offset, size in self.each("text_at", "text_size"):
            yield _text_decoder.decode(self.stored.batches.read(int(offset), int(size))) if size else Text()

    def each_private(self) -> Iterator[Private]:
        for offset, size in self.each("private_at", "private_size"):
            yield pickle.loads(self.stored.private.read(int(offset), int(size))) if size else Private()

    def each(self, *names: str) -> Iterator[tuple[float, ...]]:
        """These columns, a sample at a time."""
        for block in self.blocks():
            yield from zip(*(block[name].tolist() for name in names), strict=True)


def _cuts_after(events: int, counts: "Floats | Integers") -> Integers:
    """Where to cut a row of samples with these counts, so that each part has about so many events at most."""
    return 1 + np.flatnonzero(np.diff((counts.cumsum() - counts) // events))
