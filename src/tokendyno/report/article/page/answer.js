// The answer's cards, warnings and notes for a view, in the words of answer.py.

function moneyTiles(sweep, level, prices) {
  const cost = costOf(sweep, level, prices);
  const margin = marginOf(sweep, level, prices);
  const tiles = [];
  if (cost) tiles.push({ label: "Cost", value: dollars(cost), detail: "per M output tokens" });
  if (margin !== null) tiles.push({ label: "Margin", value: percent(margin), detail: "of revenue" });
  return tiles;
}

function costInWords(sweep, level, prices) {
  const rent = rentOf(sweep, prices);
  const cost = costOf(sweep, level, prices);
  if (cost) {
    const given = `${dollars(rent, 2)} a GPU-hour and ${plain(100 * prices.utilization)}% utilization`;
    return `At ${level.load}, a million output tokens cost ${dollars(cost)}, given ${given}.`;
  }
  const missing = [!rent && "a GPU price (--gpu-hour)", !sweep.gpus && "the GPU count (--set gpus=N)"];
  return `The cost needs ${missing.filter(Boolean).join(" and ")}.`;
}

function conditionSentence(sweep, condition, rules) {
  const level = bestLevel(sweep, condition);
  const words = conditionInWords(condition, rules);
  if (!level) return `There is no level ${words}: ${whyUnranked([sweep], condition, rules)}.`;
  return `The best level ${words} is ${level.load}, with ${speedOf(level)}.`;
}

function* pauseWarnings({ levels, slo }) {
  const named = (some) => some.map(({ load }) => load).join(", ");
  const paused = levels.filter(({ pausesMatter }) => pausesMatter);
  if (paused.length)
    yield `Pauses of the client may be why requests missed the limit on ITL at ${named(paused)}, so the verdict is unknown or the goodput may be too low. Give the client more --workers or an idle core.`;
  const withheld = levels.filter(({ runs }) => runs.some((run) => run.pauses && run.unknown?.includes("itl")));
  if (withheld.length && slo?.limits.some(({ metric }) => metric === "itl"))
    yield `ITL at ${named(withheld)} stays unknown on this page. With these limits, --slo may be able to judge it.`;
}

// What is said of a sweep under other limits than its own.
function rejudgedWords(sweep, rules) {
  const { sentences, details, warnings } = structuredClone(sweep.card.lasting);
  if (!sweep.slo) sentences.push("No limit is set.");
  else if (!sweep.isSteady) sentences.push("To see where on the ramp these limits break, give them to --slo.");
  else sentences.push(conditionSentence(sweep, { slo: sweep.slo }, rules));
  if (sweep.slo && sweep.isSearch)
    details.push("The search chose its levels for other limits. A new one may find a higher level.");
  if (sweep.bestGoodput && !sweep.isSearch)
    details.push(`Goodput is highest at ${sweep.bestGoodput.load}: ${figure(sweep.bestGoodput.goodput)} req/s.`);
  warnings.push(...pauseWarnings(sweep));
  const small = sweep.levels.filter((level) => level.hasFewSamples && !level.lastingWarnings.includes("few_samples"));
  if (small.length)
    warnings.push(
      `${rules.headlines.few_samples}, at ${small.map(({ short }) => short).join(", ")}. It takes ${fewestRequests(sweep.slo)}.`,
    );
  return { sentences, details, warnings };
}

function sweepCard(sweep, view, rules) {
  const words = sweep.hasOwnSlo ? structuredClone(sweep.card.own) : rejudgedWords(sweep, rules);
  const level = operatingLevel(sweep, view);
  const tiles = [...sweep.card.tiles];
  if (view.userTps && sweep.isSteady) words.sentences.push(conditionSentence(sweep, { userTps: view.userTps }, rules));
  if (level && (view.userTps || sweep.slo)) {
    tiles.push({
      label: "Run at",
      value: level.load,
      detail: `${speedOf(level)} ${view.userTps ? "at the user speed" : "within the SLO"}`,
    });
  }
  if (level?.tps) {
    tiles.push(...moneyTiles(sweep, level, view.prices));
    words.sentences.push(costInWords(sweep, level, view.prices));
  }
  return { heading: sweep.card.heading, condition: "", tiles, ...words };
}

function whyNoneIsRanked(rows, rules) {
  if (distinct(rows.map(({ reason }) => reason)).length === 1) return [`Not ranked: ${rows[0].reason}.`];
  if (rows.length > rules.mostReasons) return ["The ranking gives the reason for each."];
  return rows.map(({ label, reason }) => `${label} is not ranked: ${reason}.`);
}

