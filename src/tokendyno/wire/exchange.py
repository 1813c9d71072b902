"""One request in flight, and the sample that it becomes."""

import re
from bisect import bisect_right
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokendyno.core.samples import Fault, Request, Sample, StreamFacts, same_burst_ms
from tokendyno.wire.clock import Nanoseconds, mend_after_step, shift_stamps, stamps_to_ns
from tokendyno.wire.endpoints.base import Endpoint, Usage
from tokendyno.wire.reply import Reply
from tokendyno.wire.tool_calls import joined_tool_calls

KEEP_ALIVE_ONLY_TIMEOUTS = 3  # how many timeouts a stream may last on comments and empty events alone
STALE_WITHIN_NS = 2_000_000_000  # a pooled connection that closes later than this was not stale, but failed
_AFTER_DONE_NS = 200_000_000
_THINK_OPEN, _THINK_CLOSE = "<think>", "</think>"
_TWO_WORDS = re.compile(r"[^\s\0] +[^\s\0]")  # inside one event, where a zero byte stands between events
_FEWEST_HELD = 4  # events
_SEVERAL_WORDS_SHARE = 0.02  # of the events; hardly any single token holds two words


class Exchange(Reply):
    """A reply, with its request and its timing. All times are monotonic nanoseconds."""

    __slots__ = (
        "_counted", "_last_byte_ns", "_last_token_ns", "_seen", "_stepped", "clock_running", "connect_ns",
        "due_ns", "ended_ns", "lag_ns", "reconnects", "replica", "request", "sent_ns", "wall_offset_ns",
    )  # fmt: skip

    def __init__(self, request: Request, endpoint: Endpoint, due_ns: int, replica: int = 0) -> None:
        super().__init__(request.max_tokens, endpoint)
        self.request, self.replica = request, replica
        self.due_ns = self.sent_ns = self._last_byte_ns = self._last_token_ns = due_ns
        self.clock_running = False  # since an earlier write
        self.lag_ns = self.ended_ns = 0
        self.wall_offset_ns = 0  # when it ended
        self.connect_ns: int | None = None
        self.reconnects = 0
        self._seen = (0, 0)
        self._counted = 0
        self._stepped = False

    @property
    def wait_ms(self) -> float:
        return max(0, self.sent_ns - self.due_ns) / 1e6

    @property
    def _events(self) -> int:
        return len(self.answer) + len(self.blank_stamps) // 16

    def count_new_events(self) -> int:
        """Those with text, since the last call."""
        before, self._counted = self._counted, len(self.answer)
        return self._counted - before

    def watch(self, now_ns: int, timeout_ns: int) -> None:
        """Ends a stalled or endless stream. Called now and then, so that reads pay nothing for it."""
        received, events = self.received, self._events
        if received != self._seen[0]:
            self._last_byte_ns = now_ns
        if events != self._seen[1]:
            self._last_token_ns = now_ns
        self._seen = received, events
        if self.request.payload and (received or now_ns - self.sent_ns > STALE_WITHIN_NS):
            self.request = replace(self.request, payload=b"")  # it cannot be sent again now, and may be a megabyte
        silent_ns = now_ns - max(self._last_byte_ns, self.sent_ns)
        tokenless_ns = now_ns - max(self._last_token_ns, self.sent_ns)
        if self.done:
            if tokenless_ns > _AFTER_DONE_NS:  # the server holds the body open
                self.conclude()
        elif silent_ns > timeout_ns:
            self.fail(Fault.TIMEOUT, f"silent for {timeout_ns / 1e9:g} s after {len(self.answer)} events with text")
        elif tokenless_ns > KEEP_ALIVE_ONLY_TIMEOUTS * timeout_ns:
            self.fail(Fault.TIMEOUT, f"only keep-alives for {KEEP_ALIVE_ONLY_TIMEOUTS * timeout_ns / 1e9:g} s")
        else:
            self._fail_if_endless()

    def conclude(self) -> None:
        self._fail_if_endless()  # or the verdict would depend on when the last watch was
        super().conclude()

    def _fail_if_endless(self) -> None:
        if self._events > (limit := 2 * self.request.max_tokens + 1024):
            self.fail(Fault.ENDLESS, f"cut off after {limit:,} events, with {self.request.max_tokens} tokens asked")

    def follow_clock_step(self, step_ns: int) -> None:
        self._stepped = True
        for stamps in (self.stamps, self.blank_stamps, self.finish_stamp):
            shift_stamps(stamps, step_ns)

    def to_sample(self, origin_ns: int, starts_thinking: bool) -> Sample:
        def since_write(stamps: bytearray) -> Nanoseconds:
            times = stamps_to_ns(stamps) - (self.wall_offset_ns + self.sent_ns)
            return mend_after_step(times, 0, self.ended_ns - self.sent_ns) if self._stepped else times

        times = since_write(self.stamps)
        answer = "".join(self.answer)
        starts_thinking = starts_thinking and not self.reasoning  # a parser has taken the thinking out
        streamed = self.request.streamed
        visible = None if self.error or not streamed else _first_visible_event(self.answer, answer, starts_thinking)
        ttfv_ms = None if visible is None else int(times[visible]) / 1e6
        if textless := self._textless_token_stamps():
            times = np.sort(np.concatenate([times, since_write(textless)]))
        usage = self.usage or Usage()
        answer += _text_of_calls(self.tool_calls) if self.tool_calls else ""
        reasoning = "".join(self.reasoning)
        facts = None
        if streamed and not self.error:
            finish_ns = since_write(self.finish_stamp)[0] if self.finish_stamp else times[-1]
            facts = self._stream_facts(times, reasoning + answer, int(finish_ns) / 1e6, starts_thinking)
        return Sample(
            start_s=(self.sent_ns - origin_ns) / 1e9,
            end_s=(self.ended_ns - origin_ns) / 1e9,
            token_ms=times / 1e6,
            ttfv_ms=ttfv_ms,
            lag_ms=self.lag_ns / 1e6,
            connect_ms=None if self.connect_ns is None else self.connect_ns / 1e6,
            reconnects=self.reconnects,
            status=self.status,
            error=self.error,
            error_message=self.message,
            finish_reason=self.finish_reason,
            input_tokens=usage.prompt_tokens or self.request.input_tokens,
            output_tokens=None if self.error else usage.completion_tokens,
            tokens_from="usage" if usage.completion_tokens else None,
            cached_tokens=usage.cached_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            image_tokens=usage.image_tokens,
            prompt=self.request.prompt,
            answer=answer,
            reasoning=reasoning,
            streamed=streamed,
            replica=self.replica,
            tags=self.request.tags,
            stream=facts,
        )

    def _stream_facts(self, times: Nanoseconds, text: str, finish_ms: float, starts_thinking: bool) -> StreamFacts:
        events = len(self.answer)
        first_events = _first_burst(times[:events])
        has_tokens_to_spare = bool(self.usage and (self.usage.completion_tokens or 0) > len(times))
        return StreamFacts(
            max_tokens=self.request.max_tokens,
            words=len(text.split()),
            text_bytes=len(text.encode()),
            several_words_an_event=has_tokens_to_spare and self._has_several_words_an_event(),
            first_text=text if first_events == events else self._text_of_first(first_events),
            first_events=first_events,
            leading_blanks=max(0, self.leading_blanks - 1),
            reasoning_events=len(self.reasoning),
            inline_reasoning=starts_thinking or _THINK_OPEN in text or _THINK_CLOSE in text,
            tool_calls=bool(self.tool_calls),
            starts_with_tool_call=self.starts_with_tool_call,
            first_count=self.first_count,
            last_count=self.last_count,
            finish_ms=finish_ms if self.finish_reason else None,
            split_reads=self.split_reads,
        )

    def _has_several_words_an_event(self) -> bool:
        joined = "\0".join([*self.reasoning, *self.answer])
        return len(_TWO_WORDS.findall(joined)) > _SEVERAL_WORDS_SHARE * len(self.answer)

    def _text_of_first(self, events: int) -> str:
        if self.starts_with_tool_call:
            return _text_of_calls(self.tool_calls[:events])
        pieces = self.answer[:events]
        return "".join([*self.reasoning[: pieces.count("")], *pieces])

    def _textless_token_stamps(self) -> bytearray:
        """Special tokens arrive as empty events. Only the server's count tells them from padding."""
        missing = ((self.usage and self.usage.completion_tokens) or 0) - len(self.answer)
        blanks = len(self.blank_stamps) // 16
        if missing == blanks + 1:
            return self.blank_stamps + self.finish_stamp
        return self.blank_stamps if missing >= blanks else bytearray()


