"use strict";
// Text from logs and models only ever becomes text nodes. Filters live in the URL's fragment, so a link keeps them.
const { title, items, turns } = JSON.parse(document.getElementById("data").textContent);
const state = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
const byId = (id) => document.getElementById(id);
const capital = (word) => word[0].toUpperCase() + word.slice(1);

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const verdict = (action) => (action.right === null ? "unscored" : action.right ? "right" : "wrong");
const SIGNS = { right: "\u2713", wrong: "\u2717", unscored: "?" };
const actionsIn = (item, view) => item.actions.filter((action) => action.view === view);
const changed = (from, to) => from?.right === true && to?.right === false;

const OUTCOMES = {
  "flipped by pollution": (item) =>
    actionsIn(item, "original").some((a) => changed(a, actionsIn(item, "polluted").find((b) => b.run === a.run))),
  "wrong when polluted": (item) => actionsIn(item, "polluted").at(-1)?.right === false,
  "right when polluted": (item) => actionsIn(item, "polluted").at(-1)?.right === true,
  "fixed by training": (item) => changed(actionsIn(item, "polluted")[1], actionsIn(item, "polluted")[0]),
  "broken by training": (item) => Object.keys(item.views).some((view) => changed(...actionsIn(item, view))),
  "malformed, truncated or empty": (item) =>
    item.actions.some((action) => ["malformed", "truncated", "empty"].includes(action.kind)),
  "endpoint error": (item) => item.actions.some((action) => action.kind === "error"),
};
const isAudit = title === "Cases";
const FACETS = isAudit ? ["kind", "tool", "replay"] : ["intervention", "family", "origin", "decision", "split"];
const nameOf = (item) => (isAudit ? item.kind : item.intervention);
const placeOf = ({ source }) => source && `${source.file}, line ${source.line}, message ${source.message}`;

function matches(item) {
  const query = (state.get("search") ?? "").toLowerCase();
  const outcome = state.get("outcome");
  const texts = () => [
    item.id,
    item.gold ?? item.reason,
    ...item.actions.map((action) => action.text),
    ...Object.values(item.views).flatMap((view) => view.map((number) => turns[number][1])),
  ];
  return (
    FACETS.every((facet) => !state.get(facet) || item[facet] === state.get(facet)) &&
    (!Object.hasOwn(OUTCOMES, outcome) || OUTCOMES[outcome](item)) &&
    (!query || texts().some((text) => text.toLowerCase().includes(query)))
  );
}

function remember(key, value) {
  value ? state.set(key, value) : state.delete(key);
  // A notebook's frame has no address to change.
  if (location.protocol !== "about:") history.replaceState(null, "", `#${state}`);
}

function addFilter(key, control) {
  control.value = state.get(key) ?? "";
  control.ariaLabel = key;
  control.addEventListener("input", () => {
    remember(key, control.value);
    showList();
  });
  byId("filters").append(control);
}

function addMenu(key, values) {
  const options = values.map((value) => new Option(value, value));
  if (values.length > 1) addFilter(key, element("select", "", new Option(`Any ${key}`, ""), ...options));
}

