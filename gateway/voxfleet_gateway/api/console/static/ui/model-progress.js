// The state of models that are loaded on demand, for whatever is waiting for one.

import { isStarting, modelStates } from "../api/catalog.js";
import { h } from "./dom.js";
import { percent } from "./format.js";

const VERBS = { downloading: "Downloading", loading: "Loading" };

/** As in "Downloading kokoro, 40%". It is empty unless that model is starting. */
export function describeStart(id) {
  const model = modelStates.value?.find((each) => each.id === id);
  if (!model || !isStarting(model)) return "";
  return `${VERBS[model.state]} ${id}${model.progress ? `, ${percent(model.progress)}` : ""}`;
}

/** While `isWaiting`, it has a bar for each model that is starting and that the work may need. */
export class ModelProgress {
  element = h("div.model-progress", { "aria-live": "polite" });
  #mayNeed;
  #isWaiting = false;
  /** By model and state, so that screen readers announce each step once. */
  #rows = new Map();

  /** `mayNeed` is given each model of /v1/models. */
  constructor(mayNeed) {
    this.#mayNeed = mayNeed;
    modelStates.subscribe(() => this.#show());
  }

  set isWaiting(isWaiting) {
    this.#isWaiting = isWaiting;
    this.#show();
  }

  #show() {
    const models = this.#isWaiting ? (modelStates.value ?? []) : [];
    const starting = models.filter((model) => isStarting(model) && this.#mayNeed(model));
    const steps = new Map(starting.map((it) => [`${VERBS[it.state]} ${it.id}`, it.progress]));
    for (const [step, row] of this.#rows) {
      if (steps.has(step)) continue;
      row.element.remove();
      this.#rows.delete(step);
    }
    for (const [step, progress] of steps) {
      const { bar, detail } = this.#rows.get(step) ?? this.#addRow(step);
      detail.textContent = progress ? percent(progress) : "";
      if (progress) bar.value = progress;
    }
  }

  #addRow(step) {
    const bar = h("progress", { "aria-label": step });
    const detail = h("span.clock", { "aria-hidden": "true" });
    const element = h("div.busy", {}, h("span", {}, step), bar, detail);
    this.#rows.set(step, { element, bar, detail });
    this.element.append(element);
    return { bar, detail };
  }
}
