"""Over generated results, the page's scripts give the answers of `load(slo=)`, `cost` and `rank`, and of its files."""

import json
import random
import re

import pytest
from msgspec.structs import replace

from support import records
from support.generated_results import FACTS, GPUS, random_slo, write_generated
from support.records import point
from support.records import sweep as sweep_of
from tokendyno import cost, load, rank
from tokendyno.analysis.objectives import judge
from tokendyno.analysis.sweeps import analyse
from tokendyno.core.prices import parse_gpu_prices
from tokendyno.core.results import Results, Stats, as_strict_json
from tokendyno.core.slo import Slo, parse_slo
from tokendyno.formats.request_finder import RequestFinder
from tokendyno.report.article.content import compose
from tokendyno.report.article.controls import filters_of, shared_slo
from tokendyno.report.article.html import PURE_SCRIPTS, page_file
from tokendyno.report.article.inputs import Pricing, ReportInput
from tokendyno.report.article.page_data import page_data
from tokendyno.report.article.plots import plots_of
from tokendyno.report.article.selection import select
from tokendyno.report.ranking_view import winner_in_words

SEEDS = range(60)
CASES_A_SEED = 6
# The data goes in as text, which is far quicker than as objects.
ASK = """([data, choices]) => {
    window.page = data ? JSON.parse(data) : window.page;
    const view = viewOf({...choices, prices: {...choices.prices, byGpu: new Map(choices.prices.byGpu)}}, page);
    const money = (sweep, level) => [costOf(sweep, level, view.prices), marginOf(sweep, level, view.prices)];
    const plots = [...frontierPlots(view, page), ...page.charts.map(chart => plotOf(chart, view, page))];
    return JSON.stringify({
        sweeps: view.shown.map(sweep => ({
            id: sweep.id,
            levels: sweep.levels.map(({met, goodput, warnings}) => ({met, goodput, warnings})),
            best: [sweep.underSlo?.load, sweep.bestGoodput?.load],
            money: money(sweep, operatingLevel(sweep, {})),
        })),
        rankings: view.rankings.map(({job, condition, rows}) => ({
            condition: conditionInWords(condition, page.rules),
            winner: winnerInWords(rows, page.rules),
            rows: rows.map(({label, rank, reason, tied, behindPct, cost, sweep, level}) =>
                ({label, rank, reason, tied, behindPct, cost, id: sweep.id, load: level?.load})),
        })),
        cards: cardsOf(view, page),
        notes: view.rankings.flatMap(ranking => [...rankingNotes(ranking)]),
        counts: warningCounts(view, page),
        plots: plots.filter(({rows}) => rows.length > 1)
            .map(({chart, rows, styles}) => ({name: chart.name, rows, styles})),
    });
}"""


@pytest.fixture(scope="module")
def scripts(browser):
    """One empty page for all cases."""
    page = browser.new_page()
    page.add_script_tag(content="\n".join(map(page_file, PURE_SCRIPTS)))
    return page


class Reader:
    """Makes choices on the page of some results, as its form would."""

    def __init__(self, scripts, results, **given):
        self.scripts = scripts
        self.article = compose(ReportInput(results, **given), RequestFinder().latencies_of)
        self.filters = filters_of(self.article)
        self.data = json.dumps(as_strict_json(page_data(self.article, self.filters)))

    def ask(self, slo, by=(), user_tps=None, pricing=None, engine=None):
        pricing = pricing or Pricing()
        keys = [each.key for each in self.filters]
        ticked = [[] for _ in keys]
        if engine:
            offered = self.filters[keys.index("engine")].choices
            ticked[keys.index("engine")] = [[choice.value for choice in offered].index(engine)]
        choices = {
            "ticked": ticked,
            "by": [keys.index(key) for key in by],
            "userTps": user_tps,
            **(as_strict_json(slo) if isinstance(slo, Slo) else {"limits": [], "attainment": slo}),
            "prices": {
                "gpuHour": pricing.rents.default,
                "byGpu": list(map(list, pricing.rents.by_gpu.items())),
                "utilization": pricing.rents.utilization,
                "out": pricing.price_out,
                "in": pricing.price_in,
                "cached": pricing.price_cached,
            },
        }
        answer = self.scripts.evaluate(ASK, [self.data, choices])
        self.data = None
        return json.loads(answer)

    def variant(self, series_id):
        return self.article.series[series_id].sweep.setup["variant"]

    def offers(self, key):
        return any(each.key == key for each in self.filters)


def random_prices(draw):
    rents = [str(round(draw.uniform(1, 8), 2)), *(f"{gpu}={draw.randint(1, 9)}" for gpu in GPUS if draw.random() < 0.3)]
    return {
        "gpu_hour": rents,
        "utilization": draw.choice([1, 0.7]),
        "price_out": draw.choice([None, 4, 30]),
        "price_in": draw.choice([None, 0, 1.5]),
    }


