from pathlib import Path
from typing import Annotated

import typer

import tokendyno
from tokendyno.cli import options
from tokendyno.cli.options import option
from tokendyno.cli.output import present_run


def run(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server, such as http://localhost:8000.")],
    scenario: Annotated[
        list[str] | None, option("NAME,..", "Offline, Server, Interactive or SingleStream. Default: the first two.")
    ] = None,
    benchmark: Annotated[str | None, option("MODEL", "Take this MLPerf model's limits, such as llama3.1-8b.")] = None,
    slo: Annotated[str | None, option("LIMITS", "Or your own p99 limits, as in 'ttft<2s,tpot<80ms'.")] = None,
    rate: Annotated[list[str] | None, option("R,..", "Server's target rates. Default: search for the highest.")] = None,
    duration: Annotated[str | None, option("TIME", "The least for each run. Default: 600s, as in the rules.")] = None,
    requests: Annotated[int | None, option("N", "The least for each run. Default: 662 for Server.")] = None,
    concurrency: Annotated[int | None, option("N", "The most requests in flight for Offline. Default: 256.")] = None,
    model: Annotated[str | None, option("NAME", "As for bench, like all that follow.")] = None,
    endpoint: Annotated[str | None, option("chat|completions", "")] = None,
    profile: Annotated[str | None, option("P", "")] = None,
    dataset: Annotated[str | None, option("FILE", "")] = None,
    output_tokens: Annotated[int | None, option("N", "")] = None,
    score: options.Score = None,
    reference: options.Reference = None,
    accuracy_target: options.AccuracyTarget = None,
    tokenizer: Annotated[str | None, option("NAME|none", "")] = None,
    warmup: Annotated[int | None, option("N", "")] = None,
    seed: Annotated[int | None, option("N", "")] = None,
    timeout: Annotated[str | None, option("TIME", "")] = None,
    facts: options.Facts = None,
    api_key: Annotated[str | None, option("KEY", "")] = None,
    headers: Annotated[list[str] | None, option("'NAME: VALUE'", "", "--header")] = None,
    extra_body: Annotated[str | None, option("JSON", "")] = None,
    ca_cert: Annotated[str | None, option("FILE", "")] = None,
    insecure: Annotated[bool, typer.Option("--insecure")] = False,
    no_proxy: Annotated[bool, typer.Option("--no-proxy")] = False,
    out: options.Out = None,
    no_report: Annotated[bool, typer.Option("--no-report")] = False,
    as_json: options.Json = False,
) -> None:
    """Drive an endpoint with MLPerf's LoadGen, and get its verdict. This gives no official result."""
    given = {name: value for name, value in locals().items() if name not in ("out", "no_report", "as_json")}

    def measure() -> "tokendyno.Results":
        from contextlib import closing

        from tokendyno.mlperf.running import run_loadgen
        from tokendyno.report.progress import StderrProgress

        with closing(StderrProgress()) as progress:
            return run_loadgen(given, Path(out) if out else None, not no_report, progress)

    present_run(measure, as_json)
