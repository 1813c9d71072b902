"""Tokens that bring no event of their own. In every stream here the true TPOT is 20 ms."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.mock_server import DONE, delta, text, usage
from support.records import codes, sweep
from support.replay import count_words, ending, made_at, one_event_each, point_of, with_count
from tokendyno.core.results import ClientLoad
from tokendyno.report import sentences

E2E_MS = made_at(100)
TOKENIZERS = pytest.mark.parametrize("tokenizer", [None, count_words])


def reasoning(tokens):
    return {"completion_tokens_details": {"reasoning_tokens": tokens}}


def call(arguments):
    return {"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]}


def warnings_of(point):
    return codes(sweep([point], lengths="observed"))


RIGHT = {
    "one event a token": one_event_each(1, 100) + ending(),
    "the last 40 are discarded": one_event_each(1, 60) + ending(),
    "the last 70 are discarded": one_event_each(1, 30) + ending(),
    "special tokens in the middle": one_event_each(1, 40) + one_event_each(51, 100) + ending(),
    "most are skipped in the middle": one_event_each(1, 20) + one_event_each(81, 100) + ending(),
    "ten in every event": [(made_at(n), text(" word" * 10)) for n in range(10, 101, 10)] + ending(),
    "ten in every event, with counts": [(made_at(n), with_count(n, content=" word" * 10)) for n in range(10, 101, 10)]
    + ending(),
    "the first 30 are held back": [(made_at(30), text(" word" * 30)), *one_event_each(31, 100), *ending()],
    "speculation": one_event_each(1, 1) + [(made_at(n), text(" word" * 3)) for n in range(4, 101, 3)] + ending(),
    "speculation, an event a token": one_event_each(1, 1)
    + [(made_at(n), text(" word") * 3) for n in range(4, 101, 3)]
    + ending(),
    "a tool call in two pieces": [
        *one_event_each(1, 1),
        (made_at(50), delta(**call('{"city":"Oslo",'))),
        (made_at(100), delta(**call('"days":3}'))),
        *ending(),
    ],
    "a tool call in a burst of events": [*one_event_each(1, 1), (made_at(100), delta(**call("a ")) * 99), *ending()],
}


@TOKENIZERS
@pytest.mark.parametrize("name", RIGHT)
def test_tpot_and_e2e_are_the_engines(name, tokenizer):
    point = point_of(RIGHT[name], tokenizer=tokenizer)
    assert point.tpot_ms.mean == pytest.approx(20)
    assert point.e2e_ms.mean == E2E_MS
    assert warnings_of(point) == set()


@TOKENIZERS
@pytest.mark.parametrize(
    "stream",
    [
        one_event_each(41, 100) + ending(**reasoning(40)),
        one_event_each(41, 100) + ending(reasoning_tokens=40),
        one_event_each(41, 80) + ending(**reasoning(40)),
        [(made_at(n), with_count(n, content=" word")) for n in range(41, 101)] + ending(),
        [(made_at(n), delta(unheard_of="x")) for n in range(41)] + one_event_each(41, 100) + ending(),
    ],
    ids=["reasoning count", "SGLang's count", "and a discarded end", "running counts", "an unknown field"],
)
def test_hidden_reasoning_that_is_counted_is_left_out_of_tpot(stream, tokenizer):
    point = point_of(stream, tokenizer=tokenizer)
    assert point.tpot_ms.mean == pytest.approx(20)
    assert point.hidden_tokens_total == 4 * 40
    assert warnings_of(point) == {"hidden_reasoning"}


@TOKENIZERS
@pytest.mark.parametrize("counted", [{}, reasoning(0)], ids=["no count", "a count of zero"])
def test_hidden_reasoning_that_is_not_counted_makes_tpot_unknown(counted, tokenizer):
    point = point_of(one_event_each(41, 100) + ending(**counted), tokenizer=tokenizer, slo="tpot<15ms,ttft<2s")
    assert point.tpot_ms.mean is None
    assert point.user_tps is None
    assert point.slo_met is None
    assert point.goodput_rps is None
    assert [check.met for check in point.slo_checks] == [None, True]
    assert "between 11.9 and 20.0 ms" in point.cautions[0].message
    assert "tpot_unknown" in warnings_of(point)


def with_stalls(first):
    """Steps of 10 ms, and every tenth waits for a prefill of 100 ms more."""
    times = {n: 100 + 10 * n + 100 * (n // 10) for n in range(1, 101)}
    return [(times[n], text(" word")) for n in range(first, 101)], times[100]


@pytest.mark.parametrize(("hidden", "counted"), [(20, {}), (40, reasoning(0))])
def test_stalls_do_not_cover_up_hidden_reasoning(hidden, counted):
    events, end_ms = with_stalls(hidden + 1)
    point = point_of([*events, (end_ms, delta("length") + usage(32, 100, **counted) + DONE)], slo="tpot<18ms")
    assert point.slo_met is None


def test_gaps_hold_the_special_tokens_of_a_server_that_hides_no_reasoning():
    queued = [(ms + 5000, data) for ms, data in RIGHT["special tokens in the middle"]]
    assert point_of(queued).tpot_ms.mean is None
    assert point_of(queued, may_hide_reasoning=False).tpot_ms.mean == pytest.approx(20)


def test_reasoning_that_is_hidden_in_the_middle_of_the_answer():
    point = point_of(one_event_each(1, 10) + one_event_each(61, 100) + ending(**reasoning(50)))
    assert point.tpot_ms.mean == pytest.approx(20)
    assert warnings_of(point) == set()


def test_a_finishing_event_that_is_too_late_for_the_unseen_tokens_settles_nothing():
    point = point_of([*one_event_each(41, 100), (E2E_MS + 3000, delta("length") + usage(32, 100) + DONE)])
    assert point.unknown_metrics == ("tpot", "e2e")


def test_held_events_that_follow_the_first_a_moment_later():
    held = [(made_at(30) - 2, text(" word")), (made_at(30), text(" word") * 29)]
    assert point_of(held + one_event_each(31, 100) + ending()).tpot_ms.mean == pytest.approx(20, rel=0.01)


def test_dense_text_without_a_tokenizer_is_not_called_hidden_reasoning():
    digits = one_event_each(1, 1) + [(made_at(n) + 300, text("123")) for n in range(4, 101, 3)]
    point = point_of([*digits, (E2E_MS + 300, delta("length") + usage(32, 100) + DONE)])
    assert "hidden_reasoning" not in warnings_of(point)


def test_most_tokens_hidden_and_not_counted_are_called_hidden_reasoning():
    assert warnings_of(point_of(one_event_each(71, 100) + ending())) == {"hidden_reasoning", "tpot_unknown"}


def test_a_tool_call_that_arrives_in_one_burst_has_no_itl():
    assert point_of([(E2E_MS, delta(**call("a ")) * 100), *ending()], slo="itl<5ms").slo_met is None


def test_a_limit_that_is_missed_decides_although_tpot_is_unknown():
    assert point_of(one_event_each(41, 100) + ending(), slo="tpot<15ms,ttft<500ms").slo_met is False


def test_a_tool_call_that_comes_whole_has_no_tpot_and_is_not_buffered():
    point = point_of([(E2E_MS, with_count(100, **call("a " * 90))), *ending()])
    assert point.tpot_ms.mean is None
    assert warnings_of(point) == {"tpot_unknown"}


@pytest.mark.judges_the_client
@pytest.mark.parametrize(
    ("read_delay_ms", "each_event", "cause"),
    [(900, text(" word"), "The client read"), (0.2, text(" word"), "parser"), (900, delta(**call("a ")), "parser")],
)
def test_answers_that_a_late_client_read_at_once_are_not_blamed_on_a_parser(read_delay_ms, each_event, cause):
    delays = dict.fromkeys(["read_delay_p50_ms", "read_delay_p95_ms", "read_delay_max_ms"], read_delay_ms)
    client = ClientLoad(kernel_timestamps=True, cpu_share=1, **delays)
    stream = [(made_at(3), each_event * 3), *ending(3)]
    (caution,) = point_of(stream, max_tokens=3, client=client).cautions
    assert cause in caution.message


@TOKENIZERS
@pytest.mark.parametrize("name", ["one event a token", "the last 40 are discarded", "speculation"])
def test_a_late_event_with_usage_alone_does_not_lengthen_e2e(name, tokenizer):
    stream = [*RIGHT[name][:-1], (E2E_MS, delta("length")), (E2E_MS + 500, usage(32, 100) + DONE)]
    assert point_of(stream, tokenizer=tokenizer).e2e_ms.mean == E2E_MS


def test_a_late_finishing_event_does_not_lengthen_e2e_when_every_token_has_arrived():
    stream = [*RIGHT["speculation"][:-1], (E2E_MS + 500, delta("length") + usage(32, 100) + DONE)]
    assert point_of(stream).e2e_ms.mean == E2E_MS


def test_without_a_finishing_event_a_discarded_end_makes_e2e_unknown_too():
    point = point_of([*one_event_each(1, 60), (E2E_MS, usage(32, 100) + DONE)], slo="e2e<1500ms")
    assert point.unknown_metrics == ("tpot", "e2e")
    assert point.slo_met is None


def test_a_discarded_end_is_named_and_is_not_taken_for_speculation():
    (note,) = sentences.notes(sweep([point_of(RIGHT["the last 40 are discarded"])]))
    assert note.startswith("40% of the billed tokens brought no text")


@pytest.mark.parametrize(
    "thought",
    [
        {"content": "", "reasoning_details": [{"type": "reasoning.text", "text": " hm"}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": " hm"}]},
        {"reasoning_text": " hm"},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": " hm"}]}]},
    ],
)
def test_reasoning_in_other_fields_is_the_first_token(thought):
    point = point_of([(made_at(n), delta(**thought)) for n in range(1, 41)] + one_event_each(41, 100) + ending())
    assert point.ttft_ms.mean == made_at(1)
    assert point.ttfv_ms.mean == made_at(41)
    assert point.tpot_ms.mean == pytest.approx(20)


@given(
    hidden=st.integers(0, 45),
    discarded=st.integers(0, 45),
    an_event=st.integers(1, 5),
    word=st.sampled_from([" a", " word"]),
    counts_reasoning=st.booleans(),
    tokenizer=st.sampled_from([None, count_words]),
)
def test_tpot_is_right_or_unknown(hidden, discarded, an_event, word, counts_reasoning, tokenizer):
    last_seen = 100 - discarded
    ends = [*range(hidden + an_event, last_seen, an_event), last_seen]
    sizes = [end - before for before, end in zip([hidden, *ends], ends, strict=False)]
    events = [(made_at(end), text(word * size)) for end, size in zip(ends, sizes, strict=True)]
    point = point_of(events + ending(**(reasoning(hidden) if counts_reasoning else {})), tokenizer=tokenizer)
    assert point.e2e_ms.mean == E2E_MS
    if point.tpot_ms.mean is None:
        assert not counts_reasoning
        assert "tpot_unknown" in warnings_of(point)
    else:
        assert point.tpot_ms.mean == pytest.approx(20, rel=0.06)
