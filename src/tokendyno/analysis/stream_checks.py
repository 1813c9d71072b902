"""Withholds the latencies that a point's streams cannot show, and says why."""

import numpy as np

from tokendyno.analysis.buffering import buffered_block
from tokendyno.analysis.client_delays import is_beyond_jitter
from tokendyno.analysis.samples.columns import Samples
from tokendyno.analysis.samples.store import AnySamples, as_columns
from tokendyno.analysis.token_times import TOLERANCE
from tokendyno.analysis.withholding import SHOW_REASONING, UNBUFFER, with_caution, withhold
from tokendyno.core.findings import Code
from tokendyno.core.quantities import format_number
from tokendyno.core.results import Caution, Point

_UNTIMED_SHARE = 0.25  # of the requests
_MOSTLY_BEFORE = 1.5  # a range of TPOT this wide leaves room for a third of the tokens before the first event
_RUNNING_COUNTS = """--extra-body '{"stream_options": {"include_usage": true, "continuous_usage_stats": true}}'"""


def check_streams(point: Point, samples: AnySamples) -> Point:
    completed = as_columns(samples).completed
    point = _check_counts(point, completed)
    read_delay_ms = point.client.read_delay_p95_ms if point.client else 0
    speculating = bool(point.server and point.server.spec_tokens_per_step)
    if block := buffered_block(completed, read_delay_ms, speculating):
        how = f"in blocks of about {block.tokens:.0f} tokens, {format_number(block.held_ms)} ms apart"
        message = (
            f"each answer arrived {'all at once' if block.is_whole_answer else how}, so a proxy or gateway held the "
            f"stream back. TPOT and ITL are unknown, and TTFT includes the hold. {UNBUFFER}"
        )
        return withhold(point, ("tpot", "itl"), Caution(Code.BUFFERED, message))
    return _check_tpot(point, completed)


def _check_counts(point: Point, completed: Samples) -> Point:
    mismatches = completed.where(completed.has("count_mismatch"))
    if not mismatches:
        return point
    (first,) = mismatches.first().labels("count_mismatch")
    message = (
        f"the server's counts contradict its stream in {len(mismatches):,} of {len(completed):,} requests: "
        f"{first}. Such a count is taken from the stream, or left out. Check any gateway that rewrites usage."
    )
    return with_caution(point, Caution(Code.COUNT_MISMATCH, message))


def _check_tpot(point: Point, completed: Samples) -> Point:
    streamed = completed.where(completed.has("first_events") & (completed["output_tokens"] > 1))
    timed = streamed.where(streamed.has("tpot_ms"))
    untimed = len(streamed) - len(timed)
    if untimed > _UNTIMED_SHARE * len(streamed):
        message = (
            f"{untimed:,} of {len(streamed):,} answers had all their tokens by the first event, so TPOT and ITL are "
            f"unknown. {_why_all_at_once(point, streamed)}"
        )
        return withhold(point, ("tpot", "itl"), Caution(Code.TPOT_UNKNOWN, message))
    if not timed:
        return point
    lowest_ms = float(timed["tpot_ms"].mean())
    highest_ms = float(np.maximum(timed["tpot_ms"], timed.or_zero("highest_tpot_ms")).mean())
    if highest_ms <= (1 + TOLERANCE) * lowest_ms:
        return point
    without_text = 1 - (point.text_tokens_total or 0) / (point.output_tokens_total or 1)
    message = (
        f"{without_text:.0%} of the billed tokens were not found in the text, and it is not known when they were made. "
        f"TPOT is unknown: its mean lies between {format_number(lowest_ms)} and {format_number(highest_ms)} ms. Give "
        f"the model's --tokenizer, or ask for a count in each event with {_RUNNING_COUNTS}."
    )
    if without_text > 0.5 and highest_ms > _MOSTLY_BEFORE * lowest_ms:
        thinking = (
            f"only {1 - without_text:.0%} of the billed tokens arrived as text, so TTFT includes thinking that was "
            f"hidden. {SHOW_REASONING}"
        )
        point = with_caution(point, Caution(Code.HIDDEN_REASONING, thinking))
    metrics: tuple[str, ...] = ("tpot",)
    if _may_end_after_last_text(streamed):
        metrics = ("tpot", "e2e")
        message += " No event shows when the answers ended, so E2E is unknown too."
    return withhold(point, metrics, Caution(Code.TPOT_UNKNOWN, message))


def _why_all_at_once(point: Point, streamed: Samples) -> str:
    delay_ms = point.client.read_delay_p95_ms if point.client else 0
    if is_beyond_jitter(delay_ms) and not streamed.total("tool_calls") and (streamed["first_events"] > 1).any():
        return (
            f"The client read 5% of the stream {delay_ms:.0f} ms or more late, so it may have read their events "
            "together. Give it more --workers or an idle core."
        )
    return "A tool-call parser may hold a whole call back. Use longer answers, or --endpoint completions."


def _may_end_after_last_text(streamed: Samples) -> bool:
    unmarked = streamed.where(~streamed.has("finish_ms") & (streamed.or_zero("highest_tpot_ms") != 0))
    after_ms = (1000 * (unmarked["end_s"] - unmarked["start_s"]) - unmarked["last_event_ms"]).sum()
    return bool(after_ms > TOLERANCE * streamed["last_event_ms"].sum())
