"""Everything before the first point, so that a bad setting fails in the first seconds."""

import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec.structs import replace

from tokendyno.core.errors import InputError, RunError
from tokendyno.core.progress import Progress, Status
from tokendyno.core.quantities import Profile
from tokendyno.core.samples import Fault, Sample
from tokendyno.core.setup import Setup, merge_setup, number_fact
from tokendyno.measure.advice import advice
from tokendyno.measure.counting import Counting, choose_counting
from tokendyno.measure.discovery import discover
from tokendyno.measure.server_gauges import find_gauges
from tokendyno.measure.settings import Settings
from tokendyno.measure.side_channel import SideChannel
from tokendyno.measure.target import Batch, Target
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
    with closing(SideChannel(route, settings.secrets)) as channel:
        server = discover(channel, settings.model)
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
            _check_by_requests(target, resumes, progress)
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


def _check_by_requests(target: Target, resumes: int, progress: Progress) -> None:
    """One request, with the longest prompt. More follow only where it leaves a doubt."""
    settings, counting = target.settings, target.counting

    def written_and_counted(profile: Profile) -> tuple[int, int] | None:
        check = _first_success(target, profile, resumes, progress)
        counted = check.input_tokens if check.tokens_from == "usage" else None
        return (counting.text_tokens_for(profile.input_tokens), counted) if counted else None

    longest = max(settings.profiles)
    if first := written_and_counted(longest):
        half = longest._replace(input_tokens=longest.input_tokens // 2 + 1)
        second = written_and_counted(half) if counting.needs_second_count(*first) else None
        target.notes += counting.calibrate(first, second)
        if (counting.template_tokens or 0) >= min(settings.profiles).input_tokens:
            target.notes.append(
                f"The server seems to add {counting.template_tokens} tokens to each prompt, which leaves no room in "
                f"{min(settings.profiles)}. Use a longer --profile, or --endpoint completions."
            )
    largest = max(settings.profiles, key=sum)
    # The first profile fails soon enough by itself.
    if largest != settings.profiles[0] and not number_fact(target.setup, "context_length"):
        batch = Batch(largest, 1, 1, key=[0, target.checks_sent, resumes], warming_up=True, hang_up_after_s=2)
        target.checks_sent += 1
        for sample in target.send(batch)[0].samples:
            if sample.error and sample.status in (400, 413, 422):
                fix = advice(sample.error, sample.error_message)
                raise InputError(f"The server refuses the profile {largest}: {sample.error_message}. {fix}")


def _first_success(target: Target, profile: Profile, resumes: int, progress: Progress) -> Sample:
    """Asks for a short answer. Goes on without optional fields that the server refuses."""
    tries, waiting = 0, Status(label="The check request", completed=0, failed=0)
    while True:
        batch = Batch(profile, 1, 1, key=[0, target.checks_sent, resumes], warming_up=True)
        samples = target.send(batch, lambda _: progress.update(waiting))[0].samples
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
