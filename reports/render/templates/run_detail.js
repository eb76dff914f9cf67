// Opens the run that the address names. Names only ever become text nodes, never markup.
const stored = document.getElementById("run-data").textContent;
const { runs, allRuns, rules, categories, placeholder, mostCharacters } = JSON.parse(
  stored.startsWith("{") ? stored : await unpack(stored),
);
const dialog = document.getElementById("run");
const NEIGHBOURS = 3;
const MOST_ATTEMPTS = 30;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const addressOf = (run) => "#run=" + encodeURIComponent(run.key).replaceAll("%2F", "/");
const linkTo = (run) => make("a", { href: addressOf(run) }, run.id);
const paragraphs = (texts) => texts.filter(Boolean).map((text) => make("p", {}, text));
const headed = (title, parts) => (parts.length ? [make("h3", {}, title), ...parts] : []);
const wasteRules = (run) => run.verdicts.map(([rule]) => rules[rule]).filter((rule) => rule.isWaste);
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? make("code", {}, part) : part));

const labelled = (rule) => [make("span", { className: `swatch fill-${rule.category}` }), rule.label];

function mainWaste(run) {
  const [position, , , confidence] = run.verdicts[0];
  return rules[position].isWaste ? [...labelled(rules[position]), confidence === "estimated" && " (estimated)"] : [];
}

function table(columns, rows) {
  const kinds = Object.values(columns);
  const head = Object.keys(columns).map((title, at) => make("th", { scope: "col", className: kinds[at] }, title));
  const body = rows.map((cells) => make("tr", {}, cells.map((cell, at) => make("td", { className: kinds[at] }, cell))));
  const whole = make("table", {}, make("thead", {}, make("tr", {}, head)), make("tbody", {}, body));
  const widen = make("label", { className: "widen" }, make("input", { type: "checkbox" }), " All columns");
  return make("div", {}, make("div", { className: "scroll" }, whole), widen);
}

function runTable(listed, current) {
  const columns = { Run: "words", "Started, UTC": "whole minor", Outcome: "whole minor", "Main waste": "words", Cost: "number minor", Waste: "number" };
  return table(
    columns,
    listed.map((run) => [
      [
        Object.assign(linkTo(run), { ariaCurrent: run === current ? "true" : null }),
        run.disputes && make("mark", {}, "disputed"),
        make("small", {}, [run.name, run.user].filter(Boolean).join(" · ")),
      ],
      utc(run.start).slice(0, 16),
      run.outcome,
      mainWaste(run),
      run.cost,
      run.waste,
    ]),
  );
}

function verdictTable(run) {
  const columns = { Verdict: "words", "GPU-hours": "number minor", Cost: "number" };
  return table(
    columns,
    run.verdicts.map(([position, hours, cost, confidence, ...grounds]) => {
      const rule = rules[position];
      const notes = [rule.text && "Rule: " + rule.text, ...grounds].filter(Boolean);
      const kind = ` (${rule.isWaste ? "waste, " : ""}${confidence})`;
      return [[make("strong", {}, labelled(rule)), kind, ...notes.map((note) => make("small", { className: "grounds" }, note))], hours, cost];
    }),
  );
}

function retries(run) {
  const around = (isRelated, most) => {
    const related = runs.filter(isRelated).sort((a, b) => a.start - b.start);
    const at = related.indexOf(run);
    return related.length > 1 ? [runTable(related.slice(Math.max(0, at - most), at + most + 1), run)] : [];
  };
  const isSameWork = (other) => run.experiment && other.experiment === run.experiment && other.user === run.user;
  const attempts = around((other) => other.id === run.id, MOST_ATTEMPTS / 2);
  if (attempts.length) return headed("Its attempts", attempts);
  return headed("The runs before and after it in its experiment", around(isSameWork, NEIGHBOURS));
}

