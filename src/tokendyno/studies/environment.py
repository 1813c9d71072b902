"""What a started deployment runs on. This machine's facts are given only where its servers are known to run here."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from tokendyno.core.setup import Setup
from tokendyno.measure.telemetry.nvml import memory_in_use
from tokendyno.studies.containers import image_facts
from tokendyno.studies.deployment import Server

# These run a command elsewhere, though its port may be forwarded to this machine.
_REMOTE = re.compile(r"(^| )(ssh|autossh|srun|sbatch|salloc|kubectl|oc|mpirun|mpiexec|gcloud|socat|ray|modal|sky) ")
_LOADED_BYTES = 256 << 20


def is_local(servers: Sequence[Server]) -> bool:
    for server in servers:
        command, env = server.process.command, os.environ | server.process.env
        words = (PurePath(word).name if word[:1] in "/." else word for word in command)
        elsewhere = bool(_REMOTE.search(" ".join(words)))
        if docker := server.trail.docker:
            chosen = any(word.startswith(("-H", "--host", "-c", "--context", "--remote")) for word in docker)
            elsewhere |= chosen or not env.get("DOCKER_HOST", "unix:").startswith("unix:") or "DOCKER_CONTEXT" in env
        if elsewhere or urlsplit(server.process.url).hostname not in ("127.0.0.1", "localhost", "::1"):
            return False
    return True


def gpus_taken(before: Mapping[int, int]) -> list[int]:
    """Those whose memory filled while the servers started. That finds a container's too."""
    return [index for index, used in memory_in_use().items() if used - before.get(index, used) > _LOADED_BYTES]


def environment_of(servers: Sequence[Server]) -> Setup:
    images = [image_facts(server.trail.docker, server.trail.marker) for server in servers if server.trail.docker]
    host: Setup = {"cpu": _cpu_model(), "cpu_threads": os.cpu_count()} if is_local(servers) else {}
    return host | next(filter(None, images), {})


def _cpu_model() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.machine()
