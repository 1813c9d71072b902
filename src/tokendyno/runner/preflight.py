"""Everything before the first point, so that a bad setting fails in the first seconds."""

import ipaddress
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace as changed

from tokendyno.client.load_client import LoadClient
from tokendyno.client.request_factory import RequestFactory
from tokendyno.client.workers.hosts import ThisHost
from tokendyno.client.workers.pool import WorkerPool
from tokendyno.client.workers.ray_hosts import RayHosts
from tokendyno.config.settings import Settings
from tokendyno.core.errors import InputError
from tokendyno.core.progress import Progress
from tokendyno.core.setup import merge_setup, number_fact
from tokendyno.runner.context import RunContext, RunState
from tokendyno.runner.control import TooLong
from tokendyno.runner.doubling import raise_open_file_limit
from tokendyno.runner.image_check import check_images, notes_on_images
from tokendyno.runner.probes import probe_server
from tokendyno.runner.sessions import notes_on_sessions
from tokendyno.server.backends import find_backends
from tokendyno.server.discovery import ServerInfo, discover
from tokendyno.server.engine_facts import ollama_context
from tokendyno.server.http import ServerHttp
from tokendyno.server.replicas import as_one, with_workers, without_totals
from tokendyno.server.routing import route_to
from tokendyno.server.token_counter import TokenCounter, choose_token_counter
from tokendyno.telemetry.engine_pages import EnginePages
from tokendyno.telemetry.sensors import find_sensors, is_local
from tokendyno.wire.budget import Budget
from tokendyno.wire.endpoints.base import Endpoint
from tokendyno.wire.route import Route, Url
from tokendyno.workload.agents.synthetic import SyntheticAgents
from tokendyno.workload.agents.trace import SessionTrace
from tokendyno.workload.dataset.prompts import Dataset
from tokendyno.workload.dataset.recorded import RecordedConversations
from tokendyno.workload.rerank import RerankDataset
from tokendyno.workload.source import SessionSource, Source
from tokendyno.workload.tokenizer import Tokenizer
from tokendyno.workload.trace import Trace


@contextmanager
def prepared_context(
    settings: Settings, sources: Sequence[Source], seed: int, resumes: int, budget: Budget, progress: Progress
) -> Iterator[RunContext]:
    deadline_s = settings.max_time_s and time.monotonic() + settings.max_time_s
    most_streams = raise_open_file_limit(settings.load, sources[0], len(settings.urls))
    routes = [route_to(url, settings) for url in settings.urls]
    with ExitStack() as stack:
        channels = [stack.enter_context(closing(ServerHttp(route, settings.secrets))) for route in routes]

        def keyless_channel(url: Url) -> ServerHttp:
            route = route_to(url, changed(settings, api_key=None, headers={}))
            return stack.enter_context(closing(ServerHttp(route, settings.secrets)))

        mixed = [share.name for share in settings.model_mix]
        front = as_one([discover(channel, settings.model, mixed) for channel in channels], settings.urls)
        backends = find_backends(
            front, all(map(is_local, routes)), settings.telemetry.metrics_urls, keyless_channel, settings.pools_by_url
        )
        server = with_workers(front, backends)
        for source in sources:
            _check_context(source, server)
            _check_budget(source, settings, budget)
        engines = EnginePages(channels, server, backends, settings.workload.endpoint_type.generates)
        if engines.alternating:
            server = without_totals(server)
        sensors, notes_on_gpus = find_sensors(settings, routes, backends, engines, keyless_channel)
        proxies = dict.fromkeys(route.proxy.origin for route in routes if route.proxy)
        notes = [*server.notes, *(f"Requests go through the proxy {origin}." for origin in proxies), *notes_on_gpus]
        worker_channels = [worker.channel for worker in backends.workers]
        factory = RequestFactory(
            settings=settings,
            seed=seed,
            endpoint=_endpoint(settings, front, server, notes),
            token_counter=choose_token_counter(settings, server, channels[:1] + worker_channels[:1], notes),
        )
        client = LoadClient(
            settings=settings,
            routes=routes,
            factory=factory,
            pool=stack.enter_context(closing(_pool(settings, routes))),
            sensors=sensors,
            budget=budget,
            deadline_s=deadline_s,
            most_streams=most_streams,
            may_hide_reasoning=factory.endpoint.takes_chat and server.setup.get("reasoning_parser") != "none",
            secrets=[secret for channel in channels for secret in channel.secrets],
        )
        context = RunContext(
            settings=settings,
            server=server,
            channels=channels,
            setup=merge_setup(server.setup, sensors.facts, settings.facts),
            client=client,
            state=RunState(notes=notes),
        )
        _check_room_for_text(settings, factory.token_counter)
        if isinstance(sources[0], Dataset | RecordedConversations):
            sources[0].check_lengths(factory.token_counter, _context_of(server))
        notes += _notes_on_file(sources[0])
        notes += settings.workload.notes
        if isinstance(sources[0], SessionTrace | SyntheticAgents):
            notes += sources[0].notes_for(factory.token_counter)
        notes += notes_on_sessions(sources[0], settings)
        notes += notes_on_images(context, sources[0])
        if settings.warmup != 0:
            each = (
                f"{len(routes)} URLs with one request each"
                if len(routes) > 1
                else f"{settings.urls[0]} with one request"
            )
            progress.say(f"Checking {server.model} at {each}")
            with engines.around_check():
                probe_server(context, sources, resumes, progress)
            _learn_ollamas_context(context, sources)
            check_images(context, sources, _context_of(server), resumes, progress)
        notes += engines.notes
        notes += [_note_on_timeouts(channel) for channel in channels + worker_channels if channel.unanswered]
        _unload_idle_tokenizer(factory, sources)
        yield context


