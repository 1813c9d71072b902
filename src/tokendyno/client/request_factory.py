"""Turns a plan into requests: it draws each one from the seed, in order, and makes the writer of their text."""

import itertools
import random
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tokendyno.client.model_mix import model_names
from tokendyno.client.request_builder import RequestBuilder
from tokendyno.client.request_writer import Draw, RequestWriter
from tokendyno.client.send_plan import SendPlan
from tokendyno.config.settings import Settings
from tokendyno.core.samples import Request
from tokendyno.server.token_counter import TokenCounter
from tokendyno.wire.endpoints.base import Endpoint
from tokendyno.workload.arrivals import ramp_arrivals, steady_arrivals
from tokendyno.workload.source import SeedKey, SessionSource, Source, TurnSource
from tokendyno.workload.trace import Trace, TraceSpec

WARMUP_TOKENS = 16


@dataclass(kw_only=True)
class RequestFactory:
    settings: Settings
    seed: int
    endpoint: Endpoint  # a probe replaces it if the server refuses a field
    token_counter: TokenCounter
    id_space: uuid.UUID = field(default_factory=uuid.uuid4)  # so that session ids differ even with the same seed

    def requests(self, plan: SendPlan) -> Iterator[Request]:
        writer = self.writer(plan)
        for draw in self.draws(plan):
            if request := writer.request(draw, self.token_counter):
                yield request

    def draws(self, plan: SendPlan) -> Iterator[Draw]:
        """All that depends on the order of the requests. It takes microseconds, since no text is written."""
        source, think_time = plan.source, self.settings.workload.think_time
        think_times = random.Random(f"{self.seed} {plan.pattern}")
        longest_pause_s = self.settings.load.sessions.longest_pause_s
        turns_in = source.turns_in if isinstance(source, TurnSource) else None
        specs = itertools.islice(source.specs(self._seed_key(plan)), plan.spec.requests)
        models = model_names(self.settings.model_mix, self.seed, plan)
        for number, (model, spec, due_s) in enumerate(zip(models, specs, self._arrivals_s(plan), strict=False)):
            if plan.priming and number == plan.priming:
                return
            arrival_s = spec.row.at_s / plan.spec.trace_speed if isinstance(spec, TraceSpec) else float(due_s)
            pauses_s = None
            if think_time and turns_in:
                pauses_s = [min(think_time.draw(think_times), longest_pause_s) for _ in range(1, turns_in(spec))]
            yield Draw(number, spec, arrival_s, pauses_s, model)

    def writer(self, plan: SendPlan) -> RequestWriter:
        settings = self.settings
        most_output_tokens = WARMUP_TOKENS if plan.warming_up and not plan.full_length else None
        template_is_known = self.token_counter.template_tokens is not None
        return RequestWriter(
            render=plan.source.render,
            builder=RequestBuilder(self.endpoint, template_is_known, settings.save_text, most_output_tokens),
            seed_key=self._seed_key(plan),
            workload_name=plan.source.workload.name,
            images=plan.images or settings.workload.images,
            has_turns=bool(settings.workload.turns),
            sessions=settings.load.sessions,
            id_space=self.id_space,
            concurrency=plan.spec.load.concurrency or 0,
            replicas=len(settings.urls),
            warming_up=plan.warming_up,
            priming=bool(plan.priming),
        )

    def needs_tokenizer(self, source: Source) -> bool:
        """To write requests. Random prompts need only its one-token words, where it has enough of them."""
        workload = self.settings.workload
        has_users_text = workload.dataset or (workload.trace and isinstance(source, SessionSource))
        return bool(has_users_text or self.token_counter.prompts.counts_each)

    def _seed_key(self, plan: SendPlan) -> SeedKey:
        sample_size = plan.spec.requests if plan.spec.samples_trace else None
        key = [*plan.key, plan.warming_up and not plan.priming]
        return SeedKey(self.seed, key, plan.pattern, plan.skip_rows, sample_size)

    def _arrivals_s(self, plan: SendPlan) -> Iterable[float]:
        """All zero in a closed loop, and for a trace, which has its own times."""
        load, rate, count = self.settings.load, plan.spec.load.rate, plan.spec.requests
        if not (rate and count) or isinstance(plan.source, Trace):
            return itertools.repeat(0.0)
        key = [self.seed, plan.pattern, 2]
        if load.ramp:
            return ramp_arrivals(*load.ramp, count, load.gap_shape, key, load.ramp_strategy)
        return steady_arrivals(rate, count, load.gap_shape, key)
