"""`vllm-bench`: vLLM's flags in, and its console block and result file out."""

import json
import re

import numpy as np
import pytest

import tokendyno
from support.mock_server import TEMPLATE_TOKENS, answer
from support.tokenizers import word_tokenizer
from tokendyno.vllm_bench.run import run_vllm_bench

# As vLLM prints it, with the figures taken out.
BLOCK = """\
============ Serving Benchmark Result ============
Successful requests:                     6
Failed requests:                         0
Maximum request concurrency:             2
Request rate configured (RPS):           #.##
Benchmark duration (s):                  #.##
Total input tokens:                      180
Total generated tokens:                  24
Request throughput (req/s):              #.##
Request goodput (req/s):                 #.##
Output token throughput (tok/s):         #.##
Peak output token throughput (tok/s):    #.##
Peak concurrent requests:                #.##
Total token throughput (tok/s):          #.##
---------------Time to First Token----------------
Mean TTFT (ms):                          #.##
Median TTFT (ms):                        #.##
P99.9 TTFT (ms):                         #.##
----------------End-to-end Latency----------------
Mean E2EL (ms):                          #.##
Median E2EL (ms):                        #.##
P99.9 E2EL (ms):                         #.##
==================================================
"""


def vllm_bench(server, flags):
    run_vllm_bench([f"--base-url={server.url}", "--disable-tqdm", *flags.split()])


def test_it_prints_vllms_block_and_saves_its_json(serve, capsys, tmp_path):
    server = serve(lambda call: answer(call, first_s=0.4 if call.number == 5 else 0.05))
    vllm_bench(
        server,
        "--num_prompts 6 --random-input 30 --random-output-len=4 --request-rate 500 --max-concurrency 2 --top-k 5 "
        "--goodput ttft:300 tpot:1000 --percentile-metrics e2el,ttft --metric-percentiles 99.9 --header X-Team=a "
        "--save-result --save-detailed --result-dir out --metadata tp=2 api_key=s3cr3t-value",
    )
    assert re.sub(r"\d+\.\d\d\b", "#.##", re.sub(r" +\n", "\n", capsys.readouterr().out)) == BLOCK
    call = server.calls[0]
    assert (call.path, call.body["top_k"], call.body["ignore_eos"], call.headers["x-team"]) == (
        "/v1/completions",
        5,
        True,
        "a",
    )
    (file,) = (tmp_path / "out").iterdir()
    assert re.fullmatch(r"openai-500.0qps-concurrency2-mock-\d{8}-\d{6}.json", file.name)
    result = json.loads(file.read_text())
    assert (result["output_lens"], result["generated_texts"][0], result["tp"]) == ([4] * 6, " word" * 4, "2")
    assert result["p99.9_ttft_ms"] == pytest.approx(1000 * np.percentile(result["ttfts"], 99.9))
    assert result["request_goodput"] == 5 / result["duration"]  # the wait under the cap is left out, as in vLLM
    assert (result["max_concurrent_requests"], "s3cr3t" in file.read_text()) == (2, False)
    assert tokendyno.load(file).sweeps[0].points[0].output_tps == result["output_throughput"]


def test_the_defaults_send_everything_at_once_and_results_can_be_appended(serve, tmp_path):
    server = serve(lambda call: answer(call, first_s=0.2, gap_s=0))
    for _ in range(2):
        vllm_bench(server, "--num-prompts 5 --append-result --result-filename all.json")
    results = [json.loads(line) for line in (tmp_path / "all.json").read_text().splitlines()]
    assert [(each["request_rate"], each["max_concurrency"]) for each in results] == [("inf", None)] * 2
    assert (server.most_in_flight, len(server.calls)) == (5, 10)
    assert {(call.prompt_tokens, call.max_tokens) for call in server.calls} == {(1024, 128)}


def test_range_ratio_and_prefix_have_vllms_meaning(serve):
    server = serve(lambda call: answer(call, 0, 0))
    flags = (
        "--random-input-len 10 --random-output-len 4 --random-range-ratio 0.25 --random-prefix-len 8 --num-warmups 1"
    )
    vllm_bench(server, f"--backend openai-chat --endpoint /v1/chat/completions --num-prompts 80 --max-conc 2 {flags}")
    assert {call.prompt_tokens - TEMPLATE_TOKENS - 8 for call in server.calls[1:]} == set(range(7, 14))
    assert {call.max_tokens for call in server.calls[1:]} == {3, 4, 5}
    assert len({tuple(call.prompt.split()[:8]) for call in server.calls}) == 1


def test_sharegpt_is_pruned_as_vllm_prunes_it(serve, tmp_path):
    lengths = [(2, 9), (9, 2), (1100, 9), (1000, 1100), (9, 6)]  # the tokenizer adds a BOS to each
    turns = [
        [{"from": "human", "value": "the " * a}, {"from": "gpt", "value": " ".join(["the"] * b)}] for a, b in lengths
    ]
    (tmp_path / "share.json").write_text(json.dumps([{"conversations": each} for each in turns]))
    server = serve(lambda call: answer(call, 0, 0))
    flags = f"--dataset-name sharegpt --dataset-path share.json --tokenizer {word_tokenizer(tmp_path / 'words')}"
    vllm_bench(server, f"{flags} --num-prompts 3")
    assert {(call.prompt_tokens, call.max_tokens, "ignore_eos" in call.body) for call in server.calls} == {
        (9, 7, False)
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lora-modules a --profile", "does not have --lora-modules, --profile"),
        ("--ramp-up-strategy linear", "tokendyno bench --ramp"),
        ("--dataset-name sonnet", "sonnet"),
        ("--backend openai-chat", "Give /v1/chat/completions"),
        ("--random-range-ratio 1", "0 gives fixed lengths"),
        ("--goodput ttft=5", "as in ttft:500"),
        ("--num-prompts 0", "--num-prompts"),
    ],
)
def test_a_flag_that_it_lacks_is_refused_by_name(serve, flags, message):
    server = serve()
    with pytest.raises(tokendyno.InputError, match=message):
        vllm_bench(server, flags)
    assert server.calls == []
