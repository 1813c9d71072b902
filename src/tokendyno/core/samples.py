"""One request, before and after it is sent."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from msgspec import Struct

if TYPE_CHECKING:  # reading summaries needs no NumPy, which is slow to load
    import numpy as np

Floats: TypeAlias = "np.typing.NDArray[np.float64]"


class Tags(Struct, frozen=True, kw_only=True, gc=False):
    """What is known of a request before it is sent, and is kept with its sample."""

    group: str | None = None  # its class in a mix or dataset
    conversation: int | None = None
    turn: int | None = None  # from 1
    audio_s: float | None = None
    reference: str | None = None  # the right answer, where answers are scored
    asked_input_tokens: int | None = None  # these two only where the length is meant to be exact
    asked_output_tokens: int | None = None


class Request(Struct, frozen=True, gc=False):
    payload: bytes  # the HTTP request, from the value of Content-Length on
    input_tokens: int | None  # for a server that sends no usage
    max_tokens: int
    prompt: str | None = None  # only where text is to be saved
    streamed: bool = True
    most_tokens: int = 0  # that it can cost, in and out
    due_s: float = 0.0  # from the start of an open loop, or for a later turn from the end of the one before
    tags: Tags = Tags()
    next_turn: Callable[[str, list[Any]], "Request"] | None = None  # from the answer's text and tool-call deltas


class Fault(StrEnum):
    """Why a request failed, where the HTTP status does not say."""

    CONNECT = "no connection"
    STREAM_ERROR = "error in stream"
    CUT = "stream cut"
    TIMEOUT = "timed out"
    MALFORMED = "malformed reply"
    EMPTY = "no output"
    ENDLESS = "over the size limit"


class TokenTimes(Protocol):
    """An array, or what stands for one that waits on disk."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...
    def __array__(self) -> Any: ...


class Sample(Struct, kw_only=True, gc=False):
    start_s: float  # the write, from the start of the point
    end_s: float  # the end of the reply
    token_ms: TokenTimes  # each event that carried tokens, from the write
    ttfv_ms: float | None = None
    lag_ms: float = 0.0
    wait_ms: float | None = None  # in an open loop, from its scheduled arrival to the write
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
    streamed: bool = True  # if not, `token_ms` has only the end of the reply
    replica: int = 0
    tags: Tags = Tags()

    @property
    def arrival_s(self) -> float:
        return self.start_s - (self.wait_ms or 0) / 1000

    @property
    def ttft_ms(self) -> float | None:
        return None if self.error or not self.streamed else float(self.token_ms[0])

    @property
    def e2e_ms(self) -> float | None:
        return None if self.error else float(self.token_ms[-1])

    @property
    def tpot_ms(self) -> float | None:
        if self.error or not self.streamed or not self.output_tokens or self.output_tokens < 2:
            return None
        return float(self.token_ms[-1] - self.token_ms[0]) / (self.output_tokens - 1)

    @property
    def max_itl_ms(self) -> float | None:
        if self.error or len(self.token_ms) < 2:
            return None
        return float(self.gaps_ms.max())

    @property
    def gaps_ms(self) -> Floats:
        times: Floats = self.token_ms.__array__()
        return times[1:] - times[:-1]


# The per-request value that each SLO metric tests.
LATENCY_COLUMNS = {"ttft": "ttft_ms", "ttfv": "ttfv_ms", "tpot": "tpot_ms", "itl": "max_itl_ms", "e2e": "e2e_ms"}

# In an open loop, an SLO counts these from the scheduled arrival, and not from the write.
FROM_ARRIVAL = ("ttft", "ttfv", "e2e")

# By SLO metric, a value for each completed request; NaN where it has none. Our own runs add "start_s".
Latencies = dict[str, Floats]


def as_judged(from_write: Latencies, wait_ms: Floats) -> Latencies:
    """Adds an open loop's waits. Replies that were not streamed have no other latency than E2E."""
    import numpy as np

    waits, streamed = np.nan_to_num(wait_ms), not (len(wait_ms) and np.isnan(from_write["ttft"]).all())
    return {
        metric: values + waits if metric in FROM_ARRIVAL else values
        for metric, values in from_write.items()
        if streamed or metric == "e2e"
    }


def request_count(latencies: Latencies) -> int:
    return len(next(iter(latencies.values())))


def floats(values: Iterable[float | None]) -> Floats:
    """None becomes NaN."""
    import numpy as np

    return np.array(list(values), dtype=np.float64)
