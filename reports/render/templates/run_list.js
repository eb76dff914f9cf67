// Lists the runs that pass the search and the filters, a few at a time.
const RUNS_AT_A_TIME = 25;
const ORDERS = { "Most waste": () => 0, "Highest cost": (a, b) => b.size - a.size, Newest: (a, b) => b.start - a.start };
const form = document.getElementById("filters");
const more = document.getElementById("more-runs");
const count = (number) => number.toLocaleString("en");

const dimensionNames = new Set(runs.flatMap((run) => Object.keys(run.dimensions ?? {})));
const filters = [
  ["User", (run) => [run.user]],
  ["Experiment", (run) => [run.experiment]],
  ...[...dimensionNames].sort().map((name) => [name, (run) => [run.dimensions?.[name]]]),
  ["Kind of waste", (run) => wasteRules(run).map((rule) => categories[rule.category].label)],
].flatMap(([title, valuesOf]) => {
  const values = [...new Set(runs.flatMap(valuesOf))].filter((value) => typeof value === "string").sort();
  const select = make("select", {}, new Option("All", ""), values.map((value) => new Option(value, value)));
  return values.length ? { title, valuesOf, select } : [];
});
const search = make("input", { type: "search", placeholder: "Id or name" });
const order = make("select", {}, Object.keys(ORDERS).map((name) => new Option(name)));
const searched = new Map(
  runs.map((run) => {
    const parts = [run.key, run.name, run.user, run.experiment, run.about, run.inner, Object.values(run.dimensions ?? {})];
    return [run, parts.join(" ").toLowerCase()];
  }),
);

function listRuns(most) {
  const words = search.value.toLowerCase().split(/\s+/);
  const found = runs
    .filter((run) => words.every((word) => searched.get(run).includes(word)))
    .filter((run) => filters.every(({ select, valuesOf }) => !select.value || valuesOf(run).includes(select.value)))
    .sort(ORDERS[order.value]);
  const list = document.getElementById("run-list");
  list.replaceChildren(found.length ? runTable(found.slice(0, most)) : "");
  const cut = allRuns > runs.length ? ` Of the team's ${count(allRuns)} runs, the page holds those with recent or most waste.` : "";
  document.getElementById("run-count").textContent = `Found ${count(found.length)} of ${count(runs.length)}.${cut}`;
  more.hidden = found.length <= most;
  more.onclick = () => {
    listRuns(most * 2);
    list.querySelectorAll("a")[most].focus();
  };
}

form.append(
  make("label", {}, "Search", search),
  ...filters.map(({ title, select }) => make("label", {}, title, select)),
  make("label", {}, "Order", order),
);
form.oninput = () => listRuns(RUNS_AT_A_TIME);
form.onsubmit = (event) => event.preventDefault();
listRuns(RUNS_AT_A_TIME);

const disputed = runs.filter((run) => run.disputes);
if (disputed.length) {
  const points = disputed.flatMap((run) => run.disputes.map((text) => make("li", {}, linkTo(run), ": " + text)));
  const title = make("p", { className: "topic" }, "Pending disputes, which change no figure yet");
  document.getElementById("pending").append(make("div", { className: "callout" }, title, make("ul", {}, points)));
}
