// The rules that depend on what the reader types: judging an SLO, choosing the level, ranking, cost and margin.
// Each names the Python that it repeats. tests/real/test_page_verdicts.py holds the two equal.

const MET_WHEN_ABSENT = new Set(["tpot", "itl"]);
const FLOAT32_STEP = 2 ** -23;

function sloKey(slo) {
  if (!slo) return "";
  const limits = slo.limits.map(({ metric, statistic, ms }) => `${statistic ?? ""}:${metric}<${ms}`);
  return `${limits} ${slo.attainment.toPrecision(10)}`;
}

// Typed limits replace every sweep's own, as --slo does. Sweeps with different SLOs keep theirs until then.
function sloFor(sweep, { limits, attainment }, page) {
  if (limits.length) return { limits, attainment: attainment ?? page.rules.defaultAttainment };
  if (!page.hasSeveralSlos || !sweep.slo) return null;
  return { limits: sweep.slo.limits, attainment: attainment ?? sweep.slo.attainment };
}

function allMet(verdicts) {
  if (verdicts.includes(false)) return false;
  return verdicts.includes(null) ? null : true;
}

function latenciesOf(run, metric) {
  if (typeof run.requests[metric] === "string") {
    const bytes = Uint8Array.from(atob(run.requests[metric]), (character) => character.charCodeAt(0));
    run.requests[metric] = new Float32Array(bytes.buffer);
  }
  return run.requests[metric];
}

function hasLatencies(run, { limits }) {
  return Boolean(run.requests) && limits.every(({ metric }) => metric in run.requests);
}

// Of a large point, the page holds only a random sample.
function requestsWithin(run, limits) {
  const kept = latenciesOf(run, Object.keys(run.requests)[0]).length;
  const good = new Uint8Array(kept).fill(1);
  for (const { metric, ms } of limits) {
    const bound = Math.fround(ms) === ms ? ms : ms * (1 + FLOAT32_STEP); // the latencies were rounded up
    latenciesOf(run, metric).forEach((value, index) => {
      if (Number.isNaN(value) ? !MET_WHEN_ABSENT.has(metric) : value > bound) good[index] = 0;
    });
  }
  const within = good.reduce((sum, isGood) => sum + isGood, 0);
  return kept ? (within * run.requestCount) / kept : 0;
}

function judge(run, slo) {
  if (!hasLatencies(run, slo)) return judgeBySummary(run, slo);
  const good = goodRequests(run, slo);
  const measured = judgeByRequests(run, slo, good);
  if (!run.pauses) return measured;
  // analysis.client_pauses.check_limits
  const atBest = judgeByRequests(run, slo, goodRequestsWithoutPauses(run, slo, good));
  if (atBest.met !== measured.met) {
    const withoutItl = { ...run, unknown: [...run.unknown, "itl"] };
    return { ...judgeByRequests(withoutItl, slo, goodRequests(withoutItl, slo)), pausesMatter: true };
  }
  const lostRps = (atBest.goodput ?? 0) - (measured.goodput ?? 0);
  return { ...measured, pausesMatter: lostRps > run.pauses.tolerance * (atBest.goodput ?? 0) };
}

function goodRequests(run, { limits }) {
  const forEachRequest = limits.filter(({ metric, statistic }) => !statistic && !run.unknown.includes(metric));
  return requestsWithin(run, forEachRequest);
}

function goodRequestsWithoutPauses(run, slo, good) {
  const { stretchedGaps, mostStretchMs } = run.pauses;
  const looser = slo.limits.map((each) => (each.metric === "itl" ? { ...each, ms: each.ms + mostStretchMs } : each));
  return Math.min(goodRequests(run, { limits: looser }), good + stretchedGaps);
}

