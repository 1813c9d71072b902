"""Finds the sensors that belong to a server, and reads them through a point."""

import ipaddress
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tokendyno.core.errors import InputError
from tokendyno.core.results import Point
from tokendyno.core.setup import Setup
from tokendyno.measure.processes import pids_serving
from tokendyno.measure.settings import Settings
from tokendyno.measure.side_channel import SideChannel
from tokendyno.measure.telemetry.dcgm import Dcgm
from tokendyno.measure.telemetry.engine import find_page, server_load
from tokendyno.measure.telemetry.gpus import GpuSensor, gpu_load
from tokendyno.measure.telemetry.nvml import Nvml, gpus_running
from tokendyno.measure.telemetry.prometheus import Page
from tokendyno.measure.telemetry.watch import Watched, watching
from tokendyno.wire.route import Route, Url


@dataclass(frozen=True)
class Readings:
    engines: Sequence[Watched[bytes]] = ()
    gpus: tuple[GpuSensor, Watched[Any]] | None = None

    def added_to(self, point: Point) -> Point:
        gpu = self.gpus and gpu_load(self.gpus[0], [fetched for _, fetched in self.gpus[1].during], point)
        return replace(point, server=server_load(self.engines), gpu=gpu)


@dataclass(frozen=True)
class Sensors:
    pages: Sequence[Page]
    gpus: GpuSensor | None
    facts: Setup

    @contextmanager
    def reading(self) -> Iterator[Readings]:
        with ExitStack() as stack:
            engines = [stack.enter_context(watching(page)) for page in self.pages]
            yield Readings(engines, (self.gpus, stack.enter_context(watching(self.gpus.fetch))) if self.gpus else None)


def find_sensors(
    settings: Settings, routes: Sequence[Route], own: Sequence[SideChannel], open_channel: Callable[[Url], SideChannel]
) -> tuple[Sensors, list[str]]:
    """With notes. `own` are the channels to the server; those that are opened here carry no key."""
    asked, notes = settings.telemetry, []
    channels = list(map(open_channel, asked.metrics_urls)) or own
    pages = [find_page(channel) for channel in channels]
    if asked.metrics_urls and None in pages:
        silent = channels[pages.index(None)].url
        notes.append(f"{silent} has no engine metrics, so none are recorded. SGLang needs --enable-metrics.")
    ids = asked.gpu_ids
    gpus: GpuSensor | None = None
    if asked.gpu_source is None and not ids:
        ids = gpus_running(lambda: _local_pids(routes))
    if asked.dcgm_urls:
        gpus = Dcgm(list(map(open_channel, asked.dcgm_urls)), ids)
    elif asked.gpu_source == "nvml" or (ids and asked.gpu_source is None):
        if asked.gpu_source is None and not all(map(is_local, routes)):
            raise InputError("--gpu-ids needs --gpu-metrics, since the server is not on this machine's loopback.")
        gpus = Nvml(ids)
    facts: Setup = {key: value for key, value in gpus.facts.items() if value} if gpus else {}
    if gpus and ids:
        facts["gpus"] = gpus.count
    elif gpus and gpus.count > 1:
        notes.append(f"GPU power is that of all {gpus.count} GPUs found. If the server has fewer, give --gpu-ids.")
    return Sensors([] if None in pages else list(filter(None, pages)), gpus, facts), notes


def is_local(route: Route) -> bool:
    return not route.proxy and ipaddress.ip_address(route.address[0].partition("%")[0]).is_loopback


def _local_pids(routes: Sequence[Route]) -> list[int]:
    """Loopback may be a tunnel. Then its listener uses no GPU, and none is taken for the server's."""
    return pids_serving({route.url.port for route in routes}) if all(map(is_local, routes)) else []
