"""Turns what a command did into output and an exit status."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import typer

from tokendyno.core.errors import InputError, Interrupted, RunError
from tokendyno.report.text import printable

if TYPE_CHECKING:
    from tokendyno.core.results import Results

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def present(produce: Callable[[], Results], as_json: bool) -> None:
    """Whatever was measured is printed, also when the command fails."""
    results: Results | None
    try:
        results, error, status = produce(), None, 0
    except InputError as problem:
        results, error, status = None, str(problem), BAD_INPUT
    except RunError as problem:
        results, error, status = problem.results, str(problem), FAILED
    except Interrupted as problem:
        results, error, status = problem.results, str(problem), INTERRUPTED
    except KeyboardInterrupt:
        results, error, status = None, "Interrupted.", INTERRUPTED
    if as_json:
        _print_json(results, error)
    elif results:
        from tokendyno.report.terminal import print_sweeps

        print_sweeps(results.sweeps)
        if results.folder and not error:
            print(f"\nSaved in {printable(results.folder)}")
    if error:
        exit_with(error, status)


def exit_with(message: str, status: int) -> None:
    sys.stdout.flush()
    print(printable(message if status == INTERRUPTED else f"Error: {message}"), file=sys.stderr)
    raise typer.Exit(status)


def _print_json(results: Results | None, error: str | None) -> None:
    import json

    document = results.to_dict() if results else {"sweeps": [], "folder": None}
    print(json.dumps(document | {"error": error}, indent=1, allow_nan=False))
