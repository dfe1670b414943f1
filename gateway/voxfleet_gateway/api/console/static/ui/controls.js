// The small parts that every tab is made of.

import { h, saveFile, svg } from "./dom.js";

/** Strokes on a grid of 24. */
const PATHS = {
  transcribe: "M4 6h16M4 12h16M4 18h9",
  speak: "M4 10v4M8 7v10M12 4v16M16 8v8M20 11v2",
  talk: "M7 4h10a4 4 0 0 1 4 4v5a4 4 0 0 1-4 4h-5l-5 4v-4a4 4 0 0 1-4-4V8a4 4 0 0 1 4-4z",
  jobs: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  pencil: "M4 20l1-5L16 4l4 4L9 19z",
  usage: "M5 20v-7M12 20V4M19 20V9",
  fleet: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  microphone: "M9 6a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM5.5 11a6.5 6.5 0 0 0 13 0M12 18v3",
  upload: "M12 16V4M7 9l5-5 5 5M5 20h14",
  download: "M12 4v12M7 11l5 5 5-5M5 20h14",
  play: "M8.5 5.5v13L19 12z",
  pause: "M7.5 6h2v12h-2zM14.5 6h2v12h-2z",
  stop: "M7 7h10v10H7z",
  send: "M12 19V5M6 11l6-6 6 6",
  key: "M8 12a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM11 13l9-9M16.5 7.5l3 3",
  plus: "M12 5v14M5 12h14",
};

export const TRANSCRIPT_FORMATS = [
  { label: "SRT", extension: "srt", format: "srt" },
  { label: "VTT", extension: "vtt", format: "vtt" },
  { label: "Text", extension: "txt", format: "text" },
  { label: "Markdown", extension: "md", format: "markdown" },
  { label: "JSON", extension: "json", format: "verbose_json" },
];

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

/** It makes `input` a checkbox. */
export function checkbox(label, input) {
  input.type = "checkbox";
  return h("label.check", {}, input, label);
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

export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}

/** A card with a table. `columns` maps each heading to a function from a row to its cell. */
export function table(title, columns) {
  const headings = Object.keys(columns).map((heading) => h("th", { scope: "col" }, heading));
  const body = h("tbody");
  const grid = h("table", { "aria-label": title }, h("thead", {}, h("tr", {}, headings)), body);
  const scroller = h("div.scroller", { tabindex: 0 }, grid);
  const cells = (row) => Object.values(columns).map((cell) => h("td", {}, cell(row)));
  const nothing = h("tr", {}, h("td.note", { colspan: headings.length }, "None yet."));
  return {
    element: h("section.card", {}, h("div.toolbar", {}, h("h2.title", {}, title)), scroller),
    show(rows) {
      const lines = rows.map((row) => h("tr", {}, cells(row)));
      body.replaceChildren(...(lines.length ? lines : [nothing]));
    },
  };
}

export function stemOf(filename) {
  return filename.replace(/\.[^.]*$/, "");
}

/** Each of `files` is {label, name, content}, where `content()` resolves to what is saved. */
export function downloadButtons(files, notices, look) {
  return files.map(({ label, name, content }) => {
    const save = async () => saveFile(await content(), name);
    const onclick = () => notices.attempt("download", save);
    return button(label, { ...look, "aria-label": `Download ${label}`, onclick });
  });
}
