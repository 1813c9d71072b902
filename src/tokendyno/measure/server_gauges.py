"""Reads a server's Prometheus gauges while a point runs, on another thread, and parses them afterwards."""

import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import fmean, median
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tokendyno.core.results import ServerLoad
from tokendyno.measure.side_channel import SideChannel

_INTERVAL_S = 0.5
_PATHS = ("/metrics", "/prometheus/metrics")
_GAUGES = {
    "running": [
        *("vllm:num_requests_running", "sglang:num_running_reqs", "trtllm_num_requests_running"),
        *("llamacpp:requests_processing", "tgi_batch_current_size"),
    ],
    "waiting": [
        *("vllm:num_requests_waiting", "sglang:num_queue_reqs", "trtllm_num_requests_waiting"),
        *("llamacpp:requests_deferred", "tgi_queue_size"),
    ],
    "kv_use": [
        *("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage"),
        "trtllm_kv_cache_utilization",
    ],
}
_GAUGE_BY_NAME = {name: gauge for gauge, names in _GAUGES.items() for name in names}
_WANTED_LINES = re.compile(rf"\n((?:{'|'.join(_GAUGE_BY_NAME)})[{{ ].*)".encode())


class Reading(NamedTuple):
    running: float
    waiting: float
    kv_use: float | None


class Gauges(NamedTuple):
    channel: SideChannel
    path: str


def find_gauges(channels: Sequence[SideChannel]) -> list[Gauges]:
    """Of every replica, or of none."""
    found = []
    for channel in channels:
        paths = (channel.url.root_path + path for path in _PATHS)
        if not (path := next((p for p in paths if channel.responsive and parse_reading(_fetch(channel, p))), None)):
            return []
        found.append(Gauges(channel, path))
    return found


@contextmanager
def watching(gauges: Gauges) -> Iterator[list[bytes]]:
    fetched: list[bytes] = []
    stopped = threading.Event()

    def watch() -> None:
        while not stopped.wait(_INTERVAL_S):
            fetched.append(_fetch(*gauges))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield fetched
    finally:
        stopped.set()


def server_load(fetched: Sequence[Sequence[bytes]]) -> ServerLoad | None:
    """From each replica's readings."""
    moments = ([parse_reading(text) for text in texts] for texts in zip(*map(list, fetched), strict=False))
    readings = [_joined(list(filter(None, moment))) for moment in moments if all(moment)]
    if not readings:
        return None
    queued = [reading for reading in readings if reading.waiting >= 1]
    running_max = max(reading.running for reading in readings)
    return ServerLoad(
        readings=len(readings),
        running_max=running_max,
        queued_share=len(queued) / len(readings),
        waiting_median=median(reading.waiting for reading in queued) if queued else None,
        running_at_max_share=fmean(reading.running >= 0.98 * running_max for reading in queued) if queued else None,
        kv_use_max=max((reading.kv_use for reading in queued if reading.kv_use is not None), default=None),
    )


def _joined(readings: Sequence[Reading]) -> Reading:
    kv_use = max((reading.kv_use for reading in readings if reading.kv_use is not None), default=None)
    return Reading(sum(each.running for each in readings), sum(each.waiting for each in readings), kv_use)


def parse_reading(text: bytes) -> Reading | None:
    """Replicas add up. The ranks of one replica each report the same requests."""
    by_replica: dict[str, dict[tuple[str | None, ...], float]] = {gauge: {} for gauge in _GAUGES}
    with suppress(ValueError, IndexError):
        for family in text_string_to_metric_families(text.decode(errors="replace")):
            for sample in family.samples:
                if sample.name in _GAUGE_BY_NAME and math.isfinite(sample.value):
                    values = by_replica[_GAUGE_BY_NAME[sample.name]]
                    replica = tuple(sample.labels.get(label) for label in ("engine", "dp_rank"))
                    values[replica] = max(values.get(replica, 0.0), sample.value)
    running, waiting, kv_use = (by_replica[gauge].values() for gauge in Reading._fields)
    return Reading(sum(running), sum(waiting), max(kv_use, default=None)) if running and waiting else None


def _fetch(channel: SideChannel, path: str) -> bytes:
    return b"\n".join(_WANTED_LINES.findall(b"\n" + channel.call(path).body))
