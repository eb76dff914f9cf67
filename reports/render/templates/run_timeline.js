// Draws a run's timeline. `Evidence` in reports/queries/evidence.py describes points and events.
const [FROM, TO, UTIL, LOWEST_UTIL, MEMORY_MIB, POWER_W, WASTE_PCT, WASTE_CATEGORY] = Array(8).keys();
const EVENT_MARKS = {
  step: ["Step logged", "circle", 4, "#8794a1"],
  save: ["Saved", "diamond", 9, "#1d4468"],
  resume: ["Resumed", "triangle-right", 11, "#2e7d5b"],
  diverged: ["Loss became NaN", "x", 11, "#b3261e"],
};
const utc = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ");

function unpack(base64) {
  const packed = atob(base64);
  const bytes = new Uint8Array(packed.length).map((_, at) => packed.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

let plotlyLoaded;
function loadPlotly() {
  return (plotlyLoaded ??= (async () => {
    if (window.Plotly) return;
    const script = document.createElement("script");
    script.textContent = await unpack(document.getElementById("packed-plotly").textContent);
    document.head.append(script);
  })());
}

function timelinePanels(run, categories) {
  const points = run.points ?? [];
  const at = (seconds) => utc(run.start + Number(seconds));
  const has = (column) => points.some((point) => point[column] !== null);
  const line = (column, name, unit, style, divisor = 1) => {
    const [x, y] = [[], []];
    points.forEach((point, position) => {
      const value = point[column] === null ? null : point[column] / divisor;
      x.push(at(point[FROM]), at(point[TO]));
      y.push(value, value);
      if (points[position + 1]?.[FROM] !== point[TO]) {
        x.push(at(point[TO]));
        y.push(null);
      }
    });
    const hovertemplate = `${name}: %{y:.4~r} ${unit}<br>%{x}<extra></extra>`;
    return { x, y, name, hovertemplate, mode: "lines", line: { color: "#1d4468", width: 2, ...style } };
  };
  const waste = categories.flatMap(({ label, colour, hatch }, category) => {
    const own = points.filter((point) => point[WASTE_CATEGORY] === category);
    if (!own.length) return [];
    return {
      type: "bar",
      name: label,
      x: own.map((point) => at(point[FROM])),
      y: own.map((point) => point[WASTE_PCT]),
      width: own.map((point) => 1000 * (point[TO] - point[FROM])),
      offset: 0,
      marker: { color: colour, line: { width: 0 }, pattern: { shape: hatch, bgcolor: colour, fgcolor: "#fff", size: 5, solidity: 0.2 } },
      hovertemplate: `${label}: %{y}% of its GPU time<br>from %{x}<extra></extra>`,
    };
  });
  const marks = Object.entries(EVENT_MARKS).flatMap(([kind, [name, symbol, size, color]]) => {
    const own = (run.events ?? []).filter((event) => event[0] === kind);
    if (!own.length) return [];
    return {
      name,
      mode: "markers",
      x: own.map((event) => at(event[1])),
      y: own.map((event) => Number(event[2])),
      text: own.map((event) => (event[2] === null ? "" : ` at ${Number(event[2]).toLocaleString("en")}`)),
      marker: { symbol, size, color },
      cliponaxis: false,
      hovertemplate: `${name}%{text}<br>%{x}<extra></extra>`,
    };
  });
  const util = has(UTIL) ? [line(UTIL, "Mean of its GPUs", "%")] : [];
  if (points.some((point) => point[UTIL] - point[LOWEST_UTIL] > 5)) {
    util.push(line(LOWEST_UTIL, "Least busy GPU", "%", { dash: "dot", color: "#56616d" }));
  }
  const alone = (column, ...rest) => (has(column) ? [{ ...line(column, ...rest), showlegend: false }] : []);
  const percent = { range: [-4, 104], tickvals: [0, 50, 100] };
  return [
    { title: "Utilisation, %", traces: util, axis: percent },
    { title: "Waste that the rules found, % of its GPU time", traces: waste, axis: percent },
    { title: "Peak memory of its fullest GPU, GiB", traces: alone(MEMORY_MIB, "Memory", "GiB", {}, 1024) },
    { title: "Mean power of a GPU, W", traces: alone(POWER_W, "Power", "W") },
    { title: "Progress", traces: marks },
  ].filter((panel) => panel.traces.length);
}

async function drawTimeline(place, panels) {
  const legendPx = place.clientWidth < 600 ? 85 : 40;
  const height = 110 * panels.length + 50 + legendPx;
  place.style.height = height + "px";
  await loadPlotly();
  if (!place.isConnected) return;
  const layout = {
    height,
    margin: { l: 40, r: 12, t: 4, b: 46 + legendPx },
    font: { family: "system-ui, sans-serif", size: 12, color: "#1f2933" },
    barmode: "overlay",
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom" },
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    annotations: [],
  };
  const traces = panels.flatMap(({ title, traces, axis }, position) => {
    const [top, suffix] = [1 - position / panels.length, position ? position + 1 : ""];
    const domain = [Math.max(0, top - 1 / panels.length), top - 0.3 / panels.length];
    layout["yaxis" + suffix] = { domain, fixedrange: true, rangemode: "tozero", nticks: 4, zeroline: false, gridcolor: "#e8eaed", ...axis };
    layout.xaxis = { type: "date", anchor: "y" + suffix, gridcolor: "#e8eaed", tickangle: 0, nticks: Math.round(place.clientWidth / 110) };
    layout.annotations.push({ text: title, x: 0, y: domain[1], xref: "paper", yref: "paper", xanchor: "left", yanchor: "bottom", showarrow: false });
    return traces.map((trace) => ({ ...trace, yaxis: "y" + suffix }));
  });
  Plotly.newPlot(place, traces, layout, { displayModeBar: false, typesetMath: false, responsive: true });
}
