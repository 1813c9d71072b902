"""Receive stamps. They stay raw `timespec` bytes on the wall clock until their request ends."""

import struct
import time

import numpy as np
from numpy.typing import NDArray

TIMESPEC = struct.Struct("qq")
STEP_NS = 200_000  # a smaller change between the two clocks is taken for reading noise

Nanoseconds = NDArray[np.int64]


def stamp_now() -> bytes:
    return TIMESPEC.pack(*divmod(time.time_ns(), 1_000_000_000))


def stamp_to_ns(stamp: bytes) -> int:
    seconds, nanoseconds = TIMESPEC.unpack(stamp)
    return int(seconds * 1_000_000_000 + nanoseconds)


def stamps_to_ns(stamps: bytearray) -> Nanoseconds:
    parts = np.frombuffer(stamps, np.int64)
    return parts[0::2] * 1_000_000_000 + parts[1::2]


def shift_stamps(stamps: bytearray, step_ns: int) -> None:
    np.frombuffer(stamps, np.int64)[1::2] += step_ns


def mend_after_step(times: Nanoseconds, earliest: int, latest: int) -> Nanoseconds:
    """An event stamped on one side of a clock step and read on the other takes the time of the next sound one."""
    sound = np.where((times < earliest) | (times > latest), latest, times)
    return np.minimum.accumulate(sound[::-1])[::-1]


def wall_offset_ns() -> int:
    """The wall clock less the monotonic one, from the tightest of a few readings."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2
