// The small parts that every tab is made of.

import { h } from "./dom.js";
import { icon } from "./icons.js";

let fieldCount = 0;

/** `kind` is a class: primary, quiet or danger. */
export function button(label, { symbol, kind, ...attributes } = {}) {
  const element = h("button", { type: "button", class: kind, ...attributes });
  relabel(element, label, symbol);
  return element;
}

/** For a control whose second click would land on whatever the first one turned it into. */
export function singleClick(handler) {
  return (event) => event.detail > 1 || handler(event);
}

export function relabel(element, label, symbol) {
  element.replaceChildren(...(symbol ? [icon(symbol)] : []), label);
}

export function field(label, control, hint) {
  control.id = `field-${++fieldCount}`;
  const note = hint && h("small", { id: `${control.id}-hint` }, hint);
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div.field", {}, h("label", { for: control.id }, label), control, note);
}

export function card(title, ...children) {
  return h("section.card.padded", { "aria-label": title }, h("h2", {}, title), ...children);
}

/** A tab's usual layout: the work, and cards beside it. */
export function workspace(stage, ...cards) {
  return h("div.workspace", {}, stage, h("div.side", {}, cards));
}

export function emptyState(symbol, title, text) {
  return h("div.empty", {}, icon(symbol), h("h2", {}, title), h("p", {}, text));
}

/** A list of [name, value]. */
export function facts(pairs) {
  const row = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl.facts", {}, pairs.map(row));
}

/** `tone` is good, warning or bad. */
export function badge(text, tone) {
  return h("span.badge", { "data-tone": tone }, text);
}
