// The memory held and used over time. A gap in the data is left open, and marked.

import { h, number, warning } from "./dom.js";

const HEIGHT = 100;
const GIB = 2 ** 30;

export function trend(found) {
  if (found.error) return warning(found.error);
  const { points } = found;
  const top = Math.max(GIB, ...points.map(([, held, used]) => Math.max(held, used)));
  const y = (bytes) => (HEIGHT * (1 - bytes / top)).toFixed(2);
  const area = (column) => points.map((point, at) => (point[column] === null ? "" : `M${at} ${HEIGHT}V${y(point[column])}h1V${HEIGHT}z`)).join("");
  const edge = points.map(([, held], at) => (held === null ? "" : `${points[at - 1]?.[1] == null ? "M" : "L"}${at} ${y(held)}h1`)).join("");
  const gaps = points.map(([, held], at) => (held !== null ? "" : points[at - 1]?.[1] === null ? "h1" : `M${at} ${HEIGHT / 2}h1`)).join("");
  const time = ([seconds]) => new Date(seconds * 1000).toLocaleString(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
  const most = (column) => number(Math.max(0, ...points.map((point) => point[column])) / GIB, 1);
  const caption = `Memory held (the line) peaked at ${most(1)} GiB, and used (solid) at ${most(2)} GiB.${gaps && " Dashes mark where there are no data."}`;
  return h("figure", { class: "trend" },
    h("figcaption", null, caption),
    h("svg", { viewBox: `0 -2 ${points.length} ${HEIGHT + 2}`, preserveAspectRatio: "none", role: "img", "aria-label": caption },
      h("path", { class: "held", d: area(1) }), h("path", { class: "used", d: area(2) }), h("path", { class: "edge", d: edge }),
      h("path", { class: "gap", d: gaps })),
    h("p", { class: "quiet" }, [0, points.length >> 1, points.length - 1].map((at) => h("span", null, time(points[at])))));
}
