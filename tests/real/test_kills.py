"""The client, killed at fifty moments of a run of many short points."""

import random
import re
import time
from pathlib import Path

import pandas
import pytest

import tokendyno
from support.command import start, wait_until

LEVELS = ",".join(map(str, range(1, 9)))


@pytest.mark.timeout(600)
def test_every_point_that_had_finished_is_intact(simulate):
    url, moments, announced = simulate("--speed=100"), random.Random(1), 0
    for kill in range(50):
        out = Path(f"run{kill // 5}")  # a folder is killed five times: once new, and four times resumed
        flags = [url, "--profile=40x4", f"--concurrency={LEVELS}", "--requests=8", "--repeats=50", "--warmup=0"]
        client = start("bench", *(["--resume", out] if kill % 5 else [*flags, "--out", out]), "--no-report")
        before = set(out.glob("*.parquet"))
        wait_until(lambda out=out, before=before: set(out.glob("*.parquet")) - before)
        time.sleep(moments.uniform(0, 0.3))  # a point takes a few milliseconds, so most of this is spent in saving
        client.kill()
        said = {
            (int(level), int(turn))
            for level, turn in re.findall(r"at (\d), repeat (\d+)/50: [\d,]+ tok", client.communicate()[1])
        }
        points = tokendyno.load(out, slo="ttft<1h").sweeps[0].points
        assert said <= {(point.concurrency, point.repeat) for point in points}
        for point in points[-20:] if kill % 5 < 4 else points:
            assert list(map(len, pandas.read_parquet(point.file).token_ms)) == [4] * 8
        announced += len(said)
    assert announced > 50
