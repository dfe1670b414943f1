import { h } from "../ui/dom.js";
import { formatClock } from "../ui/format.js";
import { SEEK_SLACK_SECONDS, moveMark, wordAt } from "../ui/highlight.js";

/** Partial text as it arrives, and then timed lines that follow playback and seek on a click. */
export class Transcript {
  element = h("div.transcript", { role: "region", "aria-label": "Transcript", tabindex: 0 });
  #onPick;
  /** Each is {start, end, element, words}, and each word {start, end, element}. */
  #lines = [];
  #highlighted = null;
  #line = null;

  /** `onPick` is called with the seconds of a word or a line that was clicked. */
  constructor(onPick) {
    this.#onPick = onPick;
  }

  set seconds(exact) {
    const seconds = exact + SEEK_SLACK_SECONDS;
    const hasBegun = ({ start }) => start <= seconds;
    // Lines may overlap, so one that is still going comes before one that began later.
    const line =
      this.#lines.findLast((each) => hasBegun(each) && seconds < each.end) ??
      this.#lines.findLast(hasBegun);
    const highlighted = wordAt(line?.words ?? [], exact)?.element;
    if (line && line.element !== this.#line) this.#keepInView(line.element);
    this.#highlighted = moveMark(this.#highlighted, highlighted);
    this.#line = moveMark(this.#line, line?.element);
  }

  clear() {
    this.#lines = [];
    this.#line = null;
    this.element.replaceChildren();
  }

  addPartial(text) {
    this.element.append(h("p.partial", { dir: "auto" }, text));
    this.element.scrollTop = this.element.scrollHeight;
  }

  show(lines, speakers) {
    this.clear();
    this.#lines = lines.map((line, at) => this.#lineFor(line, lines[at - 1], speakers));
    for (const { element } of this.#lines) this.element.append(element);
    if (!lines.length) this.addPartial("No speech was heard.");
    this.element.scrollTop = 0;
  }

  #lineFor({ start, end, speaker, words, rest }, previous, speakers) {
    const time = formatClock(start);
    const onclick = () => this.#onPick(start);
    const stamp = h("button.stamp", { "aria-label": `Play from ${time}`, onclick }, time);
    const name =
      speakers.labels.length > 0 && nameTag(speaker !== previous?.speaker && speaker, speakers);
    const timed = words.map((word) => this.#wordFor(word));
    const parts = timed.flatMap(({ space, element }) => [space, element]);
    const text = h("p", { dir: "auto" }, parts, rest);
    const colour = { "data-colour": speaker && speakers.colourOf(speaker) };
    return { start, end, words: timed, element: h("div.line", colour, stamp, name, text) };
  }

  #wordFor({ text, start, end }) {
    const word = text.trimStart();
    const element = h("span.word", { onclick: () => this.#onPick(start) }, word);
    return { start, end, element, space: text.slice(0, text.length - word.length) };
  }

  /** A reader who has scrolled away is left there, unless playback jumps. */
  #keepInView(line) {
    const { scrollTop, clientHeight } = this.element;
    const top = line.offsetTop - scrollTop;
    const isWhole = top >= 0 && top + line.offsetHeight <= clientHeight;
    const isFar = top < 0 || top > clientHeight;
    if (isWhole || (isFar && this.#line?.nextElementSibling === line)) return;
    this.element.scrollTop = line.offsetTop - clientHeight / 4;
  }
}

/** Without a label it is blank, and only keeps the text in its column. */
function nameTag(label, speakers) {
  const tag = h("b.speaker", { dir: "auto" });
  const write = () => (tag.title = tag.textContent = speakers.nameOf(label));
  if (label) {
    write();
    speakers.addEventListener("change", write);
  }
  return tag;
}