def pricing_of(prices):
    return Pricing(parse_gpu_prices(prices["gpu_hour"], prices["utilization"]), prices["price_out"], prices["price_in"])


def with_sorted_codes(sentence):
    """The page adds few_samples last, and Python in the order of its rules."""
    return re.sub(r"\[(.*?)\]", lambda codes: str(sorted(codes[1].split(", "))), sentence)


def assert_sweeps_agree(reader, answer, results, prices):
    expected = {sweep.setup["variant"]: sweep for sweep in results.sweeps}
    assert sorted(reader.variant(found["id"]) for found in answer["sweeps"]) == sorted(expected)
    for found in answer["sweeps"]:
        sweep = expected[reader.variant(found["id"])]
        for level, own in zip(sweep.levels, found["levels"], strict=True):
            assert (own["met"], sorted(own["warnings"])) == (level.slo_met, sorted(level.warnings))
            assert own["goodput"] == pytest.approx(level.goodput_rps.mean)
        assert found["best"] == [best and str(best.load) for best in (sweep.best_under_slo, sweep.best_goodput)]
        if not sweep.peak:  # `cost` then prices no level, and `rank` is checked below
            continue
        priced = cost(sweep, **prices, under_slo=bool(sweep.slo)).rows if sweep.setup["gpus"] else ()
        money = [priced[0].usd_per_mtok_out, priced[0].margin_pct] if priced else [None, None]
        assert found["money"] == pytest.approx(money)


def assert_rankings_agree(reader, answer, ranking, labels_are_equal):
    """Under a filter, the page keeps the names that tell a sweep from all of its rivals."""
    jobs = {each.sweep.setup["variant"]: each.job for each in reader.article.series}
    found = {jobs[reader.variant(table["rows"][0]["id"])]: table for table in answer["rankings"]}
    assert len(found) == len(ranking.tables)
    for rows in ranking.tables:
        table = found[jobs[rows[0].setup["variant"]]]
        assert table["condition"] == rows[0].condition
        for row, own in zip(rows, table["rows"], strict=True):
            assert (own.get("rank"), own["reason"]) == (row.rank, row.reason)
            if row.rank:
                assert (reader.variant(own["id"]), own["load"]) == (row.setup["variant"], str(row.load))
                assert own["tied"] == row.tied_with_first
                assert [own["behindPct"], own["cost"]] == pytest.approx([row.behind_pct, row.usd_per_mtok_out])
        if labels_are_equal:
            assert [own["label"] for own in table["rows"]] == [row.label for row in rows]
            assert with_sorted_codes(table["winner"]) == with_sorted_codes(winner_in_words(rows))


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


@pytest.mark.parametrize("seed", SEEDS)
def test_what_if_equals_load_cost_and_rank(scripts, generated, seed):
    folder = write_generated(seed, generated)
    draw = random.Random(seed)
    as_run = load(folder)
    reader = Reader(scripts, as_run)
    for case in range(CASES_A_SEED):
        typed = random_slo(draw) if case else None
        by = [key for key in FACTS if reader.offers(key) and draw.random() < 0.3]
        user_tps = draw.randint(30, 130) if draw.random() < 0.25 else None
        engine = draw.choice(["vllm", "sglang"]) if reader.offers("engine") and draw.random() < 0.2 else None
        prices = random_prices(draw)
        slo = parse_slo(typed["slo"], typed["attainment"]) if typed else shared_slo(reader.article.series)
        results = load(folder, **typed or {}, where={"engine": engine} if engine else ())
        if not all(any(sweep.setup.get(key) for sweep in results.sweeps) for key in by):
            by = []

        answer = reader.ask(slo, by, user_tps, pricing_of(prices), engine)

        assert_sweeps_agree(reader, answer, results, prices)
        ranking = rank(
            results, by=by, at_user_tps=user_tps, gpu_hour=prices["gpu_hour"], utilization=prices["utilization"]
        )
        assert_rankings_agree(reader, answer, ranking, labels_are_equal=bool(by) or not engine)


def test_runs_with_different_slos_keep_their_limits_under_another_attainment(scripts, generated):
    all_results = (load(write_generated(seed, generated)) for seed in SEEDS)
    mixed = [results for results in all_results if len({sweep.slo for sweep in results.sweeps}) > 1]
    assert len(mixed) >= 10
    prices = random_prices(random.Random(0))
    for as_run in mixed:
        sweeps = [
            load(sweep.source, slo=str(sweep.slo), attainment=0.6).sweeps[0] if sweep.slo else sweep
            for sweep in as_run.sweeps
        ]
        reader = Reader(scripts, as_run)
        assert_sweeps_agree(reader, reader.ask(0.6, pricing=pricing_of(prices)), Results(tuple(sweeps)), prices)


