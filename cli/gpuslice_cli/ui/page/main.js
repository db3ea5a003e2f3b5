// Asks the server for what the address names, draws it, and asks again for whatever is newer.

import { changed, choice, get, go, link, view } from "./address.js";
import { colourBy, draw, empty, h, number, plural, size, warning, withKey } from "./dom.js";
import { fleet, nodeInDetail } from "./fleet.js";
import { namespaces } from "./namespaces.js";
import { queue, whyInDetail } from "./queue.js";
import { bill, usage } from "./reports.js";
import { trend } from "./trend.js";

const TITLES = { fleet: "Fleet", queue: "Queue", namespaces: "Namespaces", usage: "Usage", bill: "Bill" };
const VIEWS = { fleet, queue, namespaces, usage };
const TROUBLES = {
  Unreachable: "The cluster is unreachable.",
  Forbidden: "You lack the rights to see this.",
  Other: "The cluster cannot be read.",
  Stopped: "gpuslice ui is not running.",
  Address: "This address cannot be shown.",
};
const RETRY_MS = 2000;
const HISTORY_MS = { trend: 60_000, bill: 300_000 };
const search = document.getElementById("q");
const details = document.getElementById("selected");

let state = {};
let heardAt = null;
let isPressed = false;
let asking = new AbortController();
const fromPrometheus = { trend: {}, bill: {} };

