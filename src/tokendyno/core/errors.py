from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokendyno.core.results import Results


class TokendynoError(Exception):
    """An expected failure, whose message names the cause and the fix."""


class InputError(TokendynoError):
    """A setting, address or file is wrong."""


class RunError(TokendynoError):
    """A run failed. `results` holds what it had measured, if it had begun."""

    def __init__(self, message: str, results: Results | None = None) -> None:
        super().__init__(message)
        self.results = results


class CannotWrite(RunError):
    """The disk is full, or gone."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run whose finished points are in `results`."""

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, with a leading space, or nothing."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
