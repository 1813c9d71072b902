import httpx
import pytest

from support.command import run
from support.records import codes


def test_doubling_stops_at_the_request_limit_and_says_why(simulate, bench):
    sweep = bench(simulate("--max-batch=2"), profile="64x24", concurrency=None, requests=None, tokenizer=None)
    assert [point.concurrency for point in sweep.points][:4] == [1, 2, 4, 8]
    assert "levels in a row gained under 5%" in sweep.stop_reason
    assert sweep.origin == "simulated"
    assert {"saturation", "request_limit"} <= codes(sweep)


@pytest.mark.parametrize(
    ("flags", "profile", "code"), [(["--kv-tokens=2200"], "1000x50", "kv_full"), ([], "5000x4", "prefill_queue")]
)
def test_other_bottlenecks_are_read_from_the_gauges(simulate, bench, flags, profile, code):
    sweep = bench(simulate(*flags), profile=profile, concurrency=8, requests=None, duration=1.8)
    assert codes(sweep) & {"kv_full", "prefill_queue", "request_limit"} == {code}


@pytest.mark.parametrize("endpoint", ["chat", "completions"])
@pytest.mark.parametrize("style", ["field", "inline", "hidden"])
def test_reasoning_styles(simulate, bench, style, endpoint):
    url = simulate("--reasoning-tokens=30", f"--reasoning-style={style}")
    sweep = bench(url, profile="64x40", concurrency=2, requests=2, warmup=None, endpoint=endpoint, tokenizer=None)
    point = sweep.points[0]
    assert (point.input_tokens_total, point.output_tokens_total) == (128, 80)
    assert point.ttfv_ms.mean > 30 * 5
    hidden = style == "hidden"
    assert (point.ttft_ms.mean == point.ttfv_ms.mean) == hidden
    assert ("hidden_reasoning" in codes(sweep)) == hidden


def test_injected_faults_each_fail_with_their_reason(simulate, bench):
    url = simulate("--fault=http=0.15,error=0.15,cut=0.15,stall=0.15,malformed=0.15")
    point = bench(url, concurrency=20, requests=80, timeout=0.5).points[0]
    reasons = {"HTTP 500", "error in stream", "stream cut", "timed out", "malformed reply"}
    assert {failures.reason for failures in point.errors} == reasons
    assert point.output_tokens_total == 4 * point.completed > 0


def test_an_ordinary_client_gets_ordinary_answers(simulate):
    url = simulate("--context=100") + "/v1/chat/completions"
    body = {"messages": [{"role": "user", "content": "a b"}], "max_tokens": 3}
    reply = httpx.post(url, json=body).json()
    assert len(reply["choices"][0]["message"]["content"].split()) == reply["usage"]["completion_tokens"] == 3
    refused = [body | {"max_tokens": 100}, body | {"max_tokens": "3"}, {}, body | {"model": "other"}]
    assert [httpx.post(url, json=bad).status_code for bad in refused] == [400, 400, 400, 404]


def test_a_taken_port_and_an_unknown_fault_are_bad_input(serve):
    taken = run("sim", "--port", serve().server_port)
    unknown = run("sim", "--fault", "stal=0.1")
    assert taken.returncode == 2
    assert "--port" in taken.stderr
    assert unknown.returncode == 2
    assert "Did you mean 'stall'" in unknown.stderr


def test_mtp_sends_several_tokens_an_event(simulate, bench):
    (point,) = bench(simulate("--acceptance=1", "--speed=10"), profile="40x41", concurrency=2).points
    assert (point.output_tokens_total / point.completed, point.tokens_per_event) == (41, pytest.approx(4, abs=0.3))


def test_a_prefill_pool_leaves_the_decoding_alone_and_its_stages_share_a_prompt(simulate, bench):
    flags = {"profile": "30000x20", "concurrency": 3, "requests": 3}
    (one,) = bench(simulate("--speed=4"), **flags).points
    (two,) = bench(simulate("--speed=4", "--pools=1:2", "--prefill-stages=4", "--chunk=2000"), **flags).points
    assert two.completed == 3
    assert two.tpot_ms.mean < one.tpot_ms.mean / 2
    assert two.ttft_ms.mean < one.ttft_ms.mean / 1.5
