import typer

from tokendyno.cli.output import reporting_errors


def vllm_bench(context: typer.Context) -> None:
    """Take the flags of `vllm bench serve`, and write its console block and result JSON."""
    from tokendyno.vllm_bench.run import run_vllm_bench

    with reporting_errors():
        run_vllm_bench(context.args)