// analysis.objectives.judge
function judgeByRequests(run, slo, good) {
  const known = slo.limits.filter(({ metric }) => !run.unknown.includes(metric));
  const unknown = slo.limits.filter((limit) => !known.includes(limit));
  const forEachRequest = known.filter(({ statistic }) => !statistic);
  const verdicts = [good / Math.max(1, run.requestCount + run.failed) >= slo.attainment, !run.overloaded];
  for (const { metric, statistic, ms } of known.filter((limit) => limit.statistic)) {
    const value = run.stats[metric]?.[statistic];
    verdicts.push(value === undefined ? MET_WHEN_ABSENT.has(metric) && run.completed > 0 : value <= ms);
  }
  if (unknown.length) verdicts.push(null);
  const hasGoodput = forEachRequest.length > 0 && unknown.every(({ statistic }) => statistic) && run.durationS;
  return { met: allMet(verdicts), goodput: hasGoodput ? good / run.durationS : null };
}

function judgeBySummary(run, { limits, attainment }) {
  const verdicts = limits.map(({ metric, statistic, ms }) => {
    const value = run.stats[metric]?.[statistic ?? "p99"];
    return value === undefined ? null : value <= ms;
  });
  const failedShare = run.failed / Math.max(1, (run.completed ?? 0) + run.failed);
  verdicts.push(1 - failedShare >= attainment && run.completed !== 0, !run.overloaded);
  return { met: allMet(verdicts), goodput: run.recordedGoodput ?? null };
}

// core.slo.Slo.fewest_requests
function fewestRequests({ limits, attainment }) {
  const shares = limits.map(({ statistic }) => (statistic ? Number(statistic.slice(1)) / 100 : attainment));
  const tail = Math.max(0, ...shares.filter((share) => share < 1)); // a mean gives NaN, and so drops out
  return Math.ceil(Number((1 / (1 - tail)).toFixed(6)));
}

// analysis.levels.levels_of, and the finding few_samples
function judgeLevel(level, slo) {
  const runs = level.runs.map((run) => ({
    ...run,
    ...(slo ? judge(run, slo) : { met: null, goodput: run.recordedGoodput ?? null }),
  }));
  const counted = runs.filter(({ counts }) => counts);
  const isJudged = level.trusted && counted.every(({ met }) => met !== null);
  const goodputs = counted.map(({ goodput }) => goodput).filter((goodput) => goodput !== null);
  const isTooSmall = (run) =>
    run.completed > 0 && run.completed < fewestRequests(slo) && !run.byLoadgen && (!run.endedEarly || run.met);
  const hasFewSamples = Boolean(slo) && runs.some(isTooSmall);
  const pausesMatter = runs.some((run) => run.pausesMatter);
  const warnings = new Set(level.lastingWarnings);
  if (pausesMatter) warnings.add("client_bound");
  if (hasFewSamples) warnings.add("few_samples");
  return {
    ...level,
    runs,
    pausesMatter,
    hasFewSamples,
    met: isJudged ? counted.every(({ met }) => met) : null,
    goodput: goodputs.length ? goodputs.reduce((sum, goodput) => sum + goodput) / goodputs.length : null,
    warnings: [...warnings],
  };
}

// The first of the highest, as Python's max gives.
function highest(items, scoreOf) {
  return items.reduce((best, item) => (best && scoreOf(best) >= scoreOf(item) ? best : item), null);
}

// analysis.curve.fastest
function fastest(levels) {
  const working = levels.filter(({ throughput }) => throughput > 0);
  const healthy = working.filter(({ failing }) => !failing);
  return highest(healthy.length ? healthy : working, ({ throughput }) => throughput);
}

// analysis.search.max_load: the highest level below the first miss.
function foundBySearch(levels) {
  let found = null;
  for (const level of levels.filter(({ searchable }) => searchable)) {
    if (!level.runs.every((run) => !run.counts || run.cutShort || run.met)) break;
    found = level;
  }
  return found ? [found] : [];
}