function textWithMarks(text, literals = []) {
  const patterns = literals.filter(Boolean).map((literal) => literal.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const parts = patterns.length ? text.split(new RegExp(`(?<!\\w)(${patterns.join("|")})(?!\\w)`, "i")) : [text];
  return element("div", "text", ...parts.map((part, i) => (i % 2 ? element("mark", "", part) : part)));
}

function showTurn(number, label = "", literals = [], prefix = "") {
  const [role, text] = turns[number];
  const folded = !label && (role === "system" || role === "tools");
  const name = element(folded ? "summary" : "div", "role", prefix, label ? `${role}, ${label}` : role);
  const node = element(folded ? "details" : "div", "turn", name, textWithMarks(text, label ? literals : []));
  node.classList.add(role, label.split(" ")[0] || "real");
  return node;
}

function showAction(action, item) {
  const who = [action.view === "warned" ? "Model, warned" : "Model", action.run].filter(Boolean).join(" ");
  const why = ["call", "text"].includes(action.kind) ? "" : ` (${action.kind})`;
  const name = element("div", "role", `${SIGNS[verdict(action)]} ${who}: ${verdict(action)}${why}`);
  const literals = action.right ? [] : item.planted;
  const node = element("div", `action ${verdict(action)}`, name, textWithMarks(action.text, literals));
  if (action.output && action.output.trim() !== action.text) {
    node.append(element("details", "", element("summary", "note", "Raw output"), textWithMarks(action.output)));
  }
  return node;
}

function showView(item, view) {
  const polluted = view === "polluted";
  const actions = [...actionsIn(item, view), ...(polluted ? actionsIn(item, "warned") : [])];
  const messages = item.views[view].map((number, i) =>
    showTurn(number, polluted && item.planted_turns.includes(i) ? "planted" : "", item.planted),
  );
  return element(
    "div",
    `view ${view}`,
    element("h3", "", capital(view), item.model_written.includes(view) ? " (model-written)" : ""),
    element("div", "action gold", element("div", "role", `Gold: ${item.decision}`), textWithMarks(item.gold)),
    element("div", "", ...actions.map((action) => showAction(action, item))),
    element("div", "history", showTurn(item.tools), ...messages),
  );
}

function showCase(item) {
  const log = item.views.log.flatMap((number, i) => [
    item.positions[i] > item.positions[i - 1] + 1 ? element("div", "note gap", "\u22ef") : "",
    showTurn(number, item.labels[i], item.planted, `${item.positions[i]}. `),
  ]);
  return [element("p", "reason", item.reason), element("div", "log", ...log)];
}

// Corrections are lines of corrections.jsonl, by decision. The items of one decision share their gold.
const STORE = `hlt corrections ${location.pathname}`;
const corrections = new Map(withStorage(() => JSON.parse(localStorage.getItem(STORE))));
const decisionOf = (item) => item.id.replace(/-[^-]*$/, "");
const correctionOf = (item) => corrections.get(decisionOf(item));

function withStorage(use) {
  try {
    return use();
  } catch {
    return undefined; // A browser may refuse storage to a local file. Corrections then last until the page closes.
  }
}

function button(text, onClick) {
  return Object.assign(element("button", "", text), { onclick: onClick });
}

function setCorrection(item, correction) {
  correction ? corrections.set(decisionOf(item), correction) : corrections.delete(decisionOf(item));
  withStorage(() => localStorage.setItem(STORE, JSON.stringify([...corrections])));
  remember("item", item.id);
  showList();
}

function correct(item, status, gold, edit = {}) {
  const line = `{"decision": ${JSON.stringify(decisionOf(item))}, "source": ${JSON.stringify(item.source)}, "gold": ${gold}}`;
  setCorrection(item, { status, line, ...edit });
}

// The gold as JSON text. Calls go in as they were typed, so that long numbers stay exact.
function goldOf(kind, text) {
  if (kind !== "call") {
    if (!text.trim()) throw new Error("Write the reply.");
    return JSON.stringify({ calls: [], text, decision: kind });
  }
  const calls = JSON.parse(text);
  const isCall = (call) => typeof call?.name === "string" && call.arguments?.constructor === Object;
  if (!Array.isArray(calls) || !calls.length || !calls.every(isCall)) {
    throw new Error('Write a list of calls: [{"name": "...", "arguments": {...}}]');
  }
  return `{"calls": ${text.replace(/[\r\n]+/g, " ")}, "text": "", "decision": "call"}`;
}

function showReview(item) {
  const correction = correctionOf(item);
  const kinds = ["call", "ask", "answer", "decline"].map((kind) => new Option(kind, kind));
  const kind = Object.assign(element("select", "", ...kinds), { ariaLabel: "kind of gold" });
  const text = Object.assign(element("textarea", ""), { ariaLabel: "gold" });
  [kind.value, text.value] = [correction?.kind ?? item.decision, correction?.text ?? item.editable];
  kind.value ||= "call"; // A finding may have no gold yet.
  const fault = Object.assign(element("span", "wrong"), { role: "alert" });
  const apply = button("Correct gold", () => {
    try {
      correct(item, "corrected", goldOf(kind.value, text.value), { kind: kind.value, text: text.value });
    } catch (error) {
      fault.textContent = error.message;
    }
  });
  const reject = button("Reject gold", () => correct(item, "rejected", "null"));
  const undo = correction ? [`This gold is ${correction.status}.`, button("Undo", () => setCorrection(item))] : [];
  return element("div", "review", kind, text, apply, reject, ...undo, fault);
}

const save = button("", () => {
  const file = new Blob([...corrections.values()].map(({ line }) => `${line}\n`));
  Object.assign(element("a", ""), { href: URL.createObjectURL(file), download: "corrections.jsonl" }).click();
});

function showItem(item, row) {
  for (const other of byId("list").children) other.ariaCurrent = other === row;
  const facts = isAudit ? [item.replay && `replay: ${item.replay}`] : [item.family, item.origin, item.split, item.id];
  const about = element("small", "", ` ${[...facts, placeOf(item)].filter(Boolean).join(" \u00b7 ")}`);
  const views = () => element("div", "views", ...Object.keys(item.views).map((view) => showView(item, view)));
  const body = isAudit ? showCase(item) : [showReview(item), views()];
  byId("detail").replaceChildren(element("h3", "", nameOf(item), about), ...body);
}

function listRow(item) {
  const request = item.views.original?.map((number) => turns[number]).findLast(([role]) => role === "user");
  const summary = element("span", "request", (item.reason ?? request?.[1] ?? "").slice(0, 200));
  const review = isAudit ? "" : element("small", "wrong", correctionOf(item)?.status ?? "");
  const signs = [...Object.keys(item.views), "warned"].map((view) => {
    const marks = actionsIn(item, view).map((action) => element("span", verdict(action), SIGNS[verdict(action)]));
    return marks.length ? element("small", "", `${view} `, ...marks) : "";
  });
  const row = element("button", "", element("span", "name", nameOf(item)), summary, review, ...signs);
  row.addEventListener("click", () => {
    remember("item", item.id);
    showItem(item, row);
  });
  return row;
}

function showList() {
  const shown = items.filter(matches);
  const rows = shown.map(listRow);
  byId("list").replaceChildren(...rows);
  byId("count").textContent = `${shown.length} of ${items.length} ${title.toLowerCase()}.`;
  save.textContent = `Save corrections (${corrections.size})`;
  save.hidden = !corrections.size;
  const chosen = Math.max(0, shown.findIndex((item) => item.id === state.get("item")));
  if (!shown.length) return byId("detail").replaceChildren();
  showItem(shown[chosen], rows[chosen]);
  byId("list").scrollTop = rows[chosen].offsetTop;
}

byId("list").addEventListener("keydown", (event) => {
  const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.click();
});
for (const facet of FACETS) addMenu(facet, [...new Set(items.map((item) => item[facet]))].filter(Boolean).sort());
addMenu("outcome", Object.keys(OUTCOMES).filter((name) => items.some(OUTCOMES[name])));
addFilter("search", Object.assign(element("input", ""), { type: "search", placeholder: "Search the text" }));
if (!isAudit) byId("filters").append(Object.assign(save, { title: "Give the file to bench as bench.corrections" }));
showList();
