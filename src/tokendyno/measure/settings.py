"""The options of `bench`, checked once."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tokendyno.core.errors import InputError
from tokendyno.core.flags import flag_of
from tokendyno.core.quantities import Profile, parse_profile, parse_seconds, split_list
from tokendyno.core.secrets import HIDDEN, hide_secret_fields
from tokendyno.core.setup import Setup, parse_facts
from tokendyno.core.slo import Slo, optional_slo
from tokendyno.wire.route import ENDPOINT_PATHS, Url, parse_url

_DEFAULTS: dict[str, Any] = {
    "profile": "1k1k",
    "repeats": 1,
    "timeout": 300,
    "shared_prefix": 0,
}
_FIELDS_SET_BY_US = ("model", "messages", "prompt", "stream", "n", "max_tokens", "max_completion_tokens")
_HEADERS_SET_BY_US = ("content-length", "transfer-encoding", "accept-encoding")
# These do not change what is measured, so they may differ when a run is resumed.
_FREE_ON_RESUME = ("url", "timeout", "max_time", "headers", "ca_cert", "insecure", "no_proxy")


@dataclass(frozen=True, kw_only=True)
class Settings:
    url: Url
    model: str | None
    endpoint: str
    profiles: list[Profile]
    concurrency: list[int] | None
    requests: int | None
    min_requests: int | None
    duration_s: float | None
    warmup: int | None
    repeats: int
    slo: Slo | None
    tokenizer: str | None
    timeout_s: float
    max_time_s: float | None
    seed: int | None
    shared_prefix: int
    facts: Setup
    ca_cert: str | None
    insecure: bool
    no_proxy: bool
    save_text: bool
    api_key: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    extra_body: dict[str, Any] = field(repr=False)

    def requests_at(self, concurrency: int) -> int | None:
        """None where only the duration ends the point."""
        return self.requests or (None if self.duration_s else max(self.min_requests or 8, 3 * concurrency))

    @property
    def secrets(self) -> list[str]:
        found = [self.api_key or "", *self.url.secrets]
        found += [part for value in self.headers.values() for part in (value, value.rpartition(" ")[2])]
        hide_secret_fields(self.extra_body, found)
        return found

    def stored(self) -> dict[str, Any]:
        """The options that give these settings again, without secrets. Any header may be one."""
        return {
            "url": str(self.url),
            "model": self.model,
            "endpoint": self.endpoint,
            "profile": [str(profile) for profile in self.profiles],
            "concurrency": self.concurrency,
            "requests": self.requests,
            "min_requests": self.min_requests,
            "duration": self.duration_s,
            "warmup": self.warmup,
            "repeats": self.repeats,
            "slo": self.slo and str(self.slo),
            "attainment": self.slo and self.slo.attainment,
            "tokenizer": self.tokenizer,
            "timeout": self.timeout_s,
            "max_time": self.max_time_s,
            "seed": self.seed,
            "shared_prefix": self.shared_prefix,
            "facts": self.facts,
            "headers": dict.fromkeys(self.headers, HIDDEN),
            "extra_body": hide_secret_fields(self.extra_body, []),
            "ca_cert": self.ca_cert,
            "insecure": self.insecure,
            "no_proxy": self.no_proxy,
            "save_text": self.save_text,
        }


def parse_settings(options: Mapping[str, Any]) -> Settings:
    """An option that is None was not given."""
    given = _DEFAULTS | _given(options)
    if "url" not in given:
        raise InputError("Give the server's URL, as in: tokendyno bench http://localhost:8000")
    url = parse_url(given["url"])
    if _whole(given, "workers", 1) not in (None, 1):
        raise InputError("--workers: only 1 is supported. A point that it cannot carry is marked client_bound.")
    settings = Settings(
        url=url,
        model=given.get("model"),
        endpoint=_endpoint(given.get("endpoint") or url.endpoint or "chat"),
        profiles=_distinct([parse_profile(text) for text in split_list(given["profile"])], "--profile"),
        concurrency=_levels(given["concurrency"]) if "concurrency" in given else None,
        requests=_whole(given, "requests", 1),
        min_requests=_whole(given, "min_requests", 1),
        duration_s=_seconds(given, "duration"),
        warmup=_whole(given, "warmup", 0),
        repeats=_whole(given, "repeats", 1) or 1,
        slo=optional_slo(given.get("slo"), given.get("attainment")),
        tokenizer=os.fspath(given["tokenizer"]) if "tokenizer" in given else None,
        timeout_s=parse_seconds(given["timeout"], "--timeout"),
        max_time_s=_seconds(given, "max_time"),
        seed=_whole(given, "seed", 0),
        shared_prefix=_whole(given, "shared_prefix", 0) or 0,
        facts=parse_facts(given.get("facts", ())),
        ca_cert=os.fspath(given["ca_cert"]) if "ca_cert" in given else None,
        insecure=bool(given.get("insecure")),
        no_proxy=bool(given.get("no_proxy")),
        save_text=bool(given.get("save_text")),
        api_key=_printable(given.get("api_key", os.environ.get("OPENAI_API_KEY", "")), "The API key") or None,
        headers=_headers(given.get("headers", ())),
        extra_body=_extra_body(given.get("extra_body", {})),
    )
    _check_together(settings)
    return settings


def resumed_settings(stored: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    """Options that are not given again come from the run. Those that are must agree with it."""
    merged = {**stored, "max_time": None} | _given(options)
    for name, value in merged.items():
        if HIDDEN in str(value):
            raise InputError(f"--resume: give {flag_of(name)} again. It may hold a secret, so it was not stored.")
    settings = parse_settings(merged)
    for name, value in settings.stored().items():
        if name not in _FREE_ON_RESUME and value != stored.get(name, value):
            raise InputError(
                f"--resume: the run has {flag_of(name)} {stored[name]}, not {value}. Leave the flag out, "
                "or start a new run with another --out."
            )
    return settings


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _check_together(settings: Settings) -> None:
    if settings.min_requests and (settings.requests or settings.duration_s):
        raise InputError("--min-requests raises the default count, so it goes with neither --requests nor --duration.")
    highest = max(settings.concurrency or [1])
    if settings.requests and settings.requests < highest:
        raise InputError(
            f"--requests {settings.requests} cannot keep {highest} streams busy. Give {highest} or more, "
            "or leave it out for three a stream."
        )
    if settings.shared_prefix >= (shortest := min(settings.profiles)).input_tokens:
        raise InputError(f"--shared-prefix is part of the input, so it must be shorter than that of {shortest}.")


def _whole_number(value: object, flag: str, least: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value)) or int(str(value)) < least:
        raise InputError(f"{flag}: '{value}' is not a whole number of {least} or more.")
    return int(str(value))


def _whole(given: Mapping[str, Any], name: str, least: int) -> int | None:
    return _whole_number(given[name], flag_of(name), least) if name in given else None


def _seconds(given: Mapping[str, Any], name: str) -> float | None:
    return parse_seconds(given[name], flag_of(name)) if name in given else None


def _levels(values: Any) -> list[int]:
    return _distinct([_whole_number(text, "--concurrency", 1) for text in split_list(values)], "--concurrency")


def _distinct(values: list[Any], flag: str) -> list[Any]:
    if not values:
        raise InputError(f"{flag} is empty. Give a value, or leave the flag out.")
    if twice := next((value for value in values if values.count(value) > 1), None):
        raise InputError(f"{flag} has {twice} twice. To measure it again, use --repeats.")
    return values


def _endpoint(text: str) -> str:
    for name, path in ENDPOINT_PATHS.items():
        if text == name or f"/{text.strip('/')}".endswith(path):
            return name
    raise InputError(f"--endpoint: '{text}' is neither chat nor completions.")


def _printable(value: str, what: str) -> str:
    if not re.fullmatch(r"[ -~]*", value := value.strip()):
        raise InputError(f"{what} holds a line break or a character outside ASCII. Copy it again.")
    return value


def _headers(given: Mapping[str, str] | Iterable[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        given = [f"{name}: {value}" for name, value in given.items()]
    headers = {}
    for line in [given] if isinstance(given, str) else given:
        match = re.fullmatch(r"([\w-]+)\s*[:=](.*)", _printable(line, "A --header"))
        if not match:
            raise InputError("--header: write each as 'Name: value'.")
        if match[1].lower() in _HEADERS_SET_BY_US:
            raise InputError(f"--header: tokendyno sets {match[1]} itself. Leave it out.")
        headers[match[1].lower()] = match[2].strip()
    return headers


def _extra_body(given: str | Mapping[str, Any]) -> dict[str, Any]:
    try:
        text = given if isinstance(given, str) else msgspec.json.encode(dict(given))
        body = msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"--extra-body: {error}. Give a JSON object, such as '{{\"temperature\": 0}}'.") from None
    if own := next((name for name in _FIELDS_SET_BY_US if name in body), None):
        raise InputError(f"--extra-body: tokendyno sets '{own}' itself. Leave it out; see --model and --profile.")
    return body
