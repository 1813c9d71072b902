"""The flags of `vllm bench serve` that are understood, with its defaults."""

import argparse
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from tokendyno.core.errors import InputError

SAMPLING = {
    **dict.fromkeys(["temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty"], float),
    **{"repetition_penalty": float, "top_k": int},
}
_INSTEAD = {
    "--ramp-up": "Use `tokendyno bench --ramp`.",
    "--hf-": "Save the dataset as JSON Lines, and use --dataset-name custom.",
}


def _count(text: str) -> int:
    if int(text) < 0:
        raise ValueError
    return int(text)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def _above_zero(text: str) -> float:
    if not float(text) > 0:
        raise ValueError
    return float(text)


# argparse words its errors with these.
_count.__name__, _positive.__name__, _above_zero.__name__ = "whole number", "number from 1 up", "number above zero"

_VALUES: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(["base-url", "model", "served-model-name", "tokenizer", "dataset-path"], (str, None)),
    **dict.fromkeys(["extra-body", "result-dir", "result-filename", "label"], (str, None)),
    **dict.fromkeys(["max-concurrency", "input-len", "output-len", "sharegpt-output-len"], (_positive, None)),
    **dict.fromkeys(["seed", "num-warmups", "ready-check-timeout-sec", "random-prefix-len"], (_count, 0)),
    **{name.replace("_", "-"): (kind, None) for name, kind in SAMPLING.items()},
    "host": (str, "127.0.0.1"),
    "port": (_positive, 8000),
    "endpoint": (str, "/v1/completions"),
    "num-prompts": (_positive, 1000),
    "request-rate": (_above_zero, math.inf),
    "burstiness": (_above_zero, 1.0),
    "random-input-len": (_positive, 1024),
    "random-output-len": (_positive, 128),
    "random-range-ratio": (float, 0.0),
    "custom-output-len": (_positive, 256),
    "prefix-repetition-prefix-len": (_positive, 256),
    "prefix-repetition-suffix-len": (_positive, 256),
    "prefix-repetition-num-prefixes": (_positive, 10),
    "prefix-repetition-output-len": (_positive, 128),
    "percentile-metrics": (str, "ttft,tpot,itl"),
    "metric-percentiles": (str, "99"),
}
_SWITCHES = (
    *("ignore-eos", "save-result", "save-detailed", "append-result", "disable-tqdm", "insecure"),
    *("skip-chat-template", "disable-shuffle", "trust-remote-code"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See tokendyno vllm-bench --help.")


def parse_flags(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        "tokendyno vllm-bench", description="Takes these flags of `vllm bench serve`, with their meanings."
    )
    parser.add_argument("--backend", "--endpoint-type", default="openai", choices=["openai", "vllm", "openai-chat"])
    parser.add_argument(
        "--dataset-name", default="random", choices=["random", "sharegpt", "custom", "prefix_repetition"]
    )
    for name, (kind, default) in _VALUES.items():
        shown = None if default is None else "default: %(default)s"
        parser.add_argument(f"--{name}", type=kind, default=default, metavar="TEXT" if kind is str else "N", help=shown)
    for name in _SWITCHES:
        parser.add_argument(f"--{name}", action="store_true")
    for name, form in {"goodput": "METRIC:MS", "metadata": "KEY=VALUE", "header": "KEY=VALUE"}.items():
        parser.add_argument(f"--{name}", nargs="*", default=[], metavar=form)
    parser.add_argument("--out", metavar="DIR", help="not vLLM's: also keep a tokendyno run folder")
    words = words[1:] if words[:1] == ["serve"] else words
    flags, unknown = parser.parse_known_args([_with_dashes(word) for word in words])
    if unknown:
        # Only names: a value may be a key.
        names = [word.partition("=")[0] for word in unknown if word.startswith("--")]
        fix = next((fix for start, fix in _INSTEAD.items() for name in names if name.startswith(start)), "")
        lacking = f"does not have {', '.join(names)}" if names else "takes only flags"
        raise InputError(f"vllm-bench {lacking}. {fix or 'Leave it out; --help lists those that it has.'}")
    return flags


def _with_dashes(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word
