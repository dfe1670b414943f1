import { h } from "./dom.js";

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
