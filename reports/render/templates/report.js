function drawCharts() {
  for (const chart of document.querySelectorAll(".chart")) {
    const { data, layout, labels, ticks } = JSON.parse(chart.nextElementSibling.textContent);
    const isHorizontal = data[0].orientation === "h";
    const place = (axis, marks, roomPx) => {
      const widthPx = 12 + 7 * Math.max(...marks.map(([, text]) => text.length));
      const step = Math.max(1, Math.ceil((marks.length * widthPx) / roomPx));
      const kept = marks.filter((_, position) => position % step === 0);
      axis.tickvals = kept.map(([value]) => value);
      axis.ticktext = kept.map(([, text]) => text);
      axis.tickangle = 0;
      return step;
    };
    const names = labels.map((text, position) => [position, text]);
    place(layout.yaxis, isHorizontal ? names : ticks, Infinity);
    const roomPx = Math.max(80, chart.clientWidth - (isHorizontal ? 200 : 70));
    const step = place(layout.xaxis, isHorizontal ? ticks : names, roomPx);
    const isCrowded = !isHorizontal && step > 1;
    chart.style.height = layout.height + "px";
    const traces = data.filter((trace) => trace.type === "bar" || !isCrowded);
    Plotly.newPlot(chart, traces, layout, { displayModeBar: false, typesetMath: false });
  }
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumber = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const isDescending = before ? before === "ascending" : isNumber;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
    const sign = isDescending ? -1 : 1;
    if (a.dataset.value && b.dataset.value) return sign * (a.dataset.value - b.dataset.value);
    // What is unknown comes last either way.
    if (a.dataset.value || b.dataset.value) return a.dataset.value ? -1 : 1;
    return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  };
  body.prepend(...[...body.rows].filter((row) => !row.className).sort(compare));
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentNode));
}
drawCharts();
let drawnWidthPx = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidthPx) drawCharts();
  drawnWidthPx = innerWidth;
});
