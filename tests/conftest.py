import itertools
import os
import sysconfig
from contextlib import ExitStack

import pytest
from hypothesis import settings

import tokendyno
from support.mock_server import MockServer
from tokendyno.sim.process import simulator_process

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    outside = [folder for folder in os.get_exec_path() if folder != sysconfig.get_path("scripts")]
    monkeypatch.setenv("PATH", os.pathsep.join(outside))  # the same whether or not the environment is activated
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "FORCE_COLOR"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def shared_cores(request, monkeypatch):
    """The mock server and other tests take the client's core, which would mark points client-bound at random."""
    if not request.node.get_closest_marker("judges_the_client"):
        for limit in ("_HARMLESS_LAG_MS", "_HARMLESS_ARRIVAL_SHIFT_MS"):
            monkeypatch.setattr(f"tokendyno.analysis.client_health.{limit}", 500.0)
        monkeypatch.setattr("tokendyno.analysis.client_delays._HARMLESS_DELAY_MS", 500.0)


@pytest.fixture
def serve():
    with ExitStack() as servers:

        def start(*arguments, **options):
            server = MockServer(*arguments, **options)
            servers.callback(server.stop)
            return server

        yield start


@pytest.fixture
def simulate():
    with ExitStack() as processes:
        yield lambda *flags: processes.enter_context(simulator_process(list(flags)))


@pytest.fixture
def bench(tmp_path):
    """A small run with no warm-up, unless the options say otherwise. Returns its first sweep."""
    numbers = itertools.count()

    def run(server, **options):
        defaults = {
            "profile": "40x4",
            "concurrency": 1,
            "requests": 4,
            "warmup": 0,
            "tokenizer": "none",
            "report": False,
        }
        out = tmp_path / f"run{next(numbers)}"
        if options.keys() & {"mix", "dataset", "trace", "audio", "agents"}:
            del defaults["profile"]
        if options.keys() & {"rate", "ramp", "trace", "find_max"}:
            del defaults["concurrency"]
        return tokendyno.bench(getattr(server, "url", server), **defaults | {"out": out} | options).sweeps[0]

    return run


@pytest.fixture
def short_runs(monkeypatch):
    """Makes predictions quicker, and a little noisier."""
    monkeypatch.setattr("tokendyno.planning.requests.simulations.STEADY_REQUESTS", 800)
