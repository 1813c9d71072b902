"""Continuous batching under a request limit and a KV limit. It reads no clock: each step says how long it takes."""

from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tokendyno.sim.config import SimConfig

_BLOCK_TOKENS = 16


@dataclass(eq=False, slots=True)
class Job:
    prompt_tokens: int
    output_tokens: int
    on_token: Callable[[], None]
    cached_tokens: int = 0
    produced: int = 0
    cancelled: bool = False

    @property
    def kv_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


class Engine:
    def __init__(self, config: SimConfig) -> None:
        self._config = config
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []

    @property
    def kv_use(self) -> float:
        return sum(job.kv_tokens for job in self.running) / self._config.kv_tokens

    def step(self) -> tuple[float, list[Job]]:
        """Milliseconds, and the jobs that have a new token after them. Prefill goes first, and holds up decode."""
        steps = self._config.steps
        self.running = [job for job in self.running if job.produced < job.output_tokens and not job.cancelled]
        while self.waiting and self.waiting[0].cancelled:
            self.waiting.popleft()
        if self.waiting and self._has_room_for(self.waiting[0]):
            batch = [job := self.waiting.popleft()]
            self.running.append(job)
            ms = steps.prefill_ms(job.prompt_tokens) - steps.prefill_ms(job.cached_tokens)
        else:
            batch = self.running
            ms = steps.decode_ms(len(batch), sum(job.prompt_tokens + job.produced for job in batch))
        for job in batch:
            job.produced += 1
        return ms / self._config.speed, batch

    def _has_room_for(self, job: Job) -> bool:
        reserved = sum(running.kv_tokens for running in self.running)
        return len(self.running) < self._config.max_batch and reserved + job.kv_tokens <= self._config.kv_tokens


class PrefixCache:
    """Blocks of earlier prompts, the least recently used dropped first."""

    def __init__(self, tokens: int) -> None:
        self._most_blocks = tokens // _BLOCK_TOKENS
        self._blocks: OrderedDict[int, None] = OrderedDict()
        self.queried_tokens = self.hit_tokens = 0

    def clear(self) -> None:
        self._blocks.clear()

    def look_up_and_add(self, tokens: Sequence[str]) -> int:
        cached = chain = 0
        for end in range(_BLOCK_TOKENS, len(tokens), _BLOCK_TOKENS):  # the last token is always computed
            chain = hash((chain, *tokens[end - _BLOCK_TOKENS : end]))
            if chain in self._blocks and cached == end - _BLOCK_TOKENS:
                cached = end
            self._blocks[chain] = None
            self._blocks.move_to_end(chain)
        while len(self._blocks) > self._most_blocks:
            self._blocks.popitem(last=False)
        self.queried_tokens += len(tokens)
        self.hit_tokens += cached
        return cached
