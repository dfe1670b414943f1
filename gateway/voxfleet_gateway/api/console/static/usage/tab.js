import { json } from "../api/http.js";
import { Observable } from "../api/observable.js";
import { facts, table } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatClock } from "../ui/format.js";
import { currentRoute } from "../ui/navigation.js";
import { Notices } from "../ui/notices.js";

export default {
  id: "usage",
  title: "Usage",
  summary: "What you have used of each model.",
  route: "GET /v1/usage",
  build,
};

const POLL_MS = 5000;
const DAY_MS = 86_400_000;
const PERIODS = { Today: 1, "Last 7 days": 7, "Last 30 days": 30, "Last 365 days": 365 };
const DEFAULT_DAYS = 30;

const count = (number) => number.toLocaleString("en");
/** By heading: the field, and how it is written. */
const AMOUNTS = {
  Requests: ["requests", count],
  Audio: ["audio_seconds", (seconds) => formatClock(Math.round(seconds))],
  Characters: ["characters", count],
  "Input tokens": ["input_tokens", count],
  "Output tokens": ["output_tokens", count],
};
const COLUMNS = {
  Model: ({ model }) => model,
  ...Object.fromEntries(
    Object.entries(AMOUNTS).map(([heading, [name, format]]) => [
      heading,
      (row) => (row[name] ? format(row[name]) : h("span.note", {}, "–")),
    ]),
  ),
};

function build() {
  const notices = new Notices();
  const usage = new Observable();
  const totals = h("div.totals");
  const byModel = table("By model", COLUMNS);
  const byDay = table("By day", { "Date (UTC)": ({ date }) => date, ...COLUMNS });
  const figures = h("div.stack.figures", {}, totals, byModel.element, byDay.element);
  const period = h(
    "select",
    { "aria-label": "Period", onchange: refresh },
    Object.entries(PERIODS).map(([name, value]) =>
      h("option", { value, selected: value === DEFAULT_DAYS }, name),
    ),
  );
  let requests = 0;

  async function refresh() {
    if (document.hidden || currentRoute().tab !== "usage") return;
    const number = ++requests;
    const first = new Date(Date.now() - (period.value - 1) * DAY_MS).toISOString().slice(0, 10);
    const { data, error } = await json(`v1/usage?start_date=${first}`).catch((error) => ({
      error,
    }));
    if (number !== requests) return; // A slow reply must not replace another period's.
    figures.classList.toggle("stale", Boolean(error));
    if (error) return notices.error(new Error(`${error.message} The console keeps trying.`));
    notices.clear();
    usage.set(data);
  }

  usage.subscribe((rows) => {
    const all = sum(rows);
    const pairs = Object.entries(AMOUNTS).map(([title, [name, format]]) => [
      title,
      format(all[name]),
    ]);
    const models = [...new Set(rows.map(({ model }) => model))].sort();
    totals.replaceChildren(facts(pairs));
    byModel.show(
      models.map((model) => ({ model, ...sum(rows.filter((it) => it.model === model)) })),
    );
    byDay.show(rows.toSorted((a, b) => b.date.localeCompare(a.date)));
  });
  addEventListener("hashchange", refresh);
  setInterval(refresh, POLL_MS);
  refresh();
  return h("div.stack.usage", {}, period, notices.element, figures);
}

function sum(rows) {
  const total = (name) => rows.reduce((amount, row) => amount + row[name], 0);
  return Object.fromEntries(Object.values(AMOUNTS).map(([name]) => [name, total(name)]));
}