function unpricedWarnings(rows) {
  const ranked = rows.filter(({ rank }) => rank);
  const priced = ranked.filter(({ cheapest }) => cheapest);
  if ([0, ranked.length].includes(priced.length)) return [];
  return [`There is a price for only ${priced.length} of the ${ranked.length} that are ranked. The rest may be cheaper.`];
}

function jobCard({ job, condition, sweeps, rows }, view, rules) {
  const card = {
    heading: job.name,
    condition: conditionInWords(condition, rules),
    tiles: [],
    sentences: [],
    details: [],
    warnings: [],
  };
  const [{ rank, label, sweep, level, members }] = rows;
  if (!rank) return { ...card, sentences: [winnerInWords(rows, rules)], details: whyNoneIsRanked(rows, rules) };
  const perGpu = perGpuOf(sweep, level);
  if (sweeps.length > 1)
    card.tiles.push({ label: "Best", value: label, detail: members.length > 1 ? sweep.label : `of ${rows.length}` });
  card.tiles.push({
    label: perGpu ? "Per GPU" : "Throughput",
    value: perGpu ? `${figure(perGpu)} tok/s` : speedOf(level),
    detail: `at ${level.load}`,
  });
  if (level.userTps)
    card.tiles.push({ label: "Per user", value: `${figure(level.userTps)} tok/s`, detail: "at that level" });
  card.tiles.push(...moneyTiles(sweep, level, view.prices));
  if (rows.length > 1) card.sentences.push(winnerInWords(rows, rules));
  if (sweeps.length === 1) card.details.push(`From ${sweep.shortName}.`);
  card.warnings = level.warnings.map((code) => `${code}: ${rules.headlines[code]}.`);
  card.warnings.push(...unpricedWarnings(rows));
  return card;
}

function cardsOf(view, { rules }) {
  if (view.ranked.length <= rules.mostAnsweredSeparately) {
    const contested = view.rankings.filter(({ sweeps }) => sweeps.length > 1);
    return [
      ...contested.map((ranking) => jobCard(ranking, view, rules)),
      ...view.ranked.map((sweep) => sweepCard(sweep, view, rules)),
    ];
  }
  const cards = view.rankings.slice(0, rules.mostJobsAnswered).map((ranking) => jobCard(ranking, view, rules));
  const rest = view.rankings.length - cards.length;
  if (rest)
    cards.push({
      heading: "Other models and profiles",
      condition: "",
      tiles: [],
      sentences: [`The ranking has ${rest} more.`],
      details: [],
      warnings: [],
    });
  return cards;
}

function warningCounts({ shown }, { rules }) {
  if (shown.length <= rules.mostAnsweredSeparately) return [];
  const has = (sweep, code) =>
    sweep.lastingWarnings.includes(code) || sweep.levels.some(({ warnings }) => warnings.includes(code));
  return Object.entries(rules.headlines).flatMap(([code, headline]) => {
    const count = shown.filter((sweep) => has(sweep, code)).length;
    return count ? [`${headline}: ${count} of ${shown.length} sweeps.`] : [];
  });
}

// Those of analysis.ranking.
function* rankingNotes({ job, condition, sweeps, rows }) {
  if (condition.userTps && sweeps.some(({ slo }) => slo))
    yield "The SLO is not applied to the ranking beside a user speed.";
  if (!condition.userTps && !("slo" in condition))
    yield "Runs that have different SLOs are ranked at their peaks. Type limits to rank all under one.";
  const checkpoints = distinct(sweeps.map(({ checkpoint }) => checkpoint)).sort((a, b) =>
    a.toLowerCase().localeCompare(b.toLowerCase(), "en"),
  );
  if (checkpoints.length > 1) yield `These rank together as ${job.model}: ${checkpoints.join(", ")}.`;
  const uncounted = sweeps.filter(({ gpus }) => !gpus).length;
  if (uncounted === sweeps.length)
    yield "Where no GPU count is known, total throughput is ranked, and there is no cost. Give --set gpus=N.";
  else if (uncounted && rows.some(({ members }) => members.length > 1))
    yield `Sweeps of ${job.model} without a GPU count are left out of their groups. Give it with --facts.`;
  if (rows.some(({ tied, level }) => tied && level.rate && level.rate === rows[0].level.rate))
    yield "Groups at one rate have the same throughput. To tell them apart, measure with --find-max rate.";
  if (distinct(sweeps.map(({ tool }) => tool)).length > 1)
    yield `The results for ${job.model} come from several tools, whose prompts and timing differ.`;
  for (const { levels, underSlo } of condition.slo ? sweeps : [])
    for (const { load, warnings, met, throughput } of levels)
      if (warnings.includes("client_bound") && !met && throughput > (underSlo?.throughput ?? 0))
        yield `The client may be why ${load} is not ranked for a sweep of ${job.model}, although it is faster. See its client_bound warning.`;
}

