"""Lengths, uniqueness and token counts, as a server sees them."""

import itertools
from pathlib import Path

import httpx
import huggingface_hub.errors
import pytest
import tokenizers

import tokendyno
from support.mock_server import DONE, answer, text, usage
from support.records import codes
from support.tokenizers import letter_tokenizer, word_tokenizer
from tokendyno import InputError
from tokendyno.client.prefetch import prefetch
from tokendyno.core.samples import Request
from tokendyno.workload.hub import _cached_folder
from tokendyno.workload.prompts import Prompts
from tokendyno.workload.tokenizer import load_tokenizer


def tokenize_like_vllm(body):
    if "messages" in body:
        return {"count": len(body["messages"][0]["content"].split()) + 5}
    return {"count": len(body["prompt"].split())}


def openings(calls):
    return {tuple(call.prompt.split()[:4]) for call in calls}


@pytest.mark.parametrize("make", [word_tokenizer, letter_tokenizer])
@pytest.mark.parametrize("tokens", [1, 2, 1000, 128_000])
def test_text_has_exactly_the_asked_tokens(tmp_path, make, tokens):
    folder = make(tmp_path / "tokenizer")
    tokenizer = load_tokenizer(folder, 0)
    prompts = Prompts(tokenizer.count, tokenizer.words())
    reference = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
    for key in range(3):
        assert len(reference.encode(prompts.text(tokens, [key]).strip(), add_special_tokens=False)) == tokens


def test_words_that_are_several_tokens_are_left_out():
    def count(words):
        return sum(2 if word.startswith("s") else 1 for word in words.split())

    assert count(Prompts(count).text(5000, [1])) == 5000


@pytest.mark.parametrize("source", ["local template", "server", "check request", "folder named by the server"])
def test_the_template_is_part_of_the_asked_length(serve, bench, tmp_path, source):
    folder = word_tokenizer(tmp_path / "tokenizer")
    routes, options = {
        "local template": ({}, {"tokenizer": folder}),
        "server": ({"/tokenize": tokenize_like_vllm}, {"tokenizer": None}),
        "check request": ({}, {"warmup": 1}),
        "folder named by the server": ({"/v1/models": {"data": [{"id": "a", "root": folder}]}}, {"tokenizer": None}),
    }[source]
    server = serve(routes=routes)
    sweep = bench(server, profile="1000x4", **options)
    assert [call.prompt_tokens for call in server.calls[-4:]] == [1000] * 4
    assert (sweep.workload.template_tokens, sweep.points[0].input_tokens_total) == (5, 4000)


def test_a_template_longer_than_the_profile_is_refused(serve, bench, tmp_path):
    with pytest.raises(InputError, match="takes 5 of the 4 input tokens"):
        bench(serve(), profile="4x4", tokenizer=word_tokenizer(tmp_path / "tokenizer"))


def test_no_opening_is_shared_between_requests_points_repeats_warm_ups_or_runs(serve, bench):
    server = serve(lambda call: answer(call, first_s=0.005))
    for _ in range(2):
        bench(server, profile="40x2,40x3", concurrency="1,4,8", requests=8, repeats=2, warmup=2)
    assert len(openings(server.calls)) == len(server.calls) == 2 * 2 * 3 * 2 * (8 + 2)


def test_warm_up_has_its_own_prompts_and_stays_out_of_the_figures(serve, bench):
    server = serve(lambda call: answer(call, first_s=0.5 if call.number < 2 else 0.01))
    point = bench(server, warmup=2, requests=10).points[0]
    assert (len(openings(server.calls)), len(server.calls), point.completed) == (12, 12, 10)
    assert point.ttft_ms.p99 < 400


def test_a_seed_repeats_the_prompts_and_an_unseen_cache_is_pointed_out(serve, bench):
    server = serve()
    sweeps = [bench(server, seed=seed) for seed in (7, 7, 8)]
    prompts = [call.prompt for call in server.calls]
    assert prompts[:4] == prompts[4:8] != prompts[8:]
    assert "prefix cache" in sweeps[1].notes[0]


