import { badge } from "../ui/controls.js";
import { h } from "../ui/dom.js";

const NAMES = { user: "You", assistant: "Assistant" };
const NEW_CALL = "New call. The assistant does not know what was said before.";
/** A reader this near the end is kept there. */
const NEAR_END_PX = 80;

export class Captions {
  #list = h("div.turns");
  #byItem = new Map();
  #isAtEnd = true;
  element = h("div.captions", { role: "log", "aria-label": "Captions", tabindex: 0 }, this.#list);

  constructor() {
    const box = this.element;
    let lastTop = 0;
    box.onscroll = () => {
      const isNearEnd = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
      this.#isAtEnd = isNearEnd || (this.#isAtEnd && box.scrollTop >= lastTop);
      lastTop = box.scrollTop;
    };
    new ResizeObserver(() => this.#isAtEnd && box.scrollTo(0, box.scrollHeight)).observe(
      this.#list,
    );
  }

  get isEmpty() {
    return !this.#list.hasChildNodes();
  }

  add(role, itemId) {
    const caption = new Caption(role);
    if (itemId) this.#byItem.set(itemId, caption);
    this.#list.append(caption.element);
    return caption;
  }

  find(itemId) {
    return this.#byItem.get(itemId);
  }

  finaliseAll() {
    this.#byItem.forEach((caption) => caption.finalise());
  }

  /** The earlier calls' captions stay, above a line. */
  beginCall() {
    this.#byItem.clear();
    if (!this.#list.lastChild?.matches(".turn")) return;
    this.#list.append(h("p.note.new-call", {}, NEW_CALL));
  }
}

class Caption {
  #text = h("p", { dir: "auto" });

  constructor(role) {
    // While it is busy, screen readers wait rather than read each word as it comes.
    const attributes = { "data-role": role, "aria-busy": "true" };
    this.element = h("div.turn", attributes, h("small", {}, NAMES[role]), this.#text);
  }

  extend(text) {
    this.#text.append(text);
  }

  finalise(text = this.#text.textContent) {
    this.#text.textContent = text.trim();
    this.element.ariaBusy = "false";
  }

  truncate(played) {
    this.finalise(played);
    this.element.append(badge("interrupted", "warning"));
  }

  fail(message) {
    this.finalise();
    this.element.append(h("div.notice", { "data-tone": "bad" }, message));
  }
}
