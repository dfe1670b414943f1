import { button, checkbox } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { Notices } from "../ui/notices.js";

const MAX_LENGTH = 1000;
/** In a script without spaces, each letter is a word. */
const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"];
const LETTER = `[[\\p{L}\\p{N}\\p{M}]--[${UNSPACED.map((name) => `\\p{scx=${name}}`).join("")}]]`;
const INSIDE_WORD = `(?<=${LETTER})(?=${LETTER})`;

/** Marks the matches as the user types. The server does the replacing. */
export class FindBar {
  #find = textInput("Find");
  #replacement = textInput("Replace with");
  #matchCase = h("input");
  #wholeWords = h("input");
  #count = h("span.note", { "aria-live": "polite" });
  #notices = new Notices();
  #matches = [];
  #next = 0;
  #isReplacing = false;
  #transcript;
  #replace;

  /** `replace(edit)` resolves to whether anything changed. `onClose` is called on Escape. */
  constructor(transcript, replace, onClose) {
    [this.#transcript, this.#replace] = [transcript, replace];
    const attributes = {
      "aria-label": "Search the transcript",
      hidden: true,
      oninput: ({ target }) => target === this.#replacement || this.search(),
      onsubmit: (event) => this.#onSubmit(event),
      onkeydown: ({ key, isComposing }) => key === "Escape" && !isComposing && onClose(),
    };
    this.element = h(
      "form.find",
      attributes,
      h("div.row", {}, this.#find, this.#replacement, button("Replace all", { type: "submit" })),
      h(
        "div.row",
        {},
        checkbox("Match case", this.#matchCase),
        checkbox("Whole words", this.#wholeWords),
        this.#count,
      ),
      this.#notices.element,
    );
  }

  set isOpen(isOpen) {
    this.element.hidden = !isOpen;
    this.search();
    if (isOpen) this.#find.focus();
  }

  /** Call it again when the transcript has changed. */
  search() {
    const isActive = !this.element.hidden && this.#find.value.trim();
    this.#matches = this.#transcript.markMatches(isActive ? this.#pattern() : null);
    this.#next = 0;
    this.#count.textContent = isActive ? countOf(this.#matches.length) : "";
  }

  #pattern() {
    const wanted = this.#find.value;
    // As on the server, either apostrophe finds both in a word, and so does either form of an accent.
    const hasWord = /[\p{L}\p{N}]/u.test(wanted);
    const forms = [...new Set([wanted, wanted.normalize("NFC")])].map((form) =>
      form
        .replace(/[\\^$.*+?()[\]{}|\/]/g, "\\$&")
        .replace(/['’]/g, (mark) => (hasWord ? "['’]" : mark))
        .replace(/\s+/g, "\\s+"),
    );
    const literal = `(?:${forms.join("|")})`;
    const edge = this.#wholeWords.checked ? `(?!${INSIDE_WORD})` : "";
    return new RegExp(edge + literal + edge, this.#matchCase.checked ? "gv" : "giv");
  }

  /** Enter in Find only moves to the next match, since the replacement may still be empty. */
  async #onSubmit(event) {
    event.preventDefault();
    if (document.activeElement === this.#find) {
      return this.#matches[this.#next++ % this.#matches.length]?.scrollIntoView({
        block: "nearest",
      });
    }
    if (this.#isReplacing || !this.#find.value.trim()) return;
    this.#isReplacing = true;
    await this.#notices.attempt("replace", async () => {
      const count = this.#matches.length;
      const isChanged = await this.#replace({
        find: this.#find.value,
        replace: this.#replacement.value,
        ignore_case: !this.#matchCase.checked,
        whole_words: this.#wholeWords.checked,
      });
      this.#count.textContent = isChanged ? `Replaced ${countOf(count)}` : "Nothing changed";
    });
    this.#isReplacing = false;
  }
}

function textInput(label) {
  const attributes = { "aria-label": label, placeholder: label, maxlength: MAX_LENGTH };
  return h("input", { type: "text", dir: "auto", ...attributes });
}

function countOf(matches) {
  return `${matches.toLocaleString("en")} ${matches === 1 ? "match" : "matches"}`;
}
