"""Latency objectives, such as `ttft<500ms,p99:tpot<50ms`."""

import math
import re

from msgspec import Struct

from tokendyno.core.errors import InputError, did_you_mean
from tokendyno.core.mlperf_limits import LATENCY_LIMITS
from tokendyno.core.quantities import parse_share, seconds_with_unit, split_list, squeeze

METRICS = ("ttft", "ttfv", "tpot", "itl", "e2e")
PERCENTS = (50, 90, 95, 99)
STATISTICS = ("mean", *(f"p{percent}" for percent in PERCENTS))
DEFAULT_ATTAINMENT = 0.99


class Limit(Struct, frozen=True):
    metric: str
    ms: float
    statistic: str | None = None  # None: a limit for each request

    def __str__(self) -> str:
        return f"{self.statistic + ':' if self.statistic else ''}{self.metric}<{self.ms:.10g}ms"


class Slo(Struct, frozen=True):
    limits: tuple[Limit, ...]
    attainment: float = DEFAULT_ATTAINMENT

    def __str__(self) -> str:
        return ",".join(map(str, self.limits))

    def share_for(self, limit: Limit) -> float | None:
        """Of the requests, how many must be within the limit. None for a mean."""
        if limit.statistic == "mean":
            return None
        return int(limit.statistic[1:]) / 100 if limit.statistic else self.attainment

    @property
    def tail_share(self) -> float:
        return max((share for share in map(self.share_for, self.limits) if share and share < 1), default=0)

    @property
    def fewest_requests(self) -> int:
        """So that at least one request lies beyond each percentile."""
        return math.ceil(round(1 / (1 - self.tail_share), 6))

    @property
    def in_words(self) -> str:
        return str(self) + (
            "" if self.attainment == DEFAULT_ATTAINMENT else f" for {100 * self.attainment:g}% of requests"
        )


def parse_slo(text: str, attainment: str | float = DEFAULT_ATTAINMENT) -> Slo:
    parts = [squeeze(part) if squeeze(part).startswith("mlperf") else part for part in split_list(text) or [text]]
    limits = [limit for part in parts for limit in (_preset(part) if part[:6] == "mlperf" else [_parse_limit(part)])]
    return Slo(tuple(limits), parse_share(attainment, "--attainment"))


def optional_slo(text: str | None, attainment: str | float | None) -> Slo | None:
    if text is None and attainment is not None:
        raise InputError("--attainment needs --slo. Give both.")
    return None if text is None else parse_slo(text, DEFAULT_ATTAINMENT if attainment is None else attainment)


def _preset(text: str) -> list[Limit]:
    presets = {f"mlperf:{each.model}:{each.scenario}": each for each in LATENCY_LIMITS}
    if text not in presets:
        alike = [name for name in presets if name.startswith(":".join(text.split(":")[:2]) + ":")] or presets
        raise InputError(f"--slo: '{text}' is not a preset.{did_you_mean(text, alike)} There are: {', '.join(alike)}.")
    return [Limit(metric, float(ms), "p99") for metric, ms in presets[text].p99_ms.items()]


def _parse_limit(text: str) -> Limit:
    match = re.fullmatch(r"(?:([\w.]+):)?(\w+)<=?(.+)", squeeze(text))
    if not match:
        raise InputError(
            f"--slo: '{text}' is not a limit. Write it in quotes, as in 'ttft<500ms,tpot<50ms' or 'p99:ttft<2s'."
        )
    statistic, metric, bound = match.groups()
    if metric not in METRICS:
        raise InputError(f"--slo: '{metric}' is not one of {', '.join(METRICS)}.{did_you_mean(metric, METRICS)}")
    if statistic and statistic not in STATISTICS:
        raise InputError(f"--slo: '{statistic}' is not one of {', '.join(STATISTICS)}.")
    seconds = seconds_with_unit(bound)
    if not seconds or seconds >= 1e9:
        raise InputError(f"--slo: '{text}' needs a time above zero with its unit, such as 500ms or 2s.")
    return Limit(metric, round(seconds * 1000, 6), statistic)
