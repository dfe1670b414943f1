import { h } from "../ui/dom.js";
import { formatElapsed, pluralise } from "../ui/format.js";

const STAGES = {
  turn_end: "Turn ended",
  transcript: "Transcript",
  first_text: "First text",
  first_audio: "First audio",
};
const MEANING = "From the end of your speech, or from sending.";

/** The last reply's stages as bars. They overlap, so each is drawn from the same start. */
export class Latency {
  element = h("div.latency");
  #firstAudioMs = [];

  constructor() {
    this.clear();
  }

  clear() {
    this.#firstAudioMs = [];
    this.add({});
  }

  /** A stage that the reply did not have is null. */
  add(milliseconds) {
    if (Number.isFinite(milliseconds.first_audio))
      this.#firstAudioMs.push(milliseconds.first_audio);
    const longest = Math.max(1, ...Object.values(milliseconds));
    const rows = Object.entries(STAGES).map(([key, name]) => row(name, milliseconds[key], longest));
    this.element.replaceChildren(h("dl", {}, rows), h("p.note", {}, MEANING, this.#summary()));
  }

  #summary() {
    const sorted = this.#firstAudioMs.toSorted((a, b) => a - b);
    if (sorted.length < 2) return null;
    const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
    return ` Over ${pluralise(sorted.length, "turn")}, the median to first audio is ${formatElapsed(median)}.`;
  }
}

function row(name, ms, longest) {
  const value = Number.isFinite(ms) ? formatElapsed(ms) : "–";
  const element = h("div", {}, h("dt", {}, name), h("dd", {}, value));
  element.style.setProperty("--share", `${(100 * (ms ?? 0)) / longest}%`);
  return element;
}
