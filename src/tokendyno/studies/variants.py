"""Each combination of the matrix, with its commands and its options for `bench`."""

import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokendyno.core.errors import InputError, did_you_mean
from tokendyno.core.setup import Setup, fact_text, parse_facts
from tokendyno.measure.options import whole_number
from tokendyno.studies.containers import docker_of
from tokendyno.studies.file import FRONT, StudyFile, check_filled
from tokendyno.studies.matrix import Combination, combinations, fill, name_of, placeholders_in, values_of
from tokendyno.studies.redaction import secrets_in, shown
from tokendyno.wire.route import parse_url

_LONGEST_NAME = 120


class Process(NamedTuple):
    role: str
    name: str  # with a number, where the role has several
    command: list[str]
    env: dict[str, str]
    url: str


@dataclass(frozen=True)
class Variant:
    study: StudyFile
    combination: Combination
    name: str  # of its folder

    @property
    def matrix(self) -> Setup:
        return {axis: name_of(value) for axis, value in self.combination.items()}

    @property
    def facts(self) -> Setup:
        """The matrix's values, the `set` table in any of its tables, and the GPUs of each role."""
        gpus = {
            role: self._number(role, "count") * each
            for role in self.study.roles
            if (each := self._number(role, "gpus"))
        }
        by_role = {f"gpus_{role}": count for role, count in gpus.items() if role != FRONT}
        own = [value.get("set", {}) for value in self.combination.values() if isinstance(value, dict)]
        if not all(isinstance(table, dict) for table in own):
            raise InputError(f"the set of {self.name} must be a table, such as {{active_params_b = 37}}.")
        facts = self.matrix | {key: fact for table in own for key, fact in parse_facts(table, "set").items()}
        return parse_facts(facts | by_role | ({"gpus": sum(gpus.values())} if gpus else {}), "[matrix]")

    @property
    def commands(self) -> tuple[str, ...]:
        """The same at every start, and without secrets."""
        return tuple(shown(process.command, process.env) for process in self.processes(None))

    @property
    def variables(self) -> dict[str, str]:
        """Those of the environment that its commands name, as far as they are set."""
        names = (name[4:] for command in self.commands for name in placeholders_in(command) if name.startswith("env."))
        return {name: os.environ[name] for name in names if name in os.environ}

    def check(self, real: bool) -> None:
        for process in self.processes((lambda: 1) if real else None):
            parse_url(re.sub(r"\{[\w.]+\}", "1", process.url), f"{self._key(process.role)}.host")
            if docker_of(process.command) and {"-d", "--detach"} & set(process.command):
                raise InputError(f"{self._key(process.role)}.command detaches its container. Leave out -d.")
            secrets = secrets_in(process.command, process.env)
            if axis := next((axis for axis, value in self.matrix.items() if fact_text(value) in secrets), None):
                raise InputError(f"matrix.{axis} holds a secret, and the matrix is stored. Use {{env.NAME}} for it.")

    def options(self, real: bool) -> dict[str, Any]:
        """Unless `real`, variables of the environment stay placeholders."""

        def filled(value: Any, key: str) -> Any:
            if isinstance(value, dict):
                return {name: filled(item, key) for name, item in value.items()}
            if isinstance(value, list):
                items = (filled(item, key) for item in value)
                return [each for item in items for each in (item if isinstance(item, list) else [item])]
            look_up = self._look_up({}, f"bench.{key}", real)
            if isinstance(value, str) and placeholders_in(value) == [value[1:-1]]:
                found = look_up(value[1:-1])
                return found if isinstance(found, list | dict) or key in ("facts", "extra_body") else fact_text(found)
            return fill(value, look_up)[0] if isinstance(value, str) else value

        options = {key: filled(value, key) for key, value in self.study.bench.items()}
        check_filled(options)
        return options | {"facts": self.facts | parse_facts(options.get("facts", {}), "bench.set")}

    def processes(self, free_port: Callable[[], int] | None) -> list[Process]:
        """Without `free_port`, ports and variables of the environment stay placeholders."""
        places = list(self._places(free_port))
        shared: dict[str, Any] = {}
        for role, _, own in places:
            shared |= {f"{role}.{key}": value for key, value in own.items() if f"{role}.{key}" not in shared}
            shared |= {f"{role}.{own['index']}.{key}": value for key, value in own.items()}
            shared.setdefault(f"{role}.urls", []).append(own["url"])
        processes = []
        for role, name, own in places:
            look_up = self._look_up(shared | own, self._key(role), real=free_port is not None)
            template = self.study.roles[role]
            command = [word for text in template.command for word in fill(text, look_up)]
            env = {variable: ",".join(fill(text, look_up)) for variable, text in template.env.items()}
            if not command or "\0" in "".join([*command, *env, *env.values()]):
                raise InputError(
                    f"{self._key(role)}.command is empty or holds a zero byte. Give a program and its words."
                )
            processes.append(Process(role, name, command, env, own["url"]))
        return processes

    def _places(self, free_port: Callable[[], int] | None) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each process with its role, its name, and the placeholders that are its own."""
        first_gpu = 0
        for role, template in self.study.roles.items():
            named = [name for text in (*template.command, *template.env.values()) for name in placeholders_in(text)]
            if "port" not in named:
                raise InputError(f'{self._key(role)}.command has no {{port}}. Add it, as in "--port", "{{port}}".')
            count, gpus = self._number(role, "count"), self._number(role, "gpus")
            for index in range(count):
                name = f"{role}{index}" if count > 1 else role
                prefix = "" if role == FRONT else f"{name}."
                ports = {
                    key: free_port() if free_port else f"{{{prefix}{key}}}"
                    for key in named
                    if re.fullmatch(r"(\w+_)?port", key)
                }
                host = fill(template.host, self._look_up({"index": index}, self._key(role), free_port is not None))[0]
                devices = {"devices": ",".join(map(str, range(first_gpu, first_gpu + gpus)))} if gpus else {}
                first_gpu += gpus
                yield role, name, {**ports, **devices, "index": index, "url": f"http://{host}:{ports['port']}"}

    def _number(self, role: str, field: str) -> int:
        given, key = getattr(self.study.roles[role], field), f"{self._key(role)}.{field}"
        text = "0" if given is None else fill(str(given), self._look_up({}, key, real=False))[0]
        if (number := whole_number(text, key, 1 if field == "count" else 0)) > 1024:
            raise InputError(f"{key}: {number} is over 1,024. Check it.")
        return number

    def _key(self, role: str) -> str:
        return role if role == FRONT else f"workers.{role}"

    def _look_up(self, own: dict[str, Any], where: str, real: bool) -> Callable[[str], Any]:
        values = values_of(self.combination) | own

        def look_up(name: str) -> Any:
            if name.startswith("env."):
                if real and name[4:] not in os.environ:
                    raise InputError(f"{where} has {{{name}}}, and the variable {name[4:]} is not set. Set it.")
                return os.environ[name[4:]] if real else f"{{{name}}}"
            if name not in values:
                fix = did_you_mean(name, values) or f" Add it to [matrix], or write {{env.{name}}} for a variable."
                fix = " Give that role its gpus." if name == "devices" else fix
                raise InputError(f"{where} has {{{name}}}, which has no value in {self.name}.{fix}")
            return values[name]

        return look_up


def variants_of(study: StudyFile) -> list[Variant]:
    variants = [Variant(study, each, _folder_name(each)) for each in combinations(study.matrix)]
    names = [variant.name.lower() for variant in variants]
    if twice := next((variant for variant in variants if names.count(variant.name.lower()) > 1), None):
        raise InputError(f"[matrix] gives {twice.name} twice. Take one out, or give them names that differ.")
    return variants


def _folder_name(combination: Combination) -> str:
    """From every axis, so that it stays the same when values are added."""
    parts = (
        f"{axis}=" + re.sub(r"[^\w.+-]+", "_", fact_text(name_of(value))) for axis, value in sorted(combination.items())
    )
    name = ",".join(parts) or FRONT
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME // 2]}-{zlib.crc32(name.encode()):08x}"
