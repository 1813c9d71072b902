"""How long an engine's steps take. All times are in milliseconds."""

from msgspec import Struct


class StepModel(Struct, frozen=True, kw_only=True):
    fixed_ms: float  # every decode step: launches, and the weights that every token uses
    experts_ms: float  # reading all experts once; zero for a dense model
    experts_share: float  # the share of the experts that one token uses
    per_request_ms: float  # compute for each request in a step
    per_kv_token_ms: float  # reading one token of context
    per_prefill_token_ms: float
    attention_parity_tokens: float  # the prompt length at which attention costs as much as the rest of a prefill
    front_end_ms: float  # tokenising and queueing outside the steps

    def decode_ms(self, batch: float, context_tokens: float) -> float:
        """`context_tokens` is the sum over the batch."""
        wanted = batch * self.experts_share
        experts_read = wanted / (1 + wanted)
        return (
            self.fixed_ms
            + self.experts_ms * experts_read
            + self.per_request_ms * batch
            + self.per_kv_token_ms * context_tokens
        )

    def prefill_ms(self, tokens: float) -> float:
        return self.per_prefill_token_ms * tokens * (1 + tokens / self.attention_parity_tokens)

    def front_end_delay_ms(self, batch: float) -> float:
        return self.front_end_ms * (2 - 1 / batch)
