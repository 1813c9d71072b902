"""Kernel timestamps work from a run's first byte, or the run says that it has none."""

import socket
import sys
import time

import pytest

from support.mock_server import STREAM_HEAD, chunk, text
from support.read_loops import linked
from tokendyno.wire import kernel_timestamps
from tokendyno.wire.clock import stamps_to_ns

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has them")


@pytest.fixture
def stamp_only_after(monkeypatch):
    """Linux does this for some milliseconds, but only if no other socket of the machine has timestamps on."""

    def delay(seconds):
        def recvmsg(self, *sizes, real=socket.socket.recvmsg):
            data, ancillary, *rest = real(self, *sizes)
            return data, ancillary if time.monotonic() > on_at_s else [], *rest

        on_at_s = time.monotonic() + seconds
        monkeypatch.setattr(socket.socket, "recvmsg", recvmsg)

    kernel_timestamps._switch_on.cache_clear()
    yield delay
    kernel_timestamps._switch_on.cache_clear()


def test_a_run_waits_for_a_kernel_that_is_slow_to_begin_stamping(stamp_only_after):
    stamp_only_after(0.3)
    with linked("python") as link:
        link.send(STREAM_HEAD + chunk(text("a")))
        arrived_ns = time.time_ns()
        link.streams.run_until(0)
    assert link.streams.client_load(0).kernel_timestamps
    assert stamps_to_ns(link.exchange.stamps)[0] < arrived_ns


def test_a_kernel_that_takes_the_option_and_gives_no_timestamps_is_recorded_as_having_none(
    stamp_only_after, serve, bench, monkeypatch
):
    monkeypatch.setattr(kernel_timestamps, "_LONGEST_WAIT_S", 0.05)
    stamp_only_after(3600)
    point = bench(serve()).points[0]
    assert (point.completed, point.client.kernel_timestamps, point.client.read_loop) == (4, False, "python")


def test_a_kernel_that_refuses_the_option_is_recorded_as_having_none(stamp_only_after, serve, bench, monkeypatch):
    monkeypatch.setattr(kernel_timestamps, "_SO_TIMESTAMPNS", 9999)
    point = bench(serve()).points[0]
    assert (point.completed, point.client.kernel_timestamps) == (4, False)
