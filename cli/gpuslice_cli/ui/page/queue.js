// Who waits, in order, and why.

import { link, pager } from "./address.js";
import { h } from "./dom.js";
import { nothing } from "./fleet.js";

export function queue(view) {
  return [view.found ? h("ol", { class: "queue" }, view.entries.map(entry)) : nothing("Nothing waits."), pager(view)];
}

function entry({ place, age, priority, borrows, why }) {
  const selected = `${why.kind.toLowerCase()}/${why.namespace}/${why.name}`;
  const [closest] = why.nodes;
  const isToldByNodes = why.changes.length && closest?.lacks.length;
  return h("li", { value: place },
    h("span", { class: "place", "aria-hidden": "true" }, place),
    h("div", null,
      h("h2", null, link({ selected }, null, `${why.namespace}/${why.name}`), " ", h("span", { class: "plain" }, why.summary)),
      h("p", { class: "quiet" }, [why.kind, `for ${age}`, `priority ${priority}`, borrows && "would borrow", ...why.asked].filter(Boolean).join(" · ")),
      h("p", null, isToldByNodes ? `On ${closest.name}: ${closest.lacks.slice(0, 2).join("; ")}` : why.recorded),
      why.changes.length > 0 && h("p", { class: "change" }, h("b", null, "Smallest change: "), why.changes[0])));
}

const GROUPS_SHOWN = 10;

export function whyInDetail(why) {
  const section = (title, items) => items?.length > 0 && [h("h3", null, title), h("ul", null, items.map((item) => h("li", null, item)))];
  const alike = [...Map.groupBy(why.nodes, (node) => node.lacks.join("; ")).entries()];
  const nodes = alike.slice(0, GROUPS_SHOWN).map(([lacks, [first, ...others]]) =>
    [h("b", null, others.length ? `${first.name} and ${others.length} more` : first.name), `: ${lacks || "has room"}`]);
  const command = `gpuslice why ${why.kind.toLowerCase()}/${why.name} -n ${why.namespace}`;
  return [
    h("h2", null, `${why.kind} ${why.namespace}/${why.name}`), h("p", null, `It ${why.summary}.`),
    section("Smallest change", why.changes.slice(0, 1)), section("Or", why.changes.slice(1)), section("Asked", why.asked),
    section("With the old shape", why.outdated), section("Nodes", nodes),
    alike.length > GROUPS_SHOWN && h("p", { class: "quiet" }, "The command lists the other nodes, with -o yaml."),
    section("Last reason given", why.recorded && [why.recorded]), h("p", null, h("code", null, command)),
  ];
}
