import { h } from "./dom.js";

/** Errors and warnings, which screen readers announce. */
export class Notices {
  element = h("div.notices", { role: "alert" });

  error(error) {
    this.#add("bad", error.message);
  }

  warn({ message, code }) {
    this.#add("warning", message, code && code !== message ? h("code", {}, code) : null);
  }

  clear() {
    this.element.replaceChildren();
  }

  #add(tone, ...content) {
    const notice = h("p.notice", { "data-tone": tone }, content);
    const isShown = [...this.element.children].some((each) => each.isEqualNode(notice));
    if (!isShown) this.element.append(notice);
  }
}
