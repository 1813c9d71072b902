"""Reads a log as the keeper wrote it."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_TAIL_LINES, _LONGEST_LINE = 20, 400
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# vLLM and SGLang state the time. Older SGLang and llama.cpp only mark its beginning and its end.
_STATED = re.compile(r"(?:Loading weights took |Load weight end\. elapsed=)(\d+\.?\d*) s")
_BEGINS, _ENDS = (
    re.compile(r"Load weight begin|load_model: loading model"),
    re.compile(r"Load weight end|: model loaded"),
)


def _lines(log: Path) -> Iterator[tuple[float, str]]:
    with suppress(OSError), log.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if match := re.match(r"\[ *(\d+\.\d+)\] (.*)", line):
                yield float(match[1]), match[2]


def log_tail(log: Path) -> tuple[str, ...]:
    return tuple(_COLOURS.sub("", text)[:_LONGEST_LINE] for _, text in deque(_lines(log), _TAIL_LINES))


def weight_load_seconds(log: Path) -> float | None:
    """That of the slowest rank."""
    stated, began, ended = list[float](), list[float](), list[float]()
    for at_s, text in _lines(log):
        stated += map(float, _STATED.findall(text))
        began += [at_s] if _BEGINS.search(text) else []
        ended += [at_s] if _ENDS.search(text) else []
    return max(stated) if stated else round(ended[-1] - began[0], 3) if began and ended else None
