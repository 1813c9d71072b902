"""Keeps keys and passwords out of everything that is stored or printed."""

import re
from collections.abc import Iterable
from typing import Any

HIDDEN = "[hidden]"

_SECRET_NAME = re.compile(
    r"secret|passw|credential|cookie|signature|authoriz|authentic|apikey|(^|[^a-z])(key|token|auth|sig|pwd)$"
)
_SHORTEST_SCRUBBED = 6  # hiding a shorter value, such as the placeholder key "x", would wreck every message


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def hide_secret_fields(value: Any, found: list[str]) -> Any:
    """A copy of a JSON value without the text under secret names, which is added to `found`."""
    if isinstance(value, list):
        return [hide_secret_fields(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    secret = {name: item for name, item in value.items() if isinstance(item, str) and is_secret_name(name)}
    found.extend(secret.values())
    return {name: HIDDEN if name in secret else hide_secret_fields(item, found) for name, item in value.items()}


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Servers echo keys in their error messages."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SCRUBBED:
            text = text.replace(secret, HIDDEN)
    return text