def test_a_rerun_that_gets_cached_tokens_says_so(simulate, bench):
    url = simulate()
    runs = [bench(url, profile="400x4", seed=seed) for seed in (None, None, 7, 7)]
    assert ["cache_hits" in codes(sweep) for sweep in runs] == [False, False, False, True]


def test_a_seeded_run_salts_the_cache_of_an_engine_that_can(serve, bench):
    server = serve(routes={"/v1/models": {"data": [{"id": "a", "owned_by": "vllm"}]}})
    bench(server, seed=7), bench(server, seed=7)
    assert len({call.body["cache_salt"] for call in server.calls}) == 2


def test_a_shared_prefix_is_inside_the_asked_length(serve, bench):
    server = serve()
    bench(server, profile="128x4", shared_prefix=64, endpoint="completions")
    words = [call.prompt.split() for call in server.calls]
    assert {len(prompt) for prompt in words} == {128}
    assert [len({tuple(prompt[:end]) for prompt in words}) for end in (64, 68)] == [1, 4]


def test_without_usage_the_joined_text_is_counted_once_with_no_special_tokens(serve, bench, tmp_path):
    server = serve(lambda _: [*[text(" time")] * 10, DONE])
    point = bench(server, requests=1, tokenizer=word_tokenizer(tmp_path / "tokenizer")).points[0]
    assert (point.output_tokens_total, point.tokens_from) == (10, "tokenizer")
    point = bench(server, requests=1).points[0]
    assert (point.output_tokens_total, point.tokens_from) == (10, "estimate")


@pytest.mark.parametrize(("from_file", "is_loaded"), [(False, False), (True, True)])
def test_the_tokenizer_stays_in_memory_only_to_write_prompts_and_outlives_its_file(
    serve, bench, tmp_path, monkeypatch, from_file, is_loaded
):
    folder = word_tokenizer(tmp_path / "tokenizer")
    tokenizer = load_tokenizer(folder, 1)
    monkeypatch.setattr("tokendyno.server.token_counter.load_tokenizer", lambda *_: tokenizer)
    (tmp_path / "tokenizer" / "tokenizer.json").unlink()
    (tmp_path / "rows.jsonl").write_text('{"prompt": "of time"}')
    workload = {"dataset": "rows.jsonl", "profile": None, "output_tokens": 4} if from_file else {}
    during_load = []
    server = serve(lambda _: during_load.append(bool(tokenizer._compiled)) or [text(" time and the world"), DONE])
    point = bench(server, requests=1, warmup=0, tokenizer=folder, **workload).points[0]
    assert (during_load, point.output_tokens_total, point.tokens_from) == ([is_loaded], 4, "tokenizer")


def test_the_servers_count_wins_and_hidden_tokens_are_found(serve, bench, tmp_path):
    server = serve(lambda call: [text(" a b c"), usage(call.prompt_tokens, 16), DONE])
    sweep = bench(server, profile="40x16", requests=1, tokenizer=word_tokenizer(tmp_path / "tokenizer"))
    assert (sweep.points[0].output_tokens_total, sweep.points[0].tokens_from) == (16, "usage")
    assert "hidden_reasoning" in codes(sweep)


def test_several_tokens_an_event_are_not_hidden_reasoning(serve, bench):
    server = serve(lambda call: [*[text(" a b c d")] * 4, usage(call.prompt_tokens, 16), DONE])
    assert "hidden_reasoning" not in codes(bench(server, profile="40x16"))


def test_a_length_that_is_not_forced_is_reported(serve, bench):
    sweep = bench(serve(lambda call: answer(call, tokens=40)), profile="400x512", requests=1)
    assert sweep.points[0].output_tokens_total == 40
    assert "40.0 tokens, where 512 were asked" in sweep.findings[-1].message


