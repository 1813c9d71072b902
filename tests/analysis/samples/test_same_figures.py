"""Batches from several workers give the figures and the file that a plain list of samples gave.

expected.jsonl was written once by the release that kept such a list, from the same seeds. Never write it again.
"""

import hashlib
import io
import json
import random
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from support.random_samples import SLO, URLS, count_words, random_point
from tokendyno.analysis.client_health import check_client
from tokendyno.analysis.metrics import latencies, summarise
from tokendyno.analysis.objectives import judge
from tokendyno.analysis.parts import parts_of
from tokendyno.analysis.samples.maker import BatchMaker, BatchRules
from tokendyno.analysis.samples.store import SampleStore
from tokendyno.analysis.scoring import quality_of
from tokendyno.analysis.stream_checks import check_streams
from tokendyno.client.reuse import fill_reusable_tokens
from tokendyno.core.slo import parse_slo
from tokendyno.formats.requests_file import write_requests

pytestmark = pytest.mark.judges_the_client

EXPECTED = [json.loads(line) for line in Path(__file__).with_name("expected.jsonl").read_text().splitlines()]


def through_workers(samples, rules, folder, seed):
    draw = random.Random(seed)
    batches = []
    workers = [BatchMaker(rules, batches.append) for _ in range(3)]
    for sample in samples:
        draw.choice(workers).add(sample)
        if draw.random() < 0.1:
            draw.choice(workers).flush()
    for worker in workers:
        worker.flush()
    draw.shuffle(batches)
    store = SampleStore(rules, folder)
    for batch in batches:
        store.add(batch)
    return store.finish(count_words if rules.has_tokenizer else lambda _: None)


def measured(kind, seed, count, folder):
    ended, load, client = random_point(kind, seed, count)
    rules = BatchRules(has_tokenizer=seed % 2 == 0, save_text=kind == "mix", scored=kind == "scored")
    samples = through_workers(ended, rules, folder, seed)
    fill_reusable_tokens(samples)
    slo = parse_slo(SLO, 0.9)
    point = summarise(samples, load, full_for_s=7.0 if kind == "agents" and seed % 2 else None)
    parts = parts_of(samples, point.duration_s, URLS, over_time=kind == "overloaded")
    point = replace(point, client=replace(client, send_lag_ms=point.wait_ms), parts=parts)
    point = check_client(check_streams(point, samples), samples, slo)
    if rules.scored:
        point = replace(point, quality=quality_of(samples, ["exact_match"], {}, 0.99))
    return judge(point, latencies(samples), slo), samples


def digest_of_requests(point, samples):
    file = io.BytesIO()
    write_requests(file, "w", point, samples, URLS)
    table = pq.read_table(file)
    columns = [str((field.name, str(field.type))) for field in table.schema]
    return hashlib.sha256(json.dumps([columns, table.to_pylist()]).encode()).hexdigest()[:16]


def leaves(value, path=""):
    """Every value that is not null, by its path."""
    if not isinstance(value, dict | list):
        return {} if value is None else {path: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, member in members for key, leaf in leaves(member, f"{path}/{name}").items()}


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: f"{case['kind']} {case['seed']}")
def test_figures_and_rows_are_those_of_the_list(case, tmp_path, monkeypatch):
    # So few samples then take the way of a long point.
    monkeypatch.setattr("tokendyno.core.spool.BYTES_IN_MEMORY", 5000)
    monkeypatch.setattr("tokendyno.analysis.samples.store._ROWS_AT_ONCE", 50)
    monkeypatch.setattr("tokendyno.analysis.samples.columns._VALUES_AT_ONCE", 70)
    monkeypatch.setattr("tokendyno.analysis.samples.columns._ROWS_AT_ONCE", 90)
    monkeypatch.setattr("tokendyno.formats.requests_file._MOST_EVENTS_PER_GROUP", 1500)
    point, samples = measured(case["kind"], case["seed"], case["count"], tmp_path)
    if (case["kind"], case["seed"]) == ("late", 0):  # that release had no warning for a few late arrivals
        assert "sent 1% of the requests 38 ms or more late" in point.cautions[-1].message
        point = replace(point, cautions=point.cautions[:-1])
    as_json = json.loads(msgspec.json.encode(point))
    found = leaves({name: as_json[name] for name in case["point"]})  # a point may gain figures
    expected = leaves(case["point"])
    for path, value in expected.items():
        assert found.get(path) == (pytest.approx(value, rel=1e-9) if isinstance(value, float) else value), path
    assert [path for path in found if path not in expected and not path.startswith("/client/")] == []
    assert digest_of_requests(point, samples) == case["requests"]
