"""One `vllm-bench` command."""

import json
import os
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tokendyno.api import bench, load
from tokendyno.core.errors import InputError, RunError
from tokendyno.core.progress import Progress
from tokendyno.core.results import Sweep
from tokendyno.measure.bench import measure_under
from tokendyno.measure.readiness import why_unready
from tokendyno.measure.settings import parse_settings
from tokendyno.measure.supervision import Supervision
from tokendyno.report import sentences
from tokendyno.report.progress import StderrProgress
from tokendyno.report.text import printable
from tokendyno.vllm_bench.flags import parse_flags
from tokendyno.vllm_bench.result import Result, Wanted, console_block, file_name, result_of
from tokendyno.vllm_bench.translation import bench_arguments


def run_vllm_bench(words: Sequence[str]) -> None:
    flags = parse_flags(words)
    wanted, saving = Wanted.by(flags), flags.save_result or flags.append_result
    if saving:
        _check_writable(Path(flags.result_dir or "", flags.result_filename or f"{flags.label}.json"))
    if flags.trust_remote_code:
        _say("Note: --trust-remote-code is not needed, since only tokenizer.json is read and no code is run.")
    with tempfile.TemporaryDirectory() as scratch:
        arguments = bench_arguments(flags, Path(scratch))
        settings, until_s = parse_settings(arguments), time.monotonic() + flags.ready_check_timeout_sec
        while time.monotonic() < until_s and why_unready(settings, generating=False):
            time.sleep(1)
        sweep = _measured(arguments, flags, Path(scratch, "run"))
        result = result_of(sweep, flags, wanted)
    print(*console_block(result, wanted), sep="\n", flush=True)
    for kind, lines in [("Warning", sentences.warnings(sweep)), ("Note", sentences.notes(sweep))]:
        for line in lines:
            _say(f"{kind}: {line}")
    if saving:
        _save(result, flags)


def _measured(arguments: dict[str, Any], flags: Namespace, scratch: Path) -> Sweep:
    if flags.out:
        return bench(**arguments, out=flags.out, progress=not flags.disable_tqdm).sweeps[0]
    with closing(Progress() if flags.disable_tqdm else StderrProgress()) as progress:
        measure_under(Supervision(), arguments, scratch, progress)
    return load(scratch).sweeps[0]


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _check_writable(file: Path) -> None:
    folder = file.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --result-dir.") from None
    if file.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {file}. Choose another --result-dir or --result-filename.")


def _save(result: Result, flags: Namespace) -> None:
    path = Path(flags.result_dir or "", flags.result_filename or file_name(result))
    try:
        with path.open("a" if flags.append_result else "w", encoding="utf-8") as file:
            file.write("\n" * bool(file.tell()) + json.dumps(result))
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. The figures are printed above.") from None
