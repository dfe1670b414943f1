import { badge, button, singleClick } from "../ui/controls.js";
import { h } from "../ui/dom.js";

/** A row for each file that did not become a job. The server knows nothing of them. */
export class Refusals {
  #list = h("ul.jobs", { "aria-label": "Files that are not jobs", "aria-live": "polite" });
  #clear = button("Dismiss all", { kind: "quiet", onclick: () => this.#list.replaceChildren() });
  element = h("div.refusals", {}, this.#list, this.#clear);
  #onRetry;

  constructor(onRetry) {
    this.#onRetry = onRetry;
  }

  add(file, { message, detail }) {
    const action = (label, kind, then) => {
      const onclick = singleClick(() => {
        row.remove();
        then?.(file);
      });
      return button(label, { kind, "aria-label": `${label} ${file.name}`, onclick });
    };
    const row = h(
      "li.job",
      {},
      h("div.subject", {}, h("span.title", { dir: "auto", title: file.name }, file.name)),
      h("div.standing", {}, badge("not accepted", "bad")),
      h("div.actions", {}, action("Retry", "small", this.#onRetry), action("Dismiss", "quiet")),
      h("p.remark", { "data-tone": "bad", title: detail }, message),
    );
    this.#list.prepend(row);
  }
}
