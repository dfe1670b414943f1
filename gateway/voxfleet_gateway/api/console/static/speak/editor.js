import { h } from "../ui/dom.js";
import { moveMark, wordAt } from "../ui/highlight.js";

/**
 * The text to speak, which stays editable while the spoken word is highlighted. A text area cannot
 * hold elements, so the highlight is in an invisible copy of the text that lies behind it.
 */
export class Editor {
  input = h("textarea.script", { "aria-label": "Text to speak", dir: "auto" });
  #copy = h("div.script.copy", { "aria-hidden": "true", dir: "auto" });
  element = h("div.editor", {}, this.#copy, this.input);
  #spoken = "";
  /** Each is {start, end, element}. */
  #words = [];
  #highlighted = null;
  /** The text after the last word, and where it starts in code points and in UTF-16 units. */
  #rest;
  #offset = 0;
  #index = 0;

  constructor(text) {
    this.input.value = text;
    this.input.onscroll = () => this.#alignCopy();
    this.input.addEventListener("input", () => {
      this.#copy.hidden = this.input.value !== this.#spoken;
      this.#alignCopy();
    });
  }

  /** Forget the earlier words: those that follow are in the text as it is now. */
  reset() {
    this.#spoken = this.input.value;
    this.#words = [];
    this.#offset = this.#index = 0;
    // A text area shows an empty last line, and a block needs one more character to.
    this.#rest = new Text(`${this.#spoken}\n`);
    this.#copy.replaceChildren(this.#rest);
    this.#copy.hidden = false;
    this.#alignCopy();
  }

  /** Takes a `speech.audio.words` event. */
  addWords({ words, offsets }) {
    const parts = [];
    const first = this.#index;
    words.forEach(({ word, start, end }, at) => {
      if (offsets[at] < this.#offset) return;
      const before = this.#readTo(offsets[at]);
      const element = h("span.spoken", {}, this.#readTo(offsets[at] + [...word].length));
      parts.push(before, element);
      this.#words.push({ start, end, element });
    });
    this.#rest.deleteData(0, this.#index - first);
    this.#rest.before(...parts);
  }

  set seconds(seconds) {
    const element = wordAt(this.#words, seconds)?.element;
    if (element && element !== this.#highlighted) this.#keepInView(element);
    this.#highlighted = moveMark(this.#highlighted, element);
  }

  /** The server counts code points, and one of those may be two units of a string. */
  #readTo(offset) {
    const from = this.#index;
    for (; this.#offset < offset; this.#offset++) {
      this.#index += this.#spoken.codePointAt(this.#index) > 0xffff ? 2 : 1;
    }
    return this.#spoken.slice(from, this.#index);
  }

  /** A reader who has scrolled away from the last word is left there, unless playback jumps. */
  #keepInView(word) {
    const { scrollTop, clientHeight } = this.input;
    const isInView = ({ offsetTop, offsetHeight }) =>
      offsetTop >= scrollTop && offsetTop + offsetHeight <= scrollTop + clientHeight;
    const hasLeft = this.#highlighted?.nextElementSibling === word && !isInView(this.#highlighted);
    if (this.#copy.hidden || hasLeft || isInView(word)) return;
    this.input.scrollTop = word.offsetTop - clientHeight / 4;
  }

  #alignCopy() {
    this.#copy.scrollTop = this.input.scrollTop;
  }
}
