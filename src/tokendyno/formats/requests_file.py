"""A point's Parquet file: a row for each request, with its token times."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokendyno.core.errors import InputError
from tokendyno.core.quantities import Profile
from tokendyno.core.results import Point
from tokendyno.core.samples import LATENCY_COLUMNS, Latencies, Sample

_SAMPLE_COLUMNS = {
    **dict.fromkeys(["start_s", "end_s", *LATENCY_COLUMNS.values(), "lag_ms", "connect_ms"], pa.float64()),
    **dict.fromkeys(["input_tokens", "output_tokens", "text_tokens", "cached_tokens", "reasoning_tokens"], pa.int64()),
    **dict.fromkeys(["reconnects", "status"], pa.int64()),
    **dict.fromkeys(["tokens_from", "finish_reason", "error", "error_message"], pa.string()),
    **dict.fromkeys(["prompt", "answer", "reasoning"], pa.large_string()),
}
_POINT_COLUMNS = {"profile": pa.string(), "concurrency": pa.int64(), "repeat": pa.int64()}
_SCHEMA = pa.schema(_POINT_COLUMNS | _SAMPLE_COLUMNS | {"token_ms": pa.list_(pa.float64())})
_ROWS_A_GROUP = 2048


def write_requests(file: BinaryIO, profile: Profile, point: Point, samples: Sequence[Sample]) -> None:
    labels = {"profile": str(profile), "concurrency": point.concurrency, "repeat": point.repeat}
    with pq.ParquetWriter(file, _SCHEMA, use_dictionary=False) as writer:
        for first in range(0, len(samples), _ROWS_A_GROUP):
            rows = samples[first : first + _ROWS_A_GROUP]
            offsets = np.cumsum([0, *(len(row.token_ms) for row in rows)], dtype=np.int32)
            columns = {
                **{name: [label] * len(rows) for name, label in labels.items()},
                **{name: [getattr(row, name) for row in rows] for name in _SAMPLE_COLUMNS},
                "token_ms": pa.ListArray.from_arrays(offsets, np.concatenate([row.token_ms for row in rows])),
            }
            writer.write_table(pa.table(columns, schema=_SCHEMA))


def read_latencies(file: Path, completed: int) -> Latencies:
    try:
        with pq.ParquetFile(file) as parquet:
            table = parquet.read(["error", "start_s", *LATENCY_COLUMNS.values()])
        succeeded = table["error"].is_null().to_numpy()
        if succeeded.sum() != completed:
            raise ValueError(f"it holds {succeeded.sum()} completed requests, and run.json says {completed}")
        columns = LATENCY_COLUMNS | {"start_s": "start_s"}
        return {metric: table[column].to_numpy()[succeeded] for metric, column in columns.items()}
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {file}, which --slo needs: {error}. Copy the whole run folder, or leave out --slo."
        ) from None