def _text_of_calls(deltas: list[Any]) -> str:
    return "".join("{name}{arguments}".format(**call["function"]) for call in joined_tool_calls(deltas))


def _first_burst(times: Nanoseconds) -> int:
    """How many events arrived together with the first, itself included."""
    apart_ns = 1e6 * same_burst_ms(int(times[-1]) / 1e6, len(times))
    starts_with_burst = len(times) > 1 and times[1] - times[0] <= apart_ns
    burst_follows = len(times) > _FEWEST_HELD and times[_FEWEST_HELD] - times[1] <= _FEWEST_HELD * apart_ns
    if not (starts_with_burst or burst_follows):
        return 1
    gaps = np.diff(times)
    pauses = np.flatnonzero(gaps > apart_ns)
    # Held events may follow the first a moment later. Under speculation, a whole step lies between them.
    if not starts_with_burst and len(pauses) > 1 and gaps[0] < np.median(gaps[pauses[1:]]) / 2:
        pauses = pauses[1:]
    return int(pauses[0]) + 1 if len(pauses) else len(times)


def _first_visible_event(pieces: list[str], answer: str, starts_thinking: bool) -> int | None:
    """The first event with answer text. Where the chat template opened the think block, only its end is seen."""
    closed = answer.find(_THINK_CLOSE)
    if closed < 0 and (starts_thinking or answer.lstrip().startswith(_THINK_OPEN)):
        return None
    visible = re.compile(r"\S").search(answer, 0 if closed < 0 else closed + len(_THINK_CLOSE))
    if not visible:
        return None
    if visible.start() < len(pieces[0]):
        return 0
    return bisect_right(list(accumulate(map(len, pieces))), visible.start())
