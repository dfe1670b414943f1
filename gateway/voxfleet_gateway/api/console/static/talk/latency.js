import { h } from "../ui/dom.js";
import { counted, elapsed } from "../ui/format.js";

const STAGES = {
  turn_end: "Turn ended",
  transcript: "Transcript",
  first_text: "First text",
  first_audio: "First sound",
};
const MEANING = "From the end of your speech, or from sending.";

/** The last reply's stages as bars. They overlap, so each is drawn from the same start. */
export class Latency {
  element = h("div.latency");
  #firstSounds = [];

  constructor() {
    this.clear();
  }

  clear() {
    this.#firstSounds = [];
    this.add({});
  }

  /** A stage that the reply did not have is null. */
  add(milliseconds) {
    if (Number.isFinite(milliseconds.first_audio)) this.#firstSounds.push(milliseconds.first_audio);
    const longest = Math.max(1, ...Object.values(milliseconds));
    const rows = Object.entries(STAGES).map(([key, name]) => row(name, milliseconds[key], longest));
    this.element.replaceChildren(h("dl", {}, rows), h("p.note", {}, MEANING, this.#summary()));
  }

  #summary() {
    const sorted = this.#firstSounds.toSorted((a, b) => a - b);
    if (sorted.length < 2) return null;
    const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
    return ` Over ${counted(sorted.length, "turn")}, the median to first sound is ${elapsed(median)}.`;
  }
}

function row(name, ms, longest) {
  const value = Number.isFinite(ms) ? elapsed(ms) : "–";
  const element = h("div", {}, h("dt", {}, name), h("dd", {}, value));
  element.style.setProperty("--share", `${(100 * (ms ?? 0)) / longest}%`);
  return element;
}
