"""Asks a server what it is: model, engine, version and settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokendyno.core.errors import InputError, did_you_mean
from tokendyno.core.secrets import scrub
from tokendyno.core.setup import Fact, Setup
from tokendyno.measure.advice import advice
from tokendyno.measure.side_channel import Answer, SideChannel
from tokendyno.wire.dialects import error_message

SIMULATOR = "tokendyno-sim"

_ENGINE_BY_OWNER = {
    "vllm": "vllm",
    "sglang": "sglang",
    "llamacpp": "llama.cpp",
    "tensorrt_llm": "tensorrt-llm",
    SIMULATOR: SIMULATOR,
}
_ENGINE_BY_FIELD = {
    "server_info.vllm_config": "vllm",
    "server_info.mem_fraction_static": "sglang",
    "props.total_slots": "llama.cpp",
    "ollama.version": "ollama",
    "info.max_concurrent_requests": "tgi",
}
# Asked for another model, these answer with the one that they have, and the figures would carry the wrong name.
_IGNORE_MODEL_NAME = ("llama.cpp", "sglang", "tensorrt-llm", SIMULATOR)

_VLLM = "server_info.vllm_config"
# Only these are stored: a server's settings can hold its API key.
_SETUP_FIELDS = {
    "engine_version": ["version.version", "server_info.version", "props.build_info", "ollama.version", "info.version"],
    "tp": ["server_info.tp_size", f"{_VLLM}.parallel_config.tensor_parallel_size"],
    "pp": ["server_info.pp_size", f"{_VLLM}.parallel_config.pipeline_parallel_size"],
    "dp": ["server_info.dp_size", f"{_VLLM}.parallel_config.data_parallel_size"],
    "ep": ["server_info.ep_size"],
    "context_length": [
        "model.max_model_len",
        "server_info.context_length",
        "props.default_generation_settings.n_ctx",
        "info.max_total_tokens",
    ],
    "max_running_requests": [
        "server_info.max_running_requests",
        f"{_VLLM}.scheduler_config.max_num_seqs",
        "props.total_slots",
        "info.max_concurrent_requests",
    ],
    "quantization": ["server_info.quantization", f"{_VLLM}.model_config.quantization"],
    "dtype": ["server_info.dtype", f"{_VLLM}.model_config.dtype"],
    "kv_cache_dtype": ["server_info.kv_cache_dtype", f"{_VLLM}.cache_config.cache_dtype"],
    "speculative_algorithm": ["server_info.speculative_algorithm", f"{_VLLM}.speculative_config.method"],
    "enable_prefix_caching": [f"{_VLLM}.cache_config.enable_prefix_caching"],
    "gpu_memory_utilization": [f"{_VLLM}.cache_config.gpu_memory_utilization"],
    "max_num_batched_tokens": [f"{_VLLM}.scheduler_config.max_num_batched_tokens"],
    "enable_expert_parallel": [f"{_VLLM}.parallel_config.enable_expert_parallel"],
} | {
    name: [f"server_info.{name}"]
    for name in (
        *("attention_backend", "chunked_prefill_size", "disable_radix_cache", "enable_dp_attention"),
        *("max_total_tokens", "mem_fraction_static", "stream_interval", "sim_speed"),
    )
}
_REASONING_PARSER_FIELDS = ["server_info.reasoning_parser", f"{_VLLM}.structured_outputs_config.reasoning_parser"]
_TOKENIZER_FIELDS = ["server_info.tokenizer_path", f"{_VLLM}.model_config.tokenizer", "model.root", "info.model_id"]
_ABSENT = object()


class Server(NamedTuple):
    model: str
    engine: str | None
    setup: Setup
    tokenizer_names: list[str]  # the likeliest first
    notes: list[str]


def discover(channel: SideChannel, model: str | None) -> Server:
    listing = channel.call(channel.url.api_path + "/models")
    entries = _at(listing.json(), "data")
    entries = entries if isinstance(entries, list) else []
    models = {entry["id"]: entry for entry in entries if isinstance(_at(entry, "id"), str)}
    model = model or _only_model(models, listing, channel)
    answers = {
        "model": models.get(model) or next(iter(models.values()), None),
        "version": channel.probe("/version"),
        "server_info": channel.probe("/server_info?config_format=json") or channel.probe("/get_server_info"),
        "props": channel.probe("/props"),
        "ollama": channel.probe("/api/version"),
        "info": channel.probe("/info"),
    }
    engine = _engine(answers)
    notes = []
    if models and model not in models:
        unlisted = f"The server lists {_some(models)}, and not '{model}'."
        if engine in _IGNORE_MODEL_NAME:
            raise InputError(f"{unlisted}{did_you_mean(model, models)} Correct --model, or leave it out.")
        notes.append(unlisted)
        answers["model"] = None
    names = [*(_first(answers, [field]) for field in _TOKENIZER_FIELDS), model]
    setup = {"model": model, "engine": engine} | _settings(answers)
    return Server(model, engine, setup, list(dict.fromkeys(name for name in names if isinstance(name, str))), notes)


def _only_model(models: Mapping[str, Any], listing: Answer, channel: SideChannel) -> str:
    where = f"{channel.url.origin}{channel.url.api_path}/models"
    if listing.status != 200:
        reason = f"HTTP {listing.status}" if listing.status else "no answer"
        message = scrub(error_message(listing.body), channel.secrets)
        fix = advice(reason, message)
        if listing.status == 404:
            fix = "Check the URL's path; if the server has no such route, name the model with --model."
        raise InputError(f"{where} gave {reason}{f' ({message[:200]})' if message else ''}. {fix}")
    if not models:
        raise InputError(f"{where} lists no model. Check the URL, or name the model with --model.")
    # Adapters have a parent, and aliases of one model share a root.
    bases = {name: str(entry.get("root") or name) for name, entry in models.items() if not entry.get("parent")}
    if len(set(bases.values())) != 1:
        raise InputError(f"The server has several models: {_some(models)}. Choose one with --model.")
    return next(iter(bases))


def _engine(answers: Mapping[str, Any]) -> str | None:
    by_field = (engine for field, engine in _ENGINE_BY_FIELD.items() if _at(answers, field) is not _ABSENT)
    return _ENGINE_BY_OWNER.get(str(_at(answers, "model.owned_by"))) or next(by_field, None)


def _settings(answers: Mapping[str, Any]) -> Setup:
    found = {name: value for name, fields in _SETUP_FIELDS.items() if (value := _first(answers, fields)) is not None}
    if any(_at(answers, field) is not _ABSENT for field in _REASONING_PARSER_FIELDS):
        found["reasoning_parser"] = _first(answers, _REASONING_PARSER_FIELDS) or "none"  # known to be off
    return dict(found)


def _first(answers: Mapping[str, Any], fields: list[str]) -> Fact:
    for field in fields:
        value = _at(answers, field)
        if isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63):
            return value
    return None


def _at(document: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        document = document.get(key, _ABSENT) if isinstance(document, dict) else _ABSENT
    return document


def _some(models: Mapping[str, Any]) -> str:
    return ", ".join(f"'{name}'" for name in list(models)[:8]) + (" and more" if len(models) > 8 else "")
