"""Results as a file for another program."""

from collections.abc import Callable
from pathlib import Path

from tokendyno.core.errors import InputError, did_you_mean
from tokendyno.core.results import Results
from tokendyno.formats.atomic import write_atomically
from tokendyno.formats.own_csv import encode_csv
from tokendyno.formats.run_file import RUN_FILE
from tokendyno.formats.vllm_export import encode_vllm
from tokendyno.report.markdown import to_markdown
from tokendyno.report.results_view import results_blocks


def _encode_parquet(results: Results) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(results.to_arrow(), buffer := pa.BufferOutputStream())
    return bytes(buffer.getvalue())


_ENCODERS: dict[str, Callable[[Results], bytes]] = {
    "csv": lambda results: encode_csv(results.sweeps),
    "parquet": _encode_parquet,
    "markdown": lambda results: to_markdown(results_blocks(results, detail=True)).encode(),
    "vllm": lambda results: encode_vllm(results.sweeps),
}
_BY_ENDING = {".csv": "csv", ".parquet": "parquet", ".md": "markdown", ".json": "vllm", ".jsonl": "vllm"}


def export_results(results: Results, out: Path, kind: str | None) -> None:
    kind = (kind or _BY_ENDING.get(out.suffix.lower(), "")).lower()
    if kind not in _ENCODERS:
        raise InputError(f"Give --format as one of {', '.join(_ENCODERS)}.{did_you_mean(kind, _ENCODERS)}")
    if not any(sweep.points for sweep in results.sweeps):
        raise InputError("The results hold no finished point, so there is nothing to export.")
    save(_ENCODERS[kind](results), out, results)


def save(content: bytes, out: Path, results: Results) -> None:
    """Replaces an earlier export, but never a file that the results came from."""
    try:
        if out.exists() and _holds_results(out.resolve(), results):
            raise InputError(f"{out} holds results that are being read. Choose another --out.")
        if out.exists() and not out.is_file():
            out.write_bytes(content)  # such as /dev/stdout
        else:
            out.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(out, lambda file: file.write(content))
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None


def _holds_results(file: Path, results: Results) -> bool:
    sources = {point.file for sweep in results.sweeps for point in sweep.points}
    sources |= {unread.file for unread in results.damaged}
    part_of_a_run = file.with_name(RUN_FILE).exists() and (file.name == RUN_FILE or file.match("*-c*-r*.parquet"))
    return part_of_a_run or any(Path(source).resolve() == file for source in sources if source)
