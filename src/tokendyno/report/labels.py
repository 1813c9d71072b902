"""Short names that tell sweeps apart."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import PurePath

from tokendyno.core.setup import Setup, fact_text, model_name

_TELLING_FIRST = ("tool", "gpu", "precision", "engine", "driver", "gpus", "tp", "reasoning_parser")
_PREFIXES = {"tool": "via ", "gpu": "", "precision": "", "engine": ""}
_LONGEST_VALUE = 24


def labels(conditions: Sequence[Setup], sources: Sequence[str | None]) -> list[str]:
    """The model, and as few facts as tell its sweeps apart. Sweeps that differ only in profile share a label."""
    parts = [[model_name(facts.get("model"))] for facts in conditions]
    kinds = [(names[0], facts.get("origin") == "predicted") for names, facts in zip(parts, conditions, strict=True)]
    for members in _groups(range(len(parts)), kinds):
        _refine(members, conditions, sources, parts)
    for names, facts in zip(parts, conditions, strict=True):
        names += [f"({facts['origin']})"] if facts.get("origin") in ("simulated", "predicted") else []
    return [" ".join(names) for names in parts]


def _refine(
    members: list[int], conditions: Sequence[Setup], sources: Sequence[str | None], parts: list[list[str]]
) -> None:
    keys = [*_TELLING_FIRST, *reversed(dict.fromkeys(key for index in members for key in conditions[index]))]
    for key in keys:
        values = [conditions[index].get(key) for index in members]
        if key not in ("profile", "origin") and len(set(values)) > 1:
            for group in _groups(members, values):
                if (value := conditions[group[0]].get(key)) is not None:
                    text = fact_text(value)[:_LONGEST_VALUE]
                    for index in group:
                        parts[index].append(_PREFIXES.get(key, f"{key}=") + text)
                _refine(group, conditions, sources, parts)
            return
    if len({conditions[index].get("profile") for index in members}) < len(members):
        paths = [PurePath(sources[index] or "").parts for index in members]
        shared = next((depth for depth, names in enumerate(zip_longest(*paths)) if len(set(names)) > 1), len(paths[0]))
        for index, path in zip(members, paths, strict=True):
            parts[index].append(f"in {path[shared] if len(path) > shared else path[-1] if path else '.'}")


def _groups(members: Sequence[int], values: Sequence[object]) -> list[list[int]]:
    groups: dict[object, list[int]] = {}
    for index, value in zip(members, values, strict=True):
        groups.setdefault(value, []).append(index)
    return list(groups.values())