def _unload_idle_tokenizer(factory: RequestFactory, sources: Sequence[Source]) -> None:
    """If an answer has to be counted after all, that is done when its point is over."""
    tokenizer = factory.token_counter.tokenizer
    if isinstance(tokenizer, Tokenizer) and not any(map(factory.needs_tokenizer, sources)):
        tokenizer.unload()


def _pool(settings: Settings, routes: Sequence[Route]) -> WorkerPool:
    if settings.ray:
        return WorkerPool(RayHosts(settings.ray), settings.workers, remote=True)
    here = any(ipaddress.ip_address(route.address[0]).is_loopback for route in routes)
    return WorkerPool(ThisHost(shared_with_server=here), settings.workers, remote=False)


def _endpoint(settings: Settings, front: ServerInfo, server: ServerInfo, notes: list[str]) -> Endpoint:
    workload = settings.workload
    endpoint = workload.endpoint_type.create(server.model, settings.extra_body, workload.streamed)
    names = [server.model, *(share.name for share in settings.model_mix)]
    if (server.engine, workload.endpoint) == ("sglang", "responses") and any(":" in name for name in names):
        notes.append("SGLang's Responses API may answer without the adapter that is named. Use --endpoint chat.")
    sent_before = settings.seed is not None or workload.dataset
    if not sent_before or not endpoint.generates:
        return endpoint
    has_pools = bool(server.setup.get("prefill_workers"))
    if front.router and server.engine == "sglang" and (has_pools or workload.endpoint == "chat"):
        notes.append(
            "SGLang's router drops cache_salt from these requests, so prompts of an earlier run may be served from "
            "the cache. --flush-cache prevents that."
        )
    elif _takes_cache_salt(settings, front, server):
        return endpoint.with_optional(cache_salt=uuid.uuid4().hex)
    return endpoint


def _takes_cache_salt(settings: Settings, front: ServerInfo, server: ServerInfo) -> bool:
    """Where a server may refuse the field, it is sent only if a check request can find that out."""
    checked = settings.warmup != 0
    if server.engine == "tensorrt-llm":
        return checked and settings.workload.endpoint == "chat"
    return server.engine in ("vllm", "sglang") and (checked or front.engine == server.engine)


