"""MLPerf Inference's p99 latency limits.

Source: mlcommons/inference at b66003e1, `loadgen/mlperf.conf` and the submission checker's `constants.py`.
"""

from typing import NamedTuple

ROUNDS = ("v5.0", "v5.1", "v6.0", "v6.1")


class LatencyLimits(NamedTuple):
    model: str
    scenario: str
    first_round: str
    last_round: str
    p99_ms: dict[str, float]  # by SLO metric

    @property
    def rounds(self) -> tuple[str, ...]:
        return ROUNDS[ROUNDS.index(self.first_round) : ROUNDS.index(self.last_round) + 1]


LATENCY_LIMITS = (
    LatencyLimits("llama2-70b", "server", "v5.0", "v6.1", {"ttft": 2000, "tpot": 200}),
    LatencyLimits("llama2-70b", "interactive", "v5.0", "v6.1", {"ttft": 450, "tpot": 40}),
    LatencyLimits("mixtral-8x7b", "server", "v5.0", "v6.0", {"ttft": 2000, "tpot": 200}),
    LatencyLimits("llama3.1-405b", "server", "v5.0", "v6.0", {"ttft": 6000, "tpot": 175}),
    LatencyLimits("llama3.1-405b", "interactive", "v5.1", "v6.0", {"ttft": 4500, "tpot": 80}),
    LatencyLimits("llama3.1-8b", "server", "v5.1", "v6.1", {"ttft": 2000, "tpot": 100}),
    LatencyLimits("llama3.1-8b", "interactive", "v5.1", "v6.1", {"ttft": 500, "tpot": 30}),
    LatencyLimits("deepseek-r1", "server", "v5.1", "v6.1", {"ttft": 2000, "tpot": 80}),
    LatencyLimits("deepseek-r1", "interactive", "v6.0", "v6.1", {"ttft": 1500, "tpot": 15}),
    LatencyLimits("gpt-oss-120b", "server", "v6.0", "v6.1", {"ttft": 3000, "tpot": 80}),
    # The rules' text says 20 ms. The checker, which decides, says 15.
    LatencyLimits("gpt-oss-120b", "interactive", "v6.0", "v6.1", {"ttft": 2000, "tpot": 15}),
    LatencyLimits("gptj", "server", "v5.0", "v5.0", {"e2e": 20_000}),
    LatencyLimits("qwen3-vl-235b-a22b", "server", "v6.0", "v6.1", {"e2e": 12_000}),
    LatencyLimits("qwen3-vl-235b-a22b", "interactive", "v6.1", "v6.1", {"e2e": 1500}),
)
