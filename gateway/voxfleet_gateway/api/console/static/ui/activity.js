import { button, singleClick } from "./controls.js";
import { h } from "./dom.js";
import { Notices } from "./notices.js";

/** Runs one piece of work at a time, and shows its progress, its failure and a way to cancel. */
export class Activity {
  notices = new Notices();
  #controller = null;
  #onCancel = null;
  #onBusy;
  #models;
  #detail = h("span.clock");
  #status = h("span", { role: "status" });
  #bar = h("progress", { "aria-label": "Progress" });
  #cancel = button("Cancel", { kind: "quiet", onclick: singleClick(() => this.#askToCancel()) });
  #busy = h("div.busy", { "data-idle": true }, this.#status, this.#bar, this.#detail, this.#cancel);
  element = h("div.activity", {}, this.#busy, this.notices.element);

  /** `onBusy` is told when work starts and ends. `models` is a ModelProgress to show meanwhile. */
  constructor(onBusy, models) {
    this.#onBusy = onBusy;
    this.#models = models;
    if (models) this.#busy.before(models.element);
  }

  get isBusy() {
    return !this.#busy.hasAttribute("data-idle");
  }

  /**
   * `work` gets a signal, which Cancel and the next run abort. For work that only the server can
   * stop, Cancel calls `onCancel` instead, and the work stays on screen until it really ends.
   */
  async run(label, work, onCancel) {
    this.#controller?.abort();
    this.#onCancel = onCancel;
    const { signal } = (this.#controller = new AbortController());
    this.notices.clear();
    this.progress(null);
    this.#show(label, true);
    try {
      await work(signal);
      if (!signal.aborted) this.#show("Done", false);
    } catch (error) {
      if (signal.aborted) return;
      this.#show("", false);
      this.notices.error(error);
    }
  }

  cancel() {
    this.#controller?.abort();
    this.#show("", false);
  }

  /** From 0 to 1, or null if it is not known. Screen readers do not announce the `detail`. */
  progress(fraction, detail = "") {
    this.#detail.textContent = detail;
    if (fraction === null) this.#bar.removeAttribute("value");
    else this.#bar.value = fraction;
  }

  #askToCancel() {
    if (this.#onCancel) this.notices.attempt("cancel", this.#onCancel);
    else this.cancel();
  }

  #show(status, isBusy) {
    this.notices.clear("cancel");
    this.#status.textContent = status;
    this.#busy.toggleAttribute("data-idle", !isBusy);
    if (this.#models) this.#models.isWaiting = isBusy;
    this.#onBusy?.(isBusy);
  }
}
