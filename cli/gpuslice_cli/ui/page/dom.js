// Builds elements. A string always becomes a text node, so no name or message can be taken for markup.

const SVG = new Set(["svg", "path", "line", "text", "rect"]);

export function h(tag, attributes, ...children) {
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== undefined && value !== null && value !== false;
const drawnFrom = new Map();

// Redraws only on a change, and gives the focus back, so that news does not throw the reader out of their place.
export function draw(id, data, build) {
  const key = JSON.stringify(data);
  if (drawnFrom.get(id) === key) return;
  drawnFrom.set(id, key);
  const region = document.getElementById(id);
  const focused = region.contains(document.activeElement) && document.activeElement.dataset.key;
  region.replaceChildren(...h("div", null, build()).childNodes);
  if (focused) (withKey(focused, region) ?? document.getElementById("view")).focus({ preventScroll: true });
}

export const withKey = (key, within = document) => within.querySelector(`[data-key="${CSS.escape(key)}"]`);

// Each column is a heading, what to show of a row, and perhaps a class. On a phone each cell shows its own heading.
export function table(columns, rows, footer) {
  const shown = columns.filter(Boolean);
  const cells = (row) => shown.map(([name, cell, kind]) => h("td", { "data-name": name, class: kind }, h("div", null, cell(row) ?? "–")));
  return h("table", null,
    h("thead", null, h("tr", null, shown.map(([name, , kind]) => h("th", { scope: "col", class: kind }, name)))),
    h("tbody", null, rows.map((row) => h("tr", null, cells(row)))),
    footer && h("tfoot", null, h("tr", null, cells(footer))));
}

export const warning = (text) => text && h("p", { class: "warning" }, h("span", { "aria-hidden": "true" }, "▲ "), text);
export const empty = (text) => h("p", { class: "empty" }, text);
export const percent = (part, whole) => `${whole ? Math.min(100, (100 * part) / whole) : 0}%`;
export const number = (value, digits = 0) =>
  value?.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const gib = (mib) => number(mib / 1024, mib < 102400 ? 1 : 0);
export const size = (mib) => (mib < 10 * 2 ** 20 ? `${gib(mib)} GiB` : `${gib(mib / 1024)} TiB`);

const HUES = [214, 160, 275, 28, 330, 190, 90, 48];
let coloured = [];

// Namespaces take the colours in turn, so that the first eight all differ.
export function colourBy(namespaces) {
  if (namespaces.join() !== coloured.join()) drawnFrom.clear();
  coloured = namespaces;
}

export const hue = (namespace) => ({ "--hue": HUES[Math.max(0, coloured.indexOf(namespace)) % HUES.length] });
export const withOwnHue = () => (coloured.length <= HUES.length ? coloured : []);