function disputeForm(run) {
  const field = (tag, name) => make(tag, { name, required: true, maxLength: mostCharacters });
  const [reason, author] = [field("textarea", "reason"), field("input", "author")];
  const form = make(
    "form",
    {},
    make("label", {}, "Why this was not waste", reason),
    make("label", {}, "Your name", author),
    make("button", {}, "Save as a file"),
  );
  form.oninput = ({ target }) => {
    const isPlaceholder = new RegExp(placeholder, "i").test(target.value.trim());
    target.setCustomValidity(isPlaceholder ? "Write your own words." : "");
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const text = JSON.stringify({ run: run.key, reason: reason.value, author: author.value }, null, 1);
    const href = "data:application/json;charset=utf-8," + encodeURIComponent(text + "\n");
    make("a", { href, download: `dispute-${run.id.replace(/[^\w-]+/g, "-").slice(0, 60)}.json` }).click();
  };
  const how = "Send the file to whoever runs gpuledger, who files it with `gpuledger dispute --file`. Nothing changes until it is approved.";
  return [form, make("p", { className: "note" }, withCode(how))];
}

function evidence(run, chart) {
  const facts = Object.entries({ user: run.user, experiment: run.experiment }).concat(Object.entries(run.dimensions ?? {}));
  const trackers = (run.trackers ?? []).filter(([, url]) => /^https?:\/\//i.test(url));
  const tile = (label, value) =>
    make("div", {}, make("dt", { className: "topic" }, label), make("dd", {}, make("strong", {}, value)));
  const fixes = new Set([...wasteRules(run).map((rule) => rule.fix), ...(run.fixes ?? [])]);
  return [
    make("p", {}, run.about, make("small", {}, facts.filter(([, value]) => value).map((fact) => fact.join(" ")).join(" · "))),
    ...trackers.map(([id, href]) => make("p", {}, make("a", { href, target: "_blank", rel: "noreferrer" }, `Open ${id} in its tracker`))),
    make("dl", { className: "tiles", style: "--across: 2" }, tile("Cost to the team in this period", run.cost), tile("Waste", run.waste)),
    ...(run.disputes ?? []).map((text) => make("p", { className: "callout" }, "Disputed, and not yet decided: " + text)),
    ...headed("Timeline, UTC", [chart ?? make("p", {}, "There are no samples of it.")]),
    ...headed("Verdicts", [verdictTable(run)]),
    ...headed("Progress", paragraphs([run.progress, run.lostWork])),
    ...headed("The fix", [...fixes].map((fix) => make("p", {}, withCode(fix)))),
    ...retries(run),
    ...headed("Dispute the verdict", wasteRules(run).length ? disputeForm(run) : []),
    make("p", { className: "note" }, `Attempt ${run.key}. The address of this page now leads to it.`),
  ];
}

function openAddressedRun() {
  const name = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("run");
  for (const drawn of dialog.querySelectorAll(".js-plotly-plot")) Plotly.purge(drawn);
  if (name === null) return dialog.close();
  const run = runs.find((each) => each.key === name) ?? runs.find((each) => each.id === name || each.inner?.includes(name));
  const panels = run ? timelinePanels(run, categories) : [];
  const ariaLabel = "Timeline. The verdicts below give its findings in words.";
  const chart = panels.length ? make("div", { className: "timeline", role: "img", ariaLabel }) : null;
  const words = run ? `Run ${run.id}${run.name ? ` (${run.name})` : ""}` : "That run is not on this page";
  const title = make("h2", { id: "run-title", tabIndex: -1 }, words);
  const missing = "It may belong to another team or period, or be newer than the page. `gpuledger explain` shows any run.";
  dialog.replaceChildren(
    make("div", { className: "top" }, title, make("button", { type: "button", onclick: () => dialog.close() }, "Close")),
    ...(run ? evidence(run, chart) : [make("p", {}, withCode(missing))]),
  );
  if (!dialog.open) dialog.showModal();
  title.focus();
  dialog.scrollTop = 0;
  if (chart) drawTimeline(chart, panels);
}

dialog.addEventListener("close", () => {
  if (!dialog.open && location.hash.startsWith("#run=")) history.pushState(null, "", location.href.split("#")[0]);
});
addEventListener("hashchange", openAddressedRun);
openAddressedRun();
