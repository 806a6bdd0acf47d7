"use strict";
const { rows, points, trends } = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#2563b8", "#e08a1e", "#2f9e6b", "#c53030", "#8b5fc4", "#1a9bb0", "#8a6d3b", "#d2569b", "#5d6878"];
const MOST_SERIES = 12;
const THROUGHPUT = "output_tokens_per_s";

// Plotly reads a few HTML tags in labels, and fills in anything of the form "percent, brace".
const plain = (text) => String(text).replace(/[&<>%]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const distinct = (items, key) => [...new Set(items.map((item) => item[key]))];
const grouped = (items, key) => distinct(items, key).map((value) => items.filter((item) => item[key] === value));
const peak = (sweep) => sweep.reduce((best, row) => (row[THROUGHPUT] > best[THROUGHPUT] ? row : best));
const bars = (sweep, column) => ({ array: sweep.map((row) => row[column]), thickness: 1, width: 3 });
const axis = (title, more) => ({ title: { text: title }, rangemode: "tozero", gridcolor: "#eceff3", automargin: true, ...more });

function element(parent, tag, text, className) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className: className || "" }));
}

function draw(id, traces, layout) {
  const chart = document.getElementById(id);
  chart.parentElement.hidden = !traces.length;
  const base = { height: 340 + 19 * Math.max(0, traces.length - 4), margin: { l: 55, r: 10, t: 10, b: 45 }, font: { family: "system-ui, sans-serif" }, colorway: COLOURS };
  const legend = { orientation: "h", yanchor: "bottom", y: 1.02, font: { size: 11 } };
  if (traces.length) Plotly.react(chart, traces, { ...base, legend, ...layout }, { displayModeBar: false, responsive: true });
}

function line(sweep, index, x, y, yInterval, more) {
  const colour = COLOURS[index % COLOURS.length];
  return {
    name: plain(sweep[0].label),
    x: sweep.map((row) => row[x]),
    y: sweep.map((row) => row[y]),
    text: sweep.map((row) => plain(row.level + (row.saturation ? `; saturates (${row.saturation})` : ""))),
    error_y: bars(sweep, yInterval),
    mode: "lines+markers",
    line: { color: colour, dash: index < COLOURS.length ? "solid" : "dot" },
    marker: { size: sweep.map((row) => (row.saturation ? 16 : 7)), symbol: sweep.map((row) => (row.saturation ? "circle-open-dot" : "circle")), opacity: 1 },
    ...more,
  };
}

function drawCharts(shown) {
  const sweeps = grouped(shown, "label").map((sweep) => sweep.sort((a, b) => (a.concurrency ?? a.rate_per_s) - (b.concurrency ?? b.rate_per_s)));
  const swept = distinct(shown, "concurrency").filter(Boolean).length > 1;
  const overLevels = (y, interval) => sweeps.flatMap((sweep, index) => (swept && sweep[0].concurrency ? [line(sweep, index, "concurrency", y, interval)] : []));
  const levels = axis("Simultaneous requests", { type: "log", tickvals: distinct(shown, "concurrency").filter(Boolean) });
  const tokens = () => axis("Output tokens/s");
  const frontier = sweeps.map((sweep, index) => line(sweep, index, "tpot_ms_mean", THROUGHPUT, THROUGHPUT + "_ci95", { error_x: bars(sweep, "tpot_ms_ci95") }));
  draw("frontier", frontier, { xaxis: axis("TPOT, ms"), yaxis: tokens() });
  draw("scaling", overLevels(THROUGHPUT, THROUGHPUT + "_ci95"), { xaxis: { ...levels }, yaxis: tokens() });
  draw("ttft", overLevels("ttft_ms_mean", "ttft_ms_ci95"), { xaxis: { ...levels }, yaxis: axis("TTFT, ms") });

  const peaks = sweeps.map(peak);
  const sideBySide = {
    type: "bar",
    orientation: "h",
    y: peaks.map((row) => plain(row.label)),
    x: peaks.map((row) => row[THROUGHPUT]),
    error_x: bars(peaks, THROUGHPUT + "_ci95"),
    marker: { color: peaks.map((row, index) => COLOURS[index % COLOURS.length]) },
  };
  draw("peaks", peaks.length > 1 ? [sideBySide] : [], { xaxis: tokens(), yaxis: { automargin: true, autorange: "reversed", type: "category" }, height: Math.max(340, 18 * peaks.length) });

  const overCores = grouped(peaks.map((row) => ({ ...row, label: row.label.replace(/[\d,]+ cores?, /, "") })), "label").filter((own) => own.length > 1);
  const coreLines = overCores.map((own, index) => line(own.sort((a, b) => a.server_cores - b.server_cores), index, "server_cores", THROUGHPUT, THROUGHPUT + "_ci95"));
  draw("cores", coreLines, { xaxis: axis("Physical cores"), yaxis: tokens() });

  const names = new Set(shown.map((row) => `${row.label}, ${row.level}`));
  const overRuns = trends.filter((trend) => names.has(trend.label)).map((trend) => (
    { name: plain(trend.label), x: trend.started, y: trend[THROUGHPUT], text: trend.run_id.map(plain), error_y: { array: trend[THROUGHPUT + "_ci95"], thickness: 1, width: 3 }, mode: "lines+markers" }
  ));
  draw("trend", overRuns, { showlegend: true, xaxis: axis("Started, UTC", { type: "date" }), yaxis: axis("Output tokens/s", { type: "linear" }) });
}

