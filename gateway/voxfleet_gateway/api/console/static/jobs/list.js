import { listJobs } from "../api/jobs.js";
import { button, emptyState } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { Notices } from "../ui/notices.js";
import { JobRow } from "./row.js";

const PAGE_SIZE = 10;
const POLL_MS = 1000;
const TIMEOUT_MS = 15_000;
const FILTERS = {
  "All jobs": [],
  "Under way": ["queued", "running"],
  Completed: ["completed"],
  Failed: ["failed"],
  Cancelled: ["cancelled"],
};

/** A page of jobs, newest first, polled while it is visible. */
export class JobList {
  #rows = new Map();
  /** Where each page after the first began, up to this one. */
  #cursors = [];
  #next = null;
  #request = null;
  #timer = 0;
  #outage = new Notices();
  #list = h("ul.jobs", { "aria-label": "Jobs" });
  #empty = emptyState("jobs", "No jobs here", "Drop recordings on this page to start some.");
  #filter = h(
    "select",
    { "aria-label": "Show", onchange: () => this.#goToPage([]) },
    Object.keys(FILTERS).map((name) => h("option", {}, name)),
  );
  #page = h("span.note");
  #newer = button("Newer", { onclick: () => this.#goToPage(this.#cursors.slice(0, -1)) });
  #older = button("Older", { onclick: () => this.#goToPage([...this.#cursors, this.#next]) });
  #pager = h("div.toolbar.footer", {}, this.#page, h("div.row", {}, this.#newer, this.#older));
  element = h(
    "div.card.stage",
    {},
    h("div.toolbar", {}, h("h2.title", {}, "Newest first"), this.#filter),
    h("div.activity", {}, this.#outage.element),
    this.#empty,
    this.#list,
    this.#pager,
  );

  /** `rejected` is an element to show above the jobs. */
  constructor(rejected) {
    this.#empty.before(rejected);
    this.#empty.hidden = this.#pager.hidden = true;
    new IntersectionObserver(() => this.#poll()).observe(this.element);
    document.addEventListener("visibilitychange", () => this.#poll());
  }

  showNewest() {
    this.#filter.selectedIndex = 0;
    this.#goToPage([]);
  }

  #goToPage(cursors) {
    this.#cursors = cursors;
    this.#next = null; // Until the page comes, there is none known after it.
    this.#older.disabled = true;
    this.#list.scrollTop = 0;
    this.#poll();
  }

  /** Aborts any earlier request, whose page may no longer be wanted. */
  async #poll() {
    clearTimeout(this.#timer);
    this.#request?.abort();
    if (document.hidden || !this.element.checkVisibility()) return;
    const { signal } = (this.#request = new AbortController());
    const deadline = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]);
    try {
      this.#show(await listJobs(this.#query(), deadline));
      this.#outage.clear();
    } catch (error) {
      const reason = deadline.aborted ? "The server does not answer." : error.message;
      if (!signal.aborted) this.#showOutage(`${reason} The console keeps trying.`);
    }
    if (!signal.aborted) this.#timer = setTimeout(() => this.#poll(), POLL_MS);
  }

  /** Only the latest reason stays, and it is not announced again each second. */
  #showOutage(message) {
    if (this.#outage.element.textContent !== message) this.#outage.clear();
    this.#outage.error({ message });
  }

  #query() {
    const statuses = FILTERS[this.#filter.value].map((status) => ["status", status]);
    const after = this.#cursors.slice(-1).map((cursor) => ["after", cursor]);
    return [["limit", PAGE_SIZE], ...statuses, ...after];
  }

  #show({ data: jobs, next }) {
    if (!jobs.length && this.#cursors.length) return this.#goToPage(this.#cursors.slice(0, -1));
    this.#arrange(jobs);
    this.#next = next;
    this.#list.hidden = !jobs.length;
    this.#empty.hidden = jobs.length > 0;
    this.#newer.disabled = !this.#cursors.length;
    this.#older.disabled = !next;
    this.#pager.hidden = this.#newer.disabled && this.#older.disabled;
    this.#page.textContent = `Page ${this.#cursors.length + 1}`;
  }

  /** A row that stays is never moved, because that would lose its focus or a click on it. */
  #arrange(jobs) {
    const fresh = () => new JobRow(() => this.#poll());
    const rows = new Map(jobs.map(({ id }) => [id, this.#rows.get(id) ?? fresh()]));
    for (const [id, row] of this.#rows) if (!rows.has(id)) row.element.remove();
    jobs.forEach((job, index) => {
      const [row, there] = [rows.get(job.id), this.#list.children[index] ?? null];
      row.show(job);
      if (row.element !== there) this.#list.insertBefore(row.element, there);
    });
    this.#rows = rows;
  }
}
