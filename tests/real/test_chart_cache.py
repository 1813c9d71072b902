"""The chart library's copy in the user's cache."""

from tokendyno.output.chart_library import _bundle


def test_a_copy_that_was_cut_short_is_bundled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    library = _bundle.__wrapped__()
    (copy,) = (tmp_path / "tokendyno").iterdir()
    copy.write_bytes(copy.read_bytes()[:-1000])
    assert b"vegaEmbed" in library
    assert _bundle.__wrapped__() == library