def with_client_pauses(folder, draw):
    for file in folder.glob("*/run.json"):
        run = json.loads(file.read_text())
        for stored in run["sweeps"][0]["points"]:
            stored["summary"]["client"] = {
                "kernel_timestamps": True,
                "cpu_share": 0.5,
                "read_delay_p50_ms": 0.1,
                "read_delay_p95_ms": 0.2,
                "read_delay_max_ms": draw.choice([0.3, 6]),
                "stretched_gaps": draw.choice([0, 1, 3, 200]),
            }
        file.write_text(json.dumps(run))
    return folder


def about_the_client(notes):
    return {note for note in notes if note.startswith("The client")}


def test_a_typed_limit_on_itl_is_held_against_the_clients_pauses(scripts, tmp_path):
    explained = noted = 0
    for seed in SEEDS[:20]:
        draw = random.Random(seed)
        folder = with_client_pauses(write_generated(seed, tmp_path), draw)
        reader, prices = Reader(scripts, load(folder)), random_prices(draw)
        for others in ("", ",ttft<60ms", ",p50:itl<15ms", ",tpot<18ms"):
            typed = {"slo": f"itl<{draw.uniform(6, 22):.1f}ms{others}", "attainment": draw.choice(["50%", "90%"])}
            answer = reader.ask(parse_slo(*typed.values()), pricing=pricing_of(prices))
            results = load(folder, **typed)
            assert_sweeps_agree(reader, answer, results, prices)
            assert about_the_client(answer["notes"]) == about_the_client(rank(results).notes)
            noted += bool(about_the_client(answer["notes"]))
            explained += "Pauses of the client may be why" in json.dumps(answer["cards"])
    assert min(explained, noted) >= 10


def test_a_run_that_ran_out_of_tokens_does_not_end_a_search(scripts):
    """Too rare a case for the generator."""

    def searched(slo):
        runs = [(1, 10, None), (2, 20, None), (2, 90, "max_tokens_total"), (3, 30, None), (4, 80, None)]
        points = [point(load, 100 * load, ttft_ms=Stats(p99=ms), ended_early=why) for load, ms, why in runs]
        judged = sweep_of([judge(each, None, slo) for each in points], slo=slo)
        return analyse(replace(judged, settings={"find_max": "concurrency"}))

    typed = parse_slo("ttft<50ms")
    (found,) = Reader(scripts, Results((searched(parse_slo("ttft<15ms")),))).ask(typed)["sweeps"]
    assert found["best"][0] == str(searched(typed).best_under_slo.load) == "concurrency 3"


def drawn(rows):
    fields = ("series", "load", "text", "usd", "on_envelope", "ranked", "share", "request")
    return sorted(str([_rounded(row.get(field)) for field in fields]) for row in rows)


def _rounded(value):
    return f"{value:.9g}" if isinstance(value, int | float) else value


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_the_page_opens_with_the_answer_and_the_plots_of_its_files(scripts, generated, seed):
    """Eight seeds together have more sweeps than are drawn."""
    draw = random.Random(seed)
    seeds = range(seed, seed + 8) if seed % 5 == 0 else [seed]
    results = load([write_generated(each, generated) for each in seeds])
    pricing = pricing_of(random_prices(draw))
    reader = Reader(
        scripts, results, pricing=pricing, by=draw.choice([[], ["gpu"]]), user_tps=draw.choice([None, None, 60])
    )
    article = reader.article

    answer = reader.ask(shared_slo(article.series), article.asked_by, article.given.user_tps, pricing)

    cards = [card._asdict() | {"tiles": [tile._asdict() for tile in card.tiles]} for card in article.cards]
    assert answer["cards"] == as_strict_json({"cards": cards})["cards"]
    assert answer["counts"] == article.warning_counts
    plots = plots_of(article, select(article.series, article.rankings, article.given, profile=""))
    expected = [
        (plot.chart.name, drawn(plot.rows), [[*style[:3], list(style.dash)] for style in plot.styles])
        for plot in plots
        if len(plot.rows) > 1
    ]
    found = [
        (plot["name"], drawn(plot["rows"]), [list(s.values()) for s in plot["styles"]]) for plot in answer["plots"]
    ]
    assert found == expected


@pytest.mark.parametrize(("cached_tokens", "margin"), [(9000, 50), (None, None)])
def test_the_page_prices_cached_input(scripts, cached_tokens, margin):
    """$2.50 for a million output tokens, which earn $2.10, and $2.90 for their ten million of input."""
    sweep = records.sweep([records.point(1, 1000, cached_tokens_total=cached_tokens)], {"gpus": 1}, cold=False)
    answer = Reader(scripts, Results((sweep,))).ask(None, pricing=Pricing(parse_gpu_prices(9, 1), 2.1, 2, 0.1))
    assert answer["sweeps"][0]["money"] == pytest.approx([2.5, margin])
