"""A container outlives the `docker run` that started it, so each is labelled, and found again by its label."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import PurePath

from tokendyno.core.setup import Setup

_LABEL = "tokendyno.server"
_PATIENCE_S = 30


def docker_of(command: Sequence[str]) -> list[str] | None:
    """The words before `run`, such as sudo docker. None for a command that starts no container."""
    if "run" not in command:
        return None
    before = list(command[: command.index("run")])
    before = before[:-1] if before[-1:] == ["container"] else before
    is_docker = any(PurePath(word).name in ("docker", "podman", "nerdctl") for word in before)
    return before if is_docker else None


def labelled(command: Sequence[str], marker: str) -> list[str]:
    after = command.index("run") + 1
    return [*command[:after], "--label", f"{_LABEL}={marker}", *command[after:]]


def stop_containers(docker: Sequence[str], marker: str, grace_s: float) -> None:
    if found := _containers(docker, marker):
        _ask(docker, "stop", "-t", str(round(grace_s)), *found, patience_s=grace_s + _PATIENCE_S)
        _ask(docker, "rm", "-f", *found)


def image_facts(docker: Sequence[str], marker: str) -> Setup:
    try:
        container = json.loads(_ask(docker, "inspect", *_containers(docker, marker)[:1]))[0]
        image = json.loads(_ask(docker, "image", "inspect", container["Image"]))[0]
        digest = (image.get("RepoDigests") or [container["Image"]])[0].rpartition("@")[2]
        return {"image": str(container["Config"]["Image"]), "image_digest": digest}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _containers(docker: Sequence[str], marker: str) -> list[str]:
    return _ask(docker, "ps", "-aq", "--filter", f"label={_LABEL}={marker}").split()


def _ask(docker: Sequence[str], *words: str, patience_s: float = _PATIENCE_S) -> str:
    try:
        done = subprocess.run([*docker, *words], stdin=subprocess.DEVNULL, capture_output=True, timeout=patience_s)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