// The sweep as `load(slo=...)` gives it. Under its own SLO, Python's verdicts stand.
function judgeSweep(sweep, slo) {
  const hasOwnSlo = sloKey(slo) === sloKey(sweep.slo);
  const levels = hasOwnSlo ? sweep.levels : sweep.levels.map((level) => judgeLevel(level, slo));
  const candidates = sweep.isSearch ? foundBySearch(levels) : levels;
  const underSlo = hasOwnSlo
    ? levels[sweep.underSloAt]
    : fastest(candidates.filter(({ usable, met }) => usable && met));
  const withGoodput = levels.filter(({ usable, goodput }) => usable && goodput);
  const bestGoodput = highest(withGoodput, ({ goodput }) => goodput);
  return {
    ...sweep,
    slo,
    hasOwnSlo,
    levels,
    peak: levels[sweep.peakAt] ?? null,
    underSlo: underSlo ?? null,
    bestGoodput,
  };
}

// analysis.conditions
function conditionFor(sweeps, userTps) {
  if (userTps) return { userTps };
  return new Set(sweeps.map(({ slo }) => sloKey(slo))).size === 1 ? { slo: sweeps[0].slo } : {};
}

function bestLevel(sweep, { slo, userTps }) {
  if (userTps) return fastest(sweep.levels.filter((level) => level.onFrontier && level.userTps >= userTps));
  return slo ? sweep.underSlo : sweep.peak;
}

// analysis.ranking. A group has a label and its sweeps. One that cannot be ranked gets no `rank`.
function rankGroups(groups, condition, { tooClosePct }) {
  const perGpu = groups.some(({ members }) => members.some(({ gpus }) => gpus));
  const rows = groups.map(({ label, members }) => {
    const entries = members.map((sweep) => ({
      sweep,
      level: bestLevel(sweep, condition),
      divisor: perGpu ? sweep.gpus : 1,
    }));
    const scored = entries
      .filter(({ level, divisor }) => level && divisor)
      .map((entry) => ({ ...entry, score: entry.level.throughput / entry.divisor }));
    return { label, members, entries: scored, ...highest(scored, ({ score }) => score) };
  });
  const ranked = rows
    .filter(({ level }) => level)
    .sort((a, b) => b.score - a.score || (a.label > b.label) - (a.label < b.label));
  const [first] = ranked;
  const placed = ranked.map((row, index) => {
    const behindPct = 100 * (1 - row.score / first.score);
    const runsOverlap = row.level.fastestRun / row.divisor >= first.level.slowestRun / first.divisor;
    return { ...row, rank: index + 1, behindPct, tied: index > 0 && (behindPct < tooClosePct || runsOverlap) };
  });
  return [...placed, ...rows.filter(({ level }) => !level)];
}

function rentOf(sweep, prices) {
  return prices.byGpu.get(sweep.gpu) ?? prices.gpuHour;
}

// analysis.cost: USD for a million output tokens.
function costOf(sweep, level, prices) {
  const rent = rentOf(sweep, prices);
  if (!(level?.tps && sweep.gpus && rent)) return null;
  return (sweep.gpus * rent) / ((level.tps * prices.utilization * 3600) / 1e6);
}

// The mean over cached and uncached input. Null if it depends on a share that is unknown.
function inputPriceOf({ cachedShare = null }, { in: uncached, cached = null }) {
  if (cached === null) return uncached ?? 0;
  return cachedShare === null ? null : cachedShare * cached + (1 - cachedShare) * (uncached ?? 0);
}

function marginOf(sweep, level, prices) {
  const cost = costOf(sweep, level, prices);
  if (!cost) return null;
  const inputPrice = inputPriceOf(level, prices);
  if (inputPrice === null || (inputPrice && !level.inputsPerOutput)) return null;
  const revenue = (prices.out ?? 0) + (inputPrice ? inputPrice * level.inputsPerOutput : 0);
  return revenue ? 100 * (1 - cost / revenue) : null;
}