def _note_on_timeouts(channel: ServerHttp) -> str:
    routes = " or ".join(channel.unanswered)
    if channel.responsive:
        return f"{channel.url} did not answer {routes} in time, so what that route gives is not recorded."
    return f"{channel.url} did not answer {routes} in time, so it was not asked for more settings or for metrics."


def _learn_ollamas_context(context: RunContext, sources: Sequence[Source]) -> None:
    """The check request has loaded the model. Ollama would cut a longer prompt, and report no error."""
    server = context.server
    if server.engine != "ollama" or _context_of(server):
        return
    if context_length := ollama_context(context.channels[0], server.model):
        server.setup["context_length"] = context_length
        context.setup.setdefault("context_length", context_length)
        for source in sources:
            _check_context(source, server)


def _check_budget(source: Source, settings: Settings, budget: Budget) -> None:
    if not (source.longest and budget.limit):
        return
    needed = sum(source.longest) * (1 if settings.warmup == 0 else 2)
    if images := settings.workload.images:
        needed += images.most_tokens * (settings.workload.turns or 1) * (1 if settings.warmup == 0 else 2)
    if needed > budget.limit:
        raise InputError(f"--max-tokens-total leaves no room for one request. Give {needed:,} or more.")


def _context_of(server: ServerInfo) -> int:
    limits = [number_fact(server.setup, "context_length"), server.max_request_tokens]
    return int(min(filter(None, limits), default=0))


def _check_context(source: Source, server: ServerInfo) -> None:
    if not source.longest:
        return
    limit, needed, prompt = _context_of(server), sum(source.longest), source.longest.input_tokens
    if limit and needed > limit:
        allows = f"{needed:,} tokens of context, and the server allows {limit:,} a request"
        if limit < (number_fact(server.setup, "context_length") or 0):
            allows += " (less than its stated context, because of the size of its KV cache or of its draft tokens)"
    elif server.max_input_tokens and prompt > server.max_input_tokens:
        limit = server.max_input_tokens
        allows = f"{prompt:,} input tokens, and the server allows {limit:,} a prompt"
    else:
        return
    if isinstance(source, Trace):
        raise InputError(
            f"{source.file}, line {source.longest_line}: it needs {allows}. Leave out such rows with "
            f"--max-length {limit}, or raise the server's limit."
        )
    if isinstance(source, SessionTrace | SyntheticAgents):
        name = source.workload.name
        raise TooLong(f"The longest request of {name} needs {allows}. {source.how_to_fit(limit)}", name)
    if isinstance(source, SessionSource):
        raise TooLong(
            f"The longest request of {source.workload.name} needs {allows}. Cut the sessions with --max-length "
            f"{limit}, or raise the server's limit.",
            source.workload.name,
        )
    raise TooLong(
        f"The profile {source.workload.name} needs {'' if source.workload.lengths == 'fixed' else 'up to '}{allows}. "
        f"Use a shorter one, such as --profile {limit // 2}x{limit // 4}, or raise the server's limit.",
        source.workload.name,
    )


def _check_room_for_text(settings: Settings, token_counter: TokenCounter) -> None:
    workload = settings.workload
    shortest = min(workload.shapes, key=lambda shape: shape.mean, default=None)
    prefix = 0 if workload.prefix_on_top else workload.shared_prefix
    taken = (0 if workload.template_on_top else token_counter.template_tokens or 0) + prefix
    if shortest and shortest.input.mean <= taken:
        raise InputError(
            f"The chat template{' and --shared-prefix take' if prefix else ' takes'} {taken} of the "
            f"{shortest.input.mean} input tokens of {shortest}. Use a longer --profile, or --endpoint completions."
        )


def _notes_on_file(source: Source) -> Iterator[str]:
    if isinstance(source, Trace | Dataset | RecordedConversations | RerankDataset):
        yield from source.notes()