def test_a_tokenizer_that_is_not_the_models_is_noticed(serve, bench, tmp_path):
    folder = word_tokenizer(tmp_path / "tokenizer")
    server = serve(lambda call: [text(" time") * 4, usage(round(1.3 * call.prompt_tokens), 4), DONE])
    sweep = bench(server, profile="100x4", tokenizer=folder, warmup=1)
    assert "counted 100 tokens in a prompt, and the server 130" in sweep.notes[0]
    assert "length_mismatch" in codes(sweep)
    assert sweep.workload.tokenizer == folder


@pytest.mark.parametrize(("template", "tokens_a_word"), [(300, 1), (20, 2)])
def test_without_a_tokenizer_a_long_template_is_told_from_long_words(serve, bench, template, tokens_a_word):
    server = serve(lambda call: [text("a"), usage(template + tokens_a_word * len(call.prompt.split()), 1), DONE])
    assert bench(server, profile="512x1,4096x1", warmup=1).points[0].input_tokens_total == 4 * 512


def test_a_server_that_cuts_prompts_short_is_noticed_by_the_check(serve, bench):
    server = serve(lambda _: [text("a"), usage(2048, 1), DONE])
    assert "cutting prompts short" in bench(server, profile="8192x1", warmup=1).notes[0]


def test_an_alias_with_no_tokenizer_runs_on_the_servers_counts(serve, bench, monkeypatch):
    downloads = []
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda *arguments: downloads.append(arguments))
    sweep = bench(serve(), tokenizer=None, warmup=None)
    assert (sweep.points[0].input_tokens_total, downloads) == (160, [])
    assert "approximate" in sweep.notes[0]


def test_prompts_too_large_to_hold_are_built_as_they_are_taken():
    built = []

    def build(index):
        built.append(index)
        return Request(bytes(8 << 20), index, 1)

    with prefetch(map(build, range(1000)), endless=False, streams=2) as requests:
        assert [request.input_tokens for request in itertools.islice(requests, 30)] == list(range(30))
        assert len(built) < 45


def test_a_long_prompt_is_not_tokenised_even_where_no_word_is_one_token(tmp_path):
    tokenizer, counted = load_tokenizer(letter_tokenizer(tmp_path / "letters"), 1), []
    prompts = Prompts(lambda text: counted.append(len(text)) or tokenizer.count(text))
    first = prompts.text(40_000, [1])
    counted.clear()
    second = prompts.text(40_000, [2])
    assert tokenizer.count(first) == 40_000
    assert tokenizer.count(second) == 40_000
    assert first[:30] != second[:30]
    assert max(counted) < len(second)


@pytest.mark.parametrize(
    ("files", "message"), [(["tokenizer_config.json"], "has no tokenizer.json, and"), ([], "Check the name")]
)
def test_a_hub_model_with_no_tokenizer_json_is_not_taken_for_a_gated_one(monkeypatch, files, message):
    def metadata(url):
        if url.rpartition("/")[2] in files:
            return True
        raise huggingface_hub.errors.HfHubHTTPError(
            "404", response=httpx.Response(404, request=httpx.Request("HEAD", url))
        )

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    with pytest.raises(tokendyno.InputError, match=message):
        load_tokenizer("maker/tiktoken-only", 60)


@pytest.mark.parametrize("kept", [["tokenizer.json", "tokenizer_config.json"], ["tokenizer.json"], []])
def test_the_cache_is_read_as_the_hubs_client_reads_it(monkeypatch, tmp_path, kept):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    model, files = tmp_path / "models--maker--model", ["tokenizer.json", "tokenizer_config.json"]
    for revision, names in {"old": files, "new": kept}.items():
        (model / "snapshots" / revision).mkdir(parents=True)
        for name in names:
            (model / "snapshots" / revision / name).touch()
    (model / "refs").mkdir()
    (model / "refs" / "main").write_text("new")
    found = [huggingface_hub.try_to_load_from_cache("maker/model", name) for name in files]
    assert _cached_folder("maker/model", files) == (Path(found[0]).parent if all(found) else None)
