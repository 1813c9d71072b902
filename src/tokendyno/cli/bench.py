import re
from typing import Annotated

import typer

import tokendyno
from tokendyno.cli import options
from tokendyno.cli.options import option
from tokendyno.cli.output import present_run

_NOT_PASSED_ON = ("context", "url", "no_report", "as_json")


def bench(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Argument(metavar="URL..", help="The server, such as http://localhost:8000, or its replicas.")
    ] = None,
    model: Annotated[str | None, option("NAME", "Default: the one that the server lists.")] = None,
    endpoint: Annotated[
        str | None, option("NAME", "chat (the default), completions, embeddings or transcriptions.")
    ] = None,
    profile: Annotated[
        list[str] | None,
        option(
            "P,..", "Tokens in and out: 1k1k (the default; k = 1024), 128000x8000, 512..2kx256, lognormal:1k:2kx256."
        ),
    ] = None,
    concurrency: Annotated[
        list[str] | None, option("N,..", "Levels, run in this order. Default: double from 1 to failures or a plateau.")
    ] = None,
    rate: Annotated[list[str] | None, option("R,..", "Arrivals a second. --concurrency is then a cap.")] = None,
    arrivals: Annotated[str | None, option("KIND", "poisson (the default), constant, or gamma for bursts.")] = None,
    burstiness: Annotated[str | None, option("F", "The shape of gamma gaps; lower is burstier. Default: 0.25.")] = None,
    ramp: Annotated[str | None, option("R..R", "One point whose rate changes evenly, as in 1..20.")] = None,
    find_max: Annotated[str | None, option("rate|concurrency", "Search for the highest load that meets --slo.")] = None,
    mix: Annotated[list[str] | None, option("CLASS,..", "Profiles at once, as in chat=1k1k@70,rag=8k256@30.")] = None,
    dataset: Annotated[str | None, option("FILE", "JSON Lines of prompts or chat messages, or ShareGPT.")] = None,
    output_tokens: Annotated[int | None, option("N", "Force every answer to a dataset to this length.")] = None,
    trace: Annotated[str | None, option("FILE", "Replay a trace in Azure's or Mooncake's format.")] = None,
    trace_speed: Annotated[list[str] | None, option("F,..", "Replay it this many times as fast. Default: 1.")] = None,
    max_length: Annotated[int | None, option("N", "Leave out a file's rows of over N tokens, in and out.")] = None,
    audio: Annotated[str | None, option("DIR", "Transcribe the clips in this folder.")] = None,
    batch: Annotated[int | None, option("N", "Inputs in each request for embeddings. Default: 1.")] = None,
    no_stream: Annotated[bool, typer.Option("--no-stream", help="Ask for each answer in one piece.")] = False,
    turns: Annotated[int | None, option("N", "Conversations of N turns, which carry the server's answers.")] = None,
    think_time: Annotated[str | None, option("TIME", "The pause before each later turn: 2s, or 1s..5s.")] = None,
    requests: Annotated[
        int | None, option("N", "Requests a point. Default: three a stream, or 60 s of arrivals; and 8 or more.")
    ] = None,
    min_requests: Annotated[int | None, option("N", "Raise that 8, to have enough for a percentile.")] = None,
    duration: Annotated[str | None, option("TIME", "Send for this long at each point, then drain: 30s, 5m.")] = None,
    warmup: Annotated[
        int | None,
        option("N", "Short, uncounted requests before each point. Default: one a stream. 0: no check either."),
    ] = None,
    repeats: Annotated[int | None, option("N", "Run each sweep this often, for confidence intervals.")] = None,
    slo: options.Slo = None,
    attainment: options.Attainment = None,
    tokenizer: Annotated[
        str | None,
        option("NAME|none", "A Hub name or folder; none approximates. Default: the model's, else the server's."),
    ] = None,
    seed: Annotated[int | None, option("N", "Send the prompts of an earlier run again. Default: a fresh seed.")] = None,
    shared_prefix: Annotated[int | None, option("N", "Begin every prompt with the same N tokens.")] = None,
    prefix_hit_rate: Annotated[str | None, option("SHARE", "Only this share of the prompts begin so.")] = None,
    prefix_groups: Annotated[int | None, option("N", "Use N different shared prefixes. Default: 1.")] = None,
    template_on_top: Annotated[
        bool, typer.Option("--template-on-top", help="Input lengths leave out what the server adds.")
    ] = False,
    balance: Annotated[
        str | None, option("KIND", "Over several URLs: round-robin (the default) or least-busy.")
    ] = None,
    score: options.Score = None,
    reference: options.Reference = None,
    accuracy_target: options.AccuracyTarget = None,
    flush_cache: Annotated[
        bool, typer.Option("--flush-cache", help="Empty the prefix cache before each point.")
    ] = False,
    metrics_url: Annotated[list[str] | None, option("URL,..", "Engines to read metrics from, behind a router.")] = None,
    gpu_metrics: Annotated[
        list[str] | None, option("nvml|none|URL,..", "GPU sensors, or DCGM exporters. Default: a local server's.")
    ] = None,
    gpu_ids: Annotated[list[str] | None, option("N,..", "The server's GPUs among those. Default: all.")] = None,
    facts: options.Facts = None,
    timeout: Annotated[str | None, option("TIME", "Fail a stream that is silent for this long. Default: 300s.")] = None,
    max_time: Annotated[str | None, option("TIME", "End the whole run within this time.")] = None,
    max_tokens_total: Annotated[int | None, option("N", "Spend at most N tokens, in and out, on the run.")] = None,
    workers: Annotated[int | None, option("N", "Processes that send load. Default: as many as it needs.")] = None,
    ray: Annotated[str | None, option("ADDRESS", "Run the workers on this Ray cluster: HOST:PORT, or auto.")] = None,
    api_key: Annotated[str | None, option("KEY", "A bearer key. Default: OPENAI_API_KEY.")] = None,
    headers: Annotated[list[str] | None, option("'NAME: VALUE'", "An extra header. Repeatable.", "--header")] = None,
    extra_body: Annotated[str | None, option("JSON", "Extra fields for each request; null removes one.")] = None,
    ca_cert: Annotated[str | None, option("FILE", "Trust this certificate authority for HTTPS.")] = None,
    insecure: Annotated[bool, typer.Option("--insecure", help="Do not verify the server's certificate.")] = False,
    no_proxy: Annotated[bool, typer.Option("--no-proxy", help="Ignore HTTP_PROXY and HTTPS_PROXY.")] = False,
    save_text: Annotated[bool, typer.Option("--save-text", help="Store prompts and answers too.")] = False,
    out: options.Out = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue a run: --resume DIR, or with --out DIR.")] = False,
    no_report: Annotated[bool, typer.Option("--no-report", help="Leave out report.html.")] = False,
    as_json: options.Json = False,
) -> None:
    """Sweep a server through levels of concurrency or arrival rate, and save the run."""
    # A switch that is off counts as not given, so that a resumed run keeps its own.
    given = {name: value for name, value in locals().items() if value is not False and name not in _NOT_PASSED_ON}
    words = [word for word in (url, *context.args) if word]
    if resume and not out and words and "://" not in words[-1]:  # as in: bench URL --resume DIR
        given["out"] = words.pop()
    if any(not re.search(r":|\.\w+\.", word) for word in words[1:]):
        raise typer.BadParameter("give one URL a replica, and lists without spaces, as in --concurrency 1,8,64.")
    given |= {"slo": ",".join(slo) if slo else None, "report": not no_report}
    present_run(lambda: tokendyno.bench(words or None, **given, progress=True), as_json)
