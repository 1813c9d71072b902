"""A server that is ready to be measured, and the sending of one batch of requests to it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tokendyno.core.quantities import Profile
from tokendyno.core.samples import Fault, Request
from tokendyno.core.secrets import scrub
from tokendyno.core.setup import Setup
from tokendyno.measure.counting import Counting
from tokendyno.measure.server_gauges import watching
from tokendyno.measure.settings import Settings
from tokendyno.measure.side_channel import SideChannel
from tokendyno.measure.supply import supply
from tokendyno.wire.closed_loop import Load, Outcome, Tally, run_closed_loop
from tokendyno.wire.dialects import Dialect
from tokendyno.wire.route import Route

WARMUP_TOKENS = 16
_LONGEST_MESSAGE = 400


@dataclass(frozen=True)
class Batch:
    profile: Profile
    concurrency: int
    requests: int | None
    key: Sequence[int]  # with the seed and a request's index, it decides the prompt
    duration_s: float | None = None
    warming_up: bool = False
    hang_up_after_s: float | None = None  # only to see whether a request of the full length is accepted


@dataclass(kw_only=True)
class Target:
    settings: Settings
    seed: int
    deadline_s: float | None
    route: Route
    channel: SideChannel
    engine: str | None  # as the server says, whatever --set calls it
    setup: Setup
    dialect: Dialect
    counting: Counting
    gauges_path: str | None
    notes: list[str]
    checks_sent: int = 0
    profiles_answered: set[Profile] = field(default_factory=set)

    def send(self, batch: Batch, on_tick: Callable[[Tally], None] = lambda _: None) -> tuple[Outcome, list[bytes]]:
        """The samples, with tokens counted and secrets gone, and the server's gauges meanwhile."""
        settings = self.settings
        load = Load(
            concurrency=batch.concurrency,
            timeout_s=settings.timeout_s,
            duration_s=batch.duration_s,
            deadline_s=time.monotonic() + batch.hang_up_after_s if batch.hang_up_after_s else self.deadline_s,
            starts_thinking=self.counting.starts_thinking,
            keep_text=settings.save_text,
        )
        with (
            supply(self._builder(batch), batch.requests, batch.concurrency) as requests,
            watching(self.channel, None if batch.warming_up else self.gauges_path) as gauges,
        ):
            outcome = run_closed_loop(self.route, requests, load, on_tick)
        if not batch.warming_up:
            self.counting.count_answers(outcome.samples)
        for sample in outcome.samples:
            if batch.warming_up and sample.error == Fault.EMPTY and sample.finish_reason == "length":
                sample.error = None  # so short an answer may be all thinking, which some servers hide
            if sample.error_message:
                sample.error_message = scrub(sample.error_message, self.channel.secrets)[:_LONGEST_MESSAGE]
            if not settings.save_text:
                sample.answer = sample.reasoning = None
        return outcome, gauges

    def _builder(self, batch: Batch) -> Callable[[int], Request]:
        settings, prompts, profile = self.settings, self.counting.prompts, batch.profile
        head = self.route.request_head(settings.endpoint)
        text_tokens = self.counting.text_tokens_for(profile.input_tokens)
        short = batch.warming_up and not batch.hang_up_after_s
        max_tokens = min(WARMUP_TOKENS, profile.output_tokens) if short else profile.output_tokens
        prefix = prompts.text(settings.shared_prefix, [self.seed]) if settings.shared_prefix else ""

        def build(index: int) -> Request:
            prompt = prompts.text(text_tokens, [self.seed, *profile, *batch.key, batch.warming_up, index], prefix)
            body = self.dialect.body(prompt, max_tokens)
            payload = b"%s%d\r\n\r\n%s" % (head, len(body), body)
            return Request(payload, profile.input_tokens, max_tokens, prompt if settings.save_text else None)

        return build
