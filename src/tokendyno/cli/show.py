from typing import Annotated

import typer

import tokendyno
from tokendyno.cli import options
from tokendyno.cli.output import present


def show(
    paths: Annotated[list[str], typer.Argument(metavar="PATH..", help="Run folders, or folders that hold some.")],
    slo: options.Slo = None,
    attainment: options.Attainment = None,
    facts: options.Facts = None,
    as_json: options.Json = False,
) -> None:
    """Show saved runs again, under another SLO if you like."""
    limits = ",".join(slo) if slo else None
    present(lambda: tokendyno.load(*paths, slo=limits, attainment=attainment, facts=facts or ()), as_json)
