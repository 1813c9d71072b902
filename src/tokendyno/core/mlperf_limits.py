"""MLPerf Inference's latency limits and accuracy thresholds, with the rounds that they hold for.

Source: mlcommons/inference at b66003e1, `loadgen/mlperf.conf` and the submission checker's `constants.py`. Those of
models that generate no text are from that file as of v6.0.
"""

import re
from typing import NamedTuple

SOURCE = "mlcommons/inference b66003e1: loadgen/mlperf.conf and submission_checker/constants.py"
LENGTH_TOLERANCE = 0.1  # shorter answers would be faster, and may score no worse
LEAST_DURATION_S = 600
ROUNDS = ("v5.0", "v5.1", "v6.0", "v6.1")


class LatencyLimits(NamedTuple):
    model: str
    scenario: str
    first_round: str
    last_round: str
    p99_ms: dict[str, float]  # by SLO metric

    @property
    def rounds(self) -> tuple[str, ...]:
        return _between(self.first_round, self.last_round)


def _between(first: str, last: str) -> tuple[str, ...]:
    return ROUNDS[ROUNDS.index(first) : ROUNDS.index(last) + 1]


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
# Of models that generate no text, and so have no preset for an SLO.
OTHER_LATENCY_LIMITS = (
    LatencyLimits("resnet", "server", "v5.0", "v5.0", {"e2e": 15}),
    LatencyLimits("retinanet", "server", "v5.0", "v5.1", {"e2e": 100}),
    LatencyLimits("dlrm-v2", "server", "v5.0", "v5.1", {"e2e": 60}),
    LatencyLimits("stable-diffusion-xl", "server", "v5.0", "v5.1", {"e2e": 20_000}),
)
SAMPLES = {
    **{"llama2-70b": 24_576, "mixtral-8x7b": 15_000, "llama3.1-405b": 8313, "llama3.1-8b": 13_368},
    **{"deepseek-r1": 4388, "gpt-oss-120b": 6396, "gptj": 13_368, "qwen3-vl-235b-a22b": 48_289},
}
# Their result is tokens a second, whatever a summary calls it.
TOKEN_MODELS = frozenset([*SAMPLES, "llama3.1-8b-edge", "whisper"]) - {"qwen3-vl-235b-a22b"}


class Reference(NamedTuple):
    """A score must reach 99% of its reference, or the share in the model's name. `bounds` are absolute."""

    first_round: str
    last_round: str
    scores: dict[str, float]
    bounds: dict[str, tuple[float, float | None]] = {}  # noqa: RUF012  # never changed

    @property
    def rounds(self) -> tuple[str, ...]:
        return _between(self.first_round, self.last_round)


def _length(name: str, reference: float) -> dict[str, tuple[float, float | None]]:
    return {name: ((1 - LENGTH_TOLERANCE) * reference, (1 + LENGTH_TOLERANCE) * reference)}


def _rouge(*scores: float) -> dict[str, float]:
    return dict(zip(("rouge1", "rouge2", "rougel", "rougelsum"), scores, strict=False))


_TOKENS = "tokens_per_sample"
REFERENCES = {
    "llama2-70b": Reference("v5.0", "v6.1", _rouge(44.4312, 22.0352, 28.6162), _length(_TOKENS, 294.45)),
    "mixtral-8x7b": Reference(
        "v5.0",
        "v6.0",
        _rouge(45.5989, 23.3526, 30.4608) | {"gsm8k_accuracy": 73.66, "mbxp_accuracy": 60.16},
        {_TOKENS: (0.9 * 144.84, 1.1 * 145.9)},
    ),
    "llama3.1-405b": Reference("v5.0", "v6.0", {"rougel": 21.6666, "exact_match": 90.1335}, _length(_TOKENS, 684.68)),
    "llama3.1-8b": Reference("v5.1", "v6.1", _rouge(38.7792, 15.9075, 24.4957, 35.793), _length("gen_len", 8_167_644)),
    "llama3.1-8b-edge": Reference(
        "v5.1", "v6.1", _rouge(39.06, 16.1147, 24.6375, 36.124), _length("gen_len", 3_051_113)
    ),
    # The rules' text says 81.9132. The checker, which decides, says this.
    "deepseek-r1": Reference("v5.1", "v6.1", {"exact_match": 81.3582}, _length(_TOKENS, 3886.2274)),
    "gpt-oss-120b": Reference("v6.0", "v6.1", {"exact_match": 83.13}),
    "gptj": Reference("v5.0", "v5.0", _rouge(42.9865, 20.1235, 29.9881), {"gen_len": (0.9 * 4_016_878, None)}),
    "qwen3-vl-235b-a22b": Reference("v6.0", "v6.1", {"f1_hierarchical": 0.7903}),
    "qwen3.6-27b": Reference("v6.1", "v6.1", {"accuracy": 86.23}),
    "whisper": Reference("v5.1", "v6.1", {"accuracy": 97.9329}),
    "e2e-rag-qna": Reference("v6.1", "v6.1", {}, {"e2e_accuracy": (33.95, None)}),
    "e2e-rag-db": Reference("v6.1", "v6.1", {}, {"e2e_accuracy": (98, None)}),
    "resnet": Reference("v5.0", "v6.0", {"acc": 76.46}),
    "retinanet": Reference("v5.0", "v6.0", {"map": 37.55}),
    "bert": Reference("v5.0", "v6.0", {"f1": 90.874}),
    "dlrm-v2": Reference("v5.0", "v6.0", {"auc": 80.31}),
    "3d-unet": Reference("v5.0", "v6.0", {"dice": 0.8617}),
    "rgat": Reference("v5.0", "v6.0", {"acc": 72.86}),
    "yolo": Reference("v6.0", "v6.0", {"map": 53.4}),
    "wan-2.2-t2v-a14b": Reference("v6.0", "v6.0", {"vbench_score": 70.48}),
    "stable-diffusion-xl": Reference(
        "v5.0", "v6.0", {}, {"clip_score": (31.68631873, 31.81331801), "fid_score": (23.01085758, 23.95007626)}
    ),
}
_INTERACTIVE_SCORES = {("qwen3-vl-235b-a22b", "v6.1"): {"f1_hierarchical": 0.7878}}


def family_and_share(model: str) -> tuple[str, float]:
    """llama2-70b-99.9 is llama2-70b, held to 99.9% of the reference."""
    match = re.fullmatch(r"(.+?)(?:-interactive)?(?:-(9\d(?:\.9)?))?", model)
    return (match[1], float(match[2] or 99) / 100) if match else (model, 0.99)


def accuracy_bounds(model: str, round_: str, scenario: str) -> dict[str, tuple[float, float | None]] | None:
    family, share = family_and_share(model)
    if not (reference := REFERENCES.get(family)) or round_ not in reference.rounds:
        return None
    scores = _INTERACTIVE_SCORES.get((family, round_)) if scenario == "Interactive" else None
    return {name: (share * score, None) for name, score in (scores or reference.scores).items()} | reference.bounds


def latency_limits(model: str, scenario: str, round_: str | None) -> dict[str, float] | None:
    """Without a round, the limits of any: none has changed."""
    wanted = family_and_share(model)[0], scenario.lower()
    fitting = (each for each in LATENCY_LIMITS + OTHER_LATENCY_LIMITS if (each.model, each.scenario) == wanted)
    return next((each.p99_ms for each in fitting if round_ is None or round_ in each.rounds), None)


def round_named_in(path: str) -> str | None:
    return max((name for name in ROUNDS if name in path), key=path.rindex, default=None)