function* priceNotes({ shown, prices }) {
  const unpriced = shown.filter((sweep) => !rentOf(sweep, prices));
  if (unpriced.length === shown.length) {
    if (prices.out || prices.in) yield "The margin needs a GPU price (--gpu-hour).";
    return;
  }
  if (!prices.byGpu.size && distinct(shown.map(({ gpu }) => gpu).filter(Boolean)).length > 1)
    yield "Every kind of GPU has the same price here. Give each its own under What if.";
  if (unpriced.length)
    yield `There is no price for ${distinct(unpriced.map(({ gpu }) => gpu ?? "an unknown GPU")).join(", ")}.`;
  const shares = shown.flatMap(({ levels }) => levels.map(({ cachedShare = null }) => cachedShare));
  if ((prices.cached ?? null) !== null) {
    if (shares.includes(null)) yield "Where the server reported no cached tokens, a cached price gives no margin.";
  } else if (prices.in && shares.some((share) => share > 0.05))
    yield "Cached input is priced as uncached. Give its own price under What if.";
  if (prices.in && !shown.every(({ hasLengths }) => hasLengths))
    yield "Where the lengths are unknown, an input price gives no margin. Give them with --set profile=1k1k.";
}

function* limitNotes({ shown }, page) {
  const rejudged = shown.filter(({ slo, hasOwnSlo }) => slo && !hasOwnSlo);
  const runsOf = (sweep) => sweep.levels.flatMap(({ runs }) => runs);
  const bySummary = rejudged.filter((sweep) => runsOf(sweep).some((run) => !hasLatencies(run, sweep.slo)));
  if (bySummary.some(({ slo }) => slo.limits.some(({ statistic }) => !statistic)))
    yield "Where files hold summaries only, each limit for a request is compared with the p99.";
  if (bySummary.some((sweep) => runsOf(sweep).some((run) => run.recordedGoodput !== undefined)))
    yield "Their goodput is as they record it, under the limits that they were measured with.";
  if (rejudged.length && page.requestCount > page.rules.mostRequests) {
    yield `Changed limits are judged on a random sample of ${figure(page.rules.mostRequests)} of the ${figure(page.requestCount)} requests.`;
  }
}

function notesOf(view, page) {
  const ofRankings = view.rankings.flatMap((ranking) => [...rankingNotes(ranking)]);
  const tags = view.keptApart.map((filter) => page.filters[filter].title).join(" and ");
  if (tags)
    ofRankings.push(`Sweeps that differ only in ${tags} are ranked apart here. \`rank --by\` counts them as repeats.`);
  return distinct([...ofRankings, ...limitNotes(view, page), ...priceNotes(view), ...page.unusedPrices]);
}

// The reader's choices in one line, since paper has no form.
function choicesInWords(view, page) {
  const parts = [];
  if (view.shown.length < page.sweeps.length) {
    const ticked = view.ticked
      .map((indexes, filter) => [page.filters[filter], indexes])
      .filter(([, indexes]) => indexes.length);
    const filters = ticked.map(
      ([{ title, choices }, indexes]) => `${title} ${indexes.map((index) => choices[index].text).join(" or ")}`,
    );
    parts.push(`Showing ${view.shown.length} of ${page.sweeps.length} sweeps: ${filters.join("; ")}.`);
  }
  if (view.by.length) parts.push(`Grouped by ${view.by.map((filter) => page.filters[filter].title).join(" and ")}.`);
  const { gpuHour, byGpu, utilization, out, in: input } = view.prices;
  const rents = [...byGpu].map(([gpu, rent]) => `${dollars(rent, 2)} for ${gpu}`);
  if (gpuHour) rents.push(dollars(gpuHour, 2) + (byGpu.size ? " for the others" : ""));
  if (rents.length) parts.push(`A GPU-hour costs ${rents.join(", ")}, at ${plain(100 * utilization)}% utilization.`);
  if (out || input) parts.push(`A million tokens sell for $${plain(out ?? 0)} out and $${plain(input ?? 0)} in.`);
  if ((view.prices.cached ?? null) !== null) parts.push(`Cached input sells for $${plain(view.prices.cached)}.`);
  return parts.join(" ");
}
