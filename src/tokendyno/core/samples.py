"""One request, before and after it is sent."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, TypeAlias

from msgspec import Struct

if TYPE_CHECKING:  # reading summaries needs no NumPy, which is slow to load
    import numpy as np

Floats: TypeAlias = "np.typing.NDArray[np.float64]"


class Request(Struct, frozen=True, gc=False):
    payload: bytes  # the whole HTTP request
    input_tokens: int
    max_tokens: int
    prompt: str | None = None  # only where text is to be saved


class Fault(StrEnum):
    """Why a request failed, where the HTTP status does not say."""

    CONNECT = "no connection"
    STREAM_ERROR = "error in stream"
    CUT = "stream cut"
    TIMEOUT = "timed out"
    MALFORMED = "malformed reply"
    EMPTY = "no output"
    ENDLESS = "over the size limit"


class Sample(Struct, kw_only=True, gc=False):
    start_s: float  # the write, from the start of the point
    end_s: float  # the end of the reply
    token_ms: Floats  # each event that carried tokens, from the write
    ttfv_ms: float | None = None
    lag_ms: float = 0.0
    connect_ms: float | None = None  # None on a connection that was used before
    reconnects: int = 0
    status: int | None = None
    error: str | None = None
    error_message: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    tokens_from: str | None = None  # usage, tokenizer or estimate
    text_tokens: int | None = None  # those that arrived as text; at least this many
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt: str | None = None
    answer: str | None = None
    reasoning: str | None = None

    @property
    def ttft_ms(self) -> float | None:
        return None if self.error else float(self.token_ms[0])

    @property
    def e2e_ms(self) -> float | None:
        return None if self.error else float(self.token_ms[-1])

    @property
    def tpot_ms(self) -> float | None:
        if self.error or not self.output_tokens or self.output_tokens < 2:
            return None
        return float(self.token_ms[-1] - self.token_ms[0]) / (self.output_tokens - 1)

    @property
    def max_itl_ms(self) -> float | None:
        if self.error or len(self.token_ms) < 2:
            return None
        return float((self.token_ms[1:] - self.token_ms[:-1]).max())


# The per-request value that each SLO metric tests.
LATENCY_COLUMNS = {"ttft": "ttft_ms", "ttfv": "ttfv_ms", "tpot": "tpot_ms", "itl": "max_itl_ms", "e2e": "e2e_ms"}

# By SLO metric, a value for each completed request; NaN where it has none. Our own runs add "start_s".
Latencies = dict[str, Floats]


def floats(values: Iterable[float | None]) -> Floats:
    """None becomes NaN."""
    import numpy as np

    return np.array(list(values), dtype=np.float64)
