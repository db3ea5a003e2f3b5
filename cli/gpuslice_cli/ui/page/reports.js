// The usage report, and the bill.

import { changed, get, link, pager } from "./address.js";
import { empty, h, hue, number, percent, table, warning } from "./dom.js";
import { nothing } from "./fleet.js";

const nameOf = (row) => [row.namespace, row.workload].filter(Boolean).join("/") || row.label || "(none)";
const heading = () => ({ "": "Workload", workload: "Workload", namespace: "Namespace" })[get("by")] ?? get("by");
const download = (report) => h("a", { class: "button", href: `api/${report}.csv${changed({})}`, "data-key": "csv" }, "Download CSV");
const remarks = (lines) => h("ul", { class: "remarks" }, lines.map((line) => h("li", null, line)));
const PASTES_SHOWN = 3;

export function usage(view) {
  if (!view.found) return nothing("Nothing is held.");
  const bar = (row) => row.peakMiB === null ? null : h("span", { class: "bar bare" }, h("span", {
    class: "slice",
    style: { width: "100%", "--used": percent(row.peakMiB ?? 0, row.allocatedMiB), ...hue(row.namespace ?? "") },
  }));
  const [headline, ...rest] = view.remarks;
  return [
    h("div", { class: "headline" }, h("h2", null, headline), link({ view: "bill", since: "", until: "" }, { class: "button" }, "The last 30 days’ bill"), download("usage")),
    table([
      [heading(), (row) => [h("b", null, nameOf(row)), row.marks.map((mark) => h("span", { class: "tag" }, mark))]],
      ["Peak of held", bar, "grow"],
      ["Held MiB", (row) => number(row.allocatedMiB), "amount"],
      ["Peak", (row) => number(row.peakMiB), "amount"],
      ["Would do", (row) => number(row.suggestedMiB), "amount"],
      ["Observed", (row) => row.observed, "amount"],
      ["To paste", pastes],
    ], view.rows),
    pager(view), remarks(rest),
  ];
}

function pastes(row) {
  const found = row.requests.filter((request) => request.line);
  const paste = ({ line, where, workload }) => [h("code", null, line), h("p", { class: "quiet" }, row.workload ? where : `${workload}, ${where}`)];
  if (!found.length) return null;
  return [found.slice(0, PASTES_SHOWN).map(paste), found.length > PASTES_SHOWN && h("p", { class: "quiet" }, `and ${found.length - PASTES_SHOWN} more`)];
}

export function bill(found, hasHistory) {
  if (!hasHistory) return empty(["The cluster keeps no history. For a bill, start this page as ", h("code", null, "gpuslice ui --prometheus URL --price MODEL=PER_HOUR")]);
  if (!found) return empty("Asking Prometheus…");
  if (found.error) return warning(found.error);
  const { total, gaps } = found;
  const hours = (name, key) => [name, (row) => number(row[key], 2), "amount"];
  const cost = total.cost === null ? "" : `, which cost ${number(total.cost, 2)}`;
  return [
    h("div", { class: "headline" }, h("h2", null, `${number(total.heldGPUHours, 2)} GPU-hours were held${cost}.`), download("bill")),
    gaps.length > 0 && warning("The data have gaps, so the figures may be too low. They are listed below."),
    table([
      [heading(), (row) => h("b", null, row === total ? "Total of all" : nameOf(row))],
      hours("GiB-hours held", "heldGiBHours"), hours("GiB-hours used", "usedGiBHours"),
      hours("GPU-hours held", "heldGPUHours"), hours("GPU-hours used", "usedGPUHours"),
      Object.keys(found.prices).length > 0 && hours("Cost", "cost"),
      total.gapHours > 0 && hours("GPU-hours in gaps", "gapGPUHours"),
    ], found.rows, total),
    pager(found), remarks(found.remarks),
  ];
}
