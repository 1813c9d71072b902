// Joins the forms to the tables and the charts. Text from results only ever becomes textContent.

const page = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");
const assumptions = document.getElementById("assumptions");
let sloChanged = false;
let drawing = Promise.resolve();
let latest = 0;
let filtersChanged = true;

function readAssumptions() {
  const field = (name) => assumptions.elements[name].valueAsNumber;
  const limits = [...assumptions.querySelectorAll(".limit")]
    .map((row) => ({ metric: row.dataset.metric, statistic: row.querySelector("select").value, ms: row.querySelector("input").valueAsNumber }))
    .filter(({ ms }) => ms > 0);
  return { price: field("price"), utilization: field("utilization") / 100, slo: sloChanged ? { limits, attainment: field("attainment") / 100 } : null };
}

function shownSeries() {
  const { model, profile, setup } = Object.fromEntries(new FormData(filters));
  return page.series.filter(
    (each) => (!model || each.model === model) && (!profile || each.profile === profile) && (!setup || each.facts.includes(setup)),
  );
}

function formatted(value, digits) {
  if (value == null) return "";
  digits ??= value >= 99.95 || value === 0 ? 0 : value >= 9.995 ? 1 : 2;
  return value.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

function outcomeRow(series, levels, slo) {
  const underSlo = slo ? slo.limits.length > 0 : series.has_slo;
  const best = recommend(levels, underSlo);
  const whyNot = !recommend(levels, false) ? "no trusted throughput" : levels.some(({ slo_met }) => slo_met !== null) ? "no level meets the limits" : "lacks these figures";
  const cost = best && !best.gpus ? "GPU count unknown" : formatted(best?.usd, 3);
  const texts = [series.name, best ? best.load + (underSlo ? "" : " (peak)") : whyNot, cost, ...["tps", "user_tps", "goodput"].map((field) => formatted(best?.[field]))];
  const row = document.createElement("tr");
  texts.forEach((text, index) => Object.assign(row.insertCell(), { textContent: text, className: index > 1 ? "number" : "" }));
  return row;
}

function update() {
  const invalid = assumptions.querySelector("input:invalid");
  const message = invalid ? `${invalid.labels[0].textContent.trim()}: give a number above 0${invalid.max ? ` and up to ${invalid.max}` : ""}.` : "";
  Object.assign(document.getElementById("invalid"), { hidden: !invalid, textContent: message });
  if (invalid) return;

  const given = readAssumptions();
  const series = shownSeries();
  const names = new Set(series.map(({ name }) => name));
  const levels = page.datasets.levels.flatMap((level, index) => (names.has(level.series) ? [reassess(level, page.runs[index], given)] : []));
  const limits = given.slo?.limits.map(({ metric, statistic, ms }) => ({ metric, ms, label: `SLO ${statistic && `${statistic}:`}${metric}<${ms}ms` }));
  const datasets = { ...page.datasets, levels, limits: limits ?? page.datasets.limits };

  const outcome = document.getElementById("outcome");
  outcome.tBodies[0].replaceChildren(...series.map((each) => outcomeRow(each, levels.filter((level) => level.series === each.name), given.slo)));
  sortRows(outcome);
  for (const row of document.querySelectorAll("tr[data-series]")) row.hidden = !names.has(row.dataset.series);
  document.getElementById("shown").value = `Showing ${series.length} of ${page.series.length} sweeps`;
  redraw(series, datasets);
}

// One chart at a time, so that typing stays quick. A newer change takes over from an older one.
function redraw(series, datasets) {
  const turn = ++latest;
  document.body.setAttribute("aria-busy", true);
  drawing = drawing.then(async () => {
    for (const chart of page.charts.filter(({ follows_what_if }) => filtersChanged || follows_what_if)) {
      await new Promise((resume) => setTimeout(resume));
      if (turn !== latest) return;
      await drawChart(chart, series, datasets, page).catch(console.error);
    }
    if (turn !== latest) return;
    filtersChanged = false;
    document.body.setAttribute("aria-busy", false);
  });
}

filters.addEventListener("change", () => {
  filtersChanged = true;
  update();
});
assumptions.addEventListener("input", ({ target }) => {
  sloChanged ||= !["price", "utilization"].includes(target.name);
  update();
});
assumptions.addEventListener("reset", () => {
  sloChanged = false;
  setTimeout(update);
});
for (const form of [filters, assumptions]) form.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
});
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((details) => (details.open = true)));
enableTables();
update();
