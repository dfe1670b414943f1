import { button, field } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatClock } from "../ui/format.js";
import { Notices } from "../ui/notices.js";
import { CONFLICT } from "./stored.js";

/** The form in place of one line. It outlives a new rendering of the transcript, with its typing. */
export class LineEditor {
  #text = h("textarea", { "aria-label": "Text of the line", dir: "auto", rows: 2 });
  #speaker = h("select", { onchange: () => this.#showRange() });
  #from = h("select", { onchange: () => this.#orderRange(this.#from, this.#to) });
  #to = h("select", { onchange: () => this.#orderRange(this.#to, this.#from) });
  #range = [field("From", this.#from), field("To", this.#to)];
  #notices = new Notices();
  #isSaving = false;
  /** Where the line went during a save, which matters only if that fails. */
  #moved = null;
  #save;
  #onClose;

  /** `save(edits, line)` stores the edits. `onClose` is called once they are saved or dropped. */
  constructor(line, speakers, save, onClose) {
    [this.#save, this.#onClose] = [save, onClose];
    this.#text.value = line.text;
    const who = speakers.labels.length > 0 && [field("Spoken by", this.#speaker), ...this.#range];
    const controls = h(
      "div.row",
      {},
      who,
      button("Discard", { onclick: onClose }),
      button("Save", { kind: "primary", type: "submit" }),
    );
    const attributes = {
      "aria-label": `Editing ${formatClock(line.start)}`,
      onsubmit: (event) => this.#submit(event),
      onkeydown: (event) => this.#onKey(event),
    };
    this.element = h("form.line-editor", attributes, this.#text, this.#notices.element, controls);
    this.#adopt(line, speakers);
  }

  get isDirty() {
    return this.#edits().length > 0;
  }

  /** Selects the characters from `start` to `end`, or else puts the caret last. */
  focus(start = this.#text.value.length, end = start) {
    this.#text.focus();
    this.#text.setSelectionRange(start, end);
  }

  /** Follows the line into a new transcript. `line` is what now stands in its time. */
  moveTo(line, speakers) {
    if (isSameLine(line, this.line)) this.line = line;
    else if (this.#isSaving) this.#moved = { line, speakers };
    else this.#rebase(line, speakers);
  }

  #rebase(line, speakers) {
    const isTyped = this.#text.value.trim() !== this.line.text;
    const now = line.text ? `It now reads “${line.text}”` : "It has been deleted.";
    const message = `This line was changed meanwhile. ${now} Save puts your text in its place.`;
    this.#notices.clear();
    if (this.isDirty) this.#notices.warn({ message });
    if (!isTyped) this.#text.value = line.text;
    this.#adopt(line, speakers);
  }

  #adopt(line, speakers) {
    const isChosen = this.line && this.#speaker.value !== (this.line.speaker ?? "");
    const chosen = isChosen ? this.#speaker.value : (line.speaker ?? "");
    const option = (value, text) => h("option", { value }, text);
    this.line = line;
    this.#speaker.replaceChildren(
      ...(line.speaker ? [] : [option("", "Nobody")]),
      ...speakers.labels.map((label) => option(label, speakers.nameOf(label))),
      option(speakers.unusedLabel, "Someone new"),
    );
    this.#speaker.value = chosen;
    if (this.#speaker.selectedIndex < 0) this.#speaker.value = line.speaker ?? "";
    for (const menu of [this.#from, this.#to]) {
      menu.replaceChildren(...line.words.map(({ text }, at) => option(at, text.trim())));
    }
    this.#to.selectedIndex = line.words.length - 1;
    this.#showRange();
  }

  get #isReassigned() {
    return this.#speaker.value !== (this.line.speaker ?? "");
  }

  #showRange() {
    for (const part of this.#range) part.hidden = !this.#isReassigned || this.line.words.length < 2;
  }

  #orderRange(changed, other) {
    if (this.#from.selectedIndex > this.#to.selectedIndex) other.value = changed.value;
  }

  /** The text goes first: the words that it keeps have the same times afterwards. */
  #edits() {
    const { start, end, words, hasOtherSpeakers } = this.line;
    const spoken_by = hasOtherSpeakers ? undefined : this.line.speaker;
    const text = this.#text.value.trim();
    const edits = text === this.line.text ? [] : [{ start, end, spoken_by, text }];
    if (!this.#isReassigned || !text) return edits;
    const speaker = this.#speaker.value;
    if (!this.line.text) return [{ start, end, text, speaker }];
    const [first, last] = [words[this.#from.value], words[this.#to.value]];
    const period = { start: first?.start ?? start, end: last?.end ?? end };
    return [...edits, { ...period, spoken_by, speaker }];
  }

  #onKey(event) {
    if (event.isComposing) return; // These keys belong to an input method.
    if (event.key === "Escape") this.#onClose();
    else if (event.key === "Enter" && event.target === this.#text) this.#submit(event);
  }

  async #submit(event) {
    event.preventDefault();
    if (this.#isSaving) return;
    if (!this.isDirty) return this.#onClose();
    this.#isSaving = this.#text.readOnly = true;
    this.#moved = null;
    this.#notices.clear();
    try {
      await this.#save(this.#edits(), this.line);
      this.#onClose();
    } catch (error) {
      if (this.#moved) this.#rebase(this.#moved.line, this.#moved.speakers);
      if (!this.#moved || error.code !== CONFLICT) this.#notices.error(error);
    } finally {
      this.#isSaving = this.#text.readOnly = false;
    }
  }
}

export function isSameLine(a, b) {
  return ["start", "end", "speaker", "text"].every((name) => a[name] === b[name]);
}
