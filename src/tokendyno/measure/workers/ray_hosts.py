"""Starts workers on a Ray cluster.

Each actor runs a worker as its child and passes its bytes on, so that Ray's own threads never hold up the timed loop.
"""

import logging
import os
import socket
import threading
from contextlib import suppress
from typing import Any

from tokendyno._version import __version__
from tokendyno.core.errors import InputError
from tokendyno.measure.workers.hosts import Hired, start_worker

_READ_SIZE = 4 << 20
_REACH_S, _START_S = 5, 120


class Relay:
    def __init__(self) -> None:
        self._worker = start_worker()

    def version(self) -> str:
        return __version__

    def write(self, data: bytes) -> None:
        self._worker.end.sendall(data)

    def read(self) -> bytes:
        return self._worker.end.recv(_READ_SIZE)


class RayHosts:
    def __init__(self, address: str) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError:
            raise InputError("--ray needs an extra. Install it: pip install '.[ray]'") from None
        self._ray, self._ours = ray, not ray.is_initialized()
        if self._ours:
            _check_reach(address)
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, RuntimeError, ValueError) as error:
                raise InputError(f"--ray: cannot join {address}: {error}") from None
        self._nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        cores = [int(node["Resources"]["CPU"]) for node in self._nodes]
        # Each node gets one before any gets a second.
        self._places = [
            node
            for turn in range(max(cores, default=0))
            for node, own in zip(self._nodes, cores, strict=True)
            if turn < own
        ]
        self.fewest, self.most, self._hired = len(self._nodes), len(self._places), 0

    def hire(self, count: int) -> list[Hired]:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if self._hired + count > self.most:
            raise InputError(f"--workers: the Ray cluster has {self.most} CPUs, and a worker takes one. Ask for fewer.")
        places, self._hired = self._places[self._hired : self._hired + count], self._hired + count
        relay = self._ray.remote(num_cpus=1, max_concurrency=2)(Relay)
        actors = [
            relay.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote()
            for node in places
        ]
        fix = f"Each host needs a free CPU for each worker, and tokendyno {__version__}."
        try:
            versions = self._ray.get([actor.version.remote() for actor in actors], timeout=_START_S)
        except self._ray.exceptions.RayError as error:
            raise InputError(f"--ray: the workers did not start: {str(error).strip().splitlines()[-1]} {fix}") from None
        if other := set(versions) - {__version__}:
            raise InputError(f"--ray: a host has tokendyno {other.pop()}. {fix}")
        return [self._connect(actor, node["NodeManagerAddress"]) for actor, node in zip(actors, places, strict=True)]

    def _connect(self, actor: Any, host: str) -> Hired:
        ours, theirs = socket.socketpair()
        get = self._ray.get

        def pass_on(read: Any, write: Any) -> None:
            with suppress(Exception):  # however the actor or its host was lost, the coordinator sees its socket end
                while data := read():
                    write(data)
            with suppress(OSError):
                theirs.shutdown(socket.SHUT_RDWR)

        outward = (lambda: theirs.recv(_READ_SIZE), lambda data: get(actor.write.remote(data)))
        for way in (outward, (lambda: get(actor.read.remote()), theirs.sendall)):
            threading.Thread(target=pass_on, args=way, daemon=True).start()

        def dismiss() -> None:
            self._hired -= 1
            self._ray.kill(actor)
            theirs.close()

        return Hired(ours, host, dismiss)

    def close(self) -> None:
        if self._ours:
            self._ray.shutdown()


def _check_reach(address: str) -> None:
    """Ray would try for minutes, and takes some words for an order to start a cluster of its own."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.rpartition("//")[2].strip("[]"), int(port)), _REACH_S).close()
    except (OSError, ValueError, OverflowError):
        raise InputError(
            f"--ray: nothing answers at '{address}'. Give the head's HOST:PORT, or auto on one of its hosts."
        ) from None
