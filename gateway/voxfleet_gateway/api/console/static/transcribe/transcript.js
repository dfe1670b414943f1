import { button } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatClock, percent } from "../ui/format.js";
import { SEEK_SLACK_SECONDS, moveMark, wordAt } from "../ui/highlight.js";

/** Below this, the model thought the word more likely wrong than right. */
const DOUBTFUL_BELOW = 0.5;

export function isDoubtful({ probability = 1 }) {
  return probability < DOUBTFUL_BELOW;
}

/** Partial text as it arrives, and then timed lines that follow playback and seek on a click. */
export class Transcript {
  element = h("div.transcript", { role: "region", "aria-label": "Transcript", tabindex: 0 });
  #onPick;
  /** Each is {start, end, source, element, words, rest}, and each word {start, end, text, element}. */
  #lines = [];
  #highlighted = null;
  #line = null;
  #onEdit = null;
  #editor = null;
  #matched = [];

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
    // Playback must not scroll away from what is being typed.
    if (line && line.element !== this.#line && !this.#editor) this.#keepInView(line.element);
    this.#highlighted = moveMark(this.#highlighted, highlighted);
    this.#line = moveMark(this.#line, line?.element);
  }

  clear() {
    this.#lines = [];
    this.#line = this.#editor = null;
    this.element.replaceChildren();
  }

  addPartial(text) {
    this.element.append(h("p.partial", { dir: "auto" }, text));
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** `onEdit(line, word)` makes the lines editable. Lines shown again keep their scroll position. */
  show(lines, speakers, onEdit) {
    const top = this.#lines.length ? this.element.scrollTop : 0;
    this.clear();
    this.#onEdit = onEdit;
    this.#lines = lines.map((line, at) => this.#lineFor(line, lines[at - 1], speakers));
    for (const { element } of this.#lines) this.element.append(element);
    if (!lines.length) this.addPartial("No speech was heard.");
    this.showNames(speakers);
    this.element.scrollTo({ top, behavior: "instant" });
  }

  showNames(speakers) {
    for (const tag of this.element.querySelectorAll(".speaker[data-label]")) {
      tag.title = tag.textContent = speakers.nameOf(tag.dataset.label);
    }
  }

  /** In place of the text of `line`. If that is not shown, the editor stands alone at `seconds`. */
  placeEditor(editor, line, seconds) {
    const own = this.#lines.find(({ source }) => source === line);
    const next = this.#lines.find(({ start }) => start > seconds);
    this.removeEditor();
    this.#editor = editor;
    if (own) own.element.append(editor);
    else this.element.insertBefore(editor, next?.element ?? null);
  }

  removeEditor() {
    this.#editor?.remove();
    this.#editor = null;
  }

  focusLineAt(seconds) {
    const line = this.#lines.find(({ end }) => end > seconds) ?? this.#lines.at(-1);
    (line?.element.querySelector(".edit") ?? this.element).focus();
  }

  /** Marks the words that `pattern` touches, and returns each match's first. Null marks none. */
  markMatches(pattern) {
    for (const element of this.#matched.splice(0)) element.classList.remove("match");
    if (!pattern) return [];
    const parts = this.#lines.flatMap(({ words, rest }) => [...words, rest]);
    const matches = parts.reduce((all, { text }) => all + text, "").matchAll(pattern);
    let [at, offset] = [0, 0];
    return Array.from(matches, ({ index, 0: { length } }) => {
      while (offset + parts[at].text.length <= index) offset += parts[at++].text.length;
      for (
        let [next, start] = [at, offset];
        start < index + length;
        start += parts[next++].text.length
      ) {
        parts[next].element.classList.add("match");
        this.#matched.push(parts[next].element);
      }
      return parts[at].element;
    });
  }

  #lineFor(line, previous, speakers) {
    const { start, end, speaker } = line;
    const time = formatClock(start);
    const onclick = () => this.#onPick(start);
    const stamp = h("button.stamp", { "aria-label": `Play from ${time}`, onclick }, time);
    // Without a label it is blank, and only keeps the text in its column.
    const label = { dir: "auto", "data-label": speaker !== previous?.speaker && speaker };
    const name = speakers.labels.length > 0 && h("b.speaker", label);
    const words = line.words.map((word) => this.#wordFor(word, line));
    const rest = { text: line.rest, element: h("span", {}, line.rest) };
    const parts = words.flatMap(({ space, element }) => [space, element]);
    const text = h("p", { dir: "auto" }, parts, line.rest && rest.element);
    const look = {
      symbol: "pencil",
      kind: "quiet edit",
      "aria-label": `Edit ${time}`,
      title: "Edit",
    };
    const edit = this.#onEdit && button("", { ...look, onclick: () => this.#onEdit(line) });
    const colour = { "data-colour": speaker && speakers.colourOf(speaker) };
    const element = h("div.line", colour, stamp, name, text, edit);
    return { start, end, source: line, words, rest, element };
  }

  #wordFor(word, line) {
    const { text, start, end, probability } = word;
    const bare = text.trimStart();
    const onclick = ({ detail }) =>
      detail > 1 && this.#onEdit ? this.#onEdit(line, word) : this.#onPick(start);
    const element = h("span.word", { onclick }, bare);
    if (isDoubtful(word)) {
      element.classList.add("doubtful");
      element.title = `The model is ${percent(probability)} sure of this word`;
    }
    return { start, end, text, element, space: text.slice(0, text.length - bare.length) };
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
