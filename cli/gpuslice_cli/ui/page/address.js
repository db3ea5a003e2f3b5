// The page's whole state is its query string, so any view can be bookmarked, sent and gone back to.

import { h } from "./dom.js";

export const get = (name) => new URLSearchParams(location.search).get(name) ?? "";
export const view = () => get("view") || "fleet";

export function changed(changes) {
  const query = new URLSearchParams(location.search);
  if (Object.keys(changes).some((name) => name !== "selected")) query.delete("page");
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `?${query}`;
}

export function go(query, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", query === "?" ? location.pathname : query);
  dispatchEvent(new PopStateEvent("popstate"));
}

export function link(changes, attributes, ...children) {
  const follow = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changed(changes));
  };
  const key = changes.selected || JSON.stringify(changes);
  return h("a", { href: changed(changes), "data-key": key, onclick: follow, ...attributes }, children);
}

// `choices` are values with their texts. A value that was typed into the address is offered too.
export function choice(label, name, choices) {
  const current = get(name);
  const all = choices.some(([value]) => value === current) ? choices : [...choices, [current, current]];
  const select = h("select", { name, "data-key": name, onchange: () => go(changed({ [name]: select.value })) },
    all.map(([value, text]) => h("option", { value, selected: value === current }, text)));
  return h("label", null, label, select);
}

export function pager({ page, pages, found }) {
  const to = (number, text) => link({ page: number > 1 ? number : "" }, { class: "button", "data-key": text }, text);
  return pages > 1 && h("nav", { class: "pager", "aria-label": "Pages" },
    page > 1 && to(page - 1, "Previous"), h("span", null, `Page ${page} of ${pages}, ${found} in all`), page < pages && to(page + 1, "Next"));
}

export const isNarrowed = () => ["q", "namespace", ...(view() === "fleet" ? ["show", "model"] : [])].some(get);
