"""Keeps keys and passwords out of everything that is stored or printed."""

import re
from collections.abc import Iterable
from typing import Any

HIDDEN = "[hidden]"

_SECRET_NAME = re.compile(
    r"secret|passw|credential|cookie|signature|authoriz|authentic|apikey"
    r"|(^|[^a-z])(keys?|token|auth|bearer|jwt|sig|pwd)([^a-z]|$)"
)
_SHORTEST_SCRUBBED = 6  # hiding a shorter value, such as the placeholder key "x", would wreck every message


def is_secret(name: str, value: object) -> bool:
    """Numbers never are: `stop_token_ids` is no key."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_texts_in(value) and _SECRET_NAME.search(spaced))


def hide_secret_fields(value: Any, found: list[str]) -> Any:
    """A copy of a JSON value without what is under secret names, whose texts are added to `found`."""
    if isinstance(value, list):
        return [hide_secret_fields(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    secret = {name: item for name, item in value.items() if is_secret(name, item)}
    found.extend(_texts_in(secret))
    return {name: HIDDEN if name in secret else hide_secret_fields(item, found) for name, item in value.items()}


def _texts_in(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _texts_in(item)]
    return [value] if isinstance(value, str) else []


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Servers echo keys in their error messages."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SCRUBBED:
            text = text.replace(secret, HIDDEN)
    return text
