"""A point's Parquet file: a row for each request, with its token times."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokendyno.analysis.samples.batch import Text
from tokendyno.analysis.samples.columns import Samples
from tokendyno.analysis.samples.rows import LABELS
from tokendyno.analysis.samples.store import AnySamples, as_columns
from tokendyno.core.errors import InputError
from tokendyno.core.results import Point
from tokendyno.core.samples import LATENCY_COLUMNS, Floats, Latencies, LatenciesOnDemand, as_judged
from tokendyno.formats import arrow_columns

_SAMPLE_COLUMNS = {
    **dict.fromkeys(["start_s", "end_s", *LATENCY_COLUMNS.values(), "lag_ms", "connect_ms", "wait_ms"], pa.float64()),
    **dict.fromkeys(["input_tokens", "output_tokens", "text_tokens", "cached_tokens", "reasoning_tokens"], pa.int64()),
    **dict.fromkeys(["reconnects", "status", "image_tokens"], pa.int64()),
    **dict.fromkeys(["tokens_from", "finish_reason", "error", "error_message"], pa.string()),
    **dict.fromkeys(["prompt", "answer", "reasoning"], pa.large_string()),
}
_TAG_COLUMNS = {
    **{"class": pa.string(), "audio_s": pa.float64()},
    **dict.fromkeys(["conversation", "turn", "agent", "session_requests", "reusable_tokens", "images"], pa.int64()),
    **{"skipped_requests": pa.int64(), "pause_s": pa.float64(), "model": pa.string()},
}
_SCHEMA = pa.schema(
    {"profile": pa.string(), "concurrency": pa.int64(), "repeat": pa.int64()}
    | _SAMPLE_COLUMNS
    | {"token_ms": pa.list_(pa.float64()), "rate": pa.float64(), "url": pa.string()}
    | _TAG_COLUMNS
)
_ROWS_PER_GROUP = 1 << 14
_ROWS_PER_GROUP_WITH_TEXT = 1 << 11
_FEWEST_EVENTS_PER_GROUP, _MOST_EVENTS_PER_GROUP, _GROUPS_WANTED = 1 << 17, 1 << 20, 32
_PAGE_BYTES = 1 << 17  # a page is copied several times, and this much stays in a core's cache
_MOST_HELD = 50_000  # requests of a point whose latencies stay in memory


def write_requests(file: BinaryIO, workload: str, point: Point, samples: AnySamples, urls: Sequence[str]) -> None:
    samples = as_columns(samples)
    of_point = {"profile": workload, "concurrency": point.concurrency, "rate": point.rate, "repeat": point.repeat}
    of_point |= {LATENCY_COLUMNS[metric]: None for metric in point.unknown_metrics}
    rows = _ROWS_PER_GROUP_WITH_TEXT if samples.total("text_size") else _ROWS_PER_GROUP
    # Token times have too many digits to compress, and no reader filters by them.
    plain = [name for name in _SCHEMA.names if name != "token_ms"]
    compression = dict.fromkeys(plain, "snappy") | {"token_ms.list.element": "none"}
    with pq.ParquetWriter(
        file,
        _SCHEMA,
        use_dictionary=False,
        compression=compression,
        write_statistics=plain,
        data_page_size=_PAGE_BYTES,
    ) as writer:
        for group in samples.blocks_of_events(_events_per_group(samples), rows):
            columns = _columns_of(group, urls)
            for name, value in of_point.items():
                columns[name] = arrow_columns.same_array(value, len(group), _SCHEMA.field(name).type)
            writer.write_table(pa.Table.from_arrays([columns[name] for name in _SCHEMA.names], schema=_SCHEMA))


def _events_per_group(samples: Samples) -> int:
    """Writing a group takes 25 bytes for each of its events, and every group takes some CPU and memory of its own."""
    events = (samples.total("events") or 0) // _GROUPS_WANTED
    return min(max(events, _FEWEST_EVENTS_PER_GROUP), _MOST_EVENTS_PER_GROUP)


def _columns_of(group: Samples, urls: Sequence[str]) -> dict[str, Any]:
    replicas = group["replica"] if len(urls) > 1 else np.full(len(group), np.nan)
    columns = {
        "token_ms": arrow_columns.list_array(*group.token_times()),
        "url": arrow_columns.label_array(replicas, urls, pa.string()),
    }
    texts = list(group.each_text()) if group.total("text_size") else None
    for name, kind in (_SAMPLE_COLUMNS | _TAG_COLUMNS).items():
        source = "group" if name == "class" else name
        if source in LABELS:
            columns[name] = arrow_columns.label_array(group[source], group.stored.labels, kind)
        elif name not in Text._fields:
            columns[name] = arrow_columns.number_array(group[name], kind)
        elif texts:
            columns[name] = arrow_columns.text_array([getattr(text, name) for text in texts], kind)
        else:
            columns[name] = pa.nulls(len(group), kind)
    return columns


def read_latencies(file: Path, completed: int) -> Latencies:
    """A long point's are read from the file each time that they are asked for."""
    names = ["start_s", "wait_ms", *LATENCY_COLUMNS.values()]
    is_long = completed > _MOST_HELD
    held = _read_completed(file, completed, names, keep=not is_long)

    def read(name: str) -> Floats:
        return _read_completed(file, completed, [name])[name] if is_long else held[name].copy()

    def read_metric(metric: str) -> Floats:
        if metric != "start_s":
            return judged[metric]
        waits_s = np.nan_to_num(read("wait_ms"), copy=False) / 1000
        return read("start_s") - waits_s

    judged = as_judged(read)
    latencies = LatenciesOnDemand([*judged, "start_s"], read_metric)
    return latencies if is_long else dict(latencies)


def _read_completed(file: Path, completed: int, names: list[str], keep: bool = True) -> dict[str, Floats]:
    """These columns of the completed requests. Without `keep`, it only checks that they can be read."""
    columns = {name: np.zeros(completed) for name in names if keep}
    found = 0
    try:
        with pq.ParquetFile(file) as parquet:
            # Older files have no waits.
            stored = [name for name in names if name != "wait_ms" or name in parquet.schema_arrow.names]
            for group in range(parquet.num_row_groups):
                table = parquet.read_row_group(group, ["error", *stored], use_threads=False)
                succeeded = arrow_columns.nulls_in(table["error"])
                first, found = found, found + int(succeeded.sum())
                for name in stored:
                    values = arrow_columns.floats_in(table[name])[succeeded]
                    if keep and found <= completed:
                        columns[name][first:found] = values
        if found != completed:
            raise ValueError(f"it holds {found} completed requests, and run.json says {completed}")
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {file}, which --slo needs: {error}. Copy the whole run folder, or leave out --slo."
        ) from None
    return columns


def read_requests(file: Path) -> list[dict[str, Any]]:
    """Every row, with its token times as an array."""
    with pq.ParquetFile(file) as parquet:
        table = parquet.read()
    times = table["token_ms"].to_numpy()
    return [row | {"token_ms": ms} for row, ms in zip(table.drop_columns("token_ms").to_pylist(), times, strict=True)]
