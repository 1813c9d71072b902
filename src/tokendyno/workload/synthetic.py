"""Random prompts, of one profile or a mix of several."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct

from tokendyno.core.messages import BatchPart, Message, TextPart, user_message
from tokendyno.core.quantities import Profile
from tokendyno.core.setup import Setup
from tokendyno.core.workload import Workload
from tokendyno.workload.lengths import Length, MixClass, Shape
from tokendyno.workload.source import Conversation, PromptWriter, SeedKey, Turn

_STRATIFIED_REQUESTS = 20  # shares hold within each so many requests, so that a short point has the mix that was asked

ONE_TURN = Length("fixed", 1)


class SyntheticSpec(Struct, frozen=True, gc=False):
    """The lengths and the seeds of one random conversation."""

    key: list[int]  # seeds its text
    mix_class: MixClass
    prefix_key: list[int] | None  # seeds its shared prefix, if it has one
    input_tokens: list[int]  # of the first turn: one length, or one for each text of a batch
    output_tokens: int
    later_turns: list[Profile]


@dataclass(frozen=True)
class Synthetic:
    classes: Sequence[MixClass]
    shared_prefix: int = 0
    prefix_hit_rate: float = 1.0
    prefix_groups: int = 1
    turns: Length = ONE_TURN
    batch_size: int = 1
    template_on_top: bool = False
    prefix_on_top: bool = False  # of the first turn's length, and not part of it
    rows = None

    @classmethod
    def of(cls, profile: Profile, shared_prefix: int = 0) -> "Synthetic":
        return cls([MixClass("", Shape.of(profile), 1)], shared_prefix)

    @property
    def workload(self) -> Workload:
        shapes, weights = [each.shape for each in self.classes], [each.weight for each in self.classes]
        inputs, outputs = np.average([shape.mean for shape in shapes], axis=0, weights=weights).round().tolist()
        is_mix = len(shapes) > 1
        plain = not is_mix and shapes[0].fixed
        label: str | None
        if is_mix:
            label = "mix"
        elif not outputs:
            label = f"{shapes[0]} in"
        else:
            label = None if plain and not self.prefix_on_top else str(shapes[0])
        details: Setup = {
            "mix": ",".join(map(str, self.classes)) if is_mix else None,
            "prefix_hit_rate": self.prefix_hit_rate if self.prefix_hit_rate < 1 else None,
            "prefix_groups": self.prefix_groups if self.prefix_groups > 1 else None,
            "template_on_top": self.template_on_top,
            "prefix_on_top": self.prefix_on_top,
        }
        return Workload(
            input_tokens=int(inputs) + self._tokens_on_top,
            output_tokens=int(outputs),
            lengths="fixed" if plain and self.turns == ONE_TURN else "nominal",
            shared_prefix_tokens=self.shared_prefix,
            details={key: value for key, value in details.items() if value},
            label=label,
            cold=self.turns == ONE_TURN,
        )

    @property
    def longest(self) -> Profile:
        shape = max((each.shape for each in self.classes), key=lambda shape: shape.input.most + shape.output.most)
        all_turns = self._tokens_on_top + self.turns.most * (shape.input.most + shape.output.most)
        return Profile(all_turns - shape.output.most, shape.output.most)

    @property
    def _tokens_on_top(self) -> int:
        return self.shared_prefix if self.prefix_on_top else 0

    def for_warm_up(self) -> "Synthetic":
        return replace(self, turns=ONE_TURN, prefix_hit_rate=1.0)

    def specs(self, seed: SeedKey) -> Iterator[SyntheticSpec]:
        lengths, classes, hits = np.random.default_rng([seed.seed, seed.pattern, 1]).spawn(3)
        class_indexes = _stratified_indexes([each.weight for each in self.classes], classes)
        prefix_keys = self._prefix_keys(seed, hits)
        label = self.workload.label
        identity = [zlib.crc32(label.encode())] if label else self.classes[0].shape.mean
        for index, class_index in enumerate(class_indexes):
            mix_class = self.classes[class_index]
            shape = mix_class.shape
            input_tokens = [self._tokens_on_top + shape.input.draw(lengths) for _ in range(self.batch_size)]
            output_tokens = shape.output.draw(lengths)
            turns = self.turns.draw(lengths)
            later_turns = [Profile(shape.input.draw(lengths), shape.output.draw(lengths)) for _ in range(1, turns)]
            key = [seed.seed, *identity, *seed.key, index]
            yield SyntheticSpec(key, mix_class, next(prefix_keys), input_tokens, output_tokens, later_turns)

    def _prefix_keys(self, seed: SeedKey, random: np.random.Generator) -> Iterator[list[int] | None]:
        """For each request, the seed of its shared prefix, or None. The hits take the groups in turn."""
        groups = itertools.cycle(range(self.prefix_groups))
        for is_hit in _stratified_indexes([1 - self.prefix_hit_rate, self.prefix_hit_rate], random):
            if self.shared_prefix and is_hit:
                group = next(groups)
                yield [seed.seed] if group == 0 else [seed.seed, 0, group]
            else:
                yield None

    def turns_in(self, spec: SyntheticSpec) -> int:
        return 1 + len(spec.later_turns)

    def render(self, spec: SyntheticSpec, tokens: PromptWriter) -> Conversation:
        turns = [self._first_turn(spec, tokens)]
        for number, lengths in enumerate(spec.later_turns, start=1):
            text = tokens.prompts.text(lengths.input_tokens, [*spec.key, number])
            turns.append(Turn([user_message(text)], lengths.input_tokens, lengths.output_tokens, exact_input=False))
        group = spec.mix_class.name if len(self.classes) > 1 else None
        return Conversation(turns, group, shared_tokens=self.shared_prefix if spec.prefix_key else 0)

    def _first_turn(self, spec: SyntheticSpec, tokens: PromptWriter) -> Turn:
        template_tokens = tokens.template_tokens or 0
        prefix = tokens.prompts.shared_prefix(self.shared_prefix, spec.prefix_key) if spec.prefix_key else ""
        texts = []
        total = 0
        for number, drawn in enumerate(spec.input_tokens):
            length = drawn + template_tokens if self.template_on_top else drawn
            if self.prefix_on_top or not spec.mix_class.shape.fixed:
                length = max(length, template_tokens + self.shared_prefix + 1)
            key = [*spec.key, number] if number else spec.key
            texts.append(tokens.prompts.text(tokens.text_tokens_for(length), key, prefix))
            total += length
        part = BatchPart(texts) if self.batch_size > 1 else TextPart(texts[0])
        return Turn([Message("user", [part])], total, spec.output_tokens)


def _stratified_indexes(weights: Sequence[float], random: np.random.Generator) -> Iterator[int]:
    """Indexes by weight, without end. Each run of them is an evenly spaced sample, shuffled."""
    edges = np.cumsum(weights)[:-1] / sum(weights)
    while True:
        positions = (np.arange(_STRATIFIED_REQUESTS) + random.random()) / _STRATIFIED_REQUESTS
        yield from random.permutation(np.searchsorted(edges, positions)).tolist()
