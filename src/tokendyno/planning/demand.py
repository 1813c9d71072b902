"""What a fleet must serve: a rate of requests of some lengths, given or taken from a trace."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tokendyno.core.errors import InputError
from tokendyno.core.quantities import Profile, parse_amount, parse_profile
from tokendyno.workload.trace import Trace

_WINDOW_S = 60


class Demand(NamedTuple):
    profile: Profile | None
    peak_rps: float | None = None  # that the fleet is sized for
    mean_rps: float | None = None  # that it earns from


def parse_demand(profile: str | None, rate: str | None, trace: Path | None, trace_speed: str | None) -> Demand:
    if trace and (profile or rate):
        raise InputError("A --trace has its own lengths and rate. Leave out --profile and --rate.")
    if trace:
        return _of_trace(trace, parse_amount(trace_speed or 1, "--trace-speed"))
    if trace_speed:
        raise InputError("--trace-speed needs --trace. Give both.")
    rps = None if rate is None else parse_amount(rate, "--rate")
    return Demand(parse_profile(profile) if profile else None, rps, rps)


def _of_trace(file: Path, speed: float) -> Demand:
    """Its mean lengths, and the minute with the most output tokens, as requests of those lengths."""
    trace, outputs, inputs = Trace(file, None), Counter[int](), 0
    if not trace.span_s:
        raise InputError(f"All rows of {file} have one time, so it has no rate. Give --rate and --profile.")
    window_s = min(_WINDOW_S, trace.span_s * (1 + 1e-9))
    for row in trace.kept_rows():
        outputs[int(row.at_s // window_s)] += row.output_tokens
        inputs += row.input_tokens
    profile = Profile(round(inputs / trace.rows), max(2, round(outputs.total() / trace.rows)))
    mean_rps = trace.rows / trace.span_s
    return Demand(
        profile, speed * max(mean_rps, max(outputs.values()) / window_s / profile.output_tokens), speed * mean_rps
    )
