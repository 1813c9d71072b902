"""Everything before the first point, so that a bad setting fails in the first seconds."""

import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec.structs import replace

from tokendyno.core.errors import InputError, RunError
from tokendyno.core.progress import Progress
from tokendyno.core.samples import Fault, Sample
from tokendyno.core.secrets import scrub
from tokendyno.core.setup import Setup, merge_setup, number_fact
from tokendyno.measure.advice import advice
from tokendyno.measure.counting import Counting, choose_counting
from tokendyno.measure.discovery import discover
from tokendyno.measure.server_gauges import find_gauges
from tokendyno.measure.settings import Settings
from tokendyno.measure.side_channel import SideChannel
from tokendyno.measure.target import Batch, Target, secrets_of
from tokendyno.wire.dialects import Dialect
from tokendyno.wire.route import find_route, proxy_from_environment, tls_context

_TAKE_CACHE_SALT = ("vllm", "sglang", "tensorrt-llm")
_CHECK_TRIES = 3
_WITHOUT_FIELD = {
    "ignore_eos": "answers may end before the asked length",
    "stream_options": "token counts may come from the client",
    "cache_salt": "prompts of an earlier run with this seed may be served from its cache",
    "max_tokens": "max_completion_tokens is sent in its place",
}


@contextmanager
def prepared_target(settings: Settings, seed: int, resumes: int, progress: Progress) -> Iterator[Target]:
    deadline_s = settings.max_time_s and time.monotonic() + settings.max_time_s
    url = settings.url
    proxy = None if settings.no_proxy else proxy_from_environment(url)
    tls = tls_context(settings.ca_cert, settings.insecure) if url.scheme == "https" else None
    route = find_route(url, proxy, tls, settings.api_key, settings.headers)
    with closing(SideChannel(route)) as channel:
        try:
            server = discover(channel, settings.model)
        except InputError as error:
            raise InputError(scrub(str(error), secrets_of(settings, route))) from None
        notes = [*server.notes, *([f"Requests go through the proxy {proxy.origin}."] if proxy else [])]
        _check_context(settings, server.setup)
        dialect = Dialect(settings.endpoint, server.model, settings.extra_body)
        if settings.seed is not None and server.engine in _TAKE_CACHE_SALT:
            dialect = replace(dialect, optional={**dialect.optional, "cache_salt": uuid.uuid4().hex})
        target = Target(
            settings=settings,
            seed=seed,
            deadline_s=deadline_s,
            route=route,
            channel=channel,
            engine=server.engine,
            setup=merge_setup(server.setup, settings.facts),
            dialect=dialect,
            counting=choose_counting(settings, server, channel, notes),
            gauges_path=find_gauges(channel),
            notes=notes,
        )
        _check_room_for_text(settings, target.counting)
        if settings.warmup != 0:
            progress.say(f"Checking {server.model} at {url} with one request")
            _calibrate(target, _first_success(target, resumes, progress))
        yield target


def _check_context(settings: Settings, setup: Setup) -> None:
    limit = int(number_fact(setup, "context_length") or 0)
    for profile in settings.profiles:
        if limit and sum(profile) > limit:
            raise InputError(
                f"The profile {profile} needs {sum(profile):,} tokens of context, and the server allows {limit:,} a "
                f"request. Use a shorter one, such as --profile {limit // 2}x{limit // 4}, or raise the server's limit."
            )


def _check_room_for_text(settings: Settings, counting: Counting) -> None:
    taken, shortest = (counting.template_tokens or 0) + settings.shared_prefix, min(settings.profiles)
    if shortest.input_tokens <= taken:
        raise InputError(
            f"The chat template{' and --shared-prefix take' if settings.shared_prefix else ' takes'} {taken} of the "
            f"{shortest.input_tokens} input tokens of {shortest}. Use a longer --profile, or --endpoint completions."
        )


def _first_success(target: Target, resumes: int, progress: Progress) -> Sample:
    """Sends the longest prompt, for a short answer. Goes on without optional fields that the server refuses."""
    tries = 0
    while True:
        batch = Batch(max(target.settings.profiles), 1, 1, key=[0, target.checks_sent, resumes], warming_up=True)
        samples = target.send(batch)[0].samples
        target.checks_sent += 1
        if not samples:
            raise RunError("--max-time ran out before the server had answered one request. Allow more time.")
        sample, message = samples[0], samples[0].error_message
        if not sample.error:
            return sample
        failure = f"The check request failed: {sample.error}{f' ({message})' if message else ''}."
        if sample.status in (400, 422) and (adapted := target.dialect.adapted_to(message or "")):
            target.dialect, field = adapted
            target.notes.append(f"The server refuses the field {field}, so {_WITHOUT_FIELD[field]}.")
        elif sample.error == Fault.CONNECT or (300 <= (sample.status or 0) < 500 and sample.status != 429):
            raise InputError(f"{failure} {advice(sample.error, message)}")
        elif (tries := tries + 1) == _CHECK_TRIES or sample.error in (Fault.TIMEOUT, Fault.ENDLESS):
            raise RunError(f"{failure} {advice(sample.error, message)}")
        else:
            progress.say(f"{failure} Trying again.")


def _calibrate(target: Target, check: Sample) -> None:
    if check.tokens_from == "usage" and check.input_tokens:
        note = target.counting.calibrate(max(target.settings.profiles).input_tokens, check.input_tokens)
        target.notes += [note] if note else []
