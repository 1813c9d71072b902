"""From vLLM's flags to the arguments of `bench`."""

import json
import math
import random
from argparse import Namespace
from pathlib import Path
from typing import Any

from tokendyno.core.errors import InputError
from tokendyno.vllm_bench.flags import SAMPLING
from tokendyno.workload.dataset import read_rows, text_of
from tokendyno.workload.tokenizer import Tokenizer, load_tokenizer

_TOKENIZER_PATIENCE_S = 60
# vLLM leaves out ShareGPT rows outside these.
_FEWEST_TOKENS, _LONGEST_PROMPT, _LONGEST_ROW = 4, 1024, 2048


def url_of(flags: Namespace) -> str:
    chat = flags.backend == "openai-chat"
    if not flags.endpoint.endswith("/completions") or flags.endpoint.endswith("/chat/completions") != chat:
        path = "/v1/chat/completions" if chat else "/v1/completions"
        raise InputError(f"--backend {flags.backend} does not go with --endpoint {flags.endpoint}. Give {path}.")
    host = f"[{flags.host}]" if ":" in flags.host and "[" not in flags.host else flags.host
    return f"{(flags.base_url or f'http://{host}:{flags.port}').rstrip('/')}{flags.endpoint}"


def bench_arguments(flags: Namespace, scratch: Path) -> dict[str, Any]:
    """A dataset's sample is written to `scratch`."""
    cap = flags.max_concurrency and min(flags.max_concurrency, flags.num_prompts)
    load: dict[str, Any] = {"concurrency": cap or flags.num_prompts}
    if flags.request_rate < math.inf:
        gaps = {"burstiness": flags.burstiness} if flags.burstiness < math.inf else {"arrivals": "constant"}
        load = {"concurrency": cap, "rate": flags.request_rate, **gaps}
    body = {name: getattr(flags, name) for name in SAMPLING if getattr(flags, name) is not None}
    body |= {} if flags.ignore_eos or flags.dataset_name == "random" else {"ignore_eos": None}
    return {
        "url": url_of(flags),
        "model": flags.served_model_name or flags.model,
        "tokenizer": flags.tokenizer or (flags.model if flags.served_model_name not in (None, flags.model) else None),
        "requests": flags.num_prompts,
        "warmup": flags.num_warmups,
        "seed": flags.seed,
        "headers": flags.header,
        "extra_body": body | _extra_body(flags.extra_body),
        "insecure": flags.insecure,
        "save_text": flags.save_detailed,
        **load,
        **(_from_file(flags, scratch) if flags.dataset_name in ("sharegpt", "custom") else _random(flags)),
    }


def _extra_body(text: str | None) -> dict[str, Any]:
    try:
        body = json.loads(text or "{}")
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise InputError("--extra-body is not a JSON object. Give one such as '{\"temperature\": 0}'.")
    return body


def _random(flags: Namespace) -> dict[str, Any]:
    """vLLM's input length counts a BOS, but no chat template."""
    if flags.dataset_path:
        raise InputError("--dataset-path needs --dataset-name sharegpt or custom.")
    on_top = {"template_on_top": flags.backend == "openai-chat"}
    if flags.dataset_name == "prefix_repetition":
        prefix, output = flags.prefix_repetition_prefix_len, flags.output_len or flags.prefix_repetition_output_len
        profile = f"{prefix + flags.prefix_repetition_suffix_len}x{output}"
        return on_top | {
            "profile": profile,
            "shared_prefix": prefix,
            "prefix_groups": flags.prefix_repetition_num_prefixes,
        }
    if not 0 <= (ratio := flags.random_range_ratio) < 1:
        raise InputError(f"--random-range-ratio: {ratio:g} is not from 0 to under 1. In vLLM, 0 gives fixed lengths.")

    def spread(length: int, added: int) -> str:
        least, most = max(1, math.floor(length * (1 - ratio))) + added, math.ceil(length * (1 + ratio)) + added
        return f"{least}..{most}" if least < most else str(least)

    inputs = spread(flags.input_len or flags.random_input_len, flags.random_prefix_len)
    outputs = spread(flags.output_len or flags.random_output_len, 0)
    return on_top | {"profile": f"{inputs}x{outputs}", "shared_prefix": flags.random_prefix_len}


def _from_file(flags: Namespace, scratch: Path) -> dict[str, Any]:
    if not flags.dataset_path or flags.input_len:
        raise InputError(f"--dataset-name {flags.dataset_name} needs --dataset-path, and takes no --input-len.")
    file = Path(flags.dataset_path)
    rows = [(text_of(row.exchanges[0][0][-1:]), row.exchanges[0][1]) for row in read_rows(file, None) if row.exchanges]
    if not flags.disable_shuffle:
        random.Random(flags.seed).shuffle(rows)
    sample = _sharegpt(rows, flags) if flags.dataset_name == "sharegpt" else _custom(rows, flags)
    if not sample:
        raise InputError(f"{file} has no row that vLLM would keep. Check --dataset-path and --dataset-name.")
    saved = scratch / file.name
    saved.write_text("".join(json.dumps({"prompt": prompt, "output_tokens": n}) + "\n" for prompt, n in sample))
    return {"dataset": saved}


def _tokenizer(flags: Namespace, purpose: str) -> Tokenizer:
    if not (name := flags.tokenizer or flags.model):
        raise InputError(f"{purpose} needs the model's tokenizer. Give --model or --tokenizer.")
    return load_tokenizer(name, _TOKENIZER_PATIENCE_S)


def _sharegpt(rows: list[tuple[str, str | None]], flags: Namespace) -> list[tuple[str, int]]:
    tokenizer, asked = _tokenizer(flags, "--dataset-name sharegpt"), flags.output_len or flags.sharegpt_output_len
    sample: list[tuple[str, int]] = []
    for prompt, answer in rows:
        if answer and len(sample) < flags.num_prompts:
            inputs, outputs = tokenizer.count(prompt, True), asked or tokenizer.count(answer, True)
            long_enough = inputs >= _FEWEST_TOKENS and (asked or outputs >= _FEWEST_TOKENS)
            if long_enough and inputs <= _LONGEST_PROMPT and inputs + outputs <= _LONGEST_ROW:
                sample.append((prompt, outputs))
    return sample


def _custom(rows: list[tuple[str, str | None]], flags: Namespace) -> list[tuple[str, int]]:
    """vLLM puts each prompt into the chat template itself, whatever the backend."""
    prompts: list[str | None] = [prompt for prompt, _ in rows[: flags.num_prompts]]
    if not flags.skip_chat_template:
        tokenizer = _tokenizer(flags, "Without --skip-chat-template, --dataset-name custom")
        prompts = [tokenizer.render_chat(prompt or "", {}) for prompt in prompts]
    if None in prompts:
        raise InputError("The tokenizer has no chat template that can be run. Add --skip-chat-template.")
    return [(prompt or "", flags.output_len or flags.custom_output_len) for prompt in prompts]
