"""The demo, which takes as long as a user waits for it."""

from pathlib import Path

from support.command import run, strict_json

POINT_KEYS = """concurrency rate completed failed duration_s input_tokens_total output_tokens_total output_tps
    request_rps goodput_rps ttft_ms ttfv_ms tpot_ms itl_ms e2e_ms lag_ms"""


def test_the_demo_sweeps_and_labels_everything_simulated(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "socks5://unusable")
    demo = run("demo", "--json", "--out=demo")
    sweeps = strict_json(demo.stdout)["sweeps"]
    assert (demo.returncode, [sweep["origin"] for sweep in sweeps]) == (0, ["simulated"] * 2)
    for sweep in sweeps:
        assert sweep["setup"].keys() >= {"model", "engine", "gpus", "tp"}
        assert sweep["points"][0].keys() >= set(POINT_KEYS.split())
        assert sweep["points"][0]["ttft_ms"].keys() == {"mean", "std", "p50", "p90", "p95", "p99"}
        assert sweep["peak"].keys() >= {"concurrency", "output_tps", "output_tps_per_gpu", "output_tps_per_active_b"}
        assert sweep["best_goodput"].keys() >= {"concurrency", "goodput_rps"}
        assert sweep["findings"][0].keys() >= {"code", "concurrency", "rate", "message"}
    assert strict_json(run("show", "demo", "--json").stdout)["sweeps"] == sweeps
    assert "Simulated, not measured" in Path("demo/report.html").read_text()
    shown = run("show", "demo").stdout
    assert shown.count("(simulated)") >= 4
    for sweep in sweeps:
        assert f"{sweep['peak']['output_tps']:,.0f} tok/s at concurrency {sweep['peak']['concurrency']}" in shown
