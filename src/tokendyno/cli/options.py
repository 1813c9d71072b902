"""Options that several commands share."""

from typing import Annotated, Any

import typer


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]
Out = Annotated[str | None, option("DIR", "The run folder, new or empty. Default: runs/DATE-TIME-MODEL.", "--out")]
Slo = Annotated[
    list[str] | None,
    option("LIMITS", "Latency limits, in quotes: 'ttft<500ms,tpot<50ms' for each request, or 'p99:ttft<2s'.", "--slo"),
]
Attainment = Annotated[
    str | None, option("SHARE", "The share of requests that must meet the SLO. Default: 99%.", "--attainment")
]
Facts = Annotated[
    list[str] | None,
    option("KEY=VALUE", "A fact about the setup, such as gpus=8 or active_params_b=37. Repeatable.", "--set"),
]
