from typing import Annotated

import typer

from tokendyno.cli.options import option
from tokendyno.cli.output import reporting_errors


def sim(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS")] = "127.0.0.1",
    max_batch: Annotated[int, typer.Option(min=1, metavar="N", help="Requests that run at once.")] = 256,
    kv_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="Tokens that the KV cache holds.")] = 1_000_000,
    context: Annotated[int, typer.Option(min=1, metavar="N", help="The longest request, in and out.")] = 262_144,
    speed: Annotated[float, typer.Option(metavar="F", help="Run this many times as fast.")] = 1.0,
    reasoning_tokens: Annotated[int, typer.Option(min=0, metavar="N", help="Tokens of thinking an answer.")] = 0,
    reasoning_style: Annotated[str, typer.Option(metavar="field|inline|hidden", help="How it is sent.")] = "field",
    fault: Annotated[
        list[str] | None, option("KIND=SHARE", "Break a share of requests: http, error, cut, stall or malformed.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides which requests break.")] = 0,
    load_time: Annotated[float, typer.Option(min=0, metavar="S", help="Seconds before it can generate.")] = 0,
    crash_at: Annotated[int | None, option("N", "Exit once it holds this many requests.")] = None,
    hang_at: Annotated[int | None, option("N", "Stop generating once it holds this many requests.")] = None,
    until_eof: Annotated[bool, typer.Option("--until-eof", hidden=True)] = False,
) -> None:
    """Serve a simulated engine with an OpenAI-style API."""
    from tokendyno.sim.config import SimConfig, parse_faults
    from tokendyno.sim.server import serve

    def announce(bound_port: int) -> None:
        print(f"Simulated engine at http://{f'[{host}]' if ':' in host else host}:{bound_port}", flush=True)

    with reporting_errors():
        config = SimConfig(
            speed=speed,
            max_batch=max_batch,
            kv_tokens=kv_tokens,
            context=context,
            reasoning_tokens=reasoning_tokens,
            reasoning_style=reasoning_style,
            faults=parse_faults(fault or []),
            seed=seed,
            load_time_s=load_time,
            crash_at=crash_at,
            hang_at=hang_at,
        )
        serve(config, host, port, announce, until_eof)