async function follow(signal) {
  for (let after = 0; !signal.aborted;) {
    const reply = await ask("view", `${location.search || "?"}&after=${after}`, signal);
    if (signal.aborted) return;
    if (reply.version) {
      state = reply;
      heardAt = reply.trouble ? heardAt : new Date();
    } else {
      state = { ...state, trouble: { cause: reply.isDown ? "Stopped" : "Address", message: reply.error }, ...(reply.isDown ? {} : { view: null }) };
    }
    after = reply.version ?? 0;
    show();
    if (!reply.version) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function ask(what, query, signal) {
  try {
    return await (await fetch(`api/${what}${query}`, { signal })).json();
  } catch {
    return { isDown: true, error: "Start it again on the same port, and this page goes on." };
  }
}

// Returns the last answer to that query, and asks when there is none or it is old.
function history(what, names) {
  const query = `?${new URLSearchParams(names.filter(get).map((name) => [name, get(name)]))}`;
  const last = fromPrometheus[what];
  if (last.query !== query || (last.at && Date.now() > last.at + (last.found.error ? RETRY_MS : HISTORY_MS[what]))) {
    const next = (fromPrometheus[what] = { query, found: last.query === query ? last.found : null });
    ask(what, query).then((found) => {
      Object.assign(next, { found, at: Date.now() });
      show();
    });
  }
  return fromPrometheus[what].found;
}

function show() {
  if (isPressed) return;
  const { summary, trouble, hasHistory } = state;
  const address = location.search;
  colourBy(summary?.namespaces ?? []);
  document.title = `${TITLES[view()] ?? "?"} · gpuslice`;
  document.body.classList.toggle("stale", Boolean(trouble));
  draw("tabs", [address, summary?.waiting], tabs);
  draw("link", [state.cluster, !trouble], () => state.cluster && [h("b", null, trouble ? "○ Not live" : "● Live"), ` ${state.cluster}`]);
  draw("trouble", [trouble], () => trouble && h("p", null, h("b", null, `▲ ${TROUBLES[trouble.cause]}`),
    summary && heardAt && ` The figures are from ${heardAt.toLocaleTimeString()}.`, h("span", null, trouble.message)));
  draw("summary", [summary, address], () => summary && tiles(summary));
  draw("limits", [state.limits], () => state.limits?.length > 0 && h("p", { class: "quiet" }, state.limits.join(" ")));
  draw("filters", [address, summary?.models, summary?.namespaces, hasHistory], () => summary && filters(summary));

  const hasTrend = summary && hasHistory && ["fleet", "namespaces"].includes(view());
  const past = hasTrend && history("trend", ["since", "until", "namespace"]);
  draw("trend", [past], () => past && trend(past));
  if (view() === "bill" && summary) {
    const found = hasHistory && state.isWhole && history("bill", ["since", "until", "by", "q", "namespace", "page"]);
    draw("view", [address, found], () => bill(found, hasHistory));
  } else if (state.of === view() || !state.view) {
    draw("view", [address, state.view, !trouble], () => (state.view ? VIEWS[view()](state.view) : !trouble && empty("Reading the cluster…")));
  }
  showSelected();
}

function tabs() {
  const waiting = state.summary?.waiting;
  return Object.entries(TITLES).map(([name, title]) =>
    link({ view: name === "fleet" ? "" : name, selected: "", since: "", until: "" }, { "aria-current": view() === name && "page" },
      title, name === "queue" && waiting > 0 && h("span", { class: "count" }, number(waiting))));
}

function tiles(summary) {
  const { hasCards, allocatableMiB, allocatedMiB, usedMiB, troubledCards } = summary;
  const share = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
  const tile = (name, value, note, kind) => h("div", { class: kind }, h("dt", null, name), h("dd", null, h("b", null, value), h("span", null, note)));
  const everything = { q: "", namespace: "", model: "", selected: "" };
  return [
    hasCards
      ? tile("Memory held", share(allocatedMiB, allocatableMiB), `${size(allocatedMiB)} of ${size(allocatableMiB)}, in ${plural(summary.slices, "slice")}`)
      : tile("Memory held", size(allocatedMiB), `in ${plural(summary.slices, "slice")}`),
    tile("Of that, used", share(usedMiB, allocatedMiB), [`${size(usedMiB)} · `, link({ view: "usage", ...everything }, null, "see the waste")]),
    hasCards && tile("Free", size(summary.freeMiB), `on ${plural(summary.cards, "card")} in ${plural(summary.nodes, "node")}`),
    tile("Waiting", number(summary.waiting) ?? "…", summary.waiting ? link({ view: "queue", ...everything }, null, "see why") : "pods and reservations"),
    hasCards && tile("Sick or cordoned", number(troubledCards),
      troubledCards ? link({ view: "", ...everything, show: "trouble" }, null, "see which cards") : "cards", troubledCards > 0 && "troubled"),
  ];
}

function filters(summary) {
  const any = (text, values) => [["", text], ...values.map((value) => [value, value])];
  const isFleet = view() === "fleet";
  const askForLabel = () => {
    const key = prompt("Group by which label of the pods or their namespace?", "team")?.trim();
    if (key) go(changed({ by: `label=${key}` }));
  };
  return [
    choice("Namespace", "namespace", any("All", summary.namespaces)),
    isFleet && summary.hasCards && [
      choice("Model", "model", any("All", summary.models)),
      choice("Cards", "show", [["", "All"], ["free", "With room"], ["trouble", "Sick or cordoned"]]),
    ],
    ["usage", "bill"].includes(view()) && [
      choice("Group by", "by", [["", "Workload"], ["namespace", "Namespace"]]),
      h("button", { type: "button", class: "button", "data-key": "label", onclick: askForLabel }, "By label…"),
    ],
    state.hasHistory && (isFleet || view() === "namespaces") &&
      choice("History", "since", [["1h", "1 hour"], ["", "1 day"], ["7d", "7 days"], ["30d", "30 days"]]),
    state.hasHistory && view() === "bill" && periods(),
  ];
}

function periods() {
  const now = new Date();
  const month = (ago) => new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - ago, 1)).toISOString().slice(0, 10);
  const period = (text, since, until = "") =>
    link({ since, until }, { class: "button", "aria-current": get("since") === since && get("until") === until && "true" }, text);
  return [period("7 days", "7d"), period("30 days", ""), period("This month", month(0)), period("Last month", month(1), month(0))];
}

let opened = "";

function showSelected() {
  const name = state.summary ? get("selected") : "";
  const { selected } = state;
  details.hidden = !name;
  draw("selected", [location.search, selected], () => name && [
    link({ selected: "" }, { class: "button close" }, "Close"),
    selected?.node ? nodeInDetail(selected.node) : selected?.why ? whyInDetail(selected.why) : empty(selected ? `There is no ${name} here.` : "Reading…"),
  ]);
  if (name && name !== opened) details.focus({ preventScroll: true });
  else if (!name && opened) withKey(opened)?.focus();
  opened = name;
}

function start() {
  asking.abort();
  asking = new AbortController();
  if (document.activeElement !== search) search.value = get("q");
  follow(asking.signal);
}

// A link that is drawn anew between press and release gets no click. A menu that opens swallows the release.
addEventListener("pointerdown", (event) => (isPressed = event.button === 0 && Boolean(event.target.closest("a, button"))));
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(type, () => isPressed && setTimeout(() => ((isPressed = false), show())));
}
addEventListener("popstate", start);
search.addEventListener("input", () => go(changed({ q: search.value }), { replace: true }));
search.form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && opened) go(changed({ selected: "" }));
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
start();
