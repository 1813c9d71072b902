"""Samples on their way through batches and files."""

import errno
import os
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from support.mock_server import answer
from support.random_samples import count_words, random_point
from support.records import sample
from tokendyno.analysis.metrics import summarise
from tokendyno.analysis.objectives import Ended, Misses
from tokendyno.analysis.samples.maker import BatchMaker, BatchRules
from tokendyno.analysis.samples.store import SampleStore
from tokendyno.core import spool
from tokendyno.core.errors import CannotWrite, InputError
from tokendyno.core.load import Load
from tokendyno.core.slo import parse_slo
from tokendyno.core.spool import Spool
from tokendyno.formats.requests_file import read_latencies, write_requests


def filled(store, samples):
    maker = BatchMaker(store.rules, store.add)
    for each in samples:
        maker.add(each)
    maker.flush()
    return store


def recovered(path):
    with path.open("rb") as file:
        return SampleStore.recovered(Spool.of_file(file), begins_at=0).finish()


def no_room(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_samples_on_disk_give_the_same_figures_and_file(serve, bench, monkeypatch):
    monkeypatch.setattr(spool, "BYTES_IN_MEMORY", 100)
    reads = []
    monkeypatch.setattr(os, "preadv", lambda *arguments, real=os.preadv: reads.append(1) or real(*arguments))
    (point,) = bench(serve(lambda call: answer(call, 0, 0.001)), profile="40x40", requests=8, concurrency=2).points
    rows = pandas.read_parquet(point.file)
    assert reads
    assert list(map(len, rows.token_ms)) == [40] * 8
    assert [ms[-1] for ms in rows.token_ms] == list(rows.e2e_ms)
    assert point.itl_ms.p50 == pytest.approx(np.median(np.concatenate(list(map(np.diff, rows.token_ms)))))
    assert sorted(path.suffix for path in Path(point.file).parent.iterdir()) == [".json", ".parquet"]


@settings(max_examples=40, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 10, 10.000001]) | st.floats(-1, 1e4), min_size=2, max_size=30),
        min_size=1,
        max_size=6,
    )
)
def test_gaps_taken_a_few_at_a_time_have_numpys_percentiles(requests):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokendyno.analysis.samples.maker._MOST_EVENTS", 20)
        patch.setattr("tokendyno.analysis.samples.columns._ROWS_AT_ONCE", 2)
        patch.setattr("tokendyno.analysis.gaps._GAPS_SORTED_AT_ONCE", 3)
        found = summarise([sample(*np.cumsum(own), end_s=1) for own in requests], Load(1)).itl_ms
    whole = np.concatenate([np.diff(np.cumsum(own)) for own in requests])
    assert astuple(found) == pytest.approx(
        [whole.mean(), whole.std(), *np.percentile(whole, [50, 90, 95, 99])], rel=1e-9, abs=1e-9
    )


def test_a_batch_that_is_not_full_is_delivered_after_a_while(monkeypatch):
    batches = []
    maker = BatchMaker(BatchRules(), batches.append)
    maker.add(sample(10, 20))
    maker.tick()
    assert not batches
    monkeypatch.setattr("tokendyno.analysis.samples.maker.time.monotonic", lambda: 1e18)
    maker.tick()
    assert len(batches) == 1


def test_text_that_is_only_counted_or_scored_stays_out_of_the_journal(tmp_path):
    ended = [sample(10, 20, output_tokens=None, answer="three secret words")]
    journal = Spool(tmp_path, "journal", delay_s=0)
    samples = filled(SampleStore(BatchRules(has_tokenizer=True, scored=True), tmp_path, journal), ended).finish(
        lambda text: 2 * count_words(text)
    )
    assert (samples.total("output_tokens"), samples.labels("tokens_from")) == (6, ["tokenizer"])
    assert next(samples.each_private()).answer == "three secret words"
    assert b"secret" not in (tmp_path / "journal").read_bytes()
    after_kill = recovered(tmp_path / "journal")
    assert (after_kill.total("output_tokens"), after_kill.labels("tokens_from")) == (3, ["estimate"])


@pytest.mark.parametrize(
    "damaged", [lambda data: data[:-1], lambda data: data[:-99] + bytes(99), lambda data: data[:-99] + bytes(9999)]
)
def test_a_journal_is_read_up_to_its_first_damaged_batch(tmp_path, damaged):
    ended = [sample(10.1, 20.1, start_s=second) for second in range(100)]
    filled(SampleStore(BatchRules(), tmp_path, Spool(tmp_path, "journal", delay_s=0)), ended)
    journal = tmp_path / "journal"
    assert len(recovered(journal)) == 100
    journal.write_bytes(damaged(journal.read_bytes()))
    assert recovered(journal)["start_s"].tolist() == list(range(64))


def test_a_disk_that_is_full_for_a_while_loses_nothing(tmp_path, monkeypatch):
    file = Spool(tmp_path, "journal", delay_s=0)
    file.append(b"before, ")
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", no_room)
        file.append(b"during, ")
        assert file.read(4, 10) == b"re, during"
    file.append(b"after")
    assert (tmp_path / "journal").read_bytes() == b"before, during, after"


def test_a_disk_that_stays_full_ends_the_point(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "pwrite", no_room)
    file = Spool(tmp_path)
    with pytest.raises(CannotWrite, match=r"No space left on device\. Make room there"):
        [file.append(bytes(1 << 20)) for _ in range(40)]


def test_misses_add_up_over_calls_from_what_a_worker_sends():
    misses = Misses(parse_slo("ttft<100ms", 0.99), planned=40)
    late = Ended.of(sample(60, 70, wait_ms=50))
    assert not misses.slo_unreachable([late] * 4 + [Ended.of(sample(60, 70))], [])
    assert misses.slo_unreachable([late], [])


@pytest.mark.parametrize("most_held", [10, 1000])
def test_latencies_are_read_back_as_pandas_reads_them(tmp_path, monkeypatch, most_held):
    monkeypatch.setattr("tokendyno.formats.requests_file._MOST_HELD", most_held)
    monkeypatch.setattr("tokendyno.formats.requests_file._MOST_EVENTS_PER_GROUP", 500)
    ended, load, _ = random_point("open", 0)
    point, path = summarise(ended, load), tmp_path / "requests.parquet"
    with path.open("wb") as file:
        write_requests(file, "w", point, ended, [])
    rows = pandas.read_parquet(path)
    rows = rows[rows.error.isna()]
    found = read_latencies(path, point.completed)
    np.testing.assert_array_equal(found["ttfv"], rows.ttfv_ms + rows.wait_ms)
    np.testing.assert_array_equal(found["tpot"], rows.tpot_ms)
    np.testing.assert_array_equal(found["start_s"], rows.start_s - rows.wait_ms / 1000)
    with pytest.raises(InputError, match=f"it holds {point.completed} completed requests"):
        read_latencies(path, point.completed - 1)