function setUpFilters() {
  const valid = rows.filter((row) => row.valid && !row.rejected);
  const chosen = {};
  const shown = () => valid.filter((row) => Object.entries(chosen).every(([key, value]) => value === undefined || row[key] === value));
  for (const key of ["workload", "model", "phase", "host"]) {
    const values = distinct(valid, key);
    if (values.length < 2) continue;
    const select = element(element(document.getElementById("filters"), "label", key + " "), "select", "");
    for (const value of ["all", ...values]) element(select, "option", value);
    // A large run opens on a part of itself that can be read.
    if (distinct(shown(), "label").length > MOST_SERIES) select.selectedIndex = 1;
    chosen[key] = values[select.selectedIndex - 1];
    select.onchange = () => {
      chosen[key] = values[select.selectedIndex - 1];
      drawCharts(shown());
    };
  }
  drawCharts(shown());
}

function drawPoint(point) {
  const remarks = document.getElementById("remarks");
  remarks.replaceChildren();
  point.reasons.forEach((reason) => element(remarks, "p", reason, "fault"));
  point.notes.forEach((note) => element(remarks, "p", note, "caveat"));
  const guards = document.getElementById("guards");
  guards.replaceChildren();
  for (const cells of [["Guard", "Measured", "Limit"], ...point.guards]) {
    const row = element(guards, "tr", "", cells[1] > cells[2] && typeof cells[1] === "number" ? "invalid" : "");
    cells.forEach((cell) => element(row, "td", typeof cell === "number" ? +cell.toFixed(2) : cell));
  }
  const panels = [
    ["Tokens/s", point.client, { output_tokens_per_s: "output tokens/s" }],
    ["TTFT, ms", point.client, { ttft_ms: "TTFT" }],
    ["Requests", point.server, { running: "running", waiting: "queued" }],
    ["KV cache, %", point.server, { kv_cache_percent: "KV cache" }],
    ["CPU, %", point.system, { workers_cpu_percent: "workers", reserved_cpu_percent: "reserved", siblings_cpu_percent: "siblings", loadgen_cpu_percent: "load generator" }],
  ].filter((panel) => panel[1]);
  const layout = { height: 70 + 110 * panels.length, grid: { rows: panels.length, columns: 1 }, xaxis: axis("Seconds into the window") };
  const traces = panels.flatMap(([title, track, names], index) => {
    const suffix = index ? index + 1 : "";
    layout["yaxis" + suffix] = axis(title);
    return Object.keys(names).filter((key) => track[key]).map((key) => (
      { x: track.t_s, y: track[key], name: names[key], yaxis: "y" + suffix, mode: "lines+markers", marker: { size: 4 }, connectgaps: true }
    ));
  });
  draw("timeline", traces, layout);
}

function setUpPoints() {
  const select = document.getElementById("point");
  points.forEach((point) => element(select, "option", point.label + (point.reasons.length ? " (invalid)" : "")));
  select.onchange = () => drawPoint(points[select.selectedIndex]);
  if (points.length) select.onchange();
}

setUpFilters();
setUpPoints();
