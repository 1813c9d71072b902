"""Scores answers against their references. ROUGE and WER need the extra `accuracy`."""

import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from statistics import fmean, stdev

from tokendyno.core.errors import InputError
from tokendyno.core.results import Quality
from tokendyno.core.samples import Sample

SCORES = {"exact_match": ("exact_match",), "rouge": ("rouge1", "rouge2", "rougel"), "wer": ("word_accuracy",)}
LENGTH = "tokens_per_sample"
_LIBRARIES = {"rouge": "rouge_score", "wer": "jiwer"}
_LENGTH_TOLERANCE = 0.1  # as in MLPerf: shorter answers would be faster, and may score no worse
_FINAL_ANSWER = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|(?:####|(?i:answer is|answer:))[ :]*(.+)")


def check_libraries(kinds: Sequence[str]) -> None:
    if missing := next((kind for kind in kinds if kind in _LIBRARIES and not find_spec(_LIBRARIES[kind])), None):
        raise InputError(f"--score {missing} needs an extra. Install it: pip install '.[accuracy]'")


def quality_of(
    samples: Sequence[Sample], kinds: Sequence[str], reference: Mapping[str, float], target: float
) -> Quality:
    answers = ["" if sample.error else (sample.answer or "").rpartition("</think>")[2].strip() for sample in samples]
    references = [sample.tags.reference or "" for sample in samples]
    each: dict[str, list[float]] = {}
    if "exact_match" in kinds:
        each["exact_match"] = [100.0 * (_final(a) == _final(r)) for a, r in zip(answers, references, strict=True)]
    each |= _rouge(answers, references) if "rouge" in kinds else {}
    scores = {name: fmean(values) for name, values in each.items()}
    scores |= {"word_accuracy": 100 - _word_error_percent(answers, references)} if "wer" in kinds else {}
    lengths = [sample.output_tokens or 0 for sample in samples if not sample.error]
    tokens = fmean(lengths) if lengths else None
    return Quality(
        samples=len(samples),
        scores=scores,
        standard_errors={name: stdev(values) / len(values) ** 0.5 for name, values in each.items() if values[1:]},
        tokens_per_sample=tokens,
        reference=dict(reference),
        target=target if reference else None,
        missed=missed_of(scores | {LENGTH: tokens or 0}, reference, target),
    )


def missed_of(figures: Mapping[str, float], reference: Mapping[str, float], target: float) -> tuple[str, ...]:
    def holds(name: str) -> bool:
        if name == LENGTH:
            return abs(figures[name] - reference[name]) <= _LENGTH_TOLERANCE * reference[name] + 1e-9
        return figures[name] >= target * reference[name] - 1e-9

    return tuple(name for name in reference if name in figures and not holds(name))


def _final(text: str) -> str:
    """The last boxed or announced answer, or else the whole text, without case, spacing and closing marks."""
    found = _FINAL_ANSWER.findall(text)
    answer = "".join(found[-1]) if found else text
    answer = "".join(inner[-1]) if found and (inner := _FINAL_ANSWER.findall(answer)) else answer
    return re.sub(r"(?<=\d),(?=\d{3})", "", " ".join(answer.casefold().split())).strip(" *$\"'`").rstrip(".!*$ ")


def _rouge(answers: Sequence[str], references: Sequence[str]) -> dict[str, list[float]]:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    scored = [scorer.score(reference, answer) for answer, reference in zip(answers, references, strict=True)]
    return {name.lower(): [100 * each[name].fmeasure for each in scored] for name in scored[0]}


def _word_error_percent(answers: Sequence[str], references: Sequence[str]) -> float:
    import jiwer

    plain = jiwer.Compose(
        [
            jiwer.ToLowerCase(),
            jiwer.RemovePunctuation(),
            jiwer.RemoveWhiteSpace(replace_by_space=True),
            jiwer.RemoveMultipleSpaces(),
            jiwer.Strip(),
        ]
    )
    return 100 * float(jiwer.wer(plain(list(references)), plain(list(answers))))
