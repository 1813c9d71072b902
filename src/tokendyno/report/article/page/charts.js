// Draws the specifications that charts.py made, for the series that are shown.

const MARKERS = {
  circle: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
  square: "M-3.5-3.5h7v7h-7z",
  "triangle-up": "M0-4.5L4.5 3.5h-9z",
  diamond: "M0-4.5L4.5 0L0 4.5L-4.5 0z",
  cross: "M-1.5-4.5h3v3h3v3h-3v3h-3v-3h-3v-3h3z",
  "triangle-down": "M0 4.5L4.5-3.5h-9z",
};
const ERRORS_ONLY = 1; // Vega warns of every layer that has no rows
const drawn = new Map();

function svgElement(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

function legendEntry({ name, colour, shape, dash }) {
  const line = svgElement("path", { d: "M-16 0h32", stroke: colour, "stroke-width": 2, "stroke-dasharray": dash.join(" ") });
  const marker = svgElement("path", { d: MARKERS[shape], fill: colour });
  const entry = document.createElement("li");
  entry.append(svgElement("svg", { viewBox: "-16 -6 32 12", width: 32, height: 12, "aria-hidden": true }, line, marker), name);
  return entry;
}

function stamp(series, unreal) {
  const kinds = series.map(({ name }) => Object.hasOwn(unreal, name) && unreal[name]).filter(Boolean);
  const kind = [...new Set(kinds)].sort().join(" and ");
  if (!kind) return null;
  return kinds.length === series.length ? `${kind[0].toUpperCase()}${kind.slice(1)}, not measured` : `Includes ${kind} figures`;
}

function styledLayers(chart, series, crowded) {
  const domain = series.map(({ name }) => name);
  const styles = { color: "colour", shape: "shape", strokeDash: "dash" };
  const layers = structuredClone(chart.layers).filter(({ name }) => !(crowded && name?.startsWith("detail")));
  for (const { encoding } of layers) {
    for (const [channel, style] of Object.entries(styles)) {
      if (encoding[channel]) Object.assign(encoding[channel], { scale: { domain, range: series.map((each) => each[style]) }, legend: null });
    }
  }
  return layers;
}

// Leaves out what a file does not record, rather than show it as null.
function tooltipWithoutGaps(value, escape) {
  const known = Object.entries(value).filter(([, text]) => !["null", "undefined", "NaN"].includes(String(text)));
  return `<table>${known.map(([key, text]) => `<tr><td class="key">${escape(key)}</td><td>${escape(text)}</td></tr>`).join("")}</table>`;
}

async function drawChart(chart, shownSeries, datasets, { config, unreal, most_in_detail }) {
  const figure = document.getElementById(`chart-${chart.name}`);
  const plot = figure.querySelector(".plot");
  const present = new Set(datasets[chart.data].filter((row) => chart.needs.every((field) => row[field] != null)).map((row) => row.series));
  const series = shownSeries.filter(({ name }) => present.has(name)).slice(0, chart.one_series ? 1 : undefined);
  const names = new Set(series.map(({ name }) => name));
  const crowded = series.length > most_in_detail;
  figure.classList.toggle("wide", shownSeries.length > most_in_detail);
  figure.classList.toggle("blank", !series.length);
  figure.querySelector(".empty").hidden = series.length > 0;
  figure.querySelector("figcaption").hidden = plot.hidden = !series.length;
  const level = (name) => (chart.at_one_level ? `, at ${datasets[chart.data].find((row) => row.series === name).load}` : "");
  figure.querySelector(".legend").replaceChildren(...series.map((each) => legendEntry({ ...each, name: each.name + level(each.name) })));
  drawn.get(chart.name)?.finalize();
  if (!series.length) return plot.replaceChildren();
  const marking = stamp(series, unreal);
  const spec = {
    description: `${chart.title}. ${chart.caption}`,
    ...(marking && { title: { text: marking, anchor: "end", fontSize: 11, fontWeight: 600 } }),
    width: "container",
    height: crowded && plot.clientWidth > 700 ? 380 : 270,
    autosize: { type: "fit-x", contains: "padding" },
    background: null,
    config,
    datasets: structuredClone({ [chart.data]: datasets[chart.data].filter((row) => names.has(row.series)), limits: datasets.limits }),
    layer: styledLayers(chart, series, crowded),
  };
  const options = { actions: false, renderer: "svg", logLevel: ERRORS_ONLY, tooltip: { formatTooltip: tooltipWithoutGaps } };
  drawn.set(chart.name, await vegaEmbed(plot, spec, options));
}
