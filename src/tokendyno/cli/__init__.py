"""The command line: one thin file a command."""

import os
import sys
from typing import Annotated

import typer

from tokendyno._version import __version__
from tokendyno.cli.bench import EXAMPLES, bench
from tokendyno.cli.bench_flags import GroupedHelp
from tokendyno.cli.compare import compare
from tokendyno.cli.cost import cost
from tokendyno.cli.demo import demo
from tokendyno.cli.export import export
from tokendyno.cli.history import history
from tokendyno.cli.mlperf import mlperf
from tokendyno.cli.plan import plan
from tokendyno.cli.predict import predict
from tokendyno.cli.process import guarded_output, interrupt_on_signals
from tokendyno.cli.rank import rank
from tokendyno.cli.report import report
from tokendyno.cli.show import show
from tokendyno.cli.sim import sim
from tokendyno.cli.study import study
from tokendyno.cli.tune import tune
from tokendyno.cli.vllm_bench import vllm_bench
from tokendyno.core.memory import load_less

# Plain help starts faster, and Rich tracebacks would show local variables, which hold keys.
app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command(cls=GroupedHelp, epilog=EXAMPLES, context_settings={"allow_extra_args": True})(bench)
for command in (study, tune, show, rank, compare, history, cost, predict, report, export, demo, sim):
    app.command()(command)
app.add_typer(plan, name="plan")
app.add_typer(mlperf, name="mlperf")
# It parses its flags as vLLM does: with prefixes, underscores and lists.
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)(
    vllm_bench
)


def _print_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:  # shell completion parses the flags too
        print(f"tokendyno {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """A dynamometer for LLM inference: how fast a server is, where to run it, and how far to trust the figures."""


def _drop_flags(commands: typer.Typer, keep: str) -> None:
    """Typer builds every command's flags at start-up, though a command or the list of them needs few or none."""
    for registered in commands.registered_commands:
        assert registered.callback
        if registered.callback.__name__ == keep:
            continue

        def without_flags() -> None: ...

        without_flags.__name__ = registered.callback.__name__
        without_flags.__doc__ = registered.callback.__doc__
        registered.callback = without_flags


def main() -> None:
    if sys.argv[1:] in (["--help"], ["-h"]) or sys.argv[1:2] == ["bench"]:
        for commands in (app, plan, mlperf):
            _drop_flags(commands, keep=sys.argv[1])
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, on cores that the server may need
    load_less()
    interrupt_on_signals()
    with guarded_output():
        app(prog_name="tokendyno")
