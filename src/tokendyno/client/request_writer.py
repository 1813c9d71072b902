"""Writes the request of one draw. It needs no other draw, so any process can do it, in any order."""

import random
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from tokendyno.client.replay import first_request, from_midway, whole, without_pauses
from tokendyno.client.request_builder import Place, RequestBuilder
from tokendyno.config.sessions import SessionSettings
from tokendyno.core.samples import Request
from tokendyno.workload.images import RandomImages
from tokendyno.workload.source import Conversation, PromptWriter, RequestSpec, SeedKey


class Draw(Struct, frozen=True, gc=False):
    """What the seed decided for one request, conversation or session. A named tuple is slower to pickle."""

    number: int  # within its point
    spec: RequestSpec
    arrival_s: float
    pauses_s: Sequence[float] | None  # before each later turn, if there is a think time
    model: str | None  # where a run mixes several


@dataclass(frozen=True, kw_only=True)
class RequestWriter:
    render: Callable[[RequestSpec, PromptWriter], Conversation]
    builder: RequestBuilder
    seed_key: SeedKey
    workload_name: str
    images: RandomImages | None
    has_turns: bool
    sessions: SessionSettings
    id_space: uuid.UUID
    concurrency: int
    replicas: int
    warming_up: bool
    priming: bool

    def request(self, draw: Draw, tokens: PromptWriter) -> Request | None:
        """The first of its conversation or session. None only where a session needs no priming."""
        conversation = self.render(draw.spec, tokens)
        if draw.model:
            conversation = conversation._replace(fields={**(conversation.fields or {}), "model": draw.model})
        if self.images:
            conversation = self.images.added_to(conversation, draw.number, self.seed_key, self.workload_name)
        pauses_s = draw.pauses_s or [0.0 for _ in conversation.turns[1:]]
        number = draw.number if self.has_turns or conversation.script else None
        place = Place(conversation, number, [draw.arrival_s, *pauses_s], self._session_header(draw.number))
        return self._session(place, draw.number) if conversation.script else self.builder.first(place)

    def _session(self, place: Place, number: int) -> Request | None:
        script, longest_pause_s = place.conversation.script, self.sessions.longest_pause_s
        assert script
        if self.warming_up and not self.priming:
            return first_request(self.builder, place, without_pauses(script, [0]))
        starts_midway = self.priming or (self.sessions.start_midway and number < self.concurrency)
        if not starts_midway:
            return first_request(self.builder, place, whole(script, longest_pause_s))
        draws = random.Random(f"{self.seed_key.seed} {self.seed_key.pattern} {number}")
        excerpt = from_midway(script, longest_pause_s, draws)
        if self.priming:
            excerpt = without_pauses(script, excerpt.primed)
        if not excerpt.steps:
            return None
        return first_request(self.builder, place, excerpt, replica=number % self.replicas)

    def _session_header(self, number: int) -> bytes:
        if not (name := self.sessions.header):
            return b""
        return f"{name}: {uuid.uuid5(self.id_space, f'{self.seed_key.key} {number}')}\r\n".encode()
