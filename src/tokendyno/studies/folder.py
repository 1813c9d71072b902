"""A study's folder: its lock, its `study.json`, and what must not change between two runs of the file."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from tokendyno.core.configuration import Configuration
from tokendyno.core.errors import CannotWrite, InputError
from tokendyno.core.results import as_strict_json
from tokendyno.core.secrets import is_secret
from tokendyno.formats.run_file import RUN_FILE, read_run
from tokendyno.formats.run_folder import RunFolder, check_new_folder
from tokendyno.formats.study_file import LOGS, STUDY_FILE, Study, read_study_file
from tokendyno.measure.settings import FREE_ON_RESUME
from tokendyno.studies.plan import Planned
from tokendyno.studies.redaction import keys_in
from tokendyno.studies.stopping import Trail

_PATIENCE = "time-outs"  # they change no figure, but a failure under shorter ones is worth another try


def stored_study(path: Path) -> Study | None:
    return read_study_file(path / STUDY_FILE) if (path / STUDY_FILE).is_file() else None


def fixed_settings(planned: Planned) -> dict[str, Any]:
    bench = {f"bench.{name}": value for name, value in planned.settings.stored().items() if name not in FREE_ON_RESUME}
    digests = [source.workload.details.get("digest") for source in planned.sources]
    variant, study = planned.variant, planned.variant.study
    hidden = re.findall(
        r"\{env\.(\w+)", " ".join(s for each in variant.processes(None) for s in keys_in(each.command, each.env))
    )
    variables = {
        f"the variable {name}": hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
        for name, value in variant.variables.items()
        if not is_secret(name, value) and name not in hidden  # a key may be renewed
    }
    patience = {_PATIENCE: [study.start_timeout_s, planned.settings.timeout_s]}
    return as_strict_json(
        {"command": variant.commands, "the rows of its file": digests[0]} | variables | bench | patience
    )


def points_done(path: Path) -> int:
    sweeps = read_run(path / RUN_FILE).sweeps if (path / RUN_FILE).is_file() else []
    return sum(not stored.summary.cut_short for sweep in sweeps for stored in sweep.points)


def _may_change(key: str, settings: dict[str, Any]) -> bool:
    """A dry run leaves variables of the environment as placeholders."""
    return key == _PATIENCE or (key != "command" and "{env." in str(settings[key]))


def check_unchanged(path: Path, study: Study, plans: Sequence[Planned]) -> None:
    for planned in plans:
        name, now = planned.variant.name, fixed_settings(planned)
        then = study.settings.get(name, now)
        if (
            key := next((key for key in now if now[key] != then.get(key) and not _may_change(key, now)), None)
        ) and points_done(path / name):
            raise InputError(
                f"{key} has changed since {name} was measured, from {then.get(key)} to {now[key]}. Change it back, "
                f"choose another out, or delete {path / name} to measure it again."
            )


class StudyFolder:
    """Holds the folder's lock until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not stored_study(path):
            check_new_folder(path)
        self._folder = RunFolder.open_or_make(path)
        self.study = stored_study(path) or Study()

    def close(self) -> None:
        self._folder.close()

    def save(self) -> None:
        content = msgspec.json.format(msgspec.json.encode(self.study), indent=1) + b"\n"
        self._folder.write(STUDY_FILE, lambda file: file.write(content))

    def adopt(self, plans: Sequence[Planned], retry_failed: bool) -> list[Configuration]:
        """The configuration of each plan. One whose folder has gone, or whose settings are new, begins again."""
        check_unchanged(self.path, self.study, plans)
        known, adopted = {each.name: each for each in self.study.configurations}, []
        for planned in plans:
            variant, settings, run = planned.variant, fixed_settings(planned), self.path / planned.variant.name
            earlier = known.pop(variant.name, None)
            then = self.study.settings.get(variant.name, {})
            changed = {key for key, value in settings.items() if then.get(key) != value}
            self.study.settings[variant.name] = settings
            if earlier and changed <= {_PATIENCE} and ((run / RUN_FILE).is_file() or not earlier.stable_up_to):
                if (retry_failed or changed) and earlier.failures:
                    earlier.failures_retried += earlier.failures
                    earlier.failures, earlier.status = [], "unfinished"
                    earlier.rounds_done = planned.rounds - 1 if points_done(run) else 0  # one start catches up
                adopted.append(earlier)
                continue
            if not points_done(run):  # it may hold the point at which the server was lost
                for file in (*run.glob(RUN_FILE), *run.glob("*.parquet")):
                    file.unlink()
            adopted.append(Configuration(name=variant.name, matrix=variant.matrix, commands=variant.commands))
        left_out = [each for each in known.values() if points_done(self.path / each.name)]
        self.study.configurations = adopted + left_out
        self.save()
        return adopted

    def new_log(self, name: str) -> Path:
        """No earlier log is written over."""
        logs = self.path / LOGS
        try:
            logs.mkdir(exist_ok=True)
        except OSError as error:
            raise CannotWrite(f"Cannot make {logs}: {error.strerror}. Make room there.") from None
        return next(log for number in range(1, 10**9) if not (log := logs / f"{name}.{number}.log").exists())

    @property
    def trails(self) -> list[Trail]:
        return msgspec.convert(self.study.running, list[Trail])

    def remember(self, trails: Sequence[Trail]) -> None:
        self.study.running = msgspec.to_builtins(list(trails))
        self.save()
