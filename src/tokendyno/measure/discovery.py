"""Asks a server what it is: model, engine, version and settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokendyno.core.errors import InputError, did_you_mean
from tokendyno.core.secrets import scrub
from tokendyno.core.setup import Setup
from tokendyno.formats.engine_setup import VLLM, engine_setup, first_fact, kv_tokens
from tokendyno.formats.fields import at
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

_TOKENIZER_FIELDS = ["server_info.tokenizer_path", f"{VLLM}.model_config.tokenizer", "model.root", "info.model_id"]


class Server(NamedTuple):
    model: str
    engine: str | None
    setup: Setup
    tokenizer_names: list[str]  # the likeliest first
    notes: list[str]
    kv_tokens: int | None


def discover(channel: SideChannel, model: str | None) -> Server:
    listing = channel.call(channel.url.api_path + "/models")
    entries = at(listing.json(), "data")
    entries = entries if isinstance(entries, list) else []
    models = {entry["id"]: entry for entry in entries if isinstance(at(entry, "id"), str)}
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
    names = [*(first_fact(answers, [field]) for field in _TOKENIZER_FIELDS), model]
    setup = {"model": model, "engine": engine} | engine_setup(answers)
    tokenizers = list(dict.fromkeys(name for name in names if isinstance(name, str)))
    return Server(model, engine, setup, tokenizers, notes, kv_tokens(answers))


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
    by_field = (engine for field, engine in _ENGINE_BY_FIELD.items() if at(answers, field) is not None)
    return _ENGINE_BY_OWNER.get(str(at(answers, "model.owned_by"))) or next(by_field, None)


def _some(models: Mapping[str, Any]) -> str:
    return ", ".join(f"'{name}'" for name in list(models)[:8]) + (" and more" if len(models) > 8 else "")
