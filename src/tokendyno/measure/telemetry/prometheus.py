import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tokendyno.measure.side_channel import SideChannel


class Page:
    """A server's metrics. Only the wanted lines are kept, and parsing waits for the point's end."""

    def __init__(self, channel: SideChannel, path: str, names: Iterable[str]) -> None:
        self._channel, self._path = channel, path
        self._wanted = re.compile(rf"\n((?:{'|'.join(names)})[{{ ].*)".encode())

    def __call__(self) -> bytes:
        return b"\n".join(self._wanted.findall(b"\n" + self._channel.call(self._path).body))


def samples_in(text: bytes) -> Iterator[Sample]:
    with suppress(ValueError, IndexError):
        for family in text_string_to_metric_families(text.decode(errors="replace")):
            yield from (sample for sample in family.samples if math.isfinite(sample.value))
