"""The bytes of a batch of samples, as a worker sends them and as the journal stores them.

A batch is its sizes, a head in MessagePack, the rows, the token times, the saved text, and a private part. That
last part has text that the user did not ask to save, and never goes into the journal.
"""

import struct
import zlib
from typing import NamedTuple

import msgspec

from tokendyno.analysis.gaps import GapSummary
from tokendyno.analysis.samples.rows import COLUMNS
from tokendyno.core.samples import Sample

_SIZES = struct.Struct("<5Q")
SIZES_BYTES = _SIZES.size


class Sizes(NamedTuple):
    """Of the parts of a batch, in bytes."""

    head: int
    rows: int
    times: int
    text: int
    checksum: int  # of those four parts

    @classmethod
    def at_start_of(cls, batch: bytes | bytearray) -> "Sizes":
        return cls(*_SIZES.unpack_from(batch))

    @property
    def stored(self) -> int:
        """The size of the batch without its private part."""
        return SIZES_BYTES + self.head + self.rows + self.times + self.text


class Head(msgspec.Struct, frozen=True):
    labels: list[str]
    gaps: GapSummary  # of the completed requests
    uncounted: list[int]  # the rows that wait for the tokenizer


class Text(NamedTuple):
    """What the requests file holds of a sample's text."""

    error_message: str | None = None
    prompt: str | None = None
    answer: str | None = None
    reasoning: str | None = None


class Private(NamedTuple):
    answer: str | None = None  # these two where answers are scored
    reference: str | None = None
    uncounted: Sample | None = None  # as it came from the wire


def pack(head: Head, rows: bytes, times: bytes, text: bytes, private: bytes) -> bytes:
    parts = [msgspec.msgpack.encode(head), rows, times, text]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([_SIZES.pack(*map(len, parts), checksum), *parts, private])


def samples_in(batch: bytes) -> int:
    return Sizes.at_start_of(batch).rows // (8 * len(COLUMNS))


def is_intact(stored: bytes | bytearray) -> bool:
    sizes = Sizes.at_start_of(stored)
    return sizes.rows > 0 and zlib.crc32(memoryview(stored)[SIZES_BYTES:]) == sizes.checksum
