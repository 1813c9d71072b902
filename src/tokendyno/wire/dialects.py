"""What OpenAI-compatible servers are sent, and the parts of their events that matter."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

_LONGEST_MESSAGE = 2000


class Delta(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[Any] | None = None


class Choice(Struct, gc=False):
    delta: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class TokenDetails(Struct, gc=False):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None  # SGLang
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None

    def __post_init__(self) -> None:
        counts = (self.prompt_tokens, self.completion_tokens, self.cached, self.reasoning)
        if not all(count is None or 0 <= count < 2**31 for count in counts):
            raise ValueError("impossible token count")

    @property
    def cached(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None

    @property
    def reasoning(self) -> int | None:
        details = self.completion_tokens_details
        return details.reasoning_tokens if details and details.reasoning_tokens is not None else self.reasoning_tokens


class Event(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None
    message: Any = None  # SGLang and TensorRT-LLM put errors at the top level


decode_event = msgspec.json.Decoder(Event).decode
UNDECODABLE = (ValueError, RecursionError, msgspec.DecodeError)


def error_message(body: bytes) -> str:
    """The message in an error body of any known shape, or else the body itself."""
    try:
        found = msgspec.json.decode(body)
    except UNDECODABLE:
        found = body.decode(errors="replace")
    while isinstance(found, dict) and (inner := found.get("error") or found.get("message") or found.get("detail")):
        found = found["message"] if isinstance(inner, str) and isinstance(found.get("message"), str) else inner
    return " ".join(str(found).split())[:_LONGEST_MESSAGE]


class Dialect(Struct, frozen=True):
    """The body that one server takes."""

    endpoint: str
    model: str
    extra_body: Mapping[str, Any]  # None removes a field
    optional: Mapping[str, Any] = msgspec.field(
        default_factory=lambda: {"stream_options": {"include_usage": True}, "ignore_eos": True}
    )
    cap_field: str = "max_tokens"  # the one name that every self-hosted server obeys

    def body(self, prompt: str, max_tokens: int) -> bytes:
        text = {"messages": [{"role": "user", "content": prompt}]} if self.endpoint == "chat" else {"prompt": prompt}
        fields = {"model": self.model, self.cap_field: max_tokens, "stream": True, **self.optional, **self.extra_body}
        return msgspec.json.encode({name: value for name, value in fields.items() if value is not None} | text)

    def adapted_to(self, refusal: str) -> "tuple[Dialect, str] | None":
        """A dialect without the field that a refusal names, and that field."""
        if self.endpoint == "chat" and self.cap_field == "max_tokens" and _asks_for_newer_cap(refusal):
            return msgspec.structs.replace(self, cap_field="max_completion_tokens"), "max_tokens"
        # Some servers quote the whole body after the field that they object to.
        named = [name for name in {**self.optional, **self.extra_body} if name in refusal]
        refused = min(named, key=refusal.index, default=None)
        if refused is None or refused in self.extra_body:
            return None
        kept = {name: value for name, value in self.optional.items() if name != refused}
        return msgspec.structs.replace(self, optional=kept), refused


def _asks_for_newer_cap(refusal: str) -> bool:
    return "max_completion_tokens" in refusal and bool(re.search(r"unsupported|not supported|instead", refusal, re.I))
