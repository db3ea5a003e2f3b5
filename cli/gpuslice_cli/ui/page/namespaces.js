// Each namespace against its quota and its guarantee.

import { link, pager } from "./address.js";
import { h, hue, number, percent } from "./dom.js";
import { nothing } from "./fleet.js";

export function namespaces(view) {
  if (!view.found) return nothing("No namespace holds a slice or has a quota for one.");
  return [h("div", { class: "nodes" }, view.namespaces.map(namespace)), pager(view)];
}

function namespace({ name, amounts, usedMiB, waiting }) {
  const to = (view, text) => link({ view, namespace: name, q: "" }, null, text);
  return h("article", { class: "node", style: hue(name) },
    h("h2", null, name, typeof usedMiB === "number" && h("span", { class: "quiet" }, `${number(usedMiB)} MiB really used`)),
    amounts.toSorted((one, other) => isMemory(other) - isMemory(one)).map(amount),
    h("p", { class: "links" }, to("fleet", "Its cards"), to("usage", "Its waste"), waiting > 0 && to("queue", `${number(waiting)} waiting`)));
}

const isMemory = ({ resource }) => /mem(ory)?$/.test(resource);

function amount(of) {
  const { resource, used: held, limit, guarantee, borrowed } = of;
  const shown = (value) => `${number(value)}${isMemory(of) ? " MiB" : "%"}`;
  const whole = Math.max(held, limit ?? 0, guarantee ?? 0);
  const facts = [
    guarantee !== undefined && `${shown(guarantee)} guaranteed`,
    limit !== undefined && `at most ${shown(limit)}`,
    limit === undefined && guarantee === undefined && "no quota",
  ];
  return h("div", { class: "quota" },
    h("p", null, h("span", { class: "quiet" }, resource), h("span", null, h("b", null, `${shown(held)} held`), borrowed > 0 && h("b", null, `, ${shown(borrowed)} of it borrowed`))),
    !facts[2] && h("span", { class: "bar" },
      held > 0 && h("span", { class: "slice", style: { width: percent(held - (borrowed ?? 0), whole), "--used": "100%" } }),
      borrowed > 0 && h("span", { class: "borrowed", style: { width: percent(borrowed, whole) } }),
      guarantee !== undefined && h("span", { class: "mark", style: { left: percent(guarantee, whole) } })),
    h("p", { class: "quiet" }, facts.filter(Boolean).join(", ")));
}
