"""When requests arrive: seconds from the first, drawn ahead from a seed."""

from collections.abc import Sequence

import numpy as np

from tokendyno.core.samples import Floats


def steady_arrivals(rate: float, count: int, burstiness: float | None, key: Sequence[int]) -> Floats:
    """Gaps are gamma with the shape `burstiness`: 1 is Poisson, less is burstier, and None is even.

    They are stretched so that the rate is exactly the asked one, which a short draw would miss by several percent.
    """
    if burstiness is None or count < 2:
        return np.arange(count) / rate
    gaps = np.random.default_rng(key).gamma(burstiness, size=count - 1) + 1e-12
    times: Floats = np.concatenate([np.zeros(1), np.cumsum(gaps)]) * ((count - 1) / rate / gaps.sum())
    return times


def ramp_arrivals(first: float, last: float, count: int, burstiness: float | None, key: Sequence[int]) -> Floats:
    """The rate changes evenly with time. Steady arrivals are bent by the inverse of its integral."""
    expected = steady_arrivals(1, count, burstiness, key)
    if count < 2:
        return expected
    slope = (last**2 - first**2) / (2 * (count - 1))
    times: Floats = (np.sqrt(np.maximum(0, first**2 + 2 * slope * expected)) - first) / slope
    return times
