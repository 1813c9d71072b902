from typing import Annotated

import typer

import tokendyno
from tokendyno.cli import options
from tokendyno.cli.options import option
from tokendyno.cli.output import present_run


def bench(
    context: typer.Context,
    url: Annotated[str | None, typer.Argument(metavar="URL", help="The server, such as http://localhost:8000.")] = None,
    model: Annotated[str | None, option("NAME", "Default: the one that the server lists.")] = None,
    endpoint: Annotated[str | None, option("chat|completions", "Default: chat.")] = None,
    profile: Annotated[
        list[str] | None, option("P,..", "Tokens in and out: 1k1k (the default; k = 1024), or 128000x8000.")
    ] = None,
    concurrency: Annotated[
        list[str] | None, option("N,..", "Levels, run in this order. Default: double from 1 to failures or a plateau.")
    ] = None,
    requests: Annotated[int | None, option("N", "Requests a point. Default: three a stream, and 8 or more.")] = None,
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
    facts: options.Facts = None,
    timeout: Annotated[str | None, option("TIME", "Fail a stream that is silent for this long. Default: 300s.")] = None,
    max_time: Annotated[str | None, option("TIME", "End the whole run within this time.")] = None,
    workers: Annotated[int | None, option("N", "Client processes. Only 1 is supported.")] = None,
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
    """Sweep a server through levels of concurrency, and save the run."""
    folder = context.args[0] if context.args else None  # as in: bench URL --resume DIR
    if len(context.args) > resume:
        raise typer.BadParameter("give one URL, and lists without spaces, as in --concurrency 1,8,64.")
    if resume and url and not (folder or out) and "://" not in url:
        url, folder = None, url
    present_run(
        lambda: tokendyno.bench(
            url,
            model=model,
            endpoint=endpoint,
            profile=profile,
            concurrency=concurrency,
            requests=requests,
            min_requests=min_requests,
            duration=duration,
            warmup=warmup,
            repeats=repeats,
            slo=",".join(slo) if slo else None,
            attainment=attainment,
            tokenizer=tokenizer,
            seed=seed,
            shared_prefix=shared_prefix,
            facts=facts,
            timeout=timeout,
            max_time=max_time,
            workers=workers,
            api_key=api_key,
            headers=headers,
            extra_body=extra_body,
            ca_cert=ca_cert,
            insecure=insecure or None,
            no_proxy=no_proxy or None,
            save_text=save_text or None,
            out=folder or out,
            resume=resume,
            report=not no_report,
            progress=True,
        ),
        as_json,
    )
