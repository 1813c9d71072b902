"""The conditions that a figure travels with: model, engine, hardware and settings."""

import math
import re
from collections.abc import Iterable, Mapping

from tokendyno.core.errors import InputError
from tokendyno.core.secrets import is_secret

Fact = str | int | float | bool | None
Setup = dict[str, Fact]
Facts = Mapping[str, Fact] | Iterable[str]

_ALWAYS_PRESENT = ("model", "engine", "gpus", "tp")
_NUMBERS = {"gpus": "8", "tp": "8", "active_params_b": "37"}


def merge_setup(*layers: Mapping[str, Fact]) -> Setup:
    """Later layers win. A basic fact that none of them knows is present, as None."""
    return dict.fromkeys(_ALWAYS_PRESENT) | {key: value for layer in layers for key, value in layer.items()}


def parse_facts(given: Facts) -> Setup:
    """Facts from `key=value` texts or from a mapping."""
    given = [given] if isinstance(given, str) else given
    facts = dict(given) if isinstance(given, Mapping) else dict(map(_parse_fact, given))
    for key, value in facts.items():
        if is_secret(key, value):
            raise InputError(f"--set: '{key}' looks like a secret, and facts are stored. Leave it out or rename it.")
        if key in _NUMBERS and (isinstance(value, str | bool) or value is None or not 0 < value < math.inf):
            raise InputError(f"--set: {key} must be a number above zero, not '{value}'. Try {key}={_NUMBERS[key]}.")
    return facts


def number_fact(setup: Setup, key: str) -> float | None:
    value = setup.get(key)
    return value if isinstance(value, int | float) and value > 0 else None


def _parse_fact(text: str) -> tuple[str, Fact]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise InputError(f"--set: '{text}' is not key=value. Give one such as gpus=8.")
    key = key.lower().replace("-", "_")
    if re.fullmatch(r"0|-?[1-9]\d{0,17}", value):
        return key, int(value)
    # Only where nothing is lost: driver 595.10 is not 595.1.
    if re.fullmatch(r"-?\d+\.\d+", value) and (key in _NUMBERS or str(float(value)) == value):
        return key, float(value)
    return key, {"true": True, "false": False}.get(value.lower(), value)
