import { toUserMessage } from "../api/messages.js";
import { h } from "./dom.js";

const RECOVERED = "That failed while the server was unavailable. It is back, so try again.";

/**
 * Errors and warnings, which screen readers announce.
 * One with a `topic` can be cleared alone, once its cause has gone.
 */
export class Notices {
  element = h("div.notices", { role: "alert" });

  error({ message, detail, isOutage }, topic) {
    const attributes = { "data-tone": "bad", "data-outage": isOutage, title: detail };
    this.#add(message, topic, attributes);
  }

  /** `warning` has a message, a code or both. */
  warn(warning, topic) {
    this.#add(toUserMessage(warning), topic, { "data-tone": "warning" });
  }

  /** Shows the failure of `work` until the same `topic` is next attempted. */
  async attempt(topic, work) {
    this.clear(topic);
    try {
      await work();
    } catch (error) {
      this.error(error, topic);
    }
  }

  clear(topic) {
    for (const notice of [...this.element.children]) {
      if (!topic || notice.dataset.topic === topic) notice.remove();
    }
  }

  #add(text, topic, attributes) {
    const isShown = [...this.element.children].some((each) => each.textContent === text);
    if (!isShown) this.element.append(h("p.notice", { ...attributes, "data-topic": topic }, text));
  }
}

/** Work that failed in an outage is still undone, so its notice is reworded and not removed. */
export function announceRecovery() {
  for (const notice of document.querySelectorAll(".notice[data-outage]")) {
    const attributes = { "data-tone": "warning", "data-topic": notice.dataset.topic };
    notice.replaceWith(h("p.notice", attributes, RECOVERED));
  }
}
